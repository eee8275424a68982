"""Taking rows out of a model: each partition that held one is built again, in its own region."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.knn.search.cells import nearest_centres
from streamclf.models.knn.space import Space
from streamclf.models.knn.store import budget, cache
from streamclf.models.knn.store.collection import Holes, Partitions, PartitionSet
from streamclf.models.knn.store.handle import PartitionHandle
from streamclf.models.knn.store.partition import PartitionBuilder
from streamclf.models.knn.store.records import RecordBuffer, Records, SeededDraw
from streamclf.models.parts import MemoryPart, Part, PartStore
from streamclf.models.training import Training

_PIECE_VALUES = 1 << 20


def without(
    training: Training, old: Partitions, forgotten: Holes, withheld: SeededDraw, every: bool
) -> Partitions:
    """`every` partition is built again if more rows must be withheld from the indexes."""
    job, holes = training.job, old.holes.widened(forgotten)
    space, store = Space.of(training.passes.encoder(), old.metric), training.parts.store()
    handles, intakes = iter(old.handles()), []
    for intake in old.intakes:
        job.require_memory(
            intake.partition_rows * budget.build_row_bytes(old.width, intake.index),
            f"Rebuilding a k-NN partition of {intake.partition_rows:,} rows",
            "Fit the model again under this limit.",
        )
        builder = PartitionBuilder(space, intake.index, withheld, job.threads)
        always = every and intake.index != "exact"
        own = [next(handles) for _ in intake.parts]
        left = job.map(partial(_rebuilt, builder, store, holes, always), own, "Forgetting")
        counts = np.array([rows for rows, _ in left])
        parts = [new or part for part, (rows, new) in zip(intake.parts, left, strict=True) if rows]
        if parts:
            sizes = int(counts.sum()), int(counts.max())
            regions = intake.regions
            if regions and counts.sum() < intake.rows:
                work = partial(_cell_sums, space, holes, regions)
                regions = _regions_of(regions, counts > 0, job.map(work, own, "Moving centres"))
            intakes.append(
                PartitionSet(tuple(parts), intake.index, *sizes, intake.class_numbers, regions)
            )
    return Partitions(tuple(intakes), old.width, old.metric, holes=holes)


def _rebuilt(
    builder: PartitionBuilder, store: PartStore, holes: Holes, always: bool, handle: PartitionHandle
) -> tuple[int, Part | None]:
    """The rows that stay, and their new part if they need one."""
    cache.clear()
    rows = handle.rows()
    gone = holes.hold(rows.numbers)
    if gone.all() or not (always or gone.any()):
        return int((~gone).sum()), None
    as_stored, step = np.arange(len(handle.class_numbers)), max(1, _PIECE_VALUES // handle.width)
    buffer = RecordBuffer(builder.space, int((~gone).sum()))
    for piece in rows.records(builder.space, as_stored, step):
        stay = ~holes.hold(piece.tags["row"])
        buffer.add(Records(piece.stored[stay], piece.tags[stay]))
    del rows
    records = buffer.finish()
    records.reorder(records.tags["row"].argsort())
    return len(records), store.save(f"without-{handle.key[1]}", builder.of(records))


class _CellSums(NamedTuple):
    cells: Array  # those that a partition's rows are in
    lost: Array  # whether each held a forgotten row
    sums: Floats  # of the points that stay, and in the last column their number


def _cell_sums(
    space: Space, holes: Holes, regions: Part, handle: PartitionHandle
) -> _CellSums | None:
    """None for a partition that loses no row."""
    cache.clear()
    if not holes.hold((rows := handle.rows()).numbers).any():
        return None
    centres = regions.load()["centres"]
    lost, sums = np.zeros(len(centres), bool), np.zeros((len(centres), handle.width + 1))
    as_stored, step = np.arange(len(handle.class_numbers)), max(1, _PIECE_VALUES // handle.width)
    for piece in rows.records(space, as_stored, step):
        points, gone = space.points(piece.stored).astype(np.float64), holes.hold(piece.tags["row"])
        cells = nearest_centres(points, centres, 1)[:, 0]
        lost[cells[gone]] = True
        np.add.at(sums, cells[~gone], np.column_stack([points, np.ones(len(points))])[~gone])
    used = np.flatnonzero(lost | (sums[:, -1] > 0))
    return _CellSums(used, lost[used], sums[used])


def _regions_of(regions: Part, staying: Array, found: Sequence[_CellSums | None]) -> Part | None:
    """A cell that held a forgotten row moves to the mean of those that stay, or is removed."""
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
