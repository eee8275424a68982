"""Summaries of each column on its own: sums, means and variances, but no products of columns."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.numbers import Centring
from streamclf.blocks.raw import RawBlock, class_sums, level_class_weights, ratio
from streamclf.blocks.sparse import Sparse

_ROUNDING = 1e-12  # a column is constant if its deviation is under this share of its mean
NO_CODE = -2  # a code that no row has, for when there is nothing to count


@dataclass(frozen=True)
class ColumnProfile:
    """Statistics of each raw column in training: p numbers, L levels and K classes.

    Sums use the row weights w, and never the class weights.
    """

    class_totals: Floats  # (K,) Σ w in each class
    observed: Floats  # (p,) weight of the rows where the number is not null
    mean: Floats  # (p,) mean of the values that are not null; 0 if all are null
    squares: Floats  # (p,) Σ w (value - mean)² over the values that are not null
    low: Floats  # (p,) the minimum; NaN if all values are null
    high: Floats
    nullable: Array  # the indices of the numbers that have a null
    class_offsets: Floats  # (K, p) Σ w (value - mean) in each class
    level_weights: Floats  # (L, K) Σ w of the rows that have each level and class

    @property
    def total(self) -> float:
        return float(self.class_totals.sum())

    @property
    def constant(self) -> Array:
        return ~(self.low < self.high)

    @property
    def deviation(self) -> Floats:
        """The population standard deviation, after nulls are replaced by the mean."""
        return np.where(self.constant, 0.0, np.sqrt(np.maximum(self.squares, 0) / self.total))


@dataclass(frozen=True)
class ColumnMoments:
    """Each column's moments by class, weighted by w, over the values that are not null."""

    class_totals: Floats  # (K,)
    observed: Floats  # (K, p) weight of the rows where the number is not null
    # The mean is held as origin + offset, so that a large mean such as 1e9 loses no precision.
    origin: Floats  # (p,)
    offset: Floats  # (K, p)
    squares: Floats  # (K, p) Σ w (value - class mean)²
    low: Floats  # (p,)
    high: Floats
    nullable: Array
    level_weights: Floats  # (L, K)
    # Σ w·value in each slot, or no rows if not requested. The first K columns split the sum by
    # class. The others split it by the hashed or sparse input column, leaving out the first input.
    slot_sums: Floats

    @staticmethod
    def empty(numbers: int, levels: int, classes: int) -> ColumnMoments:
        zeros, unknown = np.zeros((classes, numbers)), np.full(numbers, np.nan)
        return ColumnMoments(
            *(np.zeros(classes), zeros, np.zeros(numbers), zeros, zeros, unknown, unknown),
            nullable=np.zeros(0, np.int64),
            level_weights=np.zeros((levels, classes)),
            slot_sums=np.zeros((0, classes)),
        )

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")  # models that use `squares` check for overflow
    def of(raw: RawBlock, y: Array, w: Floats | None, levels: int, classes: int) -> ColumnMoments:
        totals = np.bincount(y, w, classes).astype(np.float64)
        numbers, origin = raw.numbers, np.zeros(raw.numbers.width)
        means = ratio(numbers.totals, numbers.rows - numbers.nulls)
        np.copyto(origin, means.clip(numbers.low, numbers.high), where=numbers.nulls < numbers.rows)
        read = numbers.read(Centring(origin, np.zeros_like(origin), numbers.nullable)).T
        centred, missing = read[: len(origin)], read[len(origin) :]
        observed = np.repeat(totals[:, None], len(origin), axis=1)
        observed[:, numbers.nullable] = class_sums(1.0 - missing, y, w, classes)
        sums = class_sums(centred, y, w, classes)
        offset = ratio(sums, observed)
        squares = class_sums(np.square(centred, out=centred), y, w, classes) - sums * offset
        return ColumnMoments(
            *(totals, observed, origin, offset, np.maximum(squares, 0), numbers.low, numbers.high),
            nullable=numbers.nullable,
            level_weights=level_class_weights(raw.codes, y, w, levels, classes),
            slot_sums=np.zeros((0, classes)),
        )

    @property
    def mean(self) -> Floats:
        """The (K, p) class means. An entry is meaningless if its class has only nulls."""
        return self.origin + self.offset

    def sums_by_input(self) -> Floats:
        """(slots, sparse columns) Σ w·value in each slot, by the column that made the entry."""
        by_class, others = np.split(self.slot_sums, [len(self.class_totals)], axis=1)
        return np.column_stack([by_class.sum(axis=1) - others.sum(axis=1), others])

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: ColumnMoments) -> ColumnMoments:
        origin = np.where(np.isnan(self.low), other.origin, self.origin)
        mine = self.offset + (self.origin - origin)
        theirs = other.offset + (other.origin - origin)
        observed = self.observed + other.observed
        share = ratio(other.observed, observed)
        between = (theirs - mine) ** 2 * (self.observed * share)
        return ColumnMoments(
            class_totals=self.class_totals + other.class_totals,
            observed=observed,
            origin=origin,
            offset=np.where(self.observed > 0, mine + (theirs - mine) * share, theirs),
            squares=self.squares + other.squares + between,
            low=np.fmin(self.low, other.low),
            high=np.fmax(self.high, other.high),
            nullable=np.union1d(self.nullable, other.nullable),
            level_weights=self.level_weights + other.level_weights,
            slot_sums=self.slot_sums + other.slot_sums,
        )

    @np.errstate(over="ignore", invalid="ignore")
    def profile(self) -> ColumnProfile:
        observed = self.observed.sum(axis=0)
        shift = ratio((self.observed * self.offset).sum(axis=0), observed)
        gaps = self.offset - shift
        return ColumnProfile(
            class_totals=self.class_totals,
            observed=observed,
            mean=self.origin + shift,
            squares=(self.squares + self.observed * gaps**2).sum(axis=0),
            low=self.low,
            high=self.high,
            nullable=self.nullable,
            class_offsets=self.observed * gaps,
            level_weights=self.level_weights,
        )

    def renumbered(
        self, class_map: Array, classes: int, level_map: Array, levels: int
    ) -> ColumnMoments:
        """The same rows, where old class k is `class_map[k]` and old level l is `level_map[l]`."""

        def spread(by_class: Floats) -> Floats:
            wider = np.zeros((classes, *by_class.shape[1:]))
            wider[class_map] = by_class
            return wider

        by_class, by_origin = np.split(self.slot_sums, [len(class_map)], axis=1)
        level_weights = np.zeros((levels, classes))
        level_weights[np.ix_(level_map, class_map)] = self.level_weights
        return ColumnMoments(
            *(spread(self.class_totals), spread(self.observed), self.origin),
            *(spread(self.offset), spread(self.squares), self.low, self.high),
            nullable=self.nullable,
            level_weights=level_weights,
            slot_sums=np.ascontiguousarray(np.hstack([spread(by_class.T).T, by_origin])),
        )


