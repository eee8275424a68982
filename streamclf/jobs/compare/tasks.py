"""The one pass in which every candidate answers for the held-out rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import FeatureBlock
from streamclf.decisions.thresholds import margins
from streamclf.errors import DataError
from streamclf.expressions.expression import Expression
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import Classes
from streamclf.models.contract import Predictor
from streamclf.rows.scan import batches_of
from streamclf.rows.target import Target
from streamclf.scoring.quality import BINS
from streamclf.sources.contract import Shard
from streamclf.summaries.outcomes import log_losses
from streamclf.summaries.score_bins import BinGrid, ScoreBins
from streamclf.summaries.scores import ArraySums

NEAREST = "1-NN"  # answers beside the candidates when k-NN is one of them


@dataclass(frozen=True)
class ErrorSums:
    """Sums by true class, with a last entry for the classes that only held-out rows have."""

    totals: Floats  # (3, K + 1): rows, Σw and Σw²
    wrong: Mapping[str, Floats]  # (K + 1,) Σw, for each candidate
    dropped: Counter[str]
    log_losses: Mapping[str, float] = field(default_factory=dict)  # Σw·loss, with probabilities
    bins: Mapping[str, ScoreBins] = field(default_factory=dict)  # of two classes

    def merge(self, other: ErrorSums) -> ErrorSums:
        return ErrorSums(
            self.totals + other.totals,
            _joined_by(np.add, self.wrong, other.wrong),
            self.dropped + other.dropped,
            _joined_by(np.add, self.log_losses, other.log_losses),
            _joined_by(ScoreBins.merge, self.bins, other.bins),
        )


def _joined_by(
    join: Callable[[Any, Any], Any], one: Mapping[str, Any], other: Mapping[str, Any]
) -> dict[str, Any]:
    return {**one, **{name: join(one[name], v) if name in one else v for name, v in other.items()}}


@dataclass(frozen=True)
class ComparisonTask:
    """Candidates that share φ, so each batch is read and encoded once."""

    encoder: Encoder
    classes: Classes
    predictors: Mapping[str, Predictor]
    target: Target
    grids: Mapping[str, BinGrid] = field(default_factory=dict)  # to bin those scores again

    def __call__(self, shards: Sequence[Shard]) -> ErrorSums:
        count = len(self.classes) + 1
        errors, dropped = ErrorSums(np.zeros((3, count)), {}, Counter()), Counter[str]()
        for x, truth, w in self._blocks(shards, dropped):
            errors = errors.merge(self._sums(x, truth, w))
        return replace(errors, dropped=dropped)

    def _sums(self, x: FeatureBlock, truth: Array, w: Floats) -> ErrorSums:
        count, positive = len(self.classes) + 1, self.classes.positive
        totals = np.array([np.bincount(truth, each, count) for each in (None, w, w * w)], float)
        wrong, losses, bins, known = {}, {}, {}, truth < len(self.classes)
        for name, decided, scores in self._answers(x):
            wrong[name] = np.bincount(truth, w * (decided != truth), count).astype(np.float64)
            if scores is not None and (link := self.predictors[name].link):
                losses[name] = float(w @ log_losses(link(scores), truth))
            if scores is not None and positive is not None:
                rows = margins(scores, positive)[known], truth[known] == positive, w[known]
                bins[name] = ScoreBins.of(*rows, self.grids.get(name, BinGrid(BINS)))
        return ErrorSums(totals, wrong, Counter(), losses, bins)

    def _blocks(
        self, shards: Sequence[Shard], dropped: Counter[str]
    ) -> Iterator[tuple[FeatureBlock, Array, Floats]]:
        wanted = max(predictor.block_rows or 0 for predictor in self.predictors.values())
        waiting: list[tuple[FeatureBlock, Array, Floats]] = []
        for rows in self.target.read(batches_of(shards), dropped):
            raw, _ = self.encoder.layout.extract(rows.batch.table, rows.batch.locate)
            truth = self.classes.encode(rows.labels) % (len(self.classes) + 1)
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights
            waiting.append((self.encoder.encode(raw), truth, weights))
            if sum(len(entry[1]) for entry in waiting) >= wanted:
                yield _joined(waiting)
                waiting = []
        if waiting:
            yield _joined(waiting)

    def _answers(self, x: FeatureBlock) -> Iterator[tuple[str, Array, Floats | None]]:
        from streamclf.models.knn.model import NearestNeighbours

        for name, predictor in self.predictors.items():
            if isinstance(predictor, NearestNeighbours):
                found = predictor.neighbours(x)
                yield NEAREST, found.classes[:, 0], None
                scores = predictor.tally(found)
            else:
                scores = predictor.score(x)
            if np.isnan(scores).any():
                raise DataError(f"Some rows hold values too large for {name}. Rescale them.")
            yield name, scores.argmax(axis=1), scores


def _joined(
    waiting: list[tuple[FeatureBlock, Array, Floats]],
) -> tuple[FeatureBlock, Array, Floats]:
    blocks, truths, weights = zip(*waiting, strict=True)
    return FeatureBlock.join(blocks), np.concatenate(truths), np.concatenate(weights)


def count_sides(target: Target, condition: Expression, shards: Sequence[Shard]) -> ArraySums:
    """The usable rows that the condition leaves, and those that it selects."""
    counts = np.zeros(2)
    for rows in target.read(batches_of(shards), Counter()):
        counts += np.bincount(condition.mask(rows.batch.table), minlength=2)
    return ArraySums((counts,))
