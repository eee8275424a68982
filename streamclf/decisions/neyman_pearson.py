"""A threshold that holds false alarms under α with probability 1 - δ.

It is the order statistic of Tong, Feng and Li (Science Advances, 2018): among n held-out
negatives' scores, the one of least rank k with P[Binomial(n, 1 - α) ≥ k] ≤ δ.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamclf.arrays import Array, Floats, Json

# Equal rows can score a few last bits apart in batches of other shapes. They must stay tied.
_ROUNDING = 2.0**-40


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


def margins(scores: Floats, positive: int) -> Floats:
    """The positive class's score less the other's, with infinities as the largest floats."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nan_to_num(scores[:, positive] - scores[:, 1 - positive])


@dataclass(frozen=True)
class Threshold:
    """Flags the rows whose margin is strictly above `threshold`."""

    threshold: float
    positive: int
    max_false_alarm: float
    confidence: float
    negatives: int
    rank: int

    name: ClassVar[str] = "neyman-pearson"

    def decide(self, scores: Floats) -> Array:
        size = 1 + np.abs(np.nan_to_num(scores, posinf=0, neginf=0)).max(axis=1, initial=0)
        flagged = margins(scores, self.positive) > self.threshold + _ROUNDING * size
        return np.where(flagged, self.positive, 1 - self.positive)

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
