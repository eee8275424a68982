"""Baselines for drift, in a form that merges across partitions and holds no training row."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Array
from streamclf.features.layout import Layout
from streamclf.fitted.drift_baseline import SlotUsage, UnweightedProfile
from streamclf.fitted.model import FittedModel
from streamclf.summaries.quantiles import CELLS, Deciles, Quantiles
from streamclf.summaries.table_sample import SampledRows


@dataclass(frozen=True)
class Baseline:
    """The distribution of some training rows' features, against which drift is measured."""

    quantiles: Quantiles
    unweighted_quantiles: Quantiles | None = None  # these two only for a weighted fit
    unweighted: UnweightedProfile | None = None  # its `cells` stay empty until `given_to`
    slot_usage: SlotUsage | None = None

    @staticmethod
    def of(layout: Layout, sample: SampledRows | None, rows: int, weighted: bool) -> Baseline:
        """Estimate the baseline of a partition of `rows` rows from a sample of them."""
        if sample is None:
            return Baseline(Quantiles.of(np.full((1, layout.numbers), np.nan), np.ones(1)))
        raw, count = layout.extract(sample.table, str)[0], len(sample.weights)
        numbers, w = raw.numbers.matrix(), np.array([sample.weights, np.ones(count)]) * rows / count
        usage = (
            None if raw.sparse is None else SlotUsage.of(raw.sparse, len(layout.sparse), w, None)
        )
        if not weighted:
            return Baseline(Quantiles.of(numbers, w[0]), slot_usage=usage)
        unscored = np.column_stack([numbers, np.full(count, np.nan)])
        edges = np.zeros((layout.numbers + 1, CELLS - 1))
        profile = UnweightedProfile.of(unscored, raw.codes, layout.levels, edges, rows)
        profile = replace(profile, cells=np.zeros((0, CELLS)))
        return Baseline(Quantiles.of(numbers, w[0]), Quantiles.of(numbers, w[1]), profile, usage)

    def renumbered(self, level_map: Array, levels: int) -> Baseline:
        if self.unweighted is None:
            return self
        level_rows = np.bincount(level_map, self.unweighted.level_rows, levels).astype(float)
        return replace(self, unweighted=replace(self.unweighted, level_rows=level_rows))

    def merge(self, other: Baseline) -> Baseline:
        both = replace(self, quantiles=self.quantiles.merge(other.quantiles))
        if (mine := self.slot_usage) and (theirs := other.slot_usage):
            sums = mine.cells + theirs.cells, mine.squares + theirs.squares
            both = replace(both, slot_usage=SlotUsage(mine.seen | theirs.seen, *sums))
        if self.unweighted and other.unweighted:
            assert self.unweighted_quantiles
            assert other.unweighted_quantiles
            levels = np.arange(len(other.unweighted.level_rows))
            both = replace(
                both,
                unweighted=self.unweighted.plus(other.unweighted, levels, np.zeros(0, bool)),
                unweighted_quantiles=self.unweighted_quantiles.merge(other.unweighted_quantiles),
            )
        return both

    def given_to(self, model: FittedModel) -> FittedModel:
        """The model with these baselines for its features. Its baseline for scores is unchanged."""
        assert model.deciles
        numbers, sampled = self.quantiles.deciles(), vars(model.deciles)
        joined = {key: np.concatenate([a, sampled[key][-1:]]) for key, a in vars(numbers).items()}
        unweighted = None
        if self.unweighted and self.unweighted_quantiles:
            scores = model.unweighted.cells[-1] if model.unweighted else np.zeros(CELLS)
            cells = np.vstack([self.unweighted_quantiles.between(numbers.edges), scores])
            unweighted = replace(self.unweighted, cells=cells)
        deciles = Deciles(**joined)
        return replace(model, deciles=deciles, unweighted=unweighted, slot_usage=self.slot_usage)
