"""The shuffle buffer: which runs of rows fill it, and the mini-batches that it gives."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streamclf.blocks.block import FeatureBlock
from streamclf.models.examples import Examples
from streamclf.models.holdout import Holdout
from streamclf.models.training import Stream

_RUNS_IN_MEMORY = 16
_RUNS = (2, 256)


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
