"""A stand-in for the Hessian of a softmax over many classes, made from how they are confused.

A row bends the loss only between the few classes that it might be. So the Hessian is that of a
graph: each two classes are pulled together by the rows on their border. Moving a group of similar
classes alike costs next to nothing, which no preconditioner that takes each class alone can know.

Here the rows on a border are taken to lie midway between the two class means, with the covariance
within classes. That needs one K by K sum of a pass, and is solved with no rows at all.
"""

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.iterative.moments import FeatureMoments
from streamclf.models.iterative.objective import MeasuredRows, Penalty, Solve, Sums
from streamclf.models.losses import Loss

_DAMPING = 30  # classes that are far apart meet after a long step, so all get a slight edge
_LEAST_EDGE = 1e-10  # of the largest eigenvalue
_RESIDUAL, _MOST_ITERATIONS = 0.1, 100


@dataclass(frozen=True)
class ConfusionPlan:
    classes: int

    @property
    def nbytes(self) -> int:
        return 8 * self.classes**2

    def start(self, loss: Loss) -> "_ConfusionSums":
        return _ConfusionSums(self.classes)

    def after(self, sums: Sums) -> "ConfusionPlan":
        return self


class _ConfusionSums:
    """Off its diagonal, the probability that the rows of each class give to each other class."""

    def __init__(self, classes: int) -> None:
        self._sums = np.zeros((classes, classes))

    def add(self, rows: MeasuredRows) -> None:
        from streamclf.blocks import level_kernels as kernels

        kernels.add_level_sums(rows.y[None, :], np.ascontiguousarray(rows.slopes), self._sums)

    def finish(self) -> Sums:
        return (self._sums,)


def invert_confusion(
    spread: FeatureMoments, weighted: Array, sums: Sums, penalty: Penalty, damping: float
) -> Solve:
    """`weighted` marks the classes that have an output."""
    edges = (sums[0] + sums[0].T) / 2 + _DAMPING * damping / len(sums[0]) ** 2
    np.fill_diagonal(edges, 0)
    strengths, modes = np.linalg.eigh(np.diag(edges.sum(axis=1)) - edges)
    least = _LEAST_EDGE * strengths[-1] + 1e-100
    strengths = np.maximum(strengths, 0) + least
    # By the graph's modes and the covariance's axes, all but the means' part is diagonal.
    axes, variances, lengths = spread.axes_within
    means = np.vstack([np.ones(len(edges)), axes.T @ spread.class_gaps(weighted)])
    at_mean = np.full(len(edges), least + 2 * penalty.l2 * (penalty.origin is not None))
    stiffness = np.outer(variances, strengths) + 2 * penalty.l2 * lengths[:, None]
    diagonal = np.vstack([at_mean, stiffness])
    rough = np.vstack([at_mean + strengths, stiffness])

    def multiply(vector: Floats) -> Floats:
        lead = means.T @ (vector @ modes.T)  # [a, b]: the output of class b at the mean of a
        np.subtract(lead.diagonal().copy()[:, None], lead, out=lead)
        lead *= edges
        pulls = lead - lead.T  # twice each edge times a's lead over b at their midpoint
        return diagonal * vector + (means * pulls.sum(axis=1) + means @ pulls.T) @ modes / 4

    def solve(gradient: Floats) -> Floats:
        sides = axes.T @ (gradient[1:] - np.outer(spread.mean, gradient[0]))
        solved = _conjugate_gradients(multiply, rough, np.vstack([gradient[0], sides]) @ modes)
        solved = solved @ modes.T
        theta = axes @ solved[1:]
        return np.vstack([solved[0] - spread.mean @ theta, theta])

    return solve


def _conjugate_gradients(multiply: Solve, diagonal: Floats, side: Floats) -> Floats:
    """Roughly. SciPy's would take longer to import than most fits spend here."""
    solution, direction = np.zeros_like(side), side / diagonal
    size = first = np.vdot(side, direction)
    for _ in range(_MOST_ITERATIONS):
        if not size > _RESIDUAL**2 * first:
            break
        bent = multiply(direction)
        length = size / np.vdot(direction, bent)
        solution += length * direction
        side = side - length * bent
        scaled = side / diagonal
        before, size = size, np.vdot(side, scaled)
        direction = scaled + size / before * direction
    return solution
