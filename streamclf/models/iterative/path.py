"""Choosing λ by cross-validation, in a search in which each fit starts from its neighbour's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.errors import DataError
from streamclf.models.examples import Examples
from streamclf.models.iterative.problem import Minimisation
from streamclf.models.l2_path import L2_GRID, STEPS_A_DECADE, choose_l2, l2_at, report_folds
from streamclf.models.training import Facts
from streamclf.summaries.scores import ArraySums

# Shares of the null loss that suffice to rank values of λ. Newton's method gets closer cheaply.
_TOLERANCE, _NEWTON_TOLERANCE = 1e-7, 1e-9
_ROUGH_TOLERANCE = 1e-5
# Rows times the entropy of their classes: 7,200 rows of two even classes, or 90,000 with 1% rare.
_ENOUGH_NATS = 5000
_FIRST_L2, _LEAST_L2 = 10, 1e-3  # each is divided by the rows' total weight
_WORSE = 1.01  # the search turns back at a loss this many times the best
_BETTER = 0.999  # and goes below the grid only while each decade leaves this share of the loss


def cross_validate(whole: Minimisation) -> tuple[float, list[Json]]:
    """The λ of least held-out loss, and the loss at each λ tried.

    It goes by decades in each direction, then from the best value to a better neighbour on the
    grid, until there is none.
    """
    curve, weight = _Curve(whole), whole.rows.training.facts.weight
    losses, top = curve.losses, len(L2_GRID) - 1
    decades = np.log10(np.array([_FIRST_L2, _LEAST_L2]) / weight / L2_GRID[0]).round()
    first, bottom = (STEPS_A_DECADE * decades).astype(int).tolist()
    first = min(max(first, 0), top - top % STEPS_A_DECADE)
    for step in range(first, top + 1, STEPS_A_DECADE):
        if curve.measure(step) > _WORSE * losses[curve.best]:
            break
    for step in range(first, min(bottom, 0), -STEPS_A_DECADE):
        best, above = losses[curve.best], losses.get(step + STEPS_A_DECADE, np.inf)
        if losses[step] > _WORSE * best or (step <= 0 and losses[step] > _BETTER * above):
            break
        curve.measure(step - STEPS_A_DECADE)
    while untried := {max(curve.best - 1, min(losses)), min(curve.best + 1, top)} - losses.keys():
        curve.measure(max(untried))
    curve.warn_if_unconverged()
    steps = sorted(losses)
    return choose_l2(l2_at(np.array(steps)), np.array([losses[step] for step in steps]))


class _Curve:
    """The held-out loss by step of the grid."""

    def __init__(self, whole: Minimisation) -> None:
        self._rows, facts = whole.rows, whole.rows.training.facts
        # A wide fit is costly, so it is judged only as closely as it takes to rank values of λ.
        self._is_rough = whole.rows.is_wide and not facts.needs_every_fold
        count = _folds_needed(facts) if self._is_rough else facts.folds
        self._folds = dict(islice(_fold_problems(whole).items(), count))
        totals = whole.class_totals
        self._held_weight = sum((totals - each.class_totals).sum() for each in self._folds.values())
        self.losses: dict[int, float] = {}
        self._points: dict[int, dict[int, Floats]] = {}  # by fold, at the best step and the last

    @property
    def best(self) -> int:
        return min(self.losses, key=lambda step: (self.losses[step], step))

    def measure(self, step: int) -> float:
        journal, l2 = self._rows.journal, float(l2_at(np.array([step]))[0])
        nearest = min(self._points, key=lambda other: abs(other - step), default=step)
        points = dict(self._points.get(nearest, {}))
        self._points = {k: kept for k, kept in self._points.items() if k == self.best}
        for fold, problem in self._folds.items():
            if (l2, fold) not in journal.judged:
                start = points[fold] if fold in points else self._start(problem)
                descent = problem.descent(l2, start)
                tolerance = _NEWTON_TOLERANCE if descent.is_newton else _TOLERANCE
                problem.run(descent, l2, _ROUGH_TOLERANCE if self._is_rough else tolerance)
                loss = descent.here.held_out * problem.class_totals.sum()
                journal.judged[l2, fold], points[fold] = (loss, descent.converged), descent.point
                del descent  # before the next one takes as much memory again
        self._points[step] = points
        total = sum(journal.judged[l2, fold][0] for fold in self._folds)
        self.losses[step] = float(total / self._held_weight)
        return self.losses[step]

    def _start(self, problem: Minimisation) -> Floats | None:
        """Return where a fold's fit starts. One that may stop early must not have seen the fold."""
        options = self._rows.options
        is_rough = self._is_rough or (options.max_passes, options.tol) != (None, None)
        return problem.null_point if is_rough else self._rows.journal.point

    def warn_if_unconverged(self) -> None:
        judged = self._rows.journal.judged
        if stopped := sum(not converged for _, converged in judged.values()):
            self._rows.training.job.warn(
                f"Of the {len(judged)} fits that chose --l2, {stopped} stopped at --max-passes "
                "before they converged, so the choice is less sure."
            )


def _folds_needed(facts: Facts) -> int:
    counts = facts.class_rows[facts.class_rows * facts.kappa > 0]
    nats = counts @ np.log(counts.sum() / counts)
    return int(np.ceil(facts.folds * _ENOUGH_NATS / max(nats, _ENOUGH_NATS)))


def _fold_problems(whole: Minimisation) -> dict[int, Minimisation]:
    """Return a problem for each fold that has rows to judge by, and leaves two classes to fit."""
    training = whole.rows.training
    folds, classes = training.facts.folds, len(training.facts.kappa)
    by_fold = whole.rows.reduce(partial(_weigh_folds, folds, classes), "Weighing folds").arrays[0]
    report_folds(training, by_fold)
    usable = {}
    for fold, apart in enumerate(by_fold):
        rest = np.delete(by_fold, fold, axis=0).sum(axis=0)
        problem = replace(whole, class_totals=rest, held_out=(fold, folds))
        if np.count_nonzero(problem.shares) > 1 and apart @ problem.weighted > 0:
            usable[fold] = problem
    if not usable:
        raise DataError(
            "No fold can be held out and judged by what the others teach, since the folds share "
            "too few classes. Give --l2 a number, or --group another column."
        )
    return usable


def _weigh_folds(folds: int, classes: int, batches: Iterator[Examples]) -> ArraySums:
    weights = np.zeros(folds * classes)
    for batch in batches:
        weights += np.bincount(batch.folds(folds) * classes + batch.y, batch.w, len(weights))
    return ArraySums((weights.reshape(folds, classes),))
