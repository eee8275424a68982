"""Removes rows from a k-NN model, by rebuilding each partition that held one of them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.knn.search.cells import nearest_centres
from streamclf.models.knn.space import Space
from streamclf.models.knn.store import budget, cache
from streamclf.models.knn.store.collection import ForgottenRows, Partitions, PartitionSet
from streamclf.models.knn.store.handle import PartitionHandle
from streamclf.models.knn.store.partition import PartitionBuilder
from streamclf.models.knn.store.records import RecordBuffer, Records, SeededDraw
from streamclf.models.parts import MemoryPart, Part, PartStore
from streamclf.models.training import Training


def without(
    training: Training, old: Partitions, removed: ForgottenRows, withheld: SeededDraw, every: bool
) -> Partitions:
    """The partitions without the `removed` rows.

    A rebuilt partition stores the `withheld` rows but does not index them, so that they can test
    the index. With `every`, each approximate index is rebuilt even if it lost no row.
    """
    job, forgotten = training.job, old.forgotten.extended(removed)
    space, store = Space.of(training.passes.encoder(), old.metric), training.parts.store()
    handles, sets = iter(old.handles()), []
    for old_set in old.sets:
        job.require_memory(
            old_set.partition_rows * budget.build_row_bytes(old.width, old_set.index),
            f"Rebuilding a k-NN partition of {old_set.partition_rows:,} rows",
            "Fit the model again under this limit.",
        )
        sketches = old_set.index != "nndescent" or old_set.is_sketched_graph
        builder = PartitionBuilder(space, old_set.index, withheld, job.threads, sketches)
        always = every and old_set.index != "exact"
        own = [next(handles) for _ in old_set.parts]
        left = job.map(partial(_rebuilt, builder, store, forgotten, always), own, "Forgetting")
        counts = np.array([rows for rows, _ in left])
        parts = [new or part for part, (rows, new) in zip(old_set.parts, left, strict=True) if rows]
        if parts:
            sizes = int(counts.sum()), int(counts.max())
            regions = old_set.regions
            if regions and counts.sum() < old_set.rows:
                work = partial(_cell_sums, space, forgotten, regions)
                regions = _regions_of(regions, counts > 0, job.map(work, own, "Moving centres"))
            sets.append(
                PartitionSet(tuple(parts), old_set.index, *sizes, old_set.class_numbers, regions)
            )
    return Partitions(tuple(sets), old.width, old.metric, forgotten=forgotten)


def _rebuilt(
    builder: PartitionBuilder,
    store: PartStore,
    forgotten: ForgottenRows,
    always: bool,
    handle: PartitionHandle,
) -> tuple[int, Part | None]:
    """The number of a partition's rows that stay, and its new part if it needs one."""
    cache.clear()
    rows = handle.rows()
    gone = forgotten.contains(rows.numbers)
    if gone.all() or not (always or gone.any()):
        return int((~gone).sum()), None
    buffer = RecordBuffer(builder.space, int((~gone).sum()))
    for piece in rows.records(builder.space):
        stay = ~forgotten.contains(piece.rows)
        buffer.add(Records(piece.stored[stay], piece.tags[stay]))
    del rows
    records = buffer.finish()
    records.reorder(records.rows.argsort())
    return len(records), store.save(f"without-{handle.key[1]}", builder.of(records))


class _CellSums(NamedTuple):
    cells: Array  # the cells that hold rows of this partition
    lost: Array  # whether each of those cells held a removed row
    sums: Floats  # each cell's sum of remaining points, with their count in the last column


def _cell_sums(
    space: Space, forgotten: ForgottenRows, regions: Part, handle: PartitionHandle
) -> _CellSums | None:
    """Sum a partition's remaining points by cell. None if the partition loses no row."""
    cache.clear()
    if not forgotten.contains((rows := handle.rows()).numbers).any():
        return None
    centres = regions.load()["centres"]
    lost, sums = np.zeros(len(centres), bool), np.zeros((len(centres), handle.width + 1))
    for piece in rows.records(space):
        points, gone = space.points(piece.stored).astype(np.float64), forgotten.contains(piece.rows)
        cells = nearest_centres(points, centres, 1)[:, 0]
        lost[cells[gone]] = True
        np.add.at(sums, cells[~gone], np.column_stack([points, np.ones(len(points))])[~gone])
    used = np.flatnonzero(lost | (sums[:, -1] > 0))
    return _CellSums(used, lost[used], sums[used])


def _regions_of(regions: Part, staying: Array, found: Sequence[_CellSums | None]) -> Part | None:
    """Update the map from cells to partitions: recentre cells that lost rows, drop empty cells."""
    arrays, before = regions.load(), np.append(0, staying.cumsum())
    centres = arrays["centres"].copy()
    lost, sums = np.zeros(len(centres), bool), np.zeros((len(centres), centres.shape[1] + 1))
    for each in filter(None, found):
        lost[each.cells] |= each.lost
        sums[each.cells] += each.sums
    moved = lost & (sums[:, -1] > 0)
    centres[moved] = sums[moved, :-1] / sums[moved, -1:]
    spans = np.column_stack([before[arrays["spans"][:, 0]], before[arrays["spans"][:, 1] + 1] - 1])
    used = (spans[:, 0] <= spans[:, 1]) & (moved | ~lost)
    return MemoryPart({"centres": centres[used], "spans": spans[used]}) if used.any() else None
