"""The Parquet format: what a footer says about a file."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.errors import TaskMemoryError, byte_size
from streamclf.sources.contract import AsFitted, InputFile, Request
from streamclf.sources.files.contract import FileLayout
from streamclf.sources.parquet import declared, opening
from streamclf.sources.parquet.rows import (
    SMALLER_FOOTER,
    LeafColumn,
    ParquetRowReader,
    is_repetitive,
    open_reader,
)
from streamclf.sources.schema import Path, value_type
from streamclf.stores.locations import Location

_OFFSET_BYTES = 4
_FOOTER_GROWTH = 10  # when it is parsed


@dataclass(slots=True)
class ParquetInput:
    location: Location
    file: InputFile
    layout: FileLayout
    salt: int
    groups: tuple[int, ...]  # the rows in each row group
    widths: Sequence[float]  # for each leaf of no fixed width, its bytes a row
    warnings: tuple[str, ...] = ()

    def reader(self, paths: tuple[Path | None, ...]) -> ParquetRowReader:
        leaves, wanted = list(leaves_of(self.layout.schema)), set(paths)
        chosen = tuple(each for each in leaves if wanted & _prefixes(each.path))
        slots = {leaf.number: at for at, leaf in enumerate(each for each in leaves if each.varies)}
        fixed_bytes = sum(leaf.value_bytes for leaf in chosen if not leaf.varies)
        width_slots = tuple(slots[leaf.number] for leaf in chosen if leaf.varies)
        return ParquetRowReader(paths, chosen, fixed_bytes, width_slots)

    def row_groups(self, reader: ParquetRowReader, request: Request) -> Sequence[int]:
        return self.groups

    def row_bytes(self, reader: ParquetRowReader) -> float:
        return reader.fixed_bytes + sum(self.widths[slot] for slot in reader.width_slots)

    def row_stamps(self, reader: ParquetRowReader, start: int, stop: int) -> None:
        return None

    def range_digest(self, reader: ParquetRowReader, rows: int) -> str:
        return self.file.fingerprint


class _KnownLayout(NamedTuple):
    schemas: tuple[pa.Schema, pq.ParquetSchema]
    layout: FileLayout
    varying: list[LeafColumn]  # its leaves of no fixed width


def describe(
    locations: Sequence[Location], fitted: AsFitted, memory: int | None = None
) -> list[ParquetInput]:
    known: dict[bytes, list[_KnownLayout]] = defaultdict(list)  # by the writer's notes
    return [_describe(location, known, memory) for location in locations]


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
    location: Location, known: dict[bytes, list[_KnownLayout]], memory: int | None
) -> ParquetInput:
    (size, stamp), footer = opening.read_footer(location)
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
        alike = known[declared.writer_notes(metadata)]
        schemas = opened.schema_arrow, metadata.schema
        if (found := next((each for each in alike if each.schemas == schemas), None)) is None:
            layout = declared.layout_of(opened, footer)
            varying = [leaf for leaf in leaves_of(layout.schema) if leaf.varies]
            alike.insert(0, found := _KnownLayout(schemas, layout, varying))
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
    """Repeated text is stored once and decoded many times; its bounds hint at how long it is."""
    statistics = chunk.statistics
    if statistics is None or not statistics.has_min_max or chunk.physical_type != "BYTE_ARRAY":
        return 0
    return (len(statistics.min_raw) + len(statistics.max_raw)) / 2
