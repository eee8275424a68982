"""Summaries of a model's scores on labelled rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats


@dataclass(frozen=True)
class ArraySums:
    """Arrays that add up over rows."""

    arrays: tuple[Floats, ...]

    def merge(self, other: ArraySums) -> ArraySums:
        return ArraySums(tuple(a + b for a, b in zip(self.arrays, other.arrays, strict=True)))


@dataclass(frozen=True)
class ScoredRows:
    scores: Floats  # (rows, classes)
    y: Array  # each row's true class number, or -1 if it has none
    weights: Floats
    keys: Array  # a hash of each row; a sample keeps the rows with the lowest keys

    @staticmethod
    def empty(classes: int) -> ScoredRows:
        none = np.zeros(0)
        return ScoredRows(np.zeros((0, classes)), none.astype(int), none, none.astype(np.uint64))

    @staticmethod
    def join(parts: Sequence[ScoredRows]) -> ScoredRows:
        return ScoredRows(
            *map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True))
        )

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array) -> ScoredRows:
        return ScoredRows(*(values[rows] for values in vars(self).values()))

    def labelled(self) -> ScoredRows:
        return self if self.y.min(initial=0) >= 0 else self.take(self.y >= 0)

    def class_rows(self) -> Array:
        return np.bincount(self.y, minlength=self.scores.shape[1])

    def class_totals(self) -> Floats:
        return np.bincount(self.y, self.weights, self.scores.shape[1]).astype(np.float64)


@dataclass(frozen=True)
class ScoreSample:
    """Each class's row count and total weight, and a uniform sample of up to `size` of its rows."""

    size: int
    class_rows: Array
    class_totals: Floats
    rows: ScoredRows

    @staticmethod
    def of(size: int, rows: ScoredRows) -> ScoreSample:
        return ScoreSample(size, rows.class_rows(), rows.class_totals(), _sampled(size, rows))

    def merge(self, other: ScoreSample) -> ScoreSample:
        return ScoreSample(
            self.size,
            self.class_rows + other.class_rows,
            self.class_totals + other.class_totals,
            _sampled(self.size, ScoredRows.join([self.rows, other.rows])),
        )

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == self.class_rows.sum()

    def reweighted_rows(self) -> ScoredRows:
        """The sampled rows, reweighted so that each class has its total weight in all rows."""
        rows = self.rows
        scale = self.class_totals[rows.y] / rows.class_totals()[rows.y]
        return ScoredRows(rows.scores, rows.y, rows.weights * scale, rows.keys)


def _sampled(size: int, rows: ScoredRows) -> ScoredRows:
    if not size:
        return ScoredRows.empty(rows.scores.shape[1])
    crowded = np.flatnonzero(rows.class_rows() > size)
    keep = np.ones(len(rows), bool)
    for k in crowded:
        members = np.flatnonzero(rows.y == k)
        keep[members[np.argpartition(rows.keys[members], size)[size:]]] = False
    return rows.take(np.flatnonzero(keep)) if len(crowded) else rows
