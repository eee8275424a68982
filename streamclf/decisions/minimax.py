"""Offsets to the scores, one a class, that make the worst class's error rate least.

Raising a class's offset lowers its error and no other's. So among the offsets that meet a target
there is a least, which is reached by raising each class just enough, in turn. Only differences
matter, so once every class has been raised the target is out of reach. Bisection finds the best.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.decisions.least_cost import by_class
from streamclf.summaries.scores import ScoredRows, ScoreSample

_TOLERANCE = 1e-5  # of the error rate
_MOST_ROUNDS = 40
_MOST_CHECKS = 3
_LEAD = 1e-9  # by which a class wins a row, as a share of the scores' size


@dataclass(frozen=True)
class Offsets:
    offsets: Floats
    class_errors: Floats  # on the rows that chose them

    name: ClassVar[str] = "minimax"

    def decide(self, scores: Floats) -> Array:
        return winners(scores, self.offsets)

    def facts(self, classes: Sequence[str]) -> Json:
        return {
            "worst_class_error": float(self.class_errors.max()),
            "class_errors": by_class(classes, self.class_errors),
            "offsets": by_class(classes, self.offsets),
        }


def winners(scores: Floats, offsets: Floats) -> Array:
    return (scores + offsets).argmax(axis=1)


def wrong_weight(rows: ScoredRows, offsets: Floats) -> Floats:
    wrong = winners(rows.scores, offsets) != rows.y
    return np.bincount(rows.y, rows.weights * wrong, len(offsets)).astype(np.float64)


def solve(sample: ScoreSample, wrong_in_all: Callable[[Floats], Floats]) -> Offsets:
    """Search on the sample. Each pass over all rows measures its bias, for the next search."""
    rows, totals = sample.standing_for_all(), sample.class_totals
    bias, tried = np.zeros(len(totals)), []
    for _ in range(_MOST_CHECKS):
        offsets = _search(rows, bias)
        offsets -= offsets.mean()
        sampled = wrong_weight(rows, offsets) / totals
        errors = sampled if sample.is_whole else wrong_in_all(offsets) / totals
        tried.append(Offsets(offsets, errors))
        if np.abs(errors - sampled - bias).max() < 10 * _TOLERANCE:
            break
        bias = errors - sampled
    return min(tried, key=lambda rule: rule.class_errors.max())


def _search(rows: ScoredRows, bias: Floats) -> Floats:
    totals, best = rows.class_totals(), np.zeros(len(bias))
    rivals = [_Rivals.of(rows, k) for k in range(len(bias))]
    errors = wrong_weight(rows, best) / totals + bias
    low, high = max(errors.min(), bias.max(), 0), errors.max()
    while high - low > _TOLERANCE:
        target = (low + high) / 2
        offsets = _least_offsets(rivals, target - bias, best)
        if offsets is None:
            low = target
        else:
            errors = wrong_weight(rows, offsets) / totals + bias
            best, low, high = offsets, max(low, errors.min()), min(target, errors.max())
    return best


def _least_offsets(rivals: Sequence[_Rivals], targets: Floats, start: Floats) -> Floats | None:
    offsets = start.copy()
    for _ in range(_MOST_ROUNDS):
        before = offsets.copy()
        for k, rival in enumerate(rivals):
            offsets[k] = rival.offset_for(targets[k], offsets)
        if (offsets > start).all() or not np.isfinite(offsets).all():
            break
        if (offsets == before).all():
            return offsets
    return None


@dataclass(frozen=True)
class _Rivals:
    """By how much each class's score leads the true one's, on the rows of one class."""

    own: int
    leads: Floats  # (K, n), -inf for its own
    shares: Floats | None  # of the class's weight, unless they are all equal
    step: float

    @staticmethod
    def of(rows: ScoredRows, own: int) -> _Rivals:
        scores, weights = rows.scores[rows.y == own], rows.weights[rows.y == own]
        with np.errstate(invalid="ignore"):
            leads = np.ascontiguousarray((scores - scores[:, own, None]).T)
        leads[np.isnan(leads)] = -np.inf
        leads[own] = -np.inf
        sizes = np.abs(scores[np.isfinite(scores) & (scores != 0)])
        step = _LEAD * float(np.median(sizes)) if len(sizes) else _LEAD
        return _Rivals(own, leads, weights / weights.sum() if np.ptp(weights) else None, step)

    def offset_for(self, error: float, offsets: Floats) -> float:
        """The least offset, from the present one up, that leaves no more than that error."""
        needed = (self.leads + offsets[:, None]).max(axis=0)
        if self.shares is None:
            place = len(needed) - 1 - int(error * len(needed))
            edge = np.partition(needed, place)[place] if place >= 0 else -np.inf
        else:
            edge = np.quantile(
                needed, max(1 - error, 0), weights=self.shares, method="inverted_cdf"
            )
        present = offsets[self.own]
        return float(present if present > edge else edge + self.step + _LEAD * abs(edge))
