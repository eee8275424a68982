"""A uniform sample of the training rows, the same however they are cut into shards."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.models.examples import Examples
from streamclf.models.training import Passes

_SALT = 0x5A


@dataclass(frozen=True)
class RowSample:
    """The `size` rows with the least draws."""

    size: int
    rows: Examples | None = None

    def merge(self, other: RowSample) -> RowSample:
        present = [sample.rows for sample in (self, other) if sample.rows is not None]
        return _least(self.size, present)


def _least(size: int, batches: list[Examples]) -> RowSample:
    if not batches:
        return RowSample(size)
    rows = Examples.join(batches)
    chosen = np.argsort(rows.draws(_SALT), kind="stable")[:size]
    return RowSample(size, rows.take(np.sort(chosen)))


def _sample(size: int, share: float, batches: Iterator[Examples]) -> RowSample:
    kept: list[Examples] = []
    for batch in batches:
        kept.append(batch.take(np.flatnonzero(batch.draws(_SALT) < share)))
        if sum(map(len, kept)) > 2 * size and (rows := _least(size, kept).rows) is not None:
            kept = [rows]
    return _least(size, kept)


def draw_sample(passes: Passes, rows: int, size: int) -> Examples:
    """At most `size` of the `rows`, in one pass."""
    share = (1.2 * size + 100) / rows
    sample = passes.reduce(partial(_sample, size, share), "Sampling")
    assert sample.rows is not None
    return sample.rows
