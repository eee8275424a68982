"""Reads a batch's numeric features straight from their Arrow or NumPy buffers.

A column's "measures" are its minimum, maximum, sum and count of nulls. Large batches are read by
the compiled kernels of `strips.py`, which compute the measures in the same pass. Small ones use
NumPy, so that a small job loads no compiled code. An infinite value raises an error if the caller
gives a `refusal`, which is a function that makes the error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats
from streamclf.blocks import strips
from streamclf.native.lanes import LANES, aligned, padded

MANY_VALUES = 1 << 18
_NUMPY_TYPES = {np.dtype(name): number for number, name in enumerate(strips.TYPES)}
ARROW_TYPES = {pa.from_numpy_dtype(t).id: (n, t.itemsize) for t, n in _NUMPY_TYPES.items()}
_NONE = np.zeros(0, np.int64)

# An Arrow column with a type in `ARROW_TYPES`, or a 2-D NumPy array with a dtype in `strips.TYPES`.
Part: TypeAlias = pa.Array | Array
Refusal = Callable[[int, int], Exception]  # makes the error for an infinity at (column, row)


class Centring(NamedTuple):
    """How to read column j: `origin[j]` is subtracted from a value, and a null becomes `blank[j]`.

    For each column whose index is in `marked`, an indicator column is appended: 1 at the nulls.
    """

    origin: Floats
    blank: Floats
    marked: Array = _NONE


class Numbers:
    """A (rows, columns) matrix, held as Arrow columns and NumPy arrays. NaN counts as null."""

    def __init__(self, parts: Sequence[Part], rows: int, refusal: Refusal | None = None) -> None:
        self._parts, self.rows, self._refusal = parts, rows, refusal
        self.width = sum(part.shape[1] if isinstance(part, np.ndarray) else 1 for part in parts)
        self.are_many = rows * self.width >= MANY_VALUES
        self._measures: Floats | None = None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts)

    @property
    def low(self) -> Floats:
        """Each column's minimum, ignoring nulls. It is NaN for a column of only nulls."""
        return self._unless_all_null(strips.LOW)

    @property
    def high(self) -> Floats:
        return self._unless_all_null(strips.HIGH)

    @property
    def totals(self) -> Floats:
        return self._measured()[strips.TOTAL]

    @property
    def nulls(self) -> Floats:
        """The count of nulls in each column."""
        return self._measured()[strips.NULLS]

    @property
    def nullable(self) -> Array:
        return np.flatnonzero(self.nulls)

    def check(self) -> None:
        """Raise if a value is infinite. Values that were checked before are not read again."""
        if self.are_many:
            self._measured()
        else:
            self._stacked  # noqa: B018

    def matrix(self) -> Floats:
        """The values in a new (rows, columns) float64 array, with NaN for a null."""
        return self.read(Centring(np.zeros(self.width), np.full(self.width, np.nan)))

    def of_rows(self, rows: Array) -> Floats:
        """`matrix()[rows]`, without reading the other rows."""
        if not self.are_many:
            return self._stacked[rows]
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.rows:
            raise IndexError(f"A row is not one of the {self.rows}.")
        out = np.empty((self.width, len(rows)))
        strips.pick(self.sources, np.ascontiguousarray(rows, np.int64), out)
        return out.T

    def read(self, centring: Centring, gain: Floats | None = None) -> Floats:
        """A new matrix: each column centred and scaled by its `gain`, then the null indicators."""
        p, width = self.width, self.width + len(centring.marked)
        first = self._parts[0] if len(self._parts) == 1 else None
        by_row = isinstance(first, np.ndarray) and p > 1 and first.strides[1] < first.strides[0]
        out = np.empty((self.rows, width), order="C" if by_row else "F")
        if self.are_many:
            factors = np.ones((1, width))
            factors[0, :p] = 1 if gain is None else gain
            form = strips.BY_ROW if by_row else strips.BY_COLUMN
            self._read(centring, factors, form, out if by_row else out.T)
            return out
        missing, own = np.isnan(self._stacked), out[:, :p]
        np.subtract(self._stacked, centring.origin, out=own)
        np.copyto(own, centring.blank, where=missing)
        if gain is not None:
            own *= gain
        if width > p:
            out[:, p:] = missing[:, centring.marked]
        return out

    def dot(self, centring: Centring, theta: Floats) -> Floats:
        """Compute `read(centring) @ theta` without building the matrix that `read` returns."""
        factors = np.zeros((theta.shape[1], padded(len(theta))))
        factors[:, : len(theta)] = theta.T
        out = np.empty((theta.shape[1], self.rows))
        self._read(centring, factors, strips.PRODUCT, out)
        return out.T

    def note(self, measures: Floats) -> None:
        """Keep the (4, columns) measures from a kernel. Raise if they show an infinite value."""
        infinite = (measures[strips.LOW] == -np.inf) | (measures[strips.HIGH] == np.inf)
        if self._refusal and infinite.any():
            self._refuse_infinity(self._stack())
        self._measures = measures

    def _read(self, centring: Centring, factors: Floats, form: int, out: Floats) -> None:
        origin, blank = np.array(centring[:2], np.float64)
        marked, measures = np.array(centring.marked, np.int64), aligned(self.width, 4, LANES)
        measures[:, strips.LOW], measures[:, strips.HIGH] = np.inf, -np.inf
        # Each row of `scratch` is padded, so that the rows map to different sets of the CPU cache.
        scratch = aligned(2 * LANES + len(factors), strips.ROWS + LANES)
        strips.read(
            self.sources, self.rows, origin, blank, marked, factors, form, scratch, measures, out
        )
        low, high, totals, nulls = measures.transpose(1, 2, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            self.note(np.array([low.min(0), high.max(0), totals.sum(0), nulls.sum(0)]))

    def _measured(self) -> Floats:
        if self._measures is None and self.are_many:
            zeros = np.zeros(self.width)
            self.dot(Centring(zeros, zeros), np.zeros((self.width, 0)))
        elif self._measures is None:
            values, missing = self._stacked, np.isnan(self._stacked)
            low = np.fmin.reduce(values, initial=np.inf)
            high = np.fmax.reduce(values, initial=-np.inf)
            with np.errstate(over="ignore", invalid="ignore"):
                totals = np.where(missing, 0, values).sum(axis=0)
            self._measures = np.array([low, high, totals, missing.sum(axis=0)])
        assert self._measures is not None
        return self._measures

    def _unless_all_null(self, measure: int) -> Floats:
        return np.where(self.nulls < self.rows, self._measured()[measure], np.nan)

    @cached_property
    def sources(self) -> Array:
        """A row for each column, which locates its values in memory. `strips.py` has the fields."""
        sources: list[Any] = [np.empty((0, strips.FIRST_BIT + 1), np.int64)]
        for are_matrices, run in groupby(self._parts, lambda part: isinstance(part, np.ndarray)):
            made = list(map(_of_matrix if are_matrices else _of_column, run))
            sources += made if are_matrices else [made]
        return np.concatenate(sources)

    @cached_property
    def _stacked(self) -> Floats:
        values = self._stack()
        self._refuse_infinity(values)
        return values

    def _stack(self) -> Floats:
        if len(self._parts) == 1 and isinstance(self._parts[0], np.ndarray):
            return np.asarray(self._parts[0], np.float64)
        blocks = [np.empty((0, self.rows))]
        for kind, run in groupby(self._parts, lambda part: getattr(part, "type", None)):
            parts = list(run)
            if kind is None:
                blocks += [part.T for part in parts]
            else:
                joined = pa.concat_arrays(parts).to_numpy(zero_copy_only=False)
                blocks.append(joined.reshape(len(parts), self.rows))
        return np.concatenate(blocks, dtype=np.float64).T

    def _refuse_infinity(self, values: Floats) -> None:
        if self._refusal and (infinite := np.isinf(values)).any():
            number = int(infinite.any(axis=0).argmax())
            raise self._refusal(number, int(infinite[:, number].argmax()))


def _of_column(column: pa.Array) -> tuple[int, ...]:
    (kind, size), (validity, values) = ARROW_TYPES[column.type.id], column.buffers()
    bits = validity.address if column.null_count else 0
    return values.address + column.offset * size, kind, size, 1, 1, bits, column.offset


def _of_matrix(matrix: Array) -> Array:
    size, (down, across), length = matrix.itemsize, matrix.strides, matrix.shape[1]
    sources = np.tile([0, _NUMPY_TYPES[matrix.dtype], size, down // size, 1, 0, 0], (length, 1))
    sources[:, strips.ADDRESS] = matrix.ctypes.data + across * np.arange(length)
    if across == size:
        sources[:, strips.ADJACENT] = np.arange(length, 0, -1)
    return sources
