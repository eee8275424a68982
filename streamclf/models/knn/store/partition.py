"""Some of the training rows: building their arrays, and answering queries from them.

The arrays are a stored format, so they may only be added to. For n rows at m distinct points of
width d, a part `partition-N` has:

header                 The index (0 exact, 1 cells, 2 nndescent); the number of the first row; how
                       many points are indexed. The rest are the withheld tail.
points                 m × d. For cosine, unit vectors and a last coordinate, 1 for a zero vector.
values, offset,        In place of `points`, where float32 values give them to the last bit: a
  gain, null           feature is (value − offset)·gain, or `null` for the least float32.
rows                   Each row's number, counted from the first; absent if they are consecutive.
starts, members        The rows at point i are `members[starts[i]:starts[i + 1]]`.
classes, keys, weights By row: class number, the hash that gives its fold, and its weight (absent
                       if all are 1).
cell_centres,          Each cell's centre and its run of points.
  cell_starts
graph_*, tree_*        pynndescent's graph and tree, and in `graph_version` the release that built
                       them.

The model's state lists its sets of partitions as `intakes`. Each gives its count of `partitions`,
and `class_numbers`: the present number of each class as its partitions store it. `holes` are the
ranges of row numbers that were forgotten, which answers and ids skip. A part `regions-N` has set
N's `centres`, and in `spans` each one's first and last partition. The parts `ids-N` are Arrow
record batches, in input order.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.examples import Examples, folds_of
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.search import kernels
from streamclf.models.knn.search.cells import CellIndex
from streamclf.models.knn.search.exact_search import NO_TAGS, DistinctPoints, ExactSearch
from streamclf.models.knn.search.index import (
    ExactIndex,
    Index,
    checked,
    checked_starts,
    first_copies,
    require,
)
from streamclf.models.knn.search.nndescent import NNDescentIndex
from streamclf.models.knn.space import Space
from streamclf.models.knn.store import cache
from streamclf.models.knn.store.records import (
    Draw,
    RecordBuffer,
    Records,
    SeededDraw,
    reorder,
    tags_of,
)
from streamclf.summaries.top_k import NO_ROW, TopK

# A partition names its index by its position here.
INDEXES: dict[str, type[Index]] = {
    "exact": ExactIndex,
    "cells": CellIndex,
    "nndescent": NNDescentIndex,
}
LEAST_INDEXED = 64  # fewer points than this are always searched exactly
_TERMS = ("offset", "gain", "null")


@dataclass(frozen=True)
class Queries:
    """Points to find neighbours for. Training rows bar their copies, or their whole fold."""

    points: Floats
    barred: Array | None = None  # `kernels.COPIES`, or with `folds` each one's fold
    folds: int | None = None

    @staticmethod
    def as_if_new(points: Floats) -> Queries:
        """Training points, to which neither their own rows nor any copies are neighbours."""
        return Queries(points, np.full(len(points), kernels.COPIES))

    def take(self, some: Array | slice) -> Queries:
        barred = None if self.barred is None else self.barred[some]
        return Queries(self.points[some], barred, self.folds)


@dataclass(frozen=True)
class StoredRows:
    """Some training rows, read back from their partitions."""

    points: Floats
    rows: Array
    classes: Array
    weights: Floats
    keys: Array

    @staticmethod
    def join(samples: Sequence[StoredRows]) -> StoredRows:
        """All their rows, in training order."""
        columns = [
            np.concatenate(each) for each in zip(*(vars(s).values() for s in samples), strict=True)
        ]
        order = np.argsort(columns[1])
        return StoredRows(*(column[order] for column in columns))


@dataclass(frozen=True)
class PartitionBuilder:
    """Makes a partition's arrays."""

    space: Space
    index: str
    withheld: SeededDraw
    threads: int

    def of_run(
        self, rows_before: int, batches: Iterable[Examples], first: int, count: int
    ) -> dict[str, Array]:
        cache.clear()  # a build is planned to have the task's memory to itself
        pieces = Records.of_batches(batches, rows_before + first, self.space)
        return self.of(RecordBuffer(self.space, count).finish(pieces))

    def of(self, records: Records) -> dict[str, Array]:
        """They come in training order, on which the rule for ties rests, and are used up."""
        points, tags, count = self.space.points(records.stored), records.tags, len(records)
        copies, first = first_copies(points), int(tags["row"][0])
        # A point is withheld with all its rows: one that the index holds is an easy query.
        apart = np.zeros(count, bool)
        apart[copies[self.withheld.among(tags["row"])]] = self.index != "exact"
        # In sorted data each point would beat the last, and need a direct distance.
        shuffle = np.random.default_rng([self.withheld.seed % 2**63, first]).permutation
        distinct = shuffle(np.flatnonzero(copies == np.arange(count)))
        chosen = distinct[~apart[distinct]]
        index = self.index if len(chosen) >= LEAST_INDEXED else "exact"
        chosen, arrays = INDEXES[index].build(points, chosen, self.withheld.seed, self.threads)
        order = np.concatenate([chosen, distinct[apart[distinct]]])
        places = np.empty(count, np.int64)
        places[order] = np.arange(len(order))
        members, starts = kernels.group(places[copies], len(order))
        name = "points" if points is records.stored else "values"
        del points
        stored = records.stored
        if len(order) < count // 2:
            stored = stored.take(order, axis=0)
        else:
            reorder(stored, np.concatenate([order, np.flatnonzero(copies != np.arange(count))]))
        if name == "values":
            arrays |= {term: getattr(self.space, term) for term in _TERMS}
        if (last := tags["row"][-1] - first) != count - 1:
            arrays["rows"] = (tags["row"] - first).astype(np.min_scalar_type(last))
        if (tags["weight"] != 1).any():
            arrays["weights"] = tags["weight"].copy()
        return {
            "header": np.array([list(INDEXES).index(index), first, len(chosen)], np.int64),
            name: stored[: len(order)],
            "starts": starts.astype(np.int32),
            "members": members.astype(np.int32),
            "classes": tags["class"].copy(),
            "keys": tags["key"].copy(),
            **arrays,
        }


