"""Taking rows out of a model: each partition that held one is built again, in its own region."""

from functools import partial

import numpy as np

from streamclf.models.knn import budget, cache
from streamclf.models.knn.collection import Partitions, PartitionSet
from streamclf.models.knn.handle import PartitionHandle
from streamclf.models.knn.holes import Holes
from streamclf.models.knn.partition import PartitionBuilder
from streamclf.models.knn.records import RecordBuffer, Records, SeededDraw
from streamclf.models.knn.space import Space
from streamclf.models.parts import MemoryPart, Part, PartStore
from streamclf.models.training import Training

_PIECE_VALUES = 1 << 20


def without(
    training: Training, old: Partitions, forgotten: Holes, withheld: SeededDraw, every: bool
) -> Partitions:
    """`every` partition is built again if more rows must be withheld from the indexes."""
    job, holes = training.job, old.holes.widened(forgotten)
    space, store = Space.of(training.passes.encoder(), old.metric), training.passes.store()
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
            regions = intake.regions and _regions_of(intake.regions, counts > 0)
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


def _regions_of(regions: Part, staying: np.ndarray) -> Part:
    """Less the cells of partitions that are now empty."""
    if staying.all():
        return regions
    arrays, before = regions.load(), np.append(0, staying.cumsum())
    spans = np.column_stack([before[arrays["spans"][:, 0]], before[arrays["spans"][:, 1] + 1] - 1])
    used = spans[:, 0] <= spans[:, 1]
    return MemoryPart({"centres": arrays["centres"][used], "spans": spans[used]})
