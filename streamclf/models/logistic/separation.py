"""The fit at λ = 0, which has no answer if a plane parts some rows of a class from all others.

The loss then goes on falling, ever more slowly, as θ runs off to infinity. So the sign of it is
log odds that still move far while the last digits of the loss are gained.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Floats
from streamclf.errors import DataError, listing
from streamclf.models.examples import Examples
from streamclf.models.iterative.descent import Descent
from streamclf.models.iterative.objective import EmpiricalLoss
from streamclf.models.iterative.problem import Minimisation

_LAST_DIGITS = 1e4  # the log odds of separated rows move by 4 to 9 while these are gained
_FAR = 2.0


def fit_unpenalised(problem: Minimisation) -> tuple[Descent, Floats]:
    """It always goes to the last digits, whatever `--tol` is, since only they tell."""
    tolerance = problem.strict_tolerance
    # A first fit under a slight penalty leaves no row so far out that it has ceased to move.
    descent = problem.descent(1e3 * tolerance)
    descent.run(_LAST_DIGITS * tolerance)
    descent.set_penalty(problem.penalty(0))
    descent.run(_LAST_DIGITS * tolerance)
    problem.require_convergence(descent, 0)
    mark = descent.point
    point = descent.run(tolerance)
    problem.require_convergence(descent, 0)
    travel = point - mark
    furthest = partial(_furthest, problem.risk, travel)
    if descent.converged and problem.rows.reduce(furthest, "Checking the fit").distance > _FAR:
        raise _separable(problem, travel)
    return descent, point


@dataclass(frozen=True)
class _LargestMove:
    distance: float

    def merge(self, other: _LargestMove) -> _LargestMove:
        return _LargestMove(max(self.distance, other.distance))


def _furthest(risk: EmpiricalLoss, travel: Floats, batches: Iterator[Examples]) -> _LargestMove:
    distance = 0.0
    for x, rows in risk.tiles(batches):
        moved = (x.dot(travel[1:]) + travel[0])[risk.factors[rows.y] > 0]
        gaps = np.ptp(moved, axis=1) if travel.shape[1] > 1 else np.abs(moved)
        distance = max(distance, float(gaps.max(initial=0)))
    return _LargestMove(distance)


def _separable(problem: Minimisation, travel: Floats) -> DataError:
    spread, phi = problem.rows.spread, problem.rows.training.passes.encoder()
    units = np.sqrt(spread.variances)
    units[len(spread.centre) :] = 1
    reach = np.abs(problem.rows.form_of(travel * np.append(1, units)[:, None])[0]).max(axis=1)
    order = np.argsort(-reach)[: np.count_nonzero(reach > reach.max() / 3)]
    listed = [phi.features[j].column for j in order[order < len(phi.features)]]
    hashed = [step.column for step in phi.layout.sparse] if len(listed) < len(order) else []
    columns = dict.fromkeys([*listed, *hashed])
    return DataError(
        "At --l2 0 there is no best fit: the classes are separable or all but, wholly or "
        "in part (as by a level that only one class has), so the coefficients of "
        f"{listing(columns, 5)} grow without end. "
        "Leave --l2 out, or give it auto or a number above 0."
    )
