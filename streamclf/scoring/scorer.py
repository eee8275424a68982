"""Turns batches of rows into scores. `predict`, `evaluate` and `decide` all score through here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.block import FeatureBlock
from streamclf.blocks.raw import RawBlock
from streamclf.decisions.nearest import largest_first, tiles
from streamclf.decisions.policy import Policy
from streamclf.errors import DataError, UsageError
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import Classes
from streamclf.fitted.footprint import hold_model
from streamclf.fitted.model import FittedModel
from streamclf.models.contract import Predictor
from streamclf.options import check_count
from streamclf.results import JobLog
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions, Runtime, start
from streamclf.scoring.matching import check_columns, encoder_for
from streamclf.sources.contract import Batch, Shard
from streamclf.sources.sizes import held_bytes

Rows = TypeVar("Rows")
_Encoded = tuple[Rows, RawBlock, dict[str, int], FeatureBlock]  # a `ScoredBatch` before its scores


@dataclass(frozen=True)
class ScoredBatch(Generic[Rows]):
    """A batch of rows with its scores, and with what was computed on the way to them."""

    rows: Rows  # the item that was passed to `Scorer.score`
    raw: RawBlock  # the input columns as numbers and level codes, before scaling
    unseen: dict[str, int]  # by column, how many rows hold a value that has no one-hot feature
    x: FeatureBlock  # the features φ(rows)
    scores: Floats
    details: dict[str, Array]  # more outputs of the predictor, such as the neighbours of k-NN


@dataclass(frozen=True)
class Scorer:
    """The part of a fitted model that is sent to the workers to score rows."""

    encoder: Encoder
    classes: Classes
    predictor: Predictor
    policy: Policy
    # While `score` gathers batches for one k-NN search, it stops once their non-numeric columns
    # take more than this many bytes.
    text_bytes: int = 64 << 20

    @staticmethod
    def bind(model: FittedModel, scan: Scan, log: JobLog) -> Scorer:
        """Check the data's columns, and make a scorer that stays within a task's memory."""
        encoder = encoder_for(model.encoder, scan)
        check_columns(encoder.layout, scan, log)
        if notice := model.predictor.notice():
            scan.runtime.progress.tell(notice)
        hold_model(model, scan.runtime)
        task_bytes = scan.runtime.budget.task_bytes
        free = task_bytes - scan.batch_bytes(_row_values(encoder, model.classes))
        predictor = model.predictor.among(scan.runtime.peers).within(free)
        return Scorer(encoder, model.classes, predictor, model.policy, task_bytes // 8)

    def shards(
        self,
        scan: Scan,
        more_columns: Sequence[str] = (),
        most_rows: float = math.inf,
        more_values: int = 0,
    ) -> list[Shard]:
        """Split the scan into shards that a task can score within its memory.

        `more_columns` are read besides the model's own. `more_values` is the memory that a row's
        output takes beyond its scores, in units of 8 bytes.
        """
        columns = [*self.encoder.layout.columns, *more_columns]
        row_values = _row_values(self.encoder, self.classes) + len(more_columns) + more_values
        shards = scan.shards(columns, row_values)
        block, rows = self.predictor.block_rows, [shard.rows or 0 for shard in shards]
        if block is not None and any(rows):
            # Only k-NN sets `block_rows`, the rows that it searches for at once. Searching costs
            # far more than reading, so give the tasks equal shards of at most 4 · `block_rows`.
            total, at_once = sum(rows), scan.runtime.concurrency
            rounds = math.ceil(total / (4 * at_once * block))
            share = math.ceil(total / (at_once * rounds))
            most_rows = min(most_rows, max(256, share))
            return scan.shards(columns, row_values, int(most_rows), filled=True)
        if max(rows, default=0) <= most_rows:
            return shards
        return scan.shards(columns, row_values, shard_rows=int(most_rows))

    def score(
        self, items: Iterable[Rows], batch_of: Callable[[Rows], Batch]
    ) -> Iterator[ScoredBatch[Rows]]:
        """Yield a `ScoredBatch` for each item, whose rows are `batch_of(item)`.

        Each k-NN search has a high fixed cost, so batches are joined into one search of up to
        `predictor.block_rows` rows. Other models score each batch alone.
        """
        pending: list[_Encoded[Rows]] = []
        held = 0
        for item in items:
            batch = batch_of(item)
            raw, unseen = self.encoder.layout.extract(batch.table, batch.locate)
            pending.append((item, raw, unseen, self.encoder.encode(raw, deferred=True)))
            # Score now if one more batch of this size would exceed `block_rows`, since the excess
            # rows would need a second search that costs as much as the first.
            with_next = sum(len(entry[1]) for entry in pending) + len(batch)
            has_room = with_next <= (self.predictor.block_rows or 0)
            if has_room:
                held += max(held_bytes(batch.table) - raw.numbers.nbytes, 0)
            if not has_room or held > self.text_bytes:
                yield from self._score_together(pending)
                pending, held = [], 0
        if pending:
            yield from self._score_together(pending)

    def _score_together(self, pending: Sequence[_Encoded[Rows]]) -> Iterator[ScoredBatch[Rows]]:
        block, end = FeatureBlock.join([entry[3] for entry in pending]), 0
        scores, details = self.predictor.score_in_detail(block)
        del block
        check_scores(scores)
        for item, raw, unseen, x in pending:
            raw.numbers.check()
            own, end = slice(end, end + len(x)), end + len(x)
            found = {name: values[own] for name, values in details.items()}
            yield ScoredBatch(item, raw, unseen, x, scores[own], found)

    @property
    def has_probabilities(self) -> bool:
        return self.predictor.has_probabilities or self.policy.calibrated

    def decide(self, scores: Floats) -> Array:
        """Return each row's predicted class number, or -1 where the decision rule abstains."""
        return self.policy.decide(scores, self.predictor.link)

    def top(self, scores: Floats, count: int) -> tuple[Array, Floats]:
        """Return each row's `count` best classes, and their probabilities or else scores."""
        best, values = np.empty((len(scores), count), np.intp), np.empty((len(scores), count))
        for rows in tiles(scores):
            tile = np.ascontiguousarray(scores[rows])
            # Rank by (calibrated) scores, because probabilities that underflow to 0 would tie.
            best[rows] = largest_first(self.policy.merits(tile), count)
            tile = self.probabilities(tile) if self.has_probabilities else tile
            values[rows] = np.take_along_axis(tile, best[rows], axis=1)
        return best, values

    def members(self, scores: Floats) -> Array:
        """Return a (rows, classes) mask of the classes in each row's prediction set."""
        return self.policy.members(scores, self.predictor.link)

    def probabilities(self, scores: Floats) -> Floats:
        probabilities = self.policy.probabilities(scores, self.predictor.link)
        if probabilities is None:
            raise no_probabilities()
        return probabilities


