"""Sparse rows in a CSR-like form, and the kernels for their products.

A "slot" is a column of the sparse matrix, and an "entry" is one stored (slot, value) pair of a row.
The kernels cast indices to unsigned types, so that numba skips its check for negative indices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, read_only
from streamclf.blocks.level_kernels import take_into
from streamclf.native.function import native
from streamclf.native.lanes import prefetch

_SHORT_ROW = 20
# The prefetch distances, in entries, for a dense operand with one column and with several columns.
_AHEAD, _ROWS_AHEAD = 48, 6


@dataclass(frozen=True)
class Sparse:
    """A sparse matrix whose columns are slots. A row's entries in the same slot add up."""

    starts: Array  # (rows + 1,) int64, from 0; row i has the entries `starts[i]:starts[i + 1]`
    slots: Array  # (entries,) int32, each below `width`
    values: Array  # (entries,) float32 or float64
    width: int
    # (entries,) which hashed or sparse input column each entry came from, numbered from 0.
    origins: Array

    @staticmethod
    def of(counts: Array, slots: Array, values: Array, width: int) -> Sparse:
        """Make a block whose row i has the next `counts[i]` of the `slots` and `values`."""
        return Sparse(_starts(counts), slots, values, width, np.zeros(len(slots), np.uint8))

    @staticmethod
    def beside(blocks: Sequence[Sparse], first_slots: Sequence[int], width: int) -> Sparse:
        """Stack blocks horizontally, adding `first_slots[i]` to the slots of block i."""
        if len(blocks) == 1:
            return blocks[0]
        starts = np.sum([block.starts for block in blocks], axis=0)
        slots = np.empty(starts[-1], np.int32)
        values = np.empty(starts[-1], np.result_type(*(block.values for block in blocks)))
        origins = np.empty(starts[-1], np.min_scalar_type(len(blocks)))
        free = starts[:-1].copy()
        for origin, (block, first) in enumerate(zip(blocks, first_slots, strict=True)):
            places = _places(free, block.starts)
            slots[places], values[places] = block.slots + np.int32(first), block.values
            origins[places] = origin
            free += block.counts
        return Sparse(starts, slots, values, width, origins)

    @staticmethod
    def join(blocks: Sequence[Sparse]) -> Sparse:
        """The blocks' rows, one after another."""
        fields = zip(*((b.counts, b.slots, b.values, b.origins) for b in blocks), strict=True)
        counts, slots, values, origins = map(np.concatenate, fields)
        return Sparse(_starts(counts), slots, values, blocks[0].width, origins)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> Array:
        return np.diff(self.starts)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self._entries, self.origins))

    @property
    def _entries(self) -> tuple[Array, Array, Array]:
        return read_only(self.starts), read_only(self.slots), read_only(self.values)

    def dot(self, theta: Floats, plus: Floats | None = None) -> Floats:
        out = np.zeros((len(self), theta.shape[1])) if plus is None else np.ascontiguousarray(plus)
        _add_products(*self._entries, read_only(theta), out)
        return out

    def add_transpose_dot(self, residuals: Floats, out: Floats) -> None:
        _add_slot_sums(*self._entries, read_only(residuals), out)

    def squared(self) -> Sparse:
        return replace(self, values=self.values * self._totals())

    def extents(self) -> Floats:
        extents = np.zeros(self.width)
        np.maximum.at(extents, self.slots, np.abs(self._totals()))
        return extents

    def _totals(self) -> Floats:
        """For each entry, the sum of all the values that share its row and slot."""
        totals = np.empty(len(self.slots))
        _fill_totals(*self._entries, np.zeros(self.width), totals)
        return totals

    def take(self, rows: Array | slice) -> Sparse:
        starts, firsts = _starts(self.counts[rows]), self.starts[:-1][rows]
        is_run = isinstance(rows, slice) and rows.step is None and len(firsts)
        kept = slice(firsts[0], firsts[0] + starts[-1]) if is_run else _places(firsts, starts)
        return Sparse(starts, self.slots[kept], self.values[kept], self.width, self.origins[kept])

    def renumbered(self, places: Array, first: int, width: int) -> Sparse:
        """A copy with each slot moved to `places[slot] - first`, or dropped if its place is -1."""
        take_into(places, self.slots, slots := np.empty(len(self.slots), np.int32))
        if slots.min(initial=0) >= 0:
            return replace(self, slots=slots - np.int32(first), width=width)
        kept = np.flatnonzero(slots >= 0)
        starts, slots = np.searchsorted(kept, self.starts), slots[kept] - np.int32(first)
        return Sparse(starts, slots, self.values[kept], width, self.origins[kept])

    def add_pairs(self, codes: Array, weights: Floats, out: Floats) -> None:
        """Add XᵀD[C | X] to `out`. X is this block, C the one-hot `codes`, and D diag(weights)."""
        scratch = np.zeros(self.width), np.empty(self.width, np.uint32), np.empty(self.width)
        _add_pairs(*self._entries, read_only(codes), read_only(weights), *scratch, out)

    def counted(self, slots: int) -> Sparse:
        """A copy in which each entry whose slot is below `slots` has the value 1."""
        return replace(self, values=np.where(self.slots < slots, 1, self.values))

    def add_class_sums(self, y: Array, w: Floats | None, classes: int, out: Floats) -> None:
        """out[slot, row's class] += row's weight · value, for each entry. `out` must be in C order.

        Extra columns of `out` split each slot's total by the input column that it came from: input
        b ≥ 1 adds to out[slot, classes + b - 1]. Input 0 gets no column, as its sum is the rest.
        """
        places = self.slots * np.int64(out.shape[1]) + y.repeat(self.counts)
        weighted = self.values * (np.ones(1) if w is None else w.repeat(self.counts))
        np.add.at(out.reshape(-1), places, weighted)
        if out.shape[1] > classes:
            places = self.slots * np.int64(out.shape[1]) + (classes - 1) + self.origins
            np.add.at(out.reshape(-1), places, weighted * (self.origins > 0))

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_matrix

        entries = (self.values, self.slots, self.starts)
        matrix = csr_matrix(entries, (len(self), self.width), np.float64, copy=True)
        matrix.sum_duplicates()
        return matrix


