"""The functions that run as Dask tasks during a fit, and the reader that they share."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Generic

import numpy as np

from streamclf.arrays import Array
from streamclf.blocks.block import FeatureBlock
from streamclf.blocks.raw import RawBlock
from streamclf.errors import DataError
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import Classes
from streamclf.features.layout import Layout
from streamclf.learning.cache import CachedRun, CachePlan, ScratchFile, SpilledRun
from streamclf.models.examples import Examples, folds_of
from streamclf.models.parts import Part, PartStore
from streamclf.models.training import S, Stream, T
from streamclf.rows.scan import batches_of
from streamclf.rows.target import LabelledBatch, Target
from streamclf.runtime.budget import MemoryBudget
from streamclf.runtime.tasks import checkpoint
from streamclf.sources.contract import Shard
from streamclf.summaries.columns import ColumnMoments
from streamclf.summaries.moments import GroupedMoments, Grouping, MomentsBuilder

CHANGED = (
    "The data changed between two passes. Files must stay as they are during a job, and a Dask "
    "collection must give the same rows each time (persist it if it does not)."
)


@dataclass(frozen=True)
class CachedShard:
    """A shard's rows, encoded and kept in memory."""

    batches: list[Examples]
    packed: bool = False  # whether `ExampleReader.pack` has already compacted the batches' features


# (source, start, stop): a range of the source's rows, counting only those that pass the filter and
# are not dropped for their label or weight. A stop of None means to the end.
RowRange = tuple[Shard | CachedShard | CachedRun | SpilledRun, int, int | None]


@dataclass(frozen=True)
class CountedSummary(Generic[S]):
    """A summary, with the number of rows that each shard contributed."""

    summary: S
    rows: tuple[int, ...]

    def merge(self, other: CountedSummary[S]) -> CountedSummary[S]:
        return CountedSummary(self.summary.merge(other.summary), self.rows + other.rows)


@dataclass(frozen=True)
class ExampleReader:
    """Turns shards into training rows."""

    target: Target
    classes: Classes
    layout: Layout
    encoder: Encoder | None = None
    pack: Callable[[FeatureBlock], FeatureBlock] | None = None  # compacts encoded features
    on_batch: Callable[[LabelledBatch], None] | None = None  # called with each batch that is read

    def labelled(self, shard: Shard) -> Iterator[LabelledBatch]:
        for rows in self.target.read(batches_of([shard]), Counter()):
            if self.on_batch:
                self.on_batch(rows)
            yield rows

    def raw(self, rows: LabelledBatch) -> tuple[RawBlock, Array]:
        """The rows' features before scaling, and their class numbers."""
        y = self.classes.encode(rows.labels)
        if y.min() < 0:
            raise DataError(f"{CHANGED} A new class is at {rows.batch.locate(int(y.argmin()))}.")
        return self.layout.extract(rows.batch.table, rows.batch.locate)[0], y

    def examples(self, span: RowRange) -> Iterator[Examples]:
        source = span[0]
        packed = isinstance(source, CachedShard) and source.packed
        pack = None if packed or isinstance(source, SpilledRun) else self.pack
        for batch in self._encoded(span):
            yield replace(batch, x=pack(batch.x)) if pack else batch

    def whole(self, shard: Shard) -> Iterator[Examples]:
        """All of a shard's rows, encoded but not compacted by `pack`."""
        return self._encoded((shard, 0, None))

    def _encoded(self, span: RowRange) -> Iterator[Examples]:
        shard, start, stop = span
        if isinstance(shard, CachedShard | CachedRun | SpilledRun):
            held: Iterable[Examples]
            if isinstance(shard, CachedRun):
                held = shard.batches(self.whole)
            elif isinstance(shard, SpilledRun):
                held = map(shard.load, shard.pieces)
            else:
                held = shard.batches
            for batch, part in _within(held, start, stop):
                yield batch if part is None else batch.take(part)
                checkpoint(len(batch))
            return
        assert self.encoder is not None
        for rows, part in _within(self.labelled(shard), start, stop):
            raw, y = self.raw(rows)
            keys = self.target.keys(rows.batch)
            groups = self.target.keys(rows.batch, by_group=True) if self.target.group else None
            whole = Examples(self.encoder.encode(raw), y, rows.weights, keys, groups)
            yield whole if part is None else whole.take(part)


def _within(batches: Iterable[Any], start: int, stop: int | None) -> Iterator[tuple[Any, Any]]:
    """Yield (batch, slice) pairs that cover rows `start` up to `stop`.

    The slice is None if all of the batch is wanted. A `stop` of None means to the last row.
    """
    end = 0
    for batch in batches:
        begin, end = end, end + len(batch)
        if end > start:
            low, high = max(start, begin), end if stop is None else min(stop, end)
            yield batch, None if high - low == len(batch) else slice(low - begin, high - begin)
        if stop is not None and end >= stop:
            return
    if stop is not None:
        raise DataError(CHANGED)


