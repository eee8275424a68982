"""Sizes a fit's partitions to the memory, and fills them in input order or by region."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from streamclf.errors import LimitError
from streamclf.models.knn.options import KNNOptions
from streamclf.models.knn.search import nndescent
from streamclf.models.knn.space import Space
from streamclf.models.knn.store import budget
from streamclf.models.knn.store.collection import Partitions, PartitionSet
from streamclf.models.knn.store.moving import Sources, partitions_by_content
from streamclf.models.knn.store.partition import PartitionBuilder
from streamclf.models.knn.store.records import SeededDraw
from streamclf.models.training import Training

# The most rows in a partition by default. A larger index adds more build time than it saves later.
USUAL_PARTITION_ROWS = 2_000_000
MOST_PARTITIONS = 100_000
# The most partitions in one `PartitionSet`. Building by region (`by_content`) shuffles rows through
# temporary files. Every partition reads from every file, so the reads grow quadratically.
MOST_IN_A_SET = 2048
# An update by region rebuilds the last `PartitionSet` together with the new rows, unless that set
# has over `SET_RATIO` times as many rows as are new. So sets stay few, and a row is seldom moved.
SET_RATIO = 8


@dataclass(frozen=True)
class PartitionPlan:
    """The inputs for building a fit's partitions. `build` takes the name of the kind of index."""

    training: Training
    options: KNNOptions
    old: Partitions  # an update's existing partitions, mapped to its classes; empty in a fit
    withheld: SeededDraw  # rows that are stored but not indexed, as queries to measure recall
    sketches: bool = True  # whether vectors with many coordinates may be indexed by PCA projection

    def build(self, index: str) -> Partitions:
        """The partitions of the old rows and the new rows together."""
        training, old, wanted = self.training, self.old, self.options.partition_by_content
        rows, kept = training.facts.rows - old.rows, list(old.sets)
        if rows == 0:
            return old
        by_content = index != "exact" if wanted is None else wanted
        while by_content and kept and self._absorbs(kept[-1], rows, index):
            rows += kept.pop().rows
        count = self._partition_count(index, rows)
        if index == "nndescent" and not nndescent.is_compiled():
            training.job.tell(nndescent.COMPILING)
        space = Space.of(training.passes.encoder(), self.options.metric)
        builder = PartitionBuilder(space, index, self.withheld, training.job.threads, self.sketches)
        absorbed = old.handles()[sum(len(each.parts) for each in kept) :]
        if absorbed or (by_content and count > 1):
            starts = old.next_row + np.cumsum([0, *training.passes.shard_rows()])
            sources = Sources(absorbed, range(len(starts) - 1), starts, rows)
            for piece in self._split_into_sets(sources, index):
                count = self._partition_count(index, piece.rows)
                kept.append(partitions_by_content(training, builder, piece, count))
        else:
            size, title = -(-rows // count), f"Building partitions ({index})"
            parts = training.parts.build(partial(builder.of_run, old.next_row), size, title)
            numbers = np.arange(len(training.facts.classes), dtype=np.int32)
            kept.append(PartitionSet(tuple(parts), index, rows, size, numbers))
        return Partitions(tuple(kept), old.width, old.metric, forgotten=old.forgotten)

    def affordable_rows(self, index: str) -> int:
        room = self.training.job.task_memory - self._fixed_bytes(index)
        return room // budget.build_row_bytes(self.old.width, index)

    def _absorbs(self, last: PartitionSet, rows: int, index: str) -> bool:
        """Whether the set `last` should be built again together with `rows` more rows."""
        if self.training.facts.forgotten and last.regions is not None:
            return False  # an update that removes rows keeps the existing regions
        # Loading a partition takes under half the memory that building one of that size takes.
        readable = last.partition_rows <= 2 * self.affordable_rows(last.index)
        room = MOST_IN_A_SET * self._most_rows(index) - rows
        return readable and last.rows <= min(SET_RATIO * rows, room)

    def _split_into_sets(self, sources: Sources, index: str) -> list[Sources]:
        """Split `sources` at shard boundaries, if it has too many rows for one `PartitionSet`."""
        starts, count = sources.starts, -(-sources.rows // (MOST_IN_A_SET * self._most_rows(index)))
        if count == 1:
            return [sources]
        edges = np.unique(
            starts.searchsorted(starts[0] + sources.rows * np.arange(count + 1) // count)
        )
        return [
            replace(sources, shards=range(first, end), rows=int(starts[end] - starts[first]))
            for first, end in pairwise(edges.tolist())
        ]

    def _most_rows(self, index: str) -> int:
        usual = max(64, min(self.affordable_rows(index), USUAL_PARTITION_ROWS))
        return int(self.options.partition_rows or usual)

    def _partition_count(self, index: str, rows: int) -> int:
        most, width, given = self._most_rows(index), self.old.width, self.options.partition_rows
        count = -(-rows // most)
        size = -(-rows // count)
        self.training.job.require_memory(
            size * budget.build_row_bytes(width, index) + self._fixed_bytes(index),
            f"A k-NN partition of {size:,} rows and {width:,} features",
            "Lower --partition-rows." if given else self.training.passes.how_to_shrink,
        )
        if count > MOST_PARTITIONS:
            raise LimitError(
                f"{rows:,} rows in partitions of {most:,} make {count:,} partitions; the limit is "
                f"{MOST_PARTITIONS:,}. Raise --partition-rows or --memory-limit."
            )
        return count

    def _fixed_bytes(self, index: str) -> int:
        return budget.SEARCH_BYTES + budget.library_bytes(index) // self.training.job.threads
