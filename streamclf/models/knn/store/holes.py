"""The numbers of forgotten rows. Partitions that held none stay as they are, so these stay unused.

Outside the partitions, rows are counted without them: in ids, and in a search's answer.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array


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
