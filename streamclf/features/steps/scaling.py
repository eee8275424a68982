"""The step that fills nulls with the mean, standardises numbers and adds null indicators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import Dense
from streamclf.blocks.numbers import Centring
from streamclf.blocks.raw import RawBlock, ratio
from streamclf.errors import DataError, listing
from streamclf.features.steps.step import Feature, Step
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.columns import ColumnProfile

# `dot` scales the coefficients θ instead of the rows only if θ has at most this many columns.
_MOST_THETA_COLUMNS = 32


def require_squarable(profile: ColumnProfile, names: Sequence[str]) -> None:
    """Raise if the squares of a column's values overflow or underflow in float64."""
    faulty = ~np.isfinite(profile.squares) | ((profile.deviation == 0) & ~profile.constant)
    if unsquarable := np.flatnonzero(faulty).tolist():
        raise DataError(
            f"The values of {listing(names[j] for j in unsquarable)} are too large or too small "
            "to square in float64. Rescale them, leave them out with --exclude, or use --model "
            "boosting."
        )


def sparse_gain(mean: Floats, deviation: Floats) -> Floats:
    """The factors that standardise a sparse vector's columns without magnifying the rare ones.

    A mostly zero column has a small standard deviation, and dividing by that would weaken its
    regularisation. So a column is scaled only if its deviation is over 1, or is under |mean|.
    """
    scaled = (deviation > 1) | ((deviation > 0) & (np.abs(mean) > deviation))
    return 1 / np.where(scaled, deviation, 1)


@dataclass(frozen=True)
class Scaling(Step):
    """Number j becomes (value - fill[j])·gain[j] + rest[j], and a null becomes rest[j].

    Each of the `nullable` numbers then adds an indicator of its nulls.
    """

    fill: Floats  # (p,) the training mean of each of the p numbers
    gain: Floats  # (p,) the scale factor, usually 1 / standard deviation; 1 if not standardising
    rest: Floats  # (p,) the mean after scaling: 0, or `fill` if not standardising
    nullable: Array  # the indices of the numbers that had nulls in training

    kind = "scaling"
    stored_arrays = StoredKeys("fill gain rest nullable")

    @staticmethod
    def learn(profile: ColumnProfile, standardize: bool, sparse: Array) -> Scaling:
        """The scaling for these columns. `sparse` marks the numbers from sparse vectors."""
        has_mean = np.isfinite(profile.mean) & (profile.low != profile.high)
        fill = np.where(has_mean, profile.mean, profile.low)
        if not standardize:
            return Scaling(fill, np.ones_like(fill), fill, profile.nullable)
        deviation = profile.deviation
        gain = np.where(sparse, sparse_gain(fill, deviation), ratio(np.ones_like(fill), deviation))
        return Scaling(fill, gain, np.zeros_like(fill), profile.nullable)

    @property
    def width(self) -> int:
        return len(self.fill) + len(self.nullable)

    @cached_property
    def centring(self) -> Centring:
        zeros = np.zeros_like(self.fill)
        if self.rest.any():  # not standardising: computing (value - fill) + fill would add rounding
            return Centring(zeros, self.fill, self.nullable)
        return Centring(self.fill, zeros, self.nullable)

    def features(self, earlier: Sequence[Feature]) -> list[Feature]:
        with_nulls = (earlier[j] for j in self.nullable)
        marks = [Feature(("null", f.key), f"{f.name} is null", f.column) for f in with_nulls]
        return [*earlier[: len(self.fill)], *marks, *earlier[len(self.fill) :]]

    def scaled(self, raw: RawBlock) -> Floats:
        """The scaled numbers and null indicators, with shape (rows, width)."""
        return raw.numbers.read(self.centring, self.gain)

    def unscaled(self, scaled: Floats) -> Floats:
        """Undo the scaling of an array whose last axis has one entry for each number."""
        return self.fill + ratio(scaled - self.rest, self.gain)


class DeferredScaling(Dense):
    """A batch's numbers, scaled on first use. `dot` may scale the coefficients θ instead."""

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
        if not numbers.are_many or plus is not None or theta.shape[1] > _MOST_THETA_COLUMNS:
            return super().dot(theta, plus)
        gain = np.concatenate([scaling.gain, np.ones(len(scaling.nullable))])
        return numbers.dot(scaling.centring, theta * gain[:, None])
