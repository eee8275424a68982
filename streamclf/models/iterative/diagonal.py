"""A stand-in for the Hessian of a wide model: a block for the commonest features, else a diagonal.

Common features are the ones that depend on each other, as the levels of a column do on the
intercept, or a cross on its two columns. Rare ones seldom meet, and matter to the rest only
through their mean, which is taken out.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Floats
from streamclf.blocks.subset import ColumnSubset
from streamclf.models.iterative.blocks import HessianPlan, HessianSums, invert_each
from streamclf.models.iterative.history import Solve
from streamclf.models.iterative.objective import MeasuredRows, Penalty, Sums
from streamclf.models.losses import Loss


@dataclass(frozen=True)
class DiagonalPlan:
    common: ColumnSubset
    blocks: HessianPlan  # of the common features

    @property
    def nbytes(self) -> int:
        return self.blocks.nbytes + 16 * len(self.common.kept) * len(self.blocks.pairs)

    def start(self, loss: Loss) -> "_DiagonalSums":
        return _DiagonalSums(self, loss)

    def after(self, sums: Sums) -> "DiagonalPlan":
        return replace(self, blocks=self.blocks.after(sums))


class _DiagonalSums:
    def __init__(self, plan: DiagonalPlan, loss: Loss) -> None:
        self._plan, self._loss, self._blocks = plan, loss, HessianSums(plan.blocks, loss)
        self._totals = np.zeros(len(plan.blocks.pairs))
        self._powers = np.zeros((2, len(plan.common.kept), len(self._totals)))

    def add(self, rows: MeasuredRows) -> None:
        curvatures = np.array(list(self._loss.curvature(rows.z, self._plan.blocks.pairs)))
        curvatures *= rows.weights
        self._blocks.add_diagonals(self._plan.common.of(rows.x), curvatures, rows.keys)
        self._totals += curvatures.sum(axis=1)
        by_row = np.ascontiguousarray(curvatures.T)
        rows.x.add_transpose_dot(by_row, self._powers[0])
        rows.x.squared().add_transpose_dot(by_row, self._powers[1])

    def finish(self) -> Sums:
        return *self._blocks.finish(), self._totals, self._powers


def invert_diagonal(
    common: ColumnSubset, squared_extents: Floats, sums: Sums, penalty: Penalty, damping: float
) -> Solve:
    blocks, totals, (firsts, squares) = sums
    head = np.flatnonzero(np.append(True, common.kept))  # the intercept, then the common features
    own = penalty if penalty.origin is None else replace(penalty, origin=penalty.origin[head])
    solve_head = invert_each(squared_extents[head], (blocks,), own, damping)
    means = firsts / (totals + 1e-300)
    stiffness = np.maximum(squares - firsts * means, 1e-10 * squares)
    stiffness += 2 * penalty.l2 + damping * squared_extents[1:, None]
    softness = np.divide(1, stiffness, out=stiffness, where=stiffness > 0)
    means[common.kept] = softness[common.kept] = 0

    def solve(gradient: Floats) -> Floats:
        step = np.empty_like(gradient)
        theta = np.multiply(means, -gradient[0], out=step[1:])
        theta += gradient[1:]
        theta *= softness
        shift = np.einsum("j...,j...->...", means, theta)
        step[head] = solve_head(gradient[head])
        step[0] -= shift
        return step

    return solve
