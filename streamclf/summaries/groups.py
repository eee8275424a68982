"""Moments kept apart by fold and by set of classes, so that they can be weighed and held out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.summaries.moments import Moments, common_frame
from streamclf.summaries.profile import ColumnProfile

Cell = tuple[int, int]  # a fold, and a group of classes


@dataclass(frozen=True)
class Grouping:
    numbers: int
    levels: int
    class_groups: Array  # (K,) the group of each class, counted from 0
    folds: int

    @property
    def groups(self) -> int:
        return int(self.class_groups.max()) + 1

    @property
    def nbytes(self) -> int:
        """The size of a summary in which every cell has rows, before any null indicators."""
        widths = self.numbers + np.bincount(self.class_groups).astype(np.float64)
        return int(8 * self.folds * (widths**2 + widths * self.levels + self.levels**2).sum())

    @property
    def peak_bytes(self) -> int:
        """What a task needs: a merge holds three summaries, and two more copies of one cell."""
        return 3 * self.nbytes + 2 * self.nbytes // (self.folds * self.groups)


@dataclass(frozen=True)
class GroupedMoments:
    cells: Mapping[Cell, Moments]
    low: Floats
    high: Floats

    def merge(self, other: GroupedMoments) -> GroupedMoments:
        cells = dict(self.cells)
        for cell, moments in other.cells.items():
            cells[cell] = cells[cell].merge(moments) if cell in cells else moments
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return GroupedMoments(dict(sorted(cells.items())), low, high)

    def profile(self) -> ColumnProfile:
        mean, nullable, classes = common_frame(list(self.cells.values()))
        p, levels = len(mean), len(next(iter(self.cells.values())).pairs)
        observed, squares = np.zeros(p), np.zeros(p)
        totals, offsets = np.zeros(len(classes)), np.zeros((len(classes), p))
        level_weights = np.zeros((levels, len(classes)))
        for cell in self.cells.values():
            moved = cell.moved(mean, cell.nullable, cell.classes)
            start = moved.class_start
            observed += moved.observed()
            squares += moved.dense.diagonal()[:p]
            totals[cell.classes] += moved.dense.diagonal()[start:]
            offsets[cell.classes] += moved.dense[start:, :p]
            level_weights[:, cell.classes] += moved.cross[:, start:]
        return ColumnProfile(
            totals, observed, mean, squares, self.low, self.high, nullable, offsets, level_weights
        )

    def renumbered(self, class_map: Array, level_map: Array, grouping: Grouping) -> GroupedMoments:
        """The same rows under the class and level numbers of a later, wider fit."""
        result = GroupedMoments({}, self.low, self.high)
        for (fold, _), old in self.cells.items():
            moments = old.renumbered(class_map, level_map, grouping.levels)
            cell = (fold, int(grouping.class_groups[moments.classes[0]]))
            result = result.merge(GroupedMoments({cell: moments}, self.low, self.high))
        return result
