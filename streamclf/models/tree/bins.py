"""The bins that a tree splits between: a number's distinct values or quantiles, or levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import FeatureBlock
from streamclf.compiling import kernel
from streamclf.errors import DataError
from streamclf.expressions.widths import safe_thresholds
from streamclf.models.examples import Examples
from streamclf.models.training import Training
from streamclf.models.tree.columns import TreeFeatures
from streamclf.models.tree.cuts import choose_cuts

_SAMPLE_VALUES = 1 << 20
_SAMPLE_ROWS = (2048, 32768)
_SALT = 0x7B
BINS = 256
TABLE_SIZE = 1024  # a feature's hash table of distinct values is at most a quarter full


@kernel
def note_distinct(values: Floats, tables: Floats, counts: Array) -> None:
    """Add (features, n) values to each feature's hash table, until it has more than BINS."""
    for feature in range(values.shape[0]):
        table = tables[feature]  # NaN marks an empty place
        for row in range(values.shape[1]):
            if counts[feature] > BINS:
                break
            value = values[feature, row] + 0.0  # -0 becomes 0
            if np.isnan(value):
                continue
            bits = np.float64(value).view(np.uint64)
            mixed = (bits ^ (bits >> np.uint64(40))) * np.uint64(0x9E3779B97F4A7C15)
            place = np.int64(mixed >> np.uint64(54))
            while table[place] != value:
                if np.isnan(table[place]):
                    table[place] = value
                    counts[feature] += 1
                else:
                    place = (place + 1) % TABLE_SIZE


@kernel
def find_bins(values: Floats, tops: Floats, null_bins: Array, out: Array) -> None:
    """Each value's first bin whose top is not below it. `tops` is (features, BINS)."""
    for feature in range(values.shape[0]):
        top = tops[feature]
        for row in range(values.shape[1]):
            value, found = values[feature, row], np.uint64(0)
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                found += np.uint64(step) * np.uint64(top[found + np.uint64(step - 1)] < value)
            out[feature, row] = null_bins[feature] if np.isnan(value) else np.int64(found)


@kernel
def add_histograms(
    bins: Array, starts: Array, rows: Array, y: Array, w: Floats, histogram: Floats
) -> None:
    """Add those rows, whose classes and weights are y and w, to a node's histogram."""
    last = histogram.shape[1] - 1
    for feature in range(bins.shape[0]):
        column, cells = bins[feature], histogram[starts[feature] :]
        for index in range(len(rows)):
            cell = column[np.uint64(rows[index])]
            cells[cell, np.uint64(y[index])] += w[index]
            cells[cell, last] += 1


@dataclass(frozen=True)
class ValueSample:
    """A summary of each number's values, from which its bins are chosen."""

    distinct: list[Floats]  # each number's least values, cut off where there are more than BINS
    sample: Floats  # (numbers, rows)
    extremes: Floats  # (numbers, 2) the least value and the greatest

    def merge(self, other: ValueSample) -> ValueSample:
        pairs = zip(self.distinct, other.distinct, strict=True)
        distinct = [np.union1d(mine, theirs)[: BINS + 1] for mine, theirs in pairs]
        sample = np.concatenate([self.sample, other.sample], axis=1)
        return ValueSample(distinct, sample, _extremes(np.hstack([self.extremes, other.extremes])))


def _extremes(values: Floats) -> Floats:
    return np.column_stack([f.reduce(values, axis=1, initial=np.nan) for f in (np.fmin, np.fmax)])


def sample_values(columns: TreeFeatures, share: float, batches: Iterator[Examples]) -> ValueSample:
    tables = np.full((columns.numbers, TABLE_SIZE), np.nan)
    counts = np.zeros(columns.numbers, np.int64)
    sample, extremes = [np.empty((columns.numbers, 0))], np.full((columns.numbers, 2), np.nan)
    for batch in batches:
        values = columns.numbers_of(batch.x)
        note_distinct(values, tables, counts)
        extremes = _extremes(np.hstack([extremes, _extremes(values)]))
        sample.append(values[:, batch.draws(_SALT) < share])
    tables.sort(axis=1)
    distinct = [table[:count].copy() for table, count in zip(tables, counts, strict=True)]
    return ValueSample(distinct, np.concatenate(sample, axis=1), extremes)


