"""The tasks of an evaluation: from shards to sums, over all the rows and for each slice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import RawBlock
from streamclf.decisions.nearest import largest_first
from streamclf.decisions.thresholds import margins as margins_of
from streamclf.errors import DataError, listing
from streamclf.expressions.expression import counting_faults
from streamclf.features.labels.classes import Classes
from streamclf.features.values import factorise, texts_of
from streamclf.fitted.provenance import FittedRowFinder
from streamclf.jobs.evaluate.slicing import ALL, SliceKey, Slicing
from streamclf.learning.sampling import sample_keys
from streamclf.rows.scan import batches_of
from streamclf.rows.target import NULL_LABEL, LabelledBatch, Target
from streamclf.scoring.drift_monitor import DriftMonitor, empty_column_sums
from streamclf.scoring.quality import ALL_BINS, BINS
from streamclf.scoring.scorer import ScoredBatch, Scorer
from streamclf.sources.contract import Batch, Shard
from streamclf.summaries.columns import ColumnSums
from streamclf.summaries.outcomes import Outcomes, OutcomeSums, beliefs_of, of_truth
from streamclf.summaries.score_bins import BinGrid, ScoreBins
from streamclf.summaries.table_sample import TableSample

MAX_UNKNOWN_CLASSES = 1000
_GATHERED_ROWS = 1 << 17  # outcomes are small, and cheaper to sort and slice in bulk
S = TypeVar("S", OutcomeSums, ColumnSums, ScoreBins)


@dataclass(frozen=True)
class EvaluationSums:
    """The mergeable summary of an evaluation. Each mapping has `ALL` and a key for each slice."""

    slicing: Slicing | None
    outcomes: Mapping[SliceKey, OutcomeSums] = field(default_factory=dict)
    columns: Mapping[SliceKey, ColumnSums] = field(default_factory=dict)
    bins: Mapping[SliceKey, ScoreBins] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    training_rows: int = 0
    sample: TableSample | None = None  # of the feature columns

    def merge(self, other: EvaluationSums) -> EvaluationSums:
        outcomes, bins = _merged(self.outcomes, other.outcomes), _merged(self.bins, other.bins)
        if ALL in outcomes:
            check_unknown_classes(outcomes[ALL].unknown_classes)
        if self.slicing:
            self.slicing.check(len(outcomes) - 1)
        most = _slice_bins(len(outcomes) - 1)
        return EvaluationSums(
            self.slicing,
            outcomes,
            _merged(self.columns, other.columns),
            {key: each if key == ALL else each.within(most) for key, each in bins.items()},
            self.dropped + other.dropped,
            self.unseen + other.unseen,
            self.training_rows + other.training_rows,
            self.sample.merge(other.sample) if self.sample and other.sample else other.sample,
        )


def _merged(first: Mapping[SliceKey, S], second: Mapping[SliceKey, S]) -> dict[SliceKey, S]:
    return {**first, **{k: first[k].merge(s) if k in first else s for k, s in second.items()}}


def _slice_bins(slices: int) -> int:
    return min(BINS, ALL_BINS // max(slices, 1))


def check_unknown_classes(unknown_classes: Sequence[str]) -> None:
    if len(unknown_classes) > MAX_UNKNOWN_CLASSES:
        raise DataError(
            f"The label has over {MAX_UNKNOWN_CLASSES:,} values that are not classes of the "
            f"model, such as {listing(unknown_classes[:3])}. Check --label."
        )


@dataclass(frozen=True)
class EvaluationTask:
    """Sums some shards. With `grids`, it only bins those slices' scores again, more finely."""

    scorer: Scorer
    monitor: DriftMonitor
    target: Target
    positive: int | None
    slicing: Slicing | None
    fitted_rows: FittedRowFinder
    top: int | None = None
    sample: TableSample | None = None  # an empty one, if one is wanted
    grids: Mapping[SliceKey, BinGrid] | None = None

    def __call__(self, shards: Sequence[Shard]) -> EvaluationSums:
        builder = _SumsBuilder(self)
        for scored in self.scorer.score(builder.labelled(shards), lambda rows: rows.batch):
            builder.add(scored)
        return builder.finish()


