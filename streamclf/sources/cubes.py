"""Arrays with named dimensions, read as a table in which a row is a cell of some of them.

Rows are numbered tile by tile, and in C order within a tile. A tile is as near to a stored chunk
as its size allows, so that a task decodes few chunks however wide the scene is.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from streamclf.arrays import Array, Json
from streamclf.errors import DataError, UsageError, listing
from streamclf.expressions.expression import parse_value

Box = tuple[slice, ...]
MOST_TILE_CELLS, _LEAST_TILE_CELLS, _MOST_TILE_BYTES = 1 << 20, 1 << 16, 24 << 20
MOST_BAND_NAMES = 1000  # of a longer axis, the order is not recorded
_GEOREFERENCE = re.compile(r"(?i)_?(crs|epsg|(geo)?transform|proj|spatial|zarr_conventions)")


class Variable(NamedTuple):
    """One array of a Zarr group or an xarray Dataset."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    value_bytes: int
    attributes: Json
    is_coordinate: bool
    read: Callable[[Box], Array]  # the values that `attributes` describe, before any decoding


@dataclass(frozen=True)
class Grid:
    """The cells that are rows, and the tiles that number them."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    tile: tuple[int, ...]

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of tiles along each dimension."""
        return tuple(-(-size // step) for size, step in zip(self.shape, self.tile, strict=True))

    @cached_property
    def edges(self) -> Array:
        """The first row of each tile, and then the number of rows."""
        cells = np.ones(1, np.int64)
        for size, step in zip(self.shape, self.tile, strict=True):
            cells = np.outer(cells, np.diff(np.r_[0:size:step, size])).ravel()
        return np.r_[0, cells.cumsum()]

    def __reduce__(self) -> Any:
        return Grid, (self.dims, self.shape, self.tile)  # without what is cached

    def place(self, tile: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(tile, self.counts)))

    def box(self, tile: int) -> Box:
        sides = zip(self.place(tile), self.tile, self.shape, strict=True)
        return tuple(slice(at * step, min((at + 1) * step, size)) for at, step, size in sides)

    def tiles(self, start: int, stop: int) -> range:
        """The tiles that hold these rows."""
        return range(self.edges.searchsorted(start, "right") - 1, self.edges.searchsorted(stop))

    def box_in(self, tile: int, dims: Sequence[str], shape: Sequence[int]) -> Box:
        """The part of an array that a tile needs: all of any further dimension."""
        own = dict(zip(self.dims, self.box(tile), strict=True))
        return tuple(own.get(dim, slice(0, size)) for dim, size in zip(dims, shape, strict=True))

    def rows_of(self, tile: int, block: Array, dims: Sequence[str], axes: Sequence[str]) -> Array:
        """A tile's block of an array, with a row for each cell and then the `axes` in order."""
        order = [*self.dims, *axes]
        block = block.transpose([dims.index(dim) for dim in order if dim in dims])
        block = np.expand_dims(block, [at for at, dim in enumerate(order) if dim not in dims])
        cells, rest = shape_of(self.box(tile)), block.shape[len(self.dims) :]
        return np.ascontiguousarray(np.broadcast_to(block, cells + rest)).reshape(-1, *rest)

    def positions(self, tile: int, dim: str) -> Array:
        """Each row's index along a dimension that has no coordinate."""
        side = self.box(tile)[self.dims.index(dim)]
        return self.rows_of(tile, np.arange(side.start, side.stop), [dim], ())

    def in_c_order(self, rows: Any) -> Any:
        import dask.array as da

        rest, blocks = rows.shape[1:], np.empty(self.counts + (1,) * (rows.ndim - 1), object)
        rows = rows.rechunk({0: tuple(np.diff(self.edges).tolist())})
        for tile in range(blocks.size):
            blocks.flat[tile] = rows.blocks[tile].reshape(shape_of(self.box(tile)) + rest)
        return da.block(blocks.tolist()).reshape(-1, *rest)


@dataclass(frozen=True)
class Cube:
    """How one input's variables are columns, and what a map of it must carry."""

    grid: Grid
    axes: Mapping[str, tuple[str, ...]]  # for each column, the dimensions that make its vector
    bands: Mapping[str, list[str]]  # the coordinates of those dimensions, as text
    variables: Mapping[str, Variable]
    attributes: Json

    @staticmethod
    def of(
        place: str,
        dims: Sequence[str],
        variables: Mapping[str, Variable],
        attributes: Json,
        fitted: Json | None,
    ) -> Cube:
        """`fitted` is a model's `to_json`, to whose order the vectors are held."""
        sizes = _sizes(place, variables, dims)
        known, axes = (fitted or {}).get("axes", {}), {}
        for name, variable in variables.items():
            further = tuple(dim for dim in variable.dims if dim not in dims)
            if len(further) < len(variable.dims):
                is_same = sorted(further) == sorted(known.get(name, ()))
                axes[name] = tuple(known.get(name, ())) if is_same else further
        bands = {
            dim: list(map(str, variables[dim].read((slice(0, sizes[dim]),)).tolist()))
            for dim in sorted({dim for each in axes.values() for dim in each} & variables.keys())
            if variables[dim].dims == (dim,) and sizes[dim] <= MOST_BAND_NAMES
        }
        for dim, old in (fitted or {}).get("bands", {}).items():
            if bands.get(dim, old) != old and sorted(bands[dim]) == sorted(old):
                raise DataError(
                    f"In {place}, {dim!r} has the order {listing(bands[dim])}, and the model knows "
                    f"{listing(old)}. Put it in the model's order, as with xarray's `sel`."
                )
        shape = tuple(sizes[dim] for dim in dims)
        tile = _tile(dims, shape, [variables[name] for name in axes])
        return Cube(Grid(tuple(dims), shape, tile), axes, bands, variables, attributes)

    def to_json(self, columns: Sequence[str]) -> Json:
        """What a model that reads these columns remembers."""
        axes = {name: list(self.axes[name]) for name in columns if self.axes.get(name)}
        used = {dim for each in axes.values() for dim in each}
        bands = {dim: names for dim, names in self.bands.items() if dim in used}
        return {"rows_along": list(self.grid.dims), "axes": axes, "bands": bands}

    @property
    def bare_dims(self) -> list[str]:
        """Those of the rows' dimensions that have no coordinate, and so give their index."""
        return [dim for dim in self.grid.dims if dim not in self.variables]

    @property
    def coordinates(self) -> list[str]:
        """The columns that are no features unless they are named."""
        bounds = {each.attributes.get("bounds") for each in self.variables.values()}
        own = (name for name in self.axes if self.variables[name].is_coordinate or name in bounds)
        return [*own, *self.bare_dims]

    def georeference(self, features: Sequence[str]) -> tuple[dict[str, Variable], Json, Json]:
        """The variables that place a map, and the attributes of its arrays and of its group."""
        of_arrays: Json = {}
        for name in reversed([name for name in features if name in self.variables]):
            of_arrays |= _placing(self.variables[name].attributes)
        names = [
            name
            for name, each in self.variables.items()
            if each.is_coordinate and {*each.dims} <= {*self.grid.dims}
        ]
        if others := [name for name in names if name not in self.grid.dims]:
            of_arrays["coordinates"] = " ".join(others)
        names += [str(self.variables[name].attributes.get("bounds")) for name in names]
        names += str(of_arrays.get("grid_mapping", "")).replace(":", " ").split()
        found = {name: self.variables[name] for name in names if name in self.variables}
        return found, of_arrays, _placing(self.attributes)


def row_dimensions(
    place: str,
    dims: Mapping[str, Mapping[str, int]],
    asked: Sequence[str],
    fitted: Json | None,
    label: str | None,
) -> tuple[str, ...]:
    """The dimensions that were asked for, else the model's, else those of a label that has several.

    `dims` has each variable's dimensions, with their sizes. The result is empty for a plain table.
    """
    present = dict.fromkeys(dim for each in dims.values() for dim in each)
    if unknown := [dim for dim in asked if dim not in present]:
        raise UsageError(
            f"--rows-along names {listing(unknown)}, and the dimensions of {place} are "
            f"{listing(present)}. Choose from those."
        )
    if asked or fitted:
        wanted = asked or (fitted or {})["rows_along"]
        return tuple(dim for dim in dict.fromkeys(wanted) if dim in present)
    names = [label] if label in dims else []
    if label and not names:
        with suppress(UsageError):  # it is reported when the label is bound
            names = [name for name in parse_value(label).columns if name in dims]
    own = {dim: size for name in names if name for dim, size in dims[name].items()}
    return tuple(own) if sum(size > 1 for size in own.values()) > 1 else ()


def in_c_order(cubes: Sequence[Cube], rows: Any) -> Any:
    """Reorder a Dask array that has an entry for each cell, as `Dataset.stack` orders cells."""
    grids = [cube.grid for cube in cubes]
    if all(grid.tile[1:] == grid.shape[1:] for grid in grids):
        return rows
    ends = np.cumsum([0] + [grid.edges[-1] for grid in grids]).tolist()
    if rows.shape[0] != ends[-1] or not isinstance(rows._meta, np.ndarray):
        raise UsageError(
            "A cube is read tile by tile, so these rows would be in no useful order. Use "
            "predict_to, with a .zarr output or with `keep` for the coordinates."
        )
    return np.concatenate(
        [grid.in_c_order(rows[a:b]) for grid, (a, b) in zip(grids, pairwise(ends), strict=True)]
    )


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def places_in(box: Box, cell: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """The place of each chunk of this shape that overlaps the box."""
    sides = zip(box, cell, strict=True)
    return product(*(range(side.start // step, -(-side.stop // step)) for side, step in sides))


def _placing(attributes: Json) -> Json:
    return {k: v for k, v in attributes.items() if k == "grid_mapping" or _GEOREFERENCE.match(k)}


def _sizes(place: str, variables: Mapping[str, Variable], dims: Sequence[str]) -> dict[str, int]:
    sizes: dict[str, tuple[int, str]] = {}
    for name, variable in variables.items():
        for dim, size in zip(variable.dims, variable.shape, strict=True):
            known, other = sizes.setdefault(dim, (size, name))
            if size != known and (dim in dims or dim in variables):
                raise DataError(
                    f"In {place}, the dimension {dim!r} is {size:,} long in {name!r} and {known:,} "
                    f"in {other!r}. Put the arrays on one grid, and name their dimensions, as "
                    "xarray does. Without names, the last two are taken for y and x."
                )
    return {dim: size for dim, (size, _) in sizes.items()}


def _tile(dims: Sequence[str], shape: Sequence[int], columns: list[Variable]) -> tuple[int, ...]:
    """The chunk of the largest array, joined or halved until it has a workable size."""

    def cell_bytes(each: Variable) -> int:
        sizes = zip(each.dims, each.shape, strict=True)
        return each.value_bytes * math.prod(size for dim, size in sizes if dim not in dims)

    largest = max(columns, key=lambda each: each.value_bytes * math.prod(each.shape))
    chunks = dict(zip(largest.dims, largest.chunks, strict=True))
    tile = [max(1, min(chunks.get(dim, 1), size)) for dim, size in zip(dims, shape, strict=True)]
    most = max(1, min(MOST_TILE_CELLS, _MOST_TILE_BYTES // sum(map(cell_bytes, columns))))
    for axis in reversed(range(len(tile))):
        while tile[axis] < shape[axis] and 2 * math.prod(tile) <= min(_LEAST_TILE_CELLS, most):
            tile[axis] = min(2 * tile[axis], shape[axis])
    for axis in range(len(tile)):
        while tile[axis] > 1 and math.prod(tile) > most:
            tile[axis] = -(-tile[axis] // 2)
    return tuple(tile)
