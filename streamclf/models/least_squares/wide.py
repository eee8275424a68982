"""Least squares by passes, for features whose d by d matrix cannot be held."""

from dataclasses import dataclass, field

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.models.iterative.path import cross_validate
from streamclf.models.iterative.problem import Minimisation, SharedSetup, conclude, plan_solver
from streamclf.models.losses import SquareLoss
from streamclf.models.options import PenaltyOptions
from streamclf.models.training import Training


def plan_passes(training: Training, options: PenaltyOptions, psi: Floats) -> None:
    plan_solver(training, options, _loss(training, psi))


def _loss(training: Training, psi: Floats) -> SquareLoss:
    kappa = training.facts.kappa
    return SquareLoss(psi if kappa.all() else psi[kappa > 0])


def fit_by_passes(
    training: Training, options: PenaltyOptions, psi: Floats
) -> tuple[Floats, Floats, float, list[Json] | None, Json]:
    """θ, b, λ, the curve that chose it, and the outcome."""
    facts, curve = training.facts, None
    loss = _loss(training, psi)
    rows = SharedSetup(training, options, loss)
    problem = _SquareProblem(rows, facts.class_totals, square=loss)
    if options.l2 == "auto":
        l2, curve = cross_validate(problem)
    else:
        l2 = float(1 / facts.weight if options.l2 is None else options.l2)
    descent = problem.descent(l2, rows.journal.point)
    point = problem.run(descent, l2)
    if not l2:
        training.job.warn(
            "At --l2 0, features that depend on each other allow many best fits, and this one need "
            "not have the least norm. A larger --l2 makes it unique."
        )
    return *rows.form_of(point), l2, curve, conclude(rows, descent)


@dataclass(frozen=True)
class _SquareProblem(Minimisation):
    square: SquareLoss = field(kw_only=True)

    @property
    def weighted(self) -> Array:
        return self.rows.training.facts.kappa > 0

    @property
    def loss(self) -> SquareLoss:
        return self.square

    @property
    def null_outputs(self) -> Floats:
        return self.shares[self.weighted] @ self.square.psi / self.shares.sum()

    @property
    def null_loss(self) -> float:
        """With the rounding of ψ, so that a fit on one class has a tolerance too."""
        shares, psi = self.shares[self.weighted], self.square.psi
        spread = shares @ np.square(psi - self.null_outputs).sum(axis=1)
        return float(spread + 1e-12 * shares @ np.square(psi).sum(axis=1))

    def guess(self, l2: float) -> Floats | None:
        form = self.rows.previous_form()
        return self.rows.point_of(*form) if form else None
