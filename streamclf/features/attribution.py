"""The column that each entry of x came from, and what x was on average in training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.features.encoder import Encoder
from streamclf.features.layout import Layout
from streamclf.features.steps.step import ColumnStep
from streamclf.summaries.profile import ColumnProfile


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
