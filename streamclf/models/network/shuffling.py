"""The shuffle buffer: which runs of rows fill it, and the mini-batches that it gives."""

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


def narrow(x: FeatureBlock) -> FeatureBlock:
    """x in float32, with each row in one piece."""
    with np.errstate(over="ignore"):  # an infinity shows as divergence
        return x.with_dense(np.ascontiguousarray(x.dense, np.float32))


def runs_in_a_buffer(sortedness: float, held: bool) -> int:
    """Reading a run from the middle of a shard is wasteful, so only sorted files get many."""
    wanted = math.ceil(16 * math.sqrt(max(sortedness, 0)))
    return int(np.clip(max(wanted, _RUNS_IN_MEMORY * held), *_RUNS))


def deal(runs: int, buffers: int, random: np.random.Generator) -> list[list[int]]:
    """Each buffer gets one of every `buffers` neighbouring runs, so it spans all the data."""
    strata = -(-runs // buffers)
    table = random.permuted(np.arange(strata * buffers).reshape(strata, buffers), axis=1)
    return [column[column < runs].tolist() for column in table.T]


def mini_batches(
    streams: Sequence[Stream], rows: int, holdout: Holdout, size: int, seed: Sequence[int]
) -> Iterator[Examples]:
    """The streams' rows, but for those held out, in random order and in batches of even size."""
    # One stream is open at a time, since each holds a reader's pages.
    buffer = Examples.gather((batch for stream in streams for batch in stream()), rows, np.float32)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(~holdout.takes(buffer)))
    if len(order):
        yield from map(buffer.take, np.array_split(order, -(-len(order) // size)))
