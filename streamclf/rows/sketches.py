"""Hashes by which a file's rows are recognised in another file, and an edit to them is seen.

Stored models depend on every bit of `row_hashes`, so it never changes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, scramble
from streamclf.features import values
from streamclf.features.steps.hashing import bytes_of
from streamclf.sources.contract import Batch

MODEL_HASHES = 8192  # shared among a model's files
_LEAST_FILE_HASHES = 8
_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_NULL = np.float32(np.nan).view(np.uint32)


def hashes_per_file(files: int) -> int:
    return max(_LEAST_FILE_HASHES, MODEL_HASHES // max(files, 1))


@dataclass(frozen=True)
class RowSketch:
    """The lowest distinct hashes of some rows' features: a sample that ignores the rows' order."""

    hashes: Array  # ascending
    counts: Array  # of the rows that have each hash
    checksum: int = 0  # of all the rows, with their labels and weights

    @staticmethod
    def of(hashes: Array, size: int, checksum: int = 0) -> RowSketch:
        # Hashes are uniform, so sorting the few below this bound usually suffices.
        bound = min(2**64 * (size * 9 // 8 + 32) // max(len(hashes), 1), 2**64 - 1)
        lowest, counts = np.unique(hashes[hashes <= np.uint64(bound)], return_counts=True)
        if len(lowest) < size:
            lowest, counts = np.unique(hashes, return_counts=True)
        return RowSketch(lowest, counts, checksum).trimmed(size)

    @staticmethod
    def union(sketches: Sequence[RowSketch]) -> RowSketch:
        every = np.concatenate([each.hashes for each in sketches])
        order = every.argsort(kind="stable")  # which merges sorted runs in linear time
        every, counts = every[order], np.concatenate([each.counts for each in sketches])[order]
        firsts = np.flatnonzero(np.append(len(every) > 0, every[1:] != every[:-1]))
        checksum = sum(each.checksum for each in sketches) % 2**64
        return RowSketch(every[firsts], np.add.reduceat(counts, firsts), checksum)

    def trimmed(self, size: int) -> RowSketch:
        return RowSketch(self.hashes[:size].copy(), self.counts[:size].copy(), self.checksum)


@dataclass(frozen=True)
class FileSketches:
    """A sketch for each file, by its number in the catalog."""

    features: tuple[str, ...]
    targets: tuple[str, ...]
    size: int
    by_file: Mapping[int, RowSketch] = field(default_factory=dict)

    def with_rows(self, batch: Batch) -> FileSketches:
        if batch.runs[0].file < 0:
            return self
        hashes = row_hashes(batch.table, self.features)
        whole, found, end = row_hashes(batch.table, self.targets, hashes), {}, 0
        for file, count in batch.rows_by_file().items():
            own, end = slice(end, end + count), end + count
            if count:
                found[file] = RowSketch.of(hashes[own], self.size, int(whole[own].sum()))
        return self.merge(replace(self, by_file=found))

    def merge(self, other: FileSketches) -> FileSketches:
        shared = {
            file: RowSketch.union([self.by_file[file], other.by_file[file]]).trimmed(self.size)
            for file in self.by_file.keys() & other.by_file.keys()
        }
        return replace(self, by_file={**self.by_file, **other.by_file, **shared})


def row_hashes(table: pa.RecordBatch, columns: Sequence[str], start: Array | None = None) -> Array:
    """64 bits for each row. A rewrite that changes a column's width or encoding keeps them."""
    hashes = np.zeros(len(table), np.uint64) if start is None else start.copy()
    for name in columns:
        hashes += _codes(table.column(name))
        hashes *= _FACTOR
    return scramble(hashes, 0)


def _codes(array: pa.Array) -> Array:
    """An unsigned integer for each value."""
    kind = values.value_type(array.type)
    if array.null_count == len(array):
        return np.full(len(array), _NULL)
    if values.is_number(kind):
        if not (pa.types.is_floating(array.type) or pa.types.is_integer(array.type)):
            array = values.as_floats(array, pa.float64())
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = array.to_numpy(zero_copy_only=False).astype(np.float32)
            narrow += 0  # This makes -0.0 into 0.0.
        return narrow.view(np.uint32)
    if values.is_moment(kind):
        unit = pa.timestamp("us", getattr(kind, "tz", None))
        moments = values.decoded(array).cast(unit, safe=False).cast(pa.int64())
        return moments.fill_null(int(_NULL)).to_numpy().view(np.uint64)
    if pa.types.is_struct(kind):
        fields = pa.record_batch(array.flatten(), kind.names)
        codes = row_hashes(fields, sorted(kind.names))
    elif kind.num_fields:
        codes = _list_codes(array)
    else:
        codes = _text_codes(array)
    missing = values.is_missing(array)
    return codes if missing is None else np.where(missing, _NULL, codes)


def _list_codes(array: pa.Array) -> Array:
    lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
    items, factors = _codes(array.flatten()), scramble(np.arange(lengths.max()), 0) | np.uint64(1)
    if lengths.min() == len(factors):
        return np.einsum("ij,j->i", items.reshape(len(array), len(factors)), factors)
    ends = lengths.cumsum()
    terms = items * factors[np.arange(len(items)) - np.repeat(ends - lengths, lengths)]
    sums = np.append(np.uint64(0), terms.cumsum())
    return sums[ends] - sums[ends - lengths]


def _text_codes(array: pa.Array) -> Array:
    from streamclf.features.steps.hashing_kernels import hash_texts

    is_encoded = pa.types.is_dictionary(array.type)
    texts, indices = values.factorise(array) if is_encoded else (array, None)
    texts = texts if values.is_bytes(texts.type) else texts.cast(values.TEXT)
    codes = np.empty(len(texts), np.int32)
    hash_texts(*bytes_of(texts.cast(pa.large_binary()).fill_null(b"")), 1, 1 << 31, codes)
    return (codes if indices is None else codes.take(indices)).view(np.uint32)
