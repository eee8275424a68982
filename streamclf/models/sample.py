"""Seeded subsets of the training rows: a uniform sample, and the rows held out to stop a fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.examples import Examples
from streamclf.models.training import Passes

_SAMPLE_SALT = 0x5A
_HOLDOUT_SALT = 0x4E
_HOLDOUT_SHARE = 0.1
_LEAST_ROWS = 500  # with fewer rows, a held-out tenth is too noisy for early stopping
_LEAST_CLASS_ROWS = 20  # a rarer class needs all its rows for training
_ENOUGH_HELD_OUT = 30  # this many held-out rows are enough to measure a class's loss
_WATCHED_ROWS = 50  # training rows that are also measured, for a class with too few held out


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
    chosen = np.argsort(rows.draws(_SAMPLE_SALT), kind="stable")[:size]
    return RowSample(size, rows.take(np.sort(chosen)))


def _sample(size: int, share: float, batches: Iterator[Examples]) -> RowSample:
    kept: list[Examples] = []
    for batch in batches:
        kept.append(batch.take(np.flatnonzero(batch.draws(_SAMPLE_SALT) < share)))
        if sum(map(len, kept)) > 2 * size and (rows := _least(size, kept).rows) is not None:
            kept = [rows]
    return _least(size, kept)


def draw_sample(passes: Passes, rows: int, size: int) -> Examples:
    """At most `size` of the `rows`, in one pass."""
    share = (1.2 * size + 100) / rows
    sample = passes.reduce(partial(_sample, size, share), "Sampling")
    assert sample.rows is not None
    return sample.rows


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
        share = min(_HOLDOUT_SHARE, most_rows / rows) if rows >= _LEAST_ROWS else 0.0
        return Holdout(eligible * share)

    def watching_rare_classes(self, class_rows: Array) -> Holdout:
        """These rows, and some training rows of each class that has too few among them."""
        rare = too_rare(self.shares * class_rows)
        wider = (_WATCHED_ROWS / np.maximum(class_rows, 1)).clip(max=1)
        return Holdout(np.where(rare, wider, self.shares))

    def takes(self, batch: Examples) -> Array:
        return batch.draws(_HOLDOUT_SALT, by_group=True) < self.shares[batch.y]
