"""k-means cells. The queries that visit a cell meet its points in one matrix product."""

from collections.abc import Mapping

import numpy as np

from streamclf.arrays import Array
from streamclf.models.knn import kernels
from streamclf.models.knn.exact_search import DistinctPoints, ExactSearch
from streamclf.models.knn.index import checked, checked_starts, frame_of, framed
from streamclf.models.knn.options import SearchEffort

SAMPLE_PER_CELL = 32
ITERATIONS = 5
ASSIGN_ROWS = 256
MOST_VISITS = 1 << 19  # pairs of a query and a cell that are planned at once


class CellIndex:
    def __init__(self, arrays: Mapping[str, Array], points: Array) -> None:
        self._centres = checked(arrays, "cell_centres", (None, points.shape[1]))
        self._starts = checked_starts(arrays, "cell_starts", len(self._centres), len(points))

    @staticmethod
    def build(
        points: Array, chosen: Array, seed: int, threads: int
    ) -> tuple[Array, dict[str, Array]]:
        origin, scale = frame_of(points, chosen)
        count = round(len(chosen) ** 0.5)
        centres = _k_means(framed(points, chosen[: SAMPLE_PER_CELL * count], origin, scale), count)
        step = 8 * ASSIGN_ROWS
        cells = [
            _nearest(framed(points, chosen[start : start + step], origin, scale), centres)
            for start in range(0, len(chosen), step)
        ]
        order, starts = kernels.group(np.concatenate(cells), count)
        used = np.diff(starts) > 0
        return chosen[order], {
            "cell_centres": centres[used].astype(np.float64) / scale + origin,
            "cell_starts": np.unique(starts),
        }

    def search(self, scan: ExactSearch, effort: SearchEffort) -> None:
        if effort.probes >= len(self._centres):
            scan.sweep(0, int(self._starts[-1]))
            return
        step = max(1, MOST_VISITS // effort.probes)
        for first in range(0, len(scan.queries), step):
            cells = self._nearest_cells(scan.queries[first : first + step], effort.probes)
            visits, bounds = kernels.group(cells.ravel(), len(self._centres))
            askers = visits // effort.probes + first
            for cell in np.flatnonzero(np.diff(bounds)):
                start, stop = self._starts[cell : cell + 2].tolist()
                scan.sweep(start, stop, askers[bounds[cell] : bounds[cell + 1]])

    def _nearest_cells(self, queries: Array, probes: int) -> Array:
        scan = ExactSearch(queries, DistinctPoints.one_row_each(self._centres), probes, "euclidean")
        scan.sweep(0, len(self._centres))
        return scan.rows


def _k_means(sample: Array, count: int) -> Array:
    """A few of Lloyd's steps from the first points: cells need to be even, not optimal."""
    centres = sample[:count].copy()
    for _ in range(ITERATIONS):
        order, starts = kernels.group(_nearest(sample, centres), count)
        for cell in np.flatnonzero(np.diff(starts)):
            centres[cell] = sample[order[starts[cell] : starts[cell + 1]]].mean(axis=0)
    return centres


def _nearest(points: Array, centres: Array) -> Array:
    halves = np.einsum("ij,ij->i", centres, centres) / 2
    nearest = np.empty(len(points), np.int64)
    for start in range(0, len(points), ASSIGN_ROWS):
        closeness = points[start : start + ASSIGN_ROWS] @ centres.T
        closeness -= halves
        closeness.argmax(axis=1, out=nearest[start : start + ASSIGN_ROWS])
    return nearest