class PartitionRows:
    """A partition's rows as they are stored, checked."""

    def __init__(self, arrays: Mapping[str, Array], width: int, class_count: int) -> None:
        self._kind, self._first, self._indexed = checked(
            arrays, "header", (3,), (0, 2**62)
        ).tolist()
        self._space = _space_of(arrays, width) if "values" in arrays else None
        if self._space:
            values = checked(arrays, "values", (None, len(self._space.gain)))
            require(values.dtype == np.float32, f"'values' holds {values.dtype}")
        else:
            values = checked(arrays, "points", (None, width))
        require(self._indexed <= len(values), "it indexes more points than it has")
        self._classes = checked(arrays, "classes", (None,), (0, class_count - 1))
        count = len(self._classes)
        members = checked(arrays, "members", (count,), (0, count - 1))
        require(count and np.bincount(members).max() == 1, "'members' repeats a row")
        starts = checked_starts(arrays, "starts", len(values), count)
        self._points = DistinctPoints(values, starts, members)
        self._keys = checked(arrays, "keys", (count,), (0, 2**32 - 1))
        self._weights = checked(arrays, "weights", (count,)) if "weights" in arrays else None
        self._rows = checked(arrays, "rows", (count,), (0, 2**62)) if "rows" in arrays else None

    @property
    def numbers(self) -> Array:
        """Of its rows, among all the training rows."""
        return self._numbers(self._points.members)

    def records(self, space: Space, class_numbers: Array, step: int) -> Iterator[Records]:
        """Its rows again, that many at a time."""
        members = self._points.members
        for start in range(0, len(members), step):
            places = np.arange(start, min(start + step, len(members)))
            stored, own = self._at(places), members[places]
            if not (self._space or space.is_plain):
                stored = stored.astype(np.float64, copy=False)  # float32 would be read as values
            classes = class_numbers[self._classes[own]]
            tags = tags_of(self._numbers(own), self._weights_of(own), classes, self._keys[own])
            yield Records(stored, tags)

    def _at(self, places: Array) -> Array:
        """The points of these places in `members`."""
        return self._points.values[np.searchsorted(self._points.starts, places, side="right") - 1]

    def _numbers(self, own: Array) -> Array:
        """From positions in this partition to those among all the training rows."""
        return (own if self._rows is None else self._rows[own]).astype(np.int64) + self._first

    def _weights_of(self, own: Array) -> Floats:
        return np.ones(own.shape) if self._weights is None else self._weights[own]


class Partition(PartitionRows):
    """A partition that is ready to search. Safe across threads."""

    def __init__(self, arrays: Mapping[str, Array], width: int, class_count: int) -> None:
        super().__init__(arrays, width, class_count)
        require(self._kind < len(INDEXES), f"its index, number {self._kind}, is unknown here")
        if self._space:
            self._points = replace(self._points, values=self._space.points(self._points.values))
        indexed = self._points.values[: self._indexed]
        self._index = list(INDEXES.values())[self._kind](arrays, indexed)

    def search(
        self,
        queries: Queries,
        k: int,
        metric: str,
        effort: SearchEffort | None,
        limits: Floats | None,
        class_numbers: Array,
    ) -> tuple[TopK, int]:
        """Its best k rows within each query's limit, by gap, and the pairs that were compared.

        With no `effort` the search is exact.
        """
        barred = NO_TAGS if queries.barred is None else queries.barred
        scan = ExactSearch(
            queries.points, self._points, k, metric, limits, barred, self._tags(queries)
        )
        if effort is not None:
            self._index.search(scan, effort)
        scan.sweep(0 if effort is None else self._indexed, len(self._points.values))
        empty = scan.rows == NO_ROW
        scan.gaps[empty] = np.inf
        own = np.where(empty, 0, scan.rows)
        rows = np.where(empty, NO_ROW, self._numbers(own))
        found = TopK(scan.gaps, rows, class_numbers[self._classes[own]], self._weights_of(own))
        return found, scan.compared

    def sample(self, draw: Draw, class_numbers: Array) -> StoredRows:
        places = np.flatnonzero(draw.among(self._numbers(self._points.members)))
        own = self._points.members[places]
        return StoredRows(
            self._at(places).astype(np.float64),
            self._numbers(own),
            class_numbers[self._classes[own]],
            self._weights_of(own),
            _whole_keys(self._keys[own]),
        )

    def _tags(self, queries: Queries) -> Array:
        if queries.folds is None:
            return NO_TAGS
        return folds_of(_whole_keys(self._keys), queries.folds)


def _space_of(arrays: Mapping[str, Array], width: int) -> Space:
    features = len(checked(arrays, "gain", (None,)))
    require(features in (width, width - 1), f"it has {features:,} features")
    terms = [checked(arrays, name, (features,)) for name in _TERMS]
    return Space("cosine" if features < width else "euclidean", *terms)


def _whole_keys(upper_halves: Array) -> Array:
    return upper_halves.astype(np.uint64) << np.uint64(32)
