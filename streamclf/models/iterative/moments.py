"""How x is spread: it gives a fit its first guess, and the scale of its steps."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import LimitError
from streamclf.features.scatter import CentredMoments, Scatter
from streamclf.models.examples import Examples
from streamclf.models.gaussian.lda import class_gaps, intercepts
from streamclf.models.training import Training

# Past this, a scatter matrix costs more than the passes that it saves; later for many classes.
_MOST_FEATURES, _MOST_FEATURES_EVER = 2500, 8192
_FEW_FEATURES = 256  # with more, it pays only if there are many rows
_SCATTER_COPIES = 7
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class FeatureMoments:
    """The features' moments under the weights w·κ. `mean` is measured from `centre`."""

    centre: Floats  # (p,)
    mean: Floats  # (d,)
    variances: Floats  # (d,)
    extents: Floats  # (d,) how far each feature gets from the centre
    entries: float  # how many codes and slots a row has
    moments: CentredMoments | None = None

    def of(self, kept: Array) -> FeatureMoments:
        """Return the moments of the features in the mask `kept`, which has every dense one."""
        mean, variances, extents = self.mean[kept], self.variances[kept], self.extents[kept]
        return FeatureMoments(self.centre, mean, variances, extents, self.entries)

    @property
    def mean_squares(self) -> Floats:
        return self.variances + self.mean**2

    def outlying_extents(self, rows: int) -> Floats:
        """The extents of the numbers whose variance may all be due to a few rows; else 0."""
        is_number = np.arange(len(self.mean)) < len(self.centre)
        return self.extents * (is_number & (self.extents**2 > 0.1 * rows * self.variances))

    @property
    def squared_extents(self) -> Floats:
        """(1 + d,) of the constant feature, then of x."""
        return np.append(1, self.extents**2)

    @cached_property
    def axes_within(self) -> tuple[Floats, Floats, Floats]:
        """Directions as columns, the variance within classes along each, and its squared length."""
        assert self.moments is not None
        units, p = np.ones_like(self.mean), len(self.centre)
        units[:p] /= np.sqrt(np.where(self.variances[:p] > 0, self.variances[:p], 1))
        values, axes = np.linalg.eigh(class_gaps(self.moments)[1].matrix * np.outer(units, units))
        axes *= units[:, None]
        return axes, np.maximum(values, _LEAST_VARIANCE), np.square(axes).sum(axis=0)

    def class_gaps(self, classes: Array) -> Floats:
        """As a column for each of these classes, how far its mean is from that of all rows."""
        assert self.moments is not None
        return self.moments.class_offsets[classes].T / self.moments.class_weights[classes]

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


def measure_features(training: Training, scatter: Scatter | None) -> FeatureMoments:
    """Take the features' moments from the scatter matrix, or else measure them in a pass."""
    phi = training.passes.encoder()
    centre = np.zeros(phi.dense_width)
    if not phi.random_features:
        centre[: len(phi.scaling.rest)] = phi.scaling.rest
    if scatter is None:
        work = partial(_sum_powers, centre, training.facts.kappa, phi.width)
        powers = training.passes.reduce(work, "Measuring features", 24 * phi.width)
        mean, squares = powers.sums[:, :, 0] / (training.facts.kappa @ training.facts.class_totals)
        entries = (powers.nbytes / training.facts.rows - 8 * phi.dense_width) / 6
        variances = np.maximum(squares - mean**2, 0)
        return FeatureMoments(centre, mean, variances, powers.extents, entries)
    moments, extents = scatter.pooled(training.facts.kappa), np.ones(phi.width)
    ends = np.array([scatter.moments.low, scatter.moments.high]) - scatter.scaling.fill
    extents[: len(scatter.scaling.fill)] = (
        np.nan_to_num(np.abs(ends).max(axis=0)) * scatter.scaling.gain
    )
    mean = moments.mean - np.pad(centre, (0, phi.levels))
    variances = np.maximum(moments.matrix.diagonal(), 0) / moments.weight
    return FeatureMoments(centre, mean, variances, extents, len(phi.layout.categorical), moments)


def plan_cheap_scatter(training: Training) -> None:
    """Ask for the scatter matrix if it is small. It gives a good first guess, and φ with it."""
    width, classes = training.passes.width, len(training.facts.classes)
    most = min(max(_MOST_FEATURES, _MOST_FEATURES * classes // 25), _MOST_FEATURES_EVER)
    room = training.job.task_memory * training.job.threads
    most = min(most, max(_FEW_FEATURES, int(np.sqrt(10 * training.facts.rows * classes))))
    if width <= most and _SCATTER_COPIES * 8 * width**2 <= room:
        with suppress(LimitError):
            training.passes.plan_scatter(optional=True)


@dataclass(frozen=True)
class _PowerSums:
    sums: Floats  # (2, d, 1) of x and of its squares
    extents: Floats
    nbytes: int  # of all the rows

    def merge(self, other: _PowerSums) -> _PowerSums:
        extents = np.maximum(self.extents, other.extents)
        return _PowerSums(self.sums + other.sums, extents, self.nbytes + other.nbytes)


def _sum_powers(
    centre: Floats, kappa: Floats, width: int, batches: Iterator[Examples]
) -> _PowerSums:
    sums, extents, nbytes = np.zeros((2, width, 1)), np.zeros(width), 0
    for batch in batches:
        x, weights = batch.x.less(centre), batch.weights(kappa)[:, None]
        np.maximum(extents, x.extents(), out=extents)
        x.add_transpose_dot(weights, sums[0])
        x.squared().add_transpose_dot(weights, sums[1])
        nbytes += x.nbytes
    return _PowerSums(sums, extents, nbytes)
