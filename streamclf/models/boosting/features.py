"""What the trees split: numbers with their nulls, target statistics, projections and categories."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.block import FeatureBlock
from streamclf.blocks.raw import ratio
from streamclf.blocks.sparse import Sparse
from streamclf.features.steps.bins import Binned
from streamclf.models.examples import Examples
from streamclf.models.sample import draw_sample
from streamclf.models.training import Training
from streamclf.models.tree.columns import COLUMN_KEYS, TreeFeatures
from streamclf.summaries.scores import ArraySums

_MOST_SPLIT_LEVELS = 32  # in a tuned fit, a category with more gets target statistics instead
_PROJECTED_NUMBERS, _ROWS_A_NUMBER = range(2, 65), 20
_MOST_AXES, _PROJECTION_ROWS = 8, 10_000
_FOLDS = 4
_UNIT = 256  # weights are rounded to multiples of 1/256 of their mean, so that sums are exact
_PRIOR_ROWS = 2  # of each class, in every slot


@dataclass(frozen=True)
class BoostingFeatures:
    columns: TreeFeatures
    split: Array  # the categories that trees split by their levels
    counted: Array  # the categories that `of_levels` describes
    of_slots: TargetStatistics | None = None
    of_levels: TargetStatistics | None = None
    # (1 + numbers, axes). The numbers less column 0 are projected on each other column, so that
    # a tree can also split along a sloping line.
    projection: Floats | None = None

    @staticmethod
    def learn(training: Training, is_tuned: bool, projects: bool) -> BoostingFeatures:
        """A tuned fit skips bins, which are there for a linear model."""
        encoder = training.passes.encoder()
        columns, steps = TreeFeatures.of(encoder), encoder.layout.categorical
        is_bins = np.array([is_tuned and isinstance(step, Binned) for step in steps], bool)
        is_large = is_tuned & ~is_bins & (columns.level_counts > _MOST_SPLIT_LEVELS)
        counted = np.flatnonzero(is_large)
        features = BoostingFeatures(columns, np.flatnonzero(~is_bins & ~is_large), counted)
        if encoder.slots:
            shape = len(encoder.layout.sparse), encoder.slots
            features = replace(features, of_slots=TargetStatistics.learn(training, _slots, *shape))
        if len(counted):
            entries_of, shape = partial(_levels, counted), (len(counted), encoder.levels)
            of_levels = TargetStatistics.learn(training, entries_of, *shape)
            features = replace(features, of_levels=of_levels)
        rows, numbers = training.facts.rows, columns.numbers
        if projects and numbers in _PROJECTED_NUMBERS and rows >= _ROWS_A_NUMBER * numbers:
            sample = draw_sample(training.passes, rows, _PROJECTION_ROWS)
            features = replace(features, projection=_axes(columns.numbers_of(sample.x), sample.y))
        return features

    def for_new_rows(self) -> BoostingFeatures:
        """Without the out-of-fold statistics, which only training rows need."""
        slots, levels = (own and own.for_new_rows() for own in (self.of_slots, self.of_levels))
        return replace(self, of_slots=slots, of_levels=levels)

    @property
    def axes(self) -> int:
        return 0 if self.projection is None else self.projection.shape[1] - 1

    @property
    def numbers(self) -> int:
        statistics = sum(own.width for own in (self.of_slots, self.of_levels) if own)
        return self.columns.numbers + statistics + self.axes

    @property
    def level_counts(self) -> Array:
        return self.columns.level_counts[self.split]

    @property
    def width(self) -> int:
        return self.numbers + len(self.split)

    def of(self, x: FeatureBlock, batch: Examples | None = None) -> Floats:
        """(width, n), with -1 for an unseen level. `batch` is given for training rows."""
        parts = [self.columns.numbers_of(x)]
        if self.of_slots:
            parts.append(self.of_slots.numbers(_slots(x), batch))
        if self.of_levels:
            parts.append(self.of_levels.numbers(_levels(self.counted, x), batch))
        if self.projection is not None:
            parts.append(self.projection[:, 1:].T @ self._centred(parts[0]))
        if len(self.split):
            parts.append(np.maximum(self.columns.levels_of(x)[self.split], -1))
        return np.concatenate(parts, dtype=np.float64) if len(parts) > 1 else parts[0]

    def _centred(self, numbers: Floats) -> Floats:
        assert self.projection is not None
        return np.nan_to_num(numbers - self.projection[:, :1])

    def sources(self, numbers: Any, hashed: Any, categories: Any, axes: Any) -> Array:
        """For each feature, the given entry of the number, column or axis that it comes from."""
        by_slots = np.repeat(hashed, self.of_slots.table.shape[2] if self.of_slots else 0)
        counted = [categories[number] for number in self.counted]
        by_levels = np.repeat(counted, self.of_levels.table.shape[2] if self.of_levels else 0)
        split = [categories[number] for number in self.split]
        return np.array([*numbers[: self.columns.numbers], *by_slots, *by_levels, *axes, *split])

    def share_out(self, x: FeatureBlock, by_axis: Floats) -> Floats:
        """(numbers, n): each axis's amount, divided by the size of each number's term in it."""
        assert self.projection is not None
        weights = np.abs(self.projection[:, 1:])
        sizes = np.abs(self._centred(self.columns.numbers_of(x))) + 1e-200
        return sizes * (weights @ ratio(by_axis, weights.T @ sizes))

    def state(self) -> tuple[Json, dict[str, Array]]:
        arrays = COLUMN_KEYS.write(self.columns) | {"split": self.split, "counted": self.counted}
        optional = {
            "slots": self.of_slots and self.of_slots.table,
            "levels": self.of_levels and self.of_levels.table,
            "projection": self.projection,
        }
        hashed = self.of_slots.columns if self.of_slots else 0
        arrays |= {key: array for key, array in optional.items() if array is not None}
        return {"numbers": self.columns.numbers, "hashed": hashed}, arrays

    @staticmethod
    def restore(state: Json, arrays: Mapping[str, Array]) -> BoostingFeatures:
        columns = TreeFeatures(state["numbers"], **COLUMN_KEYS.read(arrays))
        counted = arrays.get("counted", np.zeros(0, np.int64))
        return BoostingFeatures(
            columns,
            arrays.get("split", np.arange(len(columns.level_counts))),  # format 2 splits them all
            counted,
            TargetStatistics(state["hashed"], arrays["slots"]) if state["hashed"] else None,
            TargetStatistics(len(counted), arrays["levels"]) if len(counted) else None,
            arrays.get("projection"),
        )


def _slots(x: FeatureBlock) -> Sparse:
    assert x.sparse is not None
    return x.sparse


def _levels(categories: Array, x: FeatureBlock) -> Sparse:
    """The levels of those categories as entries, each with its category's place as its origin."""
    codes = x.codes[categories].T
    seen = codes >= 0
    entries = Sparse.of(seen.sum(axis=1), codes[seen], np.ones(seen.sum(), np.float32), x.levels)
    return replace(entries, origins=seen.nonzero()[1].astype(entries.origins.dtype))