def check_scores(scores: Floats) -> None:
    if np.isnan(scores.min(initial=0)):  # the minimum is NaN if any score is
        raise DataError("Some rows hold values too large to score in float64. Rescale them.")


def check_top(top: int | None, classes: Classes) -> None:
    if top is not None:
        check_count("--top", top)
        if top > len(classes):
            raise UsageError(
                f"--top {top:,} asks for more classes than the model's {len(classes):,}. Lower it."
            )


def no_probabilities() -> UsageError:
    return UsageError(
        "This model's scores are not probabilities. Get some with `streamclf decide MODEL DATA "
        "--calibrate -o MODEL`, or fit --model logistic, or ask for --scores instead."
    )


def _row_values(encoder: Encoder, classes: Classes) -> int:
    """Return the memory that scoring takes for one row, in units of 8 bytes."""
    random_features = encoder.dense_width if encoder.random_features else None
    return encoder.layout.row_values(len(classes), random_features)


def start_scoring(
    model: FittedModel, data: Selection, execution: RunOptions
) -> AbstractContextManager[Runtime]:
    """Start the runtime of a job that scores the data.

    Small data in memory is scored in the caller's thread, except by k-NN, which has to search its
    stored training rows however small the data is.
    """
    return start(execution, None if model.predictor.block_rows else data.source)
