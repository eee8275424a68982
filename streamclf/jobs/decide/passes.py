"""The passes of `decide`, which score held-out rows and reduce the scores to summaries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamclf.arrays import Array, Floats, scramble
from streamclf.errors import DataError, listing
from streamclf.features.labels.classes import FEWER_CLASSES
from streamclf.features.values import texts_of
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedRowFinder
from streamclf.jobs.decide.options import DecideOptions
from streamclf.learning.tasks import CHANGED, CountedSummary
from streamclf.models.training import Summary
from streamclf.results import JobLog
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.target import NULL_LABEL, Target
from streamclf.runtime.tasks import merged
from streamclf.scoring.scorer import Scorer
from streamclf.scoring.training_rows import fitted_rows_in
from streamclf.sources.contract import Batch, Shard
from streamclf.summaries import order
from streamclf.summaries.columns import ColumnMoments
from streamclf.summaries.scores import ScoredRows, ScoreSample

S = TypeVar("S", bound=Summary)

_SAMPLE_SCORES = 1 << 21
_CLASS_SAMPLE_ROWS = (32, 1 << 16)
_SAMPLE_COPIES = 3  # that a task holds while it merges two samples
_SOLVE_COPIES = 7  # that the client holds while it fits a rule to the sample
_GATHERED_SCORES = 1 << 17  # small batches are joined, since a merge has a high fixed cost
FITTED_ROWS = (
    "A guarantee holds only on rows that the model has not seen. Give other data, or leave the "
    "fitted rows out with --where."
)
Summariser = Callable[[ScoredRows], Any]


class HeldOutScores:
    """The scores of the rows that a rule is fitted on. The constructor runs the first pass."""

    def __init__(
        self,
        model: FittedModel,
        scan: Scan,
        target: Target | None,
        asked: DecideOptions,
        summarisers: Mapping[str, Summariser],
        log: JobLog,
    ) -> None:
        self._model, self._scan = model, scan
        # Leaving out the rows that lack a label would bias the share of alerts.
        counts_alerts = asked.max_alerts is not None or asked.threshold is not None
        every_row = counts_alerts and asked.weight is None
        self._reader = ScoreReader(Scorer.bind(model, scan, log), target, every_row)
        finder = fitted_rows_in(scan, model, log, refuses_copies=bool(asked.guarantees))
        columns = [*(target.columns if target else ()), *finder.columns]
        self._shards = self._reader.scorer.shards(scan, columns)
        if not self._shards:
            raise scan.no_rows({})
        samples = asked.calibrate or asked.minimax or len(model.classes) == 2
        size, sample_bytes = self._sample_size() if samples else (0, 0)
        survey_of = partial(self._reader.survey, finder, bool(asked.guarantees), size, summarisers)
        summary_bytes = order.BYTES * len(summarisers) + sample_bytes // max(len(self._shards), 16)
        self.first = scan.reduce(survey_of, self._shards, "Scoring", summary_bytes)
        self.rows, self.labelled = self.first.rows, int(self.first.sample.class_rows.sum())
        self.passes = 1
        if not self.rows or (asked.needs_labels and not self.labelled):
            raise scan.no_rows({NULL_LABEL: self.rows} if self.rows else self.first.dropped)
        self.fitted_rows = min(self.first.fitted_rows + finder.copied_rows, self.rows)

    def reduce(
        self,
        of_rows: Callable[[ScoredRows], S],
        title: str,
        summary_bytes: int = 0,
        every_row: bool = False,
    ) -> S:
        """Score the rows again, and merge what `of_rows` makes of each run of them."""
        reader = replace(self._reader, every_row=every_row and self._reader.every_row)
        work = partial(reader.summarise, of_rows)
        counted = self._scan.reduce(work, self._shards, title, summary_bytes)
        self.passes += 1
        if sum(counted.rows) != (self.rows if every_row else self.labelled):
            raise DataError(CHANGED)
        return counted.summary

    def require_memory(self, task_bytes: int, what: str) -> None:
        self._scan.runtime.budget.require(task_bytes, what, FEWER_CLASSES)

    def are_the_training_rows(self) -> bool:
        """Whether the rows have the fit's own counts and sums. It needs no record of files."""
        fitted, by_class = self._model.profile, bool(self.labelled)
        counts, totals, levels = self._model.class_rows, fitted.class_totals, fitted.level_weights
        if not by_class:
            counts, totals, levels = (a.sum(axis=-1)[..., None] for a in (counts, totals, levels))
        if not np.array_equal(self.first.sample.class_rows if by_class else [self.rows], counts):
            return False
        if not (by_class or len(fitted.low) or len(levels)):
            return False
        work = partial(replace(self._reader, every_row=not by_class).moments, by_class)
        found = self._scan.reduce(work, self._shards, "Comparing").profile()
        self.passes += 1
        if not _alike(found.class_totals, totals):
            # The weights differ, so only the columns' extremes can be compared. Whole numbers often
            # agree by chance, so some column's extremes must both be fractional.
            extremes = np.stack([[found.low, found.high], [fitted.low, fitted.high]])
            fractional = np.nan_to_num(extremes[0]) % 1 != 0
            return bool(fractional.all(axis=0).any()) and _alike(*extremes)
        pairs = [(getattr(found, n), getattr(fitted, n)) for n in ("low", "high", "squares")]
        return all(_alike(*pair) for pair in [*pairs, (found.level_weights, levels)])

    def _sample_size(self) -> tuple[int, int]:
        """Return the rows to sample of each class, and the bytes of the whole sample."""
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


