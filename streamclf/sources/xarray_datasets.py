"""The cells of an xarray Dataset as rows. Each tile is a shard, computed again in every pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError, UsageError, listing
from streamclf.sources.contract import AsFitted, Catalog, Column, Deferred, Request, Shard
from streamclf.sources.cubes import Box, Cube, Grid, Variable, row_dimensions
from streamclf.sources.memory import MemoryShard, to_array

_PLACE = "the Dataset"
_Axes = tuple[tuple[str, ...], tuple[str, ...]]  # a variable's dimensions, and its vector's


@dataclass
class DatasetCatalog(Catalog):
    """The catalog of an xarray Dataset. It has columns once it is `opened`."""

    dataset: Any = None
    _tiled: dict[str, Any] = field(default_factory=dict)  # Dask arrays, by name

    def opened(self, fitted: AsFitted) -> DatasetCatalog:
        data = self.dataset
        sizes = {str(name): dict(each.sizes) for name, each in data.variables.items()}
        dims = row_dimensions(_PLACE, sizes, fitted.rows_along, fitted.cube, fitted.label)
        variables = {
            str(name): _described(each, name in data.coords)
            for name, each in data.variables.items()
        }
        dims = dims or _table_dimension(data, fitted.label)
        cube = Cube.of(_PLACE, dims, variables, dict(data.attrs), fitted.cube)
        columns = {dim: Column(dim, pa.int64()) for dim in cube.bare_dims}
        for name, axes in cube.axes.items():
            columns[name] = _column(name, data.variables[name], axes)
        for name in cube.coordinates:
            columns[name] = replace(columns[name], is_index=True)
        return DatasetCatalog(columns, cubes=[cube], dataset=data)

    def shards(self, request: Request) -> Sequence[Shard]:
        from dask.task_spec import Task, TaskRef

        cube, needed = self.cubes[0], self.needed(request)
        grid, names = cube.grid, [column.name for column in needed if column.name in cube.axes]
        axes = {name: (cube.variables[name].dims, cube.axes[name]) for name in names}
        arrays = [self._in_tiles(name) for name in names]
        graph = {key: node for array in arrays for key, node in array.__dask_graph__().items()}
        make, shards = partial(_shard, request, needed, grid, axes), []
        for tile, rows in enumerate(np.diff(grid.edges).tolist()):
            place = dict(zip(grid.dims, grid.place(tile), strict=True))
            blocks = [
                TaskRef((array.name, *(place.get(dim, 0) for dim in axes[name][0])))
                for name, array in zip(names, arrays, strict=True)
            ]
            shards.append(Deferred(Task(None, make, tile, *blocks), graph, rows))
        return shards

    def _in_tiles(self, name: str) -> Any:
        if name not in self._tiled:
            grid, variable = self.cubes[0].grid, self.dataset.variables[name].to_base_variable()
            steps = dict(zip(grid.dims, grid.tile, strict=True))
            chunks = {dim: steps.get(dim, -1) for dim in variable.dims}
            self._tiled[name] = variable.chunk(chunks, name=False).data
        return self._tiled[name]


def _table_dimension(data: Any, label: str | None) -> tuple[str, ...]:
    """The label's one dimension, or else the only one that all the data variables have."""
    arrays = [data[label]] if label in data.variables else data.data_vars.values()
    own = [{dim for dim in each.dims if data.sizes[dim] > 1} for each in arrays if each.ndim]
    if not own or len(shared := set.intersection(*own)) != 1:
        raise UsageError(
            f"The Dataset has the dimensions {listing(data.sizes)}. Say which of them make a row: "
            "read(X, rows_along=['y', 'x'])."
        )
    return tuple(shared)


def _described(variable: Any, is_coordinate: bool) -> Variable:
    chunks = tuple(each[0] for each in variable.chunks) if variable.chunks else variable.shape
    attributes = {k: v for k, v in variable.encoding.items() if k in ("grid_mapping", "bounds")}
    attributes |= variable.attrs
    if is_coordinate and variable.dtype.kind in "mM":
        from xarray.conventions import encode_cf_variable

        variable = encode_cf_variable(variable.to_base_variable().compute())
        attributes |= variable.attrs

    def read(box: Box) -> Array:
        return np.asarray(variable[box].values)

    size = variable.dtype.itemsize
    return Variable(variable.dims, variable.shape, chunks, size, attributes, is_coordinate, read)


def _column(name: str, variable: Any, axes: Sequence[str]) -> Column:
    shape = [variable.sizes[dim] for dim in axes]
    try:
        if not variable.dtype.hasobject:
            return Column(name, to_array(np.zeros((1, *shape), variable.dtype), name).type)
        first = variable.isel({dim: slice(100) for dim in variable.dims}).values.ravel()
        kind = to_array(first, name).type
        return Column(name, pa.list_(kind, int(np.prod(shape))) if axes else kind)
    except DataError as error:  # it is raised only if the column is used
        return Column(name, pa.null(), str(error))


def _shard(
    request: Request,
    columns: tuple[Column, ...],
    grid: Grid,
    axes: Mapping[str, _Axes],
    tile: int,
    *blocks: Any,
) -> MemoryShard:
    rows = {dim: grid.positions(tile, dim) for dim in grid.dims[:1]}  # so that it has a length
    rows |= {c.name: grid.positions(tile, c.name) for c in columns if c.name not in axes}
    for (name, own), block in zip(axes.items(), blocks, strict=True):
        rows[name] = grid.rows_of(tile, np.asarray(block), *own)
    table = pa.table({name: to_array(values, name) for name, values in rows.items()})
    return MemoryShard(table, request, columns, int(grid.edges[tile]), place=_PLACE)
