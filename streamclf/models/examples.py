"""A batch of training rows, as a model sees it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats, returnable, scramble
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
    def gather(batches: Iterable[Examples], rows: int, dtype: type = np.float64) -> Examples:
        """As `join`, for batches of that many rows in all, without holding them twice."""
        whole, end = None, 0
        for batch in batches:
            if whole is None:
                x = batch.x
                dense = returnable((rows, x.dense.shape[1]), dtype)
                codes: Array = np.empty((len(x.codes), rows), np.int32)
                weights = None if batch.w is None else np.empty(rows)
                y, keys = np.empty(rows, np.int32), np.empty(rows, np.uint64)
                whole = Examples(FeatureBlock(dense, codes, x.levels), y, weights, keys)
            span, end = slice(end, end + len(batch)), end + len(batch)
            whole.x.dense[span], whole.x.codes[:, span] = batch.x.dense, batch.x.codes
            whole.y[span], whole.keys[span] = batch.y, batch.keys
            if whole.w is not None:
                whole.w[span] = batch.w
        assert whole is not None
        assert end == rows
        return whole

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
