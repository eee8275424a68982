"""The sums behind `evaluate`'s metrics, and the task that builds them.

Sums are kept for all rows (the key `ALL`) and for each "slice": the rows with one value of --by.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats, scramble
from streamclf.blocks.raw import RawBlock
from streamclf.decisions.nearest import largest_first
from streamclf.decisions.thresholds import margins as margins_of
from streamclf.errors import DataError, listing
from streamclf.expressions.expression import counting_faults
from streamclf.features.labels.classes import Classes
from streamclf.features.values import factorise, texts_of
from streamclf.fitted.provenance import FittedRowFinder
from streamclf.jobs.evaluate.against import ALL_SAMPLE_ROWS, SAMPLE_ROWS, PairedSums, Rival
from streamclf.jobs.evaluate.slicing import ALL, SliceKey, Slicing
from streamclf.learning.sampling import sample_keys
from streamclf.rows.scan import batches_of
from streamclf.rows.target import NULL_LABEL, LabelledBatch, Target
from streamclf.scoring.drift_monitor import DriftMonitor, empty_column_sums
from streamclf.scoring.quality import ALL_BINS, BINS
from streamclf.scoring.scorer import ScoredBatch, Scorer
from streamclf.sources.contract import Batch, Shard
from streamclf.summaries.columns import ColumnSums
from streamclf.summaries.outcomes import Outcomes, OutcomeSums, of_truth, soft_metrics_of
from streamclf.summaries.score_bins import BinGrid, ScoreBins
from streamclf.summaries.scores import ScoredRows
from streamclf.summaries.table_sample import TableSample

MAX_UNKNOWN_CLASSES = 1000
_GATHERED_ROWS = 1 << 17  # the rows to buffer before summing, since sorting in bulk is cheaper
S = TypeVar("S", OutcomeSums, ColumnSums, ScoreBins, PairedSums)


@dataclass(frozen=True)
class EvaluationSums:
    """The mergeable summary of an evaluation. A `SliceKey` is `ALL` or the key of one slice."""

    slicing: Slicing | None
    outcomes: Mapping[SliceKey, OutcomeSums] = field(default_factory=dict)
    columns: Mapping[SliceKey, ColumnSums] = field(default_factory=dict)  # to measure drift
    bins: Mapping[SliceKey, ScoreBins] = field(default_factory=dict)  # for a two-class AUC
    dropped: Counter[str] = field(default_factory=Counter)  # rows left out, by reason
    unseen: Counter[str] = field(default_factory=Counter)  # values that have no level, by column
    training_rows: int = 0  # how many of the evaluated rows the model was also fitted on
    sample: TableSample | None = None  # a sample of the rows, with only the feature columns
    # The last three fields are for --against. The rival is the second model.
    paired: Mapping[SliceKey, PairedSums] = field(default_factory=dict)
    rival_bins: Mapping[SliceKey, ScoreBins] = field(default_factory=dict)
    rival_training_rows: int = 0

    def merge(self, other: EvaluationSums) -> EvaluationSums:
        outcomes = _merged(self.outcomes, other.outcomes)
        if ALL in outcomes:
            check_unknown_classes(outcomes[ALL].unknown_classes)
        if self.slicing:
            self.slicing.check(len(outcomes) - 1)
        most, sampled = (
            _bins_per_slice(len(outcomes) - 1),
            _sample_rows_per_slice(len(outcomes) - 1),
        )
        return EvaluationSums(
            self.slicing,
            outcomes,
            _merged(self.columns, other.columns),
            _shrink_slices(most, _merged(self.bins, other.bins)),
            self.dropped + other.dropped,
            self.unseen + other.unseen,
            self.training_rows + other.training_rows,
            self.sample.merge(other.sample) if self.sample and other.sample else other.sample,
            _shrink_slices(sampled, _merged(self.paired, other.paired)),
            _shrink_slices(most, _merged(self.rival_bins, other.rival_bins)),
            self.rival_training_rows + other.rival_training_rows,
        )


def _merged(first: Mapping[SliceKey, S], second: Mapping[SliceKey, S]) -> dict[SliceKey, S]:
    return {**first, **{k: first[k].merge(s) if k in first else s for k, s in second.items()}}


def _shrink_slices(most: int, found: Mapping[SliceKey, Any]) -> dict[SliceKey, Any]:
    return {key: each if key == ALL else each.within(most) for key, each in found.items()}


def _sample_rows_per_slice(slices: int) -> int:
    return min(SAMPLE_ROWS, ALL_SAMPLE_ROWS // max(slices, 1))


def _bins_per_slice(slices: int) -> int:
    return min(BINS, ALL_BINS // max(slices, 1))


def check_unknown_classes(unknown_classes: Sequence[str]) -> None:
    if len(unknown_classes) > MAX_UNKNOWN_CLASSES:
        raise DataError(
            f"The label has over {MAX_UNKNOWN_CLASSES:,} values that are not classes of the "
            f"model, such as {listing(unknown_classes[:3])}. Check --label."
        )


class SumsBuilder:
    """Gathers the outcomes of one task's rows into an `EvaluationSums`.

    `grids` is given in a second pass that refines the AUC. That pass covers only the slices that
    are keys of `grids`, and counts each slice's scores in the finer histogram bins given there.
    """

    def __init__(
        self,
        classes: Classes,
        target: Target,
        positive: int | None,
        slicing: Slicing | None,
        grids: Mapping[SliceKey, BinGrid] | None,
    ) -> None:
        self._classes, self._target, self._positive = classes, target, positive
        self._slicing, self._grids = slicing, grids
        self.unknown_classes: dict[str, int] = {}
        self._slices: dict[SliceKey, int] = {}
        self._waiting: list[tuple[Outcomes, Array | None]] = []
        self._evaluation = EvaluationSums(slicing)
        self._dropped: Counter[str] = Counter()
        self._unlabelled: set[SliceKey] = set()  # slices in which some row has no label

    def labelled(self, shards: Sequence[Shard]) -> Iterator[LabelledBatch]:
        slicing = self._slicing if self._grids is None else None
        for batch in batches_of(shards):
            before = self._dropped[NULL_LABEL]
            yield from self._target.read([batch], self._dropped)
            if slicing and self._dropped[NULL_LABEL] > before:
                # `read` has counted this batch's expression errors. Do not count them again.
                with counting_faults():
                    self._note_unlabelled(batch, slicing)

    def _note_unlabelled(self, batch: Batch, slicing: Slicing) -> None:
        """Record the slices that have unlabelled rows, so that --require checks those too."""
        numbers = self._slice_numbers(batch, slicing)[self._target.labels_of(batch)[1]]
        keys = list(self._slices)
        self._unlabelled.update(keys[number] for number in np.unique(numbers))

    def truth_and_weights(self, rows: LabelledBatch) -> tuple[Array, Floats]:
        truth = truth_of(rows.labels, self._classes, self.unknown_classes)
        return truth, np.ones(len(truth)) if rows.weights is None else rows.weights

    def add(self, batch: Batch, outcomes: Outcomes) -> Array | None:
        """Add the batch's outcomes. Return each row's slice number, or None without --by."""
        slices = self._slice_numbers(batch, self._slicing) if self._slicing else None
        self._waiting.append((outcomes, slices))
        if sum(len(outcomes) for outcomes, _ in self._waiting) >= _GATHERED_ROWS:
            self._sum_waiting()
        return slices

    def finish(self) -> EvaluationSums:
        if self._waiting:
            self._sum_waiting()
        sums = dict.fromkeys(self._unlabelled, OutcomeSums.empty(len(self._classes)))
        return self._evaluation.merge(EvaluationSums(None, sums, dropped=self._dropped))

    def _slice_numbers(self, batch: Batch, slicing: Slicing) -> Array:
        values, indices = factorise(slicing.values_of(batch.table))
        present = np.flatnonzero(np.bincount(indices.astype(np.intp)))
        numbers, slices = np.zeros(len(values), np.uint16), self._slices
        for index, text in zip(present, texts_of(values.take(present)).to_pylist(), strict=True):
            numbers[index] = slices.setdefault((text,), len(slices))
            slicing.check(len(slices))
        return numbers.take(indices)

    def groups(self, slices: Array | None) -> Iterator[tuple[SliceKey, Any]]:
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

    def _sum_waiting(self) -> None:
        gathered, numbers = zip(*self._waiting, strict=True)
        joined, grids, unknown = Outcomes.join(gathered), self._grids, list(self.unknown_classes)
        sums, bins, rival_bins, paired, self._waiting = {}, {}, {}, {}, []
        for key, rows in self.groups(None if numbers[0] is None else np.concatenate(numbers)):
            if grids is not None and key not in grids:
                continue
            outcomes, slices = joined.take(rows), 1 if key == ALL else len(self._slices)
            sums[key] = OutcomeSums.of(outcomes, len(self._classes), unknown, fine=key == ALL)
            ranked = ScoredRows.empty(2)
            if outcomes.margins is not None:
                grid = grids[key] if grids else BinGrid(_bins_per_slice(slices))
                known = outcomes.truth < 2 if unknown else slice(None)
                is_positive = outcomes.truth[known] == self._positive
                scores, weights = outcomes.margins[known], outcomes.weights[known]
                bins[key] = ScoreBins.of(scores, is_positive, weights, grid)
                if outcomes.paired is not None and outcomes.keys is not None:
                    both = np.column_stack([scores, outcomes.paired[known, 3]])
                    rival_bins[key] = ScoreBins.of(both[:, 1], is_positive, weights, grid)
                    ranked = ScoredRows(both, 1 * is_positive, weights, outcomes.keys[known])
            if outcomes.paired is not None:
                size = _sample_rows_per_slice(slices)
                paired[key] = PairedSums.of(outcomes.paired, outcomes.weights, ranked, size)
        found = EvaluationSums(None, sums, bins=bins, rival_bins=rival_bins, paired=paired)
        self._evaluation = self._evaluation.merge(found)


def truth_of(labels: pa.Array, classes: Classes, unknown_classes: dict[str, int]) -> Array:
    """Each label's class number. An unknown label gets a new number, kept in `unknown_classes`."""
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


