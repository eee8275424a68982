"""One array of a Zarr group, and the stored objects (chunks, or shards of them) that hold it."""

import asyncio
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.sources.zarr.values import CFDecoding, UnreadableArray, decoding_of
from streamclf.stores.file_operations import describe
from streamclf.stores.locations import Location
from streamclf.stores.stamps import Status, fetch_ranges

MOST_OBJECTS = 10_000_000
_MEANING = (
    *("_FillValue", "missing_value", "scale_factor", "add_offset"),
    *("_Unsigned", "units", "calendar", "time_zone", "dtype"),
)
_PICKLE_CODEC = re.compile(r'"(id|name)": "(numcodecs\.)?pickle"')
_NO_CHUNK = 2**64 - 1  # in a shard's index
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class ZarrArray:
    """An array's metadata and decoding, and the layout of its stored objects."""

    name: str
    metadata: Any  # zarr's own, as it was when the job began
    decoding: CFDecoding
    dimension: str | None  # the name of the first axis
    recipe: str  # all that turns bytes into values, and nothing that an append changes

    @property
    def rows(self) -> int:
        return int(self.metadata.shape[0])

    @property
    def chunk_rows(self) -> int:
        return int(self.metadata.chunks[0])

    @property
    def object_shape(self) -> tuple[int, ...]:
        return tuple(self.metadata.shards or self.metadata.chunks)

    @property
    def grid(self) -> tuple[int, ...]:
        return _grid(self.metadata.shape, self.object_shape)

    def bands(self, start: int, stop: int) -> range:
        """The bands that hold these rows. A band is all the objects that cover the same rows."""
        height = self.object_shape[0]
        return range(start // height, -(-stop // height))

    def objects(self, band: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The key of each object in a band, and its place in the grid."""
        for place in product([band], *map(range, self.grid[1:])):
            yield self.key(place), place

    def key(self, place: tuple[int, ...]) -> str:
        return f"{self.name}/{self.metadata.encode_chunk_key(place)}"

    def band_stamp(self, band: int, statuses: Callable[[str], Status | None]) -> int:
        """A number that changes if any object of the band is rewritten, added or removed."""
        text = repr([statuses(key) for key, _ in self.objects(band)])
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())

    def stored_chunks(self, group: Location, sizes: Mapping[str, Status]) -> tuple[Array, int]:
        """How many chunks are stored at each place on the first axis, and how many should be.

        Zarr's `nchunks_initialized` counts every stored shard as full.
        """
        down, *across = _grid(self.metadata.shape, self.metadata.chunks)
        counts, step = np.zeros(down, np.int64), self.object_shape[0] // self.chunk_rows
        for key, place in (each for band in range(self.grid[0]) for each in self.objects(band)):
            if key in sizes and self.metadata.shards is None:
                counts[place[0]] += 1
            elif key in sizes:
                first = place[0] * step
                counts[first : first + step] += self._chunks_in(group, key, place, sizes[key][0])
        return counts, math.prod(across)

    def _chunks_in(self, group: Location, key: str, place: tuple[int, ...], size: int) -> Array:
        """The chunks that a shard's index lists within the array, by place on the first axis."""
        sharding, shape = self.metadata.codecs[0], self.object_shape
        inner = _grid(shape, self.metadata.chunks)
        length = 16 * math.prod(inner)
        checksums = _CHECKSUM_BYTES * (len(sharding.index_codecs) - 1)
        at_start = getattr(sharding.index_location, "value", sharding.index_location) == "start"
        start = 0 if at_start else size - length - checksums
        if size < length + checksums:
            raise DataError(f"{group / key} is cut short. Restore it, or write the array again.")
        (index,) = fetch_ranges(group, [(group / key).path], [start], [start + length])
        offsets = np.frombuffer(index, np.uint64)[::2].reshape(inner)
        left = [
            n - at * step for n, at, step in zip(self.metadata.shape, place, shape, strict=True)
        ]
        within = tuple(map(slice, _grid(tuple(left), self.metadata.chunks)))
        is_stored = offsets[within] != _NO_CHUNK
        return np.count_nonzero(is_stored.reshape(len(is_stored), -1), axis=1)


class _RemoteStore(WrapperStore[FsspecStore]):
    """A Zarr store that takes a denied chunk for absent if a listing lacks it, as S3 needs."""

    def __init__(self, group: Location) -> None:
        super().__init__(FsspecStore.from_mapper(group.fs.get_mapper(group.path), read_only=True))
        self._group = group

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            return await super().get(key, prototype, byte_range)
        except PermissionError:
            if await asyncio.to_thread(describe, self._group / key):
                raise
            return None


def open_store(group: Location) -> Any:
    return LocalStore(group.path, read_only=True) if group.is_local else _RemoteStore(group)


def dimension_names(document: dict[str, Any]) -> list[str | None]:
    named = (document.get("attributes") or {}).get("_ARRAY_DIMENSIONS")
    return list(named or document.get("dimension_names") or ())


def describe_array(name: str, document: dict[str, Any], store: Any, in_cube: bool) -> ZarrArray:
    """Describe an array from its JSON metadata and attributes, or raise `UnreadableArray`."""
    attributes = dict(document.get("attributes") or {})
    form = {key: value for key, value in document.items() if key != "attributes"}
    if _PICKLE_CODEC.search(json.dumps(form)):
        raise UnreadableArray("it is pickled, and unpickling can run any code")
    try:
        array = zarr.Array.from_dict(StorePath(store, name), {**form, "attributes": {}})
    except Exception as error:  # each codec and data type raises its own
        raise UnreadableArray(f"Zarr does not understand its metadata ({str(error)!r})") from error
    dimensions = dimension_names(document) or [None]
    if "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2:
        attributes.setdefault("_FillValue", array.fill_value)  # there xarray keeps it
    if not all(array.chunks):
        raise UnreadableArray(f"its chunks have the shape {array.chunks}")
    decoding = decoding_of(array.dtype, () if in_cube else array.shape, attributes)
    meaning = [str(attributes.get(key)) for key in _MEANING]
    recipe = repr((name, array.dtype.str, array.shape[1:], str(array.fill_value), meaning))
    described = ZarrArray(name, array.metadata, decoding, dimensions[0], recipe)
    if math.prod(described.grid) > MOST_OBJECTS:
        raise UnreadableArray(f"it has over {MOST_OBJECTS:,} chunk files; make them larger")
    return described


def _grid(shape: tuple[int, ...], cell: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-length // step) for length, step in zip(shape, cell, strict=True))
