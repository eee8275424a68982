"""Gradient-boosted trees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.blocks.block import FeatureBlock
from streamclf.features.encoder import Encoder, FeatureColumns
from streamclf.features.labels.classes import Classes
from streamclf.models.additive import Explainer
from streamclf.models.boosting.features import BoostingFeatures, rounded
from streamclf.models.boosting.forest import FOREST_KEYS, Forest
from streamclf.models.boosting.members import TreeMember, boost_members
from streamclf.models.boosting.stages import boost
from streamclf.models.contract import Predictor, ReportTable
from streamclf.models.options import BoostingOptions
from streamclf.models.parts import MemoryPart, Part
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys


@dataclass(frozen=True)
class Boosting(Predictor):
    """Log odds that are a sum of trees, each a Newton step on Σ wκ · log loss."""

    features: BoostingFeatures
    forest: Forest
    stages: int
    sample_rows: int

    scale_free = True
    sparse_use = "hashed"
    has_probabilities = True
    stored_values = StoredKeys("stages sample_rows")

    @classmethod
    def fit(cls, training: Training, options: BoostingOptions) -> Boosting:
        facts = training.facts
        members = [TreeMember(**stored) for stored in facts.tuning.get("trees", ())]
        projects = any(member.is_random for member in members)
        features = BoostingFeatures.learn(training, bool(facts.tuning), projects)
        kappa = facts.kappa / rounded(float(facts.kappa @ facts.class_totals) / facts.rows or 1)
        if members:
            done = boost_members(training, members, features, kappa)
        else:
            done = boost(training, options, features, kappa)
        features = features.for_new_rows()
        arrays = [*FOREST_KEYS.write(done.forest).values(), *features.state()[1].values()]
        training.job.keep(sum(array.nbytes for array in arrays))
        return cls(features, done.forest, done.stages, done.sample_rows)

    def score(self, x: FeatureBlock) -> Floats:
        odds = self.forest.scores(self.features.of(x))
        return np.column_stack([np.zeros(len(x)), odds[0]]) if len(odds) == 1 else odds.T.copy()

    def explainer(self, columns: FeatureColumns) -> Explainer:
        return partial(self._explain, columns)

    def _explain(
        self, columns: FeatureColumns, x: FeatureBlock, first: Any, second: Any
    ) -> tuple[Floats, Floats]:
        features, count = self.features, len(columns.names)
        axes = range(count, count + features.axes)
        sources = features.sources(columns.of_dense, columns.of_sparse, columns.of_categories, axes)
        outputs = len(self.forest.base)
        classes = np.arange(outputs)[:, None] + np.full(len(x), outputs == 1)
        signs = (classes == first).astype(float) - (classes == second)
        parts = self.forest.contributions(features.of(x), sources, axes.stop, signs)
        if axes:
            shares = features.share_out(x, parts[count:-1])
            np.add.at(parts, columns.of_dense[: len(shares)], shares)
        return parts[:count], parts[-1]

    def facts(self) -> Json:
        return {"trees": self.forest.rounds, "stages": self.stages, "sample_rows": self.sample_rows}

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        layout, total = encoder.layout, self.forest.gain.sum()
        kinds = encoder.features, layout.sparse, layout.categorical
        numbers, hashed, categories = ([item.column for item in kind] for kind in kinds)
        axes = ["(several numbers)"] * self.features.axes
        sources = self.features.sources(numbers, hashed, categories, axes)
        columns = sources.astype(object)[self.forest.feature]
        rows = [
            (column, splits, float(self.forest.gain[columns == column].sum() / total))
            for column, splits in Counter(columns).items()
        ]
        rows.sort(key=lambda row: -row[2])
        return [ReportTable("Columns, by their splits' gain", ("column", "splits", "share"), rows)]

    def state(self) -> tuple[Json, dict[str, Part]]:
        values, arrays = self.features.state()
        parts: dict[str, Part] = {"columns": MemoryPart(arrays)}
        parts["forest"] = MemoryPart(FOREST_KEYS.write(self.forest))
        return self.stored_values.write(self) | values, parts

    @classmethod
    def restore(cls, state: Json, parts: Mapping[str, Part]) -> Boosting:
        features = BoostingFeatures.restore(state, parts["columns"].load())
        forest = Forest(**FOREST_KEYS.read(parts["forest"].load()))
        return cls(features, forest, **cls.stored_values.read(state))
