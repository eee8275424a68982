"""Random Fourier features, whose mean product approaches the RBF kernel exp(-‖a - b‖² / 2σ²).

Rahimi and Recht, "Random Features for Large-Scale Kernel Machines", 2007.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats
from streamclf.features.block import FeatureBlock


@dataclass(frozen=True)
class RandomFeatures:
    """x ↦ √2·cos(Ωᵀx + b): of the size of a standardised number, so that λ means the same."""

    frequencies: Floats  # Ω, (d, N)
    phases: Floats  # b, (N,)
    bandwidth: float  # σ

    @staticmethod
    def draw(width: int, count: int, bandwidth: float, seed: int) -> RandomFeatures:
        random = np.random.default_rng(seed)
        frequencies = random.standard_normal((width, count)) / bandwidth
        return RandomFeatures(frequencies, random.uniform(0, 2 * np.pi, count), bandwidth)

    @property
    def count(self) -> int:
        return len(self.phases)

    def transform(self, x: FeatureBlock) -> FeatureBlock:
        waves = x.dot(self.frequencies)
        waves += self.phases
        np.cos(waves, out=waves)
        waves *= np.sqrt(2)
        return FeatureBlock.of(waves)
