"""What the trees split: numbers with their nulls, target statistics, and then categories."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import FeatureBlock
from streamclf.models.boosting.target_statistics import TargetStatistics
from streamclf.models.examples import Examples
from streamclf.models.tree.columns import TreeFeatures


@dataclass(frozen=True)
class BoostingFeatures:
    columns: TreeFeatures
    statistics: TargetStatistics | None

    @property
    def numbers(self) -> int:
        return self.columns.numbers + (self.statistics.width if self.statistics else 0)

    @property
    def width(self) -> int:
        return self.numbers + len(self.columns.level_counts)

    def of(self, x: FeatureBlock, batch: Examples | None = None) -> Floats:
        """(width, n), with -1 for an unseen level. `batch` is given for training rows."""
        parts = [self.columns.numbers_of(x)]
        if self.statistics and x.sparse is not None:
            parts.append(self.statistics.numbers(x.sparse, batch))
        if len(x.codes):
            parts.append(np.maximum(self.columns.levels_of(x), -1))
        return np.concatenate(parts, dtype=np.float64) if len(parts) > 1 else parts[0]

    def sources(self, numbers: Any, hashed: Any, categories: Any) -> Array:
        """For each feature, what is given for the number, hashed column or category behind it."""
        each = self.statistics.table.shape[2] if self.statistics else 0
        return np.array([*numbers[: self.columns.numbers], *np.repeat(hashed, each), *categories])
