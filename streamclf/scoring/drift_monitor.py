"""Summarises each scored batch into the column sums from which `drift.py` measures drift.

Means and null counts cover every row. Histograms cost more, so they cover a sample. A "cell" is one
bin of a histogram: a training decile of a numeric feature, or a group of a column's levels. The
rows' `score_margins` get a histogram too, which is stored after those of the numeric features.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import RawBlock, ratio
from streamclf.blocks.sparse import Sparse
from streamclf.features.layout import Layout
from streamclf.fitted import drift_baseline as slot_usage
from streamclf.fitted.model import FittedModel
from streamclf.scoring.scorer import ScoredBatch
from streamclf.sources.contract import Batch
from streamclf.summaries.columns import NO_CODE, ColumnSums
from streamclf.summaries.quantiles import CELLS, cell_weights, cells_of

LEVEL_CELLS = 32  # the number of bins in the histogram of a categorical column
# Histograms count all of a file's first 1,024 rows. Row n after those is sampled with a chance of
# 1,024/n, but at least 1 in 512, and is weighted by the inverse of that chance.
_FIRST_ROWS, _MOST_WEIGHT = 1024, 512
# 2^32 / the golden ratio. Row number × this, mod 2^32, is an evenly spread draw for the sampling,
# so data that repeats with a period is sampled fairly.
_GOLDEN = np.uint32(2654435769)


def score_margins(scores: Floats) -> Floats:
    """Return class 1's score minus class 0's or, with more classes, the best minus the second."""
    if scores.shape[1] < 2:
        return np.full(len(scores), np.nan)
    last = scores if scores.shape[1] == 2 else np.partition(scores, -2, axis=1)[:, -2:]
    with np.errstate(invalid="ignore", over="ignore"):
        return last[:, 1] - last[:, 0]


class SampledCells(NamedTuple):
    """The histogram bins in which the sampled rows of a batch fall."""

    places: Array  # for each row of the batch, its index in the sample, or -1
    numbers: Array  # (sampled rows, numeric features + 1) each value's bin, then the margin's bin
    levels: Array  # (sampled rows, categorical columns) each value's bin
    sparse: Sparse | None
    weights: Floats  # how many rows each sampled row represents


@dataclass(frozen=True)
class DriftMonitor:
    """The part of a model that a task needs in order to summarise rows for drift."""

    numbers: int  # how many numeric features the model has
    codes: Array  # (2, categorical columns) the level numbers of an unseen value and of a null
    edges: Floats | None  # the training deciles; None if the model was stored in format version 1
    level_cells: Array  # the histogram bin of each level, and lastly the bin of unseen values
    seen_slots: Array | None  # a bitmap of the hashed or sparse features that occurred in training

    @staticmethod
    def of(model: FittedModel) -> DriftMonitor:
        layout = model.encoder.layout
        codes = np.full((2, len(layout.categorical)), NO_CODE)
        for column, item in enumerate(layout.categorical):
            start = layout.level_starts[column]
            codes[0, column] = start + len(item.levels) if item.pooled else -1
            if None in item.levels:
                codes[1, column] = start + item.levels.index(None)
        weights = model.profile.level_weights.sum(axis=1)
        cells = [
            _cells_of_levels(weights[start:stop]) for start, stop in pairwise(layout.level_starts)
        ]
        edges = model.deciles.edges if model.deciles else None
        seen = model.slot_usage.seen if model.slot_usage else None
        return DriftMonitor(
            layout.numbers, codes, edges, np.concatenate([*cells, [LEVEL_CELLS]]), seen
        )

    def sample(self, batch: Batch, scored: ScoredBatch[Any]) -> SampledCells | None:
        """Sample a batch's rows and find their histogram bins. None if nothing is sampled."""
        if self.edges is None:
            return None
        numbers = batch.row_numbers()
        capped = numbers.astype(np.float32).clip(_FIRST_ROWS, _FIRST_ROWS * _MOST_WEIGHT)
        draws = (numbers.astype(np.uint32) * _GOLDEN).astype(np.float32)
        rows = np.flatnonzero(draws * capped <= np.float32(_FIRST_ROWS * 2**32))
        if not len(rows):
            return None
        values = np.vstack(
            [scored.raw.numbers.of_rows(rows).T, score_margins(scored.scores[rows])]
        ).T
        weights = capped[rows].astype(float) / _FIRST_ROWS
        places = np.full(len(batch), -1, np.int32)
        places[rows] = np.arange(len(rows))
        levels = self.level_cells[scored.raw.codes[:, rows].T]
        sparse = None if scored.raw.sparse is None else scored.raw.sparse.take(rows)
        return SampledCells(places, cells_of(values, self.edges), levels, sparse, weights)

    def sums(
        self, raw: RawBlock, sample: SampledCells | None, rows: Any = slice(None)
    ) -> ColumnSums:
        """Summarise `raw`, which holds the given `rows` of the batch that `sample` came from."""
        sums = ColumnSums.of(raw, self.codes)
        if sample is None:
            return sums
        own = sample.places[rows][sample.places[rows] >= 0]
        weights = sample.weights[own]
        cells: list[Any] = [
            [weights.sum(), weights @ weights],
            cell_weights(sample.numbers[own], CELLS + 1, weights)[:, :-1],
            cell_weights(sample.levels[own], LEVEL_CELLS + 1, weights)[:, :-1],
        ]
        if self.seen_slots is not None and sample.sparse is not None:
            cells.append(slot_usage.slot_cells(sample.sparse.take(own), self.seen_slots, weights))
        return replace(sums, cells=np.concatenate(cells, axis=None))

    def cells_in(self, sums: ColumnSums) -> list[Floats]:
        """Return the numeric, categorical and sparse histograms, in effective row counts.

        Each bin is scaled by Σw / Σw², where w is a sampled row's `SampledCells.weights`.
        """
        sparse = 0 if self.seen_slots is None else len(self.seen_slots)
        shapes = [
            (self.numbers + 1, CELLS),
            (self.codes.shape[1], LEVEL_CELLS),
            (sparse, slot_usage.LINES, slot_usage.CELLS),
        ]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        cells = np.broadcast_to(sums.cells, 2 + ends[-1])
        parts = np.split(cells[2:] * ratio(cells[:1], cells[1:2]), ends[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _cells_of_levels(weights: Floats) -> Array:
    """Return each level's bin. With over `LEVEL_CELLS` levels, similar frequencies share a bin."""
    if len(weights) <= LEVEL_CELLS:
        return np.arange(len(weights))
    order = np.argsort(-weights, kind="stable")
    before = (weights[order].cumsum() - weights[order]) / weights.sum()
    cells = np.empty(len(weights), np.int64)
    cells[order] = np.minimum(before * LEVEL_CELLS, LEVEL_CELLS - 1)
    return cells


def empty_column_sums(layout: Layout) -> ColumnSums:
    return ColumnSums.empty(layout.numbers, len(layout.categorical))
