"""Streams record batches into one Parquet file."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.errors import DataError
from streamclf.sources.schema import has_list_view, working_type
from streamclf.sources.sizes import held_bytes
from streamclf.stores.locations import Location, attempt, explain

ROW_GROUP_BYTES = 16 << 20
ROW_GROUP_ROWS = 1 << 20
_GROUP_COPIES = 12  # A task also holds a row group's dictionary, pages and source batches.
_FOOTER_BYTES = 1500  # that a writer keeps for each column of each row group, until it closes


def row_group_bytes(task_bytes: int) -> int:
    return min(ROW_GROUP_BYTES, task_bytes // _GROUP_COPIES)


def most_file_rows(schema: pa.Schema, task_bytes: int) -> int:
    """Return the most rows in a file whose footer fits in a quarter of a task's memory."""
    groups = max(1, task_bytes // 4 // (_FOOTER_BYTES * len(schema)))
    return groups * max(1, row_group_bytes(task_bytes) // (8 * len(schema)))


def storable_schema(schema: pa.Schema) -> pa.Schema:
    """Widen narrow dictionary indices, as one part may join the dictionaries of many files.

    List views become plain lists, since Arrow cannot cast back to them.
    """
    for position, field in enumerate(schema):
        kind = field.type
        if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
            wide = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
            schema = schema.set(position, field.with_type(wide))
        elif has_list_view(kind):
            schema = schema.set(position, field.with_type(working_type(kind)))
    return schema


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch with exactly the schema's columns and types."""
    same_order = batch.schema.names == schema.names
    columns = batch.columns if same_order else [batch.column(name) for name in schema.names]
    cast = []
    for column, field in zip(columns, schema, strict=True):
        try:
            cast.append(_cast(column, field.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(
                f"The output holds {field.name!r} as {field.type}, and a value does not fit: "
                f"{error}. Leave the column out, or write a new Parquet folder."
            ) from None
    return pa.RecordBatch.from_arrays(cast, schema=schema)


def write_parquet(
    sink: Any,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    output: Location,
    task_bytes: int,
) -> int:
    """Write batches of this schema and count their rows. After an error the file is not whole."""
    writer = attempt(lambda: pq.ParquetWriter(sink, schema, **_options(schema)), output, "write")
    rows = 0
    try:
        for group in _row_groups(batches, row_group_bytes(task_bytes)):
            _once(output, writer.write_table, group, len(group))
            rows += len(group)
            del group  # Free it before the next group is gathered.
        _once(output, writer.close)
    finally:
        with suppress(Exception):
            writer.close()
        writer.is_open = False  # or its finaliser would try again, and print the failure
    return rows


def _once(output: Location, action: Any, *arguments: Any) -> None:
    """Run a write without retries, since one in the middle of a stream cannot be repeated."""
    try:
        action(*arguments)
    except OSError as error:
        raise explain(error, output, "write") from error


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_dictionary(kind):
        coded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            coded.indices.cast(kind.index_type),
            _cast(coded.dictionary, kind.value_type),
            ordered=kind.ordered,
        )
    if pa.types.is_dictionary(column.type):
        values = column.dictionary
        if pa.types.is_string_view(values.type):  # views have no `take`
            values = values.cast(pa.large_string())
        return _cast(values.take(column.indices), kind)
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), kind)
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(_cast(getattr(column, "storage", column), kind.storage_type))
    return column.cast(kind)


def _row_groups(batches: Iterable[pa.RecordBatch], group_bytes: int) -> Iterator[pa.Table]:
    held, rows, size = [], 0, 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + len(batch), size + held_bytes(batch)
        if rows >= ROW_GROUP_ROWS or size >= group_bytes:
            yield pa.Table.from_batches(held)
            held, rows, size = [], 0, 0
    if rows:
        yield pa.Table.from_batches(held)


def _options(schema: pa.Schema) -> dict[str, Any]:
    """Compress all but floats, for which compression costs more time than it saves."""
    flat = [field for field in schema if not pa.types.is_nested(field.type)]
    repetitive = [field.name for field in flat if not pa.types.is_floating(field.type)]
    in_lists = [path for field in schema for path in _texts_in_list(field)]
    return {
        "use_dictionary": repetitive + in_lists,
        "write_statistics": repetitive,
        "compression": dict.fromkeys(repetitive + in_lists, "snappy"),
        "write_page_checksum": True,
    }


def _texts_in_list(field: pa.Field) -> list[str]:
    """Parquet's paths to the strings of a list, or of a list of structs."""
    if not pa.types.is_list(field.type):
        return []
    item, path = field.type.value_type, f"{field.name}.list.element"
    leaves = (
        {f"{path}.{f.name}": f.type for f in item} if pa.types.is_struct(item) else {path: item}
    )
    return [path for path, kind in leaves.items() if kind in (pa.string(), pa.large_string())]
