"""What cross-validating λ shares between models: the grid, the choice and the checks on folds."""

from collections.abc import Sequence

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.errors import DataError, listing
from streamclf.models.training import Training

STEPS_A_DECADE = 3


def l2_at(steps: Array) -> Floats:
    """The grid starts at step 0, and a search may go on below it."""
    return 10.0 ** ((steps - 21) / STEPS_A_DECADE)


L2_GRID = l2_at(np.arange(30))


def choose_l2(grid: Sequence[float] | Floats, losses: Floats) -> tuple[float, list[Json]]:
    curve = [{"l2": float(l2), "loss": float(loss)} for l2, loss in zip(grid, losses, strict=True)]
    return float(grid[int(np.argmin(losses))]), curve


def report_folds(training: Training, by_fold: Floats) -> None:
    """Warn of folds that lack a class, given each fold's weight by class."""
    if np.count_nonzero(by_fold @ training.facts.kappa) < 2:
        raise DataError(
            "All the rows fall in one fold, so nothing can be held out. Give --l2 a number, or "
            "--group a column with more values."
        )
    spread = np.count_nonzero(by_fold * training.facts.kappa, axis=0)
    if np.count_nonzero(spread > 1) < 2 and not training.facts.classes.provisional:
        lone = [training.facts.classes.texts[k] for k in np.flatnonzero(spread == 1)]
        raise DataError(
            "No fold can be held out and judged by what the others teach, since the rows of class "
            f"{listing(lone)} all fall in one. Give --l2 a number."
        )
    for fold, weights in enumerate(by_fold):
        absent = [training.facts.classes.texts[k] for k in np.flatnonzero(weights == 0)]
        if absent:
            lacks = "is empty" if not weights.any() else f"has no row of class {listing(absent)}"
            training.job.warn(
                f"Fold {fold + 1} of {len(by_fold)} {lacks}, so the choice of --l2 is less sure. "
                "Try fewer --folds."
            )
