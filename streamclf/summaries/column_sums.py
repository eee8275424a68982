"""The few sums over new rows that show whether their columns have moved."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.summaries.raw import RawBlock

NO_CODE = -2  # watches for a code that no row has


@dataclass(frozen=True)
class ColumnSums:
    """Sums of weights, over p numbers and C categories."""

    totals: Floats  # (2,) Σw and Σw²
    numbers: Floats  # (2, p) Σw·value where it is not null, and Σw where it is
    codes: Floats  # (2, C) Σw of the rows with each watched code

    @staticmethod
    def empty(numbers: int, categories: int) -> ColumnSums:
        return ColumnSums(np.zeros(2), np.zeros((2, numbers)), np.zeros((2, categories)))

    @staticmethod
    def of(raw: RawBlock, watched: Array, w: Floats | None = None) -> ColumnSums:
        """`watched` is (2, C): two codes of each category to look out for."""
        weights = np.ones(len(raw)) if w is None else w
        numbers = np.zeros((2, len(raw.numbers)))
        if w is None:
            numbers[0] = np.einsum("ij->i", raw.numbers, dtype=np.float64)
        else:
            numbers[0] = np.einsum("ij,j->i", raw.numbers, w)
        for column in raw.nullable:
            missing = np.isnan(raw.numbers[column])
            numbers[:, column] = np.where(missing, 0, raw.numbers[column]) @ weights, 0
            numbers[1, column] = weights[missing].sum()
        codes = np.zeros(watched.shape)
        for kind, column in zip(*np.nonzero(watched != NO_CODE), strict=True):
            found = raw.codes[column] == int(watched[kind, column])
            codes[kind, column] = np.count_nonzero(found) if w is None else w[found].sum()
        return ColumnSums(np.array([weights.sum(), weights @ weights]), numbers, codes)

    def merge(self, other: ColumnSums) -> ColumnSums:
        return ColumnSums(
            self.totals + other.totals, self.numbers + other.numbers, self.codes + other.codes
        )

    def to_json(self) -> Json:
        return {name: np.nan_to_num(sums).tolist() for name, sums in vars(self).items()}

    @staticmethod
    def from_json(stored: Json) -> ColumnSums:
        return ColumnSums(**{name: np.array(sums, np.float64) for name, sums in stored.items()})
