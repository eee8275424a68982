"""The network's rows: those held out to decide when to stop, and the shuffling of the rest.

A shuffle buffer is filled from runs of consecutive rows. The more the data is sorted by class, the
more and shorter the runs that a buffer takes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats
from streamclf.blocks.block import FeatureBlock
from streamclf.models.examples import Examples
from streamclf.models.holdout import Holdout
from streamclf.models.training import Stream

_RUNS_IN_MEMORY = 16
_RUNS = (2, 256)
_PIECE_ROWS = 2048


@dataclass(frozen=True)
class HoldoutRows:
    """The held-out rows of some shards, and a measure of how far those are sorted by class."""

    held_out: list[Examples]
    # This sums, over pieces of rows, the χ² of their class counts beyond what chance would give.
    # Divided by the rows, it is about 0 if the classes are mixed and K - 1 if they are sorted.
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


def narrow(x: FeatureBlock) -> FeatureBlock:
    """x in float32, with each row in one piece."""
    with np.errstate(over="ignore"):  # an infinity shows as divergence
        return x.with_dense(np.ascontiguousarray(x.dense, np.float32))


def runs_in_a_buffer(sortedness: float, held: bool) -> int:
    """The runs in a buffer. Short runs are slow to read, so only sorted or held rows get many."""
    wanted = math.ceil(16 * math.sqrt(max(sortedness, 0)))
    return int(np.clip(max(wanted, _RUNS_IN_MEMORY * held), *_RUNS))


def deal(runs: int, buffers: int, random: np.random.Generator) -> list[list[int]]:
    """Assign runs to buffers at random, so that each buffer has runs from all over the data."""
    strata = -(-runs // buffers)
    table = random.permuted(np.arange(strata * buffers).reshape(strata, buffers), axis=1)
    return [column[column < runs].tolist() for column in table.T]


def mini_batches(
    streams: Sequence[Stream], rows: int, holdout: Holdout, size: int, seed: Sequence[int]
) -> Iterator[Examples]:
    """The streams' rows that are not held out, shuffled, in batches of even size."""
    # One stream is open at a time, since each holds a reader's pages.
    buffer = Examples.gather((batch for stream in streams for batch in stream()), rows, np.float32)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(~holdout.takes(buffer)))
    if len(order):
        yield from map(buffer.take, np.array_split(order, -(-len(order) // size)))
