"""Logistic regression: log odds θᵀx + b, fitted to the least regularised log loss."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Json
from streamclf.errors import UsageError
from streamclf.models.iterative.outcome import conclude
from streamclf.models.iterative.path import cross_validate
from streamclf.models.iterative.problem import SharedSetup
from streamclf.models.log_odds import LinearOdds
from streamclf.models.logistic.options import LogisticOptions
from streamclf.models.logistic.problem import LogisticProblem
from streamclf.models.logistic.separation import fit_unpenalised
from streamclf.models.losses import LogisticLoss
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys


@dataclass(frozen=True)
class Logistic(LinearOdds):
    """Minimises (1/W) Σ wκ·loss + λ‖θ‖², which is `LogisticRegression(C=1/(2λW))` on φ."""

    l2: float
    curve: list[Json] | None = None
    outcome: Json | None = None

    updates = "refit"
    takes_random_features = True
    sparse_use = "weights"
    stored_values = StoredKeys("classes l2 curve outcome")
    stored_arrays = StoredKeys("theta intercept")

    @classmethod
    def fit(cls, training: Training, options: LogisticOptions) -> Logistic:
        facts, curve = training.facts, None
        if (classes := int(np.count_nonzero(facts.kappa))) < 2:
            raise UsageError(
                "A logistic fit needs two classes with a weight above 0. Check --class-weight."
            )
        rows = SharedSetup(training, options, LogisticLoss(classes), gaussian_start=True)
        problem = LogisticProblem(rows, facts.class_totals)
        if options.l2 == "auto":
            l2, curve = cross_validate(problem)
        else:
            l2 = float(0.5 / facts.weight if options.l2 is None else options.l2)
        if l2:
            descent = problem.descent(l2, rows.journal.point)
            point = problem.run(descent, l2)
        else:
            descent, point = fit_unpenalised(problem)
        return cls(*problem.form(point), len(facts.classes), l2, curve, conclude(rows, descent))

    def facts(self) -> Json:
        curve = {"l2_curve": self.curve} if self.curve else {}
        return {"l2": self.l2, **curve, **(self.outcome or {})}
