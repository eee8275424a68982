"""The training rows of a weighted fit with every row counted alike, as new rows are for drift."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import ratio
from streamclf.summaries.deciles import CELLS, Deciles, cell_weights, cells_of
from streamclf.summaries.profile import ColumnProfile


@dataclass(frozen=True)
class UnweightedProfile:
    """Estimated from samples, in which a row counts for all those that it stands for."""

    totals: Floats  # (2,) the sum of those counts, and of their squares
    observed: Floats  # (p,) these three as in `ColumnProfile`
    mean: Floats
    squares: Floats
    level_rows: Floats  # (L,)
    cells: Floats  # (p + 1, CELLS) between the edges of the model's deciles

    @staticmethod
    def of(
        numbers: Floats, codes: Array, levels: int, edges: Floats, rows: float
    ) -> UnweightedProfile:
        """Of a sample of `rows`: its (n, p + 1) numbers and scores, and its (C, n) codes."""
        count, own = rows / max(len(numbers), 1), numbers[:, :-1]
        observed = (~np.isnan(own)).sum(axis=0)
        mean = ratio(np.nansum(own, axis=0), observed)
        counts = np.full(len(numbers), count)
        return UnweightedProfile(
            np.array([counts.sum(), counts @ counts]),
            count * observed,
            mean,
            count * np.nansum((own - mean) ** 2, axis=0),
            count * np.bincount(codes[codes >= 0], minlength=levels).astype(np.float64),
            cell_weights(cells_of(numbers, edges), CELLS + 1, counts)[:, :CELLS],
        )

    @staticmethod
    def of_profile(profile: ColumnProfile, deciles: Deciles, rows: int) -> UnweightedProfile:
        """For rows whose weights were all alike."""
        scale = rows / profile.total
        return UnweightedProfile(
            np.array([rows, rows**2 / max(deciles.rows.max(), 1)]),
            scale * profile.observed,
            profile.mean,
            scale * profile.squares,
            scale * profile.level_weights.sum(axis=1),
            scale * deciles.weights,
        )

    def plus(
        self, old: UnweightedProfile, level_map: Array, same_edges: Array
    ) -> UnweightedProfile:
        """With an earlier model's rows, given its levels' new numbers and the edges that stayed."""
        observed, gap = self.observed + old.observed, old.mean - self.mean
        old_share = ratio(old.observed, observed)
        return UnweightedProfile(
            self.totals + old.totals,
            observed,
            self.mean + old_share * gap,
            self.squares + old.squares + self.observed * old_share * gap**2,
            self.level_rows + np.bincount(level_map, old.level_rows, len(self.level_rows)),
            self.cells + old.cells * same_edges[:, None],
        )

    @property
    def sampled_rows(self) -> float:
        """As many rows, each counted once, would tell as much."""
        return float(self.totals[0] ** 2 / self.totals[1])

    def as_profile(self, weighted: ColumnProfile) -> ColumnProfile:
        """As if the rows were of one class."""
        return replace(
            weighted,
            class_totals=self.totals[:1],
            observed=self.observed,
            mean=self.mean,
            squares=self.squares,
            level_weights=self.level_rows[:, None],
        )

    def as_deciles(self, weighted: Deciles) -> Deciles:
        squares = self.cells.sum(axis=1) * (self.totals[1] / self.totals[0])
        return replace(weighted, weights=self.cells, squares=squares)