def counting_rows(read: Callable[[Any], Iterable[T]], items: Sequence[Any], rows: list[int]) -> Any:
    """Yield the batches of each item in turn, and append each item's number of rows to `rows`."""
    for item in items:
        rows.append(0)
        for batch in read(item):
            rows[-1] += len(batch)  # type: ignore[arg-type]
            yield batch


def grouped_moments(
    reader: ExampleReader, grouping: Grouping, budget: MemoryBudget, shards: Sequence[Shard]
) -> CountedSummary[GroupedMoments]:
    def require_room(nullable: int) -> None:
        """Raise if the scatter matrix is too large once `nullable` numbers get null indicators."""
        wider = replace(grouping, numbers=grouping.numbers + nullable)
        what = f"A scatter matrix with indicators for the {nullable:,} numbers with nulls"
        remedy = "Fill the nulls, leave their rows out, or use --model naive-bayes."
        budget.require(wider.peak_bytes, what, remedy)

    builder = MomentsBuilder(grouping, require_room)
    counts: list[int] = []
    for rows in counting_rows(reader.labelled, shards, counts):
        raw, y = reader.raw(rows)
        if reader.encoder and reader.encoder.random_features:
            x = reader.encoder.encode(raw)
            raw = RawBlock.of(x.dense, x.codes)
        folds = None
        if grouping.folds > 1:
            folds = folds_of(reader.target.keys(rows.batch, by_group=True), grouping.folds)
        builder.add(raw, y, rows.weights, folds)
    return CountedSummary(builder.finish(), tuple(counts))


def column_moments(reader: ExampleReader, shards: Sequence[Shard]) -> CountedSummary[ColumnMoments]:
    levels, classes = reader.layout.levels, len(reader.classes)
    moments = ColumnMoments.empty(reader.layout.numbers, levels, classes)
    slot_sums = np.zeros((reader.layout.slots, classes + len(reader.layout.sparse[1:])))
    counts: list[int] = []
    for rows in counting_rows(reader.labelled, shards, counts):
        raw, y = reader.raw(rows)
        moments = moments.merge(ColumnMoments.of(raw, y, rows.weights, levels, classes))
        if raw.sparse is not None:
            raw.sparse.counted(reader.layout.hashed_slots).add_class_sums(
                y, rows.weights, classes, slot_sums
            )
    return CountedSummary(replace(moments, slot_sums=slot_sums), tuple(counts))


def summarise(
    reader: ExampleReader, work: Callable[[Iterator[Examples]], S], spans: Sequence[RowRange]
) -> CountedSummary[S]:
    counts: list[int] = []
    return CountedSummary(work(counting_rows(reader.examples, spans, counts)), tuple(counts))


def hold(reader: ExampleReader, shard: Shard | CachedShard) -> CachedShard:
    """Encode one shard's rows, to be kept in memory."""
    return CachedShard(list(reader.examples((shard, 0, None))), packed=reader.pack is not None)


def cache(reader: ExampleReader, plan: CachePlan, run: tuple[int, Sequence[Shard]]) -> CachedRun:
    """Encode a task's shards, and keep them in memory or on disk as `plan` allows."""
    cached = CachedRun(plan, *run)
    cached.fill(reader.whole)
    return cached


def spill(
    reader: ExampleReader, store: PartStore | ScratchFile, item: tuple[str, Shard, Sequence[int]]
) -> list[SpilledRun]:
    """Write a shard's encoded rows to `store`, split into consecutive ranges of rows.

    `item` is (a prefix for the stored names, the shard, the row at which each range stops).
    """
    name, shard, stops = item
    runs: list[list[Part]] = [[] for _ in stops]
    end = levels = 0
    for batch in reader.examples((shard, 0, stops[-1])):
        begin, end, levels = end, end + len(batch), batch.x.levels
        edges = [begin, *stops[bisect_right(stops, begin) : bisect_left(stops, end)], end]
        for low, high in pairwise(edges):
            arrays = SpilledRun.arrays(batch.take(slice(low - begin, high - begin)))
            runs[bisect_right(stops, low)].append(store.save(f"{name}-{low}", arrays))
    return [SpilledRun(tuple(pieces), levels) for pieces in runs]


def run_on_streams(
    reader: ExampleReader,
    work: Callable[[int, Sequence[Stream]], T],
    group: tuple[int, Sequence[RowRange]],
) -> T:
    return work(group[0], [partial(reader.examples, span) for span in group[1]])