@dataclass(frozen=True)
class SlotMoments:
    """The mean and variance of each column of a sparse matrix, with its zeros counted."""

    total: float  # Σ w
    mean: Floats
    squares: Floats  # Σ w (value - mean)²

    @staticmethod
    def empty(width: int) -> SlotMoments:
        return SlotMoments(0.0, np.zeros(width), np.zeros(width))

    @staticmethod
    def of(x: Sparse, w: Floats | None) -> SlotMoments:
        """The moments of a block in which no row has two entries in one slot."""
        w = np.ones(len(x)) if w is None else w
        total, weights = float(w.sum()), w.repeat(x.counts)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.bincount(x.slots, weights * x.values, x.width) / total
            of_entries = np.bincount(x.slots, weights * (x.values - mean[x.slots]) ** 2, x.width)
            has_zeros = np.bincount(x.slots, minlength=x.width) < len(x)
            zeros = (total - np.bincount(x.slots, weights, x.width)).clip(0) * has_zeros
            return SlotMoments(total, mean, of_entries + zeros * mean**2)

    def merge(self, other: SlotMoments) -> SlotMoments:
        if not (self.total and other.total):
            return self if self.total else other
        total, gap = self.total + other.total, other.mean - self.mean
        share = other.total / total
        with np.errstate(over="ignore", invalid="ignore"):
            squares = self.squares + other.squares + gap**2 * (self.total * share)
        return SlotMoments(total, self.mean + gap * share, squares)

    @property
    def deviations(self) -> Floats:
        deviations = np.sqrt(self.squares / (self.total or 1))
        return np.where(deviations <= _ROUNDING * np.abs(self.mean), 0, deviations)


@dataclass(frozen=True)
class ColumnSums:
    """Unweighted statistics of scored rows, for measuring drift: p numbers and C categories."""

    rows: Floats  # (1,)
    numbers: Floats  # (2, p) the sum of the values, and the count of nulls
    codes: Floats  # (2, C) the count of rows with an unseen value, and with a null
    reach: Floats  # (2, p) the negated minimum, and the maximum; -inf if all are null
    # The histograms of sampled rows, flattened by `DriftMonitor.sums`; a single 0 if none.
    cells: Floats = field(default_factory=lambda: np.zeros(1))

    @staticmethod
    def empty(numbers: int, categories: int) -> ColumnSums:
        reach = np.full((2, numbers), -np.inf)
        return ColumnSums(np.zeros(1), np.zeros((2, numbers)), np.zeros((2, categories)), reach)

    @staticmethod
    def of(raw: RawBlock, counted_codes: Array) -> ColumnSums:
        """`counted_codes` is (2, C): each category's code for an unseen value, and for a null."""
        own = raw.numbers
        rows, numbers = np.array([len(raw)], np.float64), np.array([own.totals, own.nulls])
        codes = np.zeros(counted_codes.shape)
        for kind, column in zip(*np.nonzero(counted_codes != NO_CODE), strict=True):
            found = raw.codes[column] == int(counted_codes[kind, column])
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
