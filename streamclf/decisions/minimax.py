"""Offsets to the scores, one a class, that make the worst class's error rate least.

Raising a class's offset lowers its error and no other's. So among the offsets that meet a target
there is a least, which is reached by raising each class just enough, in turn. Only differences
matter, so once every class has been raised the target is out of reach. Bisection finds the best.
That is exact under ties, but creeps where many classes overlap, so linear programs go first.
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
_MOST_STEPS = 50
_MOST_ROUNDS = 40
_MOST_CHECKS = 3
_LEAD = 1e-9  # by which a class wins a row, as a share of the scores' size


@dataclass(frozen=True)
class MinimaxOffsets:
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
    """Return the total weight of each class's rows that are misclassified under these offsets."""
    wrong = winners(rows.scores, offsets) != rows.y
    return np.bincount(rows.y, rows.weights * wrong, len(offsets)).astype(np.float64)


def solve(sample: ScoreSample, wrong_in_all: Callable[[Floats], Floats]) -> MinimaxOffsets:
    """Search on the sample. Each pass over all rows measures its bias, for the next search."""
    rows, totals = sample.reweighted_rows(), sample.class_totals
    bias, tried = np.zeros(len(totals)), []
    for _ in range(_MOST_CHECKS):
        offsets = _search(rows, bias)
        offsets -= offsets.mean()
        sampled = wrong_weight(rows, offsets) / totals
        errors = sampled if sample.is_whole else wrong_in_all(offsets) / totals
        tried.append(MinimaxOffsets(offsets, errors))
        if np.abs(errors - sampled - bias).max() < 10 * _TOLERANCE:
            break
        bias = errors - sampled
    return min(tried, key=lambda rule: rule.class_errors.max())


def _search(rows: ScoredRows, bias: Floats) -> Floats:
    """Find the best offsets by bisection, with `bias` added to each class's error rate."""
    totals = rows.class_totals()
    best = _approach(rows, bias) if len(bias) > 2 else np.zeros(2)
    rivals = [_ScoreGaps.of(rows, k) for k in range(len(bias))]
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


def _approach(rows: ScoredRows, bias: Floats) -> Floats:
    """Find good starting offsets by trust-region steps on the smoothed error rates."""
    totals, offsets = rows.class_totals(), np.zeros(len(bias))
    scores = np.clip(rows.scores, -1e100, 1e100)
    gaps = np.diff(np.partition(scores, -2, axis=1)[:, -2:], axis=1)
    radius = scale = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
    errors = wrong_weight(rows, offsets) / totals + bias
    for _ in range(_MOST_STEPS):
        slopes = _slopes(rows, scores + offsets, max(radius / 4, scale / 50)) / totals[:, None]
        step, predicted = _best_step(errors, slopes * radius)
        found = wrong_weight(rows, offsets + radius * step) / totals + bias
        gain = errors.max() - found.max()
        if gain > 0:
            offsets, errors = offsets + radius * step, found
        radius *= 0.4 if gain <= 0.2 * predicted else 2 if gain > 0.8 * predicted else 1
        if radius < 1e-3 * scale:
            break
    return offsets


def _slopes(rows: ScoredRows, scores: Floats, softness: float) -> Floats:
    """How each class's wrong weight grows with each offset, if a softmax chose the class."""
    chances = np.exp((scores - scores.max(axis=1, keepdims=True)) / softness)
    chances /= chances.sum(axis=1, keepdims=True)
    own = rows.weights * chances[np.arange(len(rows)), rows.y]
    slopes = np.stack([np.bincount(rows.y, own * c, len(chances.T)) for c in chances.T], axis=1)
    return (slopes - np.diag(slopes.sum(axis=1))) / softness


def _best_step(errors: Floats, slopes: Floats) -> tuple[Floats, float]:
    """Each offset's move, from -1 to 1, and the fall in the worst error that they promise."""
    from scipy.optimize import linprog

    count = len(errors)
    # Each move has a small cost, so that no class gains errors unless that helps the worst one.
    cost = [*[_TOLERANCE] * (2 * count), 1]
    limits = np.hstack([slopes, -slopes, -np.ones((count, 1))])
    best = linprog(cost, limits, -errors, bounds=[*[(0, 1)] * (2 * count), (0, None)]).x
    if best is None:
        return np.zeros(count), 0.0
    return best[:count] - best[count:-1], float(errors.max() - best[-1])


def _least_offsets(rivals: Sequence[_ScoreGaps], targets: Floats, start: Floats) -> Floats | None:
    """Return the least offsets above `start` that meet the target error rates, or else None."""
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
class _ScoreGaps:
    """By how much each class's score leads the true one's, on the rows of one class."""

    own: int
    leads: Floats  # (K, n), -inf for its own
    shares: Floats | None  # of the class's weight, unless they are all equal
    step: float

    @staticmethod
    def of(rows: ScoredRows, own: int) -> _ScoreGaps:
        scores, weights = rows.scores[rows.y == own], rows.weights[rows.y == own]
        with np.errstate(invalid="ignore"):
            leads = np.ascontiguousarray((scores - scores[:, own, None]).T)
        leads[np.isnan(leads)] = -np.inf
        leads[own] = -np.inf
        sizes = np.abs(scores[np.isfinite(scores) & (scores != 0)])
        step = _LEAD * float(np.median(sizes)) if len(sizes) else _LEAD
        return _ScoreGaps(own, leads, weights / weights.sum() if np.ptp(weights) else None, step)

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
