"""Products with one-hot columns, taken straight from their codes. A code of -1 adds nothing.

Importing this module loads numba, so callers import it only when they have categories.
"""

import numba

from streamclf.arrays import Array, Floats


@numba.njit(nogil=True, cache=True)
def add_gathered(codes: Array, table: Floats, out: Floats) -> None:
    """out[i] += table[level], for each level of row i."""
    for column in range(codes.shape[0]):
        for row in range(codes.shape[1]):
            level = codes[column, row]
            if level >= 0:
                for j in range(table.shape[1]):
                    out[row, j] += table[level, j]


@numba.njit(nogil=True, cache=True)
def add_level_sums(codes: Array, values: Floats, out: Floats) -> None:
    """out[level] += values[i], for each level of row i."""
    for row in range(codes.shape[1]):
        for column in range(codes.shape[0]):
            level = codes[column, row]
            if level >= 0:
                for j in range(values.shape[1]):
                    out[level, j] += values[row, j]


@numba.njit(nogil=True, cache=True)
def add_pairs(codes: Array, weights: Floats, out: Floats) -> None:
    """out[a, b] += weights[i], for each two levels a ≤ b of row i."""
    for first in range(codes.shape[0]):
        for row in range(codes.shape[1]):
            a = codes[first, row]
            if a >= 0:
                weight = weights[row]
                for second in range(first, codes.shape[0]):
                    b = codes[second, row]
                    if b >= 0:
                        out[a, b] += weight
