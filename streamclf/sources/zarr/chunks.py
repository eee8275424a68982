"""Decodes the rows of Zarr arrays, holding one band of chunks, or one batch, of each array.

Chunks in the usual encodings are decoded here, in the task's own thread and with no copy.
Zarr's pipeline, which takes all others, took 1.1 (zstd), 1.8 (Blosc) and 2.8 (uncompressed) times
the CPU time for 5 MB chunks of floats.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
import pyarrow as pa
import zarr
from zarr.storage import LocalStore, StorePath

from streamclf.arrays import Array
from streamclf.errors import DataError, StreamclfError
from streamclf.expressions.conditions import Ranges
from streamclf.sources.contract import Request
from streamclf.sources.cubes import Box, places_in, shape_of
from streamclf.sources.files.contract import Span
from streamclf.sources.files.shards import batch_rows, even_size
from streamclf.sources.schema import Path
from streamclf.sources.zarr.array import ZarrArray
from streamclf.sources.zarr.objects import Listed, ListedStore
from streamclf.stores import stamps
from streamclf.stores.locations import Location, attempt
from streamclf.stores.read_ahead import Read, take

_Decompress = Callable[[Any, int], Any]  # from stored bytes, and the size that they should give
_DECOMPRESSORS: dict[tuple[str, ...], _Decompress] = {
    (): lambda data, size: data,
    ("zstd",): lambda data, size: pa.decompress(data, size, "zstd"),
    ("blosc",): lambda data, size: numcodecs.Blosc().decode(_whole_blosc(data)),
}


@dataclass(frozen=True)
class ZarrRowReader:
    """The `RowReader` of Zarr groups."""

    paths: tuple[Path | None, ...]

    @property
    def names(self) -> list[str]:
        return [path[0] for path in self.paths if path]

    def read(self, span: Span, rows: int, request: Request) -> Iterator[pa.RecordBatch]:
        cursors = [_ArrayCursor(span, rows, *each) for each in span.row_stamps]
        names, row = self.names, span.start
        while row < span.stop:
            end = min(cursor.reach(row) for cursor in cursors)
            count = even_size(end - row, rows)
            yield pa.RecordBatch.from_arrays([cursor.take(row, count) for cursor in cursors], names)
            row += count

    def reads(self, span: Span, request: Request) -> Iterator[Read]:
        """The chunks that `read` will take from a store, in the order of their first rows."""
        rows = batch_rows(span, request)
        steps = [
            (step, array, listed)
            for array, _, listed in span.row_stamps
            for step in _steps(array, span, rows)
        ]
        for step, array, listed in sorted(steps, key=lambda each: each[0][0]):
            yield from array.reads(span.location, listed, *step).values()

    def ranges(self, spans: Sequence[Span]) -> list[Ranges | None]:
        return [None] * len(self.paths)


def _steps(array: ZarrArray, span: Span, rows: int) -> Iterator[tuple[int, int]]:
    """The runs of rows that are decoded together: whole chunks, of at most `rows` if they fit."""
    start, height = span.start, array.chunk_rows
    while start < span.stop:
        stop = min(span.stop, max((start + rows) // height, start // height + 1) * height)
        yield start, stop
        start = stop


class _ArrayCursor:
    """The decoded rows of one array. Arrays are chunked differently, so each moves by itself."""

    def __init__(
        self, span: Span, rows: int, array: ZarrArray, band_stamps: dict[int, int], listed: Listed
    ) -> None:
        self.span, self.array, self.band_stamps = span, array, band_stamps
        self.chunks, self.steps = (
            ChunkReader(span.location, array, listed),
            _steps(array, span, rows),
        )
        self.start = self.stop = span.start
        self.values: Any = None

    def reach(self, row: int) -> int:
        """Decode from `row` to the end of a chunk, unless that is held, and return the end."""
        if row >= self.stop:
            step, self.values = next(self.steps), None
            self.start, self.stop = step
            try:
                with self.chunks.naming_faults((slice(*step),)), self.chunks.holding(*step):
                    self.values = self.array.decoding.apply(self.chunks.read(*step))
            finally:  # a chunk that is being rewritten may also look damaged
                self._check_unchanged()
        return self.stop

    def take(self, row: int, count: int) -> pa.Array:
        return self.values.slice(row - self.start, count)

    def _check_unchanged(self) -> None:
        group = self.span.location
        if not group.is_local:  # each request has checked its chunk
            return
        for band in self.array.bands(self.start, self.stop):
            now = self.array.band_stamp(band, lambda key: stamps.status(group / key))
            if now != self.band_stamps[band]:
                raise stamps.changed(group / self.array.name)


class ChunkReader:
    """Reads the stored values of one array, before any CF decoding.

    On a store it reads the `listed` objects, as they were when the job began.
    """

    def __init__(self, group: Location, array: ZarrArray, listed: Listed) -> None:
        self.group, self.array, self.listed = group, array, listed
        self.remote = ListedStore(group, listed)
        store = LocalStore(group.path, read_only=True) if group.is_local else self.remote
        path = StorePath(store, array.name)
        self.opened = zarr.Array(zarr.AsyncArray(array.metadata, path, config={"order": "C"}))
        self.dtype = self.opened.dtype
        self.decompress = decompressor(array.metadata)

    @contextmanager
    def holding(self, start: int, stop: int) -> Iterator[None]:
        """Make these rows' prefetched bytes available to Zarr within the `with` block."""
        if not self.group.is_local:
            for key, read in self.array.reads(self.group, self.listed, start, stop).items():
                with take(read) as parts:
                    self.remote.held[key] = parts
        try:
            yield
        finally:
            self.remote.held.clear()

    def read(self, start: int, stop: int, columns: tuple[slice, ...] = ()) -> Array:
        """Read the rows from `start` to `stop`. `columns` may narrow the other axes."""
        sizes = self.opened.shape[1:]
        rest = zip(columns or [slice(None)] * len(sizes), sizes, strict=True)
        return self.read_box((slice(start, stop), *(slice(*c.indices(n)[:2]) for c, n in rest)))

    def read_box(self, box: Box) -> Array:
        """Read a range of each axis. Every slice has its start and stop, within the array."""
        is_at_hand = self.group.is_local or self.remote.held  # else Zarr fetches many at once
        read = self._decode if self.decompress and box and is_at_hand else self.opened.__getitem__
        with self.naming_faults(box):
            return np.asarray(attempt(lambda: read(box), self.group / self.array.name, "read"))

    @contextmanager
    def naming_faults(self, box: Box) -> Iterator[None]:
        try:
            yield
        except (StreamclfError, MemoryError):
            raise
        except Exception as error:  # each codec raises its own
            rows = f"Rows {box[0].start:,} to {box[0].stop - 1:,}" if box else "The value"
            raise DataError(
                f"{rows} of {self.group / self.array.name} cannot be decoded: "
                f"{str(error)[:200]!r}. Restore it from its source, or write it again."
            ) from error

    def _decode(self, box: Box) -> Array:
        shape, cell = shape_of(box), self.array.object_shape
        places = list(places_in(box, cell))
        values = np.empty(shape, self.dtype)  # never touched if there is one chunk
        for place in places:
            corner = np.multiply(place, cell) - [side.start for side in box]
            chunk = self._chunk(self.array.key(place))
            part = chunk[tuple(map(slice, np.maximum(-corner, 0), shape - corner))]
            if len(places) == 1:
                return part
            values[tuple(map(slice, np.maximum(corner, 0), corner + cell))] = part
        return values

    def _chunk(self, key: str) -> Array:
        cell = self.array.object_shape
        if (stored := self._stored(key)) is None:
            fill = self.array.metadata.fill_value
            return np.full(cell, 0 if fill is None else fill, self.dtype)
        assert self.decompress
        try:
            data = self.decompress(stored, math.prod(cell) * self.dtype.itemsize)
        except OSError as error:  # Arrow's word for bad bytes, though the store is not at fault
            raise ValueError(error) from error
        return np.frombuffer(data, self.dtype).reshape(cell)

    def _stored(self, key: str) -> pa.Buffer | None:
        if self.group.is_local:
            with (
                suppress(FileNotFoundError),
                pa.OSFile(os.fsencode(f"{self.group.path}/{key}")) as file,
            ):
                return file.read_buffer()
        elif key in self.listed:
            return pa.py_buffer(self.remote.held[key][0][1])
        return None


def decompressor(metadata: Any) -> _Decompress | None:
    dtype = metadata.dtype.to_native_dtype()
    if dtype.kind not in "biuf" or not dtype.isnative:
        return None
    if metadata.zarr_format == 2:
        if metadata.filters or metadata.order != "C":
            return None
        return _DECOMPRESSORS.get((metadata.compressor.codec_id,) if metadata.compressor else ())
    first, *rest = (codec.to_dict() for codec in metadata.codecs)
    if first["name"] != "bytes" or first.get("configuration", {}).get("endian") == "big":
        return None
    return _DECOMPRESSORS.get(tuple(codec["name"] for codec in rest))


def _whole_blosc(data: pa.Buffer) -> pa.Buffer:
    """Refuse a truncated chunk, since Blosc trusts its header and would read past the end."""
    if len(data) < 16 or int.from_bytes(data[12:16].to_pybytes(), "little") > len(data):
        raise ValueError("a chunk is cut short")
    return data
