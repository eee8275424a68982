"""A blend: log odds that are a linear model's plus those of boosted trees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.blocks.block import FeatureBlock
from streamclf.features.encoder import Encoder, FeatureColumns
from streamclf.features.labels.classes import Classes
from streamclf.models.additive import AdditiveForm, Explainer
from streamclf.models.boosting.model import Boosting
from streamclf.models.contract import Predictor, ReportTable
from streamclf.models.logistic.model import Logistic
from streamclf.models.options import BlendOptions, BoostingOptions, LogisticOptions
from streamclf.models.parts import Part
from streamclf.models.training import Training

LINEAR_OPTIONS = LogisticOptions(tol=1e-6)
# For `compare`, which holds no contest: equal weights, and trees that stop early by themselves.
_UNTUNED: Json = {
    "C": 0.2,
    "linear": 1 / 3,
    "trees": [{"is_random": is_random, "weight": 1 / 3} for is_random in (False, True)],
}


@dataclass(frozen=True)
class Blend(Predictor):
    """The prior log odds, plus each member's weight times its own departure from them.

    The weights are multiplied into the members, so scoring only adds the two.
    """

    linear: Logistic
    trees: Boosting

    sparse_use = "hashed"
    has_probabilities = True

    @classmethod
    def plan(cls, training: Training, options: BlendOptions) -> None:
        Logistic.plan(training, LINEAR_OPTIONS)

    @classmethod
    def fit(cls, training: Training, options: BlendOptions) -> Blend:
        tuning = training.facts.tuning or _UNTUNED
        facts = replace(training.facts, tuning=tuning, previous=None, previous_encoder=None)
        training = replace(training, facts=facts)
        with training.job.member("linear"):
            linear = Logistic.fit(training, LINEAR_OPTIONS)
        trees, weight = Boosting.fit(training, BoostingOptions()), tuning["linear"]
        intercept = weight * (linear.intercept - trees.forest.base)
        return cls(replace(linear, theta=weight * linear.theta, intercept=intercept), trees)

    def score(self, x: FeatureBlock) -> Floats:
        return self.linear.score(x) + self.trees.score(x)

    def additive_part(self) -> AdditiveForm | None:
        return self.linear.additive_form()

    def explainer(self, columns: FeatureColumns) -> Explainer:
        return partial(_summed, self.linear.explainer(columns), self.trees.explainer(columns))

    def facts(self) -> Json:
        return {"l2": self.linear.l2, **self.trees.facts()}

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        return self.trees.tables(encoder, classes)

    def state(self) -> tuple[Json, dict[str, Part]]:
        (linear, linear_parts), (trees, tree_parts) = self.linear.state(), self.trees.state()
        return {"linear": linear, "trees": trees}, linear_parts | tree_parts

    @classmethod
    def restore(cls, state: Json, parts: Mapping[str, Part]) -> Blend:
        linear = Logistic.restore(state["linear"], parts)
        return cls(linear, Boosting.restore(state["trees"], parts))


def _summed(
    one: Any, other: Any, x: FeatureBlock, first: Any, second: Any
) -> tuple[Floats, Floats]:
    (parts, base), (more, other_base) = one(x, first, second), other(x, first, second)
    return parts + more, np.add(base, other_base)
