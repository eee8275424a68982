"""The `FormatReader` of Parquet: it describes each file from its footer."""

import base64
import json
import re
from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.errors import TaskMemoryError, byte_size
from streamclf.features.values import is_bytes, is_date_or_timestamp, is_string, value_type
from streamclf.sources import hugging_face
from streamclf.sources.contract import InputFile, Request
from streamclf.sources.files.contract import DescribedInput, FileLayout, KeyType, ReadOptions
from streamclf.sources.parquet import opening
from streamclf.sources.parquet.rows import (
    SMALLER_FOOTER,
    LeafColumn,
    ParquetRowReader,
    is_repetitive,
    open_reader,
)
from streamclf.sources.parquet.wide_integers import ARROW_SCHEMA, narrowed
from streamclf.sources.schema import Path, pandas_index, walk
from streamclf.stores.locations import Location
from streamclf.stores.stamps import Status

_OFFSET_BYTES = 4
_FOOTER_GROWTH = 10  # when it is parsed
_TEXT_TYPES = ("str", "string", "unicode", "string[pyarrow]", "large_string[pyarrow]")


@dataclass(slots=True)
class ParquetInput(DescribedInput):
    """A Parquet file, with the sizes from its footer that are needed to plan shards."""

    groups: tuple[int, ...]  # the rows in each row group
    widths: Sequence[float]  # for each leaf of no fixed width, its bytes a row
    last_reader: ParquetRowReader | None = None  # the catalog asks for it once for each file

    def reader(self, paths: tuple[Path | None, ...]) -> ParquetRowReader:
        if (last := self.last_reader) and last.paths == paths:
            return last
        leaves, wanted = list(leaves_of(self.layout.schema)), set(paths)
        chosen = tuple(each for each in leaves if wanted & _prefixes(each.path))
        indices = {
            leaf.number: at for at, leaf in enumerate(each for each in leaves if each.varies)
        }
        fixed_bytes = sum(leaf.value_bytes for leaf in chosen if not leaf.varies)
        width_indices = tuple(indices[leaf.number] for leaf in chosen if leaf.varies)
        self.last_reader = reader = ParquetRowReader(paths, chosen, fixed_bytes, width_indices)
        return reader

    def row_groups(self, reader: ParquetRowReader, request: Request) -> Sequence[int]:
        return self.groups

    def row_bytes(self, reader: ParquetRowReader) -> float:
        return reader.fixed_bytes + sum(self.widths[index] for index in reader.width_indices)


class _KnownLayout(NamedTuple):
    schemas: tuple[pa.Schema, pq.ParquetSchema]
    layout: FileLayout
    varying: list[LeafColumn]  # its leaves of no fixed width


# Finding a layout takes as long as ten footers do, so a task starts with those of the last tasks.
_recent: deque[tuple[bytes, _KnownLayout]] = deque(maxlen=4)


def describe(locations: Sequence[Location], options: ReadOptions) -> list[ParquetInput]:
    known: dict[bytes, list[_KnownLayout]] = defaultdict(list)  # by the writer's notes
    for notes, layout in _recent.copy():
        known[notes].append(layout)
    ends = zip(locations, opening.read_footers(locations), strict=True)
    return [_describe(location, *end, known, options.memory) for location, end in ends]


def leaves_of(schema: pa.Schema) -> Iterator[LeafColumn]:
    """Parquet's own columns, in the file's order."""
    numbers = count()
    for field in schema:
        for path, kind, in_list in _descend((field.name,), field.type, False):
            yield LeafColumn(next(numbers), path, kind, in_list, kind == value_type(field.type))


def _prefixes(path: Path) -> set[Path]:
    return {path[: end + 1] for end in range(len(path))}


def _descend(
    path: Path, kind: pa.DataType, inside: bool
) -> Iterator[tuple[Path, pa.DataType, bool]]:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else value_type(kind)
    if not kind.num_fields:
        yield path, kind, inside
    for field in map(kind.field, range(kind.num_fields)):
        named = pa.types.is_struct(kind) and not inside
        yield from _descend((*path, field.name) if named else path, field.type, not named)


