"""Samples of a scan's rows, and the edges of bins that are chosen from one."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from streamclf.arrays import Array, scramble
from streamclf.features.bins import Binned, quantile_edges
from streamclf.features.layout import Layout
from streamclf.features.numbers import Numeric
from streamclf.features.options import CROSS_BINS
from streamclf.features.values import numbers_of
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.target import Target
from streamclf.sources.contract import Batch, Shard
from streamclf.summaries.table_sample import SampledRows, TableSample

_FOR_EDGES = TableSample(most_rows=1 << 16, most_bytes=8 << 20)
_SALT = 0xB1 << 32  # past every seed, so that a sample has nothing to do with the folds


def sample_keys(batch: Batch, seed: int) -> Array:
    return scramble(batch.identities(), _SALT + seed)


def sample_numbers(
    scan: Scan,
    target: Target | None,
    layout: Layout,
    names: Sequence[str],
    empty: TableSample,
    most_shards: int | None = None,
) -> SampledRows | None:
    """Those columns, derived ones too, in a pass over all the shards or some spread among them."""
    read = layout.only([Numeric(name) for name in names])
    columns = [*(target.columns if target else ()), *read.columns]
    shards = scan.shards(columns, len(columns))
    if most_shards and len(shards) > most_shards:
        shards = [shards[(len(shards) - 1) * n // (most_shards - 1)] for n in range(most_shards)]
    work = partial(_sample, target, read, empty)
    return scan.reduce(work, shards, "Sampling numbers").finish()


def _sample(
    target: Target | None, read: Layout, sample: TableSample, shards: Sequence[Shard]
) -> TableSample:
    names = [step.column for step in read.numeric]
    for whole in batches_of(shards):
        usable = [(r.batch, r.weights) for r in target.read([whole], Counter())] if target else None
        for batch, weights in [(whole, None)] if usable is None else usable:
            keys = sample_keys(batch, target.seed if target else 0)
            sample = sample.with_rows(read.derive(batch.table).select(names), keys, weights)
    return sample.trimmed()


def with_edges(scan: Scan, target: Target | None, layout: Layout, bins: int | None) -> Layout:
    """It takes a pass, if any number is binned."""
    parts = (part for step in layout.categorical for part in step.parts)
    names = list(dict.fromkeys(part.column for part in parts if isinstance(part, Binned)))
    if not names:
        return layout
    edges: dict[str, tuple[float, ...]] = dict.fromkeys(names, ())
    if rows := sample_numbers(scan, target, layout, names, _FOR_EDGES):
        for name in names:
            numbers = numbers_of(rows.table.column(name))
            edges[name] = quantile_edges(numbers, rows.weights, bins or CROSS_BINS)
    return Layout(tuple(step.with_edges(edges) for step in layout.steps))
