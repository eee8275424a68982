"""A batch's features before nulls are filled and numbers are scaled, and their sums by class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks import level_kernels as kernels
from streamclf.blocks.numbers import Numbers
from streamclf.blocks.sparse import Sparse

# Up to this many classes, sums by class are fastest as a matrix product with one-hot labels.
_FEW_CLASSES = 24


@dataclass(frozen=True)
class RawBlock:
    """The numbers, category codes and sparse entries of a batch."""

    numbers: Numbers
    codes: Array  # (categories, rows) int32: each row's level in each category, or -1 for none
    sparse: Sparse | None = None  # the entries of hashed and sparse columns

    @staticmethod
    def of(numbers: Floats, codes: Array) -> RawBlock:
        """Make a block from a (rows, columns) array of numbers, with NaN for a null, and codes."""
        return RawBlock(Numbers([numbers], len(numbers)), codes)

    def __len__(self) -> int:
        return self.numbers.rows


def centre_in_place(values: Floats, origin: Floats, w: Floats | None) -> Array:
    """Subtract `origin[j]` from column j of `values`, set NaNs to 0, and return the mask of NaNs.

    Where `origin[j]` is NaN, it is first overwritten with the column's mean, weighted by `w`. That
    mean has no rounding error if the column is constant.
    """
    missing = np.isnan(values)
    if len(new := np.flatnonzero(np.isnan(origin))):
        present, weights = ~missing[:, new], np.ones(len(values)) if w is None else w
        base = values[present.argmax(axis=0), new]
        offsets = np.where(present, values[:, new] - base, 0)
        origin[new] = base + ratio(weights @ offsets, weights @ present)
    values -= origin
    np.copyto(values, 0, where=missing)
    return missing


def class_sums(values: Floats, y: Array, w: Floats | None, classes: int) -> Floats:
    """Sum (features, rows) `values` by class, weighted by `w`. Returns (classes, features)."""
    if classes <= _FEW_CLASSES:
        members = np.zeros((len(y), classes))
        members[np.arange(len(y)), y] = 1 if w is None else w
        return (values @ members).T
    sums = np.zeros((classes, len(values)))
    by_row = np.ascontiguousarray(values.T if w is None else values.T * w[:, None])
    kernels.add_level_sums(np.array(y[None, :], np.int32), by_row, sums)
    return sums


def level_class_weights(
    codes: Array, y: Array, w: Floats | None, levels: int, classes: int
) -> Floats:
    """The total weight of the rows that have each level and class, as (levels, classes)."""
    sums = np.zeros((levels + 1) * classes)
    for column in codes:
        sums += np.bincount((column + np.int64(1)) * classes + y, w, len(sums))
    return sums.reshape(levels + 1, classes)[1:]


def ratio(top: Array, bottom: Array) -> Floats:
    """top / bottom, and 0 where bottom is 0."""
    out = np.zeros(np.broadcast(top, bottom).shape)
    return np.divide(top, bottom, out=out, where=bottom != 0)
