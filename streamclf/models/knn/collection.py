"""All of a model's partitions, searched one at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from streamclf.arrays import Array, Json
from streamclf.errors import DataError
from streamclf.models.knn import budget, cache
from streamclf.models.knn.options import SearchEffort
from streamclf.models.parts import Part

if TYPE_CHECKING:
    from streamclf.models.knn.partition import Partition, Queries, SeededDraw, StoredRows
    from streamclf.summaries.top_k import TopK


@dataclass(frozen=True)
class PartitionSet:
    """The partitions that one fit or update made. They are never written again."""

    parts: tuple[Part, ...]
    index: str
    rows: int
    partition_rows: int  # the most in any of them
    class_numbers: Array  # today's number for each class number that they hold


@dataclass(frozen=True)
class Partitions:
    intakes: tuple[PartitionSet, ...]
    width: int  # of a point
    metric: str
    capacity: int = budget.DEFAULT_TASK_MEMORY  # bytes of open partitions in a process
    owner: cache.CacheOwner = field(default_factory=cache.CacheOwner, compare=False)

    def __len__(self) -> int:
        return len(self._places)

    @property
    def rows(self) -> int:
        return sum(intake.rows for intake in self.intakes)

    @cached_property
    def largest(self) -> int:
        """The bytes that the largest partition takes while it is searched."""
        return max(map(self._open_bytes, range(len(self))))

    def leaving(self, spare: int, task_memory: int) -> Partitions:
        """The same partitions, cached in what a task has beyond `spare` bytes."""
        capacity = task_memory - spare - budget.SCAN_BYTES - self._library_bytes
        return replace(self, capacity=capacity)

    def block_rows(self, row_bytes: int, task_memory: int) -> int:
        """Queries to search at once: they get half of what the largest partition leaves."""
        room = task_memory - self.largest - budget.SCAN_BYTES
        # All of a process's tasks share the libraries, so these never starve a block.
        room = max(room - self._library_bytes, min(room, self.largest))
        return max(budget.LEAST_BLOCK_ROWS, min(budget.MOST_BLOCK_ROWS, room // 2 // row_bytes))

    def search(
        self,
        queries: Queries,
        k: int,
        effort: SearchEffort | None,
        group: Sequence[int] | None = None,
    ) -> TopK:
        """The best k rows, by gap, of these partitions or of all. With no `effort`, exactly."""
        best = None
        for number in self._open_first(group):
            limits = None if best is None else best.distances[:, -1]
            numbers = self._places[number][0].class_numbers
            found = self._open(number).search(queries, k, self.metric, effort, limits, numbers)
            best = found if best is None else best.merge(found)
        assert best is not None
        return best

    def sample(self, draw: SeededDraw, group: Sequence[int]) -> list[StoredRows]:
        return [
            self._open(number).sample(draw, self._places[number][0].class_numbers)
            for number in self._open_first(group)
        ]

    def state(self) -> tuple[list[Json], dict[str, Part]]:
        intakes = [
            {
                "partitions": len(intake.parts),
                "index": intake.index,
                "rows": intake.rows,
                "partition_rows": intake.partition_rows,
                "class_numbers": intake.class_numbers.tolist(),
            }
            for intake in self.intakes
        ]
        return intakes, {_name(number): part for number, (_, part) in enumerate(self._places)}

    @staticmethod
    def restore(
        entries: list[Json], parts: Mapping[str, Part], width: int, metric: str
    ) -> Partitions:
        intakes, first = [], 0
        for entry in entries:
            names = [_name(first + number) for number in range(entry["partitions"])]
            first += len(names)
            if missing := [name for name in names if name not in parts]:
                raise DataError(f"The model lacks its {missing[0]}. {_REMEDY}")
            own = tuple(parts[name] for name in names)
            numbers = np.array(entry["class_numbers"], np.int32)
            intakes.append(
                PartitionSet(own, entry["index"], entry["rows"], entry["partition_rows"], numbers)
            )
        return Partitions(tuple(intakes), width, metric)

    @cached_property
    def _places(self) -> list[tuple[PartitionSet, Part]]:
        return [(intake, part) for intake in self.intakes for part in intake.parts]

    @property
    def _library_bytes(self) -> int:
        return max(budget.library_bytes(intake.index) for intake in self.intakes)

    def _open_first(self, group: Sequence[int] | None) -> list[int]:
        # In a fixed order, each sweep would evict what the next one is about to need.
        numbers = range(len(self)) if group is None else group
        return sorted(numbers, key=lambda number: not cache.holds((self.owner.name, number)))

    def _open_bytes(self, number: int) -> int:
        intake, part = self._places[number]
        return budget.open_bytes(part.nbytes, intake.partition_rows, self.width, intake.index)

    def _open(self, number: int) -> Partition:
        key, size = (self.owner.name, number), self._open_bytes(number)
        return cache.fetch(key, size, self.capacity, lambda: self._load(number))

    def _load(self, number: int) -> Partition:
        from streamclf.models.knn.partition import Partition

        intake, part = self._places[number]
        arrays = part.load()
        try:
            return Partition(arrays, self.width, len(intake.class_numbers))
        except DataError as fault:
            raise DataError(f"The model's {_name(number)} is damaged: {fault}. {_REMEDY}") from None


_REMEDY = "Restore the model from a copy, or fit it again."


def _name(number: int) -> str:
    return f"partition-{number:05}"