@dataclass(frozen=True)
class Bins:
    """The bins of every feature. A number's nulls have its last bin, and each level has a bin."""

    columns: TreeFeatures
    tops: Floats  # (numbers, BINS) the upper bound of each bin, and then infinities
    exact: Array  # (numbers,) whether each bin holds one value
    widths: Array  # (features,) bins

    @staticmethod
    def choose(training: Training, columns: TreeFeatures) -> Bins:
        """Choose the bins from one pass over the rows."""
        rows = int(np.clip(_SAMPLE_VALUES // max(columns.numbers, 1), *_SAMPLE_ROWS))
        size = 8 * columns.numbers * (rows + TABLE_SIZE)
        what = f"Choosing the bins of {columns.numbers:,} numbers"
        training.job.require_memory(2 * size, what, "Use fewer features (--features, --exclude).")
        if not columns.numbers:
            return Bins.of(columns, ValueSample([], np.empty((0, 0)), np.empty((0, 2))))
        measure = partial(sample_values, columns, rows / training.facts.rows)
        return Bins.of(columns, training.passes.reduce(measure, "Choosing bins", size))

    @staticmethod
    def of(columns: TreeFeatures, seen: ValueSample) -> Bins:
        tops, exact = np.full((columns.numbers, BINS), np.inf), np.zeros(columns.numbers, bool)
        widths = np.concatenate([np.zeros(columns.numbers, np.int64), columns.level_counts])
        for number, values in enumerate(seen.distinct):
            nullable = bool(columns.is_nullable[number])
            exact[number] = len(values) + nullable <= BINS
            if not exact[number]:
                values = _cuts(seen.sample[number], seen.extremes[number], BINS - nullable)
            tops[number, : len(values)] = values
            widths[number] = len(values) + nullable
        return Bins(columns, tops, exact, widths)

    @cached_property
    def starts(self) -> Array:
        """In a histogram, feature f has the cells from `starts[f]` up to the next."""
        return np.concatenate([[0], np.cumsum(self.widths)])

    @cached_property
    def null_bins(self) -> Array:
        """The bin of each feature's nulls, or -1 if it has none."""
        return np.where(self.columns.is_nullable, self.widths - 1, -1)

    @cached_property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(int(self.widths.max()) - 1)

    @property
    def row_bytes(self) -> int:
        return len(self.widths) * self.dtype.itemsize

    def pack(self, x: FeatureBlock) -> FeatureBlock:
        """A block whose codes are the (features, n) bins."""
        bins = np.empty((len(self.widths), len(x)), self.dtype)
        find_bins(self.columns.numbers_of(x), self.tops, self.null_bins, bins)
        bins[self.columns.numbers :] = self.columns.levels_of(x)
        if (bins.max(axis=1) >= self.widths).any():  # the kernels check no index
            raise DataError("The data changed between two passes. Run again once it is at rest.")
        return FeatureBlock.of(np.empty((len(x), 0)), bins, 0)

    def threshold(self, number: int, below: int, above: int) -> float:
        """A value that parts two bins, between which a node has no rows."""
        if above == self.null_bins[number]:
            return np.inf
        low, high = float(self.tops[number, below]), float(self.tops[number, above])
        middle = low / 2 + high / 2
        if not (self.exact[number] and low <= middle < high):
            return low
        return float(safe_thresholds(np.array(middle), np.array(high)))


def _cuts(sample: Floats, extremes: Floats, bins: int) -> Floats:
    """The cuts of a number. Its extremes are added, since the sample may lack a rare value."""
    values, rows = np.unique(np.append(sample[~np.isnan(sample)], extremes), return_counts=True)
    return choose_cuts(values, rows, bins)
