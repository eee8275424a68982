"""A batch of training rows, as a model sees it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, returnable, scramble
from streamclf.blocks.block import FeatureBlock

EXAMPLE_BYTES = 28  # what a row takes besides its features: its class, weight and two keys


@dataclass(frozen=True)
class Examples:
    x: FeatureBlock
    y: Array  # (n,) int32 class numbers
    w: Floats | None  # (n,) row weights, all above 0; None when all are 1
    keys: Array  # (n,) uint64, seeded and uniform
    group_keys: Array | None = None  # likewise, but the same throughout a `--group`

    def __len__(self) -> int:
        return len(self.y)

    def weights(self, kappa: Floats | None = None) -> Floats:
        """w, or w·κ(class)."""
        weights = np.ones(len(self)) if self.w is None else self.w
        return weights if kappa is None else weights * kappa[self.y]

    @property
    def fold_keys(self) -> Array:
        return self.keys if self.group_keys is None else self.group_keys

    def folds(self, count: int) -> Array:
        return folds_of(self.fold_keys, count)

    def draws(self, salt: int, by_group: bool = False) -> Floats:
        """A number in [0, 1) for each row, independent of its fold and of other salts."""
        return draws_of(self.fold_keys if by_group else self.keys, salt)

    @property
    def _by_row(self) -> list[Any]:
        return [self.y, self.w, self.keys, self.group_keys]

    def take(self, rows: Array | slice) -> Examples:
        taken: list[Any] = [None if array is None else array[rows] for array in self._by_row]
        return Examples(self.x.take(rows), *taken)

    @staticmethod
    def gather(batches: Iterable[Examples], rows: int, dtype: type = np.float64) -> Examples:
        """As `join`, for batches of that many rows in all, without holding them twice."""
        whole, end = None, 0
        for batch in batches:
            x = batch.x
            if whole is None:
                dense = returnable((rows, x.dense.shape[1]), dtype)
                codes: Array = np.empty((len(x.codes), rows), np.int32)
                rest: list[Any] = [
                    a if a is None else np.empty(rows, a.dtype) for a in batch._by_row
                ]
                whole = Examples(FeatureBlock.of(dense, codes, x.levels), *rest)
            span, end = slice(end, end + len(batch)), end + len(batch)
            whole.x.dense[span], whole.x.codes[:, span] = x.dense, x.codes
            for into, array in zip(whole._by_row, batch._by_row, strict=True):
                if into is not None:
                    into[span] = array
        assert whole is not None
        assert end == rows
        return whole

    @staticmethod
    def join(batches: Sequence[Examples]) -> Examples:
        columns = zip(*(batch._by_row for batch in batches), strict=True)
        rest: list[Any] = [None if each[0] is None else np.concatenate(each) for each in columns]
        return Examples(FeatureBlock.join([batch.x for batch in batches]), *rest)


def folds_of(keys: Array, count: int) -> Array:
    return ((keys >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).astype(np.int32)


def draws_of(keys: Array, salt: int) -> Floats:
    return (scramble(keys, salt) >> np.uint64(11)) * 2.0**-53
