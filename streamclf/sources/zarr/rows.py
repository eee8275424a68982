"""Decoding Zarr rows, holding one band of chunks, or one batch, of each array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamclf.expressions.conditions import Ranges
from streamclf.sources.contract import Request
from streamclf.sources.files.contract import Span
from streamclf.sources.files.shards import even_size
from streamclf.sources.schema import Path
from streamclf.sources.zarr.array import ZarrArray
from streamclf.sources.zarr.chunks import ChunkReader
from streamclf.stores import stamps


@dataclass(frozen=True)
class ZarrRowReader:
    paths: tuple[Path | None, ...]

    @property
    def names(self) -> list[str]:
        return [path[0] for path in self.paths if path]

    def read(self, span: Span, rows: int, request: Request) -> Iterator[pa.RecordBatch]:
        cursors = [_ArrayCursor(span, array, marks) for array, marks in span.row_stamps]
        names, row = self.names, span.start
        while row < span.stop:
            end = min(cursor.reach(row, rows) for cursor in cursors)
            count = even_size(end - row, rows)
            yield pa.RecordBatch.from_arrays([cursor.take(row, count) for cursor in cursors], names)
            row += count

    def ranges(self, spans: Sequence[Span]) -> list[Ranges | None]:
        return [None] * len(self.paths)


class _ArrayCursor:
    """The decoded rows of one array. Arrays are chunked differently, so each moves by itself."""

    def __init__(self, span: Span, array: ZarrArray, marks: dict[int, int]) -> None:
        self.span, self.array, self.marks = span, array, marks
        self.chunks = ChunkReader(span.location, array)
        self.start = self.stop = span.start
        self.values: Any = None

    def reach(self, row: int, wanted: int) -> int:
        """Hold `row` and what follows it up to the edge of a chunk, which is returned."""
        if row >= self.stop:
            height = self.array.chunk_rows
            edge = max((row + wanted) // height, row // height + 1) * height
            self.start, self.stop, self.values = row, min(edge, self.span.stop), None
            try:
                with self.chunks.naming_faults(self.start, self.stop):
                    self.values = self.array.decoding.apply(self.chunks.read(self.start, self.stop))
            finally:  # a chunk that is being rewritten may also look damaged
                self._check_unchanged()
        return self.stop

    def take(self, row: int, count: int) -> pa.Array:
        return self.values.slice(row - self.start, count)

    def _check_unchanged(self) -> None:
        group = self.span.location
        for band in self.array.bands(self.start, self.stop):
            if self.array.mark(band, lambda key: stamps.status(group / key)) != self.marks[band]:
                raise stamps.changed(group / self.array.name)
