"""Shuffles training rows through temporary files, so that each k-NN partition holds nearby rows.

Tasks sort their rows by k-means cluster ("cell") and write them to files, called "runs". From each
run's row count by cell, the client works out which range of the run goes to each partition. Other
tasks then read those ranges. A task can safely be retried, as each attempt writes new files.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from streamclf.arrays import Array, scramble
from streamclf.models.knn.search import kernels, regions
from streamclf.models.knn.search.cells import SAMPLE_PER_CELL, Centres
from streamclf.models.knn.space import Space, point_width
from streamclf.models.knn.store import cache
from streamclf.models.knn.store.collection import PartitionSet
from streamclf.models.knn.store.handle import PartitionHandle
from streamclf.models.knn.store.partition import PartitionBuilder
from streamclf.models.knn.store.records import RecordBuffer, Records, SeededDraw
from streamclf.models.parts import MemoryPart, Part, PartStore, RowFile
from streamclf.models.training import Stream, Training

T = TypeVar("T")
_MOST_RUN_BYTES = 256 << 20
_RUN_COPIES = 4  # a run may take 1/4 of a task's memory, leaving room to copy it and to read data


@dataclass(frozen=True)
class Sources:
    """The rows to move: some of the model's partitions, and some shards of the new rows."""

    partitions: Sequence[PartitionHandle]
    shards: range
    starts: Array  # shard s holds the rows numbered from starts[s] up to starts[s + 1]
    rows: int

    def each(
        self,
        training: Training,
        space: Space,
        work: Callable[[Iterable[Records]], list[T]],
        task_rows: int,
        title: str,
    ) -> list[T]:
        """Apply `work` to the rows of each old partition, and to new rows in groups of shards.

        A group has about `task_rows` rows. The lists that `work` returns are concatenated.
        """
        results = training.job.map(partial(_of_partition, space, work), self.partitions, title)
        firsts = self.starts[self.shards.start : self.shards.stop]
        breaks = np.flatnonzero(np.diff((firsts - firsts[0]) // task_rows)) + 1
        groups = [group.tolist() for group in np.split(np.array(self.shards), breaks)]
        of_group = partial(_of_streams, space, work, self.starts[[group[0] for group in groups]])
        with training.passes.stage(title):
            results += training.passes.round(of_group, groups, title)
        return list(chain(*results))


@dataclass(frozen=True)
class _Run:
    """The files of some rows that are sorted by cell."""

    stored: RowFile  # the rows' coordinates
    tags: RowFile  # each row's number, weight, class, and the hash that picks its validation fold
    starts: Array  # the position of each cell's first row
    digest: int  # the sum of the hashes of the run's (row number, cell) pairs


def partitions_by_content(
    training: Training, builder: PartitionBuilder, sources: Sources, count: int
) -> PartitionSet:
    """Build `count` partitions of equal size, each from the rows of a range of k-means cells."""
    space, store, job = builder.space, training.parts.store(), training.job
    point_bytes = 8 * point_width(len(space.gain), space.metric)
    room = min(_MOST_RUN_BYTES, job.task_memory // _RUN_COPIES)
    run_rows = max(1, min(sources.rows, room // (point_bytes + 48)))
    task_rows = min(run_rows, -(-sources.rows // (4 * job.concurrency)))
    centres = None
    if count > 1:
        size = min(SAMPLE_PER_CELL * regions.cell_count(count), run_rows)
        draw = SeededDraw(size / sources.rows, builder.withheld.seed + 2)
        sample = partial(_sample, space, draw, builder.withheld)
        points = np.concatenate(sources.each(training, space, sample, task_rows, "Sampling"))
        centres = regions.learn(points, count, draw.seed)
        del points
    with store.scratch() as put:
        move = partial(_sorted_runs, space, centres, run_rows, put)
        runs = sources.each(training, space, move, task_rows, "Moving rows")
        starts = np.stack([run.starts for run in runs])
        edges = sources.rows * np.arange(count + 1) // count
        cuts = _cuts(starts, edges)
        # `digest` hashes which cell each row is in. It goes in the partitions' names, so a resumed
        # job reuses a stored partition only if that partition would get the same rows.
        digest = sum(run.digest for run in runs) % 2**64
        stem = f"{builder.index}-{count}-{digest}{'' if builder.sketches else '-whole'}"
        items = [(f"{stem}-{number}", cuts[:, number : number + 2]) for number in range(count)]
        build = partial(_build, builder, store, [(run.stored, run.tags) for run in runs])
        parts = job.map(build, items, f"Building partitions ({builder.index})")
    routes = None
    if centres:
        routes = MemoryPart(regions.Regions.arrays(centres, starts.sum(axis=0), edges))
    numbers = np.arange(len(training.facts.classes), dtype=np.int32)
    size = -(-sources.rows // count)
    return PartitionSet(tuple(parts), builder.index, sources.rows, size, numbers, routes)


def _of_partition(
    space: Space, work: Callable[[Iterable[Records]], list[T]], partition: PartitionHandle
) -> list[T]:
    cache.clear()
    return work(partition.rows().records(space, partition.class_numbers))


def _of_streams(
    space: Space,
    work: Callable[[Iterable[Records]], list[T]],
    firsts: Array,
    group: int,
    streams: Sequence[Stream],
) -> list[T]:
    cache.clear()
    batches = chain.from_iterable(stream() for stream in streams)
    return work(Records.of_batches(batches, int(firsts[group]), space))


def _sample(
    space: Space, draw: SeededDraw, withheld: SeededDraw, source: Iterable[Records]
) -> list[Array]:
    """Sample points for k-means. Skip the `withheld` rows, which later measure the recall."""
    points = []
    for records in source:
        drawn = np.flatnonzero(draw.among(records.rows))
        stored = records.stored[drawn[~withheld.among(records.rows[drawn])]]
        points.append(space.points(stored).astype(np.float64))
    return points


def _sorted_runs(
    space: Space,
    centres: Centres | None,
    run_rows: int,
    put: Callable[[Array], RowFile],
    source: Iterable[Records],
) -> list[_Run]:
    runs: list[_Run] = []
    found: list[Array] = []
    buffer = RecordBuffer(space, 0)

    def write_run() -> None:
        whole, cells = buffer.finish(), np.concatenate(found)
        digest = int(scramble(whole.rows + (cells << 48), 0).sum())
        order, starts = kernels.group(cells, len(centres.framed) if centres else 1)
        whole.reorder(order)
        runs.append(_Run(put(whole.stored), put(whole.tags), starts.astype(np.int32), digest))

    for records in source:
        if buffer.rows + len(records) > buffer.room:
            if buffer.rows:
                write_run()
            buffer, found = RecordBuffer(space, max(run_rows, len(records))), []
        buffer.add(records)
        if centres:
            found.append(centres.cells_of(space.points(records.stored)))
        else:
            found.append(np.zeros(len(records), np.int64))
    if buffer.rows:
        write_run()
    return runs


def _cuts(starts: Array, edges: Array) -> Array:
    """The row at which each partition starts in each run, with shape (runs, partitions + 1).

    Cell c starts at row starts[r, c] of run r. With all the rows sorted by cell and then by run,
    partition p starts at row edges[p].
    """
    totals = starts.sum(axis=0)
    cells = np.minimum(totals.searchsorted(edges, "right") - 1, len(totals) - 2)
    counts = starts[:, cells + 1] - starts[:, cells]
    earlier = counts.cumsum(axis=0) - counts
    return starts[:, cells] + np.clip(edges - totals[cells] - earlier, 0, counts)


def _build(
    builder: PartitionBuilder,
    store: PartStore,
    runs: Sequence[tuple[RowFile, RowFile]],
    item: tuple[str, Array],
) -> Part:
    name, ranges = item
    if (done := store.find(name)) is not None:
        return done
    cache.clear()
    spans = [(run, slice(*ends)) for run, ends in zip(runs, ranges.tolist(), strict=True)]
    pieces = (Records(run[0][span], run[1][span]) for run, span in spans if span.stop > span.start)
    records = RecordBuffer(builder.space, int(np.diff(ranges).sum())).finish(pieces)
    records.reorder(records.rows.argsort())
    return store.save(name, builder.of(records))