def _describe(
    location: Location,
    status: Status,
    footer: bytes,
    known: dict[bytes, list[_KnownLayout]],
    memory: int | None,
) -> ParquetInput:
    size, stamp = status
    if memory is not None and _FOOTER_GROWTH * len(footer) > memory:
        # Reading the rows needs twice the parsed size, which is only known once it is parsed.
        enough = 3 * _FOOTER_GROWTH * len(footer)
        cause = (
            f"The footer of {location} takes about {byte_size(_FOOTER_GROWTH * len(footer))} a task"
        )
        raise TaskMemoryError(cause, enough - memory, SMALLER_FOOTER)
    with opening.naming_faults(location):
        opened = open_reader(pa.BufferReader(footer))
        metadata = opened.metadata
        alike = known[notes := _writer_notes(metadata)]
        schemas = opened.schema_arrow, metadata.schema
        if (found := next((each for each in alike if each.schemas == schemas), None)) is None:
            layout = _layout_of(opened, footer)
            varying = [leaf for leaf in leaves_of(layout.schema) if leaf.varies]
            alike.insert(0, found := _KnownLayout(schemas, layout, varying))
            if len(footer) <= opening.LIKELY_FOOTER:
                _recent.append((notes, found))
        _, layout, varying = found
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        rows = tuple(group.num_rows for group in groups)
        widths = array("f", [_width(leaf, groups) for leaf in varying])
    fingerprint = opening.fingerprint(size, footer)
    file = InputFile(str(location), fingerprint, stamp, sum(rows), size)
    return ParquetInput(location, file, layout, int(fingerprint[-16:], 16), rows, widths)


def _width(leaf: LeafColumn, groups: Sequence[pq.RowGroupMetaData]) -> float:
    """A leaf's decoded bytes a row, in the row group where they are most."""
    widest = 0.0
    for group in groups:
        if rows := group.num_rows:
            chunk = group.column(leaf.number)
            size = chunk.num_values * (leaf.value_bytes or _OFFSET_BYTES)
            if not leaf.value_bytes:
                size += chunk.total_uncompressed_size
                if not (leaf.is_whole and is_repetitive(chunk)):
                    size = max(size, chunk.num_values * _typical_length(chunk))
            widest = max(widest, size / rows)
    return widest


def _typical_length(chunk: pq.ColumnChunkMetaData) -> float:
    """Estimate a text's length from the column's bounds, as repeated text is stored only once."""
    statistics = chunk.statistics
    if statistics is None or not statistics.has_min_max or chunk.physical_type != "BYTE_ARRAY":
        return 0
    return (len(statistics.min_raw) + len(statistics.max_raw)) / 2


def _writer_notes(metadata: pq.FileMetaData) -> bytes:
    """The types that the writer declared, in a form that does not depend on the number of rows."""
    notes = metadata.metadata or {}
    types = notes.get(b"pandas") or notes.get(ARROW_SCHEMA, b"")
    return re.sub(rb'"(start|stop)": \d+', b"", types) + notes.get(hugging_face.METADATA_KEY, b"")


def _layout_of(reader: pq.ParquetReader, footer: bytes) -> FileLayout:
    """The file's columns, with what pandas, Arrow and Hugging Face declare about them."""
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
            if path in coded and not (is_string(kind) or is_date_or_timestamp(kind))
        ),
        key_types=tuple((n, kind) for n, kind in described.items() if n not in schema.names),
    )


def _with_enums(item: pa.Field, leaves: pq.ParquetSchema, numbers: Iterator[int]) -> pa.Field:
    """Give ENUM columns the text type that Parquet specifies; Arrow reads them as bytes."""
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
    """The types in pandas' metadata that values alone do not show, also for hive keys."""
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
