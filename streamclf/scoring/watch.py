"""What scoring notes of each batch, so that drift can be told."""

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
from streamclf.fitted.model import FittedModel
from streamclf.scoring.scorer import ScoredBatch
from streamclf.sources.contract import Batch
from streamclf.summaries import slot_usage
from streamclf.summaries.column_sums import NO_CODE, ColumnSums
from streamclf.summaries.deciles import CELLS, cell_weights, cells_of

LEVEL_CELLS = 32
# A file's first rows are all counted. Later ones thin out, and each stands for those passed over.
_WHOLE_ROWS, _THINNEST = 1024, 512
_GOLDEN = np.uint32(2654435769)  # 2^32/φ, whose multiples fall evenly whatever the data's period


def leads(scores: Floats) -> Floats:
    """One number for a row's scores: the margin of two classes, or the winner's over the next."""
    if scores.shape[1] < 2:
        return np.full(len(scores), np.nan)
    last = scores if scores.shape[1] == 2 else np.partition(scores, -2, axis=1)[:, -2:]
    with np.errstate(invalid="ignore", over="ignore"):
        return last[:, 1] - last[:, 0]


class SampledCells(NamedTuple):
    """The cells of some of a batch's rows."""

    places: Array  # for each row of the batch, its place among these, or -1
    numbers: Array  # (m, p + 1), the scores last
    levels: Array  # (m, C)
    sparse: Sparse | None
    weights: Floats  # the rows that each stands for


@dataclass(frozen=True)
class Watch:
    numbers: int
    codes: Array  # (2, C) the code of a value with no level of its own, and that of a null
    edges: Floats | None  # None for a model that stores no deciles
    level_cells: Array  # (levels + 1,) the last for an unseen value
    seen_slots: Array | None  # as in `SlotUsage`

    @staticmethod
    def of(model: FittedModel) -> Watch:
        layout = model.encoder.layout
        codes = np.full((2, len(layout.categorical)), NO_CODE)
        for column, (item, start) in enumerate(
            zip(layout.categorical, layout.level_starts, strict=False)
        ):
            codes[0, column] = start + len(item.levels) if item.pooled else -1
            if None in item.levels:
                codes[1, column] = start + item.levels.index(None)
        weights = model.profile.level_weights.sum(axis=1)
        cells = [_grouped(weights[start:stop]) for start, stop in pairwise(layout.level_starts)]
        edges = model.deciles.edges if model.deciles else None
        seen = model.slot_usage.seen if model.slot_usage else None
        return Watch(layout.numbers, codes, edges, np.concatenate([*cells, [LEVEL_CELLS]]), seen)

    def sample(self, batch: Batch, scored: ScoredBatch[Any]) -> SampledCells | None:
        if self.edges is None:
            return None
        numbers = batch.row_numbers()
        reach = numbers.astype(np.float32).clip(_WHOLE_ROWS, _WHOLE_ROWS * _THINNEST)
        draws = (numbers.astype(np.uint32) * _GOLDEN).astype(np.float32)
        rows = np.flatnonzero(draws * reach <= np.float32(_WHOLE_ROWS * 2**32))
        if not len(rows):
            return None
        values = np.vstack([scored.raw.numbers.of_rows(rows).T, leads(scored.scores[rows])]).T
        weights = reach[rows].astype(float) / _WHOLE_ROWS
        places = np.full(len(batch), -1, np.int32)
        places[rows] = np.arange(len(rows))
        levels = self.level_cells[scored.raw.codes[:, rows].T]
        sparse = None if scored.raw.sparse is None else scored.raw.sparse.take(rows)
        return SampledCells(places, cells_of(values, self.edges), levels, sparse, weights)

    def sums(
        self, raw: RawBlock, sample: SampledCells | None, rows: Any = slice(None)
    ) -> ColumnSums:
        """`raw` is of those `rows` of the batch that was sampled."""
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
        """The effective rows in each cell: of numbers and scores, categories and sparse columns."""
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


def _grouped(weights: Floats) -> Array:
    """A cell for each level. Of many, the rarer ones share cells of about equal weight."""
    if len(weights) <= LEVEL_CELLS:
        return np.arange(len(weights))
    order = np.argsort(-weights, kind="stable")
    before = (weights[order].cumsum() - weights[order]) / weights.sum()
    cells = np.empty(len(weights), np.int64)
    cells[order] = np.minimum(before * LEVEL_CELLS, LEVEL_CELLS - 1)
    return cells


def no_sums(layout: Layout) -> ColumnSums:
    return ColumnSums.empty(layout.numbers, len(layout.categorical))
