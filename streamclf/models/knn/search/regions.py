"""Assigns regions of the feature space to partitions, and finds the partitions near a query.

The space is cut into k-means cells, ordered so that near cells are adjacent. The rows, sorted by
cell, are split into partitions of equal size. So a partition holds a few cells, and a cell spans
several partitions if a split falls among its rows.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.knn.search import blas, kernels
from streamclf.models.knn.search.cells import Centres, nearest_centres
from streamclf.models.knn.search.index import checked, first_copies, require

_LEAST_SAMPLE_PER_CELL = 8
_MOST_PAIRS = 1 << 18  # the most (query, cell) pairs that are routed at once
_SMOOTHING_CELLS, _SMOOTHING_STEPS = 4, 3


def cell_count(partitions: int) -> int:
    """How many cells to use. More cells route a query more precisely, but more slowly."""
    return min(32 * partitions, max(1024, 4 * partitions), 8192)


@blas.on_one_thread()
def learn(sample: Array, partitions: int, seed: int) -> Centres | None:
    """Fit k-means, and order the centres so near ones are adjacent. None if the sample is tiny."""
    distinct = np.flatnonzero(first_copies(sample) == np.arange(len(sample)))
    count = min(cell_count(partitions), len(distinct) // _LEAST_SAMPLE_PER_CELL)
    if count < 2:
        return None
    centres = Centres.learn(sample, np.random.default_rng(seed).permutation(distinct), count)
    weights = np.bincount(centres.cells_of(sample), minlength=count).astype(np.float64) + 0.5
    # For the ordering only, move each centre to the mean of its nearest centres, a few times.
    # Dense groups then tighten, so splits between partitions tend to fall between the groups.
    places = centres.framed.astype(np.float64)
    near = nearest_centres(places, places, min(_SMOOTHING_CELLS, count))
    for _ in range(_SMOOTHING_STEPS):
        places = places[near].mean(axis=1)
    order = _halved(places, weights, np.arange(count), partitions)
    return replace(centres, framed=centres.framed[order])


def _halved(places: Floats, weights: Floats, cells: Array, partitions: int) -> Array:
    """Order the cells by sorting along their principal axis, and recursing on each half."""
    if partitions < 2 or len(cells) < 2:
        return cells
    centred = places[cells] - np.average(places[cells], axis=0, weights=weights[cells])
    along = centred @ centred[np.square(centred).sum(axis=1).argmax()]
    for _ in range(10):  # power iteration
        along = centred @ ((weights[cells] * along / (np.abs(along).max() or 1)) @ centred)
    cells, left = cells[along.argsort(kind="stable")], partitions // 2
    totals = weights[cells].cumsum()
    cut = 1 + np.abs(totals[:-1] - totals[-1] * left / partitions).argmin()
    sides = (cells[:cut], left), (cells[cut:], partitions - left)
    return np.concatenate([_halved(places, weights, *side) for side in sides])


class Regions:
    """The stored map from cells to the partitions that hold their rows."""

    def __init__(self, arrays: Mapping[str, Array], width: int, partitions: int) -> None:
        self.centres = checked(arrays, "centres", (None, width))
        spans = checked(arrays, "spans", (len(self.centres), 2), (0, partitions - 1))
        require(len(spans), "it has no cells")
        self._spans = np.ascontiguousarray(spans, np.int64)

    @staticmethod
    def arrays(centres: Centres, cell_starts: Array, edges: Array) -> dict[str, Array]:
        """Return the arrays to store: each non-empty cell's centre, and first and last partition.

        With the rows sorted by cell, cell c starts at row cell_starts[c], partition p at edges[p].
        """
        used = np.diff(cell_starts) > 0
        ends = np.column_stack([cell_starts[:-1], cell_starts[1:] - 1])[used]
        return {"centres": centres.points[used], "spans": edges.searchsorted(ends, "right") - 1}

    def route(self, queries: Floats, reach: int, out: Array) -> None:
        """Set out[p, q] if partition p holds one of the `reach` cells nearest to query q."""
        if reach >= len(self.centres):
            out[:] = True
            return
        step = max(1, _MOST_PAIRS // reach)
        for first in range(0, len(queries), step):
            cells = nearest_centres(queries[first : first + step], self.centres, reach)
            marks = np.zeros((len(out), len(cells)), bool)
            kernels.mark_partitions(cells, self._spans, marks)
            out[:, first : first + step] = marks
