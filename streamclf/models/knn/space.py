"""From feature vectors to the points that are searched, and from their gaps to distances.

Searches rank by a *gap* that grows with the distance: the squared euclidean distance between
points, or their manhattan distance. For cosine the points are unit vectors, whose gap is twice
the cosine distance, with one more coordinate that is 1 for a zero vector and otherwise 0.
"""

from collections.abc import Iterator

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError
from streamclf.features.block import FeatureBlock

LARGEST = 1e150  # sums of squares stay finite below it
CHUNK_VALUES = 1 << 16


def point_width(width: int, metric: str) -> int:
    return width + (metric == "cosine")


def points_of(x: FeatureBlock, metric: str) -> Floats:
    """The points in C order, not to be changed: they may be the block's own numbers."""
    _check_size(x.dense)
    if metric != "cosine" and not x.levels:
        return np.ascontiguousarray(x.dense, np.float64)
    points = np.empty((len(x), point_width(x.width, metric)))
    for rows in _chunks(*points.shape):
        chunk = x.take(rows).to_dense()
        points[rows] = _directions(chunk) if metric == "cosine" else chunk
    return points


def compact(points: Floats, order: Array) -> Array:
    """points[order], in float32 if that loses nothing."""
    narrow = np.empty((len(order), points.shape[1]), np.float32)
    with np.errstate(over="ignore"):
        for rows in _chunks(*narrow.shape):
            narrow[rows] = chunk = points.take(order[rows], axis=0)
            if not np.array_equal(narrow[rows], chunk):
                break
        else:
            return narrow
    del narrow
    return points.take(order, axis=0)


def distances_of(gaps: Floats, metric: str) -> Floats:
    if metric == "euclidean":
        return np.sqrt(gaps)
    return gaps / 2 if metric == "cosine" else gaps


def _chunks(rows: int, width: int) -> Iterator[slice]:
    step = max(64, CHUNK_VALUES // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def _check_size(numbers: Floats) -> None:
    if numbers.max(initial=0) <= LARGEST and numbers.min(initial=0) >= -LARGEST:
        return
    row, column = np.argwhere(~(np.abs(numbers) <= LARGEST))[0]
    raise DataError(
        f"k-NN cannot measure distances to {numbers[row, column]:g}, found in feature {column} "
        f"(counted from 0): values must lie within ±{LARGEST:g}. Rescale or mend that column."
    )


def _directions(chunk: Floats) -> Floats:
    largest = np.abs(chunk).max(axis=1, keepdims=True, initial=0)
    zero = largest == 0
    scaled = chunk / (largest + zero)
    lengths = np.sqrt(np.square(scaled).sum(axis=1, keepdims=True))
    return np.hstack([scaled / (lengths + zero), zero])
