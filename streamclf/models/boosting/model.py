"""Gradient-boosted trees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.block import FeatureBlock
from streamclf.features.encoder import Encoder, FeatureColumns
from streamclf.features.labels.classes import Classes
from streamclf.models.additive import Explainer
from streamclf.models.boosting.features import BoostingFeatures
from streamclf.models.boosting.forest import FOREST_KEYS, Forest
from streamclf.models.boosting.options import BoostingOptions
from streamclf.models.boosting.stages import boost
from streamclf.models.boosting.target_statistics import TargetStatistics
from streamclf.models.contract import Predictor, ReportTable
from streamclf.models.parts import MemoryPart, Part
from streamclf.models.training import Training
from streamclf.models.tree.columns import COLUMN_KEYS, TreeFeatures
from streamclf.stored_keys import StoredKeys


@dataclass(frozen=True)
class Boosting(Predictor):
    """Log odds that are a sum of trees, each a Newton step on Σ wκ · log loss."""

    features: BoostingFeatures
    forest: Forest
    stages: int
    sample_rows: int

    why_no_update = "more trees would fit the new rows alone, at the cost of the old ones"
    scale_free = True
    sparse_use = "hashed"
    stored_values = StoredKeys("stages sample_rows")

    @classmethod
    def fit(cls, training: Training, options: BoostingOptions) -> Boosting:
        facts, encoder = training.facts, training.passes.encoder()
        statistics = None
        if encoder.layout.slots:
            statistics = TargetStatistics.learn(training, _rounded(facts.weight / facts.rows))
        features = BoostingFeatures(TreeFeatures.of(encoder), statistics)
        kappa = facts.kappa / _rounded(float(facts.kappa @ facts.class_totals) / facts.rows or 1)
        done = boost(training, options, features, kappa)
        features = replace(features, statistics=statistics and statistics.for_new_rows())
        arrays = [*FOREST_KEYS.write(done.forest).values()]
        arrays += [features.statistics.table] if features.statistics else []
        training.job.keep(sum(array.nbytes for array in arrays))
        return cls(features, done.forest, done.stages, done.sample_rows)

    def score(self, x: FeatureBlock) -> Floats:
        odds = self.forest.scores(self.features.of(x))
        return np.column_stack([np.zeros(len(x)), odds[0]]) if len(odds) == 1 else odds.T.copy()

    @property
    def has_probabilities(self) -> bool:
        return True

    def explainer(self, columns: FeatureColumns) -> Explainer:
        sources = self.features.sources(columns.of_dense, columns.of_sparse, columns.of_categories)
        return partial(self._explain, sources, len(columns.names))

    def _explain(
        self, sources: Array, count: int, x: FeatureBlock, first: Any, second: Any
    ) -> tuple[Floats, Floats]:
        outputs = len(self.forest.base)
        classes = np.arange(outputs)[:, None] + np.full(len(x), outputs == 1)
        signs = (classes == first).astype(float) - (classes == second)
        parts = self.forest.contributions(self.features.of(x), sources, count, signs)
        return parts[:-1], parts[-1]

    def facts(self) -> Json:
        return {"trees": self.forest.rounds, "stages": self.stages, "sample_rows": self.sample_rows}

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        layout, total = encoder.layout, self.forest.gain.sum()
        kinds = encoder.features, layout.sparse, layout.categorical
        sources = self.features.sources(*([item.column for item in kind] for kind in kinds))
        columns = sources.astype(object)[self.forest.feature]
        rows = [
            (column, splits, float(self.forest.gain[columns == column].sum() / total))
            for column, splits in Counter(columns).items()
        ]
        rows.sort(key=lambda row: -row[2])
        return [ReportTable("Columns, by their splits' gain", ("column", "splits", "share"), rows)]

    def state(self) -> tuple[Json, dict[str, Part]]:
        columns, statistics = self.features.columns, self.features.statistics
        values = {"numbers": columns.numbers, "hashed": statistics.columns if statistics else 0}
        slots = {"slots": statistics.table} if statistics else {}
        return self.stored_values.write(self) | values, {
            "columns": MemoryPart(COLUMN_KEYS.write(columns) | slots),
            "forest": MemoryPart(FOREST_KEYS.write(self.forest)),
        }

    @classmethod
    def restore(cls, state: Json, parts: Mapping[str, Part]) -> Boosting:
        arrays = parts["columns"].load()
        features = BoostingFeatures(
            TreeFeatures(state["numbers"], **COLUMN_KEYS.read(arrays)),
            TargetStatistics(state["hashed"], arrays["slots"]) if state["hashed"] else None,
        )
        forest = Forest(**FOREST_KEYS.read(parts["forest"].load()))
        return cls(features, forest, **cls.stored_values.read(state))


def _rounded(weight: float) -> float:
    """To six digits, so that no order of summing the weights can show in the trees."""
    return float(f"{weight:.6g}")
