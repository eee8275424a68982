"""Converts feature vectors to the points that k-NN stores and searches.

Searches rank by a *gap* that grows with the distance: the squared euclidean distance between
points, or their manhattan distance. For cosine the points are unit vectors, whose gap is twice
the cosine distance, with one more coordinate that is 1 for a zero vector and otherwise 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from streamclf.arrays import Array, Floats, read_only
from streamclf.blocks.block import FeatureBlock
from streamclf.errors import DataError
from streamclf.models.knn.search import kernels
from streamclf.native.function import Packed

if TYPE_CHECKING:
    from streamclf.features.encoder import Encoder

LARGEST = 1e150  # the largest coordinate allowed, so that sums of squares stay finite


def point_width(width: int, metric: str) -> int:
    return width + (metric == "cosine")


def points_of(x: FeatureBlock, metric: str) -> Floats:
    """The points of these rows in C order. They may share memory with x, so do not change them."""
    _check_size(x.dense)
    if metric != "cosine" and not x.levels:
        return np.ascontiguousarray(x.dense, np.float64)
    points = np.empty((len(x), point_width(x.width, metric)))
    for rows in kernels.chunks(*points.shape):
        chunk = x.take(rows).to_dense()
        points[rows] = _directions(chunk) if metric == "cosine" else chunk
    return points


@dataclass(frozen=True)
class Space:
    """Undoes φ's scaling so that points can be stored as float32 values, if that loses nothing.

    Feature j is restored as (value - offset[j])·gain[j], or as null[j] if the value was null.
    """

    metric: str
    offset: Floats
    gain: Floats
    null: Floats

    @staticmethod
    def of(encoder: Encoder, metric: str) -> Space:
        scaling = encoder.scaling
        others = (0, encoder.width - len(scaling.fill))
        null = np.zeros(encoder.width)
        null[scaling.nullable] = scaling.rest[scaling.nullable]
        gain = np.pad(scaling.gain, others, constant_values=1)
        return Space(metric, np.pad(scaling.fill - scaling.rest, others), gain, null)

    @property
    def is_plain(self) -> bool:
        """Whether the stored values equal the points, with no scaling to apply."""
        changed = self.offset.any() or self.null.any() or (self.gain != 1).any()
        return self.metric != "cosine" and not changed

    def stored(self, x: FeatureBlock) -> Array:
        """Unscaled float32 values if they restore the points exactly, else the float64 points."""
        values, terms = np.empty((len(x), x.width), np.float32), self._terms
        for rows in kernels.chunks(*values.shape):
            chunk = read_only(x.take(rows).to_dense() if x.levels else x.dense[rows])
            _check_size(chunk)
            if not kernels.narrow(chunk, terms, values[rows]):
                del values
                return points_of(x, self.metric)
        return values

    def points(self, stored: Array) -> Array:
        """Restore the points from the result of `stored`."""
        if stored.dtype == np.float64 or self.is_plain:
            return stored
        points = np.empty((len(stored), point_width(len(self.gain), self.metric)))
        terms = self._terms
        for rows in kernels.chunks(*points.shape):
            chunk = np.empty(stored[rows].shape) if self.metric == "cosine" else points[rows]
            kernels.widen(read_only(stored[rows]), terms, chunk)
            if self.metric == "cosine":
                points[rows] = _directions(chunk)
        return points

    @property
    def _terms(self) -> Packed:
        return Packed(*np.array([self.offset, self.gain, self.null], np.float64))


def distances_of(gaps: Floats, metric: str) -> Floats:
    if metric == "euclidean":
        return np.sqrt(gaps)
    return gaps / 2 if metric == "cosine" else gaps


def _check_size(numbers: Floats) -> None:
    if numbers.max(initial=0) <= LARGEST and numbers.min(initial=0) >= -LARGEST:
        return
    row, column = np.argwhere(~(np.abs(numbers) <= LARGEST))[0]
    raise DataError(
        f"k-NN cannot measure distances to {numbers[row, column]:g}, found in feature {column} "
        f"(counted from 0): values must lie within ±{LARGEST:g}. Rescale or mend that column."
    )


def _directions(chunk: Floats) -> Floats:
    """Unit vectors, with a last coordinate that is 1 for a zero vector."""
    largest = np.abs(chunk).max(axis=1, keepdims=True, initial=0)
    zero = largest == 0
    scaled = chunk / (largest + zero)
    lengths = np.sqrt(np.square(scaled).sum(axis=1, keepdims=True))
    return np.hstack([scaled / (lengths + zero), zero])
