"""Stored values from a Zarr array.

The usual encodings are decoded here, in the task's own thread and with no copy, at about twice
the speed of Zarr's pipeline. That pipeline takes all the others.
"""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numcodecs
import numpy as np
import pyarrow as pa
import zarr
from zarr.storage import StorePath

from streamclf.arrays import Array
from streamclf.errors import DataError, StreamclfError
from streamclf.sources.zarr.array import StoredArray, open_store
from streamclf.stores.locations import Location, attempt

_Decompress = Callable[[Any, int], Any]  # from stored bytes, and the size that they should give
_DECOMPRESSORS: dict[tuple[str, ...], _Decompress] = {
    (): lambda data, size: data,
    ("zstd",): lambda data, size: pa.decompress(data, size, "zstd"),
    ("blosc",): lambda data, size: numcodecs.Blosc().decode(_whole_blosc(data)),
}


class ChunkReader:
    def __init__(self, group: Location, array: StoredArray) -> None:
        self.group, self.array = group, array
        path = StorePath(open_store(group), array.name)
        self.opened = zarr.Array(zarr.AsyncArray(array.metadata, path, config={"order": "C"}))
        self.dtype = self.opened.dtype
        plain = group.is_local and self.dtype.kind in "biuf" and self.dtype.isnative
        self.decompress = _decompressor(array.metadata) if plain else None

    def read(self, start: int, stop: int, columns: tuple[slice, ...] = ()) -> Array:
        """These rows; `columns` may narrow the further axes."""
        action: Callable[[], Any]
        if self.decompress and self._within_one_chunk(columns):
            action = partial(self._decode, start, stop)
        else:
            action = partial(self.opened.__getitem__, (slice(start, stop), *columns))
        try:
            return np.asarray(attempt(action, self.group / self.array.name, "read"))
        except (StreamclfError, MemoryError):
            raise
        except Exception as error:  # each codec raises its own
            raise self.damaged(start, stop, error) from error

    def damaged(self, start: int, stop: int, error: Exception) -> DataError:
        return DataError(
            f"Rows {start:,} to {stop - 1:,} of {self.group / self.array.name} cannot be decoded: "
            f"{str(error)[:200]!r}. Restore the array from its source, or write it again."
        )

    def _within_one_chunk(self, columns: tuple[slice, ...]) -> bool:
        return not columns or self.array.object_shape[1:] == self.array.metadata.shape[1:]

    def _decode(self, start: int, stop: int) -> Array:
        shape, cell = (stop - start, *self.array.metadata.shape[1:]), self.array.object_shape
        objects = [
            each for band in self.array.bands(start, stop) for each in self.array.objects(band)
        ]
        corner = (start, *[0] * len(shape[1:]))
        values = np.empty(shape, self.dtype)  # never touched if there is one chunk
        for key, place in objects:
            offsets = [
                at * step - first for at, step, first in zip(place, cell, corner, strict=True)
            ]
            inside = (
                slice(max(0, -offset), n - offset) for offset, n in zip(offsets, shape, strict=True)
            )
            part = self._chunk(key)[tuple(inside)]
            if len(objects) == 1:
                return part
            into = (
                slice(max(0, offset), offset + step)
                for offset, step in zip(offsets, cell, strict=True)
            )
            values[tuple(into)] = part
        return values

    def _chunk(self, key: str) -> Array:
        cell = self.array.object_shape
        try:
            with pa.OSFile(os.fsencode(f"{self.group.path}/{key}")) as file:
                stored = file.read_buffer()
        except FileNotFoundError:
            fill = self.array.metadata.fill_value
            return np.full(cell, 0 if fill is None else fill, self.dtype)
        assert self.decompress
        try:
            data = self.decompress(stored, math.prod(cell) * self.dtype.itemsize)
        except OSError as error:  # Arrow's word for bad bytes, though the store is not at fault
            raise ValueError(error) from error
        return np.frombuffer(data, self.dtype).reshape(cell)


def _decompressor(metadata: Any) -> _Decompress | None:
    if metadata.zarr_format == 2:
        if metadata.filters or metadata.order != "C":
            return None
        return _DECOMPRESSORS.get((metadata.compressor.codec_id,) if metadata.compressor else ())
    first, *rest = (codec.to_dict() for codec in metadata.codecs)
    if first["name"] != "bytes" or first.get("configuration", {}).get("endian") == "big":
        return None
    return _DECOMPRESSORS.get(tuple(codec["name"] for codec in rest))


def _whole_blosc(data: pa.Buffer) -> pa.Buffer:
    """Blosc trusts the length in its header, and would read past the end of a cut chunk."""
    if len(data) < 16 or int.from_bytes(data[12:16].to_pybytes(), "little") > len(data):
        raise ValueError("a chunk is cut short")
    return data