def _axes(numbers: Floats, y: Array) -> Floats | None:
    """The centre of (p, n) numbers, their principal axes, and a regression axis a class."""
    known = ~np.isnan(numbers)
    with np.errstate(all="ignore"):
        centre = ratio(np.nansum(numbers, axis=1), known.sum(axis=1).astype(float))
        centred = np.nan_to_num(numbers - centre[:, None])
        gains = ratio(np.ones(len(numbers)), centred.std(axis=1))
        scaled = centred * gains[:, None]
        scatter = scaled @ scaled.T
    if not (np.isfinite(scatter).all() and scatter.any()):
        return None
    spreads, principal = np.linalg.eigh(scatter)
    principal = principal[:, spreads > 1e-6 * spreads[-1]][:, -_MOST_AXES:]
    # An eigenvector's sign is arbitrary, and must not depend on rounding.
    principal *= np.sign(np.arange(1, len(numbers) + 1) ** 0.5 @ principal)
    commonest = np.argsort(-np.bincount(y), kind="stable")[: 1 if y.max() == 1 else _MOST_AXES]
    ridge = scatter + 10 * np.eye(len(numbers))
    by_class = np.linalg.solve(ridge, scaled @ (y[:, None] == commonest))
    axes = np.hstack([principal, by_class]).astype(np.float32) * gains[:, None]
    return np.column_stack([centre, axes])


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
    """Target encoding: turns hashed columns and ids into per-class numbers that a tree can split.

    A training row's numbers come from the other folds' rows, so that its own label does not leak.
    """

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
        unit = rounded(facts.weight / facts.rows) / _UNIT
        count = partial(_count, entries_of, (width, classes), unit)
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
