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


def query_points(x: FeatureBlock, metric: str) -> Floats:
    points = np.empty((len(x), point_width(x.width, metric)))
    for rows, chunk in _chunks(x, metric):
        points[rows] = chunk
    return points


def stored_points(x: FeatureBlock, metric: str) -> Array:
    """The points in float32 if that loses nothing, else in float64."""
    points = np.empty((len(x), point_width(x.width, metric)), np.float32)
    with np.errstate(over="ignore"):
        for rows, chunk in _chunks(x, metric):
            points[rows] = chunk
            if not np.array_equal(points[rows], chunk):
                break
        else:
            return points
    del points
    return query_points(x, metric)


def distances_of(gaps: Floats, metric: str) -> Floats:
    if metric == "euclidean":
        return np.sqrt(gaps)
    return gaps / 2 if metric == "cosine" else gaps


def _chunks(x: FeatureBlock, metric: str) -> Iterator[tuple[slice, Floats]]:
    step = max(64, CHUNK_VALUES // max(1, x.width))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        chunk = x.take(rows).to_dense() if x.levels else x.dense[rows]
        _check_size(chunk)
        yield rows, _directions(chunk) if metric == "cosine" else chunk


def _check_size(chunk: Floats) -> None:
    if chunk.max(initial=0) <= LARGEST and chunk.min(initial=0) >= -LARGEST:
        return
    row, column = np.argwhere(~(np.abs(chunk) <= LARGEST))[0]
    raise DataError(
        f"k-NN cannot measure distances to {chunk[row, column]:g}, found in feature {column} "
        f"(counted from 0): values must lie within ±{LARGEST:g}. Rescale or mend that column."
    )


def _directions(chunk: Floats) -> Floats:
    chunk = np.ascontiguousarray(chunk)  # the order of a sum, so its rounding, follows the layout
    largest = np.abs(chunk).max(axis=1, keepdims=True, initial=0)
    zero = largest == 0
    scaled = chunk / (largest + zero)
    lengths = np.sqrt(np.square(scaled).sum(axis=1, keepdims=True))
    return np.hstack([scaled / (lengths + zero), zero])
