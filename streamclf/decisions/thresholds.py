"""Rules of two classes that flag the rows above a threshold."""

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
