"""The distribution of each numeric feature: its deciles, and mergeable approximate quantiles.

In shapes, n counts rows and p counts numeric features. `w` holds the row weights.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import ratio

CELLS = 10  # a "cell" is one of the ten bins that the deciles bound
_SETTLED_ROWS = 500  # `with_rows` never moves bin edges that came from at least this many rows
_GROUPS, _MERGED_GROUPS = 64, 256
_LEAST_GROUP_ROWS = 4
# Bin edges are raised by this fraction, so that a value has the same bin in float32 and float64.
_ROUNDING = 2.0**-23


@dataclass(frozen=True)
class Deciles:
    """Each feature's deciles in a sample of training rows, and the row weight in each bin."""

    edges: Floats  # (p, CELLS - 1) the upper edge of each decile bin but the last
    weights: Floats  # (p, CELLS) each bin's weight, scaled up to all the training rows
    squares: Floats  # (p,) the sum of the sampled rows' squared weights

    @staticmethod
    def of(numbers: Floats, w: Floats) -> Deciles:
        """The deciles of (n, p) numbers, with NaN for a null. n may be 0."""
        ordered = np.vstack([np.sort(numbers, axis=0), np.zeros(numbers.shape[1])])
        present = (~np.isnan(numbers)).sum(axis=0)
        places = (np.arange(1, CELLS)[:, None] * present - 1) // CELLS
        edges = np.nan_to_num(np.take_along_axis(ordered, places, axis=0).T)
        with np.errstate(over="ignore"):
            return Deciles._between(edges + _ROUNDING * np.abs(edges), numbers, w)

    @staticmethod
    def _between(edges: Floats, numbers: Floats, w: Floats) -> Deciles:
        cells = cells_of(numbers, edges)
        weights = cell_weights(cells, CELLS + 1, w)[:, :CELLS]
        return Deciles(edges, weights, cell_weights(cells, CELLS + 1, w**2)[:, :CELLS].sum(axis=1))

    @property
    def rows(self) -> Floats:
        """Each feature's effective sample size, (Σw)² / Σw²."""
        return ratio(self.weights.sum(axis=1) ** 2, self.squares)

    def with_rows(self, numbers: Floats, w: Floats) -> Deciles:
        """Return a copy with these rows added to the bins.

        A feature's bins are instead rebuilt from the new rows alone, if the old rows number under
        `_SETTLED_ROWS` and the new rows are over twice as many.
        """
        more, fresh = Deciles._between(self.edges, numbers, w), Deciles.of(numbers, w)
        anew = (self.rows < _SETTLED_ROWS) & (fresh.rows > 2 * self.rows)
        return Deciles(
            np.where(anew[:, None], fresh.edges, self.edges),
            np.where(anew[:, None], fresh.weights, self.weights + more.weights),
            np.where(anew, fresh.squares, self.squares + more.squares),
        )


def cells_of(numbers: Floats, edges: Floats) -> Array:
    """The (n, p) decile bin of each value. A null is in the extra bin numbered `CELLS`."""
    cells = np.isnan(numbers) * np.uint8(CELLS)
    for edge in np.ascontiguousarray(edges.T):
        cells += (numbers > edge).view(np.uint8)
    return cells


def cell_weights(cells: Array, count: int, w: Floats) -> Floats:
    """The (p, count) weight in each histogram bin, given each value's bin in (n, p) `cells`."""
    width = cells.shape[1]
    places = (cells.T + count * np.arange(width)[:, None]).ravel()
    return np.bincount(places, np.tile(w, width), width * count).astype(float).reshape(width, count)


@dataclass(frozen=True)
class Quantiles:
    """Approximate quantiles. Each feature's sorted values are cut into groups of nearby values.

    Only each group's mean and total weight are kept.
    """

    means: Floats  # (groups, p) each group's mean; a group whose weight is 0 is only padding
    weights: Floats  # (groups, p)
    squares: Floats  # (p,) the sum of the sampled rows' squared weights

    @staticmethod
    def of(numbers: Floats, w: Floats) -> Quantiles:
        """Summarise (n, p) numbers, with NaN for a null."""
        present = ~np.isnan(numbers)
        weights = present * w[:, None]
        groups = int(np.clip(len(numbers) // _LEAST_GROUP_ROWS, 1, _GROUPS))
        return Quantiles(*_grouped(numbers, weights, present * 1.0, groups), w @ weights)

    def merge(self, other: Quantiles) -> Quantiles:
        means = np.vstack([self.means, other.means])
        weights = np.vstack([self.weights, other.weights])
        if len(means) > 4 * _MERGED_GROUPS:
            means, weights = _grouped(means, weights, weights, _MERGED_GROUPS)
        return Quantiles(means, weights, self.squares + other.squares)

    def deciles(self) -> Deciles:
        order = self.means.argsort(axis=0)
        means, weights = (np.take_along_axis(a, order, 0) for a in (self.means, self.weights))
        below, total = weights.cumsum(axis=0), weights.sum(axis=0)
        places = [(below >= total * n / CELLS).argmax(axis=0) for n in range(1, CELLS)]
        edges = np.take_along_axis(means, np.array(places), 0).T
        edges = edges + _ROUNDING * np.abs(edges)
        return Deciles(edges, self.between(edges), self.squares)

    def between(self, edges: Floats) -> Floats:
        """The (p, CELLS) weight in each bin between these edges."""
        cells = cells_of(self.means, edges)
        return np.column_stack([(self.weights * (cells == n)).sum(axis=0) for n in range(CELLS)])


def _grouped(numbers: Floats, weights: Floats, sizes: Floats, groups: int) -> tuple[Floats, Floats]:
    """Sort each column and cut it into groups. Return the groups' means and total weights.

    The cuts give each group about the same total of `sizes`: pass 1 for each non-null value to
    balance the groups by row count, or pass `weights` to balance them by weight.
    A value that is repeated often enough to fill a group gets an extra group of its own.
    """
    order, width = numbers.argsort(axis=0), numbers.shape[1]
    numbers, weights, sizes = (np.take_along_axis(a, order, 0) for a in (numbers, weights, sizes))
    ends = ratio(sizes.cumsum(axis=0) * groups, np.broadcast_to(sizes.sum(axis=0), sizes.shape))
    starts = np.vstack([np.zeros(width), ends[:-1]])
    # Give equal values the same range of sorted positions, so that they fall in the same group.
    is_tied = numbers[1:] == numbers[:-1]
    starts[1:][is_tied], ends[:-1][is_tied] = 0, np.inf
    starts, ends = np.maximum.accumulate(starts), np.minimum.accumulate(ends[::-1])[::-1]
    group = 2 * np.minimum(starts.astype(np.int64), groups - 1) + (ends - starts >= 1)
    places, count = (group * width + np.arange(width)).ravel(), 2 * groups * width
    totals = np.bincount(places, weights.ravel(), count).reshape(2 * groups, width)
    sums = np.bincount(places, (weights * np.nan_to_num(numbers)).ravel(), count)
    used = totals.any(axis=1) | (np.arange(2 * groups) == 0)
    return ratio(sums.reshape(totals.shape), totals)[used], totals[used]