def _starts(counts: Array) -> Array:
    return np.concatenate([[0], counts]).cumsum(dtype=np.int64)


def _places(firsts: Array, starts: Array) -> Array:
    """Concatenate ranges: range i begins at `firsts[i]`, with length `np.diff(starts)[i]`."""
    return np.repeat(firsts - starts[:-1], np.diff(starts)) + np.arange(starts[-1])


def _fetch_ahead(table: Floats, slots: Array, entry: Any) -> None:
    """Prefetch `table[slot]` for a later entry's slot, as the table is too large for the cache."""
    later: Any = min(np.int64(entry) + _AHEAD, len(slots) - 1)
    prefetch(np.int64(table.ctypes.data) + slots[np.uint64(later)] * table.strides[0])


def _fetch_row_ahead(table: Floats, slots: Array, entry: Any) -> None:
    """As `_fetch_ahead`, for a table whose rows fill several cache lines."""
    later: Any = min(np.int64(entry) + _ROWS_AHEAD, len(slots) - 1)
    start = np.int64(table.ctypes.data) + slots[np.uint64(later)] * table.strides[0]
    for offset in range(0, table.strides[0], 64):
        prefetch(start + offset)


@native
def _add_products(starts: Array, slots: Array, values: Array, theta: Floats, out: Floats) -> None:
    """out[i] += value * theta[slot], for each entry of row i."""
    for row in range(len(out)):
        entries = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        if theta.shape[1] == 1:  # a one-column θ (two classes) is faster with no loop over columns
            total = 0.0
            for entry in entries:
                _fetch_ahead(theta, slots, entry)
                total += values[entry] * theta[np.uint32(slots[entry]), 0]
            out[row, 0] += total
            continue
        for entry in entries:
            slot, value = np.uint32(slots[entry]), values[entry]
            _fetch_row_ahead(theta, slots, entry)
            for j in range(theta.shape[1]):
                out[row, j] += value * theta[slot, j]


@native
def _add_slot_sums(starts: Array, slots: Array, values: Array, by_row: Floats, out: Floats) -> None:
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
            _fetch_row_ahead(out, slots, entry)
            for j in range(by_row.shape[1]):
                out[slot, j] += value * by_row[row, j]


@native
def _fill_totals(starts: Array, slots: Array, values: Array, zeros: Floats, out: Floats) -> None:
    """out[entry] = the sum of the values in its row and slot. `zeros` is scratch space."""
    for row in range(len(starts) - 1):
        first, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        # In a short row, comparing all pairs of entries is faster than random access to `zeros`.
        if end - first <= _SHORT_ROW:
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
def _add_pairs(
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
    """Add XᵀD[C | X] to `out`, for sparse rows X, one-hot `codes` C and D = diag(weights).

    `zeros`, `distinct` and `totals` are scratch arrays, with one element for each slot.
    """
    levels = out.shape[1] - len(out)
    for row in range(len(weights)):
        # Entries that share a slot are summed first, so that each pair of slots is visited once.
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
