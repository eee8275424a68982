"""What scoring notes of each batch, so that drift can be told."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.features.layout import Layout
from streamclf.fitted.model import FittedModel
from streamclf.fitted.scoring import ScoredBatch
from streamclf.sources.contract import Batch
from streamclf.summaries.column_sums import NO_CODE, ColumnSums
from streamclf.summaries.deciles import CELLS, cell_weights, cells_of
from streamclf.summaries.raw import RawBlock, ratio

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
    weights: Floats


@dataclass(frozen=True)
class Watch:
    numbers: int
    codes: Array  # (2, C) the code of a value with no level of its own, and that of a null
    edges: Floats | None  # None for a model that stores no deciles
    level_cells: Array  # (levels + 1,) the last for an unseen value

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
        return Watch(
            model.encoder.layout.numbers, codes, edges, np.concatenate([*cells, [LEVEL_CELLS]])
        )

    def sample(
        self, batch: Batch, scored: ScoredBatch[Any], w: Floats | None
    ) -> SampledCells | None:
        if self.edges is None:
            return None
        numbers = batch.row_numbers()
        reach = numbers.astype(np.float32).clip(_WHOLE_ROWS, _WHOLE_ROWS * _THINNEST)
        draws = (numbers.astype(np.uint32) * _GOLDEN).astype(np.float32)
        rows = np.flatnonzero(draws * reach <= np.float32(_WHOLE_ROWS * 2**32))
        if not len(rows):
            return None
        values = np.vstack([scored.raw.numbers.of_rows(rows).T, leads(scored.scores[rows])]).T
        weights = reach[rows].astype(float) / _WHOLE_ROWS * (1 if w is None else w[rows])
        places = np.full(len(batch), -1, np.int32)
        places[rows] = np.arange(len(rows))
        levels = self.level_cells[scored.raw.codes[:, rows].T]
        return SampledCells(places, cells_of(values, self.edges), levels, weights)

    def sums(
        self, raw: RawBlock, w: Floats | None, sample: SampledCells | None, rows: Any = slice(None)
    ) -> ColumnSums:
        """`raw` and `w` are of those `rows` of the batch that was sampled."""
        sums = ColumnSums.of(raw, self.codes, w)
        if sample is None:
            return sums
        own = sample.places[rows][sample.places[rows] >= 0]
        weights = sample.weights[own]
        cells = (
            [weights.sum(), weights @ weights],
            cell_weights(sample.numbers[own], CELLS + 1, weights)[:, :-1],
            cell_weights(sample.levels[own], LEVEL_CELLS + 1, weights)[:, :-1],
        )
        return replace(sums, cells=np.concatenate(cells, axis=None))

    def cells_in(self, sums: ColumnSums) -> tuple[Floats, Floats]:
        """The effective rows in each cell of the numbers and scores, and of the categories."""
        split = (self.numbers + 1) * CELLS
        cells = np.broadcast_to(sums.cells, 2 + split + self.codes.shape[1] * LEVEL_CELLS)
        rows = cells[2:] * ratio(cells[:1], cells[1:2])
        return rows[:split].reshape(-1, CELLS), rows[split:].reshape(-1, LEVEL_CELLS)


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
