"""Exact search of a run of points: float32 products shortlist, float64 gaps rank."""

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
    """A read-only view in C order: numba compiles anew for each other kind of array."""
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
    """The best rows among some points, for each of some queries, as points are offered.

    No point may be offered to a query twice. A row farther than its query's `limits` is of no
    interest. With `tags`, one a row, each query passes over the rows that have its `barred` tag.
    Without, `barred` may hold `kernels.COPIES`.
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
        self._asked = (self.queries, frozen(barred, np.int64), self.gaps, self.rows)
        lookup = (frozen(points.starts, np.int32), frozen(points.members, np.int32))
        self._held = (self._points, *lookup, frozen(tags, np.int64))
        width = queries.shape[1]
        most = max(16, TILE_VALUES // max(1, width))
        # Narrow points give the product little to do, so its result must stay in the cache.
        heavy = width > 128 and metric != "manhattan"
        self._tile_points = min(most, 1024)
        self._tile_queries = min(most, 1024 if heavy else 128)
        self._point_tile = np.empty((self._tile_points, width), np.float32)
        self._query_tile = np.empty((self._tile_queries, width), np.float32)
        self._closeness = np.empty(self._tile_points * self._tile_queries, np.float32)

    def offer(self, candidates: Array, first: int) -> None:
        """Offer the queries from `first` on a line of points each, where −1 is none."""
        kernels.offer(frozen(candidates, np.int32), first, self._metric, self._asked, self._held)

    def sweep(self, start: int, stop: int, askers: Array | None = None) -> None:
        """Offer all the points from `start` to `stop` to these queries, by default to all."""
        askers = np.arange(len(self.queries)) if askers is None else askers
        self.compared += len(askers) * (stop - start)
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            for first in range(start, stop, self._tile_points):
                self._sweep_tile(first, min(stop, first + self._tile_points), askers)

    def _sweep_tile(self, first: int, stop: int, askers: Array) -> None:
        # Measured from a point of the tile, the float32 error follows the spread, not the offset.
        origin = self._points[first].astype(np.float64)
        tile, metric = self._point_tile[: stop - first], self._metric
        point_sizes = kernels.shift(self._points, np.arange(first, stop), origin, metric, tile)
        scratch = np.empty(len(tile), np.float32), np.empty(kernels.STRIDE, np.float32)
        columns = tile.T.copy() if metric == kernels.MANHATTAN else tile.T
        for start in range(0, len(askers), self._tile_queries):
            some = askers[start : start + self._tile_queries]
            shifted = self._query_tile[: len(some)]
            sizes = kernels.shift(self.queries, some, origin, metric, shifted)
            closeness = self._closeness[: len(some) * len(tile)].reshape(len(some), len(tile))
            if metric == kernels.MANHATTAN:
                kernels.manhattan_closeness(shifted, columns, closeness)
            else:
                np.matmul(shifted, columns, out=closeness)
            kernels.sift(
                closeness,
                some,
                sizes,
                first,
                point_sizes,
                *scratch,
                metric,
                self._asked,
                self._held,
            )
