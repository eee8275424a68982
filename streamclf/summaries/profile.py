"""What each raw column was like over the training rows."""

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats


@dataclass(frozen=True)
class ColumnProfile:
    """Weighted by w, never by κ. There are p numbers, L levels and K classes."""

    class_totals: Floats  # (K,)
    observed: Floats  # (p,) weight of the rows where the number is not null
    mean: Floats  # (p,) over those rows; 0 where there are none
    squares: Floats  # (p,) Σ w (value - mean)² over those rows
    low: Floats  # (p,) NaN where there are none
    high: Floats
    nullable: Array  # the numbers that have a null
    class_offsets: Floats  # (K, p) Σ w (value - mean) in each class
    level_weights: Floats  # (L, K)

    @property
    def total(self) -> float:
        return float(self.class_totals.sum())

    @property
    def constant(self) -> Array:
        return ~(self.low < self.high)

    @property
    def deviation(self) -> Floats:
        """The population deviation once nulls have taken the mean."""
        return np.where(self.constant, 0.0, np.sqrt(np.maximum(self.squares, 0) / self.total))
