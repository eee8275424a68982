"""Hashed columns as numbers that a tree can split: how far their slots lean to each class.

A training row's own label would give it away, so its numbers come from the other folds' rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.sparse import Sparse
from streamclf.models.examples import Examples
from streamclf.models.training import Training

_FOLDS = 4
_UNIT = 256  # weights are counted in whole parts of the mean one, so that sums are exact
_PRIOR_ROWS = 2  # of each class, in every slot


@dataclass(frozen=True)
class SlotCounts:
    weights: Floats  # (slots, folds × K)

    def merge(self, other: SlotCounts) -> SlotCounts:
        return SlotCounts(self.weights + other.weights)


def count_slots(slots: int, classes: int, unit: float, batches: Iterator[Examples]) -> SlotCounts:
    sums = np.zeros((slots, _FOLDS * classes))
    for batch in batches:
        assert batch.x.sparse is not None
        cells, weights = batch.folds(_FOLDS) * classes + batch.y, np.ceil(batch.weights() / unit)
        batch.x.sparse.counted(slots).add_class_sums(cells, weights, _FOLDS * classes, sums)
    return SlotCounts(sums)


@dataclass(frozen=True)
class TargetStatistics:
    columns: int
    # (1 or 1 + folds, slots, 1 + outputs) float32, from all rows and then from all but each fold:
    # a slot's log count, and the log of its count in each class over what chance would give.
    table: Array

    @staticmethod
    def learn(training: Training, mean_weight: float) -> TargetStatistics:
        layout, facts = training.passes.encoder().layout, training.facts
        classes = len(facts.classes)
        shape = (1 + _FOLDS, layout.slots, 1 + (1 if classes == 2 else classes))
        what = f"Counting {layout.slots:,} slots for {classes:,} classes in {_FOLDS} folds"
        size, remedy = 8 * layout.slots * _FOLDS * classes, "Use fewer slots (--hash-bits)."
        training.job.require_memory(3 * size, what, remedy)
        count = partial(count_slots, layout.slots, classes, mean_weight / _UNIT)
        sums = training.passes.reduce(count, "Counting slots", size).weights
        training.job.hold(4 * int(np.prod(shape)), what, remedy)
        by_fold, table = sums.reshape(layout.slots, _FOLDS, classes), np.zeros(shape, np.float32)
        used = np.flatnonzero(sums.any(axis=1))
        shares = (facts.class_totals / facts.weight).astype(np.float32)
        for slots in np.array_split(used, 1 + len(used) * classes // 100_000):
            rows = by_fold[slots].transpose(1, 0, 2) / _UNIT
            rows = rows.sum(axis=0) - np.concatenate([np.zeros_like(rows[:1]), rows])
            seen = rows.sum(axis=2, keepdims=True)
            leaning = np.log((rows + _PRIOR_ROWS) / (seen * shares + _PRIOR_ROWS))
            table[:, slots, 1:] = np.diff(leaning) if classes == 2 else leaning
            seen[0] *= 1 - 1 / _FOLDS  # as the trees knew it
            table[:, slots, :1] = np.log1p(np.round(seen))
        return TargetStatistics(len(layout.sparse), table)

    @property
    def width(self) -> int:
        return self.columns * self.table.shape[2]

    def for_new_rows(self) -> TargetStatistics:
        return TargetStatistics(self.columns, self.table[:1].copy())

    def numbers(self, entries: Sparse, batch: Examples | None) -> Array:
        """(width, n): for each column, the sums over its entries. `batch` marks training rows."""
        from scipy.sparse import csr_array

        _, slots, each = self.table.shape
        rows, places = np.arange(len(entries)).repeat(entries.counts), entries.slots
        if batch is not None:
            places = places + slots * (1 + batch.folds(_FOLDS)[rows].astype(np.int64))
        shape = (self.columns * len(entries), len(self.table) * slots)
        cells = entries.origins.astype(np.int64) * len(entries) + rows
        picker = csr_array((entries.values.astype(np.float32), (cells, places)), shape)
        sums = picker @ self.table.reshape(-1, each)
        return sums.reshape(self.columns, -1, each).transpose(0, 2, 1).reshape(self.width, -1)
