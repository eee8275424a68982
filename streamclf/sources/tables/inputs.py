"""Reads a table's Parquet files under the table's current column names, which may have changed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from streamclf.errors import DataError
from streamclf.expressions.conditions import Ranges
from streamclf.sources.contract import Request, TableFile
from streamclf.sources.files.contract import DescribedInput, FileLayout, ReadOptions, Span
from streamclf.sources.meanings import stored_type, stored_values
from streamclf.sources.parquet import footers
from streamclf.sources.parquet.rows import ParquetRowReader
from streamclf.sources.schema import Path, walk
from streamclf.sources.tables.snapshot import FIELD_ID, STORED_NAMES, map_children
from streamclf.stores.file_operations import size_of
from streamclf.stores.read_ahead import Read


class Bound(NamedTuple):
    """A field of the table, and the name under which one file stores it."""

    name: str
    stored: str | None  # None if the file is older than the field
    id: bytes | None = None
    inner: tuple[Bound, ...] = ()  # none where the file's are the table's


def bind(fields: Iterable[pa.Field], in_file: Collection[pa.Field]) -> tuple[Bound, ...]:
    """Match the table's fields to a file's: by id if both have ids, and otherwise by name."""
    by_id = {id: item for item in in_file if (id := _id(item))}
    by_name = {item.name.casefold(): item for item in in_file} | {f.name: f for f in in_file}
    bound = []
    for item in fields:
        if by_id and (id := _id(item)):
            found = by_id.get(id)
        else:
            names = json.loads((item.metadata or {}).get(STORED_NAMES, "null")) or [item.name]
            spellings = (each for name in names for each in (name, name.casefold()))
            found = next((by_name[name] for name in spellings if name in by_name), None)
        inner = () if found is None else _inside(item.type, stored_type(found.type))
        bound.append(Bound(item.name, None if found is None else found.name, _id(item), inner))
    return tuple(bound)


def stored_path(path: Path, bound: Iterable[Bound]) -> Path | None:
    """The path in the file of a table's column or leaf; None if the file lacks it."""
    found = next((each for each in bound if each.name == path[0]), None)
    if found is None or found.stored is None:
        return None
    if not (found.inner and path[1:]):
        return (found.stored, *path[1:])
    rest = stored_path(path[1:], found.inner)
    return rest and (found.stored, *rest)


def renamed(array: pa.Array, inner: tuple[Bound, ...]) -> pa.Array:
    """The array with the table's field names at every depth. A field that was not read is null."""
    array = stored_values(array)
    if not inner or not array.type.num_fields:
        return array
    if pa.types.is_struct(array.type):
        held = dict(zip(array.type.names, array.flatten(), strict=True))
        fields = [
            renamed(held[each.stored], each.inner) if each.stored in held else pa.nulls(len(array))
            for each in inner
        ]
        return pa.StructArray.from_arrays(fields, [b.name for b in inner], mask=array.is_null())
    array = pa.concat_arrays([array])  # so that it starts at its buffers' start
    if pa.types.is_map(array.type):
        keys, items = renamed(array.keys, inner[0].inner), renamed(array.items, inner[1].inner)
        return pa.MapArray.from_arrays(array.offsets, keys, items, mask=array.is_null())
    array = array.cast(pa.large_list(array.type.value_field))
    values = renamed(array.values, inner[0].inner)
    return pa.LargeListArray.from_arrays(array.offsets, values, mask=array.is_null())


def _inside(kind: pa.DataType, in_file: pa.DataType) -> tuple[Bound, ...]:
    if pa.types.is_struct(kind) and pa.types.is_struct(in_file):
        inner = bind(kind, list(in_file))
        same = [b.stored for b in inner] == in_file.names == kind.names
    else:  # the parts of a list or a map go by their places
        pairs = zip(_parts(kind), _parts(in_file), strict=False)
        inner, same = tuple(Bound("", "", None, _inside(*pair)) for pair in pairs), True
    return () if same and not any(each.inner for each in inner) else inner


def _parts(kind: pa.DataType) -> list[pa.DataType]:
    if pa.types.is_map(kind):
        return [kind.key_type, kind.item_type]
    return [kind.value_type] if kind.num_fields and not pa.types.is_struct(kind) else []


def _id(item: pa.Field) -> bytes | None:
    id: bytes | None = (item.metadata or {}).get(FIELD_ID)
    return None if id == b"-1" else id


@dataclass(frozen=True)
class TableFiles:
    """Some files of a table, for a task to describe."""

    address: str
    id: str
    version: int
    schema: pa.Schema
    keys_come_first: bool
    files: Sequence[TableFile]


