"""Draws the bounded sample on which `--model auto` tries models. Rare classes are oversampled."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats
from streamclf.errors import LimitError
from streamclf.expressions.expression import Expression
from streamclf.features.labels.classes import Classes
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.target import LabelledBatch, Target
from streamclf.sources.contract import Shard
from streamclf.summaries.table_sample import ALL_KEYS, TableSample

MOST_ROWS = 50_000
_MOST_SCORES = 5_000_000  # rows times classes
_LEAST_ROWS_A_CLASS = 10
_ENOUGH_CLASS_ROWS = 200  # once a class has this many sampled rows, no more are sought
_READ_BYTES, _LEAST_SHARDS, _SHARD_ROWS = 400_000_000, 8, 1 << 17
_GOLDEN_RATIO = (5**0.5 - 1) / 2
# Added columns: a row's class number, file number, --group hash, and whether --holdout selects it.
CLASS, FILE, GROUP, SELECTED = "(class)", "(file)", "(group)", "(selected)"


@dataclass(frozen=True)
class Sample:
    table: pa.RecordBatch  # in random order
    weights: Floats
    rates: Floats  # (K,) the share of each class's rows that is in the sample

    def numbers(self, column: str) -> Array:
        return self.table.column(column).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Sampler:
    """Samples rows at a rate for each class. With no label (`target`), all rows form one class."""

    columns: Sequence[str]
    target: Target | None
    classes: Classes | None
    condition: Expression | None  # the --holdout expression

    def draw(self, scan: Scan, class_rows: Array, most_bytes: int) -> Sample:
        """Sample a bounded number of shards, and more of them if a class has too few rows."""
        target, condition = self.target, self.condition
        read = [*self.columns, *(target.columns if target else ())]
        read += condition.columns if condition else ()
        shards = scan.shards(read, len(read), _SHARD_ROWS)
        # Every prefix of this order is spread evenly over the data.
        order = np.argsort((len(shards) - 1 - np.arange(len(shards))) * _GOLDEN_RATIO % 1)
        share = min(_READ_BYTES / (scan.catalog.decoded_bytes(read) or 1), 1)
        count, wanted = max(math.ceil(share * len(shards)), _LEAST_SHARDS), _quotas(class_rows)
        empty = TableSample(int(wanted.clip(max=class_rows).sum() * 1.05) + 1, most_bytes)
        while True:
            chosen = [shards[number] for number in sorted(order[:count])]
            rates = wanted / class_rows * len(shards) / len(chosen)
            rows = scan.reduce(partial(self._sample, empty, rates), chosen, "Sampling").finish()
            y = rows.table.column(CLASS).to_numpy() if rows else np.zeros(0, int)
            found = np.bincount(y, minlength=len(class_rows))
            is_full = rows is not None and rows.sizes.sum() > 0.9 * most_bytes
            needed = np.minimum(wanted, class_rows).clip(max=4 * _ENOUGH_CLASS_ROWS) / 4
            if count >= len(shards) or (found >= (1 if is_full else needed)).all():
                break
            count *= 8
        if rows is None:
            raise LimitError(
                "A row is too large for a sample to hold. Raise --memory-limit, or give --model."
            )
        return Sample(rows.table, rows.weights, found.clip(1) / class_rows)

    def _sample(self, sample: TableSample, rates: Floats, shards: Sequence[Shard]) -> TableSample:
        target, batches = self.target, batches_of(shards)
        unlabelled = (LabelledBatch(batch, pa.nulls(len(batch)), None) for batch in batches)
        for rows in target.read(batches, Counter()) if target else unlabelled:
            batch = rows.batch
            y = self.classes.encode(rows.labels) if self.classes else np.zeros(len(batch), np.int32)
            # The rows with the lowest random keys are kept, so each key is divided by a class rate.
            draws = (target.keys(batch) if target else batch.identities()) / 2.0**64 / rates[y]
            keys = (draws.clip(max=1) * 2.0**63).astype(np.uint64)
            keys[draws >= 1] = ALL_KEYS
            added = {CLASS: y, FILE: batch.file_indices()}
            if target and target.group:
                added[GROUP] = target.keys(batch, by_group=True)
            if self.condition:
                added[SELECTED] = self.condition.mask(batch.table)
            table = batch.table.select(list(self.columns))
            for name, values in added.items():
                table = table.append_column(name, pa.array(values))
            sample = sample.with_rows(table, keys, rows.weights)
        return sample.trimmed()


def _quotas(class_rows: Array) -> Floats:
    """Return how many rows to sample from each class. A class under its quota is kept whole."""
    classes, rows = len(class_rows), class_rows.sum()
    most = max(min(MOST_ROWS, _MOST_SCORES // classes), _LEAST_ROWS_A_CLASS * classes)
    floor = min(most, rows) / (3 * classes)
    if rows <= most:
        return np.maximum(class_rows, floor) * 1.01
    rare = class_rows * most / rows < floor
    left = most - np.minimum(class_rows[rare], floor).sum()
    return np.where(rare, floor, np.maximum(class_rows * left / class_rows[~rare].sum(), floor))
