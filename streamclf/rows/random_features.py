"""Adding random Fourier features to φ."""

from dataclasses import replace

import numpy as np

from streamclf.features.encoder import Encoder
from streamclf.features.fourier import RandomFeatures
from streamclf.models.contract import Training
from streamclf.models.sample import draw_sample
from streamclf.rows.settings import FitSettings

_SAMPLE_ROWS = 1000


def with_random_features(training: Training, plain: Encoder, settings: FitSettings) -> Encoder:
    count = settings.random_features or 0
    what = f"Projecting {plain.width:,} features onto {count:,} random ones"
    training.require_memory(16 * plain.width * count, what, "Use fewer --random-features.")
    bandwidth = settings.bandwidth or _median_distance(training) / 2**0.5
    random = RandomFeatures.draw(plain.width, count, bandwidth, settings.seed)
    return replace(plain, random_features=random)


def _median_distance(training: Training) -> float:
    """The median distance between two different rows of a sample."""
    x = draw_sample(training, _SAMPLE_ROWS).x.to_dense()
    x -= x.mean(axis=0)
    norms = (x**2).sum(axis=1)
    squares = (norms[:, None] + norms - 2 * x @ x.T)[np.triu_indices(len(x), 1)]
    apart = squares[squares > 1e-12 * norms.max()]
    return float(np.sqrt(np.median(apart))) if len(apart) else 1.0
