"""The passes of `decide` over labelled rows, and what a task does in each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from streamclf.arrays import Floats
from streamclf.decisions.neyman_pearson import margins
from streamclf.errors import DataError, listing
from streamclf.features.classes import FEWER_CLASSES
from streamclf.features.values import texts_of
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedRowFinder
from streamclf.fitted.scoring import Scorer, fitted_rows_in
from streamclf.models.training import Summary
from streamclf.results import JobLog
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.target import LabelledBatch, Target
from streamclf.rows.tasks import CHANGED, CountedSummary, ExampleReader, column_moments
from streamclf.sources.contract import Shard
from streamclf.summaries import order
from streamclf.summaries.order import BitPrefix, TopValues
from streamclf.summaries.scores import ScoredRows, ScoreSample

S = TypeVar("S", bound=Summary)

_SAMPLE_SCORES = 1 << 21
_CLASS_SAMPLE_ROWS = (32, 1 << 16)
_GATHERED_SCORES = 1 << 17  # small batches are joined, since a merge has a high fixed cost
_SAMPLE_COPIES = 3  # in a task that merges
_SOLVE_COPIES = 7  # in the process that fits a rule to it
FITTED_ROWS = (
    "The false-alarm guarantee holds only on rows that the model has not seen. Give other data, "
    "or leave the fitted rows out with --where."
)


@dataclass(frozen=True)
class ScoreSurvey:
    """All that the first pass finds."""

    sample: ScoreSample
    negatives: TopValues | None  # their highest margins, where a threshold is wanted
    dropped: Counter[str]
    fitted_rows: int

    def merge(self, other: ScoreSurvey) -> ScoreSurvey:
        return ScoreSurvey(
            self.sample.merge(other.sample),
            self.negatives and other.negatives and self.negatives.merge(other.negatives),
            self.dropped + other.dropped,
            self.fitted_rows + other.fitted_rows,
        )


@dataclass(frozen=True)
class ScoreReader:
    """Turns shards into scored rows."""

    scorer: Scorer
    target: Target

    def labelled(self, shards: Sequence[Shard], dropped: Counter[str]) -> Iterator[LabelledBatch]:
        return self.target.read(batches_of(shards), dropped)

    def scored(self, batches: Iterator[LabelledBatch]) -> Iterator[ScoredRows]:
        """At least once, if only with no rows."""
        classes = self.scorer.classes
        waiting, size = [ScoredRows.empty(len(classes))], 0
        for item in self.scorer.score(batches, lambda rows: rows.batch):
            rows, y = item.rows, classes.encode(item.rows.labels)
            if y.min() < 0:
                raise self._unknown_class(rows, int(y.argmin()))
            weights = np.ones(len(y)) if rows.weights is None else rows.weights
            waiting.append(ScoredRows(item.scores, y, weights, self.target.keys(rows.batch)))
            size += item.scores.size
            if size >= _GATHERED_SCORES:
                yield ScoredRows.join(waiting)
                waiting, size = waiting[:1], 0
        yield ScoredRows.join(waiting)

    def _unknown_class(self, rows: LabelledBatch, row: int) -> DataError:
        found = texts_of(rows.labels.slice(row, 1))[0].as_py()
        return DataError(
            f"The label is {found!r} at {rows.batch.locate(row)}, but the model's classes are "
            f"{listing(self.scorer.classes.texts)}. Check --label, or leave such rows out with "
            "--where."
        )


def negatives_in(within: BitPrefix, positive: int, rows: ScoredRows) -> TopValues:
    return within.summarise(margins(rows.scores[rows.y != positive], positive))


def _survey_scores(
    reader: ScoreReader,
    overlap: FittedRowFinder,
    size: int,
    positive: int | None,
    shards: Sequence[Shard],
) -> ScoreSurvey:
    dropped: Counter[str] = Counter()
    fitted_rows = 0

    def watched() -> Iterator[LabelledBatch]:
        nonlocal fitted_rows
        for rows in reader.labelled(shards, dropped):
            fitted_rows += overlap.rows_in(rows.batch)
            if fitted_rows and positive is not None:
                raise _in_the_fit(overlap, rows)
            yield rows

    total = None
    for rows in reader.scored(watched()):
        negatives = None if positive is None else negatives_in(BitPrefix(), positive, rows)
        look = ScoreSurvey(ScoreSample.of(size, rows), negatives, Counter(), 0)
        total = look if total is None else total.merge(look)
    assert total
    return replace(total, dropped=dropped, fitted_rows=fitted_rows)


def _in_the_fit(overlap: FittedRowFinder, rows: LabelledBatch) -> DataError:
    batch, files = rows.batch, rows.batch.file_indices()
    run = next(run for run in batch.runs if overlap.rows_in(batch.filter(files == run.file)))
    where = overlap.ranges[run.file][0][2]
    which = f"those that pass {where.text!r}" if where else "all of them"
    return DataError(f"Rows of {run.path} were in the fit ({which}). {FITTED_ROWS}")


def _summarise(
    reader: ScoreReader, of_rows: Callable[[ScoredRows], S], shards: Sequence[Shard]
) -> CountedSummary[S]:
    total, count = None, 0
    for rows in reader.scored(reader.labelled(shards, Counter())):
        summary, count = of_rows(rows), count + len(rows)
        total = summary if total is None else total.merge(summary)
    assert total is not None
    return CountedSummary(total, (count,))


class HeldOutScores:
    """The labelled rows that a rule is fitted on. Making one makes the first pass."""

    def __init__(
        self, model: FittedModel, scan: Scan, target: Target, for_threshold: bool, log: JobLog
    ) -> None:
        self._model, self._scan = model, scan
        self._reader = ScoreReader(Scorer.bind(model, scan, log), target)
        overlap = fitted_rows_in(scan, model)
        self._shards = self._reader.scorer.shards(scan, [*target.columns, *overlap.columns])
        if not self._shards:
            raise scan.no_rows({})
        size, sample_bytes = self._sample_size()
        positive = model.classes.positive if for_threshold else None
        look = partial(_survey_scores, self._reader, overlap, size, positive)
        summary_bytes = order.BYTES * for_threshold + sample_bytes // max(len(self._shards), 16)
        self.first = scan.reduce(look, self._shards, "Scoring", summary_bytes)
        self.rows, self.passes = int(self.first.sample.class_rows.sum()), 1
        if not self.rows:
            raise scan.no_rows(self.first.dropped)

    def reduce(self, of_rows: Callable[[ScoredRows], S], title: str, summary_bytes: int = 0) -> S:
        work = partial(_summarise, self._reader, of_rows)
        counted = self._scan.reduce(work, self._shards, title, summary_bytes)
        self.passes += 1
        if sum(counted.rows) != self.rows:
            raise DataError(CHANGED)
        return counted.summary

    def require_memory(self, task_bytes: int, what: str) -> None:
        self._scan.runtime.budget.require(task_bytes, what, FEWER_CLASSES)

    def are_the_training_rows(self) -> bool:
        """Arrays and rewritten files have no record, but the very same rows have the same sums."""
        model, target = self._model, self._reader.target
        fitted, sample = model.profile, self.first.sample
        if not np.array_equal(sample.class_rows, model.class_rows):
            return False
        reader = ExampleReader(target, model.classes, model.encoder.layout.without_slots())
        work = partial(column_moments, reader)
        found = self._scan.reduce(work, self._shards, "Comparing").summary.profile()
        self.passes += 1
        if not _alike(found.class_totals, fitted.class_totals):
            # Under other weights only the extremes compare, and only fractions make them telling.
            extremes = np.stack([[found.low, found.high], [fitted.low, fitted.high]])
            fractional = np.nan_to_num(extremes[0]) % 1 != 0
            return bool(fractional.all(axis=0).any()) and _alike(*extremes)
        names = ("low", "high", "squares", "level_weights")
        return all(_alike(getattr(found, name), getattr(fitted, name)) for name in names)

    def _sample_size(self) -> tuple[int, int]:
        """Rows a class, and the bytes of the whole sample."""
        classes = len(self._model.classes)
        size = int(np.clip(_SAMPLE_SCORES // classes**2, *_CLASS_SAMPLE_ROWS))
        counts = [shard.rows for shard in self._shards]
        rows = size * classes if None in counts else min(size * classes, sum(filter(None, counts)))
        sample_bytes = 8 * rows * (classes + 3)
        copies = max(_SAMPLE_COPIES, _SOLVE_COPIES // self._scan.runtime.budget.threads)
        self.require_memory(copies * sample_bytes, f"A sample of the scores of {classes:,} classes")
        return size, sample_bytes


def _alike(one: Floats, other: Floats) -> bool:
    return bool(np.allclose(one, other, rtol=1e-9, atol=0, equal_nan=True))
