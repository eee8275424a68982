"""The step that fills nulls and scales numbers, and so makes a raw block a feature block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError, listing
from streamclf.features.block import Dense
from streamclf.features.step import Feature, Step
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.profile import ColumnProfile
from streamclf.summaries.raw import RawBlock, centre_into, ratio, tile_like

_TILE_VALUES = 100_000  # as float64, within one core's cache
_NEAR_ZERO = 64  # deviations; centring after the product then costs under two digits of sixteen


@dataclass(frozen=True)
class Scaling(Step):
    """Number j becomes (value - fill[j])·gain[j] + rest[j], and a null becomes rest[j].

    Each of the `nullable` numbers then adds an indicator of its nulls.
    """

    fill: Floats
    gain: Floats
    rest: Floats
    nullable: Array

    kind = "scaling"
    stored_arrays = StoredKeys("fill gain rest nullable")

    @staticmethod
    def learn(profile: ColumnProfile, standardize: bool, names: Sequence[str]) -> Scaling:
        spread = profile.deviation
        faulty = ~np.isfinite(profile.squares) | ((spread == 0) & ~profile.constant)
        if unsquarable := np.flatnonzero(faulty).tolist():
            raise DataError(
                f"The values of {listing(names[j] for j in unsquarable)} are too "
                "large or too small to square in float64. Rescale them, or leave them out with "
                "--exclude."
            )
        fill = np.where(profile.low == profile.high, profile.low, profile.mean)
        gain = ratio(np.ones_like(fill), spread) if standardize else np.ones_like(fill)
        return Scaling(fill, gain, np.zeros_like(fill) if standardize else fill, profile.nullable)

    @property
    def width(self) -> int:
        return len(self.fill) + len(self.nullable)

    @cached_property
    def shift(self) -> Floats:
        """What the value 0 becomes."""
        return self.rest - self.fill * self.gain

    def features(self, earlier: Sequence[Feature]) -> list[Feature]:
        gappy = (earlier[j] for j in self.nullable)
        marks = [Feature(("null", f.key), f"{f.name} is null", f.column) for f in gappy]
        return [*earlier[: len(self.fill)], *marks, *earlier[len(self.fill) :]]

    def scaled(self, raw: RawBlock) -> Floats:
        """(n, width)."""
        p = len(self.fill)
        tile = tile_like(raw.numbers, self.width)
        if self.rest.any():  # unscaled: subtracting the fill and adding it back would round
            tile[:p] = raw.numbers
            for j in raw.nullable:
                tile[j, np.isnan(tile[j])] = self.fill[j]
        else:
            centre_into(tile[:p], raw.numbers, self.fill, raw.nullable)
            tile[:p] *= self.gain[:, None]
        tile[p:] = np.isnan(raw.numbers[self.nullable])
        return tile.T

    def unscaled(self, scaled: Floats) -> Floats:
        """The columns' values that these (..., p) numbers of x stand for."""
        return self.fill + ratio(scaled - self.rest, self.gain)


class DeferredScaling(Dense):
    """Numbers that are scaled on first use. Xθ does without, by moving the scaling into θ."""

    def __init__(self, scaling: Scaling, raw: RawBlock) -> None:
        self._scaling, self._raw = scaling, raw

    @cached_property
    def values(self) -> Floats:
        return self._scaling.scaled(self._raw)

    @property
    def width(self) -> int:
        return self._scaling.width

    def dot(self, theta: Floats, plus: Floats | None = None) -> Floats:
        scaling, numbers = self._scaling, self._raw.numbers
        p, rows = numbers.shape
        if not p or plus is not None or np.abs(scaling.shift).max() > _NEAR_ZERO:
            return super().dot(theta, plus)
        folded = (theta[:p] * scaling.gain[:, None]).T.copy()
        product = np.empty((theta.shape[1], rows))
        step = max(_TILE_VALUES // p, 256)
        room = tile_like(numbers[:, :step], p)
        for start in range(0, rows, step):
            tile = room[:, : rows - start]
            tile[:] = numbers[:, start : start + step]
            if len(self._raw.nullable):
                np.copyto(tile, scaling.fill[:, None], where=np.isnan(tile))
            np.matmul(folded, tile, out=product[:, start : start + step])
        product += (scaling.shift @ theta[:p])[:, None]
        if len(scaling.nullable):
            product += theta[p:].T @ np.isnan(numbers[scaling.nullable])
        return product.T