@dataclass(frozen=True)
class ScoreSurvey:
    """The summary of the first pass: a sample of the scores, and what each guarantee needs."""

    sample: ScoreSample  # of the rows that have a label
    summaries: Mapping[str, Any]  # by the flag of the rule that asked for it
    rows: int
    dropped: Counter[str]
    fitted_rows: int

    def merge(self, other: ScoreSurvey) -> ScoreSurvey:
        return ScoreSurvey(
            self.sample.merge(other.sample),
            {flag: own.merge(other.summaries[flag]) for flag, own in self.summaries.items()},
            self.rows + other.rows,
            self.dropped + other.dropped,
            self.fitted_rows + other.fitted_rows,
        )


class _Rows(NamedTuple):
    batch: Batch
    y: Array  # class numbers, with -1 for a row without a label
    weights: Floats


@dataclass(frozen=True)
class ScoreReader:
    """The work of a task. `survey`, `summarise` and `moments` each turn shards into a summary."""

    scorer: Scorer
    target: Target | None
    every_row: bool  # whether rows without a label are read too

    def read(self, shards: Sequence[Shard], dropped: Counter[str]) -> Iterator[_Rows]:
        if self.target and not self.every_row:
            for rows in self.target.read(batches_of(shards), dropped):
                weights = np.ones(len(rows)) if rows.weights is None else rows.weights
                yield _Rows(rows.batch, self._classes(rows.batch, rows.labels, None), weights)
            return
        for batch in filter(len, batches_of(shards)):
            y = np.full(len(batch), -1)
            if self.target:
                y = self._classes(batch, *self.target.labels_of(batch))
            yield _Rows(batch, y, np.ones(len(y)))

    def _classes(self, batch: Batch, labels: Any, missing: Array | None) -> Array:
        y = self.scorer.classes.encode(labels)
        missing = np.zeros(len(y), bool) if missing is None else missing
        if (unknown := (y < 0) & ~missing).any():
            row = int(unknown.argmax())
            raise DataError(
                f"The label is {texts_of(labels.slice(row, 1))[0].as_py()!r} at "
                f"{batch.locate(row)}, but the model's classes are "
                f"{listing(self.scorer.classes.texts)}. Check --label, or leave such rows out with "
                "--where."
            )
        return np.where(missing, -1, y)

    def scored(self, batches: Iterator[_Rows]) -> Iterator[ScoredRows]:
        """Score the batches, and yield them in large runs. At least one run is yielded."""
        waiting, size = [ScoredRows.empty(len(self.scorer.classes))], 0
        for item in self.scorer.score(batches, lambda rows: rows.batch):
            batch, y, weights = item.rows
            waiting.append(ScoredRows(item.scores, y, weights, scramble(batch.identities(), 0)))
            size += item.scores.size
            if size >= _GATHERED_SCORES:
                yield ScoredRows.join(waiting)
                waiting, size = waiting[:1], 0
        yield ScoredRows.join(waiting)

    def survey(
        self,
        finder: FittedRowFinder,
        refuses_fitted: bool,
        size: int,
        summarisers: Mapping[str, Summariser],
        shards: Sequence[Shard],
    ) -> ScoreSurvey:
        dropped: Counter[str] = Counter()
        fitted_rows = 0

        def checked_rows() -> Iterator[_Rows]:
            nonlocal fitted_rows
            for rows in self.read(shards, dropped):
                fitted_rows += finder.rows_in(rows.batch)
                if fitted_rows and refuses_fitted:
                    raise _in_the_fit(finder, rows.batch)
                yield rows

        def survey_of(rows: ScoredRows) -> ScoreSurvey:
            summaries = {flag: summarise(rows) for flag, summarise in summarisers.items()}
            sample = ScoreSample.of(size, rows.labelled())
            return ScoreSurvey(sample, summaries, len(rows), Counter(), 0)

        surveys = map(survey_of, self.scored(checked_rows()))
        # Merging pairwise is quicker for summaries that grow, but would hold several samples.
        total = reduce(ScoreSurvey.merge, surveys) if size else merged(surveys)
        return replace(total, dropped=dropped, fitted_rows=fitted_rows)

    def summarise(self, of_rows: Summariser, shards: Sequence[Shard]) -> CountedSummary[Any]:
        parts = self.scored(self.read(shards, Counter()))
        total = reduce(CountedSummary.merge, (CountedSummary(of_rows(p), (len(p),)) for p in parts))
        return CountedSummary(total.summary, (sum(total.rows),))

    def moments(self, by_class: bool, shards: Sequence[Shard]) -> ColumnMoments:
        layout = self.scorer.encoder.layout.without_slots()
        classes = len(self.scorer.classes) if by_class else 1
        total = ColumnMoments.empty(layout.numbers, layout.levels, classes)
        for batch, y, weights in self.read(shards, Counter()):
            raw = layout.extract(batch.table, batch.locate)[0]
            total = total.merge(ColumnMoments.of(raw, y % classes, weights, layout.levels, classes))
        return total


def _in_the_fit(finder: FittedRowFinder, batch: Batch) -> DataError:
    files = batch.file_indices()
    run = next(run for run in batch.runs if finder.rows_in(batch.filter(files == run.file)))
    where = finder.ranges[run.file][0][2]
    which = f"those that pass {where.text!r}" if where else "all of them"
    return DataError(f"Rows of {run.path} were in the fit ({which}). {FITTED_ROWS}")
