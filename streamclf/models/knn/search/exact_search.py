"""Exact search: fast float32 products find candidates, and float64 distances rank them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.knn.options import METRICS
from streamclf.models.knn.search import kernels
from streamclf.models.knn.search.sketch import Sketch
from streamclf.native.function import Packed
from streamclf.summaries.top_k import NO_ROW

NO_TAGS = np.empty(0, np.int64)
TILE_VALUES = 1 << 20  # the most coordinates in one tile (block) of points or of queries


@dataclass(frozen=True)
class DistinctPoints:
    """Vectors without duplicates. Rows members[starts[i]:starts[i + 1]], sorted, equal point i."""

    values: Array
    starts: Array
    members: Array
    sketch: Sketch | None = None

    @staticmethod
    def one_row_each(values: Array) -> DistinctPoints:
        counting = np.arange(len(values) + 1)
        return DistinctPoints(values, counting, counting[:-1])


class ExactSearch:
    """Keeps each query's k nearest rows among the points passed to `offer` and `sweep`.

    No point may be passed twice for one query. The results are `rows` and `gaps` (squared euclidean
    or manhattan distances), both (queries, k). Query q skips a row r if their gap exceeds
    limits[q], if tags[r] == barred[q], or if the gap is 0 and barred[q] is `kernels.COPIES`.
    `places` holds the queries' PCA sketches if the points have sketches, and else the queries.
    """

    def __init__(
        self,
        queries: Floats,
        points: DistinctPoints,
        k: int,
        metric: str,
        limits: Floats | None = None,
        barred: Array = NO_TAGS,
        tags: Array = NO_TAGS,
    ) -> None:
        self.queries, self.k = np.ascontiguousarray(queries), k
        self.compared = 0  # the (query, point) pairs compared by matrix products
        self.bars_copies = bool((barred == kernels.COPIES).any())
        self.gaps = np.empty((len(queries), k))
        self.gaps[:] = np.inf if limits is None else limits[:, None]
        self.rows = np.full((len(queries), k), NO_ROW)
        self._metric = METRICS.index(metric)
        self._points = np.ascontiguousarray(points.values)
        barred, tags = (np.ascontiguousarray(each, np.int64) for each in (barred, tags))
        lookup = (np.ascontiguousarray(each, np.int32) for each in (points.starts, points.members))
        of_queries = self.queries, barred, self.gaps, self.rows
        self._state = Packed(self._metric, *of_queries, self._points, *lookup, tags)
        width = queries.shape[1]
        side = min(1024, max(16, TILE_VALUES // max(1, width)))
        self._point_tile, self._query_tile = np.empty((2, side, width), np.float32)
        self._closeness = np.empty(side * side, np.float32)
        self._origin = np.empty(width)
        self._query_sizes, self._point_sizes = sizes = np.empty((2, side))
        self._scratch = Packed(*sizes, *np.empty((2, max(side, kernels.STRIDE)), np.float32))
        frame = self._origin, self._metric
        self._to_point_tile = Packed(self._points, *frame, self._point_tile, self._point_sizes)
        self._to_query_tile = Packed(self.queries, *frame, self._query_tile, self._query_sizes)
        self.sketch = sketch = points.sketch
        self.places = sketch.of(queries) if sketch else self.queries
        # Sketches are used while this budget is ≥ 0. Each point that they fail to rule out costs 1.
        self._sketch_budget = 32.0 * (k + 3) * len(queries)
        if sketch:
            with np.errstate(over="ignore"):
                self._sketched = self.places.astype(np.float32)
            self._sketched_sizes = sketch.sizes_of(self.places)

    def offer(self, candidates: Array, first: int) -> None:
        """Compare query `first + i` with the points numbered in candidates[i]. −1 is padding."""
        kernels.offer(np.ascontiguousarray(candidates, np.int32), first, self._state)

    def is_at(self, query_ids: Array, points: Array) -> Array:
        """Whether query query_ids[i] equals point points[i]. False where points[i] is −1."""
        return (self.queries[query_ids] == self._points[points]).all(axis=1) & (points >= 0)

    def sweep(self, start: int, stop: int, query_ids: Array | None = None) -> None:
        """Compare these queries, by default all, with every point from `start` up to `stop`."""
        query_ids = np.arange(len(self.queries)) if query_ids is None else query_ids
        self.compared += len(query_ids) * (stop - start)
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            for first in range(start, stop, step := len(self._point_tile)):
                self._sweep_tile(first, min(stop, first + step), query_ids)

    def _sweep_tile(self, first: int, stop: int, query_ids: Array) -> None:
        metric, sketch = self._metric, self.sketch if self._sketch_budget >= 0 else None
        if sketch:
            tile = sketch.points[first:stop]
            self._point_sizes[: len(tile)] = sketch.sizes[first:stop]
        else:
            # Centring on one of the tile's points keeps a large offset out of the float32 error.
            self._origin[:], tile = self._points[first], self._point_tile[: stop - first]
            kernels.shift(np.arange(first, stop), self._to_point_tile)
        columns = tile.T.copy() if metric == kernels.MANHATTAN else tile.T
        # With few columns the product is limited by memory, so its result must fit the CPU cache.
        is_wide = tile.shape[1] > 128 and metric != kernels.MANHATTAN
        step = min(len(self._query_tile), 1024 if is_wide else 128 * (1024 // len(tile)))
        for start in range(0, len(query_ids), step):
            ids = query_ids[start : start + step]
            if sketch:
                shifted = self._sketched[ids]
                self._query_sizes[: len(ids)] = self._sketched_sizes[ids]
            else:
                shifted = self._query_tile[: len(ids)]
                kernels.shift(ids, self._to_query_tile)
            closeness = self._closeness[: len(ids) * len(tile)].reshape(len(ids), len(tile))
            if metric == kernels.MANHATTAN:
                closeness[:] = 0
                kernels.manhattan_closeness(shifted, columns, closeness)
            else:
                np.matmul(shifted, columns, out=closeness)
            measured = kernels.sift(closeness, ids, first, self._scratch, self._state)
            # The budget also rises slowly while sketches are off, so that they are tried again.
            self._sketch_budget += closeness.size / 8 - measured if sketch else closeness.size / 64
