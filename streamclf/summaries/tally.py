"""The distinct values of a column, with the row count and the total row weight of each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.blocks.level_kernels import counts_of


class Unlisted(NamedTuple):
    """How many distinct values a tally counted but does not list, and their rows and weight."""

    values: int = 0
    rows: int = 0
    weight: float = 0.0


@dataclass(frozen=True)
class Tally:
    """Exact counts of values. Past `limit` values or `room` bytes, it is emptied and flagged."""

    values: pa.Array  # the distinct values, which may include null
    rows: Array
    weights: Floats
    limit: int
    overflowed: bool = False  # whether there were more than `limit` values
    room: float = math.inf
    crowded: bool = False  # whether the tally took more than `room` bytes
    unlisted: Unlisted = Unlisted()  # noqa: RUF009

    @staticmethod
    def of(values: pa.Array, indices: Array, w: Floats | None, limit: int) -> Tally:
        """Count rows given as indices into `values`. A later merge joins repeated values."""
        rows = counts_of(indices, len(values))
        weights = (rows if w is None else np.bincount(indices, w, len(values))).astype(np.float64)
        present = np.flatnonzero(rows)
        if len(present) < len(values):
            return Tally(values.take(present), rows[present], weights[present], limit)
        return Tally(values, rows, weights, limit)

    @staticmethod
    def empty(kind: pa.DataType, limit: int, room: float = math.inf) -> Tally:
        return Tally(pa.nulls(0, kind), np.zeros(0, np.int64), np.zeros(0), limit, room=room)

    @property
    def distinct(self) -> int:
        return len(self.values) + self.unlisted.values

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes + self.rows.nbytes + self.weights.nbytes)

    def merge(self, other: Tally) -> Tally:
        return Tally.combine([self, other])

    @staticmethod
    def combine(tallies: Sequence[Tally]) -> Tally:
        nothing = Tally.empty(tallies[0].values.type, tallies[0].limit, tallies[0].room)
        if any(tally.overflowed for tally in tallies):
            return replace(nothing, overflowed=True)
        if any(tally.crowded for tally in tallies):
            return replace(nothing, crowded=True)
        joined = pa.concat_arrays([tally.values for tally in tallies])
        encoded = pc.dictionary_encode(joined, null_encoding="encode")
        if len(encoded.dictionary) > nothing.limit:
            return replace(nothing, overflowed=True)
        places = encoded.indices.to_numpy()
        rows = np.bincount(places, np.concatenate([tally.rows for tally in tallies]))
        weights = np.bincount(places, np.concatenate([tally.weights for tally in tallies]))
        whole = replace(
            nothing,
            values=encoded.dictionary,
            rows=rows.astype(np.int64),
            weights=weights.astype(np.float64),
        )
        return replace(nothing, crowded=True) if whole.nbytes > whole.room else whole


class TallyBuilder:
    """Gathers batches' tallies and merges them in bulk, which costs less than one at a time."""

    def __init__(self, kind: pa.DataType, limit: int, room: float = math.inf) -> None:
        self._tallies = [Tally.empty(kind, limit, room)]
        self._waiting = self._waiting_bytes = 0

    @property
    def gave_up(self) -> bool:
        return self._tallies[0].overflowed or self._tallies[0].crowded

    def add(self, values: pa.Array, indices: Array, w: Floats | None) -> None:
        limit, room = self._tallies[0].limit, self._tallies[0].room
        self._tallies.append(Tally.of(values, indices, w, limit))
        self._waiting += len(self._tallies[-1].values)
        self._waiting_bytes += self._tallies[-1].nbytes
        if self._waiting > limit or self._waiting_bytes > room / 2 or len(self._tallies) > 256:
            self.finish()

    def finish(self) -> Tally:
        self._tallies, self._waiting, self._waiting_bytes = [Tally.combine(self._tallies)], 0, 0
        return self._tallies[0]
