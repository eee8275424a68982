"""The function to minimise, and the pass that measures it at a point.

A point is a (1 + d, m) array: the intercepts, then θ. The intercepts are the outputs at `centre`,
so that a column far from 0 costs no digits.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.examples import Examples
from streamclf.models.logistic.blocks import HessianPlan, HessianSums
from streamclf.models.losses import Loss


@dataclass(frozen=True)
class Penalty:
    """λ‖θ‖², and λ‖b‖² if the intercept b, the output at x = 0, is penalised too."""

    l2: float
    origin: Floats | None = None  # (1 + d,) b = origin·point; None leaves b free

    def gradient(self, point: Floats) -> Floats:
        pull = point.copy()
        pull[0] = 0
        if self.origin is not None:
            pull += np.outer(self.origin, self.origin @ point)
        return 2 * self.l2 * pull

    def value(self, point: Floats) -> float:
        intercepts = 0 if self.origin is None else np.square(self.origin @ point).sum()
        return float(self.l2 * (np.square(point[1:]).sum() + intercepts))

    def add_curvature(self, block: Floats, damping: Floats) -> None:
        """Add the second derivatives for one output, and `damping` to their diagonal."""
        entries = np.arange(len(block))
        block[entries, entries] += 2 * self.l2 * (entries > 0) + damping
        if self.origin is not None:
            block += np.outer(2 * self.l2 * self.origin, self.origin)


@dataclass(frozen=True)
class LossDerivatives:
    """The weighted loss of some rows at a point, and its derivatives."""

    value: float
    held_out: float
    gradient: Floats
    blocks: Floats | None  # of the Hessian, if they were asked for

    def merge(self, other: LossDerivatives) -> LossDerivatives:
        blocks = None if self.blocks is None or other.blocks is None else self.blocks + other.blocks
        value, held_out = self.value + other.value, self.held_out + other.held_out
        return LossDerivatives(value, held_out, self.gradient + other.gradient, blocks)


@dataclass(frozen=True)
class EmpiricalLoss:
    """Σ w·factor(class)·loss over the training rows, but for one fold if that is held out."""

    loss: Loss
    factors: Floats  # (K,) κ over the row weight W; 0 for a class that takes no part
    centre: Floats  # (p,) of the dense features
    held_out: tuple[int, int] | None = None  # a fold, and the number of folds

    @property
    def numbering(self) -> Array:
        """The number that the loss knows each class by."""
        return np.maximum(np.cumsum(self.factors > 0) - 1, 0).astype(np.int32)

    def measure(
        self, point: Floats, plan: HessianPlan | None, batches: Iterator[Examples]
    ) -> LossDerivatives:
        value = held_out = 0.0
        gradient, numbering = np.zeros_like(point), self.numbering
        blocks = None if plan is None else HessianSums(plan)
        for batch in batches:
            x, weights = batch.x.less(self.centre), batch.weights(self.factors)
            z = x.dot(point[1:])
            z += point[0]
            losses, slopes = self.loss.value_and_gradient(z, numbering[batch.y])
            if self.held_out:
                fold, folds = self.held_out
                apart = weights * (batch.folds(folds) == fold)
                held_out, weights = held_out + float(losses @ apart), weights - apart
            value += float((losses * weights).sum())  # summed pairwise, which a product is not
            slopes *= weights[:, None]
            gradient[0] += slopes.sum(axis=0)
            gradient[1:] += x.transpose_dot(slopes)
            if blocks:
                blocks.add(x, self.loss.curvature(z, blocks.plan.pairs), weights, batch.keys)
        return LossDerivatives(value, held_out, gradient, blocks.finish() if blocks else None)
