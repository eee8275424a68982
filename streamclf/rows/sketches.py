"""Row hashes, used to recognise a file's rows in another file and to detect edits.

Stored models depend on every bit of `row_hashes`, so it never changes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, scramble
from streamclf.blocks.level_kernels import take_into
from streamclf.features import values
from streamclf.features.steps.hashing import bytes_of
from streamclf.native.function import native
from streamclf.native.lanes import pointer
from streamclf.sources.contract import Batch

MODEL_HASHES = 8192  # shared among a model's files
_LEAST_FILE_HASHES = 8
ROWS, CHECKSUM, LABEL_CHECKSUM = range(3)  # the places in `RowSketch.sums`
_NUMBER_TEXT = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"
_BOOLEAN_TEXTS = pa.array(["false", "true", "False", "True", "FALSE", "TRUE"], values.TEXT)
_MAY_BEGIN_A_VALUE = np.isin(np.arange(256), list(b"+-.0123456789ftFT"))  # a number or boolean
_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_MANY_ROWS = 4096  # fewer are not worth loading a kernel for
_PLAIN_FLOATS = (pa.float32().id, pa.float64().id)
_NULL = np.float32(np.nan).view(np.uint32)


def hashes_per_file(files: int) -> int:
    return max(_LEAST_FILE_HASHES, MODEL_HASHES // max(files, 1))


@dataclass(frozen=True)
class RowSketch:
    """The lowest distinct hashes of some rows' features: a sample that ignores the rows' order."""

    hashes: Array  # ascending
    counts: Array  # of the rows that have each hash
    labels: Array  # the least hash of those rows' labels
    # Three sums over all the rows, modulo 2⁶⁴: their count, a checksum of their features with their
    # labels and weights, and a checksum of their row numbers with their labels and weights.
    sums: Array = field(default_factory=lambda: np.zeros(3, np.uint64))

    @staticmethod
    def of(hashes: Array, labels: Array, size: int) -> RowSketch:
        # Hashes are uniform, so sorting the few below this bound usually suffices.
        bound = min(2**64 * (size * 9 // 8 + 32) // max(len(hashes), 1), 2**64 - 1)
        for low in (hashes <= np.uint64(bound), slice(None)):
            ones = np.ones(len(hashes[low]), np.int64)
            sketch = RowSketch.union([RowSketch(hashes[low], ones, labels[low])], "quicksort")
            if len(sketch.hashes) >= size or len(ones) == len(hashes):
                break
        return sketch.trimmed(size)

    @staticmethod
    def union(sketches: Sequence[RowSketch], sort: Any = "stable") -> RowSketch:
        """Merge sketches. The default sort takes linear time on hashes that are sorted already."""
        hashes, counts, labels, sums = zip(*(vars(each).values() for each in sketches), strict=True)
        order = (every := np.concatenate(hashes)).argsort(kind=sort)
        every = every[order]
        firsts = np.flatnonzero(np.append(len(every) > 0, every[1:] != every[:-1]))
        return RowSketch(
            every[firsts],
            np.add.reduceat(np.concatenate(counts)[order], firsts),
            np.minimum.reduceat(np.concatenate(labels)[order], firsts),
            np.sum(sums, axis=0),
        )

    def trimmed(self, size: int) -> RowSketch:
        hashes, counts, labels = (a[:size].copy() for a in (self.hashes, self.counts, self.labels))
        return RowSketch(hashes, counts, labels, self.sums)


@dataclass(frozen=True)
class FileSketches:
    """A sketch for each file, by its number in the catalog. Rows that are in no file have -1."""

    features: tuple[str, ...]
    targets: tuple[str, ...]
    size: int
    by_file: Mapping[int, RowSketch] = field(default_factory=dict)

    def with_rows(self, batch: Batch, labels: pa.Array) -> FileSketches:
        hashes, codes = row_hashes(batch.table, self.features), label_hashes(labels)
        targets = row_hashes(batch.table, self.targets)
        checks = (
            hashes * (targets | np.uint64(1)),
            scramble(batch.row_numbers().view("u8") + targets, 0),
        )
        found, end = {}, 0
        for file, count in batch.rows_by_file().items():
            own, end = slice(end, end + count), end + count
            if count:
                sums = np.array([count, *(each[own].sum() for each in checks)], np.uint64)
                found[file] = replace(RowSketch.of(hashes[own], codes[own], self.size), sums=sums)
        return self.merge(replace(self, by_file=found))

    def merge(self, other: FileSketches) -> FileSketches:
        shared = {
            file: RowSketch.union([self.by_file[file], other.by_file[file]]).trimmed(self.size)
            for file in self.by_file.keys() & other.by_file.keys()
        }
        return replace(self, by_file={**self.by_file, **other.by_file, **shared})


def row_hashes(table: pa.RecordBatch, columns: Sequence[str]) -> Array:
    """A 64-bit hash of each row, which stays the same when a file is rewritten with other types.

    A number may change its width or become text, and a time may lose its fraction of a second.
    """
    hashes = np.zeros(len(table), np.uint64)
    for is_plain, run in groupby(map(table.column, columns), _plain_float_type):
        if is_plain:
            _mix_in_floats(list(run), hashes)
        else:
            for column in run:
                hashes += _codes(column)
                hashes *= _FACTOR
    return scramble(hashes, 0)


def label_hashes(labels: pa.Array) -> Array:
    return _codes(labels).astype(np.uint32)


def _plain_float_type(column: pa.Array) -> int | None:
    """The id of the column's type, if it is a long column of floats with no nulls."""
    kind = column.type.id
    is_plain = kind in _PLAIN_FLOATS and len(column) >= _MANY_ROWS and not column.null_count
    return kind if is_plain else None


