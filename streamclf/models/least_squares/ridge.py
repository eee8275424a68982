"""Regularised least squares and its cross-validation, solved from centred moments with no pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.features.scatter import CentredMoments, Scatter
from streamclf.models.l2_path import L2_GRID, choose_l2, report_folds
from streamclf.models.training import Training

# A penalty this large, beside the matrix's diagonal, stands clear of the matrix's rounding.
SAFE_PENALTY = 1e-10
_NULL_EIGENVALUE = 1e-13  # of the largest, once the diagonal is scaled to 1


@dataclass(frozen=True)
class RidgeSolution:
    theta: Floats  # (d, m)
    intercept: Floats  # (m,)
    dependent: Array  # the features that are constant or combinations of others


def solve(rows: CentredMoments, psi: Floats, l2: float, penalize_intercept: bool) -> RidgeSolution:
    """Minimise Σ wκ‖θᵀx + b - ψ‖² / Σ w + λ‖θ‖²; of several minima, the least in norm."""
    penalty = l2 * rows.row_weight
    solved, null = _solve(rows.matrix, penalty, right_sides(rows, psi))
    theta, intercept = with_intercept(rows, psi, solved, penalty * penalize_intercept)
    if not null.shape[1]:
        return RidgeSolution(theta, intercept, np.zeros(0, np.int64))
    # Along a null direction the predictions stay the same, so take the shortest point.
    directions = np.vstack([null, -rows.mean @ null])
    stacked = np.vstack([theta, intercept])
    counted = slice(None) if penalize_intercept else slice(-1)
    stacked -= directions @ np.linalg.lstsq(directions[counted], stacked[counted])[0]
    share = np.abs(null) / np.abs(null).max(axis=0)
    return RidgeSolution(stacked[:-1], stacked[-1], np.flatnonzero(share.max(axis=1) > 1e-6))


def right_sides(rows: CentredMoments, psi: Floats) -> Floats:
    """Centred XᵀY, and the mean of x as a last column, which a penalised intercept needs."""
    return np.column_stack([rows.class_offsets.T @ psi, rows.mean])


def with_intercept(
    rows: CentredMoments, psi: Floats, solved: Floats, intercept_penalty: float
) -> tuple[Floats, Floats]:
    """θ and b from the solved right sides. Penalising b is a rank-one change to the system."""
    theta, along_mean = solved[:, :-1], solved[:, -1]
    gap = rows.class_weights @ psi / rows.weight - rows.mean @ theta
    if not intercept_penalty:
        return theta.copy(), gap
    kept = rows.weight / (rows.weight + intercept_penalty)
    pull = kept * intercept_penalty
    gap /= 1 + pull * rows.mean @ along_mean
    return theta + pull * np.outer(along_mean, gap), kept * gap


def _solve(matrix: Floats, penalty: float, sides: Floats) -> tuple[Floats, Floats]:
    """A solution of (matrix + penalty·I) θ = sides, and the system's null directions."""
    diagonal = np.maximum(matrix.diagonal(), 0) + penalty
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scaled = matrix * scale
    scaled *= scale[:, None]
    np.fill_diagonal(scaled, diagonal > 0)
    sides, column = sides * scale[:, None], scale[:, None]
    if penalty > SAFE_PENALTY * diagonal.max():
        return np.linalg.solve(scaled, sides) * column, np.zeros((len(matrix), 0))
    values, vectors = np.linalg.eigh(scaled)
    rank_starts = np.searchsorted(values, _NULL_EIGENVALUE * max(values[-1], 1))
    null, span = vectors[:, :rank_starts], vectors[:, rank_starts:]
    # Rounding leaves tiny entries on unrelated features, which their scale could magnify.
    null = np.where(np.linalg.norm(null, axis=1, keepdims=True) > 1e-9, null, 0)
    return span @ (span.T @ sides / values[rank_starts:, None]) * column, null * column


def square_loss(rows: CentredMoments, psi: Floats, theta: Floats, intercept: Floats) -> float:
    """Σ wκ‖θᵀx + b - ψ‖² over the rows."""
    if not rows.weight:
        return 0.0
    target = rows.class_weights @ psi / rows.weight
    spread = rows.class_weights @ ((psi - target) ** 2).sum(axis=1)
    bias = rows.mean @ theta + intercept - target
    explained = (theta * (rows.matrix @ theta - 2 * rows.class_offsets.T @ psi)).sum()
    return float(spread + explained + rows.weight * bias @ bias)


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
            losses[step] += square_loss(held_out, psi, theta, intercept)
    return choose_l2(L2_GRID, losses / training.facts.weight)


def _path(
    rows: CentredMoments, psi: Floats, penalize_intercept: bool
) -> Iterator[tuple[Floats, Floats]]:
    """Yield θ and b for each λ of the grid."""
    penalties = L2_GRID * rows.row_weight
    if penalties[0] <= SAFE_PENALTY * rows.matrix.diagonal().max():
        # Unscaled columns of very different sizes would swamp one shared eigendecomposition.
        for l2 in L2_GRID:
            solution = solve(rows, psi, l2, penalize_intercept)
            yield solution.theta, solution.intercept
        return
    values, vectors = np.linalg.eigh(rows.matrix)
    rotated = vectors.T @ right_sides(rows, psi)
    for penalty in penalties:
        solved = vectors @ (rotated / (np.maximum(values, 0) + penalty)[:, None])
        yield with_intercept(rows, psi, solved, penalty * penalize_intercept)
