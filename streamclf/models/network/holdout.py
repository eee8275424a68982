"""The rows that are held out to decide when to stop, and how well the classes are mixed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats
from streamclf.models.examples import Examples
from streamclf.models.holdout import Holdout

_PIECE_ROWS = 2048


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
