"""Three stand-ins for the Hessian's inverse, and the choice of the best one that fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError
from streamclf.models.logistic.blocks import HessianPlan, RowSampling
from streamclf.models.logistic.moments import FeatureMoments
from streamclf.models.logistic.objective import Penalty
from streamclf.models.training import Training
from streamclf.summaries.raw import ratio

Solve = Callable[[Floats], Floats]

_MOST_JOINT_PARAMETERS = 3000
_MOST_JOINT_CLASSES = 26
_MOST_BLOCK_BYTES = 320_000_000
_TASK_COPIES = 4  # of the blocks: those being summed, two that merge, and their sum
_ROWS_A_FEATURE = 20  # that a thinned block keeps at least
_BLOCK_PASSES = 2  # what the blocks may cost beyond that, in passes
_JITTERS = 10.0 ** np.arange(-13, 1, 2)


@dataclass(frozen=True)
class Preconditioner:
    plan: HessianPlan
    invert: Callable[[Floats, Penalty, float], Solve]  # from blocks, a penalty and a damping
    joint: bool  # whether it is the whole Hessian, with the terms between classes
    cost: float  # of measuring and inverting it, in passes
    task_bytes: float


def choose_preconditioner(
    training: Training, spread: FeatureMoments, kept: int, room: float, outputs: int
) -> Preconditioner:
    """The whole Hessian if it is small, else each class's own block, else scaled moments.

    `kept` is the number of minimisations that run side by side, and `room` a task's free bytes.
    """
    phi, own = training.passes.encoder(), [(k, k) for k in range(outputs)]
    size, rows = 1 + phi.width, training.facts.rows
    costs = _PassCosts(
        rows, phi.dense_width, len(phi.layout.categorical) * (phi.levels > 0), outputs
    )
    choices = [(own, _invert_each, outputs, size)]
    if 1 < outputs <= _MOST_JOINT_CLASSES and outputs * size <= _MOST_JOINT_PARAMETERS:
        choices.insert(0, (list(combinations(range(outputs), 2)), _invert_joint, 1, outputs * size))
    for pairs, invert, systems, unknowns in choices:
        plan = HessianPlan(pairs, phi.width)
        held = kept * (plan.nbytes + 8 * systems * unknowns**2) + 16 * unknowns**2
        task_bytes = _TASK_COPIES * plan.nbytes + held / training.job.slots
        if plan.nbytes <= _MOST_BLOCK_BYTES and task_bytes <= room:
            share = max(_ROWS_A_FEATURE * size / rows, _BLOCK_PASSES / costs.blocks(len(pairs)))
            if share < 0.5:
                squares = spread.variances + spread.mean**2
                plan = replace(plan, thinning=RowSampling(share, ratio(np.ones(1), squares)))
            cost = min(share, 1) * costs.blocks(len(pairs)) + systems * costs.factoring(unknowns)
            return Preconditioner(plan, partial(invert, spread), systems == 1, cost, task_bytes)
    return Preconditioner(HessianPlan(own), partial(_invert_moments, spread), False, 0, 0)


@dataclass(frozen=True)
class _PassCosts:
    """Rough times, in passes. They are counted, never clocked, so that a fit can be repeated."""

    rows: int
    numbers: int
    categories: int
    outputs: int

    def blocks(self, count: int) -> float:
        p, c = self.numbers, self.categories
        return count * self.rows * (0.03 * p * p + 3 * p + c * p / 2 + c * c) / self._nanoseconds

    def factoring(self, unknowns: int) -> float:
        return (unknowns**3 / 60 + 10 * unknowns**2) / self._nanoseconds

    @property
    def _nanoseconds(self) -> float:
        p, c, m = self.numbers, self.categories, self.outputs
        return 5e6 + self.rows * (20 + 2 * p + 0.15 * p * m + 10 * m + c * (6 + 2 * m))


def _invert_joint(
    spread: FeatureMoments, blocks: Floats, penalty: Penalty, damping: float
) -> Solve:
    """Each pair of classes pulls its two outputs together, as the edges of a graph do."""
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
        penalty.add_curvature(hessian[k, :, k], damping * spread.squared_extents)
    solve = _factor(hessian.reshape(classes * size, -1))
    return lambda gradient: solve(gradient.T.ravel()).reshape(classes, size).T


def _invert_each(spread: FeatureMoments, blocks: Floats, penalty: Penalty, damping: float) -> Solve:
    solvers = []
    for block in map(np.array, blocks):
        penalty.add_curvature(block, damping * spread.squared_extents)
        solvers.append(_factor(block))
    return lambda gradient: np.column_stack(
        [solve(column) for solve, column in zip(solvers, gradient.T, strict=True)]
    )


def _invert_moments(
    spread: FeatureMoments, blocks: Floats, penalty: Penalty, damping: float
) -> Solve:
    """As if every row had its class's mean curvature, which is stiff enough with no damping."""
    totals = np.maximum(blocks[:, 0, 0], 1e-12 * blocks.max() + 1e-100)
    axes, variances, lengths = spread.principal_axes
    stiffness = np.outer(variances, totals) + 2 * penalty.l2 * lengths[:, None]
    at_mean = totals + 2 * penalty.l2 * (penalty.origin is not None)

    def solve(gradient: Floats) -> Floats:
        sides = gradient[1:] - np.outer(spread.mean, gradient[0])
        theta = (
            axes * (axes * sides / stiffness)
            if axes.shape[1] == 1
            else axes @ (axes.T @ sides / stiffness)
        )
        return np.vstack([gradient[0] / at_mean - spread.mean @ theta, theta])

    return solve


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
    # Only these two are SciPy's: a second BLAS's threads would fight NumPy's over a factorisation.
    from scipy.linalg.blas import dtrsv

    return scale * dtrsv(lower.T, dtrsv(lower.T, scale * side, trans=1))
