"""`--importance`: how much the loss rises when a column takes other rows' values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats, scramble
from streamclf.expressions.faults import counting_faults
from streamclf.features.block import FeatureBlock, OneHot
from streamclf.features.cross import Cross
from streamclf.features.derived import Derived
from streamclf.features.step import SparseStep
from streamclf.fitted.scoring import Scorer
from streamclf.rows.sampling import sample_keys
from streamclf.rows.scan import batches_of
from streamclf.rows.target import Target
from streamclf.sources.contract import Batch, Shard
from streamclf.summaries.outcomes import log_losses
from streamclf.summaries.scores import ArraySums
from streamclf.summaries.table_sample import SampledRows, TableSample

DONORS = TableSample(most_rows=1 << 14, most_bytes=4 << 20)


@dataclass(frozen=True)
class ImportanceTask:
    scorer: Scorer
    target: Target
    donors: SampledRows  # whose values the rows take

    def __call__(self, shards: Sequence[Shard]) -> ArraySums:
        """Σw times the rise in loss for each column; the rows and Σw."""
        rises, totals = np.zeros(len(self.scorer.encoder.layout.columns)), np.zeros(2)
        for rows in self.target.read(batches_of(shards), Counter()):
            truth = self.scorer.classes.encode(rows.labels)
            w = np.ones(len(rows)) if rows.weights is None else rows.weights
            totals += len(rows), w.sum()
            with counting_faults():  # those of made-up rows are nothing to warn of
                blocks = self._blocks(rows.batch)
                own, *others = (w * (truth >= 0) @ self._losses(x, truth) for x in blocks)
            rises += np.array(others) - own
        return ArraySums((rises, totals))

    def _losses(self, x: FeatureBlock, truth: Array) -> Floats:
        predictor = self.scorer.predictor
        if self.scorer.has_probabilities:
            return log_losses(self.scorer.probabilities(predictor.score(x)), truth)
        assert predictor.constellation is not None
        return np.square(predictor.embed(x) - predictor.constellation[truth]).sum(axis=1)

    def _blocks(self, batch: Batch) -> Iterator[FeatureBlock]:
        """x, and then x with each column swapped in turn. Each lasts only until the next."""
        encoder = self.scorer.encoder
        keys, count = sample_keys(batch, self.target.seed), len(self.donors.keys)
        places = (scramble(keys, 0) % np.uint64(count)).astype(np.int64)
        places = (places + (self.donors.keys[places] == keys)) % count  # never the row itself
        table, taken = batch.table, self.donors.table.take(places)

        def encoded(table: pa.RecordBatch) -> FeatureBlock:
            return encoder.encode(encoder.layout.extract(table, batch.locate)[0])

        yield (x := encoded(table))
        other, dense = encoded(taken), np.array(x.dense)
        owners = np.array([feature.column for feature in encoder.features[: x.numbers.width]])
        for name in encoder.layout.columns:
            if name in self._entangled:
                place = table.schema.get_field_index(name)
                yield encoded(table.set_column(place, name, taken.column(name)))
                continue
            # Encoding every column again would cost their number squared.
            numbers = np.flatnonzero(owners == name)
            swapped = np.array([step.column == name for step in encoder.layout.categorical], bool)
            codes = OneHot(np.where(swapped[:, None], other.codes, x.codes), x.levels)
            dense[:, numbers] = other.dense[:, numbers]
            yield replace(x.with_dense(dense), categories=codes)
            dense[:, numbers] = x.dense[:, numbers]

    @cached_property
    def _entangled(self) -> set[str]:
        """The columns that give more than numbers and levels of their own."""
        encoder = self.scorer.encoder
        return {
            name
            for step in encoder.layout.steps
            if encoder.random_features or isinstance(step, Derived | Cross | SparseStep)
            for name in step.columns
        }
