"""The task that evaluates a model: it scores some shards, and sums the outcomes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, scramble
from streamclf.blocks.raw import RawBlock
from streamclf.decisions.nearest import largest_first
from streamclf.decisions.thresholds import margins as margins_of
from streamclf.fitted.provenance import FittedRowFinder
from streamclf.jobs.evaluate.against import Rival
from streamclf.jobs.evaluate.slicing import SliceKey, Slicing
from streamclf.jobs.evaluate.sums import EvaluationSums, SumsBuilder
from streamclf.learning.sampling import sample_keys
from streamclf.rows.target import LabelledBatch, Target
from streamclf.scoring.drift_monitor import DriftMonitor, empty_column_sums
from streamclf.scoring.scorer import ScoredBatch, Scorer
from streamclf.sources.contract import Shard
from streamclf.summaries.columns import ColumnSums
from streamclf.summaries.outcomes import Outcomes, beliefs_of, of_truth
from streamclf.summaries.score_bins import BinGrid
from streamclf.summaries.table_sample import TableSample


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
                sample = sample.with_rows(features, sample_keys(batch, self.target.seed), None)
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
        # Only the rival's scores are kept, since batches may wait for a block of the model.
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
        beliefs = None if probabilities is None else beliefs_of(probabilities, truth, positive)
        lists = self._lists(scores, truth)
        own = Outcomes(truth, scorer.decide(scores), weights, margins, beliefs, lists)
        if self.rival is None or rival_scores is None:
            return own
        paired = self.rival.compare(rival_scores, own, probabilities, list(sums.unknown_classes))
        ranks = self.rival.positive is not None
        keys = scramble(scored.rows.batch.identities(), 0) if ranks else None
        return replace(own, paired=paired, keys=keys)

    def _lists(self, scores: Floats, truth: Array) -> Array | None:
        """Return for each row: is its class in the top, is it in the set, and the set's size."""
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
