"""The fitted feature map φ, and the column that each of its features comes from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import Dense, FeatureBlock, OneHot
from streamclf.blocks.raw import RawBlock, ratio
from streamclf.features.layout import Layout
from streamclf.features.steps.bins import Binned
from streamclf.features.steps.cross import Cross
from streamclf.features.steps.derived import Derived
from streamclf.features.steps.fourier import RandomFeatures
from streamclf.features.steps.hashing import Hashed, Text
from streamclf.features.steps.levels import Categorical
from streamclf.features.steps.numbers import Numeric
from streamclf.features.steps.scaling import DeferredScaling, Scaling
from streamclf.features.steps.sparse_vectors import SparseVector
from streamclf.features.steps.step import ColumnStep, Feature, Step, distinct
from streamclf.summaries.columns import ColumnProfile

_OF_COLUMNS = (Derived, Numeric, Categorical, Binned, Cross, Hashed, Text, SparseVector)
STEPS: dict[str, type[Step]] = {step.kind: step for step in (*_OF_COLUMNS, Scaling, RandomFeatures)}


@dataclass(frozen=True)
class Encoder:
    """The steps that map a row to its feature vector x.

    x holds the numbers, their null indicators, the levels of the categories and the slots of hashed
    and sparse columns, in that order. Random features, if there are any, replace them all.
    """

    steps: tuple[Step, ...]

    def then(self, step: Step) -> Encoder:
        return Encoder((*self.steps, step))

    def of_column(self, name: str) -> Encoder:
        """A copy that reads the column `name` instead. The encoder must read only one column."""
        own: Any = self.layout.steps
        return Encoder((*(replace(step, column=name) for step in own), *self.steps[len(own) :]))

    @cached_property
    def layout(self) -> Layout:
        return Layout(tuple(step for step in self.steps if isinstance(step, ColumnStep)))

    @property
    def scaling(self) -> Scaling:
        step = self.steps[len(self.layout.steps)]
        assert isinstance(step, Scaling)
        return step

    @property
    def random_features(self) -> RandomFeatures | None:
        return last if isinstance(last := self.steps[-1], RandomFeatures) else None

    @property
    def dense_width(self) -> int:
        return self.random_features.count if self.random_features else self.scaling.width

    @property
    def levels(self) -> int:
        return 0 if self.random_features else self.layout.levels

    @property
    def slots(self) -> int:
        return self.layout.slots

    @property
    def width(self) -> int:
        return self.dense_width + self.levels + self.slots

    @cached_property
    def features(self) -> list[Feature]:
        """A description of each entry of x, except the slots, which are too many to list."""
        features: list[Feature] = []
        for step in self.steps:
            features = step.features(features)
        return features

    @cached_property
    def names(self) -> list[str]:
        """A unique name for each of the `features`."""
        return distinct(feature.name for feature in self.features)

    def encode(self, raw: RawBlock, deferred: bool = False) -> FeatureBlock:
        """Turn the unscaled output of `Layout.extract` into the batch's features X.

        With `deferred`, the numbers are scaled on first use, which a product Xθ can often avoid.
        """
        scaling, random = self.scaling, self.random_features
        numbers = DeferredScaling(scaling, raw) if deferred else Dense(scaling.scaled(raw))
        block = FeatureBlock(numbers, OneHot(raw.codes, self.layout.levels), raw.sparse)
        return random.transform(block) if random else block

    def translate(self, theta: Floats, intercept: Floats, old: Encoder) -> tuple[Floats, Floats]:
        """Convert a linear model from the encoder `old` to this one. New features get weight 0."""
        if self.random_features:
            return theta, intercept
        by_key = {feature.key: row for feature, row in zip(old.features, theta, strict=False)}
        listed = [by_key.get(feature.key, 0 * intercept) for feature in self.features]
        moved = np.vstack([*listed, theta[len(old.features) :]])
        now, then = self.scaling, old.scaling
        p, stretch = len(now.fill), ratio(then.gain, now.gain)
        shift = (now.fill - then.fill) * then.gain + then.rest - now.rest * stretch
        moved[:p] = theta[:p] * stretch[:, None]
        return moved, intercept + shift @ theta[:p]


def steps_by_column(layout: Layout) -> dict[str, ColumnStep]:
    """One step for each column that gives features. A --cross or --derive counts as a column."""
    by_kind = (layout.numeric, layout.categorical, layout.sparse)
    return {step.column: step for steps in by_kind for step in steps}


@dataclass(frozen=True)
class FeatureColumns:
    """Each feature's input column and training mean, for attributing a score to the columns."""

    names: list[str]  # the input columns; the `of_` arrays hold indices into this list
    of_dense: Array  # the column of each number of x, and then of each null indicator
    of_categories: Array  # the column of each step in `Layout.categorical`
    of_levels: Array  # the column of each level
    of_sparse: Array  # the column of each step in `Layout.sparse`
    means: Floats  # the training mean of each number, null indicator and level
    variances: Floats  # the training variance of each number
    sparse_means: Floats  # (sparse columns, K) each column's mean contribution to each score

    @staticmethod
    def of(encoder: Encoder, profile: ColumnProfile, sparse_means: Floats) -> FeatureColumns:
        layout, scaling = encoder.layout, encoder.scaling
        numbers = {name: number for number, name in enumerate(steps_by_column(layout))}
        of_features, of_categories, of_sparse = (
            np.array([numbers[item.column] for item in items], np.int64)
            for items in (encoder.features, layout.categorical, layout.sparse)
        )
        null_shares = 1 - profile.observed[scaling.nullable] / profile.total
        level_shares = profile.level_weights.sum(axis=1) / profile.total
        return FeatureColumns(
            names=list(numbers),
            of_dense=of_features[: scaling.width],
            of_categories=of_categories,
            of_levels=of_features[scaling.width :],
            of_sparse=of_sparse,
            means=np.concatenate([scaling.rest, null_shares, level_shares]),
            variances=np.square(profile.deviation * scaling.gain),
            sparse_means=sparse_means,
        )
