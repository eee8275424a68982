"""Which rows are held out to decide when a fit stops."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.examples import Examples

_SALT = 0x4E
_SHARE = 0.1
_LEAST_ROWS = 500  # a tenth of fewer is too noisy to stop by
_LEAST_CLASS_ROWS = 20  # a rarer class needs all its rows for training
_ENOUGH_HELD_OUT = 30  # rows of a class
_WATCHED_ROWS = 50  # of a class that has too few held out


def too_rare(held_out_rows: Array) -> Array:
    """The classes with too few held-out rows for those rows' loss to show if they are learnt."""
    return np.asarray(held_out_rows < min(_ENOUGH_HELD_OUT, held_out_rows.mean() / 5))


@dataclass(frozen=True)
class Holdout:
    shares: Floats  # (K,) the chance that a row of each class is held out

    @staticmethod
    def plan(class_rows: Array, most_rows: int) -> Holdout:
        eligible = class_rows >= _LEAST_CLASS_ROWS
        rows = class_rows[eligible].sum()
        share = min(_SHARE, most_rows / rows) if rows >= _LEAST_ROWS else 0.0
        return Holdout(eligible * share)

    def watching_rare_classes(self, class_rows: Array) -> Holdout:
        """These rows, and some training rows of each class that has too few among them."""
        rare = too_rare(self.shares * class_rows)
        wider = (_WATCHED_ROWS / np.maximum(class_rows, 1)).clip(max=1)
        return Holdout(np.where(rare, wider, self.shares))

    def takes(self, batch: Examples) -> Array:
        return batch.draws(_SALT, by_group=True) < self.shares[batch.y]
