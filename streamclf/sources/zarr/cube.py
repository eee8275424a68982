"""A Zarr group whose rows are the cells of several dimensions, read a tile at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Json
from streamclf.errors import TaskMemoryError, byte_size
from streamclf.expressions.conditions import Ranges
from streamclf.expressions.expression import counting_faults
from streamclf.features.values import is_missing
from streamclf.sources.contract import AsFitted, InputFile, Request
from streamclf.sources.cubes import Box, Cube, Grid, Variable, places_in, row_dimensions
from streamclf.sources.files.contract import DescribedInput, FileLayout, Span
from streamclf.sources.files.shards import even_size
from streamclf.sources.schema import Path
from streamclf.sources.zarr.array import ZarrArray, dimension_names
from streamclf.sources.zarr.chunks import ChunkReader, decompressor
from streamclf.sources.zarr.objects import Listed
from streamclf.stores import stamps
from streamclf.stores.locations import Location

_TILE_COPIES = 3  # as stored, as rows, and decoded
_CHUNKS_AT_ONCE = 10  # in Zarr's own pipeline


@dataclass(frozen=True)
class _CubeColumn:
    """An array, decoded as one value or vector for each cell."""

    array: ZarrArray
    dims: tuple[str, ...]
    axes: tuple[str, ...]

    def keys(self, grid: Grid, tile: int) -> list[str]:
        """The stored objects that a tile needs."""
        array = self.array
        places = places_in(grid.box_in(tile, self.dims, array.metadata.shape), array.object_shape)
        return list(map(array.key, places))


@dataclass(frozen=True)
class _SpanStamps:
    """What a task needs to read some tiles, and to notice that they have changed."""

    grid: Grid
    columns: dict[str, _CubeColumn]
    listed: Listed


@dataclass(frozen=True)
class CubeRowReader:
    """The `RowReader` of cubes. Of a tile that has no wanted row, it reads only what tells that."""

    paths: tuple[Path | None, ...]
    label: str | None  # if rows without it are dropped

    @property
    def names(self) -> list[str]:
        return [path[0] for path in self.paths if path]

    def read(self, span: Span, rows: int, request: Request) -> Iterator[pa.RecordBatch]:
        grid = span.row_stamps.grid
        readers = {
            name: ChunkReader(span.location, column.array, span.row_stamps.listed)
            for name, column in span.row_stamps.columns.items()
        }
        for tile in grid.tiles(span.start, span.stop):
            first, last = grid.edges[tile : tile + 2].tolist()
            table = self._tile(span.row_stamps, readers, tile, request)
            table = table[max(span.start - first, 0) : min(span.stop, last) - first]
            step = even_size(len(table), rows)
            yield from (table.slice(start, step) for start in range(0, len(table), step))
            del table

    def ranges(self, spans: Sequence[Span]) -> list[Ranges | None]:
        return [None] * len(self.paths)

    def _tile(
        self, source: _SpanStamps, readers: Mapping[str, ChunkReader], tile: int, request: Request
    ) -> pa.RecordBatch:
        filtered = request.where.columns if request.where else ()
        first = [name for name in self.names if name in filtered or name == self.label]
        read = {name: _values(source, readers, name, tile) for name in first}
        is_wanted = self._has_wanted_row(read, request)
        for name in self.names:
            if name in read:
                continue
            if is_wanted or name not in readers:
                read[name] = _values(source, readers, name, tile)
            else:
                read[name] = pa.nulls(len(read[first[0]]), source.columns[name].array.decoding.type)
        return pa.RecordBatch.from_arrays([read[name] for name in self.names], self.names)

    def _has_wanted_row(self, read: Mapping[str, pa.Array], request: Request) -> bool:
        if self.label and self.label in read and np.all(is_missing(read[self.label])):
            return False
        # Text and vectors may be given another meaning before the filter sees them.
        plain = {
            name: values for name, values in read.items() if pa.types.is_primitive(values.type)
        }
        parts = request.where.conjuncts() if request.where else []
        with counting_faults():  # they are counted when the filter is applied
            masks = [
                part.mask(pa.record_batch(plain))
                for part in parts
                if part.columns and {*part.columns} <= plain.keys()
            ]
        return not masks or bool(np.logical_and.reduce(masks).any())


def _values(
    source: _SpanStamps, readers: Mapping[str, ChunkReader], name: str, tile: int
) -> pa.Array:
    grid = source.grid
    if name not in readers:
        return pa.array(grid.positions(tile, name))
    column, reader = source.columns[name], readers[name]
    box = grid.box_in(tile, column.dims, column.array.metadata.shape)
    try:
        with reader.naming_faults(box):
            rows = grid.rows_of(tile, reader.read_box(box), column.dims, column.axes)
            return column.array.decoding.apply(rows)
    finally:  # a chunk that is being rewritten may also look damaged
        for key in column.keys(grid, tile) if reader.group.is_local else ():
            if stamps.status(reader.group / key) != source.listed.get(key):
                raise stamps.changed(reader.group / name)


@dataclass
class CubeInput(DescribedInput):
    """A Zarr group that is read as a cube."""

    grid: Grid
    columns: dict[str, _CubeColumn]
    listed: Listed
    label: str | None

    def reader(self, paths: tuple[Path | None, ...]) -> CubeRowReader:
        return CubeRowReader(paths, self.label)

    def row_groups(self, reader: CubeRowReader, request: Request) -> Sequence[int]:
        sizes = np.diff(self.grid.edges).tolist()
        if not sizes or request.memory is None:
            return list(sizes)
        decoding = max(map(self._decoding_bytes, self._wanted(reader).values()), default=0)
        needed = _TILE_COPIES * sizes[0] * self.row_bytes(reader) + decoding
        if needed > request.memory:
            raise TaskMemoryError(
                f"Reading {self.location} takes {byte_size(needed)} at a time",
                needed - request.memory,
                "Rechunk it into smaller chunks.",
            )
        return list(sizes)

    def row_bytes(self, reader: CubeRowReader) -> float:
        wanted = self._wanted(reader).values()
        indices = len(reader.names) - len(wanted)
        return 8 * indices + sum(column.array.decoding.row_bytes for column in wanted)

    def row_stamps(self, reader: CubeRowReader, start: int, stop: int) -> _SpanStamps:
        wanted, tiles = self._wanted(reader), self.grid.tiles(start, stop)
        keys = (key for each in wanted.values() for at in tiles for key in each.keys(self.grid, at))
        listed = {key: self.listed[key] for key in keys if key in self.listed}
        return _SpanStamps(self.grid, wanted, listed)

    def _wanted(self, reader: CubeRowReader) -> dict[str, _CubeColumn]:
        return {name: self.columns[name] for name in reader.names if name in self.columns}

    def _decoding_bytes(self, column: _CubeColumn) -> int:
        """The chunks that are decoded at once, each with its compressed bytes."""
        metadata = column.array.metadata
        box = self.grid.box_in(0, column.dims, metadata.shape)
        chunks = min(len(list(places_in(box, metadata.chunks))), _CHUNKS_AT_ONCE)
        at_once = 1 if self.location.is_local and decompressor(metadata) else chunks
        return 2 * at_once * int(math.prod(metadata.chunks)) * column.array.decoding.value_bytes


def cube_dimensions(
    group: Location, documents: Mapping[str, Json], fitted: AsFitted
) -> tuple[str, ...]:
    """The dimensions whose cells are the rows; none if the group is a plain table."""
    arrays = {name: each for name, each in documents.items() if each.get("shape")}
    dims = {n: dict(zip(_dims(each), each["shape"], strict=True)) for n, each in arrays.items()}
    chosen = row_dimensions(str(group), dims, fitted.rows_along, fitted.cube, fitted.label)
    if fitted.rows_along or any(map(dimension_names, arrays.values())):
        return chosen
    # Without names, a label of shape (n, k) beside features of shape (n, d) is still a table's.
    grids = [tuple(map(each.get, chosen)) for each in dims.values() if len(each) > 1]
    return chosen if fitted.cube or len(set(grids)) < len(grids) else ()


def describe_cube(
    group: Location,
    dims: Sequence[str],
    arrays: Mapping[str, ZarrArray],
    documents: Mapping[str, Json],
    listed: Listed,
    table: tuple[InputFile, FileLayout],
    fitted: AsFitted,
    warnings: tuple[str, ...],
) -> CubeInput:
    """`table` describes the group but for its rows and columns. `arrays` includes the scalars."""
    file, layout = table
    variables = {
        name: Variable(
            _dims(documents[name]),
            tuple(array.metadata.shape),
            tuple(array.metadata.chunks),
            array.decoding.value_bytes,
            _attributes(array, documents[name]),
            name in layout.index,
            partial(_read, group, array, listed),
        )
        for name, array in arrays.items()
    }
    attributes = documents.get("", {}).get("attributes") or {}
    cube = Cube.of(str(group), dims, variables, attributes, fitted.cube)
    columns = {}
    for name, axes in cube.axes.items():
        array, own = arrays[name], variables[name]
        trailing = tuple(own.shape[own.dims.index(dim)] for dim in axes)
        array = replace(array, decoding=replace(array.decoding, trailing=trailing))
        columns[name] = _CubeColumn(array, own.dims, axes)
    fields = [(name, column.array.decoding.type) for name, column in columns.items()]
    fields += [(dim, pa.int64()) for dim in cube.bare_dims]
    fields += [(name, pa.null()) for name, _ in layout.problems if name not in cube.bare_dims]
    return CubeInput(
        group,
        replace(file, rows=int(cube.grid.edges[-1]), appendable=False),
        replace(layout, schema=pa.schema(fields), index=frozenset(cube.coordinates)),
        int(file.fingerprint[:16], 16),
        *(cube.grid, columns, listed, fitted.label),
        cube=cube,
        warnings=warnings,
    )


def _dims(document: Json) -> tuple[str, ...]:
    """An array's dimensions. Without names, the last two are y and x."""
    count = len(document["shape"])
    names = [f"axis_{at}" for at in range(-count, 0)]
    names = [*names[:-2], "y", "x"] if count > 1 else names
    given = dimension_names(document) or names
    return tuple(own or name for own, name in zip(given, names, strict=True))


def _attributes(array: ZarrArray, document: Json) -> Json:
    """An array's attributes, with any `_FillValue` as a plain number."""
    attributes: dict[str, Any] = dict(document.get("attributes") or {})
    attributes.pop("_ARRAY_DIMENSIONS", None)
    attributes.pop("_FillValue", None)
    if array.decoding.missing and "missing_value" not in attributes:
        attributes["_FillValue"] = array.decoding.missing[0]
    return attributes


def _read(group: Location, array: ZarrArray, listed: Listed, box: Box) -> Array:
    return ChunkReader(group, array, listed).read_box(box)
