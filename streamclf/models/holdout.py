"""Which rows are held out to decide when a fit stops."""

from __future__ import annotations

from dataclasses import dataclass

from streamclf.arrays import Array, Floats
from streamclf.models.examples import Examples

_SALT = 0x4E
_SHARE = 0.1
_LEAST_ROWS = 500  # a tenth of fewer is too noisy to stop by
_LEAST_CLASS_ROWS = 20  # a rarer class needs all its rows for training


@dataclass(frozen=True)
class Holdout:
    shares: Floats  # (K,) the chance that a row of each class is held out

    @staticmethod
    def plan(class_rows: Array, most_rows: int) -> Holdout:
        eligible = class_rows >= _LEAST_CLASS_ROWS
        rows = class_rows[eligible].sum()
        share = min(_SHARE, most_rows / rows) if rows >= _LEAST_ROWS else 0.0
        return Holdout(eligible * share)

    def takes(self, batch: Examples) -> Array:
        return batch.draws(_SALT, by_group=True) < self.shares[batch.y]
