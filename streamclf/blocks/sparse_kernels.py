"""Products with sparse rows. Unsigned indices spare numba its test for negative ones."""

from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.native.function import native
from streamclf.native.lanes import prefetch

_SHORT_ROW = 20
_AHEAD = 48  # entries


def _fetch_ahead(table: Floats, slots: Array, entry: Any) -> None:
    """A million slots are not in cache, and the end of each row stops the processor's own guess."""
    later: Any = min(np.int64(entry) + _AHEAD, len(slots) - 1)
    prefetch(np.int64(table.ctypes.data) + slots[np.uint64(later)] * table.strides[0])


@native
def add_products(starts: Array, slots: Array, values: Array, theta: Floats, out: Floats) -> None:
    """out[i] += value * theta[slot], for each entry of row i."""
    for row in range(len(out)):
        entries = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        if theta.shape[1] == 1:  # two classes; an inner loop of one step costs more than its sum
            total = 0.0
            for entry in entries:
                _fetch_ahead(theta, slots, entry)
                total += values[entry] * theta[np.uint32(slots[entry]), 0]
            out[row, 0] += total
            continue
        for entry in entries:
            slot, value = np.uint32(slots[entry]), values[entry]
            for j in range(theta.shape[1]):
                out[row, j] += value * theta[slot, j]


@native
def add_slot_sums(starts: Array, slots: Array, values: Array, by_row: Floats, out: Floats) -> None:
    """out[slot] += value * by_row[i], for each entry of row i."""
    for row in range(len(by_row)):
        entries = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        if by_row.shape[1] == 1:
            factor = by_row[row, 0]
            for entry in entries:
                _fetch_ahead(out, slots, entry)
                out[np.uint32(slots[entry]), 0] += values[entry] * factor
            continue
        for entry in entries:
            slot, value = np.uint32(slots[entry]), values[entry]
            for j in range(by_row.shape[1]):
                out[slot, j] += value * by_row[row, j]


@native
def fill_totals(starts: Array, slots: Array, values: Array, zeros: Floats, out: Floats) -> None:
    """out[entry] = the sum of the values in its row and slot. `zeros` has one for each slot."""
    for row in range(len(starts) - 1):
        first, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        if end - first <= _SHORT_ROW:  # comparing all pairs is quicker than missing the cache
            for entry in range(first, end):
                out[entry] = values[entry]
                for other in range(first, entry):
                    if slots[other] == slots[entry]:
                        out[other] += values[entry]
                        out[entry] += values[other]
            continue
        for entry in range(starts[row], starts[row + 1]):
            zeros[slots[entry]] += values[entry]
        for entry in range(starts[row], starts[row + 1]):
            out[entry] = zeros[slots[entry]]
        for entry in range(starts[row], starts[row + 1]):
            zeros[slots[entry]] = 0


@native
def add_pairs(
    starts: Array,
    slots: Array,
    values: Array,
    codes: Array,
    weights: Floats,
    zeros: Floats,
    distinct: Array,
    totals: Floats,
    out: Floats,
) -> None:
    """out[slot] += weights[i] * value * (row i's levels, then its slots), for its entries.

    `zeros`, `distinct` and `totals` are work space, with a place for each slot.
    """
    levels = out.shape[1] - len(out)
    for row in range(len(weights)):
        # Summing each slot's entries first bounds the pairs by the width, however long the row.
        for entry in range(starts[row], starts[row + 1]):
            zeros[np.uint32(slots[entry])] += values[entry]
        count = 0
        for entry in range(starts[row], starts[row + 1]):
            slot = np.uint32(slots[entry])
            if zeros[slot] != 0:
                distinct[count], totals[count], zeros[slot] = slot, zeros[slot], 0
                count += 1
        for first in range(count):
            slot, value = distinct[first], totals[first] * weights[row]
            for column in range(len(codes)):
                if codes[column, row] >= 0:
                    out[slot, np.uint32(codes[column, row])] += value
            for other in range(count):
                out[slot, np.uint32(levels + distinct[other])] += value * totals[other]
