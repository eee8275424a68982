"""The passes of `decide` over held-out rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from streamclf.arrays import Floats
from streamclf.errors import DataError
from streamclf.features.labels.classes import FEWER_CLASSES
from streamclf.fitted.model import FittedModel
from streamclf.jobs.decide.options import DecideOptions
from streamclf.jobs.decide.reading import ScoreReader, Summariser
from streamclf.learning.tasks import CHANGED
from streamclf.models.training import Summary
from streamclf.results import JobLog
from streamclf.rows.scan import Scan
from streamclf.rows.target import NULL_LABEL, Target
from streamclf.scoring.overlap import fitted_rows_in, refuse_rewritten_rows
from streamclf.scoring.scorer import Scorer
from streamclf.summaries import order
from streamclf.summaries.scores import ScoredRows

S = TypeVar("S", bound=Summary)

_SAMPLE_SCORES = 1 << 21
_CLASS_SAMPLE_ROWS = (32, 1 << 16)
_SAMPLE_COPIES = 3  # in a task that merges
_SOLVE_COPIES = 7  # in the process that fits a rule to it


class HeldOutScores:
    """The rows that a rule is fitted on. Making one makes the first pass."""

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
        overlap = fitted_rows_in(scan, model, log)
        columns = [*(target.columns if target else ()), *overlap.columns]
        self._shards = self._reader.scorer.shards(scan, columns)
        if not self._shards:
            raise scan.no_rows({})
        samples = asked.calibrate or asked.minimax or len(model.classes) == 2
        size, sample_bytes = self._sample_size() if samples else (0, 0)
        look = partial(self._reader.survey, overlap, bool(asked.guarantees), size, summarisers)
        summary_bytes = order.BYTES * len(summarisers) + sample_bytes // max(len(self._shards), 16)
        self.first = scan.reduce(look, self._shards, "Scoring", summary_bytes)
        self.rows, self.labelled = self.first.rows, int(self.first.sample.class_rows.sum())
        self.passes = 1
        if not self.rows or (asked.needs_labels and not self.labelled):
            raise scan.no_rows({NULL_LABEL: self.rows} if self.rows else self.first.dropped)
        if asked.guarantees:
            refuse_rewritten_rows(scan, model, overlap)

    def reduce(
        self,
        of_rows: Callable[[ScoredRows], S],
        title: str,
        summary_bytes: int = 0,
        every_row: bool = False,
    ) -> S:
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
        """Arrays and rewritten files have no record, but the very same rows have the same sums."""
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
            # Under other weights only the extremes compare, and only fractions make them telling.
            extremes = np.stack([[found.low, found.high], [fitted.low, fitted.high]])
            fractional = np.nan_to_num(extremes[0]) % 1 != 0
            return bool(fractional.all(axis=0).any()) and _alike(*extremes)
        pairs = [(getattr(found, n), getattr(fitted, n)) for n in ("low", "high", "squares")]
        return all(_alike(*pair) for pair in [*pairs, (found.level_weights, levels)])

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
