"""Each number's distribution as the means of runs of its sorted values, which hold no row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats
from streamclf.blocks.raw import ratio
from streamclf.summaries.deciles import CELLS, Deciles, cells_of

_RUNS, _MERGED_RUNS = 64, 256
_LEAST_RUN_ROWS = 4
_ROUNDING = 2.0**-23  # so that an edge lies above its value, whether float32 or float64


@dataclass(frozen=True)
class Quantiles:
    means: Floats  # (runs, p), where a run of no weight is padding
    weights: Floats  # (runs, p)
    squares: Floats  # (p,) the sum of the sampled rows' squared weights

    @staticmethod
    def of(numbers: Floats, w: Floats) -> Quantiles:
        """Of (n, p) numbers, with NaN for a null."""
        present = ~np.isnan(numbers)
        weights = present * w[:, None]
        runs = int(np.clip(len(numbers) // _LEAST_RUN_ROWS, 1, _RUNS))
        return Quantiles(*_runs(numbers, weights, present * 1.0, runs), w @ weights)

    def merge(self, other: Quantiles) -> Quantiles:
        means = np.vstack([self.means, other.means])
        weights = np.vstack([self.weights, other.weights])
        if len(means) > 4 * _MERGED_RUNS:
            means, weights = _runs(means, weights, weights, _MERGED_RUNS)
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
        """(p, CELLS) the weight in each cell."""
        cells = cells_of(self.means, edges)
        return np.column_stack([(self.weights * (cells == n)).sum(axis=0) for n in range(CELLS)])


def _runs(numbers: Floats, weights: Floats, sizes: Floats, runs: int) -> tuple[Floats, Floats]:
    """The mean and weight of runs of equal size. A value that fills a run has one to itself."""
    order, width = numbers.argsort(axis=0), numbers.shape[1]
    numbers, weights, sizes = (np.take_along_axis(a, order, 0) for a in (numbers, weights, sizes))
    ends = ratio(sizes.cumsum(axis=0) * runs, np.broadcast_to(sizes.sum(axis=0), sizes.shape))
    starts = np.vstack([np.zeros(width), ends[:-1]])
    # Equal values share the start of the first of them and the end of the last.
    is_tied = numbers[1:] == numbers[:-1]
    starts[1:][is_tied], ends[:-1][is_tied] = 0, np.inf
    starts, ends = np.maximum.accumulate(starts), np.minimum.accumulate(ends[::-1])[::-1]
    run = 2 * np.minimum(starts.astype(np.int64), runs - 1) + (ends - starts >= 1)
    places, count = (run * width + np.arange(width)).ravel(), 2 * runs * width
    totals = np.bincount(places, weights.ravel(), count).reshape(2 * runs, width)
    sums = np.bincount(places, (weights * np.nan_to_num(numbers)).ravel(), count)
    used = totals.any(axis=1) | (np.arange(2 * runs) == 0)
    return ratio(sums.reshape(totals.shape), totals)[used], totals[used]
