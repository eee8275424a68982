"""A tree's view of x: each number with its nulls back in it, and each category as one feature."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import FeatureBlock
from streamclf.features.encoder import Encoder
from streamclf.stored_keys import StoredKeys

COLUMN_KEYS = StoredKeys("nullable level_starts")


@dataclass(frozen=True)
class TreeFeatures:
    """The features that a tree splits on: first the numbers, and then the categories."""

    numbers: int
    nullable: Array  # the numbers that have an indicator
    level_starts: Array

    @staticmethod
    def of(encoder: Encoder) -> TreeFeatures:
        return TreeFeatures(
            encoder.layout.numbers, encoder.scaling.nullable, encoder.layout.level_starts
        )

    @property
    def level_counts(self) -> Array:
        return np.diff(self.level_starts)

    @cached_property
    def is_nullable(self) -> Array:
        """Whether each feature is a number with nulls. A category's null is just a level."""
        return np.isin(np.arange(self.numbers + len(self.level_counts)), self.nullable)

    def numbers_of(self, x: FeatureBlock) -> Floats:
        """The (numbers, n) values of x, with NaN for a null."""
        entries = x.dense.T
        if not len(self.nullable):
            return entries
        values = entries[: self.numbers].copy()
        values[self.nullable] = np.where(entries[self.numbers :], np.nan, values[self.nullable])
        return values

    def levels_of(self, x: FeatureBlock) -> Array:
        """The (categories, n) levels of x, counted in each column; negative if unseen."""
        return x.codes - self.level_starts[:-1, None]
