"""Rules for two classes that flag the rows above a threshold, and the bounds that set them.

The rules with a guarantee hold it with probability 1 - δ over the draw of the held-out rows.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from streamclf.arrays import Array, Floats, Json

# Equal rows can score a few last bits apart in batches of other shapes. They must stay tied.
ROUNDING = 2.0**-40
SAME_DISTRIBUTION = (
    "Those rows and future ones are independent draws from one distribution, and played no part "
    "in fitting or choosing the model. Drift voids the guarantee."
)
_STEP = 1.1  # between candidates; more of them would gain no more than the stricter bound loses


def margins(scores: Floats, positive: int) -> Floats:
    """The positive class's score less the other's, with infinities as the largest floats."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nan_to_num(scores[:, positive] - scores[:, 1 - positive])


def _above(scores: Floats, k: int, threshold: float) -> Array:
    """Return class k where its margin is strictly above the threshold, and else the other class."""
    size = 1 + np.abs(np.nan_to_num(scores, posinf=0, neginf=0)).max(axis=1, initial=0)
    return np.where(margins(scores, k) > threshold + ROUNDING * size, k, 1 - k)


@dataclass(frozen=True)
class MarginThreshold:
    """Flags the rows whose margin is strictly above `threshold`."""

    threshold: float
    positive: int

    name: ClassVar[str]

    def decide(self, scores: Floats) -> Array:
        return _above(scores, self.positive, self.threshold)

    def facts(self, classes: list[str]) -> Json:
        raise NotImplementedError


@dataclass(frozen=True)
class AlertLimit(MarginThreshold):
    """Holds the share of flagged rows under a limit: `Threshold`'s method, applied to all rows."""

    max_alerts: float
    confidence: float
    rows: int

    name = "max-alerts"

    def facts(self, classes: list[str]) -> Json:
        flagged = classes[self.positive]
        claim = f"at most {self.max_alerts * 100:.12g}% of rows are predicted {flagged!r}"
        return _facts(self, "max_alerts", f"{self.rows:,} rows", claim)


@dataclass(frozen=True)
class ProbabilityThreshold:
    """Flags the rows whose positive class is more likely than `probability`."""

    probability: float
    positive: int

    name: ClassVar[str] = "threshold"

    def decide(self, probabilities: Floats) -> Array:
        # A k-NN vote share that equals the threshold must not exceed it through rounding.
        slack = ROUNDING * min(self.probability, 1 - self.probability)
        flagged = probabilities[:, self.positive] > self.probability + slack
        return np.where(flagged, self.positive, 1 - self.positive)

    def facts(self, classes: list[str]) -> Json:
        return {"threshold_probability": self.probability}


def rank(negatives: int, alpha: float, delta: float) -> int | None:
    """Return the rank k of `Threshold`, from the lowest score, or None for too few negatives."""
    from scipy.special import betaincc

    if negatives < negatives_needed(alpha, delta):
        return None
    return 1 + bisect_left(
        range(1, negatives), True, key=lambda k: betaincc(negatives - k + 1, k, alpha) <= delta
    )


def negatives_needed(alpha: float, delta: float) -> int:
    """The least n with (1 - α)ⁿ ≤ δ."""
    return max(1, math.ceil(min(math.log(delta) / math.log1p(-alpha), 1e300)))


@dataclass(frozen=True)
class Threshold(MarginThreshold):
    """Holds the false-alarm rate under α: the Neyman-Pearson rule.

    It is the order statistic of Tong, Feng and Li (Science Advances, 2018): among n held-out
    negatives' scores, the one of least rank k with P[Binomial(n, 1 - α) ≥ k] ≤ δ.
    """

    max_false_alarm: float
    confidence: float
    negatives: int
    rank: int

    name = "neyman-pearson"

    def facts(self, classes: list[str]) -> Json:
        positive, negative = classes[self.positive], classes[1 - self.positive]
        share = f"{100 * self.max_false_alarm:.12g}%"
        claim = f"at most {share} of rows of class {negative!r} are predicted {positive!r}"
        return {
            "max_false_alarm": self.max_false_alarm,
            "confidence": self.confidence,
            "threshold": self.threshold,
            "negatives": self.negatives,
            "rank": self.rank,
            "guarantee": _guarantee(self.confidence, f"{self.negatives:,} negatives", claim),
            "assumes": (
                f"Those negatives and future rows of class {negative!r} are independent draws from "
                "one distribution, and played no part in fitting or choosing the model. Drift "
                "voids the guarantee, and it says nothing of misses."
            ),
        }


@dataclass(frozen=True)
class RecallFloor(MarginThreshold):
    """Holds the recall at or above `min_recall`: `Threshold`'s method, with the classes swapped.

    Unlike the other rules it also flags margins equal to the threshold, or ties would be missed.
    """

    min_recall: float
    confidence: float
    positives: int

    name = "min-recall"

    def decide(self, scores: Floats) -> Array:
        return _above(scores, 1 - self.positive, -self.threshold)

    def facts(self, classes: list[str]) -> Json:
        share, flagged = f"{100 * self.min_recall:.12g}%", classes[self.positive]
        claim = f"at least {share} of rows of class {flagged!r} are predicted {flagged!r}"
        return _facts(self, "min_recall", f"{self.positives:,} positives", claim)


def candidates(rows: int) -> Array:
    """Return, for each candidate threshold of `PrecisionFloor`, the most rows that lie above it."""
    counts = np.unique(np.ceil(_STEP ** np.arange(math.log(rows, _STEP) + 1)))
    return np.append(counts[counts < rows - 1], rows - 1)


def lower_bounds(hits: Floats, false_alarms: Floats, delta: float) -> Floats:
    """Return lower bounds on the candidates' precisions, which all hold with probability 1 - δ."""
    from scipy.special import betaincinv

    bounds = betaincinv(np.maximum(hits, 1), false_alarms + 1, delta / len(hits))
    return np.where(hits > 0, bounds, 0)


def positives_needed(rows: int, precision: float, delta: float) -> int:
    """Return the fewest positives with which a perfect ranking could prove that precision."""
    return math.ceil(math.log(delta / len(candidates(rows))) / math.log(precision))


@dataclass(frozen=True)
class PrecisionFloor(MarginThreshold):
    """Holds the precision at or above `min_precision`.

    The candidates are the scores at fixed places from the top. Given such a score and the number of
    rows strictly above it, those rows are independent draws from the rows that it flags, ties or no
    ties. So Clopper and Pearson's bound holds for each candidate, and at δ over their number it
    holds for all at once. Any may then be chosen, although precision is not monotone.
    """

    min_precision: float
    confidence: float
    rows: int

    name = "min-precision"

    def facts(self, classes: list[str]) -> Json:
        share, flagged = f"{100 * self.min_precision:.12g}%", classes[self.positive]
        claim = f"at least {share} of the rows predicted {flagged!r} are of that class"
        return _facts(self, "min_precision", f"{self.rows:,} rows", claim)


def _facts(rule: Any, limit: str, sample: str, claim: str) -> Json:
    """The facts of a rule with a guarantee. `limit` names the field that holds its limit."""
    return {
        limit: getattr(rule, limit),
        "confidence": rule.confidence,
        "guarantee": _guarantee(rule.confidence, sample, claim),
        "assumes": SAME_DISTRIBUTION,
        "threshold": rule.threshold,
    }


def _guarantee(confidence: float, sample: str, claim: str) -> str:
    chance = f"With probability at least {confidence:.12g}"
    return f"{chance} over the draw of the {sample}, {claim}, in the long run."
