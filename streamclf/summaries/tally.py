"""The distinct values of a column, with the rows and the weight of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats


@dataclass(frozen=True)
class Tally:
    """Exact up to `limit` distinct values; past it, only the fact that there were more."""

    values: pa.Array  # distinct; null may be one
    rows: Array
    weights: Floats
    limit: int
    overflowed: bool = False

    @staticmethod
    def of(values: pa.Array, indices: Array, w: Floats | None, limit: int) -> Tally:
        """Count rows given as indices into `values`. Repeats in `values` wait for a merge."""
        rows = np.bincount(indices, minlength=len(values))
        weights = (rows if w is None else np.bincount(indices, w, len(values))).astype(np.float64)
        present = np.flatnonzero(rows)
        if len(present) < len(values):
            return Tally(values.take(present), rows[present], weights[present], limit)
        return Tally(values, rows, weights, limit)

    @staticmethod
    def empty(kind: pa.DataType, limit: int, overflowed: bool = False) -> Tally:
        return Tally(pa.nulls(0, kind), np.zeros(0, np.int64), np.zeros(0), limit, overflowed)

    def merge(self, other: Tally) -> Tally:
        return Tally.combine([self, other])

    @staticmethod
    def combine(tallies: Sequence[Tally]) -> Tally:
        kind, limit = tallies[0].values.type, tallies[0].limit
        if any(tally.overflowed for tally in tallies):
            return Tally.empty(kind, limit, overflowed=True)
        joined = pa.concat_arrays([tally.values for tally in tallies])
        encoded = pc.dictionary_encode(joined, null_encoding="encode")
        if len(encoded.dictionary) > limit:
            return Tally.empty(kind, limit, overflowed=True)
        slots = encoded.indices.to_numpy()
        rows = np.bincount(slots, np.concatenate([tally.rows for tally in tallies]))
        weights = np.bincount(slots, np.concatenate([tally.weights for tally in tallies]))
        return Tally(encoded.dictionary, rows.astype(np.int64), weights.astype(np.float64), limit)


class TallyBuilder:
    """Gathers batches' tallies and merges them in bulk, which costs less than one at a time."""

    def __init__(self, kind: pa.DataType, limit: int) -> None:
        self._tallies = [Tally.empty(kind, limit)]
        self._waiting = 0

    @property
    def overflowed(self) -> bool:
        return self._tallies[0].overflowed

    def add(self, values: pa.Array, indices: Array, w: Floats | None) -> None:
        limit = self._tallies[0].limit
        self._tallies.append(Tally.of(values, indices, w, limit))
        self._waiting += len(self._tallies[-1].values)
        if self._waiting > limit or len(self._tallies) > 256:
            self.finish()

    def finish(self) -> Tally:
        self._tallies, self._waiting = [Tally.combine(self._tallies)], 0
        return self._tallies[0]
