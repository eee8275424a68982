"""The mean and the spread of each column of a sparse matrix, zeros included."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats
from streamclf.blocks.sparse import Sparse

_ROUNDING = 1e-12  # a deviation this small beside the mean is a constant's


@dataclass(frozen=True)
class SlotMoments:
    total: float  # Σ w
    mean: Floats
    squares: Floats  # Σ w (value - mean)²

    @staticmethod
    def empty(width: int) -> SlotMoments:
        return SlotMoments(0.0, np.zeros(width), np.zeros(width))

    @staticmethod
    def of(x: Sparse, w: Floats | None) -> SlotMoments:
        """No row may have two entries in one slot."""
        w = np.ones(len(x)) if w is None else w
        total, weights = float(w.sum()), w.repeat(x.counts)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.bincount(x.slots, weights * x.values, x.width) / total
            of_entries = np.bincount(x.slots, weights * (x.values - mean[x.slots]) ** 2, x.width)
            has_zeros = np.bincount(x.slots, minlength=x.width) < len(x)
            zeros = (total - np.bincount(x.slots, weights, x.width)).clip(0) * has_zeros
            return SlotMoments(total, mean, of_entries + zeros * mean**2)

    def merge(self, other: SlotMoments) -> SlotMoments:
        if not (self.total and other.total):
            return self if self.total else other
        total, gap = self.total + other.total, other.mean - self.mean
        share = other.total / total
        with np.errstate(over="ignore", invalid="ignore"):
            squares = self.squares + other.squares + gap**2 * (self.total * share)
        return SlotMoments(total, self.mean + gap * share, squares)

    @property
    def deviations(self) -> Floats:
        deviations = np.sqrt(self.squares / (self.total or 1))
        return np.where(deviations <= _ROUNDING * np.abs(self.mean), 0, deviations)
