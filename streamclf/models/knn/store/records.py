"""Training rows on their way into a partition, and the seeded samples that are drawn of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, returnable, scramble
from streamclf.models.examples import Examples
from streamclf.models.knn.search import kernels
from streamclf.models.knn.space import Space

TAGS = np.dtype([("row", "<i8"), ("weight", "<f8"), ("class", "<i4"), ("key", "<u4")])


@dataclass(frozen=True)
class SeededDraw:
    """A seeded sample of the training rows. A smaller share draws a subset of a larger one's."""

    share: float
    seed: int

    def among(self, rows: Array) -> Array:
        return (scramble(rows, self.seed) >> np.uint64(11)) * 2.0**-53 < self.share


@dataclass(frozen=True)
class LaterDraw:
    """A draw among the rows from `first` on."""

    draw: SeededDraw
    first: int

    def among(self, rows: Array) -> Array:
        return self.draw.among(rows) & (rows >= self.first)


@dataclass(frozen=True)
class JoinedDraws:
    draws: tuple[Draw, ...]

    def among(self, rows: Array) -> Array:
        return np.logical_or.reduce([draw.among(rows) for draw in self.draws])


Draw = SeededDraw | LaterDraw | JoinedDraws


@dataclass(frozen=True)
class Records:
    stored: Array  # as `Space.stored` gives them
    tags: Array  # of the type `TAGS`

    def __len__(self) -> int:
        return len(self.tags)

    @staticmethod
    def of(run: Examples, first: int, space: Space) -> Records:
        keys = run.fold_keys >> np.uint64(32)
        tags = tags_of(np.arange(first, first + len(run)), run.weights(), run.y, keys)
        return Records(space.stored(run.x), tags)

    @staticmethod
    def of_batches(batches: Iterable[Examples], first: int, space: Space) -> Iterator[Records]:
        for batch in batches:
            yield Records.of(batch, first, space)
            first += len(batch)

    def reorder(self, order: Array) -> None:
        reorder(self.stored, order)
        self.tags[:] = self.tags.take(order)


class RecordBuffer:
    """Gathers up to `room` rows without holding them twice. Fresh memory is slow to get."""

    def __init__(self, space: Space, room: int) -> None:
        self._space, self._tags, self.room, self.rows = space, np.empty(room, TAGS), room, 0
        self._stored: Array | None = None

    def add(self, records: Records) -> None:
        stored, earlier = records.stored, self._stored
        if earlier is None or earlier.itemsize < stored.itemsize:
            self._stored = returnable((self.room, stored.shape[1]), stored.dtype.type)
            if earlier is not None:  # one row that float32 cannot hold widens them all
                self._stored[: self.rows] = self._space.points(earlier[: self.rows])
        elif earlier.itemsize > stored.itemsize:
            stored = self._space.points(stored)
        assert self._stored is not None
        span, self.rows = slice(self.rows, self.rows + len(records)), self.rows + len(records)
        self._stored[span], self._tags[span] = stored, records.tags

    def finish(self, more: Iterable[Records] = ()) -> Records:
        for records in more:
            self.add(records)
        assert self._stored is not None
        return Records(self._stored[: self.rows], self._tags[: self.rows])


def reorder(rows: Array, order: Array) -> None:
    """rows[:] = rows[order], in place."""
    kernels.permute(rows.view(np.uint32), np.array(order, np.int64))


def tags_of(rows: Array, weights: Array, classes: Array, keys: Array) -> Array:
    tags = np.empty(len(rows), TAGS)
    tags["row"], tags["weight"], tags["class"], tags["key"] = rows, weights, classes, keys
    return tags
