"""The one pass in which every candidate answers for the held-out rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError
from streamclf.features.block import FeatureBlock
from streamclf.features.classes import Classes
from streamclf.features.encoder import Encoder
from streamclf.models.contract import Predictor
from streamclf.rows.scan import batches_of
from streamclf.rows.target import Target
from streamclf.sources.contract import Shard

NEAREST = "1-NN"  # answers beside the candidates when k-NN is one of them


@dataclass(frozen=True)
class ErrorSums:
    """Sums by true class, with a last entry for the classes that only held-out rows have."""

    totals: Floats  # (3, K + 1): rows, Σw and Σw²
    wrong: Mapping[str, Floats]  # (K + 1,) Σw, for each candidate
    dropped: Counter[str]

    def merge(self, other: ErrorSums) -> ErrorSums:
        wrong = {
            name: np.add(self.wrong.get(name, 0), other.wrong.get(name, 0))
            for name in {**self.wrong, **other.wrong}
        }
        return ErrorSums(self.totals + other.totals, wrong, self.dropped + other.dropped)


@dataclass(frozen=True)
class ComparisonTask:
    """Candidates that share φ, so each batch is read and encoded once."""

    encoder: Encoder
    classes: Classes
    predictors: Mapping[str, Predictor]
    target: Target

    def __call__(self, shards: Sequence[Shard]) -> ErrorSums:
        count = len(self.classes) + 1
        errors, dropped = ErrorSums(np.zeros((3, count)), {}, Counter()), Counter[str]()
        for x, truth, w in self._blocks(shards, dropped):
            totals = np.array([np.bincount(truth, each, count) for each in (None, w, w * w)], float)
            wrong = {
                name: np.bincount(truth, w * (decided != truth), count).astype(np.float64)
                for name, decided in self._answers(x)
            }
            errors = errors.merge(ErrorSums(totals, wrong, Counter()))
        return ErrorSums(errors.totals, errors.wrong, dropped)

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

    def _answers(self, x: FeatureBlock) -> Iterator[tuple[str, Array]]:
        from streamclf.models.knn.model import NearestNeighbours

        for name, predictor in self.predictors.items():
            if isinstance(predictor, NearestNeighbours):
                found = predictor.neighbours(x)
                yield NEAREST, found.classes[:, 0]
                scores = predictor.tally(found)
            else:
                scores = predictor.score(x)
            if np.isnan(scores).any():
                raise DataError(f"Some rows hold values too large for {name}. Rescale them.")
            yield name, scores.argmax(axis=1)


def _joined(
    waiting: list[tuple[FeatureBlock, Array, Floats]],
) -> tuple[FeatureBlock, Array, Floats]:
    blocks, truths, weights = zip(*waiting, strict=True)
    return FeatureBlock.join(blocks), np.concatenate(truths), np.concatenate(weights)
