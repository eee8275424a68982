"""Stores the training rows' `--id` values, so that a neighbour's row number can give its id."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Json
from streamclf.errors import DataError, LimitError
from streamclf.features import values
from streamclf.models.knn.store import cache
from streamclf.models.knn.store.collection import ForgottenRows
from streamclf.models.parts import Part, PartStore, named_part, read_part

if TYPE_CHECKING:
    from streamclf.models.training import Training

MOST_ID_BYTES = 1024
_PART_BYTES = 4 << 20  # a lookup loads a whole stored part, so parts are kept small


@dataclass(frozen=True)
class Ids:
    """The id of every training row, in parts of a few megabytes that are loaded on demand."""

    type: pa.DataType
    parts: tuple[Part, ...] = ()
    rows: tuple[int, ...] = ()  # the number of ids in each part
    longest: int = 0  # the length of the longest id, in bytes
    nulls: int = 0

    @staticmethod
    def gather(training: Training, column: str, earlier: Ids | None) -> Ids:
        """Read and store the ids in `column`. In an update, they follow the `earlier` ids."""
        kind = values.value_type(training.parts.column_type(column, "--id"))
        kind = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)
        whole = earlier or Ids(kind)
        sorts = (values.is_number, values.is_string, values.is_date_or_timestamp)
        if not pa.types.is_null(kind) and any(sort(kind) != sort(whole.type) for sort in sorts):
            raise _wrong_type(column, kind, whole.type)
        work = partial(_store, column, whole.type, training.parts.store())
        shards = training.parts.column(column, work, "Storing ids")
        new = [ids for shard in shards for ids in shard]
        if nulls := sum(ids.nulls for ids in new):
            training.job.warn(f"{nulls:,} rows have a null in {column!r}, and so have no id.")
        every = [whole, *new]
        longest = max(ids.longest for ids in every)
        return Ids(whole.type, longest=longest, nulls=whole.nulls + nulls)._with_parts_of(every)

    def without(self, forgotten: ForgottenRows, store: PartStore) -> Ids:
        pieces, end = [], 0
        for number, (part, rows) in enumerate(zip(self.parts, self.rows, strict=True)):
            stay, end = ~forgotten.contains(np.arange(end, end + rows)), end + rows
            if stay.all():
                pieces.append(Ids(self.type, (part,), (rows,)))
            elif stay.any():
                ids = read_part(part, _name(number), partial(self._decode, rows))
                pieces += _store("", self.type, store, iter([ids.filter(stay)]))
        return self._with_parts_of(pieces)

    def take(self, rows: Array, owner: cache.CacheOwner, capacity: int) -> pa.Array:
        """Return the ids of these training row numbers, loading only the parts that are needed."""
        order, starts = rows.argsort(), np.cumsum([0, *self.rows])
        bounds, pieces = rows[order].searchsorted(starts), [pa.nulls(0, self.type)]
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            part, name = self.parts[number], _name(number)
            load = partial(read_part, part, name, partial(self._decode, self.rows[number]))
            ids = cache.fetch((owner.name, name), part.nbytes, capacity, load)
            wanted = rows[order[bounds[number] : bounds[number + 1]]]
            pieces.append(ids.take(wanted - starts[number]))
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return pa.concat_arrays(pieces).take(places)

    def state(self) -> tuple[Json, dict[str, Part]]:
        kind = pa.schema([("id", self.type)]).serialize().to_pybytes().hex()
        state = {"type": kind, "rows": self.rows, "longest": self.longest, "nulls": self.nulls}
        return state, {_name(number): part for number, part in enumerate(self.parts)}

    @staticmethod
    def restore(state: Json, parts: Mapping[str, Part]) -> Ids:
        kind = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(state["type"]))).field(0).type
        own = tuple(named_part(parts, _name(number)) for number in range(len(state["rows"])))
        return Ids(kind, own, tuple(state["rows"]), state["longest"], state["nulls"])

    def _with_parts_of(self, pieces: list[Ids]) -> Ids:
        parts = tuple(part for ids in pieces for part in ids.parts)
        return replace(self, parts=parts, rows=tuple(rows for ids in pieces for rows in ids.rows))

    def _decode(self, rows: int, arrays: Mapping[str, Array]) -> pa.Array:
        try:
            schema = pa.schema([("id", self.type)])
            batch = pa.ipc.read_record_batch(pa.py_buffer(arrays["ids"]), schema)
            batch.validate(full=True)
        except (pa.ArrowException, OSError, KeyError):
            batch = None
        if batch is None or len(batch) != rows:
            raise DataError(f"it does not contain {rows:,} ids")
        return batch.column(0)


def _store(
    column: str, kind: pa.DataType, store: PartStore, arrays: Iterator[pa.Array]
) -> list[Ids]:
    stored: list[Ids] = []
    waiting: list[pa.Array] = []

    def save() -> None:
        ids = pa.concat_arrays(waiting)
        waiting.clear()
        varies = values.is_string(kind) or values.is_bytes(kind)
        longest = (pc.max(pc.binary_length(ids)).as_py() or 0) if varies else ids.nbytes // len(ids)
        if longest > MOST_ID_BYTES:
            raise LimitError(
                f"Column {column!r} holds a value of {longest:,} bytes, and an id may have "
                f"{MOST_ID_BYTES:,}. Give --id a column of keys."
            )
        encoded = np.frombuffer(pa.record_batch([ids], ["id"]).serialize(), np.uint8)
        part = store.save("ids", {"ids": encoded})
        stored.append(Ids(kind, (part,), (len(ids),), longest, ids.null_count))

    for array in arrays:
        waiting.append(_unchanged_as(kind, values.decoded(array), column))
        if sum(each.nbytes for each in waiting) >= _PART_BYTES:
            save()
    if waiting:
        save()
    return stored


def _unchanged_as(kind: pa.DataType, ids: pa.Array, column: str) -> pa.Array:
    """Cast the ids to `kind`, or raise if a value changes. Even Arrow's safe cast may round."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        cast = ids.cast(kind)
        may_lose = ids.type != kind and (
            values.is_number(kind) or values.is_date_or_timestamp(kind)
        )
        if not may_lose or ids.null_count == len(ids):
            return cast
        same = pc.equal(cast.cast(ids.type), ids)
        if pc.all(pc.or_(same, ids.is_null(nan_is_null=True))).as_py():
            return cast
    raise _wrong_type(column, ids.type, kind)


def _wrong_type(column: str, found: pa.DataType, kind: pa.DataType) -> DataError:
    return DataError(
        f"The new ids in {column!r} are {found}, and do not fit the model's {kind} ids. Convert "
        "them, or fit a new model."
    )


def _name(number: int) -> str:
    return f"ids-{number:05}"
