"""A uniform sample of raw rows, which does not depend on how the rows are cut into batches."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats

ALL_KEYS = 2**64 - 1
_MOST_ARRAYS = 16_000  # the most Arrow arrays to hold; each has about 600 bytes of overhead
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class SampledRows(NamedTuple):
    table: pa.RecordBatch
    weights: Floats
    keys: Array  # a random uint64 for each row
    sizes: Array  # an estimate of each row's bytes


@dataclass(frozen=True)
class TableSample:
    """The rows with the lowest random keys, up to `most_rows` rows and `most_bytes` bytes."""

    most_rows: int
    most_bytes: int
    bound: int = ALL_KEYS  # every row seen whose key is below this is in `pieces`
    pieces: tuple[SampledRows, ...] = ()  # the rows kept, which may exceed the limits until trimmed

    def with_rows(self, table: pa.RecordBatch, keys: Array, w: Floats | None) -> TableSample:
        rows = np.flatnonzero(keys < np.uint64(self.bound))
        if len(rows) > self.most_rows + 1:  # one extra row is kept, since its key sets the bound
            rows = rows[keys[rows] <= np.partition(keys[rows], self.most_rows)[self.most_rows]]
        if not len(rows):
            return self
        weights = np.ones(len(rows)) if w is None else w[rows]
        piece = _piece(table.take(rows), weights, keys[rows])
        return self.merge(replace(self, pieces=(piece,)))

    def merge(self, other: TableSample) -> TableSample:
        both = replace(self, bound=min(self.bound, other.bound), pieces=self.pieces + other.pieces)
        sizes = np.concatenate([[], *(piece.sizes for piece in both.pieces)])
        is_large = len(sizes) > 2 * self.most_rows or sizes.sum() > 1.5 * self.most_bytes
        arrays = sum(piece.table.num_columns for piece in both.pieces)
        is_scattered = len(both.pieces) > 64 or (arrays > _MOST_ARRAYS and len(both.pieces) > 4)
        return both.trimmed() if is_large or is_scattered else both

    def trimmed(self) -> TableSample:
        """The sample cut to its limits, as at most one piece, sorted by key."""
        if not self.pieces:
            return self
        tables, *arrays = zip(*self.pieces, strict=True)
        weights, keys, sizes = map(np.concatenate, arrays)
        order = keys.argsort(kind="stable")
        count = min(self.most_rows, int(sizes[order].cumsum().searchsorted(self.most_bytes)))
        bound = min([self.bound, *keys[order[count : count + 1]].tolist()])
        kept = order[keys[order] < np.uint64(bound)]
        if not len(kept):
            return replace(self, bound=bound, pieces=())
        table = pa.concat_batches(tables).take(kept)
        piece = SampledRows(table, weights[kept], keys[kept], sizes[kept])
        return replace(self, bound=bound, pieces=(piece,))

    def finish(self) -> SampledRows | None:
        return next(iter(self.trimmed().pieces), None)


def _piece(table: pa.RecordBatch, weights: Floats, keys: Array) -> SampledRows:
    """The rows and their sizes. Dictionaries are decoded, since they differ between batches."""
    sizes = np.full(len(keys), 8 * table.num_columns)
    for place, kind in enumerate(table.schema.types):
        if pa.types.is_primitive(kind):
            continue
        if isinstance(kind, pa.DictionaryType):
            plain, kind = table.column(place).dictionary_decode(), kind.value_type
            table = table.set_column(place, table.schema.field(place).name, plain)
        if isinstance(kind, pa.StructType) and "values" in kind.names:  # a sparse vector
            sizes += 16 * _lengths(pc.struct_field(table.column(place), "values"))
        elif isinstance(kind, _LISTS):
            sizes += 8 * _lengths(table.column(place))
        elif kind in _STRINGS:
            sizes += pc.binary_length(table.column(place)).fill_null(0).to_numpy()
    return SampledRows(table, weights, keys, sizes)


def _lengths(lists: pa.Array) -> Array:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
