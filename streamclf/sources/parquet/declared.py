"""What a footer says of its columns, beyond the types that Arrow reads them in."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.features.values import is_bytes, is_moment, is_string
from streamclf.sources import hugging_face
from streamclf.sources.files.contract import FileLayout, KeyType
from streamclf.sources.parquet.wide_integers import ARROW_SCHEMA, narrowed
from streamclf.sources.schema import pandas_index, walk

_TEXT_TYPES = ("str", "string", "unicode", "string[pyarrow]", "large_string[pyarrow]")


def writer_notes(metadata: pq.FileMetaData) -> bytes:
    """Equal for files that declare the same, whatever their number of rows."""
    notes = metadata.metadata or {}
    types = notes.get(b"pandas") or notes.get(ARROW_SCHEMA, b"")
    return re.sub(rb'"(start|stop)": \d+', b"", types) + notes.get(hugging_face.METADATA_KEY, b"")


def layout_of(reader: pq.ParquetReader, footer: bytes) -> FileLayout:
    schema, notes = reader.schema_arrow, reader.metadata.metadata or {}
    index, schema = pandas_index(schema), hugging_face.with_class_names(schema)
    numbers = count()
    schema = pa.schema([_with_enums(item, reader.metadata.schema, numbers) for item in schema])
    columns, described = list(walk(schema)), _pandas_columns(notes)
    if ARROW_SCHEMA in notes:  # pandas' own notes outlive a cast, so these come first
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(notes[ARROW_SCHEMA])))
        coded = {path for path, kind, _ in walk(written) if pa.types.is_dictionary(kind)}
    else:
        coded = {(name,) for name, kind in described.items() if kind == "category"}
    wide = (
        "holds 128-bit integers, which Arrow cannot read. Cast it to Int64 or Decimal, or do "
        "without it (--exclude)."
    )
    return FileLayout(
        schema,
        index,
        tuple((name, f"Column {name!r} {wide}") for name in narrowed(footer)[1]),
        meanings=tuple((path, meaning) for path, _, meaning in columns if meaning),
        categories=frozenset(
            path
            for path, kind, _ in columns
            if path in coded and not (is_string(kind) or is_moment(kind))
        ),
        key_types=tuple((n, kind) for n, kind in described.items() if n not in schema.names),
    )


def _with_enums(item: pa.Field, leaves: pq.ParquetSchema, numbers: Iterator[int]) -> pa.Field:
    """An ENUM is text by Parquet's specification, and Arrow reads it as bytes."""
    kind = getattr(item.type, "storage_type", item.type)
    if not kind.num_fields:
        number = next(numbers)
        is_enum = is_bytes(kind) and leaves.column(number).logical_type.type == "ENUM"
        return item.with_type(pa.string()) if is_enum else item
    before = [kind.field(number) for number in range(kind.num_fields)]
    after = [_with_enums(inner, leaves, numbers) for inner in before]
    if after == before:
        return item
    if pa.types.is_struct(kind):
        return item.with_type(pa.struct(after))
    return item.with_type(pa.list_(after[0])) if pa.types.is_list(kind) else item


def _pandas_columns(notes: Mapping[bytes, bytes]) -> dict[str, KeyType]:
    """The columns whose type in the frame tells more than their values, hive keys among them."""
    found: dict[str, KeyType] = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        for column in json.loads(notes[b"pandas"])["columns"]:
            name, kind = column.get("field_name") or column["name"], column["pandas_type"]
            details = column.get("metadata") or {}
            if kind == "categorical":
                found[name] = "category"
            elif kind in _TEXT_TYPES or column["numpy_type"] in _TEXT_TYPES:
                found[name] = pa.string()
            elif kind == "datetimetz":
                unit = "ns" if "[ns" in column["numpy_type"] else "us"
                found[name] = pa.timestamp(unit, details["timezone"])
            elif kind == "decimal":
                found[name] = pa.decimal128(details["precision"], details["scale"])
            elif kind == "uint64":
                found[name] = pa.uint64()
    return found
