"""Sets of classes that hold the true one with probability at least C: split conformal prediction.

A class's conformity is its uncalibrated probability, or its score where there is none. The floor
is the ⌊(1 - C)(n + 1)⌋-th lowest conformity of the true class among n held-out rows, and a set
holds the classes that reach it.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.decisions.thresholds import ROUNDING, SAME_DISTRIBUTION
from streamclf.summaries.score_bins import BinGrid, ScoreBins, key_values, sortable_keys

BINS = 1 << 18


def rows_needed(coverage: float) -> int:
    return math.ceil(1 / _miss(coverage)) - 1


def _miss(coverage: float) -> Fraction:
    """Return 1 - coverage exactly, as it was typed. In floats, (1 - 0.9)·10 is under 1."""
    return 1 - Fraction(repr(coverage))


@dataclass(frozen=True)
class ConformityGroups:
    """Bins the conformities of one group, or of one for each class, in a single `ScoreBins`.

    The group takes a key's top bits. Keys only ever round down, which can only enlarge a set.
    """

    count: int

    @property
    def _bits(self) -> int:
        return self.count.bit_length()

    def bins(self, conformities: Floats, y: Array) -> ScoreBins:
        values = (sortable_keys(conformities) >> (self._bits + 1)) + (1 << (62 - self._bits))
        keys = (y.astype(np.int64) % self.count << (63 - self._bits)) + values
        grid = BinGrid(max(BINS, 16 * self.count))
        return ScoreBins.of_keys(keys, np.zeros(len(y), bool), np.ones(len(y)), grid)

    def floors(self, bins: ScoreBins, coverage: float) -> Floats:
        """Return each group's floor, which is -inf for a group with too few rows."""
        groups, values = np.divmod(bins.low, 1 << (63 - self._bits))
        counts = np.bincount(groups, bins.negative, self.count)
        ranks = np.array([math.floor(_miss(coverage) * (int(n) + 1)) for n in counts])
        places = bins.negative.cumsum().searchsorted(counts.cumsum() - counts + ranks)
        found = key_values((values[places] - (1 << (62 - self._bits))) << (self._bits + 1))
        return np.where(ranks > 0, found, -np.inf)


@dataclass(frozen=True)
class ConformalSets:
    coverage: float
    per_class: bool
    rows: int
    floors: Floats  # one for each class, or one for all

    def members(self, conformities: Floats, are_probabilities: bool) -> Array:
        """(n, K) which classes each set holds. One that would be empty takes the best class."""
        slack = ROUNDING * (64 * np.abs(self.floors) + (not are_probabilities))
        members = conformities >= self.floors - slack
        empty = np.flatnonzero(~members.any(axis=1))
        members[empty, conformities[empty].argmax(axis=1)] = True
        return members

    def facts(self) -> Json:
        whose = ", whichever class that is" if self.per_class else ""
        return {
            "coverage": self.coverage,
            "per_class": self.per_class,
            "guarantee": (
                f"On average over draws of the {self.rows:,} rows, a row's prediction_set holds "
                f"its true class with probability at least {self.coverage:.12g}{whose}."
            ),
            "assumes": SAME_DISTRIBUTION,
        }
