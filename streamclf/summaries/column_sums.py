"""The few sums over new rows that show whether their columns have moved."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.summaries.raw import RawBlock

NO_CODE = -2  # watches for a code that no row has
_RUN_ROWS = 8192


@dataclass(frozen=True)
class ColumnSums:
    """Sums of weights, over p numbers and C categories."""

    totals: Floats  # (2,) Σw and Σw²
    numbers: Floats  # (2, p) Σw·value where it is not null, and Σw where it is
    codes: Floats  # (2, C) Σw of the rows with each watched code
    reach: Floats  # (2, p) the greatest -value and value; -inf where there is none

    @staticmethod
    def empty(numbers: int, categories: int) -> ColumnSums:
        reach = np.full((2, numbers), -np.inf)
        return ColumnSums(np.zeros(2), np.zeros((2, numbers)), np.zeros((2, categories)), reach)

    @staticmethod
    def of(raw: RawBlock, watched: Array, w: Floats | None = None) -> ColumnSums:
        """`watched` is (2, C): two codes of each category to look out for."""
        numbers = np.zeros((2, len(raw.numbers)))
        numbers[0] = _plain_sums(raw) if w is None else np.einsum("ij,j->i", raw.numbers, w)
        for column in raw.nullable:
            missing = np.isnan(raw.numbers[column])
            present = raw.numbers[column, ~missing].astype(np.float64)
            numbers[0, column] = present.sum() if w is None else present @ w[~missing]
            numbers[1, column] = _weight(missing, w)
        codes = np.zeros(watched.shape)
        for kind, column in zip(*np.nonzero(watched != NO_CODE), strict=True):
            found = raw.codes[column] == int(watched[kind, column])
            codes[kind, column] = _weight(found, w)
        totals = np.array([len(raw)] * 2 if w is None else [w.sum(), w @ w], np.float64)
        return ColumnSums(totals, numbers, codes, np.fmax([-raw.low, raw.high], -np.inf))

    def merge(self, other: ColumnSums) -> ColumnSums:
        return ColumnSums(
            self.totals + other.totals,
            self.numbers + other.numbers,
            self.codes + other.codes,
            np.maximum(self.reach, other.reach),
        )

    def to_json(self) -> Json:
        return {name: np.nan_to_num(sums).tolist() for name, sums in vars(self).items()}

    @staticmethod
    def from_json(stored: Json) -> ColumnSums:
        return ColumnSums(**{name: np.array(sums, np.float64) for name, sums in stored.items()})


def _weight(chosen: Array, w: Floats | None) -> float:
    return float(np.count_nonzero(chosen) if w is None else w[chosen].sum())


def _plain_sums(raw: RawBlock) -> Floats:
    """Adding in float32 is several times faster, and enough for a short run that lies near 0."""
    if raw.numbers.dtype != np.float32:
        return np.einsum("ij->i", raw.numbers, dtype=np.float64)
    sums = np.zeros(len(raw.numbers))
    with np.errstate(invalid="ignore"):
        for start in range(0, len(raw), _RUN_ROWS):
            sums += np.einsum("ij->i", raw.numbers[:, start : start + _RUN_ROWS])
    far = (np.abs(raw.low) > raw.high - raw.low) | ~np.isfinite(sums)
    far[raw.nullable] = False  # the caller sums those again
    sums[far] = np.einsum("ij->i", raw.numbers[far], dtype=np.float64)
    return sums
