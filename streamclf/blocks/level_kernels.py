"""Kernels that multiply by one-hot columns without building them, and that count or gather indices.

`codes[c, i]` is the level (one-hot column) that row i has in category c, or -1 for none.
"""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.native.function import native

_MANY_ROWS = 1 << 15


@native
def add_gathered(codes: Array, table: Floats, out: Floats) -> None:
    """out[i] += table[level], for each level of row i."""
    if table.shape[1] == 1:  # a one-column table (two classes) is faster with no loop over columns
        for column in range(codes.shape[0]):
            for row in range(codes.shape[1]):
                if codes[column, row] >= 0:
                    out[row, 0] += table[np.uint32(codes[column, row]), 0]
        return
    for column in range(codes.shape[0]):
        for row in range(codes.shape[1]):
            level = codes[column, row]
            if level >= 0:
                for j in range(table.shape[1]):
                    out[row, j] += table[level, j]


@native
def add_level_sums(codes: Array, values: Floats, out: Floats) -> None:
    """out[level] += values[i], for each level of row i."""
    if values.shape[1] == 1:
        for row in range(codes.shape[1]):
            value = values[row, 0]
            for column in range(codes.shape[0]):
                if codes[column, row] >= 0:
                    out[np.uint32(codes[column, row]), 0] += value
        return
    for row in range(codes.shape[1]):
        for column in range(codes.shape[0]):
            level = codes[column, row]
            if level >= 0:
                for j in range(values.shape[1]):
                    out[level, j] += values[row, j]


@native
def add_pairs(codes: Array, weights: Floats, out: Floats) -> None:
    """out[a, b] += weights[i], for each pair of levels a ≤ b that row i has."""
    count = len(codes)
    for first in range(count):
        # Each sweep over the rows pairs category `first` with up to three categories. The CPU can
        # overlap three additions, and the entries of `out` that they change still fit in its cache.
        for second in range(first, count, 3):
            for row in range(codes.shape[1]):
                if codes[first, row] >= 0:
                    own, weight = out[np.uint32(codes[first, row])], weights[row]
                    for k in range(3):
                        if second + k < count and codes[second + k, row] >= 0:
                            own[np.uint32(codes[second + k, row])] += weight


@native
def add_pair_entries(codes: Array, table: Floats, start: int, out: Floats) -> None:
    """out[i] += table[start + a, start + b], for all levels a, b of row i (table symmetric)."""
    for first in range(codes.shape[0]):
        for row in range(codes.shape[1]):
            a = codes[first, row]
            if a >= 0:
                total = table[start + a, start + a]
                for second in range(first + 1, codes.shape[0]):
                    b = codes[second, row]
                    if b >= 0:
                        total += 2 * table[start + a, start + b]
                out[row] += total


def counts_of(indices: Array, size: int) -> Array:
    """As `np.bincount`, for indices below `size`. A large input uses a kernel: no copy, no GIL."""
    if len(indices) < _MANY_ROWS:
        return np.bincount(indices, minlength=size)
    counts = np.zeros(size, np.int64)
    if _count(indices, counts):
        raise IndexError(f"An index is not under {size}.")
    return counts


def take_into(values: Array, indices: Array, out: Array) -> None:
    """Set out = values[indices], clipping the indices to the valid range.

    For many indices, a kernel is used instead of `np.take`, which would copy them to int64.
    """
    if len(indices) < _MANY_ROWS or not len(values):
        values.take(indices, out=out, mode="clip")
    else:
        _take(values, indices, out)


@native
def _count(indices: Array, counts: Array) -> int:
    for index in indices:
        if np.uint64(index) >= np.uint64(len(counts)):
            return 1
        counts[np.uint64(index)] += 1
    return 0


@native
def _take(values: Array, indices: Array, out: Array) -> None:
    for row in range(len(indices)):
        out[row] = values[np.uint64(min(max(indices[row], 0), len(values) - 1))]
