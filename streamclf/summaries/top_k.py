"""For k-NN: the k nearest training rows found so far for each query row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats, read_only
from streamclf.native.function import native

NO_ROW = np.iinfo(np.int64).max


@dataclass(frozen=True)
class TopK:
    """Each query's neighbours, as (queries, k) arrays sorted by distance and then by row."""

    distances: Floats  # inf in an empty place
    rows: Array  # int64 positions among the training rows; NO_ROW in an empty place
    classes: Array  # int32
    weights: Floats

    @staticmethod
    def empty(queries: int, k: int) -> TopK:
        shape = (queries, k)
        distances, rows = np.full(shape, np.inf), np.full(shape, NO_ROW)
        return TopK(distances, rows, np.zeros(shape, np.int32), np.zeros(shape))

    @staticmethod
    def stack(lists: Sequence[TopK]) -> TopK:
        """Concatenate the neighbours of consecutive groups of queries."""
        return TopK(*map(np.concatenate, zip(*(each.columns for each in lists), strict=True)))

    @property
    def columns(self) -> tuple[Array, Array, Array, Array]:
        return self.distances, self.rows, self.classes, self.weights

    def merge(self, other: TopK) -> TopK:
        """The k nearest of both lists, which must come from different training rows."""
        if self.rows.shape != other.rows.shape:
            raise ValueError(f"Cannot merge lists of {self.rows.shape} and {other.rows.shape}.")
        places = np.empty(self.rows.shape, np.int64)
        _merge_order(*map(read_only, (*self.columns[:2], *other.columns[:2])), places)
        pairs = zip(self.columns, other.columns, strict=True)
        return TopK(*(np.hstack(pair).take(places) for pair in pairs))

    def absorb(self, queries: Array | slice, other: TopK) -> None:
        """Merge `other`, which has neighbours for only the given `queries`, into these arrays."""
        merged = TopK(*(column[queries] for column in self.columns)).merge(other)
        for column, better in zip(self.columns, merged.columns, strict=True):
            column[queries] = better


@native
def _merge_order(
    left: Floats, left_rows: Array, right: Floats, right_rows: Array, places: Array
) -> None:
    """Set `places` to each query's k nearest, as flat indices into `hstack([left, right])`."""
    k = left.shape[1]
    for query in range(len(left)):
        i = j = 0
        for place in range(k):
            if (left[query, i], left_rows[query, i]) <= (right[query, j], right_rows[query, j]):
                places[query, place], i = 2 * k * query + i, i + 1
            else:
                places[query, place], j = 2 * k * query + k + j, j + 1
