"""The few sums over new rows that show whether their columns have moved."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.summaries.numbers import Centring
from streamclf.summaries.raw import RawBlock

NO_CODE = -2  # watches for a code that no row has


@dataclass(frozen=True)
class ColumnSums:
    """Sums of weights, over p numbers and C categories."""

    totals: Floats  # (2,) Σw and Σw²
    numbers: Floats  # (2, p) Σw·value where it is not null, and Σw where it is
    codes: Floats  # (2, C) Σw of the rows with each watched code
    reach: Floats  # (2, p) the greatest -value and value; -inf where there is none
    # Σw of sampled rows by decile and by level, as a `Watch` lays them out; or just a 0.
    cells: Floats = field(default_factory=lambda: np.zeros(1))

    @staticmethod
    def empty(numbers: int, categories: int) -> ColumnSums:
        reach = np.full((2, numbers), -np.inf)
        return ColumnSums(np.zeros(2), np.zeros((2, numbers)), np.zeros((2, categories)), reach)

    @staticmethod
    def of(raw: RawBlock, watched: Array, w: Floats | None = None) -> ColumnSums:
        """`watched` is (2, C): two codes of each category to look out for."""
        own = raw.numbers
        if w is None:
            numbers = np.array([own.totals, own.nulls])
        else:
            numbers = np.zeros((2, own.width))
            sums = w @ own.read(Centring(numbers[0], numbers[0], own.nullable))
            numbers[0], numbers[1, own.nullable] = sums[: own.width], sums[own.width :]
        codes = np.zeros(watched.shape)
        for kind, column in zip(*np.nonzero(watched != NO_CODE), strict=True):
            found = raw.codes[column] == int(watched[kind, column])
            codes[kind, column] = _weight(found, w)
        totals = np.array([len(raw)] * 2 if w is None else [w.sum(), w @ w], np.float64)
        return ColumnSums(totals, numbers, codes, np.fmax([-own.low, own.high], -np.inf))

    def merge(self, other: ColumnSums) -> ColumnSums:
        return ColumnSums(
            self.totals + other.totals,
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


def _weight(chosen: Array, w: Floats | None) -> float:
    return float(np.count_nonzero(chosen) if w is None else w[chosen].sum())
