"""k-means centres, and the index that searches only the cells of a query's nearest centres."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.search import blas, kernels
from streamclf.models.knn.search.exact_search import DistinctPoints, ExactSearch
from streamclf.models.knn.search.index import checked, checked_starts, frame_of, framed

MOST_VISITS = 1 << 19  # pairs of a query and a cell that are planned at once
SAMPLE_PER_CELL = 32
ITERATIONS = 5
_TILE_VALUES = 1 << 17  # the entries in one matrix product, which should stay in cache
_FRAMED_VALUES = 1 << 19


@dataclass(frozen=True)
class Centres:
    """k-means centres, held in float32 as (centre − origin) · scale."""

    framed: Array
    origin: Floats
    scale: float

    @staticmethod
    def learn(points: Array, chosen: Array, count: int) -> Centres:
        """Fit `count` centres to a sample of points[chosen]. `chosen` must be in random order."""
        origin, scale = frame_of(points, chosen)
        sample = framed(points, chosen[: SAMPLE_PER_CELL * count], origin, scale)
        centres = sample[:count].copy()
        for _ in range(ITERATIONS):
            sums = np.zeros((len(centres), sample.shape[1] + 1))
            chunks = np.split(sample, range(4096, len(sample), 4096))
            cells = blas.map_in_threads(partial(_nearest, centres=centres), chunks)
            kernels.add_to_cells(sample, np.concatenate(cells), sums)
            np.divide(sums[:, :-1], sums[:, -1:], out=centres, where=sums[:, -1:] > 0)
        return Centres(centres, origin, scale)

    @property
    def points(self) -> Floats:
        return self.framed.astype(np.float64) / self.scale + self.origin

    def cells_of(self, points: Array, chosen: Array | None = None) -> Array:
        """The centre nearest to each point, as far as float32 can tell."""
        chosen = np.arange(len(points)) if chosen is None else chosen
        step = max(1024, _FRAMED_VALUES // points.shape[1])
        chunks = np.split(chosen, range(step, len(chosen), step))

        def of_chunk(chunk: Array) -> Array:
            return _nearest(framed(points, chunk, self.origin, self.scale), self.framed)

        return np.concatenate(blas.map_in_threads(of_chunk, chunks))


def nearest_centres(queries: Floats, centres: Floats, count: int) -> Array:
    """Each query's `count` nearest centres in order, found exactly so batching has no effect."""
    scan = ExactSearch(queries, DistinctPoints.one_row_each(centres), count, "euclidean")
    scan.sweep(0, len(centres))
    return scan.rows


def _nearest(points: Array, centres: Array) -> Array:
    halves = np.einsum("ij,ij->i", centres, centres) / 2
    step, width = max(256, _TILE_VALUES // len(centres)), points.shape[1]
    # The nearest centre c maximises x·c − ‖c‖²/2. With many centres, the product subtracts too.
    if adds_column := width < len(centres):
        points = np.column_stack([points, np.ones(len(points), np.float32)])
        centres = np.column_stack([centres, -halves])
    nearest = np.empty(len(points), np.int64)
    columns, products = centres.T.copy(), np.empty((step, len(centres)), np.float32)
    for start in range(0, len(points), step):
        tile = points[start : start + step]
        closeness = np.matmul(tile, columns, out=products[: len(tile)])
        if not adds_column:
            closeness -= halves
        closeness.argmax(axis=1, out=nearest[start : start + step])
    return nearest


class CellIndex:
    """Points sorted by k-means cell. One matrix product compares a cell with all its queries."""

    def __init__(self, arrays: Mapping[str, Array], points: Array) -> None:
        self._centres = checked(arrays, "cell_centres", (None, points.shape[1]))
        self._starts = checked_starts(arrays, "cell_starts", len(self._centres), len(points))

    @staticmethod
    def build(
        points: Array, chosen: Array, seed: int, threads: int
    ) -> tuple[Array, dict[str, Array]]:
        count = round(len(chosen) ** 0.5)
        centres = Centres.learn(points, chosen, count)
        order, starts = kernels.group(centres.cells_of(points, chosen), count)
        used = np.diff(starts) > 0
        return chosen[order], {
            "cell_centres": centres.points[used],
            "cell_starts": np.unique(starts),
        }

    def probes_needed(self, places: Floats, points: Array) -> Array:
        """How many cells the query at places[q] must search to reach point number points[q, j].

        The count is 0 for a point that is not indexed.
        """
        cells, origin = self._starts.searchsorted(points, "right") - 1, self._centres[0]
        centres, needed = self._centres - origin, np.zeros(points.shape)
        sizes = np.square(centres).sum(axis=1)
        for rows in kernels.chunks(len(places), len(centres)):
            # Unlike BLAS, einsum rounds the same way whatever the number of queries.
            gaps = sizes - 2 * np.einsum("qd,cd->qc", places[rows] - origin, centres)
            own = np.take_along_axis(gaps, cells[rows] % len(centres), axis=1)
            needed[rows] = np.transpose([(gaps <= gap[:, None]).sum(axis=1) for gap in own.T])
        return needed * (cells < len(centres))

    def search(self, scan: ExactSearch, effort: SearchEffort) -> None:
        if effort.probes >= len(self._centres):
            scan.sweep(0, int(self._starts[-1]))
            return
        step = max(1, MOST_VISITS // effort.probes)
        for first in range(0, len(scan.queries), step):
            cells = nearest_centres(scan.places[first : first + step], self._centres, effort.probes)
            scan.compared += len(cells) * len(self._centres)
            # Search each query's nearest cell first, since its points rule out most other points.
            for some in np.hsplit(cells, [1]):
                visits, bounds = kernels.group(some.ravel(), len(self._centres))
                query_ids = visits // some.shape[1] + first
                for cell in np.flatnonzero(np.diff(bounds)):
                    start, stop = self._starts[cell : cell + 2].tolist()
                    scan.sweep(start, stop, query_ids[bounds[cell] : bounds[cell + 1]])
