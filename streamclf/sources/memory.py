"""Rows that are in memory already: NumPy arrays, Arrow tables, and pandas and Polars frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.errors import DataError
from streamclf.sources.contract import Batch, Catalog, Column, Request, RowOrigin, Shard
from streamclf.sources.hugging_face import with_class_names
from streamclf.sources.schema import columns_of, project
from streamclf.sources.sizes import held_bytes, is_uneven, slices_within

MATRIX_COLUMN = "x"  # a 2-D array is one column of vectors
_PROBLEM = b"streamclf.problem"


def is_frame(data: Any) -> bool:
    return isinstance(data, pa.Table | pa.RecordBatch) or (
        hasattr(data, "columns") and hasattr(data, "__arrow_c_stream__")
    )


def to_table(data: Any) -> pa.Table:
    """A frame, a structured array or a matrix as Arrow, without a copy where that can be."""
    if isinstance(data, np.ndarray) or is_sparse_matrix(data):
        if data.dtype.names:
            return pa.table({name: to_array(data[name], name) for name in data.dtype.names})
        return pa.table({MATRIX_COLUMN: to_array(data, "X")})
    is_pandas = hasattr(data, "iloc")
    if not (is_pandas or hasattr(data, "to_series")):  # Polars has types that Arrow has not
        return _with_wide_codes(pa.table(data))
    fields, arrays = [], []
    for index, name in enumerate(map(str, data.columns)):
        try:
            column = data.iloc[:, index] if is_pandas else data.to_series(index)
            array, problem = to_array(column, name), None
        except DataError as error:  # the error is raised only if the column is used
            array, problem = pa.nulls(len(data)), {_PROBLEM: str(error)}
        fields.append(pa.field(name, array.type, metadata=problem))
        arrays.append(array)
    return _with_wide_codes(pa.Table.from_arrays(arrays, schema=pa.schema(fields)))


def _with_wide_codes(table: pa.Table) -> pa.Table:
    """Widen dictionary codes to 32 bits, since joined chunks may have more values than any one."""
    for number, item in enumerate(table.schema):
        if (wide := _wide_codes(item)) != item and table.column(number).num_chunks > 1:
            table = table.set_column(number, wide, table.column(number).cast(wide.type))
    return table


def _wide_codes(item: pa.Field) -> pa.Field:
    kind = item.type
    if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
        return item.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    return item.with_type(pa.struct(map(_wide_codes, kind))) if pa.types.is_struct(kind) else item


def columns_in(schema: pa.Schema) -> dict[str, Column]:
    """The columns of a table that `to_table` made."""
    columns = columns_of(with_class_names(schema))
    for item in schema:
        if pa.types.is_run_end_encoded(item.type):
            columns[item.name] = replace(columns[item.name], type=item.type.value_type)
        if problem := (item.metadata or {}).get(_PROBLEM):
            columns[item.name] = replace(columns[item.name], problem=problem.decode())
    return columns


def to_array(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    """One column as Arrow. Axes after the first become a vector."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        if is_sparse_matrix(values):
            return as_vectors(values)
        if hasattr(getattr(values, "array", None), "sp_values"):
            return as_runs(values.array)
        if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc"):
            return pa.chunked_array(values)
        if isinstance(values, np.ndarray) and not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder())
        if getattr(values, "ndim", 1) > 1:
            flat = to_array(values.reshape(-1), name)
            return pa.FixedSizeListArray.from_arrays(flat, int(np.prod(values.shape[1:])))
        holds_objects = getattr(values, "dtype", None) == np.dtype(object)
        if holds_objects and isinstance(next(iter(values), None), np.ma.MaskedArray):
            values = [row.tolist() if np.ma.isMA(row) else row for row in values]  # masked is None
        return pa.array(values, from_pandas=holds_objects or hasattr(values, "iloc"))
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"{name!r} cannot be read: {error}. Give it one plain type, or leave it out."
        ) from error


