"""A threshold that holds false alarms under α with probability 1 - δ.

It is the order statistic of Tong, Feng and Li (Science Advances, 2018): among n held-out
negatives' scores, the one of least rank k with P[Binomial(n, 1 - α) ≥ k] ≤ δ.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

from streamclf.arrays import Json
from streamclf.decisions.thresholds import MarginThreshold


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
