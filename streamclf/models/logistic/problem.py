"""A logistic fit's rows, ready to be minimised over: whole, or with a fold held out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.examples import Examples
from streamclf.models.log_odds import form_of_all
from streamclf.models.logistic.blocks import HessianPlan
from streamclf.models.logistic.curvature import choose_preconditioner
from streamclf.models.logistic.descent import HISTORY, Descent, balanced
from streamclf.models.logistic.moments import measure_features
from streamclf.models.logistic.objective import EmpiricalLoss, LossDerivatives, Penalty
from streamclf.models.losses import LogisticLoss
from streamclf.models.training import S, Training

_POINT_COPIES = 8  # in a task: the point, its gradient and their merges
# Holding the rows costs a pass and much memory, so large ones wait until the fit proves long.
_SMALL_ROWS_BYTES = 256_000_000
_SHORT_FIT_PASSES = 8


class SharedSetup:
    """What all the minimisations of one fit share."""

    def __init__(self, training: Training, penalize_intercept: bool, side_by_side: int) -> None:
        self.training, self.passes = training, 0
        outputs = LogisticLoss(int((training.facts.kappa > 0).sum())).outputs
        copies = _POINT_COPIES + (2 * side_by_side + 1) * HISTORY / training.job.slots
        points = 8 * (training.passes.width + 1) * outputs * copies
        training.job.require_memory(
            points,
            f"A logistic fit of {training.passes.width:,} features and "
            f"{len(training.facts.classes):,} classes",
            training.passes.how_to_shrink,
        )
        self.spread = measure_features(training)
        room = training.job.task_memory - points
        self.curvature = partial(choose_preconditioner, training, self.spread, side_by_side, room)
        widest = self.curvature(outputs)
        self._spare_bytes = int(points + widest.task_bytes)
        phi = training.passes.encoder()
        self.origin = np.concatenate([[1], -self.spread.centre, np.zeros(phi.levels)])
        self.penalize_intercept = penalize_intercept
        row_bytes = 8 * (phi.dense_width + len(phi.layout.categorical))
        small = row_bytes * training.facts.rows <= _SMALL_ROWS_BYTES
        long = side_by_side > 1 or phi.random_features or not widest.joint
        self._hold_at = 0 if small or long else _SHORT_FIT_PASSES

    def reduce(self, summarise: Callable[[Iterator[Examples]], S], summary_bytes: int = 0) -> S:
        if self.passes == self._hold_at:
            self.training.passes.keep_in_memory(self._spare_bytes)
        self.passes += 1
        return self.training.passes.reduce(summarise, f"Fitting, pass {self.passes}", summary_bytes)


@dataclass(frozen=True)
class Minimisation:
    """Classes with no weight take no part, and at least two have some."""

    rows: SharedSetup
    class_totals: Floats  # (K,) Σ w of the rows to learn from
    held_out: tuple[int, int] | None = None

    @property
    def weighted(self) -> Array:
        return self._shares > 0

    @property
    def _shares(self) -> Floats:
        return self.rows.training.facts.kappa * self.class_totals / self.class_totals.sum()

    @property
    def risk(self) -> EmpiricalLoss:
        factors = self.rows.training.facts.kappa * self.weighted / self.class_totals.sum()
        loss = LogisticLoss(int(self.weighted.sum()))
        return EmpiricalLoss(loss, factors, self.rows.spread.centre, self.held_out)

    @property
    def null_loss(self) -> float:
        """That of the best intercepts alone."""
        shares = self._shares[self.weighted]
        return float(shares @ np.log(shares.sum() / shares))

    def penalty(self, l2: float) -> Penalty:
        # Two columns of a softmax are ±θ/2, which the penalty finds half as long as θ.
        halved = self.weighted.sum() == 2 < len(self.weighted)
        origin = self.rows.origin if self.rows.penalize_intercept else None
        return Penalty(l2 / 2 if halved else l2, origin)

    def descent(self, l2: float, guess: tuple[Floats, Floats] | None = None) -> Descent:
        """From a guess of θ and b, with a column for each class that has weight."""
        null = np.zeros((len(self.rows.origin), self.weighted.sum()))
        null[0] = np.log(self._shares[self.weighted])
        start = null
        if guess is not None:
            theta, intercept = guess
            start = np.vstack([intercept - self.rows.origin[1:] @ theta, theta])
        curvature = self.rows.curvature(self.risk.loss.outputs)
        fallback = _outputs(null), self.null_loss
        return Descent(self._measure, curvature, self.penalty(l2), _outputs(start), fallback)

    def form(self, point: Floats) -> tuple[Floats, Floats]:
        """θ and b over all classes."""
        columns = point * [-0.5, 0.5] if point.shape[1] == 1 else point
        return form_of_all(columns[1:], self.rows.origin @ columns, self.weighted)

    def _measure(self, point: Floats, plan: HessianPlan | None) -> LossDerivatives:
        size = point.nbytes + (plan.nbytes if plan else 0)
        return self.rows.reduce(partial(self.risk.measure, point, plan), size)


def _outputs(columns: Floats) -> Floats:
    return columns[:, 1:] - columns[:, :1] if columns.shape[1] == 2 else balanced(columns)
