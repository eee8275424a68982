"""Blocks of the Hessian: for a pair of outputs, Σ weight·|curvature|·[1, x][1, x]ᵀ over the rows.

They only steer the steps. The gradient is always exact, so a thinned block changes how many passes
a fit takes and never where it ends.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import Block, ColumnSubset, FeatureBlock, Gram
from streamclf.blocks.raw import ratio
from streamclf.errors import DataError
from streamclf.models.examples import draws_of
from streamclf.models.iterative.objective import MeasuredRows, Penalty, Solve, Sums
from streamclf.models.losses import Loss, Pairs
from streamclf.native.function import native

_FLOOR, _SALT = 1 / 8, 0x4E
_JITTERS = 10.0 ** np.arange(-13, 1, 2)


@dataclass(frozen=True)
class RowSampling:
    """Favours rows of high curvature or rare features. No row's chance depends on its batch."""

    kept: float  # about this many rows
    rarity: Floats  # (d,) 1 over each feature's mean square
    totals: Floats  # (pairs,) of all the rows' curvature, when it was last measured
    rows: int

    def leverage(self, x: Block) -> Floats:
        """Return how much each row's rare features raise its chance. The mean is 1."""
        return (1 + x.squared().dot(self.rarity[:, None])[:, 0]) / (1 + (self.rarity > 0).sum())

    def choose(
        self, pair: int, diagonal: Floats, leverage: Floats, draws: Floats
    ) -> tuple[Array, Floats]:
        """The rows kept, and their entries of the diagonal, raised to leave the sum unbiased."""
        # Without a floor, a rare feature would vanish once its rows are fitted well.
        shares = diagonal / (self.totals[pair] + 1e-100) + _FLOOR / self.rows
        chances = self.kept * shares * leverage
        rows = np.flatnonzero(chances > draws)
        return rows, diagonal[rows] / np.minimum(chances[rows], 1)


@dataclass(frozen=True)
class HessianPlan:
    pairs: Pairs
    width: int = 0  # with no features, a block is the single number for the intercept
    thinning: RowSampling | None = None

    @property
    def size(self) -> int:
        return 1 + self.width

    @property
    def nbytes(self) -> int:
        return 8 * len(self.pairs) * self.size**2

    def start(self, loss: Loss) -> "HessianSums":
        return HessianSums(self, loss)

    def after(self, sums: Sums) -> "HessianPlan":
        if self.thinning is None:
            return self
        return replace(self, thinning=replace(self.thinning, totals=sums[0][:, 0, 0].copy()))


class HessianSums:
    """Adds batches into the blocks of a plan."""

    def __init__(self, plan: HessianPlan, loss: Loss) -> None:
        self.plan, self._loss = plan, loss
        self._grams = [Gram(plan.size) for _ in plan.pairs]

    def add(self, rows: MeasuredRows) -> None:
        curvatures = self._loss.curvature(rows.z, self.plan.pairs)
        self.add_diagonals(rows.x, (np.abs(each) * rows.weights for each in curvatures), rows.keys)

    def add_diagonals(self, x: FeatureBlock, diagonals: Iterable[Floats], keys: Array) -> None:
        thinning = self.plan.thinning
        if thinning is None:
            rows = x.with_constant()
            for gram, diagonal in zip(self._grams, diagonals, strict=True):
                gram.add(rows, diagonal)
            return
        if len(self._grams) > 1:
            x = x.with_dense(np.ascontiguousarray(x.dense))  # quicker to take rows from
        leverage, draws = thinning.leverage(x), draws_of(keys, _SALT)
        for pair, (gram, diagonal) in enumerate(zip(self._grams, diagonals, strict=True)):
            kept, raised = thinning.choose(pair, diagonal, leverage, draws)
            gram.add(x.take(kept).with_constant(), raised)

    def finish(self) -> Sums:
        blocks = np.empty((len(self._grams), self.plan.size, self.plan.size))
        for block in blocks:
            block[:] = self._grams.pop(0).matrix()
        return (blocks,)


def invert_joint(squared_extents: Floats, sums: Sums, penalty: Penalty, damping: float) -> Solve:
    """Assemble the whole softmax Hessian from a block for each pair of classes, and factor it."""
    (blocks,) = sums
    size, classes = blocks.shape[1], (1 + int(np.sqrt(1 + 8 * len(blocks)))) // 2
    hessian = np.zeros((classes, size, classes, size))
    for (a, b), block in zip(combinations(range(classes), 2), blocks, strict=True):
        hessian[a, :, b] = hessian[b, :, a] = -block
        hessian[a, :, a] += block
        hessian[b, :, b] += block
    # A shift of all classes alike changes no loss, so stiffening it changes no step.
    stiffness = np.einsum("kiki->ki", hessian).min(axis=0) / classes
    entries = np.arange(size)
    hessian[:, entries, :, entries] += stiffness[:, None, None]
    for k in range(classes):
        penalty.add_curvature(hessian[k, :, k], damping * squared_extents)
    solve = _factor(hessian.reshape(classes * size, -1))
    return lambda gradient: solve(gradient.T.ravel()).reshape(classes, size).T


def invert_each(squared_extents: Floats, sums: Sums, penalty: Penalty, damping: float) -> Solve:
    """Factor a block for each output, or one block that all the outputs share."""
    solvers = []
    for block in map(np.array, sums[0]):
        penalty.add_curvature(block, damping * squared_extents)
        solvers.append(_factor(block))
    return lambda gradient: np.column_stack(
        [solvers[k % len(solvers)](column) for k, column in enumerate(gradient.T)]
    )


def _factor(matrix: Floats) -> Solve:
    """Takes over the matrix. Dependent features get the least stiffness that lets it factor."""
    scale = ratio(np.ones(1), np.sqrt(matrix.diagonal()))
    matrix *= scale
    matrix *= scale[:, None]
    for jitter in _JITTERS:
        np.fill_diagonal(matrix, 1 + jitter)
        try:
            lower = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            continue
        return partial(_substitute, lower, scale)
    raise DataError("The curvature overflowed float64. Scale the weights or columns down.")


def _substitute(lower: Array, scale: Floats, side: Floats) -> Floats:
    solved = scale * side
    _substitute_in_place(lower, solved)
    return scale * solved


@native
def _substitute_in_place(lower: Floats, side: Floats) -> None:
    """Solve L·Lᵀ·x = side. NumPy has no triangular solver, and SciPy's is slow to import."""
    for i in range(len(side)):
        row, rest = lower[i], side[i]
        for j in range(i):
            rest -= row[j] * side[j]
        side[i] = rest / row[i]
    for i in range(len(side) - 1, -1, -1):
        row = lower[i]
        side[i] = known = side[i] / row[i]
        for j in range(i):
            side[j] -= row[j] * known


@dataclass(frozen=True)
class DiagonalPlan:
    """Approximates a wide model's Hessian by a block for the commonest features, and a diagonal.

    Common features are the ones that depend on each other, as the levels of a column do on the
    intercept, or a cross on its two columns. Rare ones seldom share a row, and affect the rest only
    through their mean, which is taken out.
    """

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
