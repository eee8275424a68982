"""Builds and searches the arrays of one partition, which holds some of the training rows.

The arrays are a stored format, so new ones may be added but none changed. Rows with equal features
share one "point". The stored part `partition-N`, with m points of d coordinates, has these arrays:

header                 The kind of index (0 exact, 1 cells, 2 nndescent), the first row's number,
                       and the count of indexed points. Later points are always searched exactly.
points                 m × d. For cosine, each point is a unit vector with a last coordinate that
                       is 1 for a zero vector and otherwise 0.
values, offset,        Stored instead of `points` if float32 holds the unscaled features exactly.
  gain, null           A point's feature j is (values[j] − offset[j])·gain[j], or null[j] if the
                       value is missing. The lowest float32 marks a missing value.
rows                   Each row's number minus the first row's; absent if the rows are consecutive.
starts, members        The rows at point i are `members[starts[i]:starts[i + 1]]`.
classes, keys, weights Each row's class number, the hash that picks its CV fold, and its weight.
                       `weights` is absent if all are 1.
sketch_*               The points' PCA sketches, if any, which are indexed in place of the points.
cell_centres,          Each k-means cell's centre, and the position of the cell's first point.
  cell_starts
graph_*, tree_*        pynndescent's graph and tree; `graph_version` is the release that built them.

In the model's JSON state, `intakes` lists the sets of partitions that were built together. Each set
has a count of `partitions`, and `class_numbers`, which maps its stored class numbers to the model's
current ones. `holes` lists the ranges of row numbers that updates removed. Search results and ids
number only the rows that remain. The part `regions-N` has the `centres` of set N's k-means cells,
and in `spans` the first and last partition that holds each cell. The parts `ids-N` hold the `--id`
values as Arrow record batches, in input order.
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
from streamclf.models.knn.search.sketch import Sketch
from streamclf.models.knn.space import Space
from streamclf.models.knn.store import cache
from streamclf.models.knn.store.records import (
    RecordBuffer,
    Records,
    SeededDraw,
    reorder,
    tags_of,
    whole_keys,
)
from streamclf.summaries.top_k import NO_ROW, TopK

# A stored header gives the kind of index as a position in this dict, so the order must not change.
INDEXES: dict[str, type[Index]] = {
    "exact": ExactIndex,
    "cells": CellIndex,
    "nndescent": NNDescentIndex,
}
LEAST_INDEXED = 64  # fewer points than this are always searched exactly
_TERMS = ("offset", "gain", "null")
_PIECE_VALUES = 1 << 20


@dataclass(frozen=True)
class Queries:
    """The points whose neighbours are wanted, and the training rows that each must ignore."""

    points: Floats
    # For each query, either the number of a cross-validation fold whose rows it ignores, or
    # `kernels.COPIES` to ignore the rows that equal it. This lets training rows be test queries.
    barred: Array | None = None
    folds: int | None = None  # how many folds there are, if `barred` holds fold numbers
    # If set, a result's `weights` hold the number of cells to search to reach each neighbour.
    counts_probes: bool = False

    @staticmethod
    def as_if_new(points: Floats) -> Queries:
        """Make queries from training points. Each query ignores the rows that equal it."""
        return Queries(points, np.full(len(points), kernels.COPIES))

    def take(self, some: Array | slice) -> Queries:
        barred = None if self.barred is None else self.barred[some]
        return replace(self, points=self.points[some], barred=barred)


@dataclass(frozen=True)
class PartitionBuilder:
    """Makes the arrays of a partition from training rows."""

    space: Space
    index: str
    withheld: SeededDraw  # rows left out of the index, to serve as queries that measure recall
    threads: int
    sketches: bool = True  # whether points with many coordinates may be indexed by PCA projection

    def of_run(
        self, rows_before: int, batches: Iterable[Examples], first: int, count: int
    ) -> dict[str, Array]:
        cache.clear()  # free the cached partitions, as building may need all the task's memory
        pieces = Records.of_batches(batches, rows_before + first, self.space)
        return self.of(RecordBuffer(self.space, count).finish(pieces))

    def of(self, records: Records) -> dict[str, Array]:
        """Build a partition's arrays from `records`, sorted by row number. Overwrites `records`."""
        points, tags, count = self.space.points(records.stored), records.tags, len(records)
        copies, first = first_copies(points), int(tags["row"][0])
        # Leave a withheld row's duplicates out of the index too, or recall would look too high.
        is_withheld = np.zeros(count, bool)
        is_withheld[copies[self.withheld.among(tags["row"])]] = self.index != "exact"
        # Shuffle the points. A search skips points farther than the k nearest so far. In sorted
        # data each point may be nearer to the query than the last, so none would be skipped.
        shuffle = np.random.default_rng([self.withheld.seed % 2**63, first]).permutation
        distinct = shuffle(np.flatnonzero(copies == np.arange(count)))
        chosen = distinct[~is_withheld[distinct]]
        index = self.index if len(chosen) >= LEAST_INDEXED else "exact"
        may_sketch = self.sketches and self.space.metric != "manhattan"
        sketch = Sketch.learn(points, chosen) if may_sketch else None
        chosen, arrays = INDEXES[index].build(
            sketch.points if sketch else points, chosen, self.withheld.seed, self.threads
        )
        order = np.concatenate([chosen, distinct[is_withheld[distinct]]])
        if sketch:
            arrays |= {"sketch_origin": sketch.origin, "sketch_axes": sketch.axes}
            arrays["sketch_points"] = sketch.points.take(order, axis=0)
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
    """Validates and reads the rows of a stored partition, without restoring its search index."""

    def __init__(self, arrays: Mapping[str, Array], width: int, class_count: int) -> None:
        header = checked(arrays, "header", (3,), (0, 2**62))
        self._kind, self._first, self._indexed = header.tolist()
        self._width = width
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
        """The number of each row among all the training rows."""
        return self._numbers(self._points.members)

    def records(self, space: Space, class_numbers: Array | None = None) -> Iterator[Records]:
        """Yield the rows in chunks. If `class_numbers` is given, it renumbers their classes."""
        count, step = len(self._classes), max(1, _PIECE_VALUES // self._width)
        for start in range(0, count, step):
            piece = self._records_at(np.arange(start, min(start + step, count)), class_numbers)
            if not (self._space or space.is_plain):
                # These points are already scaled, and `Space.points` would scale float32 again.
                piece = replace(piece, stored=piece.stored.astype(np.float64, copy=False))
            yield piece

    def _records_at(self, places: Array, class_numbers: Array | None) -> Records:
        """Return the rows at these indices of the stored array `members`."""
        points, own = self._points, self._points.members[places]
        classes = self._classes[own] if class_numbers is None else class_numbers[self._classes[own]]
        tags = tags_of(self._numbers(own), self._weights_of(own), classes, self._keys[own])
        return Records(points.values[points.starts.searchsorted(places, "right") - 1], tags)

    def _numbers(self, own: Array) -> Array:
        """The training row numbers of these positions in the partition."""
        return (own if self._rows is None else self._rows[own]).astype(np.int64) + self._first

    def _weights_of(self, own: Array) -> Floats:
        return np.ones(own.shape) if self._weights is None else self._weights[own]


class Partition(PartitionRows):
    """A partition that is ready to search. Several threads may search it at once."""

    def __init__(self, arrays: Mapping[str, Array], width: int, class_count: int) -> None:
        super().__init__(arrays, width, class_count)
        require(self._kind < len(INDEXES), f"its index, number {self._kind}, is unknown here")
        if self._space:
            self._points = replace(self._points, values=self._space.points(self._points.values))
        places = self._points.values
        if any(name.startswith("sketch_") for name in arrays):
            axes = checked(arrays, "sketch_axes", (width, None))
            places = checked(arrays, "sketch_points", (len(places), axes.shape[1] + 1))
            sketch = Sketch(checked(arrays, "sketch_origin", (width,)), axes, places)
            self._points = replace(self._points, sketch=sketch)
        self._index = list(INDEXES.values())[self._kind](arrays, places[: self._indexed])

    def search(
        self,
        queries: Queries,
        k: int,
        metric: str,
        effort: SearchEffort | None,
        limits: Floats | None,
        class_numbers: Array,
    ) -> tuple[TopK, int]:
        """Each query's k nearest rows, and the number of (query, point) pairs compared.

        Query q ignores rows farther than limits[q]. With no `effort` the search is exact.
        """
        barred = NO_TAGS if queries.barred is None else queries.barred
        tags = NO_TAGS if queries.folds is None else folds_of(whole_keys(self._keys), queries.folds)
        scan = ExactSearch(queries.points, self._points, k, metric, limits, barred, tags)
        if effort is not None:
            self._index.search(scan, effort)
        scan.sweep(0 if effort is None else self._indexed, len(self._points.values))
        empty = scan.rows == NO_ROW
        scan.gaps[empty] = np.inf
        own = np.where(empty, 0, scan.rows)
        rows = np.where(empty, NO_ROW, self._numbers(own))
        weights = np.zeros(own.shape) if queries.counts_probes else self._weights_of(own)
        if queries.counts_probes and isinstance(self._index, CellIndex):
            places = np.empty_like(members := self._points.members)
            places[members] = np.arange(len(members))
            points = self._points.starts.searchsorted(places[own], "right")
            weights = self._index.probes_needed(scan.places, points - 1) * ~empty
        return TopK(scan.gaps, rows, class_numbers[self._classes[own]], weights), scan.compared

    def sample(self, draws: Sequence[SeededDraw], class_numbers: Array) -> Records:
        """Return the rows that are in any of the random samples `draws`, as float64 points."""
        drawn = np.logical_or.reduce([draw.among(self.numbers) for draw in draws])
        sample = self._records_at(np.flatnonzero(drawn), class_numbers)
        return replace(sample, stored=sample.stored.astype(np.float64))


def _space_of(arrays: Mapping[str, Array], width: int) -> Space:
    features = len(checked(arrays, "gain", (None,)))
    require(features in (width, width - 1), f"it has {features:,} features")
    terms = [checked(arrays, name, (features,)) for name in _TERMS]
    return Space("cosine" if features < width else "euclidean", *terms)