@dataclass(frozen=True)
class MemoryShard:
    """A slice of an Arrow table, read as a `Shard`."""

    table: pa.Table
    request: Request
    columns: tuple[Column, ...]  # from `Catalog.needed`
    first_row: int
    salt: int = 0
    place: str = "the data"

    @property
    def rows(self) -> int:
        return int(self.table.num_rows)

    def batches(self) -> Iterator[Batch]:
        first_row, step = self.first_row, self.request.batch_rows
        uneven = any(is_uneven(column.type) for column in self.columns)
        for start in range(0, self.rows, step):
            for chunk in self.table.slice(start, step).combine_chunks().to_batches():
                whole = project(chunk, self.columns)
                for part, _ in (
                    slices_within(whole, self.request.text_bytes) if uneven else [(whole, 0)]
                ):
                    run = RowOrigin(-1, self.place, self.salt, first_row, part.num_rows)
                    first_row += part.num_rows
                    if batch := self.request.batch(Batch(part, (run,)), self.columns):
                        yield batch

    def __getstate__(self) -> dict[str, Any]:
        # Pickling a slice would send the whole table that it was cut from.
        if not self.rows:
            return vars(self)
        rows, schema = np.arange(self.rows), self.table.schema
        columns = [
            pa.concat_arrays(own.chunks)
            if pa.types.is_run_end_encoded(own.type)
            else own.take(rows)
            for own in self.table.columns
        ]
        return vars(self) | {"table": pa.Table.from_arrays(columns, schema=schema)}


@dataclass
class MemoryCatalog(Catalog):
    """The catalog of an Arrow table in memory."""

    table: pa.Table = field(default_factory=lambda: pa.table({}))
    first_row: int = 0  # an update numbers its rows on from those before, which sets their folds

    @staticmethod
    def of(table: pa.Table) -> MemoryCatalog:
        return MemoryCatalog(columns_in(table.schema), table=table)

    def decoded_bytes(self, columns: Sequence[str]) -> int:
        return held_bytes(self._with(columns))

    def shards(self, request: Request) -> Sequence[Shard]:
        columns = self.needed(request)
        table = self._with([column.name for column in columns])
        rows = table.num_rows
        step = max(1, request.shard_bytes * rows // max(held_bytes(table), 1))
        step = min(step, request.shard_rows or step)
        return [
            MemoryShard(table.slice(at, step), request, columns, self.first_row + at)
            for at in range(0, rows, step)
        ]

    def _with(self, names: Sequence[str]) -> pa.Table:
        if not names:  # a table with no column would lose its rows
            return pa.table({"": pa.nulls(self.table.num_rows)})
        tops = {self.columns[name].parent or name for name in names}
        return self.table.select([j for j, n in enumerate(self.table.schema.names) if n in tops])


def is_sparse_matrix(data: Any) -> bool:
    return callable(getattr(type(data), "tocsr", None))


def as_vectors(matrix: Any) -> pa.Array:
    """A SciPy sparse matrix as an Arrow array of Spark ML's sparse vectors, one for each row."""
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    (rows, width), starts = matrix.shape, pa.array(matrix.indptr, pa.int64())
    fields = {
        "type": np.zeros(rows, np.int8),
        "size": np.full(rows, width),
        "indices": pa.LargeListArray.from_arrays(starts, pa.array(matrix.indices, pa.int32())),
        "values": pa.LargeListArray.from_arrays(starts, matrix.data),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def as_runs(column: Any) -> pa.Array:
    """A pandas `SparseArray` as a run-end encoded Arrow array, which is decoded batch by batch."""
    places = column.sp_index.to_int_index().indices.astype(np.int64)
    ends = np.append(np.column_stack([places, places + 1]), len(column))
    fill = pa.array([column.fill_value], from_pandas=True)
    stored = pa.array(column.sp_values, from_pandas=True)
    values = pa.concat_arrays([fill.cast(stored.type), stored])
    picks = np.zeros(len(ends), np.int64)
    picks[1::2] = np.arange(len(places)) + 1
    runs = np.diff(ends, prepend=0) > 0
    return pa.RunEndEncodedArray.from_arrays(ends[runs], values.take(picks[runs]))
