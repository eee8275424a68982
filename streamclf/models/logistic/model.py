"""Logistic regression: log odds θᵀx + b, fitted to the least regularised log loss."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.errors import DataError, UsageError, listing
from streamclf.models.examples import Examples
from streamclf.models.iterative.curvature import balanced
from streamclf.models.iterative.descent import Descent
from streamclf.models.iterative.moments import plan_cheap_scatter
from streamclf.models.iterative.objective import EmpiricalLoss, Penalty
from streamclf.models.iterative.path import cross_validate
from streamclf.models.iterative.problem import Minimisation, SharedSetup, conclude, plan_solver
from streamclf.models.log_odds import LinearOdds, form_of_all
from streamclf.models.losses import LogisticLoss
from streamclf.models.options import LogisticOptions
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys

_LAST_DIGITS = 1e4  # the log odds of separated rows move by 4 to 9 while these are gained
_FAR = 2.0


@dataclass(frozen=True)
class Logistic(LinearOdds):
    """Minimises (1/W) Σ wκ·loss + λ‖θ‖², which is `LogisticRegression(C=1/(2λW))` on φ."""

    l2: float
    curve: list[Json] | None = None
    outcome: Json | None = None

    takes_random_features = True
    sparse_use = "weights"
    stored_values = StoredKeys("classes l2 curve outcome")
    stored_arrays = StoredKeys("theta intercept")

    @classmethod
    def plan(cls, training: Training, options: LogisticOptions) -> None:
        if (classes := int(np.count_nonzero(training.facts.kappa))) < 2:
            raise UsageError(
                "A logistic fit needs two classes with a weight above 0. Check --class-weight."
            )
        plan_solver(training, options, LogisticLoss(classes))
        plan_cheap_scatter(training)

    @classmethod
    def fit(cls, training: Training, options: LogisticOptions) -> Logistic:
        facts, curve = training.facts, None
        rows = SharedSetup(training, options, LogisticLoss(int(np.count_nonzero(facts.kappa))))
        problem = LogisticProblem(rows, facts.class_totals)
        if options.l2 == "auto":
            l2, curve = cross_validate(problem)
        else:
            l2 = float(
                0.5 / facts.tuning.get("C", 1) / facts.weight if options.l2 is None else options.l2
            )
        if l2:
            descent = problem.descent(l2, rows.journal.point)
            point = problem.run(descent, l2)
        else:
            descent, point = fit_unpenalised(problem)
        return cls(*problem.form(point), len(facts.classes), l2, curve, conclude(rows, descent))

    def facts(self) -> Json:
        curve = {"l2_curve": self.curve} if self.curve else {}
        return {"l2": self.l2, **curve, **(self.outcome or {})}


@dataclass(frozen=True)
class LogisticProblem(Minimisation):
    """The log loss as a problem for the solver. Classes with no weight take no part in it."""

    @property
    def weighted(self) -> Array:
        return self.shares > 0

    @property
    def loss(self) -> LogisticLoss:
        return LogisticLoss(int(self.weighted.sum()))

    @property
    def null_outputs(self) -> Floats:
        return _outputs(np.log(self.shares[None, self.weighted]))[0]

    @property
    def null_loss(self) -> float:
        shares = self.shares[self.weighted]
        return float(shares @ np.log(shares.sum() / shares))

    def penalty(self, l2: float) -> Penalty:
        # Two columns of a softmax are ±θ/2, which the penalty finds half as long as θ.
        halved = self.weighted.sum() == 2 < len(self.weighted)
        return replace(super().penalty(l2), l2=l2 / 2 if halved else l2)

    def guess(self, l2: float) -> Floats | None:
        """The model that an update starts from, or else LDA's."""
        has_weight = self.rows.training.facts.kappa > 0
        if form := self.rows.previous_form():
            columns = self.rows.point_of(*form) * ([0, 1] if len(has_weight) == 2 else 1)
            return _outputs(columns[:, self.weighted])
        if form := self.rows.spread.discriminant(l2):
            return _outputs(self.rows.point_of(*form)[:, self.weighted[has_weight]])
        return None

    def form(self, point: Floats) -> tuple[Floats, Floats]:
        """θ and b over all classes."""
        if len(self.weighted) == 2:
            return self.rows.form_of(point)
        columns = point * [-0.5, 0.5] if point.shape[1] == 1 else point
        return form_of_all(*self.rows.form_of(columns), self.weighted)


def _outputs(columns: Floats) -> Floats:
    return columns[:, 1:] - columns[:, :1] if columns.shape[1] == 2 else balanced(columns)


def fit_unpenalised(problem: Minimisation) -> tuple[Descent, Floats]:
    """Fit at λ = 0, or raise if a plane separates some rows of a class from all the others.

    On such data the loss falls ever more slowly as θ runs off to infinity. The sign of it is log
    odds that still move far while the last digits of the loss are gained, so `--tol` is ignored.
    """
    tolerance = problem.strict_tolerance
    # A first fit under a slight penalty leaves no row so far out that it has ceased to move.
    descent = problem.descent(1e3 * tolerance)
    descent.run(_LAST_DIGITS * tolerance)
    descent.set_penalty(problem.penalty(0))
    descent.run(_LAST_DIGITS * tolerance)
    problem.require_convergence(descent, 0)
    mark = descent.point
    point = descent.run(tolerance)
    problem.require_convergence(descent, 0)
    movement = point - mark
    furthest = partial(_largest_move, problem.risk, movement)
    if descent.converged and problem.rows.reduce(furthest, "Checking the fit").distance > _FAR:
        raise _separable(problem, movement)
    return descent, point


@dataclass(frozen=True)
class _LargestMove:
    distance: float

    def merge(self, other: _LargestMove) -> _LargestMove:
        return _LargestMove(max(self.distance, other.distance))


def _largest_move(
    risk: EmpiricalLoss, movement: Floats, batches: Iterator[Examples]
) -> _LargestMove:
    distance = 0.0
    for x, rows in risk.tiles(batches):
        moved = (x.dot(movement[1:]) + movement[0])[risk.factors[rows.y] > 0]
        gaps = np.ptp(moved, axis=1) if movement.shape[1] > 1 else np.abs(moved)
        distance = max(distance, float(gaps.max(initial=0)))
    return _LargestMove(distance)


def _separable(problem: Minimisation, movement: Floats) -> DataError:
    spread, phi = problem.rows.spread, problem.rows.training.passes.encoder()
    units = np.sqrt(spread.variances)
    units[len(spread.centre) :] = 1
    reach = np.abs(problem.rows.form_of(movement * np.append(1, units)[:, None])[0]).max(axis=1)
    order = np.argsort(-reach)[: np.count_nonzero(reach > reach.max() / 3)]
    listed = [phi.features[j].column for j in order[order < len(phi.features)]]
    hashed = [step.column for step in phi.layout.sparse] if len(listed) < len(order) else []
    columns = dict.fromkeys([*listed, *hashed])
    return DataError(
        "At --l2 0 there is no best fit: the classes are separable or all but, wholly or "
        "in part (as by a level that only one class has), so the coefficients of "
        f"{listing(columns, 5)} grow without end. "
        "Leave --l2 out, or give it auto or a number above 0."
    )
