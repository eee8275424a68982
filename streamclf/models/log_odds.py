"""What the models whose scores are log odds have in common."""

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import FeatureBlock
from streamclf.models.contract import Predictor

# A class of weight 0 scores this far below the best: finite, yet its exponential is exactly 0.
NEVER = -750.0


@dataclass(frozen=True)
class LinearOdds(Predictor):
    """Log odds θᵀx + b: a column for each class, or for two classes one, that of class 1."""

    theta: Floats
    intercept: Floats
    classes: int

    has_probabilities = True

    def score(self, x: FeatureBlock) -> Floats:
        odds = x.dot(self.theta)
        odds += self.intercept
        return np.column_stack([np.zeros_like(odds), odds]) if self.classes == 2 else odds

    def linear_form(self) -> tuple[Floats, Floats]:
        return self.theta, self.intercept


def form_of_all(theta: Floats, intercept: Floats, weighted: Array) -> tuple[Floats, Floats]:
    """The form of `LinearOdds`, from a column for each class that the mask `weighted` marks."""
    given = np.vstack([theta, intercept])
    # The mean of the others' scores is never above their best.
    form = np.repeat(given.mean(axis=1, keepdims=True), len(weighted), axis=1)
    form[-1] += NEVER
    form[:, weighted] = given
    if len(weighted) == 2:
        form = form[:, 1:] - form[:, :1]
    return form[:-1].copy(), form[-1].copy()


def with_priors(log_densities: Floats, priors: Floats) -> Floats:
    """(n, K) log odds, of which each row's best is the log of its prior times its density."""
    weighted = priors > 0
    scores = log_densities + np.log(np.where(weighted, priors, 1))
    if not weighted.all():
        scores[:, ~weighted] = scores[:, weighted].max(axis=1, keepdims=True) + NEVER
    return scores