@dataclass(frozen=True)
class EvaluationTask:
    """Scores some shards, and returns their `EvaluationSums`. See `SumsBuilder` for `grids`."""

    scorer: Scorer
    monitor: DriftMonitor
    target: Target
    positive: int | None
    slicing: Slicing | None
    fitted_rows: FittedRowFinder
    top: int | None = None
    sample: TableSample | None = None  # an empty sample to fill with rows; None to take no sample
    grids: Mapping[SliceKey, BinGrid] | None = None
    rival: Rival | None = None
    bins_rival: bool = False  # whether `grids` are for the rival's scores

    def __call__(self, shards: Sequence[Shard]) -> EvaluationSums:
        sums = SumsBuilder(
            self.scorer.classes, self.target, self.positive, self.slicing, self.grids
        )
        if self.grids is not None:
            self._bin_again(sums, shards)
            return sums.finish()
        columns: dict[SliceKey, ColumnSums] = {}
        unseen, sample, training_rows, rival_rows = Counter[str](), self.sample, 0, 0
        for scored, rival_scores in self._scored(sums.labelled(shards)):
            batch = scored.rows.batch
            slices = sums.add(batch, self._outcomes(sums, scored, rival_scores))
            self._add_columns(columns, scored, sums.groups(slices))
            unseen.update(scored.unseen)
            training_rows += self.fitted_rows.rows_in(batch)
            rival_rows += self.rival.fitted_rows.rows_in(batch) if self.rival else 0
            if sample:
                features = batch.table.select(self.scorer.encoder.layout.columns)
                sample = sample.with_rows(features, sample_keys(batch, self.target), None)
        found = sums.finish()
        empty = dict.fromkeys(found.outcomes, empty_column_sums(self.scorer.encoder.layout))
        return replace(
            found,
            columns=empty | columns,
            unseen=+unseen,
            training_rows=training_rows,
            sample=sample,
            rival_training_rows=rival_rows,
        )

    def _scored(
        self, rows: Iterator[LabelledBatch]
    ) -> Iterator[tuple[ScoredBatch[LabelledBatch], Floats | None]]:
        """Yield each batch as the model scored it, with the rival's scores if there is one."""
        if self.rival is None:
            return ((each, None) for each in self.scorer.score(rows, lambda rows: rows.batch))
        first = self.rival.scorer.score(rows, lambda rows: rows.batch)
        # k-NN holds batches until it has enough to search. To save memory meanwhile, keep only
        # the rival's scores, not its encoded features.
        kept = ((each.rows, each.scores) for each in first)
        both = self.scorer.score(kept, lambda pair: pair[0].batch)
        return ((replace(each, rows=each.rows[0]), each.rows[1]) for each in both)  # type: ignore[arg-type, misc]

    def _bin_again(self, sums: SumsBuilder, shards: Sequence[Shard]) -> None:
        ranker = self.rival if self.rival and self.bins_rival else self
        assert ranker.positive is not None
        for scored in ranker.scorer.score(sums.labelled(shards), lambda rows: rows.batch):
            truth, weights = sums.truth_and_weights(scored.rows)
            margins = margins_of(scored.scores, ranker.positive)
            sums.add(scored.rows.batch, Outcomes(truth, np.zeros_like(truth), weights, margins))

    def _outcomes(
        self, sums: SumsBuilder, scored: ScoredBatch[LabelledBatch], rival_scores: Floats | None
    ) -> Outcomes:
        scorer, positive, scores = self.scorer, self.positive, scored.scores
        truth, weights = sums.truth_and_weights(scored.rows)
        margins = None if positive is None else margins_of(scores, positive)
        probabilities = scorer.probabilities(scores) if scorer.has_probabilities else None
        soft_metrics = (
            None if probabilities is None else soft_metrics_of(probabilities, truth, positive)
        )
        lists = self._top_and_set_hits(scores, truth)
        own = Outcomes(truth, scorer.decide(scores), weights, margins, soft_metrics, lists)
        if self.rival is None or rival_scores is None:
            return own
        paired = self.rival.compare(rival_scores, own, probabilities, list(sums.unknown_classes))
        ranks = self.rival.positive is not None
        keys = scramble(scored.rows.batch.identities(), 0) if ranks else None
        return replace(own, paired=paired, keys=keys)

    def _top_and_set_hits(self, scores: Floats, truth: Array) -> Array | None:
        """Each row's (1 if --top holds its class, 1 if its prediction set does, the set's size).

        Returns None if neither --top nor prediction sets were asked for.
        """
        scorer, top = self.scorer, self.top
        if not (top or scorer.policy.sets):
            return None
        lists = np.zeros((len(truth), 3), np.int32)
        if top:
            lists[:, 0] = (truth == largest_first(scorer.policy.merits(scores), top).T).any(axis=0)
        if scorer.policy.sets:
            members = scorer.members(scores)
            lists[:, 1], lists[:, 2] = of_truth(members, truth), members.sum(axis=1)
        return lists

    def _add_columns(
        self,
        columns: dict[SliceKey, ColumnSums],
        scored: ScoredBatch[LabelledBatch],
        groups: Iterator[tuple[SliceKey, Any]],
    ) -> None:
        raw, sample = scored.raw, self.monitor.sample(scored.rows.batch, scored)
        numbers = cache(raw.numbers.matrix)
        for key, rows in groups:
            whole = isinstance(rows, slice)
            part = raw if whole else RawBlock.of(numbers()[rows], raw.codes[:, rows])
            sums = self.monitor.sums(part, sample, rows)
            columns[key] = columns[key].merge(sums) if key in columns else sums
