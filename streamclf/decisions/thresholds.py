"""Rules of two classes that flag the rows above a threshold."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamclf.arrays import Array, Floats, Json

# Equal rows can score a few last bits apart in batches of other shapes. They must stay tied.
ROUNDING = 2.0**-40
SAME_DISTRIBUTION = (
    "Those rows and future ones are independent draws from one distribution, and played no part "
    "in fitting or choosing the model. Drift voids the guarantee."
)
_STEP = 1.1  # finer steps lose about as much to the stricter bound as they gain


def margins(scores: Floats, positive: int) -> Floats:
    """The positive class's score less the other's, with infinities as the largest floats."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nan_to_num(scores[:, positive] - scores[:, 1 - positive])


@dataclass(frozen=True)
class MarginThreshold:
    """Flags the rows whose margin is strictly above `threshold`."""

    threshold: float
    positive: int

    name: ClassVar[str]

    def decide(self, scores: Floats) -> Array:
        size = 1 + np.abs(np.nan_to_num(scores, posinf=0, neginf=0)).max(axis=1, initial=0)
        flagged = margins(scores, self.positive) > self.threshold + ROUNDING * size
        return np.where(flagged, self.positive, 1 - self.positive)

    def facts(self, classes: list[str]) -> Json:
        return {"threshold": self.threshold}


@dataclass(frozen=True)
class AlertLimit(MarginThreshold):
    """Neyman and Pearson's order statistic, taken among all the rows and not the negatives."""

    max_alerts: float
    confidence: float
    rows: int

    name = "max-alerts"

    def facts(self, classes: list[str]) -> Json:
        return {
            "max_alerts": self.max_alerts,
            "confidence": self.confidence,
            "guarantee": (
                f"With probability at least {self.confidence:.12g} over the draw of the "
                f"{self.rows:,} rows, at most {100 * self.max_alerts:.12g}% of rows are predicted "
                f"{classes[self.positive]!r}, in the long run."
            ),
            "assumes": SAME_DISTRIBUTION,
            **super().facts(classes),
        }


@dataclass(frozen=True)
class ProbabilityThreshold:
    """Flags the rows whose positive class is more likely than `probability`."""

    probability: float
    positive: int

    name: ClassVar[str] = "threshold"

    def decide(self, probabilities: Floats) -> Array:
        # A vote share of exactly that must not rise above it by rounding.
        slack = ROUNDING * min(self.probability, 1 - self.probability)
        flagged = probabilities[:, self.positive] > self.probability + slack
        return np.where(flagged, self.positive, 1 - self.positive)

    def facts(self, classes: list[str]) -> Json:
        return {"threshold_probability": self.probability}


def rank(negatives: int, alpha: float, delta: float) -> int | None:
    """k, counted from the lowest score; None if there are too few negatives."""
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
    max_false_alarm: float
    confidence: float
    negatives: int
    rank: int

    name = "neyman-pearson"

    def facts(self, classes: list[str]) -> Json:
        positive, negative = classes[self.positive], classes[1 - self.positive]
        return {
            "max_false_alarm": self.max_false_alarm,
            "confidence": self.confidence,
            "threshold": self.threshold,
            "negatives": self.negatives,
            "rank": self.rank,
            "guarantee": (
                f"With probability at least {self.confidence:.12g} over the draw of the "
                f"{self.negatives:,} negatives, at most {100 * self.max_false_alarm:.12g}% of rows "
                f"of class {negative!r} are predicted {positive!r}, in the long run."
            ),
            "assumes": (
                f"Those negatives and future rows of class {negative!r} are independent draws from "
                "one distribution, and played no part in fitting or choosing the model. Drift "
                "voids the guarantee, and it says nothing of misses."
            ),
        }


def candidates(rows: int) -> Array:
    """For each candidate, the most rows that lie above it."""
    counts = np.unique(np.ceil(_STEP ** np.arange(math.log(rows, _STEP) + 1)))
    return np.append(counts[counts < rows - 1], rows - 1)


def lower_bounds(hits: Floats, false_alarms: Floats, delta: float) -> Floats:
    """Of the precision of every candidate, which all hold with probability 1 - δ."""
    from scipy.special import betaincinv

    bounds = betaincinv(np.maximum(hits, 1), false_alarms + 1, delta / len(hits))
    return np.where(hits > 0, bounds, 0)


def positives_needed(rows: int, precision: float, delta: float) -> int:
    """With fewer, even a flawless ranking of these rows could not show that precision."""
    return math.ceil(math.log(delta / len(candidates(rows))) / math.log(precision))


@dataclass(frozen=True)
class PrecisionFloor(MarginThreshold):
    min_precision: float
    confidence: float
    rows: int

    name = "min-precision"

    def facts(self, classes: list[str]) -> Json:
        return {
            "min_precision": self.min_precision,
            "confidence": self.confidence,
            "guarantee": (
                f"With probability at least {self.confidence:.12g} over the draw of the "
                f"{self.rows:,} rows, at least {100 * self.min_precision:.12g}% of the rows "
                f"predicted {classes[self.positive]!r} are of that class, in the long run."
            ),
            "assumes": SAME_DISTRIBUTION,
            **super().facts(classes),
        }
