"""k-means cells. The queries that visit a cell meet its points in one matrix product."""

from collections.abc import Mapping

import numpy as np

from streamclf.arrays import Array
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.search import kernels
from streamclf.models.knn.search.centres import Centres, nearest_centres
from streamclf.models.knn.search.exact_search import ExactSearch
from streamclf.models.knn.search.index import checked, checked_starts

MOST_VISITS = 1 << 19  # pairs of a query and a cell that are planned at once


class CellIndex:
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

    def search(self, scan: ExactSearch, effort: SearchEffort) -> None:
        if effort.probes >= len(self._centres):
            scan.sweep(0, int(self._starts[-1]))
            return
        step = max(1, MOST_VISITS // effort.probes)
        for first in range(0, len(scan.queries), step):
            cells = nearest_centres(
                scan.queries[first : first + step], self._centres, effort.probes
            )
            scan.compared += len(cells) * len(self._centres)
            visits, bounds = kernels.group(cells.ravel(), len(self._centres))
            askers = visits // effort.probes + first
            for cell in np.flatnonzero(np.diff(bounds)):
                start, stop = self._starts[cell : cell + 2].tolist()
                scan.sweep(start, stop, askers[bounds[cell] : bounds[cell + 1]])
