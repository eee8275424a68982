"""The Parquet format: what a footer says about a file."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.sources.contract import InputFile, Request
from streamclf.sources.files.contract import FileLayout
from streamclf.sources.parquet import opening
from streamclf.sources.parquet.rows import Leaf, ParquetRows, is_repetitive, open_reader
from streamclf.sources.schema import Path, pandas_index, value_type
from streamclf.stores.locations import Location

HAS_STATISTICS = True
_OFFSET_BYTES = 4


@dataclass(slots=True)
class ParquetInput:
    location: Location
    file: InputFile
    layout: FileLayout
    salt: int
    groups: tuple[int, ...]  # the rows in each row group
    widths: bytes  # for each leaf of no fixed width, its bytes a row, packed by `_pack`
    warnings: tuple[str, ...] = ()

    def blocks(self, reader: ParquetRows, request: Request) -> Sequence[int]:
        return self.groups

    def row_bytes(self, reader: ParquetRows) -> float:
        return reader.fixed_bytes + sum(_WIDTHS[self.widths[slot]] for slot in reader.width_slots)

    def seal(self, reader: ParquetRows, start: int, stop: int) -> None:
        return None

    def range_digest(self, reader: ParquetRows, rows: int) -> str:
        return self.file.fingerprint


def describe(locations: Sequence[Location]) -> list[ParquetInput]:
    known: list[_Known] = []
    return [_describe(location, known) for location in locations]


def reader(layout: FileLayout, paths: tuple[Path | None, ...]) -> ParquetRows:
    leaves = list(leaves_of(layout.schema))
    wanted = set(paths)
    chosen = [
        leaf
        for leaf in leaves
        if any(leaf.path[: end + 1] in wanted for end in range(len(leaf.path)))
    ]
    slots = {leaf.number: slot for slot, leaf in enumerate(each for each in leaves if each.varies)}
    return ParquetRows(
        paths,
        tuple(chosen),
        fixed_bytes=sum(leaf.value_bytes for leaf in chosen if not leaf.varies),
        width_slots=tuple(slots[leaf.number] for leaf in chosen if leaf.varies),
    )


def leaves_of(schema: pa.Schema) -> Iterator[Leaf]:
    """Parquet's own columns, in the file's order."""
    numbers = count()
    for field in schema:
        for path, kind, in_list in _descend((field.name,), field.type, False):
            yield Leaf(next(numbers), path, kind, in_list, kind == value_type(field.type))


def _descend(
    path: Path, kind: pa.DataType, inside: bool
) -> Iterator[tuple[Path, pa.DataType, bool]]:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else value_type(kind)
    if not kind.num_fields:
        yield path, kind, inside
    for field in map(kind.field, range(kind.num_fields)):
        named = pa.types.is_struct(kind) and not inside
        yield from _descend((*path, field.name) if named else path, field.type, not named)


@dataclass
class _Known:
    layout: FileLayout

    @cached_property
    def varying(self) -> list[Leaf]:
        return [leaf for leaf in leaves_of(self.layout.schema) if leaf.varies]


def _describe(location: Location, known: list[_Known]) -> ParquetInput:
    (size, stamp), footer = opening.read_footer(location)
    with opening.naming_faults(location):
        opened = open_reader(pa.BufferReader(footer))
        schema, metadata = opened.schema_arrow, opened.metadata
        kind = next((each for each in known if each.layout.schema.equals(schema)), None)
        if kind is None:
            kind = _Known(FileLayout("parquet", schema.remove_metadata(), pandas_index(schema)))
            known.insert(0, kind)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        rows = tuple(group.num_rows for group in groups)
        widths = bytes(_pack(_width(leaf, groups)) for leaf in kind.varying)
    fingerprint = opening.fingerprint(size, footer)
    file = InputFile(str(location), fingerprint, stamp, sum(rows), size)
    return ParquetInput(location, file, kind.layout, int(fingerprint[-16:], 16), rows, widths)


def _width(leaf: Leaf, groups: Sequence[pq.RowGroupMetaData]) -> float:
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


# Widths are kept to within 9%, in one byte each, since there is one for each file and leaf.
_WIDTHS = [2 ** (step / 8) for step in range(256)]


def _pack(width: float) -> int:
    return min(bisect_left(_WIDTHS, width), 255)
