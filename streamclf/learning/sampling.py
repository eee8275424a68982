"""Takes random samples of rows: to choose bin edges, to see how a column writes its values, and
as a by-product of the pass that sums the moments.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, scramble
from streamclf.features.forms import form_of, form_of_texts
from streamclf.features.layout import Layout
from streamclf.features.options import CROSS_BINS
from streamclf.features.steps.bins import Binned, choose_edges
from streamclf.features.steps.hashing import Hashed, Text, item_type, items_of
from streamclf.features.steps.numbers import Numeric
from streamclf.learning.tasks import CountedSummary, ExampleReader, column_moments, grouped_moments
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.sketches import FileSketches
from streamclf.rows.target import LabelledBatch, Target
from streamclf.runtime.budget import MemoryBudget
from streamclf.sources.contract import Batch, Shard
from streamclf.summaries.moments import Grouping
from streamclf.summaries.table_sample import ALL_KEYS, SampledRows, TableSample

_FOR_EDGES = TableSample(most_rows=1 << 16, most_bytes=8 << 20)
SMALL_SAMPLE = TableSample(most_rows=4096, most_bytes=4 << 20)


def sample_keys(batch: Batch, target: Target | None) -> Array:
    """A seeded random key for each row. A `TableSample` keeps the rows with the lowest keys."""
    identities = target.identities(batch) if target else batch.identities()
    return identities ^ scramble(np.array([target.seed if target else 0]), 0)


@dataclass(frozen=True)
class WithSample:
    """A pass's summary, with a sample of its rows and the hashes of some rows of each file."""

    summary: Any
    sample: TableSample
    sketches: FileSketches | None = None

    def merge(self, other: WithSample) -> WithSample:
        sketches = self.sketches and other.sketches and self.sketches.merge(other.sketches)
        summary, sample = self.summary.merge(other.summary), self.sample.merge(other.sample)
        return WithSample(summary, sample, sketches)


def sample_for(rows: int, numbers: int) -> TableSample:
    """An empty sample for a pass over `rows` rows that have `numbers` numeric features each.

    To save work, it skips rows whose random key is too high to be likely to end up in the sample.
    """
    most = min(SMALL_SAMPLE.most_rows, SMALL_SAMPLE.most_bytes // (8 * max(numbers, 1)))
    bound = min(ALL_KEYS * (most * 9 // 8 + 50) // max(rows, 1), ALL_KEYS)
    return replace(SMALL_SAMPLE, bound=bound)


def moments_task(
    reader: ExampleReader,
    grouping: Grouping | None,
    budget: MemoryBudget,
    sample: TableSample,
    sketches: FileSketches | None = None,
) -> Callable[[Sequence[Shard]], CountedSummary[WithSample]]:
    if grouping is None:
        return partial(_sampling, column_moments, reader, (), sample, sketches)
    return partial(_sampling, grouped_moments, reader, (grouping, budget), sample, sketches)


def _sampling(
    task: Callable[..., CountedSummary[Any]],
    reader: ExampleReader,
    more: Sequence[Any],
    sample: TableSample,
    sketches: FileSketches | None,
    shards: Sequence[Shard],
) -> CountedSummary[WithSample]:
    """Run `task(reader, *more, shards)`, and sample and sketch the rows that it reads."""

    def on_batch(rows: LabelledBatch) -> None:
        nonlocal sample, sketches
        sketches = sketches and sketches.with_rows(rows.batch, rows.labels)
        keys = sample_keys(rows.batch, reader.target)
        sample = sample.with_rows(rows.batch.table, keys, rows.weights)

    counted = task(replace(reader, on_batch=on_batch), *more, shards)
    return CountedSummary(WithSample(counted.summary, sample.trimmed(), sketches), counted.rows)


def sample_columns(
    scan: Scan,
    target: Target | None,
    layout: Layout,
    names: Sequence[str],
    empty: TableSample,
    most_shards: int | None = None,
) -> SampledRows | None:
    """Sample the named columns, derived ones too, from all shards or from `most_shards` of them."""
    # `Layout.only` needs steps that name the columns. `Numeric` stands in, whatever their types.
    read = layout.only([Numeric(name) for name in names])
    columns = [*(target.columns if target else ()), *read.columns]
    shards = scan.shards(columns, len(columns))
    if most_shards and len(shards) > most_shards:
        shards = [shards[(len(shards) - 1) * n // (most_shards - 1)] for n in range(most_shards)]
    work = partial(_sample, target, read, empty)
    return scan.reduce(work, shards, "Sampling").finish()


def _sample(
    target: Target | None, read: Layout, sample: TableSample, shards: Sequence[Shard]
) -> TableSample:
    names = [step.column for step in read.numeric]
    for whole in batches_of(shards):
        usable = [(r.batch, r.weights) for r in target.read([whole], Counter())] if target else None
        for batch, weights in [(whole, None)] if usable is None else usable:
            keys = sample_keys(batch, target)
            sample = sample.with_rows(read.derive(batch.table).select(names), keys, weights)
    return sample.trimmed()


def with_forms(scan: Scan, layout: Layout) -> Layout:
    """Record how each column's values are written, so that 7.0 in later data can match 7.

    A hashed text column keeps no list of its values to compare with. So some of its rows are
    sampled, to see whether it holds only integers, only booleans, or other text.
    """
    types = {name: scan.catalog.columns[name].type for name in layout.columns}
    for derived in layout.derived:
        types[derived.name] = derived.type(types.__getitem__)
    forms = {name: form_of(item_type(kind)) for name, kind in types.items()}
    hashed = [step.column for step in layout.sparse if isinstance(step, Hashed)]
    of_hashed = dict(forms)
    if texts := [name for name in hashed if Text.takes(item_type(types[name]))]:
        rows = sample_columns(scan, None, layout, texts, SMALL_SAMPLE, most_shards=2)
        for name in texts:
            of_hashed[name] = form_of_texts(items_of(rows.table[name]) if rows else pa.nulls(0))
    steps = (s.with_forms(of_hashed if isinstance(s, Hashed) else forms) for s in layout.steps)
    return Layout(tuple(steps))


def with_edges(scan: Scan, target: Target | None, layout: Layout, bins: int | None) -> Layout:
    """The layout with its bin edges chosen. That takes a pass, if any column is binned."""
    parts = (part for step in layout.categorical for part in step.parts)
    binned = {part.source: part for part in parts if isinstance(part, Binned)}
    if not binned:
        return layout
    names = list(dict.fromkeys(part.column for part in binned.values()))
    rows, count = sample_columns(scan, target, layout, names, _FOR_EDGES), bins or CROSS_BINS
    edges = {
        source: choose_edges(part.numbers(rows.table), rows.weights, part.bins or count)
        if rows
        else ((), False)
        for source, part in binned.items()
    }
    return Layout(tuple(step.with_edges(edges) for step in layout.steps))
