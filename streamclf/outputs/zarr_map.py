"""Predictions for a cube as a map: Zarr arrays of the cube's shape, a chunk for each tile."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zarr
from zarr.storage import MemoryStore

from streamclf.arrays import Array, Json
from streamclf.errors import TaskMemoryError, UsageError, byte_size, listing
from streamclf.features.values import is_missing
from streamclf.outputs import zarr_output
from streamclf.outputs.staged_shards import ShardWriter, StagedFiles, StagedShard, Staging
from streamclf.outputs.stored_parts import require_open
from streamclf.outputs.zarr_encoding import ZarrColumn, fill_attribute, plan_columns
from streamclf.outputs.zarr_output import StagedRows, ZarrFormat
from streamclf.sources.contract import Batch, Mapper
from streamclf.sources.cubes import Cube, Grid, Variable
from streamclf.sources.sizes import release_unused_memory
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location

CELL = pa.field("(cell)", pa.int64())  # each row's number in the cube
_COLUMN_COPIES = 6  # of one column of a tile, while it is read, placed and compressed


@dataclass
class MapFormat(ZarrFormat):
    """A Zarr group that xarray opens with the cube's coordinates and grid mapping."""

    cube: Cube
    features: Sequence[str]

    added = (CELL,)

    def to_keep(self, names: Sequence[str]) -> list[str]:
        """Those of the columns of `--keep` that the map does not have as coordinates anyway."""
        own = {*self.cube.georeference(self.features)[0], *self.cube.grid.dims}
        return [name for name in names if name not in own]

    def to_score(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The rows that have a value for some feature."""
        for batch in batches:
            is_empty = np.ones(len(batch), bool)
            for name in self.features:
                if is_empty.any():
                    is_empty &= _is_all_null(batch.table.column(name))
            if len(own := batch.filter(~is_empty)):
                yield replace(own, table=own.table.append_column(CELL, pa.array(own.row_numbers())))

    def facts(self, rows: int) -> Json:
        return {"null_cells": int(self.cube.grid.edges[-1]) - rows}

    def check(self, schema: pa.Schema, keys: Sequence[str]) -> None:
        super().check(schema, keys)
        if clash := {*schema.names} - {*self.to_keep(schema.names)}:
            raise UsageError(
                f"The cube's coordinate {listing(clash)} is also an output. Rename it."
            )

    def stage(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Staging:
        tiles, edges = Counter[int](), self.cube.grid.edges

        def counted() -> Iterator[pa.RecordBatch]:
            for batch in batches:
                starts = batch.column(CELL.name).to_numpy().searchsorted(edges)
                tiles.update(
                    {int(t): int(starts[t + 1] - starts[t]) for t in np.diff(starts).nonzero()[0]}
                )
                yield batch

        rows = super().stage(schema, counted())
        return rows._replace(survey=lambda: rows.survey() | {"tiles": sorted(tiles.items())})

    def __getstate__(self) -> dict[str, Any]:
        # Tasks need only the cube's grid.
        return {"cube": Cube(self.cube.grid, {}, {}, {}, {}), "features": self.features}

    def assemble(self, writer: ShardWriter, parts: list[StagedShard], run: Mapper) -> StagedFiles:
        grid, surveys = self.cube.grid, [part.survey for part in parts]
        has_gaps = sum(part.rows for part in parts) < grid.edges[-1]
        columns = plan_columns(writer.schema, surveys, has_gaps)[len(self.added) :]
        widest = max(column.width or 1 for column in columns)
        if (needed := _COLUMN_COPIES * 8 * widest * int(np.prod(grid.tile))) > writer.task_bytes:
            cause = f"Writing a chunk of the map takes about {byte_size(needed)}"
            raise TaskMemoryError(cause, needed - writer.task_bytes, "Write fewer columns.")
        spans: list[list[StagedRows]] = [[] for _ in grid.edges[1:]]
        for part in parts:
            first = 0
            for tile, rows in part.survey["tiles"]:
                spans[tile].append((part.file, first, first + rows))
                first += rows
        staged = self._stage_frame(writer.run, columns)
        for written in run(partial(_write_tile, writer, columns, grid), list(enumerate(spans))):
            staged.update(written)
        return staged

    def _stage_frame(self, run: Location, columns: list[ZarrColumn]) -> StagedFiles:
        """Stage the metadata and the coordinates."""
        grid = self.cube.grid
        staged: dict[str, tuple[str, int]] = {}
        variables, of_arrays, of_group = self.cube.georeference(self.features)
        stored: dict[str, Any] = {}
        store = MemoryStore(stored)
        zarr.create_group(store, zarr_format=3, attributes=_as_json(of_group))
        for column in columns:
            axes = [*grid.dims, *([f"{column.array}_element"] if column.width else [])]
            named = {"name": column.array, "dimension_names": axes}
            attributes = _as_json(of_arrays) | column.attributes
            zarr_output.create(store, column, grid.shape, grid.tile, attributes=attributes, **named)
        for number, (name, variable) in enumerate(variables.items()):
            for key in _copy(stored, name, variable):
                file, data = f"coordinate-{number}-{len(staged)}", stored.pop(key).to_bytes()
                files.write_bytes(run / file, data)
                staged[key] = (file, len(data))
        return staged | zarr_output.stage_metadata(run, stored)


def _is_all_null(column: pa.Array) -> Array | bool:
    is_vector = pa.types.is_fixed_size_list(column.type)
    missing = is_missing(pc.list_flatten(column) if is_vector else column)
    return False if missing is None else np.asarray(missing.reshape(len(column), -1).all(axis=1))


def _copy(stored: dict[str, Any], name: str, variable: Variable) -> Iterator[str]:
    """Copy a coordinate into the store a chunk at a time, and yield each chunk's key."""
    chunks = tuple(min(size, 1 << 20 // max(len(variable.shape), 1)) for size in variable.shape)
    grid = Grid(variable.dims, variable.shape, tuple(max(size, 1) for size in chunks))
    attributes = _as_json(variable.attributes)
    if (fill := attributes.pop("_FillValue", None)) is not None:
        attributes |= fill_attribute(fill)
    dtype = variable.read(tuple(slice(0, 1) for _ in chunks)).dtype
    array = zarr.create_array(
        MemoryStore(stored),
        name=name,
        shape=grid.shape,
        chunks=grid.tile,
        dtype=str if dtype.kind in "OSTU" else dtype,
        attributes=attributes,
        dimension_names=grid.dims,
        config={"write_empty_chunks": True},
    )
    for tile in range(len(grid.edges) - 1):
        values = variable.read(grid.box(tile))
        array[grid.box(tile)] = values.astype(str) if dtype.kind in "OS" else values
        yield f"{name}/{array.metadata.encode_chunk_key(grid.place(tile))}"


def _as_json(attributes: Json) -> Json:
    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

    return dict(json.loads(json.dumps(attributes, default=plain)))


def _write_tile(
    writer: ShardWriter, columns: list[ZarrColumn], grid: Grid, item: tuple[int, list[StagedRows]]
) -> StagedFiles:
    """Write one chunk of every array, a column at a time. A cell that has no row is null."""
    (tile, spans), staged = item, {}
    require_open(writer.run, writer.output)
    shape = tuple(side.stop - side.start for side in grid.box(tile))
    cells = _read_column(writer, spans, CELL.name).to_numpy() - grid.edges[tile]
    for position, column in enumerate(columns):
        block = column.encode(_read_column(writer, spans, column.name))
        if len(block) < (count := int(np.prod(shape))):
            rows, block = block, np.full((count, *block.shape[1:]), column.fill, block.dtype)
            block[cells] = rows
        data = zarr_output.encode(column, block.reshape(shape + block.shape[1:]), shape, grid.tile)
        file = f"chunk-{position}-{tile}"
        files.write_bytes(writer.run / file, data)
        place = (*grid.place(tile), *([0] if column.width else []))
        staged["/".join([column.array, "c", *map(str, place)])] = (file, len(data))
    release_unused_memory(writer.task_bytes)
    return staged


def _read_column(writer: ShardWriter, spans: list[StagedRows], name: str) -> pa.Array:
    field = writer.schema.field(name)
    batches = (zarr_output.read_rows(writer.run, span, pa.schema([field])) for span in spans)
    arrays = [batch.column(0) for each in batches for batch in each]
    return pa.concat_arrays(arrays) if arrays else pa.nulls(0, field.type)
