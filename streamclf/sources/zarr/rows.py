"""Decoding Zarr rows, holding one band of chunks, or one batch, of each array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from streamclf.expressions.conditions import Ranges
from streamclf.sources.contract import Request
from streamclf.sources.files.contract import Span
from streamclf.sources.files.shards import even_size
from streamclf.sources.schema import Path
from streamclf.sources.zarr.array import StoredArray
from streamclf.sources.zarr.chunks import ChunkReader
from streamclf.stores import stamps


class Sealed(NamedTuple):
    array: StoredArray
    marks: dict[int, int]  # of the bands that a span covers


@dataclass(frozen=True)
class ZarrRows:
    paths: tuple[Path | None, ...]

    @property
    def names(self) -> list[str]:
        return [path[0] for path in self.paths if path]

    def read(self, span: Span, rows: int, request: Request) -> Iterator[pa.RecordBatch]:
        cursors = [_Cursor(sealed, span) for sealed in span.seal]
        names, row = self.names, span.start
        while row < span.stop:
            end = min(cursor.reach(row, rows) for cursor in cursors)
            count = even_size(end - row, rows)
            yield pa.RecordBatch.from_arrays([cursor.take(row, count) for cursor in cursors], names)
            row += count

    def ranges(self, spans: Sequence[Span]) -> list[Ranges | None]:
        return [None] * len(self.paths)


class _Cursor:
    """The decoded rows of one array. Arrays are chunked differently, so each moves by itself."""

    def __init__(self, sealed: Sealed, span: Span) -> None:
        self.array, self.marks = sealed
        self.chunks = ChunkReader(span.location, self.array)
        self.span = span
        self.start = self.stop = span.start
        self.values: Any = None

    def reach(self, row: int, wanted: int) -> int:
        """Hold `row` and what follows it up to the edge of a chunk, which is returned."""
        if row >= self.stop:
            height = self.array.chunk_rows
            edge = max((row + wanted) // height, row // height + 1) * height
            self.start, self.stop, self.values = row, min(edge, self.span.stop), None
            try:
                self.values = self._decode()
            finally:  # a chunk that is being rewritten may also look damaged
                self._check_unchanged()
        return self.stop

    def take(self, row: int, count: int) -> pa.Array:
        return self.values.slice(row - self.start, count)

    def _decode(self) -> pa.Array:
        stored = self.chunks.read(self.start, self.stop)
        try:
            return self.array.decoding.apply(stored)
        except (ValueError, OverflowError, pa.ArrowException) as error:
            raise self.chunks.damaged(self.start, self.stop, error) from error

    def _check_unchanged(self) -> None:
        group = self.span.location
        for band in self.array.bands(self.start, self.stop):
            if self.array.mark(band, lambda key: stamps.status(group / key)) != self.marks[band]:
                raise stamps.changed(group / self.array.name)
