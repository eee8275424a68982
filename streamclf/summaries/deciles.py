"""Each number's deciles in a sample of the training rows, and the rows' shares between them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import ratio

CELLS = 10
_SETTLED_ROWS = 500  # edges from fewer give way to those of a larger update
_NARROW_ROUNDING = 2.0**-23  # so that 0.1 is in one cell, whether float32 or float64


@dataclass(frozen=True)
class Deciles:
    edges: Floats  # (p, CELLS - 1) the top of each cell but the last
    weights: Floats  # (p, CELLS) of the rows that the sample stands for, less nulls
    squares: Floats  # (p,) the sum of its rows' squared weights

    @staticmethod
    def of(numbers: Floats, w: Floats) -> Deciles:
        """Of (n, p) numbers, with NaN for a null, where n may be 0."""
        ordered = np.vstack([np.sort(numbers, axis=0), np.zeros(numbers.shape[1])])
        present = (~np.isnan(numbers)).sum(axis=0)
        places = (np.arange(1, CELLS)[:, None] * present - 1) // CELLS
        edges = np.nan_to_num(np.take_along_axis(ordered, places, axis=0).T)
        with np.errstate(over="ignore"):
            return Deciles._between(edges + _NARROW_ROUNDING * np.abs(edges), numbers, w)

    @staticmethod
    def _between(edges: Floats, numbers: Floats, w: Floats) -> Deciles:
        cells = cells_of(numbers, edges)
        weights = cell_weights(cells, CELLS + 1, w)[:, :CELLS]
        return Deciles(edges, weights, cell_weights(cells, CELLS + 1, w**2)[:, :CELLS].sum(axis=1))

    @property
    def rows(self) -> Floats:
        """(p,) As many sampled rows of equal weight would tell as much."""
        return ratio(self.weights.sum(axis=1) ** 2, self.squares)

    def with_rows(self, numbers: Floats, w: Floats) -> Deciles:
        """The edges stay, so that any number of updates blur nothing."""
        more, fresh = Deciles._between(self.edges, numbers, w), Deciles.of(numbers, w)
        anew = (self.rows < _SETTLED_ROWS) & (fresh.rows > 2 * self.rows)
        return Deciles(
            np.where(anew[:, None], fresh.edges, self.edges),
            np.where(anew[:, None], fresh.weights, self.weights + more.weights),
            np.where(anew, fresh.squares, self.squares + more.squares),
        )


def cells_of(numbers: Floats, edges: Floats) -> Array:
    """(n, p); a null is in the cell after the last."""
    cells = np.isnan(numbers) * np.uint8(CELLS)
    for edge in np.ascontiguousarray(edges.T):
        cells += (numbers > edge).view(np.uint8)
    return cells


def cell_weights(cells: Array, count: int, w: Floats) -> Floats:
    """(p, count) for (n, p) cells."""
    width = cells.shape[1]
    places = (cells.T + count * np.arange(width)[:, None]).ravel()
    return np.bincount(places, np.tile(w, width), width * count).astype(float).reshape(width, count)
