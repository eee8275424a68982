"""A batch of training rows, as a model sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats, scramble
from streamclf.features.block import FeatureBlock


@dataclass(frozen=True)
class Examples:
    x: FeatureBlock
    y: Array  # (n,) int32 class numbers
    w: Floats | None  # (n,) row weights, all above 0; None when all are 1
    keys: Array  # (n,) uint64, seeded and uniform: one for each row, or for each `--group`

    def __len__(self) -> int:
        return len(self.y)

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + len(self) * (12 if self.w is None else 20)

    def weights(self, kappa: Floats | None = None) -> Floats:
        """w, or w·κ(class)."""
        weights = np.ones(len(self)) if self.w is None else self.w
        return weights if kappa is None else weights * kappa[self.y]

    def folds(self, count: int) -> Array:
        return folds_of(self.keys, count)

    def draws(self, salt: int) -> Floats:
        """A number in [0, 1) for each row, independent of its fold and of other salts."""
        return (scramble(self.keys, salt) >> np.uint64(11)) * 2.0**-53

    def take(self, rows: Array | slice) -> Examples:
        weights = None if self.w is None else self.w[rows]
        return Examples(self.x.take(rows), self.y[rows], weights, self.keys[rows])

    @staticmethod
    def join(batches: Sequence[Examples]) -> Examples:
        weighted = any(batch.w is not None for batch in batches)
        return Examples(
            FeatureBlock.join([batch.x for batch in batches]),
            np.concatenate([batch.y for batch in batches]),
            np.concatenate([batch.weights() for batch in batches]) if weighted else None,
            np.concatenate([batch.keys for batch in batches]),
        )


def folds_of(keys: Array, count: int) -> Array:
    return ((keys >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).astype(np.int32)
