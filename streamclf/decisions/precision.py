"""A threshold at which precision is at least P, with probability 1 - δ.

The candidates are the scores at fixed places from the top. Given such a score and the number of
rows strictly above it, those rows are independent draws from the rows that it flags, ties or no
ties. So Clopper and Pearson's bound holds for each candidate, and at δ over their number it holds
for all at once. Any may then be chosen, although precision is not monotone.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.decisions.thresholds import SAME_DISTRIBUTION, MarginThreshold

_STEP = 1.1  # finer steps lose about as much to the stricter bound as they gain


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
