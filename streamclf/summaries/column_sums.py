"""The few sums over new rows that show whether their columns have moved."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.raw import RawBlock

NO_CODE = -2  # watches for a code that no row has


@dataclass(frozen=True)
class ColumnSums:
    """Over p numbers and C categories. Every row counts alike, as `predict` has no weights."""

    rows: Floats  # (1,)
    numbers: Floats  # (2, p) the sum of the values, and the count of nulls
    codes: Floats  # (2, C) the rows with each watched code
    reach: Floats  # (2, p) the greatest -value and value; -inf where there is none
    # Sampled rows by decile, level and slot, as a `Watch` lays them out; or just a 0.
    cells: Floats = field(default_factory=lambda: np.zeros(1))

    @staticmethod
    def empty(numbers: int, categories: int) -> ColumnSums:
        reach = np.full((2, numbers), -np.inf)
        return ColumnSums(np.zeros(1), np.zeros((2, numbers)), np.zeros((2, categories)), reach)

    @staticmethod
    def of(raw: RawBlock, watched: Array) -> ColumnSums:
        """`watched` is (2, C): two codes of each category to look out for."""
        own = raw.numbers
        rows, numbers = np.array([len(raw)], np.float64), np.array([own.totals, own.nulls])
        codes = np.zeros(watched.shape)
        for kind, column in zip(*np.nonzero(watched != NO_CODE), strict=True):
            found = raw.codes[column] == int(watched[kind, column])
            codes[kind, column] = np.count_nonzero(found)
        return ColumnSums(rows, numbers, codes, np.fmax([-own.low, own.high], -np.inf))

    def merge(self, other: ColumnSums) -> ColumnSums:
        return ColumnSums(
            self.rows + other.rows,
            self.numbers + other.numbers,
            self.codes + other.codes,
            np.maximum(self.reach, other.reach),
            self.cells + other.cells,
        )

    def to_json(self) -> Json:
        return {name: np.nan_to_num(sums).tolist() for name, sums in vars(self).items()}

    @staticmethod
    def from_json(stored: Json) -> ColumnSums:
        return ColumnSums(**{name: np.array(sums, np.float64) for name, sums in stored.items()})
