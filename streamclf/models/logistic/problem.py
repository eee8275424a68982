"""The log loss of a fit's rows, as a problem for the solver."""

from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.iterative.curvature import balanced
from streamclf.models.iterative.objective import Penalty
from streamclf.models.iterative.problem import Minimisation
from streamclf.models.log_odds import form_of_all
from streamclf.models.losses import LogisticLoss


@dataclass(frozen=True)
class LogisticProblem(Minimisation):
    """Classes with no weight take no part, and at least two have some."""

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
        columns = point * [-0.5, 0.5] if point.shape[1] == 1 else point
        return form_of_all(*self.rows.form_of(columns), self.weighted)


def _outputs(columns: Floats) -> Floats:
    return columns[:, 1:] - columns[:, :1] if columns.shape[1] == 2 else balanced(columns)
