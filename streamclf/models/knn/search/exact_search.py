"""Exact search: fast float32 products find candidates, and float64 distances rank them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.knn.options import METRICS
from streamclf.models.knn.search import kernels
from streamclf.summaries.top_k import NO_ROW

NO_TAGS = np.empty(0, np.int64)
TILE_VALUES = 1 << 20  # the most that a tile of points or of queries holds


def frozen(array: Array, dtype: type | None = None) -> Array:
    """A read-only, aligned view in C order, so that numba compiles for one kind of array only."""
    view: Array = np.require(np.asarray(array, dtype), requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class DistinctPoints:
    """Distinct points. The rows at point i are members[starts[i]:starts[i + 1]], ascending."""

    values: Array
    starts: Array
    members: Array

    @staticmethod
    def one_row_each(values: Array) -> DistinctPoints:
        counting = np.arange(len(values) + 1)
        return DistinctPoints(values, counting, counting[:-1])


class ExactSearch:
    """Keeps each query's k nearest rows while an index offers it points, each at most once.

    Rows farther than a query's entry in `limits` are ignored. With `tags`, one for each row, a
    query skips the rows that have its `barred` tag. Without `tags`, `barred` may hold
    `kernels.COPIES`.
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
        self.queries, self.k = frozen(queries), k
        self.compared = 0  # pairs of a query and a point that went through a product
        self.bars_copies = bool((barred == kernels.COPIES).any())
        self.gaps = np.empty((len(queries), k))
        self.gaps[:] = np.inf if limits is None else limits[:, None]
        self.rows = np.full((len(queries), k), NO_ROW)
        self._metric = METRICS.index(metric)
        self._points = frozen(points.values)
        self._query_arrays = (self.queries, frozen(barred, np.int64), self.gaps, self.rows)
        lookup = (frozen(points.starts, np.int32), frozen(points.members, np.int32))
        self._point_arrays = (self._points, *lookup, frozen(tags, np.int64))
        width = queries.shape[1]
        most = max(16, TILE_VALUES // max(1, width))
        # With few columns the product is limited by memory, so its result must fit the CPU cache.
        is_wide = width > 128 and metric != "manhattan"
        self._tile_points = min(most, 1024)
        self._tile_queries = min(most, 1024 if is_wide else 128)
        self._point_tile = np.empty((self._tile_points, width), np.float32)
        self._query_tile = np.empty((self._tile_queries, width), np.float32)
        self._closeness = np.empty(self._tile_points * self._tile_queries, np.float32)

    def offer(self, candidates: Array, first: int) -> None:
        """Offer each query, from `first` on, its row of candidate points. −1 is no candidate."""
        kernels.offer(
            frozen(candidates, np.int32),
            first,
            self._metric,
            self._query_arrays,
            self._point_arrays,
        )

    def sweep(self, start: int, stop: int, query_ids: Array | None = None) -> None:
        """Offer all the points from `start` to `stop` to these queries, by default to all."""
        query_ids = np.arange(len(self.queries)) if query_ids is None else query_ids
        self.compared += len(query_ids) * (stop - start)
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            for first in range(start, stop, self._tile_points):
                self._sweep_tile(first, min(stop, first + self._tile_points), query_ids)

    def _sweep_tile(self, first: int, stop: int, query_ids: Array) -> None:
        # Centring on one of the tile's points keeps a large offset out of the float32 error.
        origin = self._points[first].astype(np.float64)
        tile, metric = self._point_tile[: stop - first], self._metric
        point_sizes = kernels.shift(self._points, np.arange(first, stop), origin, metric, tile)
        scratch = np.empty(len(tile), np.float32), np.empty(kernels.STRIDE, np.float32)
        columns = tile.T.copy() if metric == kernels.MANHATTAN else tile.T
        for start in range(0, len(query_ids), self._tile_queries):
            tile_ids = query_ids[start : start + self._tile_queries]
            shifted = self._query_tile[: len(tile_ids)]
            sizes = kernels.shift(self.queries, tile_ids, origin, metric, shifted)
            closeness = self._closeness[: len(tile_ids) * len(tile)].reshape(
                len(tile_ids), len(tile)
            )
            if metric == kernels.MANHATTAN:
                kernels.manhattan_closeness(shifted, columns, closeness)
            else:
                np.matmul(shifted, columns, out=closeness)
            kernels.sift(
                closeness,
                tile_ids,
                sizes,
                first,
                point_sizes,
                *scratch,
                metric,
                self._query_arrays,
                self._point_arrays,
            )
