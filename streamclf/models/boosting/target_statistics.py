"""Hashed columns and ids as numbers that a tree can split: how their values lean to each class.

A training row's own label would give it away, so its numbers come from the other folds' rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Array
from streamclf.blocks.block import FeatureBlock
from streamclf.blocks.sparse import Sparse
from streamclf.models.examples import Examples
from streamclf.models.training import Training
from streamclf.summaries.scores import ArraySums

_FOLDS = 4
_UNIT = 256  # weights are counted in whole parts of the mean one, so that sums are exact
_PRIOR_ROWS = 2  # of each class, in every slot


def _count(
    entries_of: Callable[[FeatureBlock], Sparse],
    shape: tuple[int, int],
    unit: float,
    batches: Iterator[Examples],
) -> ArraySums:
    """The weight in each slot, by fold and class."""
    slots, classes = shape
    sums = np.zeros((slots, _FOLDS * classes))
    for batch in batches:
        cells, weights = batch.folds(_FOLDS) * classes + batch.y, np.ceil(batch.weights() / unit)
        entries_of(batch.x).counted(slots).add_class_sums(cells, weights, _FOLDS * classes, sums)
    return ArraySums((sums,))


@dataclass(frozen=True)
class TargetStatistics:
    columns: int
    # (1 or 1 + folds, slots, 1 + outputs) float32, from all rows and then from all but each fold:
    # a slot's log count, and the log of its count in each class over what chance would give.
    table: Array

    @staticmethod
    def learn(
        training: Training, entries_of: Callable[[FeatureBlock], Sparse], columns: int, width: int
    ) -> TargetStatistics:
        """`entries_of` gives a batch's entries for those columns, in that many slots."""
        facts = training.facts
        classes = len(facts.classes)
        shape = (1 + _FOLDS, width, 1 + (1 if classes == 2 else classes))
        what = f"Counting {width:,} slots for {classes:,} classes in {_FOLDS} folds"
        size, remedy = 8 * width * _FOLDS * classes, "Use fewer slots (--hash-bits)."
        training.job.require_memory(3 * size, what, remedy)
        count = partial(
            _count, entries_of, (width, classes), rounded(facts.weight / facts.rows) / _UNIT
        )
        sums = training.passes.reduce(count, "Counting slots", size).arrays[0]
        training.job.hold(4 * int(np.prod(shape)), what, remedy)
        by_fold, table = sums.reshape(width, _FOLDS, classes), np.zeros(shape, np.float32)
        used = np.flatnonzero(sums.any(axis=1))
        shares = (facts.class_totals / facts.weight).astype(np.float32)
        for slots in np.array_split(used, 1 + len(used) * classes // 100_000):
            rows = by_fold[slots].transpose(1, 0, 2) / _UNIT
            rows = rows.sum(axis=0) - np.concatenate([np.zeros_like(rows[:1]), rows])
            seen = rows.sum(axis=2, keepdims=True)
            leaning = np.log((rows + _PRIOR_ROWS) / (seen * shares + _PRIOR_ROWS))
            table[:, slots, 1:] = np.diff(leaning) if classes == 2 else leaning
            seen[0] *= 1 - 1 / _FOLDS  # scaled to the counts that the trees saw in training
            table[:, slots, :1] = np.log1p(np.round(seen))
        return TargetStatistics(columns, table)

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


def rounded(weight: float) -> float:
    """The weight to six digits, so that the order of summing cannot change the trees."""
    return float(f"{weight:.6g}")
