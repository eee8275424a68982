"""One array of a Zarr group, and the stored objects (chunks, or shards of them) that hold it."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore, StorePath

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.sources.zarr.objects import Listed, read_ranges
from streamclf.sources.zarr.values import CFDecoding, UnreadableArray, decoding_of
from streamclf.stores.locations import MOST_REQUESTS, Location
from streamclf.stores.read_ahead import Read, joined
from streamclf.stores.stamps import Status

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

    def stored_chunks(self, group: Location, listed: Listed) -> tuple[Array, int]:
        """How many chunks are stored at each place on the first axis, and how many should be.

        Zarr's `nchunks_initialized` counts every stored shard as full.
        """
        down, *across = _grid(self.metadata.shape, self.metadata.chunks)
        counts, step = np.zeros(down, np.int64), self.object_shape[0] // self.chunk_rows
        objects = (each for band in range(self.grid[0]) for each in self.objects(band))
        stored = ((key, place) for key, place in objects if key in listed)
        while some := dict(islice(stored, MOST_REQUESTS)):
            if self.metadata.shards is None:
                np.add.at(counts, [place[0] for place in some.values()], 1)
                continue
            for place, index in zip(some.values(), self._indices(group, listed, some), strict=True):
                left = np.subtract(self.metadata.shape, np.multiply(place, self.object_shape))
                within = tuple(map(slice, _grid(tuple(left), self.metadata.chunks)))
                is_stored = index[..., 0][within] != _NO_CHUNK
                first = place[0] * step
                counts[first : first + step] += is_stored.reshape(len(is_stored), -1).sum(axis=1)
        return counts, math.prod(across)

    def reads(self, group: Location, listed: Listed, start: int, stop: int) -> dict[str, Read]:
        """What these rows need of each stored object: all of a chunk, or some chunks of a shard."""
        reads: dict[str, Read] = {}
        height, step = self.chunk_rows, self.object_shape[0] // self.chunk_rows
        for band in self.bands(start, stop):
            low, high = band * step * height, min((band + 1) * step * height, self.rows)
            # A chunk that holds other rows too is needed by the task before or after.
            is_shared = bool((start > low and start % height) or (stop < high and stop % height))
            keys = [key for key, _ in self.objects(band) if key in listed]
            first, last = max(0, start // height - band * step), -(-stop // height) - band * step
            if first == 0 and last >= step:
                reads |= {key: Read.whole(group / key, listed[key], is_shared) for key in keys}
                continue
            for key, index in zip(keys, self._indices(group, listed, keys), strict=True):
                size, chunks = listed[key][0], index[first:last].reshape(-1, 2).tolist()
                extents = [(at, at + length) for at, length in chunks if at + length <= size]
                extents.append(self._index_range(group / key, size))
                reads[key] = Read(group / key, listed[key], joined(extents), is_shared)
        return reads

    def _indices(self, group: Location, listed: Listed, keys: Iterable[str]) -> list[Array]:
        """For each shard, the offset and the length of each of its chunks."""
        inner = _grid(self.object_shape, self.metadata.chunks)
        ranges = [(key, *self._index_range(group / key, listed[key][0])) for key in keys]
        return [
            np.frombuffer(index, np.uint64, 2 * math.prod(inner)).reshape(*inner, 2)
            for index in read_ranges(group, listed, ranges)
        ]

    def _index_range(self, shard: Location, size: int) -> tuple[int, int]:
        sharding, chunks = self.metadata.codecs[0], _grid(self.object_shape, self.metadata.chunks)
        length = 16 * math.prod(chunks) + _CHECKSUM_BYTES * (len(sharding.index_codecs) - 1)
        if size < length:
            raise DataError(f"{shard} is cut short. Restore it, or write the array again.")
        at_start = getattr(sharding.index_location, "value", sharding.index_location) == "start"
        return (0, length) if at_start else (size - length, size)


def dimension_names(document: dict[str, Any]) -> list[str | None]:
    named = (document.get("attributes") or {}).get("_ARRAY_DIMENSIONS")
    return list(named or document.get("dimension_names") or ())


def describe_array(name: str, document: dict[str, Any], in_cube: bool) -> ZarrArray:
    """Describe an array from its JSON metadata and attributes, or raise `UnreadableArray`."""
    attributes = dict(document.get("attributes") or {})
    form = {key: value for key, value in document.items() if key != "attributes"}
    if _PICKLE_CODEC.search(json.dumps(form)):
        raise UnreadableArray("it is pickled, and unpickling can run any code")
    try:
        array = zarr.Array.from_dict(StorePath(MemoryStore(), name), {**form, "attributes": {}})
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
