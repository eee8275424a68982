"""Holds k-NN's training rows in memory while partitions are built, and draws samples of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, returnable
from streamclf.models.examples import Examples, draws_of
from streamclf.models.knn.search import kernels
from streamclf.models.knn.space import Space

TAGS = np.dtype([("row", "<i8"), ("weight", "<f8"), ("class", "<i4"), ("key", "<u4")])


@dataclass(frozen=True)
class SeededDraw:
    """A random fraction, `share`, of the rows. With one seed, larger samples contain smaller."""

    share: float
    seed: int
    first: int = 0  # rows numbered below this are never drawn

    def among(self, rows: Array) -> Array:
        """Whether each of these row numbers is drawn."""
        return (draws_of(rows, self.seed) < self.share) & (rows >= self.first)


@dataclass(frozen=True)
class Records:
    """Some training rows, each with its vector, row number, weight, class and fold key.

    A "fold key" is a hash that assigns the row to a cross-validation fold.
    """

    # (rows, vector length): float32 features before φ's scaling, if float32 holds them exactly.
    # Otherwise, the float64 points that k-NN searches, which are already scaled.
    stored: Array
    tags: Array  # (rows,) each row's number, weight, class and fold key, with the dtype `TAGS`

    def __len__(self) -> int:
        return len(self.tags)

    @property
    def rows(self) -> Array:
        return self.tags["row"]

    @staticmethod
    def of_batches(batches: Iterable[Examples], first: int, space: Space) -> Iterator[Records]:
        """The records of each batch, with the rows numbered from `first`."""
        for batch in batches:
            rows, keys = np.arange(first, first + len(batch)), batch.fold_keys >> np.uint64(32)
            yield Records(space.stored(batch.x), tags_of(rows, batch.weights(), batch.y, keys))
            first += len(batch)

    @staticmethod
    def join(pieces: Sequence[Records]) -> Records:
        """Concatenate the pieces, and sort the rows by row number."""
        tags = np.concatenate([piece.tags for piece in pieces])
        order = tags["row"].argsort()
        return Records(np.concatenate([piece.stored for piece in pieces])[order], tags[order])

    def reorder(self, order: Array) -> None:
        reorder(self.stored, order)
        self.tags[:] = self.tags.take(order)


class RecordBuffer:
    """Collects up to `room` rows in one preallocated array, to avoid a copy for concatenation."""

    def __init__(self, space: Space, room: int) -> None:
        self._space, self._tags, self.room, self.rows = space, np.empty(room, TAGS), room, 0
        self._stored: Array | None = None

    def add(self, records: Records) -> None:
        stored, earlier = records.stored, self._stored
        if earlier is None or earlier.itemsize < stored.itemsize:
            self._stored = returnable((self.room, stored.shape[1]), stored.dtype.type)
            if earlier is not None:  # one float64 row makes the whole buffer float64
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
    words = rows.view(np.uint32)
    kernels.permute(words, np.array(order, np.int64), np.empty(words.shape[1], np.uint32))


def whole_keys(upper_halves: Array) -> Array:
    """Pad stored fold keys back to 64 bits. A partition stores only their upper 32 bits."""
    return upper_halves.astype(np.uint64) << np.uint64(32)


def tags_of(rows: Array, weights: Array, classes: Array, keys: Array) -> Array:
    tags = np.empty(len(rows), TAGS)
    tags["row"], tags["weight"], tags["class"], tags["key"] = rows, weights, classes, keys
    return tags
