"""A batch's feature columns before they are filled and scaled."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.summaries.sparse import Sparse

# Up to here a product with the classes' indicators beats a scatter-add, and needs no numba.
FEW_CLASSES = 24
_FOLD = 128


@dataclass(frozen=True)
class RawBlock:
    numbers: Array  # (p, n) float32 or float64, NaN where null
    codes: Array  # (columns, n) int32, as in a feature block
    low: Floats  # (p,) the least value that is not null; NaN where there is none
    high: Floats
    nullable: Array  # the numbers that have a null
    sparse: Sparse | None = None  # as in a feature block

    @staticmethod
    def of(numbers: Array, codes: Array) -> RawBlock:
        low, high = _extreme(np.minimum, numbers), _extreme(np.maximum, numbers)
        nullable = np.flatnonzero(np.isnan(low))
        if len(nullable):
            gappy = numbers[nullable]
            low[nullable] = np.fmin.reduce(gappy, axis=1)
            high[nullable] = np.fmax.reduce(gappy, axis=1)
        return RawBlock(numbers, codes, low.astype(np.float64), high.astype(np.float64), nullable)

    def __len__(self) -> int:
        return self.numbers.shape[1]


def _extreme(pick: np.ufunc, numbers: Array) -> Array:
    count, rows = numbers.shape
    folded = rows // _FOLD * _FOLD
    if numbers.flags.f_contiguous and count and folded:
        # Row-major input reduces in short, slow steps, unless many rows are taken as one.
        best = pick.reduce(numbers.T[:folded].reshape(-1, _FOLD * count)).reshape(_FOLD, count)
        numbers = np.concatenate([best, numbers.T[folded:]]).T
    return pick.reduce(numbers, axis=1)


def observed_means(numbers: Array) -> Floats:
    """Each row's mean over its values that are not NaN; NaN where there are none."""
    means = numbers.mean(axis=1, dtype=np.float64)
    gappy = np.flatnonzero(np.isnan(means))
    if len(gappy):
        counts = (~np.isnan(numbers[gappy])).sum(axis=1)
        sums = np.nansum(numbers[gappy], axis=1, dtype=np.float64)
        means[gappy] = np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
    return means


def tile_like(numbers: Array, height: int) -> Floats:
    """Room for that many numbers of each row, in the input's memory order to spare a transpose."""
    rows = numbers.shape[1]
    by_column = len(numbers) < 2 or numbers.strides[1] <= numbers.strides[0]
    return np.empty((height, rows)) if by_column else np.empty((rows, height)).T


def centre_into(out: Floats, numbers: Array, origin: Floats, nullable: Array) -> Array:
    """Write numbers - origin, with 0 for a null. Returns where the nullable ones are null."""
    out[:] = numbers  # widening first, then subtracting in place, avoids NumPy's cast buffers
    out -= origin[:, None]
    missing = np.isnan(numbers[nullable])
    for column, gaps in zip(nullable, missing, strict=True):
        out[column, gaps] = 0
    return missing


def class_sums(values: Floats, y: Array, w: Floats | None, classes: int) -> Floats:
    """(K, p) weighted sums of (p, n) values."""
    if classes <= FEW_CLASSES:
        members = np.zeros((len(y), classes))
        members[np.arange(len(y)), y] = 1 if w is None else w
        return (values @ members).T
    from streamclf.summaries import kernels

    sums = np.zeros((classes, len(values)))
    by_row = np.multiply(values.T, 1 if w is None else w[:, None], order="C")
    kernels.add_level_sums(np.array(y[None, :], np.int32), by_row, sums)
    return sums


def level_class_weights(
    codes: Array, y: Array, w: Floats | None, levels: int, classes: int
) -> Floats:
    """(levels, K) weight of each level in each class."""
    cells = np.zeros((levels + 1) * classes)
    for column in codes:
        cells += np.bincount((column + np.int64(1)) * classes + y, w, len(cells))
    return cells.reshape(levels + 1, classes)[1:]


def ratio(top: Array, bottom: Array) -> Floats:
    """top / bottom, and 0 where bottom is 0."""
    out = np.zeros(np.broadcast(top, bottom).shape)
    return np.divide(top, bottom, out=out, where=bottom != 0)
