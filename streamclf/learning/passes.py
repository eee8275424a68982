"""Makes and counts the passes over a fit's encoded rows, from their files or from a cache.

A "row range" or "span" is (source, start, stop), where the source is a shard or its cached rows.
"Usable" rows are those that pass the filter and are not dropped for their label or weight.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice, pairwise
from typing import Any

from streamclf.blocks.block import FeatureBlock
from streamclf.errors import DataError, UsageError, byte_size
from streamclf.features.encoder import Encoder
from streamclf.features.layout import Layout
from streamclf.learning import tasks
from streamclf.learning.cache import CachePlan, ScratchFile
from streamclf.learning.services import JobServices, Workspace
from streamclf.learning.survey import SurveyedRows
from streamclf.learning.tasks import CHANGED, ExampleReader, RowRange, counting_rows
from streamclf.models.examples import EXAMPLE_BYTES, Examples
from streamclf.models.parts import MemoryStore, Part, PartStore
from streamclf.models.training import PartMaker, S, Stream, T
from streamclf.rows.scan import batches_of
from streamclf.rows.target import Target
from streamclf.runtime.graph import is_computed
from streamclf.runtime.progress import Progress
from streamclf.sources.contract import AS_WRITTEN, Shard

_LEAST_CACHE_BYTES = 8 << 20
# Reading a row range decodes and skips the earlier rows of its shard. So shards cut into more than
# _MOST_UNSPILLED_RANGES ranges are cached on disk ("spilled"), if the skips would total at least
# _LEAST_SKIPPED_BYTES.
_MOST_UNSPILLED_RANGES = 3
_LEAST_SKIPPED_BYTES = 256 << 20


@dataclass(frozen=True)
class _WithinStage(Progress):
    """A progress reporter that opens no bars, and counts finished rows on an existing bar."""

    advance: Callable[[int], None]

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        yield self.advance if unit == "rows" else lambda amount: None


class RowPasses:
    """Makes passes over encoded rows. `TrainingPasses` adds the passes that learn the encoder.

    `models.training.Passes` documents the methods that models call.
    """

    def __init__(
        self, rows: SurveyedRows, reader: tasks.ExampleReader, row_values: int, workspace: Workspace
    ) -> None:
        """`row_values`, the number of floats that a task holds per row, sets the batch size."""
        self.surveyed, self.workspace, self._reader = rows, workspace, reader
        self._scan, self._runtime = rows.scan, rows.scan.runtime
        self._rows, self._row_values = rows.counts.rows, row_values
        columns = [*reader.layout.columns, *reader.target.columns]
        self._shards = self._scan.shards(columns, row_values)
        self.job = JobServices(self._runtime, workspace, self._scan.batch_bytes(row_values))
        self.count = rows.survey.passes  # how many passes have read the files
        self._cached: list[Any] | None = None  # each shard's rows in memory, set by `packed`
        # Set by `cache`: the cached rows of each task, and each task's number of rows.
        self._cached_runs: tuple[list[Any], list[int | None]] | None = None
        self._shard_rows: Sequence[int] | None = None  # each shard's usable rows, once counted
        # The row ranges into which `shard_rows` has cut the shards, as (source, start, stop).
        self._runs: list[tuple[Any, int, int]] | None = None

    def encoder(self) -> Encoder:
        assert self._reader.encoder is not None
        return self._reader.encoder

    def map_pass(
        self, work: Callable[[Any], T], items: Sequence[Any], title: str, rows: Sequence[int | None]
    ) -> list[T]:
        """Make one pass, with a task for each item. Every row must be in exactly one item."""
        self.count += self._cached is None
        return self._runtime.map(work, items, title, rows)

    def reduce(
        self, summarise: Callable[[Iterator[Examples]], S], title: str, summary_bytes: int = 0
    ) -> S:
        work = partial(tasks.summarise, self.encoding_reader(), summarise)
        if self._cached is None and self._cached_runs is not None:
            runs, rows = self._cached_runs
            return self._checked(self._runtime.reduce(work, runs, title, rows))
        spans = [(source, 0, None) for source in self._cached or self._shards]
        return self._pass(work, spans, title, summary_bytes)

    def _pass(
        self,
        work: Callable[[Any], tasks.CountedSummary[S]],
        items: Sequence[Any],
        title: str,
        size: int,
    ) -> S:
        from_memory = self._cached is not None and items is not self._shards
        rows = self._shard_rows if from_memory else [shard.rows for shard in self._shards]
        counted = self._scan.reduce(work, items, title, size, rows, self._dense_bytes / len(items))
        self._shard_rows = counted.rows
        self.count += not from_memory
        return self._checked(counted)

    @property
    def _dense_bytes(self) -> float:
        return 8 * self._row_values * self._rows

    def _checked(self, counted: tasks.CountedSummary[S]) -> S:
        if sum(counted.rows) != self._rows:
            found = f"{self._rows:,} rows in one, {sum(counted.rows):,} in the next"
            raise DataError(f"{tasks.CHANGED} There were {found}.")
        return counted.summary

    def even_runs(self, most: int) -> list[tuple[int, int, list[tasks.RowRange]]]:
        """Split the rows evenly into groups of up to `most` rows: (first row, count, ranges)."""
        count = -(-self._rows // most)
        edges = list(pairwise(self._rows * index // count for index in range(count + 1)))
        parts = [self._spans_between(start, stop) for start, stop in edges]
        spans = iter(self._seekable([span for part in parts for span in part]))
        return [
            (start, stop - start, list(islice(spans, len(part))))
            for (start, stop), part in zip(edges, parts, strict=True)
        ]

    def shard_rows(self, most: int | None = None) -> list[int]:
        if most:
            runs = []
            for source, rows in self._sources():
                count = -(-rows // most)
                runs += [(source, rows * i // count, rows * (i + 1) // count) for i in range(count)]
            self._runs = self._seekable(runs)
        return [stop - start for _, start, stop in self._spans()]

    def round(
        self,
        work: Callable[[int, Sequence[Stream]], T],
        groups: Sequence[Sequence[int]],
        title: str,
    ) -> list[T]:
        reader = replace(self.encoding_reader(), layout=self._reader.layout.without_slots())
        task, spans = partial(tasks.run_on_streams, reader, work), self._spans()
        items = [(index, [spans[shard] for shard in group]) for index, group in enumerate(groups)]
        rows = [sum(stop - start for _, start, stop in group) for _, group in items]
        return self._runtime.map(task, items, title, rows)

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        outer = self._runtime.progress
        self.count += self._cached is None
        with outer.stage(title, self._rows, "rows") as advance:
            self._runtime.progress = _WithinStage(advance)
            try:
                yield
            finally:
                self._runtime.progress = outer

    def cache(self, spare_bytes: int, summary_bytes: int) -> None:
        if self._cached is not None or self._cached_runs is not None:
            return
        phi, job = self.encoder(), self.job
        room = job.task_memory - max(spare_bytes, job.task_memory // 3)
        row_bytes = 8 * phi.dense_width + 4 * len(phi.layout.categorical) + EXAMPLE_BYTES
        # A task may cache a quarter more than an even share of the rows, as tasks differ in size.
        # The size of sparse rows is unknown, so they may use all of a task's spare memory.
        even = 5 * row_bytes * self._rows // job.concurrency // 4 + (1 << 20)
        share = room if phi.slots else even
        # A disk cache beats rereading the files only if there are one-hot or sparse features.
        disk_pays = bool(phi.slots or phi.levels)
        # A disk cache keeps its shards, so that it can be rebuilt. Shards from a Dask collection
        # would then pin the collection's blocks in memory, so such shards are not cached on disk.
        pins_blocks = share >= room and any(map(is_computed, self._shards))
        if (share > room and not disk_pays) or pins_blocks:
            return
        share = max(min(share, room), _LEAST_CACHE_BYTES)
        shard_bytes = self._dense_bytes / len(self._shards)
        runs, rows = self._scan.runs(self._shards, None, summary_bytes, shard_bytes)
        plan = CachePlan(share // -(-len(runs) // job.concurrency))
        work = partial(tasks.cache, self.encoding_reader(), plan)
        cached = self._runtime.persist(work, list(enumerate(runs)), "Encoding", rows)
        self._cached_runs = [[(run, 0, None)] for run in cached], rows
        self.count += 1
        job.reserved_bytes += share

    @contextmanager
    def packed(
        self, pack: Callable[[FeatureBlock], FeatureBlock], row_bytes: int, spare_bytes: int
    ) -> Iterator[bool]:
        before = self.encoding_reader(), self._cached, self.job.reserved_bytes, self._runs
        self._reader = replace(self._reader, pack=pack)
        try:
            yield self._hold_packed(row_bytes, spare_bytes)
        finally:
            self._reader, self._cached, self.job.reserved_bytes, self._runs = before

    def _hold_packed(self, x_bytes: int, spare_bytes: int) -> bool:
        reader, row_bytes = self.encoding_reader(), x_bytes + EXAMPLE_BYTES
        # On a cluster, some workers get more than an even share of the shards.
        unevenness = 1.5 if self.job.distributed else 1
        share = row_bytes * self._rows // self.job.concurrency * unevenness
        # A third of the memory is left for the file reader's buffers.
        if share + max(spare_bytes, self.job.task_memory // 3) > self.job.task_memory:
            return False
        rows = [shard.rows for shard in self._shards]
        self.count += self._cached is None
        self._cached = self._runtime.persist(
            partial(tasks.hold, reader), self._cached or self._shards, "Encoding", rows
        )
        self.job.reserved_bytes += int(share)
        return True

    def encoding_reader(self) -> tasks.ExampleReader:
        return replace(self._reader, encoder=self.encoder())

    def _sources(self) -> list[tuple[Any, int]]:
        """Each shard, or its rows in memory, with its number of usable rows."""
        if self._shard_rows is None:  # no pass over these shards has counted their rows yet
            work = partial(tasks.column_moments, replace(self._reader, layout=Layout(())))
            self._pass(work, self._shards, "Counting", 0)
        assert self._shard_rows is not None
        return list(zip(self._cached or self._shards, self._shard_rows, strict=True))

    def _spans(self) -> list[tuple[Any, int, int]]:
        return self._runs or [(source, 0, rows) for source, rows in self._sources() if rows]

    def _seekable(self, spans: Sequence[Any]) -> list[Any]:
        """The same ranges of rows, spilled to disk if a shard is cut into many of them.

        A Parquet row group is decoded from its start, so reading it as n separate ranges would
        decode each row about n/2 times.
        """
        shards = [list(own) for _, own in groupby(spans, lambda span: id(span[0]))]
        cut_fine = [own for own in shards if len(own) > _MOST_UNSPILLED_RANGES]
        row_bytes = 8 * (self.encoder().dense_width + len(self._reader.layout.categorical) + 4)
        skipped = row_bytes * sum(start for own in cut_fine for _, start, _ in own)
        if self._cached is not None or skipped < _LEAST_SKIPPED_BYTES:
            return list(spans)
        rows = [own[-1][2] for own in cut_fine]
        store = self._spill_store(row_bytes * sum(rows))
        if store is None:
            return list(spans)
        stem = f"spill-{uuid.uuid4().hex}"
        items = [
            (f"{stem}-{number}", own[0][0], [stop for _, _, stop in own])
            for number, own in enumerate(cut_fine)
        ]
        work = partial(tasks.spill, self.encoding_reader(), store)
        spilled = self._runtime.map(work, items, "Spilling", rows)
        for own, runs in zip(cut_fine, spilled, strict=True):
            own[:] = [(run, 0, span[2] - span[1]) for run, span in zip(runs, own, strict=True)]
        return [span for own in shards for span in own]

    def _spill_store(self, size: int) -> PartStore | ScratchFile | None:
        if self.job.distributed and not isinstance(self.workspace.store, MemoryStore):
            return self.workspace.store
        if not self.job.distributed and ScratchFile.has_room(size):
            return ScratchFile()
        lacking = (
            "no folder that all workers share" if self.job.distributed else "no room in TMPDIR"
        )
        self.job.warn(
            f"There is {lacking} for {byte_size(size)} of encoded rows, so each large row group is "
            "decoded many times over, which is slow. Smaller row groups avoid that."
        )
        return None

    def _spans_between(self, start: int, stop: int) -> list[tasks.RowRange]:
        spans: list[tasks.RowRange] = []
        begin = 0
        for source, rows in self._sources():
            if max(start, begin) < min(stop, begin + rows):
                spans.append((source, max(start - begin, 0), min(stop - begin, rows)))
            begin += rows
        return spans


class RowParts:
    """Lets a model such as k-NN store its training rows. Implements `models.training.Parts`."""

    def __init__(self, passes: RowPasses) -> None:
        self._passes, self._scan = passes, passes.surveyed.scan
        self._builds = 0

    def store(self) -> PartStore:
        store = self._passes.workspace.store
        if self._passes.job.distributed and isinstance(store, MemoryStore):
            raise UsageError("On a cluster this model needs a work_dir that all workers can reach.")
        return store

    def column_type(self, name: str, option: str) -> Any:
        column = self._scan.catalog.column(name, option)
        return column.written_type if column.meaning else column.type

    def column(self, name: str, work: Callable[[Iterator[Any]], T], title: str) -> list[T]:
        target = self._passes.surveyed.target
        if self._scan.catalog.columns[name].meaning:
            name += AS_WRITTEN
        shards = self._scan.shards([name, *target.columns], 1 + len(target.columns))
        each = partial(_on_column, target, name, work)
        results = self._passes.map_pass(each, shards, title, [shard.rows for shard in shards])
        if sum(rows for _, rows in results) != self._passes.surveyed.counts.rows:
            raise DataError(CHANGED)
        return [result for result, _ in results]

    def build(self, make: PartMaker, rows: int, title: str) -> list[Part]:
        self._builds += 1
        reader = self._passes.encoding_reader()
        work = partial(_build_part, reader, make, self.store(), f"build{self._builds}")
        runs = self._passes.even_runs(rows)
        return self._passes.map_pass(work, runs, title, [count for _, count, _ in runs])


def _on_column(
    target: Target, name: str, work: Callable[[Iterator[Any]], T], shard: Shard
) -> tuple[T, int]:
    """Apply `work` to one column of the shard's usable rows. Return (result, number of rows)."""
    counts: list[int] = []
    batches = counting_rows(lambda own: target.read(batches_of([own]), Counter()), [shard], counts)
    return work(rows.batch.table.column(name) for rows in batches), sum(counts)


def _build_part(
    reader: ExampleReader,
    make: PartMaker,
    store: PartStore,
    stem: str,
    run: tuple[int, int, Sequence[RowRange]],
) -> Part:
    """Store the part for one run of rows, unless an interrupted job has done so already."""
    first_row, count, spans = run
    name = f"{stem}-{first_row}-{first_row + count}"
    if (found := store.find(name)) is not None:
        return found
    batches = (batch for span in spans for batch in reader.examples(span))
    return store.save(name, make(batches, first_row, count))
