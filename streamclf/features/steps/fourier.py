"""The step that maps rows to random Fourier features, like scikit-learn's `RBFSampler`.

For rows a and b, the dot product of their features, divided by the number of features, approximates
the Gaussian kernel exp(-‖a - b‖² / 2σ²), where σ is the bandwidth.
Rahimi and Recht, "Random Features for Large-Scale Kernel Machines", 2007.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats
from streamclf.blocks.block import FeatureBlock
from streamclf.features.steps.step import Feature, Step
from streamclf.stored_keys import StoredKeys

BANDWIDTH_ROWS = 1000  # the size of the sample from which the default σ is estimated


@dataclass(frozen=True)
class RandomFeatures(Step):
    """Maps a row x to the features √2·cos(frequenciesᵀ·x + phases), with mean square about 1."""

    frequencies: Floats  # (input features, random features)
    phases: Floats  # (random features,), in radians
    bandwidth: float  # σ

    kind = "random-features"
    stored_values = StoredKeys("bandwidth")
    stored_arrays = StoredKeys("frequencies phases")

    @staticmethod
    def draw(width: int, count: int, bandwidth: float, seed: int) -> RandomFeatures:
        random = np.random.default_rng(seed)
        frequencies = random.standard_normal((width, count)) / bandwidth
        return RandomFeatures(frequencies, random.uniform(0, 2 * np.pi, count), bandwidth)

    @property
    def count(self) -> int:
        return len(self.phases)

    def features(self, earlier: Sequence[Feature]) -> list[Feature]:
        return [Feature(j, f"random[{j}]", "random features") for j in range(self.count)]

    def transform(self, x: FeatureBlock) -> FeatureBlock:
        waves = x.dot(self.frequencies)
        waves += self.phases
        np.cos(waves, out=waves)
        waves *= np.sqrt(2)
        return FeatureBlock.of(waves)


def median_bandwidth(sample: FeatureBlock) -> float:
    """The bandwidth σ at which the kernel equals 1/e at the median distance of distinct rows."""
    x = sample.to_dense()
    x -= x.mean(axis=0)
    norms = (x**2).sum(axis=1)
    squares = (norms[:, None] + norms - 2 * x @ x.T)[np.triu_indices(len(x), 1)]
    apart = squares[squares > 1e-12 * norms.max()]
    return (float(np.sqrt(np.median(apart))) if len(apart) else 1.0) / 2**0.5
