"""φ, fitted: from a batch's columns to its feature vectors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError, listing
from streamclf.features.block import FeatureBlock
from streamclf.features.fourier import RandomFeatures
from streamclf.features.layout import Layout
from streamclf.summaries.profile import ColumnProfile
from streamclf.summaries.raw import RawBlock, centre_into, ratio, tile_like


@dataclass(frozen=True)
class Encoder:
    """x is the numbers, then the null indicators, then the levels; or random features of that.

    Number j becomes (value - fill[j])·gain[j] + rest[j], and a null becomes rest[j].
    """

    layout: Layout
    fill: Floats
    gain: Floats
    rest: Floats
    nullable: Array
    random_features: RandomFeatures | None = None

    @staticmethod
    def fit(layout: Layout, profile: ColumnProfile, standardize: bool) -> Encoder:
        spread = profile.deviation
        unsquarable = ~np.isfinite(profile.squares) | ((spread == 0) & ~profile.constant)
        if unsquarable.any():
            names = listing(layout.number_names[j] for j in np.flatnonzero(unsquarable))
            raise DataError(
                f"The values of {names} are too large or too small to square in float64. "
                "Rescale them, or leave them out with --exclude."
            )
        fill = np.where(profile.low == profile.high, profile.low, profile.mean)
        gain = ratio(np.ones_like(fill), spread) if standardize else np.ones_like(fill)
        rest = np.zeros_like(fill) if standardize else fill
        return Encoder(layout, fill, gain, rest, profile.nullable)

    @property
    def dense_width(self) -> int:
        if self.random_features:
            return self.random_features.count
        return len(self.fill) + len(self.nullable)

    @property
    def levels(self) -> int:
        return 0 if self.random_features else self.layout.levels

    @property
    def width(self) -> int:
        return self.dense_width + self.levels

    @cached_property
    def names(self) -> list[str]:
        """A name for each entry of x."""
        if self.random_features:
            return [f"random[{index}]" for index in range(self.width)]
        numbers = self.layout.number_names
        levels = [
            f"{item.name}={level}" for item in self.layout.categorical for level in item.level_names
        ]
        return numbers + [f"{numbers[j]} is null" for j in self.nullable] + levels

    @cached_property
    def sources(self) -> list[str]:
        """The column behind each entry of x."""
        if self.random_features:
            return ["random features"] * self.width
        numbers = self.layout.number_columns
        levels = [item.column for item in self.layout.categorical for _ in range(item.width)]
        return numbers + [numbers[j] for j in self.nullable] + levels

    def encode(self, raw: RawBlock) -> FeatureBlock:
        p = len(self.fill)
        tile = tile_like(raw.numbers, p + len(self.nullable))
        if self.rest.any():  # unscaled: subtracting the fill and adding it back would round
            tile[:p] = raw.numbers
            for j in raw.nullable:
                tile[j, np.isnan(tile[j])] = self.fill[j]
        else:
            centre_into(tile[:p], raw.numbers, self.fill, raw.nullable)
            tile[:p] *= self.gain[:, None]
        tile[p:] = np.isnan(raw.numbers[self.nullable])
        block = FeatureBlock(tile.T, raw.codes, self.layout.levels)
        return self.random_features.transform(block) if self.random_features else block

    def in_column_units(self, number: int, value: float) -> float:
        """The value of a column that entry `number` of x stands for."""
        if not self.gain[number]:
            return float(self.fill[number])
        return float((value - self.rest[number]) / self.gain[number] + self.fill[number])

    def translate(self, theta: Floats, intercept: Floats, old: Encoder) -> tuple[Floats, Floats]:
        """A linear form in the old φ, rewritten in this one. New features get the weight 0."""
        if self.random_features:
            return theta, intercept
        by_name = dict(zip(old.names, theta, strict=True))
        moved = np.array([by_name.get(name, 0 * intercept) for name in self.names])
        p, stretch = len(self.fill), ratio(old.gain, self.gain)
        shift = (self.fill - old.fill) * old.gain + old.rest - self.rest * stretch
        moved[:p] = theta[:p] * stretch[:, None]
        return moved, intercept + shift @ theta[:p]
