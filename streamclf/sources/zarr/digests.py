"""Digests of a Zarr group's content. A copy keeps them, and none reads more than a set amount."""

import hashlib
import math
import os
from collections.abc import Sequence

from streamclf.arrays import Array
from streamclf.sources.zarr.array import ZarrArray
from streamclf.sources.zarr.chunks import ChunkReader
from streamclf.sources.zarr.objects import Listed, read_ranges
from streamclf.stores import stamps
from streamclf.stores.locations import Location, attempt
from streamclf.stores.stamps import Status

_FINGERPRINT_BYTES = 1 << 20
_RANGE_BYTES = 32 << 20
_MOST_SAMPLED_OBJECTS = 512
_SALT_ARRAYS = 4
_SALT_CHUNK_BYTES = 64 << 20
_STEP_BYTES = 8 << 20


def list_objects(group: Location) -> dict[str, Status]:
    """The status of every file in a group, by its key."""

    def scan() -> dict[str, Status]:
        if not group.is_local:
            return stamps.statuses_under(group)
        walked = os.walk(group.path, onerror=_raise, followlinks=True)
        paths = (f"{folder}/{name}" for folder, _, names in walked for name in names)
        return {path: stamps.local_status(os.stat(path)) for path in paths}

    return {
        path[len(group.path) + 1 :]: each for path, each in attempt(scan, group, "list").items()
    }


def fingerprint(group: Location, arrays: Sequence[ZarrArray], listed: Listed) -> str:
    keys = [key for array in arrays for key in _keys(array, array.grid[0])]
    digest = hashlib.sha256(repr([(array.recipe, array.rows) for array in arrays]).encode())
    digest.update(_sample(group, keys, listed, _FINGERPRINT_BYTES))
    return digest.hexdigest()[:32]


def range_digest(group: Location, arrays: Sequence[ZarrArray], listed: Listed, rows: int) -> str:
    """A digest of the first `rows`: whole objects as they are stored, and the rest by value.

    An append rewrites the object in which the old rows end, but not those rows' values.
    """
    digest = hashlib.sha256(repr([(each.recipe, min(rows, each.rows)) for each in arrays]).encode())
    keys: list[str] = []
    for array in arrays:
        stop = min(rows, array.rows)
        whole = stop // array.object_shape[0]
        keys += _keys(array, whole)
        chunks = max(1, _STEP_BYTES // (array.decoding.row_bytes * array.chunk_rows))
        step, reader = chunks * array.chunk_rows, ChunkReader(group, array, listed)
        for start in range(whole * array.object_shape[0], stop, step):
            digest.update(_as_bytes(reader.read(start, min(start + step, stop))))
    digest.update(_sample(group, keys, listed, _RANGE_BYTES))
    return digest.hexdigest()[:32]


def salt(group: Location, arrays: Sequence[ZarrArray], listed: Listed) -> int:
    """A hash of the widest arrays' first row, which tells groups apart and survives appends."""
    digest = hashlib.sha256()
    cheap = [
        array
        for array in arrays
        if array.rows
        and math.prod(array.metadata.chunks) * array.decoding.value_bytes <= _SALT_CHUNK_BYTES
    ]
    for array in sorted(cheap, key=lambda each: -each.decoding.row_bytes)[:_SALT_ARRAYS]:
        first_chunk = tuple(map(slice, array.metadata.chunks[1:]))
        digest.update(_as_bytes(ChunkReader(group, array, listed).read(0, 1, first_chunk)))
    return int.from_bytes(digest.digest()[:8])


def _keys(array: ZarrArray, bands: int) -> list[str]:
    return [key for band in range(bands) for key, _ in array.objects(band)]


def _sample(group: Location, keys: Sequence[str], listed: Listed, budget: int) -> bytes:
    """Hash every object's size and bytes; past `budget`, only the ends of evenly spaced objects."""
    sizes = {key: listed[key][0] for key in keys if key in listed and listed[key][0]}
    digest = hashlib.sha256(repr(sizes).encode())
    chosen = list(sizes)
    ranges = [(key, 0, sizes[key]) for key in chosen]
    if sum(sizes.values()) > budget:
        count = min(len(chosen), _MOST_SAMPLED_OBJECTS, budget >> 15)
        spread = [chosen[place * (len(chosen) - 1) // max(1, count - 1)] for place in range(count)]
        end = budget // (2 * count)
        ranges = [(key, 0, min(end, sizes[key])) for key in spread]
        ranges += [(key, max(0, sizes[key] - end), sizes[key]) for key in spread]
    for part in read_ranges(group, listed, ranges):
        digest.update(part)
    return digest.digest()


def _as_bytes(values: Array) -> bytes:
    return repr(values.tolist()).encode() if values.dtype.kind in "OT" else values.tobytes()


def _raise(error: OSError) -> None:
    raise error
