"""How x is spread: it gives a fit its first guess, and the scale of its steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from streamclf.arrays import Floats
from streamclf.errors import LimitError
from streamclf.features.scatter import CentredMoments, Scatter
from streamclf.models.examples import Examples
from streamclf.models.gaussian.lda import class_gaps, intercepts
from streamclf.models.training import Training

_MOST_FEATURES = 2500  # past this, a scatter matrix costs more than the passes that it saves
_SCATTER_COPIES = 7
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class FeatureMoments:
    """Weighted by w·κ. `centre` is near the mean of the dense features, and `mean` is from it."""

    centre: Floats  # (p,)
    mean: Floats  # (d,)
    variances: Floats  # (d,)
    extents: Floats  # (d,) how far each feature gets from the centre
    moments: CentredMoments | None = None

    @property
    def squared_extents(self) -> Floats:
        """(1 + d,) of the constant feature, then of x."""
        return np.append(1, self.extents**2)

    @cached_property
    def principal_axes(self) -> tuple[Floats, Floats, Floats]:
        """Directions as columns, the variance of x along each, and each one's squared length.

        With no moments they are the features themselves, and only their lengths are given, in
        one column.
        """
        units, p = np.ones_like(self.mean), len(self.centre)
        units[:p] /= np.sqrt(np.where(self.variances[:p] > 0, self.variances[:p], 1))
        if self.moments is None:
            return units[:, None], np.maximum(self.variances * units**2, _LEAST_VARIANCE), units**2
        values, axes = np.linalg.eigh(
            self.moments.matrix * np.outer(units, units / self.moments.weight)
        )
        axes *= units[:, None]
        return axes, np.maximum(values, _LEAST_VARIANCE), np.square(axes).sum(axis=0)

    def discriminant(self, l2: float) -> tuple[Floats, Floats] | None:
        """LDA's θ and b for the classes that have weight: nearly the answer, on most data."""
        if self.moments is None:
            return None
        rows = self.moments
        gaps, within = class_gaps(rows)
        priors = rows.class_weights[rows.class_weights > 0] / rows.weight
        curvature = (priors * (1 - priors)).mean() * rows.weight / rows.row_weight
        ridge = 2 * l2 / curvature + 1e-6 * self.variances + (self.variances == 0)
        within.matrix[np.diag_indices_from(within.matrix)] += ridge
        theta = within.solve(gaps)
        return theta, intercepts(rows, gaps, theta)


def measure_features(training: Training) -> FeatureMoments:
    """From the scatter matrix if that is cheap, since φ then needs no pass of its own."""
    scatter = _scatter(training)
    phi = training.passes.encoder()
    centre = np.zeros(phi.dense_width)
    if not phi.random_features:
        centre[: len(phi.scaling.rest)] = phi.scaling.rest
    if scatter is None:
        work = partial(_sum_powers, centre, training.facts.kappa, phi.width)
        powers = training.passes.reduce(work, "Measuring features", 24 * phi.width)
        mean, squares = powers.sums / (training.facts.kappa @ training.facts.class_totals)
        return FeatureMoments(centre, mean, np.maximum(squares - mean**2, 0), powers.extents)
    moments, extents = scatter.pooled(training.facts.kappa), np.ones(phi.width)
    ends = np.array([scatter.moments.low, scatter.moments.high]) - scatter.scaling.fill
    extents[: len(scatter.scaling.fill)] = (
        np.nan_to_num(np.abs(ends).max(axis=0)) * scatter.scaling.gain
    )
    mean = moments.mean - np.pad(centre, (0, phi.levels))
    return FeatureMoments(
        centre, mean, np.maximum(moments.matrix.diagonal(), 0) / moments.weight, extents, moments
    )


def _scatter(training: Training) -> Scatter | None:
    solving = _SCATTER_COPIES * 8 * training.passes.width**2 / training.job.slots
    if training.passes.width > _MOST_FEATURES or solving > training.job.task_memory:
        return None
    try:
        return training.passes.scatter()
    except LimitError:
        return None


@dataclass(frozen=True)
class _PowerSums:
    sums: Floats  # (2, d) of x and of its squares
    extents: Floats

    def merge(self, other: _PowerSums) -> _PowerSums:
        return _PowerSums(self.sums + other.sums, np.maximum(self.extents, other.extents))


def _sum_powers(
    centre: Floats, kappa: Floats, width: int, batches: Iterator[Examples]
) -> _PowerSums:
    sums, extents = np.zeros((2, width)), np.zeros(width)
    for batch in batches:
        x, weights = batch.x.less(centre), batch.weights(kappa)[:, None]
        extents = np.maximum(extents, x.extents())
        sums += [power.transpose_dot(weights)[:, 0] for power in (x, x.squared())]
    return _PowerSums(sums, extents)
