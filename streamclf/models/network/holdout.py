"""The rows that are held out to decide when to stop, and how well the classes are mixed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.examples import Examples

_SALT = 0x4E
_SHARE = 0.1
_LEAST_ROWS = 500  # a tenth of fewer is too noisy to stop by
_LEAST_CLASS_ROWS = 20  # a rarer class needs all its rows for training
_MOST_ROWS = 50_000
_PIECE_ROWS = 2048


@dataclass(frozen=True)
class Holdout:
    shares: Floats  # (K,) the chance that a row of each class is held out

    @staticmethod
    def plan(class_rows: Array, most_rows: int) -> Holdout:
        eligible = class_rows >= _LEAST_CLASS_ROWS
        rows = class_rows[eligible].sum()
        share = min(_SHARE, min(most_rows, _MOST_ROWS) / rows) if rows >= _LEAST_ROWS else 0.0
        return Holdout(eligible * share)

    def takes(self, batch: Examples) -> Array:
        return batch.draws(_SALT, by_group=True) < self.shares[batch.y]


@dataclass(frozen=True)
class HoldoutRows:
    held_out: list[Examples]
    # Σ over pieces of χ² between their classes and all the rows', less what chance would give.
    # For each row that is about 0 if the classes are mixed, and K - 1 if they are sorted.
    sortedness: float

    def merge(self, other: HoldoutRows) -> HoldoutRows:
        return HoldoutRows(self.held_out + other.held_out, self.sortedness + other.sortedness)

    def finish(self) -> tuple[Examples | None, float]:
        return Examples.join(self.held_out) if self.held_out else None, self.sortedness


def collect_holdout(
    holdout: Holdout, class_shares: Floats, batches: Iterator[Examples]
) -> HoldoutRows:
    held_out, sortedness = [], 0.0
    for batch in batches:
        if len(rows := np.flatnonzero(holdout.takes(batch))):
            held_out.append(batch.take(rows))
        for piece in np.array_split(batch.y, -(-len(batch) // _PIECE_ROWS)):
            expected = len(piece) * class_shares
            gaps = np.bincount(piece, minlength=len(expected)) - expected
            sortedness += float((gaps**2 / expected).sum()) - (len(expected) - 1)
    return HoldoutRows([Examples.join(held_out)] if held_out else [], sortedness)
