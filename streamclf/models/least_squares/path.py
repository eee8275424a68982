"""Choosing λ by cross-validation from each fold's moments, with no further pass."""

from collections.abc import Iterator

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.features.scatter import CentredMoments, Scatter
from streamclf.models.l2_path import L2_GRID, choose_l2, report_folds
from streamclf.models.least_squares import ridge
from streamclf.models.training import Training


def cross_validate(
    training: Training, scatter: Scatter, psi: Floats, penalize_intercept: bool
) -> tuple[float, list[Json]]:
    """The λ of least held-out square loss, and the loss at each λ tried."""
    by_fold = np.zeros((training.facts.folds, len(psi)))
    for (fold, _), cell in scatter.moments.cells.items():
        by_fold[fold, cell.classes] += cell.dense.diagonal()[cell.class_start :]
    report_folds(training, by_fold)
    losses = np.zeros(len(L2_GRID))
    for fold in scatter.folds:
        held_out = scatter.pooled(training.facts.kappa, [fold])
        rest = scatter.pooled(training.facts.kappa, set(scatter.folds) - {fold})
        for step, (theta, intercept) in enumerate(_path(rest, psi, penalize_intercept)):
            losses[step] += ridge.square_loss(held_out, psi, theta, intercept)
    return choose_l2(L2_GRID, losses / training.facts.weight)


def _path(
    rows: CentredMoments, psi: Floats, penalize_intercept: bool
) -> Iterator[tuple[Floats, Floats]]:
    penalties = L2_GRID * rows.row_weight
    if penalties[0] <= ridge.SAFE_PENALTY * rows.matrix.diagonal().max():
        # Unscaled columns of very different sizes would swamp one shared eigendecomposition.
        for l2 in L2_GRID:
            solution = ridge.solve(rows, psi, l2, penalize_intercept)
            yield solution.theta, solution.intercept
        return
    values, vectors = np.linalg.eigh(rows.matrix)
    rotated = vectors.T @ ridge.right_sides(rows, psi)
    for penalty in penalties:
        solved = vectors @ (rotated / (np.maximum(values, 0) + penalty)[:, None])
        yield ridge.with_intercept(rows, psi, solved, penalty * penalize_intercept)
