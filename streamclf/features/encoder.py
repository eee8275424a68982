"""φ, fitted: a list of steps from a batch's columns to its feature vectors."""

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
from streamclf.summaries.profile import ColumnProfile

_OF_COLUMNS = (Derived, Numeric, Categorical, Binned, Cross, Hashed, Text, SparseVector)
STEPS: dict[str, type[Step]] = {step.kind: step for step in (*_OF_COLUMNS, Scaling, RandomFeatures)}


@dataclass(frozen=True)
class Encoder:
    """x is the numbers, the null indicators, the levels and the slots; or random features."""

    steps: tuple[Step, ...]

    def then(self, step: Step) -> Encoder:
        return Encoder((*self.steps, step))

    def of_column(self, name: str) -> Encoder:
        """φ of one column, for a column of another name."""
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
        """Up to the slots. An entry of those is from `layout.sparse[its origin].column`."""
        features: list[Feature] = []
        for step in self.steps:
            features = step.features(features)
        return features

    @cached_property
    def names(self) -> list[str]:
        """For each of the `features`, a name that no other has."""
        return distinct(feature.name for feature in self.features)

    def encode(self, raw: RawBlock, deferred: bool = False) -> FeatureBlock:
        """`deferred` suits a block that is used once, perhaps only for Xθ."""
        scaling, random = self.scaling, self.random_features
        numbers = DeferredScaling(scaling, raw) if deferred else Dense(scaling.scaled(raw))
        block = FeatureBlock(numbers, OneHot(raw.codes, self.layout.levels), raw.sparse)
        return random.transform(block) if random else block

    def translate(self, theta: Floats, intercept: Floats, old: Encoder) -> tuple[Floats, Floats]:
        """A linear form in the old φ, rewritten in this one. New features get the weight 0."""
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
    """A step of each column that gives features. A cross or a derived column is one of them."""
    by_kind = (layout.numeric, layout.categorical, layout.sparse)
    return {step.column: step for steps in by_kind for step in steps}


@dataclass(frozen=True)
class FeatureColumns:
    """Columns are numbered as in `names`."""

    names: list[str]
    of_dense: Array  # the column of each number of x, and then of each null indicator
    of_categories: Array  # of each row of `FeatureBlock.codes`
    of_levels: Array
    of_sparse: Array  # of each of `Sparse.origins`
    means: Floats  # of x, up to the slots
    variances: Floats  # of its numbers
    sparse_means: Floats  # (origins, K) what each adds to each class's score, on average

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
