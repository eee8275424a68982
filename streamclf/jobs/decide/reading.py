"""What a task of `decide` does: from shards to scored rows, and from those to a summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamclf.arrays import Array, Floats, scramble
from streamclf.errors import DataError, listing
from streamclf.features.values import texts_of
from streamclf.fitted.provenance import FittedRowFinder
from streamclf.learning.tasks import CountedSummary
from streamclf.rows.scan import batches_of
from streamclf.rows.target import Target
from streamclf.scoring.scorer import Scorer
from streamclf.sources.contract import Batch, Shard
from streamclf.summaries.columns import ColumnMoments
from streamclf.summaries.scores import ScoredRows, ScoreSample

_GATHERED_SCORES = 1 << 17  # small batches are joined, since a merge has a high fixed cost
FITTED_ROWS = (
    "A guarantee holds only on rows that the model has not seen. Give other data, or leave the "
    "fitted rows out with --where."
)
Summariser = Callable[[ScoredRows], Any]


@dataclass(frozen=True)
class ScoreSurvey:
    """All that the first pass finds."""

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
    y: Array  # -1 without a label
    weights: Floats


@dataclass(frozen=True)
class ScoreReader:
    scorer: Scorer
    target: Target | None
    every_row: bool  # also those without a label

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
        for row in np.flatnonzero((y < 0) & ~missing)[:1].tolist():
            raise DataError(
                f"The label is {texts_of(labels.slice(row, 1))[0].as_py()!r} at "
                f"{batch.locate(row)}, but the model's classes are "
                f"{listing(self.scorer.classes.texts)}. Check --label, or leave such rows out with "
                "--where."
            )
        return np.where(missing, -1, y)

    def scored(self, batches: Iterator[_Rows]) -> Iterator[ScoredRows]:
        """At least once, if only with no rows."""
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
        overlap: FittedRowFinder,
        refuses_fitted: bool,
        size: int,
        summarisers: Mapping[str, Summariser],
        shards: Sequence[Shard],
    ) -> ScoreSurvey:
        dropped: Counter[str] = Counter()
        fitted_rows = 0

        def watched() -> Iterator[_Rows]:
            nonlocal fitted_rows
            for rows in self.read(shards, dropped):
                fitted_rows += overlap.rows_in(rows.batch)
                if fitted_rows and refuses_fitted:
                    raise _in_the_fit(overlap, rows.batch)
                yield rows

        def look(rows: ScoredRows) -> ScoreSurvey:
            summaries = {flag: summarise(rows) for flag, summarise in summarisers.items()}
            sample = ScoreSample.of(size, rows.labelled())
            return ScoreSurvey(sample, summaries, len(rows), Counter(), 0)

        total = _merged(map(look, self.scored(watched())), pairwise=not size)
        return replace(total, dropped=dropped, fitted_rows=fitted_rows)

    def summarise(self, of_rows: Summariser, shards: Sequence[Shard]) -> CountedSummary[Any]:
        parts = self.scored(self.read(shards, Counter()))
        total = _merged(CountedSummary(of_rows(rows), (len(rows),)) for rows in parts)
        return CountedSummary(total.summary, (sum(total.rows),))

    def moments(self, by_class: bool, shards: Sequence[Shard]) -> ColumnMoments:
        layout = self.scorer.encoder.layout.without_slots()
        classes = len(self.scorer.classes) if by_class else 1
        total = ColumnMoments.empty(layout.numbers, layout.levels, classes)
        for batch, y, weights in self.read(shards, Counter()):
            raw = layout.extract(batch.table, batch.locate)[0]
            total = total.merge(ColumnMoments.of(raw, y % classes, weights, layout.levels, classes))
        return total


def _merged(summaries: Iterable[Any], pairwise: bool = False) -> Any:
    """`pairwise` suits many small summaries whose total grows, and holds a few more at a time."""
    waiting: list[Any] = []
    for count, summary in enumerate(summaries, 1):
        waiting.append(summary)
        while len(waiting) > (count.bit_count() if pairwise else 1):
            waiting[-2:] = [waiting[-2].merge(waiting[-1])]
    while len(waiting) > 1:
        waiting[-2:] = [waiting[-2].merge(waiting[-1])]
    return waiting[0]


def _in_the_fit(overlap: FittedRowFinder, batch: Batch) -> DataError:
    files = batch.file_indices()
    run = next(run for run in batch.runs if overlap.rows_in(batch.filter(files == run.file)))
    where = overlap.ranges[run.file][0][2]
    which = f"those that pass {where.text!r}" if where else "all of them"
    return DataError(f"Rows of {run.path} were in the fit ({which}). {FITTED_ROWS}")
