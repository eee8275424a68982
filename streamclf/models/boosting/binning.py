"""A sample's numbers as bin numbers, which is all that LightGBM is shown of them.

Its own bins would take anything under 1e-35 for 0, and miss a value that its subsample lacks.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import ratio
from streamclf.models.boosting.kernels import bin_in_place
from streamclf.models.tree.cuts import choose_cuts

MOST_BINS = 254  # with the nulls' bin and a spare one, LightGBM stores a value in a byte
_SCREENED_AT_ONCE = 16


@dataclass(frozen=True)
class SampleBins:
    tops: Floats  # (numbers, 256) each bin's upper bound, and then infinities
    has_nulls: Array  # (numbers,)

    @staticmethod
    def choose(tables: list[Array], numbers: int, bins: int, used: Iterable[int]) -> SampleBins:
        """A number that is not `used` gets one bin, so LightGBM spends no time on it."""
        tops, has_nulls = np.full((numbers, 256), np.inf), np.zeros(numbers, bool)
        for number in used:
            column = np.concatenate([table[:, number] for table in tables])
            values, rows = np.unique(column, return_counts=True)
            has_nulls[number], known = np.isnan(values[-1]), ~np.isnan(values)
            cuts = choose_cuts(values[known], rows[known], bins)
            tops[number, : len(cuts)] = cuts
        return SampleBins(tops, has_nulls)

    def apply(self, table: Array) -> Array:
        """Replace the numbers of an (n, features) table in place."""
        bin_in_place(table, self.tops, self.has_nulls)
        return table

    def every_value(self, level_counts: Array) -> Array:
        """A binned table in which each bin, null and level occurs."""
        counts = np.append(np.isfinite(self.tops).sum(axis=1) + 1, level_counts)
        table = (np.arange(counts.max() + 1)[:, None] % counts).astype(np.float32)
        table[-1, np.flatnonzero(self.has_nulls)] = np.nan
        table[-1, len(self.tops) :] = level_counts  # LightGBM drops the rarest level, so add one
        return table

    def thresholds(self, features: Array, between_bins: Floats) -> Floats:
        """The values that LightGBM's thresholds on these numbers stand for."""
        return self.tops[features, between_bins.clip(0, MOST_BINS).astype(np.int64)]


def most_telling(tables: list[Array], y: Array, numbers: int, count: int) -> Array:
    """The numbers whose value, distance from the mean or nullness varies most between classes."""
    sizes, scores = np.bincount(y), []
    in_class = (y == np.flatnonzero(sizes)[:, None]).astype(np.float32)
    for start in range(0, numbers, _SCREENED_AT_ONCE):
        stop = min(start + _SCREENED_AT_ONCE, numbers)
        values = np.concatenate([table[:, start:stop] for table in tables], dtype=np.float64)
        is_null = np.isnan(values)
        values = np.nan_to_num(values - ratio(np.nansum(values, 0), np.sum(~is_null, 0, float)))
        views = (view - view.mean(axis=0) for view in (values, np.abs(values), is_null))
        shares = [
            ratio(1 / sizes[sizes > 0] @ (in_class @ view) ** 2, np.sum(view**2, axis=0))
            for view in views
        ]
        scores.append(np.max(shares, axis=0))
    return np.argsort(-np.concatenate(scores).astype(np.float32), kind="stable")[:count]