@dataclass(frozen=True)
class TableRowReader:
    """A `RowReader` that renames a file's columns, and gives nulls for those that it lacks."""

    paths: tuple[Path | None, ...]
    columns: tuple[Bound, ...]  # the top-level ones of those paths
    stored: ParquetRowReader

    def read(self, span: Span, rows: int, request: Request) -> Iterator[pa.RecordBatch]:
        names = [column.name for column in self.columns]
        if not self.stored.leaves:
            for row in range(span.start, span.stop, rows):
                yield pa.record_batch([pa.nulls(min(rows, span.stop - row))] * len(names), names)
            return
        if all(column.stored == column.name and not column.inner for column in self.columns):
            yield from self.stored.read(span, rows, request)
            return
        for table in self.stored.read(span, rows, request):
            held = dict(zip(table.schema.names, table.columns, strict=True))
            arrays = [
                renamed(held[c.stored], c.inner) if c.stored in held else pa.nulls(len(table))
                for c in self.columns
            ]
            yield pa.record_batch(arrays, names)

    def reads(self, span: Span, request: Request) -> list[Read]:
        return self.stored.reads(span, request) if self.stored.leaves else []

    def ranges(self, spans: Sequence[Span]) -> Sequence[Ranges | None]:
        return self.stored.ranges(spans)


@dataclass(slots=True)
class TableInput(DescribedInput):
    """A Parquet file of a table, with the table's columns."""

    parquet: footers.ParquetInput

    def reader(self, paths: tuple[Path | None, ...]) -> TableRowReader:
        by_name = {each.name: each for each in self.layout.binding[0]}
        stored = tuple(path and stored_path(path, [by_name[path[0]]]) for path in paths)
        tops = dict.fromkeys(by_name[path[0]] for path in paths if path)
        return TableRowReader(paths, tuple(tops), self.parquet.reader(stored))

    def row_groups(self, reader: TableRowReader, request: Request) -> Sequence[int]:
        return self.parquet.groups

    def row_bytes(self, reader: TableRowReader) -> float:
        return self.parquet.row_bytes(reader.stored)

    def range_digest(self, reader: TableRowReader, rows: int) -> str:
        """A digest that covers the stored paths too, as a column may be dropped and re-added."""
        sources = repr([path for path in reader.stored.paths if path])
        return f"{self.file.fingerprint}+{hashlib.sha256(sources.encode()).hexdigest()[:16]}"


def describe(table: TableFiles, options: ReadOptions) -> list[TableInput]:
    try:
        described = footers.describe([each.location for each in table.files], options)
    except DataError:
        for entry in table.files:
            if size_of(entry.location) is None:
                raise DataError(
                    f"Version {table.version} of the table {table.address} needs the file "
                    f"{entry.location}, which is missing: it may have been vacuumed, or the table "
                    "moved. Restore it, or read a later version."
                ) from None
        raise
    layouts: dict[tuple[int, tuple[str, ...]], FileLayout] = {}
    inputs = []
    for entry, parquet in zip(table.files, described, strict=True):
        if parquet.file.size != entry.size:
            raise DataError(
                f"{entry.location} has {parquet.file.size:,} bytes, where the log of its table "
                f"says {entry.size:,}. It was changed outside the table: restore it."
            )
        if (alike := (id(parquet.layout), tuple(entry.keys))) not in layouts:
            layouts[alike] = _layout(table, parquet.layout.schema, entry)
        file = replace(
            parquet.file,
            fingerprint=f"{parquet.file.fingerprint}+{entry.state}",
            table=table.id,
            partition=entry.partition,
            deletions=entry.deletions,
        )
        inputs.append(TableInput(entry.location, file, layouts[alike], parquet.salt, parquet))
    return inputs


def _layout(table: TableFiles, in_file: pa.Schema, entry: TableFile) -> FileLayout:
    bound = bind(table.schema, list(in_file))
    is_unknown = not any(each.stored for each in bound) and len(entry.keys) < len(bound)
    if is_unknown and not any(item.metadata for item in in_file):
        raise DataError(
            f"{entry.location} has no field ids, and no column that the table {table.address} "
            "knows by name. Write the file again through the table."
        )
    keyed = {
        b.name for b in bound if b.name in entry.keys and (table.keys_come_first or not b.stored)
    }
    schema = pa.schema([_bare(item) for item in table.schema if item.name not in keyed])
    return FileLayout(
        schema,
        meanings=tuple((path, meaning) for path, _, meaning in walk(schema) if meaning),
        key_types=tuple((name, table.schema.field(name).type) for name in sorted(keyed)),
        binding=(bound, in_file),
    )


def _bare(item: pa.Field) -> pa.Field:
    """The field without its ids, which `--keep` must not write into another file."""
    kind = map_children(item.type, _bare)
    return pa.field(item.name, {pa.large_string(): pa.string()}.get(kind, kind))
