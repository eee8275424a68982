"""All of a model's partitions, and which of them a query goes to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.models.knn.store import budget, cache
from streamclf.models.parts import MemoryPart, Part, named_part, read_part

if TYPE_CHECKING:
    from streamclf.models.knn.options import SearchEffort
    from streamclf.models.knn.store.handle import PartitionHandle, Visits
    from streamclf.models.knn.store.partition import Queries, StoredRows
    from streamclf.models.knn.store.records import Draw


@dataclass(frozen=True)
class Holes:
    ranges: tuple[tuple[int, int], ...] = ()  # each one's start and stop; apart, and in order

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.ranges)

    def hold(self, numbers: Array) -> Array:
        return np.ravel(self.ranges).searchsorted(numbers, "right") % 2 == 1

    def closed(self, numbers: Array) -> Array:
        """From the numbers that partitions store to counts of the rows before."""
        stops, before = self._stops_and_totals()
        return numbers - before[stops.searchsorted(numbers, "right")]

    def widened(self, counted: Holes) -> Holes:
        """With those rows too, which are counted without these."""
        stops, before = self._stops_and_totals()
        ends = np.reshape(counted.ranges, (-1, 2)) - [0, 1]
        ends = ends + before[(stops - before[1:]).searchsorted(ends, "right")] + [0, 1]
        return Holes.of([*self.ranges, *map(tuple, ends.tolist())])

    @staticmethod
    def of(ranges: Iterable[Sequence[int]]) -> Holes:
        joined: list[tuple[int, int]] = []
        for start, stop in sorted(map(tuple, ranges)):
            if joined and start <= joined[-1][1]:
                joined[-1] = joined[-1][0], max(stop, joined[-1][1])
            elif start < stop:
                joined.append((start, stop))
        return Holes(tuple(joined))

    def _stops_and_totals(self) -> tuple[Array, Array]:
        starts, stops = np.array(self.ranges, np.int64).reshape(-1, 2).T
        return stops, np.append(0, np.cumsum(stops - starts))


@dataclass(frozen=True)
class PartitionSet:
    """Partitions that were made together."""

    parts: tuple[Part, ...]
    index: str
    rows: int
    partition_rows: int  # the most in any of them
    class_numbers: Array  # today's number for each class number that they hold
    regions: Part | None = None  # without them, a query goes to every partition


@dataclass(frozen=True)
class Partitions:
    intakes: tuple[PartitionSet, ...]
    width: int  # of a point
    metric: str
    capacity: int = budget.DEFAULT_TASK_MEMORY  # bytes of open partitions in a process
    owner: cache.CacheOwner = field(default_factory=cache.CacheOwner, compare=False)
    holes: Holes = field(default_factory=Holes)

    def __len__(self) -> int:
        return len(self._places)

    @property
    def rows(self) -> int:
        return sum(intake.rows for intake in self.intakes)

    @property
    def next_row(self) -> int:
        return self.rows + len(self.holes)

    @property
    def by_content(self) -> bool:
        return any(intake.regions is not None for intake in self.intakes)

    @property
    def are_stored(self) -> bool:
        """Whether all are in a folder, so that their handles are small."""
        return not any(isinstance(part, MemoryPart) for _, part in self._places)

    @cached_property
    def largest(self) -> int:
        """The bytes that the largest partition takes while it is searched."""
        return max(self._open_bytes(*place) for place in self._places)

    def leaving(self, spare: int, task_memory: int) -> Partitions:
        """The same partitions, cached in what a task has beyond `spare` bytes."""
        capacity = task_memory - spare - budget.SCAN_BYTES - self._library_bytes
        return replace(self, capacity=capacity)

    def block_rows(self, row_bytes: int, task_memory: int) -> int:
        """Queries to search at once: they get half of what the largest partition leaves."""
        room = task_memory - self.largest - budget.SCAN_BYTES
        # All of a process's tasks share the libraries, so these never starve a block.
        room = max(room - self._library_bytes, min(room, self.largest))
        row_bytes += len(self) * self.by_content  # a mark for each
        return max(budget.LEAST_BLOCK_ROWS, min(budget.MOST_BLOCK_ROWS, room // 2 // row_bytes))

    def handles(self) -> list[PartitionHandle]:
        from streamclf.models.knn.store.handle import PartitionHandle

        return [
            PartitionHandle(
                (self.owner.name, _name(number)),
                *(part, intake.class_numbers, self.width, self.metric),
                *(self._open_bytes(intake, part), self.capacity),
            )
            for number, (intake, part) in enumerate(self._places)
        ]

    def route(self, points: Floats, reach: int | None) -> Array:
        """(partitions, points): those that hold each one's `reach` nearest cells, or all."""
        from streamclf.models.knn.search.regions import Regions

        if reach is None or not self.by_content:
            return np.broadcast_to(True, (len(self), len(points)))
        wanted, end = np.ones((len(self), len(points)), bool), 0
        for number, intake in enumerate(self.intakes):
            start, end, name = end, end + len(intake.parts), _regions_name(number)
            if (part := intake.regions) is not None:
                kind = partial(Regions, width=self.width, partitions=end - start)
                load = partial(read_part, part, name, kind)
                regions = cache.fetch((self.owner.name, name), part.nbytes, self.capacity, load)
                regions.route(points, reach, wanted[start:end])
        return wanted

    def visits(self, queries: Queries, effort: SearchEffort | None) -> Visits:
        """With no `effort`, every query goes to every partition."""
        from streamclf.models.knn.store.handle import Visits

        wanted = self.route(queries.points, effort.reach if effort else None)
        return Visits(queries, self.handles(), wanted)

    def sample(self, draw: Draw, group: Sequence[int]) -> list[StoredRows]:
        handles = self.handles()
        own = sorted((handles[number] for number in group), key=lambda h: not cache.holds(h.key))
        return [handle.open().sample(draw, handle.class_numbers) for handle in own]

    def state(self) -> tuple[list[Json], dict[str, Part]]:
        parts = {_name(number): part for number, (_, part) in enumerate(self._places)}
        entries = []
        for number, intake in enumerate(self.intakes):
            if intake.regions is not None:
                parts[_regions_name(number)] = intake.regions
            entries.append(
                {
                    "partitions": len(intake.parts),
                    "index": intake.index,
                    "rows": intake.rows,
                    "partition_rows": intake.partition_rows,
                    "class_numbers": intake.class_numbers.tolist(),
                    "regions": intake.regions is not None,
                }
            )
        return entries, parts

    @staticmethod
    def restore(
        entries: list[Json], parts: Mapping[str, Part], width: int, metric: str, holes: Holes
    ) -> Partitions:
        intakes, end = [], 0
        for number, entry in enumerate(entries):
            start, end = end, end + entry["partitions"]
            own = tuple(named_part(parts, _name(each)) for each in range(start, end))
            numbers = np.array(entry["class_numbers"], np.int32)
            regions = named_part(parts, _regions_name(number)) if entry.get("regions") else None
            sizes = entry["rows"], entry["partition_rows"]
            intakes.append(PartitionSet(own, entry["index"], *sizes, numbers, regions))
        return Partitions(tuple(intakes), width, metric, holes=holes)

    @cached_property
    def _places(self) -> list[tuple[PartitionSet, Part]]:
        return [(intake, part) for intake in self.intakes for part in intake.parts]

    @property
    def _library_bytes(self) -> int:
        return max(budget.library_bytes(intake.index) for intake in self.intakes)

    def _open_bytes(self, intake: PartitionSet, part: Part) -> int:
        rows, widens = intake.partition_rows, "values" in part.names
        return budget.open_bytes(part.nbytes, rows, self.width, intake.index, widens)


def _name(number: int) -> str:
    return f"partition-{number:05}"


def _regions_name(number: int) -> str:
    return f"regions-{number:05}"
