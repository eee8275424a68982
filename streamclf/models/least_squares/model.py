"""The least-squares classifier: ŷ = θᵀx + b, un-embedded to the nearest representative."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclf.arrays import Floats, Json, identity, is_identity
from streamclf.blocks.block import FeatureBlock
from streamclf.decisions.nearest import nearness
from streamclf.errors import DataError, LimitError, listing
from streamclf.models.contract import Predictor
from streamclf.models.least_squares import ridge
from streamclf.models.options import LeastSquaresOptions
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys

_MANY_CLASSES = 256


@dataclass(frozen=True)
class LeastSquares(Predictor):
    """Minimises (1/W) Σ wκ‖θᵀx + b - ψ(v)‖² + λ‖θ‖², which is `Ridge(alpha=λW)` on φ and ψ."""

    theta: Floats
    intercept: Floats
    psi: Floats | None  # None for one-hot among many classes, which would dwarf θ
    l2: float
    curve: list[Json] | None = None
    outcome: Json | None = None  # of a fit by passes
    sharpness: float | None = None  # the probabilities are the softmax of the scores times this

    updates = "summary"
    takes_random_features = True
    sparse_use = "weights"
    stored_values = StoredKeys("l2 curve outcome").or_else(sharpness=None)
    stored_arrays = StoredKeys("theta intercept psi")

    @classmethod
    def plan(cls, training: Training, options: LeastSquaresOptions) -> None:
        psi = training.plan_constellation(options.embedding)
        # In an update from a summary, a fit by passes would see only the new rows.
        previous = training.facts.previous
        may_use_passes = not (previous and previous.update_method == "summary")
        try:
            training.passes.plan_scatter(by_fold=options.l2 == "auto", optional=may_use_passes)
        except LimitError:
            if not may_use_passes:
                raise
            from streamclf.models.least_squares.wide import plan_passes

            plan_passes(training, options, psi)

    @classmethod
    def fit(cls, training: Training, options: LeastSquaresOptions) -> LeastSquares:
        psi = training.constellation(options.embedding)
        kept = None if len(psi) > _MANY_CLASSES and is_identity(psi) else psi
        sharpness = training.facts.tuning.get("sharpness")
        if (scatter := training.passes.scatter()) is None:
            from streamclf.models.least_squares.wide import fit_by_passes

            theta, intercept, l2, curve, outcome = fit_by_passes(training, options, psi)
            return cls(theta, intercept, kept, l2, curve, outcome, sharpness)
        if (options.max_passes, options.tol) != (None, None):
            training.job.warn("--max-passes and --tol had no effect: this fit is solved exactly.")
        curve = None
        # The first batches of a `partial_fit` may be too few to hold any out.
        if options.l2 == "auto" and (
            len(scatter.folds) > 1 or not training.facts.classes.provisional
        ):
            l2, curve = ridge.cross_validate(training, scatter, psi, options.penalize_intercept)
        else:
            given = options.l2 not in (None, "auto")
            l2 = float(options.l2 or 0) if given else float(1 / training.facts.weight)
        solution = ridge.solve(
            scatter.pooled(training.facts.kappa), psi, l2, options.penalize_intercept
        )
        if not (np.isfinite(solution.theta).all() and np.isfinite(solution.intercept).all()):
            raise DataError("The solution overflowed float64. Scale the weights or columns down.")
        if len(solution.dependent):
            features = training.passes.encoder().features
            columns = dict.fromkeys(features[j].column for j in solution.dependent)
            training.job.warn(
                f"The system is singular: the features of {listing(columns)} are constant or "
                "depend on each other. This is the minimum-norm fit; a larger --l2 makes it unique."
            )
        return cls(solution.theta, solution.intercept, kept, l2, curve, None, sharpness)

    @property
    def update_method(self) -> str:
        return "refit" if self.outcome else "summary"

    @property
    def has_probabilities(self) -> bool:
        return self.sharpness is not None

    def probabilities(self, scores: Floats) -> Floats:
        return super().probabilities(scores * (self.sharpness or 1))

    @property
    def constellation(self) -> Floats:
        return identity(len(self.intercept)) if self.psi is None else self.psi

    def embed(self, x: FeatureBlock) -> Floats:
        embedded = x.dot(self.theta)
        embedded += self.intercept
        return embedded

    def score(self, x: FeatureBlock) -> Floats:
        embedded = self.embed(x)
        return embedded if self._is_one_hot else nearness(embedded, self.constellation)

    @cached_property
    def _is_one_hot(self) -> bool:
        return self.psi is None or is_identity(self.psi)

    def linear_form(self) -> tuple[Floats, Floats]:
        return self.theta, self.intercept

    def facts(self) -> Json:
        curve = {"l2_curve": self.curve} if self.curve else {}
        return {"l2": self.l2, **curve, **(self.outcome or {})}
