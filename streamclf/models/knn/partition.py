"""One run of training rows: building its arrays, and answering queries from them.

docs/knn.md describes the arrays. They are a stored format, so they may only be added to.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats, scramble
from streamclf.models.examples import Examples, folds_of
from streamclf.models.knn import cache, kernels
from streamclf.models.knn.cells import CellIndex
from streamclf.models.knn.exact_search import NO_TAGS, DistinctPoints, ExactSearch, frozen
from streamclf.models.knn.index import ExactIndex, Index, checked, checked_starts, require
from streamclf.models.knn.nndescent import NNDescentIndex
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.space import compact, points_of
from streamclf.summaries.top_k import NO_ROW, TopK

# A partition names its index by its position here.
INDEXES: dict[str, type[Index]] = {
    "exact": ExactIndex,
    "cells": CellIndex,
    "nndescent": NNDescentIndex,
}
LEAST_INDEXED = 64  # fewer points than this are always searched exactly


@dataclass(frozen=True)
class SeededDraw:
    """A seeded sample of the training rows. A smaller share draws a subset of a larger one's."""

    share: float
    seed: int

    def among(self, first: int, count: int) -> Array:
        hashes = scramble(np.arange(first, first + count), self.seed)
        return (hashes >> np.uint64(11)) * 2.0**-53 < self.share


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
    """Makes a partition's arrays out of a run of rows."""

    metric: str
    index: str
    withheld: SeededDraw
    rows_before: int
    threads: int

    def __call__(self, run: Examples, first: int) -> dict[str, Array]:
        cache.clear()  # a build is planned to have the task's memory to itself
        first += self.rows_before
        points = points_of(run.x, self.metric)
        words = frozen(points).view(np.uint32)
        copies = kernels.first_copies(words, scramble(np.arange(words.shape[1]), 0))
        # A point is withheld with all its rows: one that the index holds is an easy query.
        apart = np.zeros(len(run), bool)
        apart[copies[self.withheld.among(first, len(run))]] = self.index != "exact"
        # In sorted data each point would beat the last, and need a direct distance.
        shuffle = np.random.default_rng([self.withheld.seed % 2**63, first]).permutation
        distinct = shuffle(np.flatnonzero(copies == np.arange(len(run))))
        chosen = distinct[~apart[distinct]]
        index = self.index if len(chosen) >= LEAST_INDEXED else "exact"
        chosen, arrays = INDEXES[index].build(points, chosen, self.withheld.seed, self.threads)
        order = np.concatenate([chosen, distinct[apart[distinct]]])
        places = np.empty(len(run), np.int64)
        places[order] = np.arange(len(order))
        members, starts = kernels.group(places[copies], len(order))
        return {
            "header": np.array([list(INDEXES).index(index), first, len(chosen)], np.int64),
            "points": compact(points, order),
            "starts": starts.astype(np.int32),
            "members": members.astype(np.int32),
            "classes": run.y.astype(np.int32),
            "keys": (run.fold_keys >> np.uint64(32)).astype(np.uint32),
            **({} if run.w is None else {"weights": np.array(run.w)}),
            **arrays,
        }


class Partition:
    """A partition in memory, checked and ready to search. Safe across threads."""

    def __init__(self, arrays: Mapping[str, Array], width: int, class_count: int) -> None:
        kind, self._first, self._indexed = checked(arrays, "header", (3,), (0, 2**62)).tolist()
        values = checked(arrays, "points", (None, width))
        require(kind < len(INDEXES), f"its index, number {kind}, is unknown to this version")
        require(self._indexed <= len(values), "it indexes more points than it has")
        self._classes = checked(arrays, "classes", (None,), (0, class_count - 1))
        rows = len(self._classes)
        members = checked(arrays, "members", (rows,), (0, rows - 1))
        require(rows and np.bincount(members).max() == 1, "'members' repeats a row")
        self._points = DistinctPoints(
            values, checked_starts(arrays, "starts", len(values), rows), members
        )
        self._keys = checked(arrays, "keys", (rows,), (0, 2**32 - 1))
        self._weights = checked(arrays, "weights", (rows,)) if "weights" in arrays else None
        self._index = list(INDEXES.values())[kind](arrays, values[: self._indexed])

    def search(
        self,
        queries: Queries,
        k: int,
        metric: str,
        effort: SearchEffort | None,
        limits: Floats | None,
        class_numbers: Array,
    ) -> TopK:
        """Its best k rows within each query's limit, by gap. With no `effort`, exactly."""
        barred = NO_TAGS if queries.barred is None else queries.barred
        scan = ExactSearch(
            queries.points, self._points, k, metric, limits, barred, self._tags(queries)
        )
        if effort is not None:
            self._index.search(scan, effort)
        scan.sweep(0 if effort is None else self._indexed, len(self._points.values))
        empty = scan.rows == NO_ROW
        scan.gaps[empty] = np.inf
        rows = np.where(empty, 0, scan.rows)
        return TopK(
            scan.gaps,
            np.where(empty, NO_ROW, rows + self._first),
            class_numbers[self._classes[rows]],
            self._weights_of(rows),
        )

    def sample(self, draw: SeededDraw, class_numbers: Array) -> StoredRows:
        drawn = draw.among(self._first, len(self._classes))
        places = np.flatnonzero(drawn[self._points.members])
        points = np.searchsorted(self._points.starts, places, side="right") - 1
        rows = self._points.members[places].astype(np.int64)
        return StoredRows(
            self._points.values[points].astype(np.float64),
            rows + self._first,
            class_numbers[self._classes[rows]],
            self._weights_of(rows),
            _whole_keys(self._keys[rows]),
        )

    def _weights_of(self, rows: Array) -> Floats:
        return np.ones(rows.shape) if self._weights is None else self._weights[rows]

    def _tags(self, queries: Queries) -> Array:
        if queries.folds is None:
            return NO_TAGS
        return folds_of(_whole_keys(self._keys), queries.folds)


def _whole_keys(upper_halves: Array) -> Array:
    return upper_halves.astype(np.uint64) << np.uint64(32)
