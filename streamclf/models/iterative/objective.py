"""The function to minimise, and the pass that measures it at a point.

A point is a (1 + d, m) array: the intercepts, then θ. The intercepts are the outputs at `centre`,
so that a column far from 0 costs no digits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import ColumnSubset, FeatureBlock
from streamclf.models.examples import Examples
from streamclf.models.losses import Loss

Sums = tuple[Floats, ...]
Solve = Callable[[Floats], Floats]  # multiplies by an approximate inverse of the Hessian

_TILE_OUTPUTS = 1 << 19  # at once: enough for BLAS, and few enough for the loss to stay in cache
_TILE_ROWS = (256, 1 << 14)  # the least and the most


@dataclass(frozen=True)
class Penalty:
    """λ‖θ‖², and λ‖b‖² if the intercept b, the output at x = 0, is penalised too."""

    l2: float
    origin: Floats | None = None  # (1 + d,) b = origin·point; None leaves b free

    def gradient(self, point: Floats) -> Floats:
        pull = 2 * self.l2 * point
        pull[0] = 0
        if self.origin is not None:
            pull += np.outer(2 * self.l2 * self.origin, self.origin @ point)
        return pull

    def value(self, point: Floats) -> float:
        return self.slope(point, point) / 2

    def slope(self, point: Floats, step: Floats) -> float:
        """The gradient's product with the step."""
        intercepts = 0 if self.origin is None else (self.origin @ point) @ (self.origin @ step)
        return float(2 * self.l2 * (np.vdot(point[1:], step[1:]) + intercepts))

    def add_curvature(self, block: Floats, damping: Floats) -> None:
        """Add the second derivatives for one output, and `damping` to their diagonal."""
        entries = np.arange(len(block))
        block[entries, entries] += 2 * self.l2 * (entries > 0) + damping
        if self.origin is not None:
            block += np.outer(2 * self.l2 * self.origin, self.origin)


class MeasuredRows(NamedTuple):
    """Some rows, as a pass has just found them."""

    x: FeatureBlock
    y: Array  # as the loss numbers the classes
    z: Floats  # (n, m) outputs
    weights: Floats
    slopes: Floats  # (n, m) of the weighted loss, by z
    keys: Array


class CurvatureSums(Protocol):
    def add(self, rows: MeasuredRows) -> None: ...

    def finish(self) -> Sums: ...


class CurvaturePlan(Protocol):
    """What a pass sums so that the Hessian can be approximated."""

    @property
    def nbytes(self) -> int: ...

    def start(self, loss: Loss) -> CurvatureSums: ...

    def after(self, sums: Sums) -> CurvaturePlan:
        """The plan for the next time."""


@dataclass(frozen=True)
class LossDerivatives:
    """The weighted loss of some rows at a point, and its derivatives."""

    value: float
    held_out: float
    gradient: Floats
    curvature: Sums = ()  # if it was asked for

    def merge(self, other: LossDerivatives) -> LossDerivatives:
        curvature = tuple(map(np.add, self.curvature, other.curvature))
        value, held_out = self.value + other.value, self.held_out + other.held_out
        return LossDerivatives(value, held_out, self.gradient + other.gradient, curvature)


@dataclass(frozen=True)
class EmpiricalLoss:
    """Σ w·factor(class)·loss over the training rows, but for one fold if that is held out."""

    loss: Loss
    factors: Floats  # (K,) κ over the row weight W; 0 for a class that takes no part
    centre: Floats  # (p,) of the dense features
    used: ColumnSubset | None = None  # the features that a point covers, if not all
    held_out: tuple[int, int] | None = None  # a fold, and the number of folds

    @property
    def numbering(self) -> Array:
        """The number that the loss knows each class by."""
        return np.maximum(np.cumsum(self.factors > 0) - 1, 0).astype(np.int32)

    def tiles(self, batches: Iterator[Examples]) -> Iterator[tuple[FeatureBlock, Examples]]:
        """Runs of rows, each with its x as a point sees it."""
        most = int(np.clip(_TILE_OUTPUTS // self.loss.outputs, *_TILE_ROWS))
        for batch in batches:
            for start in range(0, len(batch), most):
                rows = batch if len(batch) <= most else batch.take(slice(start, start + most))
                x = rows.x.less(self.centre)
                yield self.used.of(x) if self.used else x, rows

    def measure(
        self, point: Floats, plan: CurvaturePlan | None, batches: Iterator[Examples]
    ) -> LossDerivatives:
        value = held_out = 0.0
        gradient, numbering = np.zeros(point.shape), self.numbering
        curvature = plan.start(self.loss) if plan else None
        for x, rows in self.tiles(batches):
            y, weights = numbering[rows.y], rows.weights(self.factors)
            z = x.dot(point[1:])
            z += point[0]
            losses, slopes = self.loss.value_and_gradient(z, y)
            if self.held_out:
                fold, folds = self.held_out
                apart = weights * (rows.folds(folds) == fold)
                held_out, weights = held_out + float(losses @ apart), weights - apart
            value += float((losses * weights).sum())  # summed pairwise, which a product is not
            slopes *= weights[:, None]
            gradient[0] += slopes.sum(axis=0)
            x.add_transpose_dot(slopes, gradient[1:])
            if curvature:
                curvature.add(MeasuredRows(x, y, z, weights, slopes, rows.keys))
        return LossDerivatives(value, held_out, gradient, curvature.finish() if curvature else ())
