"""Lists all of a k-NN model's partitions, and chooses those that each query must search."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.models.knn.store import budget, cache
from streamclf.models.parts import MemoryPart, Part, named_part, read_part
from streamclf.stored_keys import StoredKeys

if TYPE_CHECKING:
    from streamclf.models.knn.options import SearchEffort
    from streamclf.models.knn.store.handle import PartitionHandle, Visits
    from streamclf.models.knn.store.partition import Queries
    from streamclf.models.knn.store.records import Records, SeededDraw

_SET_KEYS = StoredKeys("index rows partition_rows")


@dataclass(frozen=True)
class ForgottenRows:
    """The ranges of training row numbers that updates have removed from a model.

    Partitions keep their original row numbers, so that a removal need not rewrite every partition.
    Search results and the stored `--id` values use other numbers: positions among remaining rows.
    """

    ranges: tuple[tuple[int, int], ...] = ()  # (start, stop), sorted and not touching

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.ranges)

    def contains(self, numbers: Array) -> Array:
        return np.ravel(self.ranges).searchsorted(numbers, "right") % 2 == 1

    def renumbered(self, numbers: Array) -> Array:
        """Convert stored row numbers to positions among the rows that remain."""
        stops, before = self._stops_and_totals()
        return numbers - before[stops.searchsorted(numbers, "right")]

    def extended(self, counted: ForgottenRows) -> ForgottenRows:
        """Add the ranges in `counted`, which are positions among the rows that remain."""
        stops, before = self._stops_and_totals()
        ends = np.reshape(counted.ranges, (-1, 2)) - [0, 1]
        ends = ends + before[(stops - before[1:]).searchsorted(ends, "right")] + [0, 1]
        return ForgottenRows.of([*self.ranges, *map(tuple, ends.tolist())])

    @staticmethod
    def of(ranges: Iterable[Sequence[int]]) -> ForgottenRows:
        joined: list[tuple[int, int]] = []
        for start, stop in sorted(map(tuple, ranges)):
            if joined and start <= joined[-1][1]:
                joined[-1] = joined[-1][0], max(stop, joined[-1][1])
            elif start < stop:
                joined.append((start, stop))
        return ForgottenRows(tuple(joined))

    def _stops_and_totals(self) -> tuple[Array, Array]:
        starts, stops = np.array(self.ranges, np.int64).reshape(-1, 2).T
        return stops, np.append(0, np.cumsum(stops - starts))


@dataclass(frozen=True)
class PartitionSet:
    """The partitions that one fit or update built together."""

    parts: tuple[Part, ...]
    index: str
    rows: int
    partition_rows: int  # the rows in the largest partition
    class_numbers: Array  # maps the partitions' stored class numbers to the model's present ones
    regions: Part | None = None  # maps k-means cells to partitions; if None, all are searched

    @property
    def is_sketched_graph(self) -> bool:
        return self.index == "nndescent" and any("sketch_axes" in part.names for part in self.parts)


@dataclass(frozen=True)
class Partitions:
    """All the partitions of a model, with the memory that a process may use to cache them."""

    sets: tuple[PartitionSet, ...]
    width: int  # the number of coordinates of a point
    metric: str
    capacity: int = budget.DEFAULT_TASK_MEMORY  # the most bytes that a process may cache
    owner: cache.CacheOwner = field(default_factory=cache.CacheOwner, compare=False)
    forgotten: ForgottenRows = field(default_factory=ForgottenRows)

    def __len__(self) -> int:
        return len(self._parts_with_sets)

    @property
    def rows(self) -> int:
        return sum(partition_set.rows for partition_set in self.sets)

    @property
    def next_row(self) -> int:
        return self.rows + len(self.forgotten)

    @property
    def by_content(self) -> bool:
        return any(partition_set.regions is not None for partition_set in self.sets)

    @property
    def are_stored(self) -> bool:
        """Whether all partitions are in files, and so are cheap to pass to another worker."""
        return not any(isinstance(part, MemoryPart) for _, part in self._parts_with_sets)

    @cached_property
    def largest(self) -> int:
        """The bytes that the largest partition takes while it is searched."""
        return max(self._open_bytes(*place) for place in self._parts_with_sets)

    def with_cache_limit(self, spare: int, task_memory: int) -> Partitions:
        """A copy whose cache is limited so that `spare` bytes of `task_memory` stay free."""
        capacity = task_memory - spare - budget.SEARCH_BYTES - self._library_bytes
        return replace(self, capacity=capacity)

    def block_rows(self, row_bytes: int, task_memory: int) -> int:
        """How many queries fit in half the memory left after loading the largest partition."""
        room = task_memory - self.largest - budget.SEARCH_BYTES
        # Reserve memory for compiled kernels and pynndescent, but only from free memory beyond the
        # largest partition's size. All tasks share that code, so one need not pay for it all.
        room = max(room - self._library_bytes, min(room, self.largest))
        row_bytes += len(self) * self.by_content  # `route` needs a byte per query and partition
        return max(budget.LEAST_BLOCK_ROWS, min(budget.MOST_BLOCK_ROWS, room // 2 // row_bytes))

    def handles(self) -> list[PartitionHandle]:
        from streamclf.models.knn.store.handle import PartitionHandle

        owner = self.owner.name
        handle = partial(PartitionHandle, self.width, self.metric, self.capacity)
        return [
            handle((owner, _name(n)), part, its_set.class_numbers, self._open_bytes(its_set, part))
            for n, (its_set, part) in enumerate(self._parts_with_sets)
        ]

    def route(self, points: Floats, reach: int | None) -> Array:
        """A mask, True at [p, q] if partition p holds one of the `reach` cells nearest point q.

        All is True if `reach` is None, and for partitions that were not built by region.
        """
        from streamclf.models.knn.search.regions import Regions

        if reach is None or not self.by_content:
            return np.broadcast_to(True, (len(self), len(points)))
        wanted, end = np.ones((len(self), len(points)), bool), 0
        for number, partition_set in enumerate(self.sets):
            start, end, name = end, end + len(partition_set.parts), _regions_name(number)
            if (part := partition_set.regions) is not None:
                kind = partial(Regions, width=self.width, partitions=end - start)
                load = partial(read_part, part, name, kind)
                regions = cache.fetch((self.owner.name, name), part.nbytes, self.capacity, load)
                regions.route(points, reach, wanted[start:end])
        return wanted

    def visits(self, queries: Queries, effort: SearchEffort | None) -> Visits:
        """The partitions that each query must search. With no `effort`, that is all of them."""
        from streamclf.models.knn.store.handle import Visits

        wanted = self.route(queries.points, effort.reach if effort else None)
        return Visits(queries, self.handles(), wanted)

    def sample(self, draws: Sequence[SeededDraw], group: Sequence[int]) -> list[Records]:
        """The rows that `draws` pick from each partition whose number is in `group`.

        Partitions that are already in the cache are read, and returned, first.
        """
        handles = self.handles()
        own = sorted((handles[number] for number in group), key=lambda h: not cache.holds(h.key))
        return [handle.open().sample(draws, handle.class_numbers) for handle in own]

    def state(self) -> tuple[list[Json], dict[str, Part]]:
        parts = {_name(number): part for number, (_, part) in enumerate(self._parts_with_sets)}
        entries = []
        for number, partition_set in enumerate(self.sets):
            if partition_set.regions is not None:
                parts[_regions_name(number)] = partition_set.regions
            entry = _SET_KEYS.write(partition_set)
            entry["partitions"] = len(partition_set.parts)
            entry["class_numbers"] = partition_set.class_numbers.tolist()
            entries.append(entry | {"regions": partition_set.regions is not None})
        return entries, parts

    @staticmethod
    def restore(
        entries: list[Json],
        parts: Mapping[str, Part],
        width: int,
        metric: str,
        forgotten: ForgottenRows,
    ) -> Partitions:
        sets, end = [], 0
        for number, entry in enumerate(entries):
            start, end = end, end + entry["partitions"]
            own = tuple(named_part(parts, _name(each)) for each in range(start, end))
            numbers = np.array(entry["class_numbers"], np.int32)
            regions = named_part(parts, _regions_name(number)) if entry.get("regions") else None
            plain = _SET_KEYS.read(entry)
            sets.append(PartitionSet(own, class_numbers=numbers, regions=regions, **plain))
        return Partitions(tuple(sets), width, metric, forgotten=forgotten)

    @cached_property
    def _parts_with_sets(self) -> list[tuple[PartitionSet, Part]]:
        return [
            (partition_set, part) for partition_set in self.sets for part in partition_set.parts
        ]

    @property
    def _library_bytes(self) -> int:
        return max(budget.library_bytes(partition_set.index) for partition_set in self.sets)

    def _open_bytes(self, partition_set: PartitionSet, part: Part) -> int:
        rows, widens = partition_set.partition_rows, "values" in part.names
        return budget.open_bytes(part.nbytes, rows, self.width, partition_set.index, widens)


def _name(number: int) -> str:
    return f"partition-{number:05}"


def _regions_name(number: int) -> str:
    return f"regions-{number:05}"
