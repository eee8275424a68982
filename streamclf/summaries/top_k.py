"""The k nearest training rows seen so far, for each of some queries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.compiling import kernel

NO_ROW = np.iinfo(np.int64).max


@dataclass(frozen=True)
class TopK:
    """Lists of shape (queries, k), by distance and then by row. Empty places come last."""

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
        """The lists of several runs of queries, one after another."""
        return TopK(*map(np.concatenate, zip(*(each.columns for each in lists), strict=True)))

    @property
    def columns(self) -> tuple[Array, Array, Array, Array]:
        return self.distances, self.rows, self.classes, self.weights

    def merge(self, other: TopK) -> TopK:
        """The best k of both, which must have seen different rows. Their order plays no part."""
        if self.rows.shape != other.rows.shape:
            raise ValueError(f"Cannot merge lists of {self.rows.shape} and {other.rows.shape}.")
        merged = TopK(*map(np.empty_like, self.columns))
        _merge(_writable(self), _writable(other), merged.columns)
        return merged

    def absorb(self, queries: Array | slice, other: TopK) -> None:
        """Merge in place, where the other has lists for only these queries."""
        merged = TopK(*(column[queries] for column in self.columns)).merge(other)
        for column, better in zip(self.columns, merged.columns, strict=True):
            column[queries] = better


def _writable(lists: TopK) -> tuple[Array, ...]:
    # Arrays that crossed a network may be read-only, which numba would compile for anew.
    return tuple(np.require(column, requirements=["C", "A", "W"]) for column in lists.columns)


@kernel
def _merge(left: tuple[Array, ...], right: tuple[Array, ...], out: tuple[Array, ...]) -> None:
    for query in range(out[0].shape[0]):
        i = j = 0
        for place in range(out[0].shape[1]):
            if (left[0][query, i], left[1][query, i]) <= (right[0][query, j], right[1][query, j]):
                out[0][query, place] = left[0][query, i]
                out[1][query, place] = left[1][query, i]
                out[2][query, place] = left[2][query, i]
                out[3][query, place] = left[3][query, i]
                i += 1
            else:
                out[0][query, place] = right[0][query, j]
                out[1][query, place] = right[1][query, j]
                out[2][query, place] = right[2][query, j]
                out[3][query, place] = right[3][query, j]
                j += 1
