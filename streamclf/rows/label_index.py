"""The keys and columns of a table of labels, which each process loads once for all its tasks."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.features import values
from streamclf.features.steps.hashing import bytes_of
from streamclf.features.steps.hashing_kernels import hash_texts
from streamclf.rows.label_kernels import find_keys, find_offsets
from streamclf.runtime.tasks import checkpoint
from streamclf.sources.contract import Batch, Shard
from streamclf.stores import read_ahead

KeyKind = Literal["text", "whole number", "time"]
# A text is compared by a hash of 128 bits, so that a long key takes no more memory.
_TEXT_SEEDS = (0x243F6A8885A308D3, 0x13198A2E03707344)
_ROWS_AT_ONCE = 1 << 16


class LabelIndex:
    """Finds the table's row for a key. It is pickled empty, and reads nothing until it is used."""

    def __init__(
        self, name: str, kinds: Mapping[str, KeyKind], shards: Sequence[Shard], most_rows: int
    ) -> None:
        """`name` is unique to the job. `shards` read the key columns, of up to `most_rows` rows."""
        self._name, self.kinds, self._shards, self.most_rows = name, kinds, shards, most_rows
        self._width = sum(len(_TEXT_SEEDS) if kind == "text" else 1 for kind in kinds.values())
        # A small table gets spare slots, so that most keys that it lacks meet an empty one at once.
        self._slot_count = 1 << max(most_rows * 3 // 2, min(8 * most_rows, 1 << 20)).bit_length()
        self._row_type = np.dtype(np.int32 if most_rows < 2**31 else np.int64)
        self._lock = threading.Lock()
        self._columns: dict[tuple[str, str], pa.Array] = {}
        self._rows: int | None = None  # once the keys are loaded

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_this_process, (self._name, self.kinds, self._shards, self.most_rows)

    @property
    def key_bytes(self) -> int:
        numbers = self._row_type.itemsize * (self._slot_count + self.most_rows)
        return 8 * self._width * self.most_rows + numbers

    def find(self, batch: Batch) -> Array:
        """For each row of the batch, the number of a table row with the same key, or -1."""
        self.load_keys()
        return self._rows_of(*self._words(batch))

    def with_repeats(self, is_found: Array) -> Array:
        """Given a mask of table rows that `find` returned, also mark those with the same keys."""
        is_found[self._repeats] = is_found[self._firsts]
        return is_found

    def column(self, name: str, kind: pa.DataType, shards: Sequence[Shard]) -> pa.Array:
        """Load one whole column from `shards`, once. Rows with the same key must agree in it."""
        self.load_keys()
        with self._lock:
            if (key := (name, str(kind))) not in self._columns:
                arrays = (values.decoded(batch.table.column(0)) for batch in _batches(shards))
                if values.is_string(kind):
                    arrays = (array.dictionary_encode() for array in arrays)
                whole = pa.concat_arrays(pa.chunked_array(arrays).unify_dictionaries().chunks)
                self._refuse_conflicts(name, whole)
                self._columns[key] = whole
            return self._columns[key]

    def load_keys(self) -> int:
        """Load the keys unless that is done, and return the number of the table's rows."""
        with self._lock:
            if self._rows is not None:
                return self._rows
            keys = np.empty((self.most_rows, self._width), np.uint64)
            firsts, end = np.empty(self.most_rows, self._row_type), 0
            for batch in _batches(self._shards):
                own = slice(end, end := end + len(batch))
                keys[own], firsts[own] = self._words(batch)
            self._build(keys[:end], firsts[:end])
            self._rows = end
            return end

    def _build(self, keys: Array, firsts: Array) -> None:
        """Fill the hash table. Integer keys in a narrow range index it directly, for speed."""
        self._keys, self._slots = keys, np.full(self._slot_count, -1, self._row_type)
        is_narrow = self._width == 1 and len(keys) and np.ptp(keys) < self._slot_count
        self._least = keys.min() if is_narrow else None
        pairs = [np.zeros((2, 0), self._row_type)]
        for start in range(0, len(keys), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            rows = self._rows_of(keys[part], firsts[part], start)
            own = np.arange(start, start + len(rows), dtype=self._row_type)
            repeated = np.flatnonzero((rows != own) & (rows >= 0))
            pairs.append(np.stack([own[repeated], rows[repeated]]))
        self._repeats, self._firsts = np.hstack(pairs)

    def _rows_of(self, wanted: Array, rows: Array, first_row: int = -1) -> Array:
        """Look up the table row of each wanted key. The arguments are as in `find_keys`."""
        if self._least is None:
            find_keys(self._keys, self._slots, wanted, first_row, rows)
        else:
            find_offsets(self._slots, wanted[:, 0] - self._least, first_row, rows)
        return rows

    def _words(self, batch: Batch) -> tuple[Array, Array]:
        """The keys as (n, width) 64-bit words, and an array with -1 for a null key and else 0."""
        words, rows = [], np.zeros(len(batch), self._row_type)
        for name, kind in self.kinds.items():
            keys = values.decoded(batch.table.column(name))
            if (missing := values.is_missing(keys)) is not None:
                rows[missing], keys = -1, pc.if_else(missing, None, keys)
            try:
                words += _text_words(keys) if kind == "text" else [_integers(keys, kind)]
            except pa.ArrowInvalid as error:
                raise DataError(
                    f"The key {name!r} must be a {kind} in both the data and --labels, but in "
                    f"{batch.runs[0].path} it holds {keys.type} that is not: {error}. Give it one "
                    "type in both: integers, text or times."
                ) from None
        stacked = np.column_stack(words) if len(words) > 1 else words[0][:, None]
        return stacked.view(np.uint64), rows

    def _refuse_conflicts(self, name: str, column: pa.Array) -> None:
        for start in range(0, len(self._repeats), _ROWS_AT_ONCE):
            rows = [each[start : start + _ROWS_AT_ONCE] for each in (self._firsts, self._repeats)]
            first, later = (values.decoded(column.take(each)) for each in rows)
            both_missing = pc.and_(*(each.is_null(nan_is_null=True) for each in (first, later)))
            agree = pc.or_kleene(both_missing, pc.equal(first, later)).fill_null(False)
            if (at := pc.index(agree, False).as_py()) >= 0:
                key, place = self._describe(int(rows[1][at]))
                raise DataError(
                    f"In --labels, the key {key} has two different values of {name!r}: "
                    f"{first[at].as_py()!r}, and {later[at].as_py()!r} at {place}. Keep one row "
                    "for each key, or add the column that tells them apart to --on."
                )

    def _describe(self, row: int) -> tuple[str, str]:
        """The key of one of the table's rows and its place, as text for a message."""
        for batch in (each for shard in self._shards for each in shard.batches()):
            if row < len(batch):
                break
            row -= len(batch)
        key = ", ".join(f"{name}={batch.table[name][row].as_py()!r}" for name in self.kinds)
        return key, batch.locate(row)


_in_use: WeakValueDictionary[str, LabelIndex] = WeakValueDictionary()
_latest: list[LabelIndex] = []  # keeps a worker's index alive between tasks, until the next job
_unpickling = threading.Lock()


def _in_this_process(name: str, *arguments: Any) -> LabelIndex:
    with _unpickling:
        _latest[:] = [index := _in_use.setdefault(name, LabelIndex(name, *arguments))]
        return index


def _batches(shards: Sequence[Shard]) -> Iterator[Batch]:
    """The table's batches, which do not count towards the task's progress."""
    with read_ahead.for_task(shards, partial(checkpoint, 0)):
        for shard in shards:
            for batch in shard.batches():
                yield batch
                checkpoint(0)


def _text_words(keys: pa.Array) -> list[Array]:
    data = bytes_of(keys.cast(pa.large_binary()).fill_null(b""))
    words = [np.empty(len(keys), np.int64) for _ in _TEXT_SEEDS]
    for seed, word in zip(_TEXT_SEEDS, words, strict=True):
        hash_texts(*data, seed, 0, word)  # A width of 0 keeps all 64 bits.
    return words


def _integers(keys: pa.Array, kind: KeyKind) -> Array:
    if kind == "time":
        keys = keys.cast(pa.timestamp("ns", getattr(keys.type, "tz", None)))
    if pa.types.is_floating(keys.type):
        # A large float has lost its last digits, and would match another row's key.
        exact = 2 ** (np.finfo(keys.type.to_pandas_dtype()).nmant + 1)
        if (pc.max(pc.abs(keys.cast(pa.float64()))).as_py() or 0) > exact:
            raise pa.ArrowInvalid(f"floats above {exact:,} are rounded")
    return keys.cast(pa.int64(), safe=keys.type != pa.uint64()).fill_null(0).to_numpy()