def _mix_in_floats(columns: Sequence[pa.Array], hashes: Array) -> None:
    """Mix columns of one type into `hashes` as `row_hashes` does any others, but all at once.

    Its recurrence is a polynomial in `_FACTOR`, whose terms can be added in any order.
    """
    first, spare = columns[0].to_numpy(), -len(columns) % 4
    addresses = [each.buffers()[1].address + each.offset * first.itemsize for each in columns]
    powers = np.full(len(columns), _FACTOR).cumprod()[::-1]
    hashes *= powers[0]
    factors = np.append(powers, np.zeros(spare, np.uint64))
    _add_terms(first, np.array(addresses + addresses[:1] * spare), factors, hashes)


@native
def _add_terms(first: Any, addresses: Array, factors: Array, hashes: Array) -> None:
    """Add each column's codes times its factor to `hashes`. All columns have `first`'s dtype."""
    for j in range(0, len(addresses), 4):
        a, b = pointer(addresses[j], first.dtype), pointer(addresses[j + 1], first.dtype)
        c, d = pointer(addresses[j + 2], first.dtype), pointer(addresses[j + 3], first.dtype)
        p, q, r, s = factors[j], factors[j + 1], factors[j + 2], factors[j + 3]
        for i in range(len(hashes)):
            hashes[i] += _code(a[i]) * p + _code(b[i]) * q + _code(c[i]) * r + _code(d[i]) * s


def _code(number: float) -> Any:
    return np.uint64(np.float32(np.float32(number) + np.float32(0)).view(np.uint32))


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
    if values.is_date_or_timestamp(kind):
        unit = pa.timestamp("s", getattr(kind, "tz", None))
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

    texts, indices = values.factorise(array)
    texts = texts if values.is_bytes(texts.type) else texts.cast(values.TEXT)
    codes = np.empty(len(texts), np.int32)
    letters, starts = bytes_of(texts.cast(pa.large_binary()).fill_null(b""))
    hash_texts(letters, starts, 1, 1 << 31, codes)
    codes = codes.view(np.uint32)
    if texts.type == values.TEXT and _MAY_BEGIN_A_VALUE[letters[starts[starts < starts[-1]]]].any():
        is_number = pc.match_substring_regex(texts, _NUMBER_TEXT).fill_null(False)
        codes[np.asarray(is_number)] = _codes(texts.filter(is_number).cast(pa.float64()))
        places = pc.index_in(texts, _BOOLEAN_TEXTS)
        codes[np.asarray(places.is_valid())] = _codes(pc.bit_wise_and(places.drop_null(), 1))
    take_into(codes.view(np.int32), indices, by_row := np.empty(len(indices), np.int32))
    return by_row.view(np.uint32)
