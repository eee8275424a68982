"""Choosing λ by cross-validated log loss, along a path on which each fit starts from the last."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.errors import DataError
from streamclf.models.examples import Examples
from streamclf.models.l2_path import L2_GRID, choose_l2, report_folds
from streamclf.models.logistic.problem import Minimisation, SharedSetup

_TOLERANCE = 1e-9  # of the null loss: enough to rank the values of λ
# The path ends once this many values in a row have each done this much worse than the best.
_PATIENCE, _WORSE = 3, 1.01


def cross_validate(rows: SharedSetup) -> tuple[float, list[Json]]:
    """The λ of least held-out log loss, and the loss at each λ tried."""
    problems = _fold_problems(rows)
    descents = [problem.descent(L2_GRID[-1]) for problem in problems]
    losses: list[float] = []
    for l2 in L2_GRID[::-1]:
        total = 0.0
        for problem, descent in zip(problems, descents, strict=True):
            descent.set_penalty(problem.penalty(l2))
            descent.run(_TOLERANCE * problem.null_loss, rows.spread.extents)
            total += descent.here.held_out * problem.class_totals.sum()
        losses.append(total / rows.training.facts.weight)
        if min(losses[-_PATIENCE:]) > _WORSE * min(losses):
            break
    return choose_l2(L2_GRID[-len(losses) :], np.array(losses[::-1]))


def _fold_problems(rows: SharedSetup) -> list[Minimisation]:
    """One for each fold that has rows to judge by, and leaves two classes to learn from."""
    folds, kappa = rows.training.facts.folds, rows.training.facts.kappa
    by_fold = rows.reduce(partial(_weigh_folds, folds, len(kappa))).weights
    report_folds(rows.training, by_fold)
    problems = [
        Minimisation(rows, np.delete(by_fold, fold, axis=0).sum(axis=0), (fold, folds))
        for fold in range(folds)
    ]
    usable = [
        problem
        for problem, apart in zip(problems, by_fold, strict=True)
        if problem.weighted.sum() > 1 and apart @ problem.weighted > 0
    ]
    if not usable:
        raise DataError(
            "No fold can be held out and judged by what the others teach, since the folds share "
            "too few classes. Give --l2 a number, or --group another column."
        )
    return usable


@dataclass(frozen=True)
class _FoldWeights:
    weights: Floats  # (folds, K)

    def merge(self, other: _FoldWeights) -> _FoldWeights:
        return _FoldWeights(self.weights + other.weights)


def _weigh_folds(folds: int, classes: int, batches: Iterator[Examples]) -> _FoldWeights:
    weights = np.zeros(folds * classes)
    for batch in batches:
        weights += np.bincount(batch.folds(folds) * classes + batch.y, batch.w, len(weights))
    return _FoldWeights(weights.reshape(folds, classes))