class _SumsBuilder:
    """Gathers the scored batches of one task into an `EvaluationSums`."""

    def __init__(self, task: EvaluationTask) -> None:
        self._task, self._classes = task, task.scorer.classes
        self._unknown_classes: dict[str, int] = {}
        self._slices: dict[SliceKey, int] = {}
        self._waiting: list[tuple[Outcomes, Array | None]] = []
        self._evaluation = EvaluationSums(task.slicing)
        self._columns: dict[SliceKey, ColumnSums] = {}
        self._unseen: Counter[str] = Counter()
        self._training_rows, self._sample = 0, task.sample
        self._dropped: Counter[str] = Counter()
        self._unlabelled: set[SliceKey] = set()  # slices in which some row has no label

    def labelled(self, shards: Sequence[Shard]) -> Iterator[LabelledBatch]:
        slicing = self._task.slicing if self._task.grids is None else None
        for batch in batches_of(shards):
            before = self._dropped[NULL_LABEL]
            yield from self._task.target.read([batch], self._dropped)
            if slicing and self._dropped[NULL_LABEL] > before:
                with counting_faults():  # this count is thrown away, or faults would count twice
                    self._note_unlabelled(batch, slicing)

    def _note_unlabelled(self, batch: Batch, slicing: Slicing) -> None:
        """A slice with no labels at all must still be reported, or its gates would pass unseen."""
        numbers = self._slice_numbers(batch, slicing)[self._task.target.labels_of(batch)[1]]
        keys = list(self._slices)
        self._unlabelled.update(keys[number] for number in np.unique(numbers))

    def add(self, scored: ScoredBatch[LabelledBatch]) -> None:
        slicing = self._task.slicing
        slices = self._slice_numbers(scored.rows.batch, slicing) if slicing else None
        self._waiting.append((self._outcomes(scored), slices))
        if self._task.grids is None:
            self._add_columns(scored, slices)
            self._unseen.update(scored.unseen)
            self._training_rows += self._task.fitted_rows.rows_in(scored.rows.batch)
            if self._sample:
                batch, columns = scored.rows.batch, self._task.scorer.encoder.layout.columns
                keys = sample_keys(batch, self._task.target.seed)
                self._sample = self._sample.with_rows(batch.table.select(columns), keys, None)
        if sum(len(outcomes) for outcomes, _ in self._waiting) >= _GATHERED_ROWS:
            self._sum_waiting()

    def finish(self) -> EvaluationSums:
        if self._waiting:
            self._sum_waiting()
        sums = dict.fromkeys(self._unlabelled, OutcomeSums.empty(len(self._classes)))
        columns = dict.fromkeys(
            self._unlabelled, empty_column_sums(self._task.scorer.encoder.layout)
        )
        counts = (self._dropped, self._unseen, self._training_rows, self._sample)
        return self._evaluation.merge(
            EvaluationSums(None, sums, columns | self._columns, {}, *counts)
        )

    def _outcomes(self, scored: ScoredBatch[LabelledBatch]) -> Outcomes:
        scorer, positive, scores = self._task.scorer, self._task.positive, scored.scores
        truth = truth_of(scored.rows.labels, self._classes, self._unknown_classes)
        weights = np.ones(len(truth)) if scored.rows.weights is None else scored.rows.weights
        margins = None if positive is None else margins_of(scores, positive)
        beliefs = None
        if scorer.has_probabilities and self._task.grids is None:
            beliefs = beliefs_of(scorer.probabilities(scores), truth, positive)
        lists = self._lists(scores, truth) if self._task.grids is None else None
        return Outcomes(truth, scorer.decide(scores), weights, margins, beliefs, lists)

    def _lists(self, scores: Floats, truth: Array) -> Array | None:
        """Return for each row: is its class in the top, is it in the set, and the set's size."""
        scorer, top = self._task.scorer, self._task.top
        if not (top or scorer.policy.sets):
            return None
        lists = np.zeros((len(truth), 3), np.int32)
        if top:
            lists[:, 0] = (truth == largest_first(scorer.policy.merits(scores), top).T).any(axis=0)
        if scorer.policy.sets:
            members = scorer.members(scores)
            lists[:, 1], lists[:, 2] = of_truth(members, truth), members.sum(axis=1)
        return lists

    def _slice_numbers(self, batch: Batch, slicing: Slicing) -> Array:
        values, indices = factorise(slicing.values_of(batch.table))
        present = np.flatnonzero(np.bincount(indices.astype(np.intp)))
        numbers, slices = np.zeros(len(values), np.uint16), self._slices
        for index, text in zip(present, texts_of(values.take(present)).to_pylist(), strict=True):
            numbers[index] = slices.setdefault((text,), len(slices))
            slicing.check(len(slices))
        return numbers.take(indices)

    def _groups(self, slices: Array | None) -> Iterator[tuple[SliceKey, Any]]:
        """Yield `ALL` and each slice's key, with the index that selects its rows."""
        yield ALL, slice(None)
        if slices is None:
            return
        keys, counts = list(self._slices), np.bincount(slices)
        if counts.max() == len(slices):
            yield keys[slices[0]], slice(None)
            return
        order, ends = slices.argsort(kind="stable"), counts.cumsum()
        for number in np.flatnonzero(counts):
            yield keys[number], order[ends[number] - counts[number] : ends[number]]

    def _add_columns(self, scored: ScoredBatch[LabelledBatch], slices: Array | None) -> None:
        raw, monitor = scored.raw, self._task.monitor
        sample = monitor.sample(scored.rows.batch, scored)
        numbers = cache(raw.numbers.matrix)
        for key, rows in self._groups(slices):
            whole = isinstance(rows, slice)
            part = raw if whole else RawBlock.of(numbers()[rows], raw.codes[:, rows])
            sums = monitor.sums(part, sample, rows)
            self._columns[key] = self._columns[key].merge(sums) if key in self._columns else sums

    def _sum_waiting(self) -> None:
        gathered, numbers = zip(*self._waiting, strict=True)
        joined, grids = Outcomes.join(gathered), self._task.grids
        sums, bins, self._waiting = {}, {}, []
        for key, rows in self._groups(None if numbers[0] is None else np.concatenate(numbers)):
            if grids is not None and key not in grids:
                continue
            outcomes = joined.take(rows)
            unknown = list(self._unknown_classes)
            sums[key] = OutcomeSums.of(outcomes, len(self._classes), unknown, fine=key == ALL)
            if outcomes.margins is not None:
                count = BINS if key == ALL else _slice_bins(len(self._slices))
                grid = grids[key] if grids else BinGrid(count)
                known = outcomes.truth < 2 if self._unknown_classes else slice(None)
                is_positive = outcomes.truth[known] == self._task.positive
                scores, weights = outcomes.margins[known], outcomes.weights[known]
                bins[key] = ScoreBins.of(scores, is_positive, weights, grid)
        self._evaluation = self._evaluation.merge(EvaluationSums(None, sums, {}, bins))


def truth_of(labels: pa.Array, classes: Classes, unknown_classes: dict[str, int]) -> Array:
    """Each label's class number. Unknown ones join `unknown_classes`, numbered from K up."""
    truth = classes.encode(labels).astype(np.int64)
    if (unknown := truth < 0).any():
        values, indices = factorise(labels)
        present, inverse = np.unique(indices[unknown], return_inverse=True)
        texts = texts_of(values.take(present)).to_pylist()
        numbers = [
            unknown_classes.setdefault(text, len(classes) + len(unknown_classes)) for text in texts
        ]
        check_unknown_classes(list(unknown_classes))
        truth[unknown] = np.take(numbers, inverse)
    return truth
