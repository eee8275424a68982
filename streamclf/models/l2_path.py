"""Choosing λ for least squares: cross-validation from each fold's moments, with no further pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.errors import DataError, listing
from streamclf.models import ridge
from streamclf.models.contract import Training
from streamclf.summaries.scatter import Centred, Scatter

L2_GRID = 10.0 ** (np.arange(-21, 9) / 3)


def cross_validate(
    training: Training, scatter: Scatter, psi: Floats, penalize_intercept: bool
) -> tuple[float, list[Json]]:
    """The λ of least held-out square loss, and the loss at each λ tried."""
    by_fold = np.zeros((training.folds, len(psi)))
    for (fold, _), cell in scatter.moments.cells.items():
        by_fold[fold, cell.classes] += cell.dense.diagonal()[cell.class_start :]
    report_folds(training, by_fold)
    losses = np.zeros(len(L2_GRID))
    for fold in scatter.folds:
        held_out = scatter.pooled(training.kappa, [fold])
        rest = scatter.pooled(training.kappa, set(scatter.folds) - {fold})
        for step, (theta, intercept) in enumerate(_path(rest, psi, penalize_intercept)):
            losses[step] += ridge.square_loss(held_out, psi, theta, intercept)
    return choose_l2(L2_GRID, losses / training.class_totals.sum())


def choose_l2(grid: Sequence[float] | Floats, losses: Floats) -> tuple[float, list[Json]]:
    curve = [{"l2": float(l2), "loss": float(loss)} for l2, loss in zip(grid, losses, strict=True)]
    return float(grid[int(np.argmin(losses))]), curve


def report_folds(training: Training, by_fold: Floats) -> None:
    """Warn of folds that lack a class, given each fold's weight by class."""
    if np.count_nonzero(by_fold @ training.kappa) < 2:
        raise DataError(
            "All the rows fall in one fold, so nothing can be held out. Give --l2 a number, or "
            "--group a column with more values."
        )
    for fold, weights in enumerate(by_fold):
        absent = [training.classes.texts[k] for k in np.flatnonzero(weights == 0)]
        if absent:
            lacks = "is empty" if not weights.any() else f"has no row of class {listing(absent)}"
            training.warn(
                f"Fold {fold + 1} of {len(by_fold)} {lacks}, so the choice of --l2 is less sure. "
                "Try fewer --folds."
            )


def _path(rows: Centred, psi: Floats, penalize_intercept: bool) -> Iterator[tuple[Floats, Floats]]:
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
