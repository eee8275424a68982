"""Logistic regression: log odds θᵀx + b, fitted to the least regularised log loss."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.errors import UsageError
from streamclf.models.log_odds import LinearOdds
from streamclf.models.logistic.options import LogisticOptions
from streamclf.models.logistic.path import cross_validate
from streamclf.models.logistic.problem import Minimisation, SharedSetup
from streamclf.models.logistic.separation import fit_unpenalised
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys

# The Newton decrement at which a fit ends, as a share of the null loss; and as a share of one
# row's loss, so that a level with few rows among many is fitted as well as the others.
_TOLERANCE, _ROW_TOLERANCE = 1e-12, 1e-6


@dataclass(frozen=True)
class Logistic(LinearOdds):
    """Minimises (1/W) Σ wκ·loss + λ‖θ‖², which is `LogisticRegression(C=1/(2λW))` on φ."""

    l2: float
    curve: list[Json] | None = None

    updates = "refit"
    takes_random_features = True
    stored_values = StoredKeys("classes l2 curve")
    stored_arrays = StoredKeys("theta intercept")

    @classmethod
    def fit(cls, training: Training, options: LogisticOptions) -> Logistic:
        if np.count_nonzero(training.facts.kappa) < 2:
            raise UsageError(
                "A logistic fit needs two classes with a weight above 0. Check --class-weight."
            )
        auto, curve = options.l2 == "auto", None
        rows = SharedSetup(
            training, options.penalize_intercept, training.facts.folds if auto else 1
        )
        if auto:
            l2, curve = cross_validate(rows)
        else:
            l2 = float(0.5 / training.facts.weight if options.l2 is None else options.l2)
        problem = Minimisation(rows, training.facts.class_totals)
        tolerance = problem.null_loss * min(_TOLERANCE, _ROW_TOLERANCE / training.facts.rows)
        if l2:
            guess = _previous(training) or rows.spread.discriminant(l2)
            point = problem.descent(l2, guess).run(tolerance, rows.spread.extents)
        else:
            point = fit_unpenalised(problem, tolerance)
        return cls(*problem.form(point), len(training.facts.classes), l2, curve)

    def facts(self) -> Json:
        return {"l2": self.l2} | ({"l2_curve": self.curve} if self.curve else {})


def _previous(training: Training) -> tuple[Floats, Floats] | None:
    """The form that an update starts from, with a column for each class that has weight."""
    previous, old_phi = training.facts.previous, training.facts.previous_encoder
    if old_phi is None:
        return None
    phi = training.passes.encoder()
    columns = np.vstack(phi.translate(previous.theta, previous.intercept, old_phi))
    if len(training.facts.classes) == 2:
        columns = columns * [0, 1]
    return columns[:-1, training.facts.kappa > 0], columns[-1, training.facts.kappa > 0]
