"""Moments kept apart by fold and by set of classes, so that they can be weighed and held out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.summaries.moments import Moments, MomentsBuilder, common_frame
from streamclf.summaries.profile import ColumnProfile
from streamclf.summaries.raw import RawBlock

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


class GroupedBuilder:
    """Deals each batch's rows to the builders of their cells."""

    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping
        self._builders: dict[Cell, MomentsBuilder] = {}
        self._low = self._high = np.full(grouping.numbers, np.nan)
        self._members = [np.flatnonzero(grouping.class_groups == g) for g in range(grouping.groups)]
        self._rank = np.zeros(len(grouping.class_groups), np.int32)
        for members in self._members:
            self._rank[members] = np.arange(len(members))

    def add(self, raw: RawBlock, y: Array, w: Floats | None, folds: Array | None) -> None:
        self._low, self._high = np.fmin(self._low, raw.low), np.fmax(self._high, raw.high)
        if folds is None and len(self._members) == 1:
            self._builder((0, 0)).add(raw.numbers, raw.nullable, raw.codes, y, w)
            return
        for cell, rows in self._deal(y, folds):
            # Gathering along the contiguous axis is several times faster through `take`.
            by_column = raw.numbers.flags.c_contiguous
            numbers = raw.numbers.take(rows, 1, mode="clip") if by_column else raw.numbers.T[rows].T
            codes, weights = raw.codes.take(rows, 1, mode="clip"), None if w is None else w[rows]
            self._builder(cell).add(numbers, raw.nullable, codes, self._rank[y[rows]], weights)

    def finish(self) -> GroupedMoments:
        cells = {cell: self._builders[cell].finish() for cell in sorted(self._builders)}
        return GroupedMoments(cells, self._low, self._high)

    def _deal(self, y: Array, folds: Array | None) -> Iterator[tuple[Cell, Array]]:
        groups = len(self._members)
        cells = self._grouping.class_groups[y] + (0 if folds is None else folds * groups)
        narrow = np.min_scalar_type(groups * self._grouping.folds)  # lets NumPy sort by radix
        order = np.argsort(cells.astype(narrow), kind="stable")
        counts = np.bincount(cells)
        ends = counts.cumsum()
        for cell in np.flatnonzero(counts).tolist():
            yield divmod(cell, groups), order[ends[cell] - counts[cell] : ends[cell]]

    def _builder(self, cell: Cell) -> MomentsBuilder:
        if cell not in self._builders:
            numbers, levels = self._grouping.numbers, self._grouping.levels
            self._builders[cell] = MomentsBuilder(numbers, levels, self._members[cell[1]])
        return self._builders[cell]
