"""Cutting inputs into shards, and turning what a format reads into batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.blocks.numbers import ARROW_TYPES
from streamclf.errors import DataError
from streamclf.features.values import value_type
from streamclf.sources.contract import Batch, Column, Request, RowOrigin
from streamclf.sources.files import hive
from streamclf.sources.files.contract import Span
from streamclf.sources.schema import CAST_FAULTS, extract, is_text, working_form
from streamclf.sources.sizes import COLUMN_BYTES, is_uneven, release_unused_memory, slices_within
from streamclf.stores.read_ahead import Read, share_of

MOST_FILES_A_SHARD = 256  # opening a file costs time however small it is
LEAST_ROW_BYTES = 8  # a row costs time too, however few columns are wanted


class RowRange(NamedTuple):
    """Consecutive rows of one input, such as a row group."""

    number: int
    start: int
    stop: int
    row_bytes: float


def cut(ranges: Iterable[RowRange], request: Request) -> Iterator[list[RowRange]]:
    """Gather ranges into shards, joining those that are neighbours in one input."""
    most_rows = request.shard_rows or math.inf
    shard: list[RowRange] = []
    rows, size = 0, 0.0
    for each in _split(ranges, request.shard_rows):
        count = each.stop - each.start
        weight = count * max(each.row_bytes, LEAST_ROW_BYTES)
        full = size + weight > request.shard_bytes or rows + count > most_rows
        if shard and (full or len(shard) >= MOST_FILES_A_SHARD):
            yield shard
            shard, rows, size = [], 0, 0.0
        if shard and (shard[-1].number, shard[-1].stop) == (each.number, each.start):
            shard[-1] = shard[-1]._replace(stop=each.stop)
        else:
            shard.append(each)
        rows, size = rows + count, size + weight
    if shard:
        yield shard


def batch_rows(span: Span, request: Request) -> int:
    """The most rows of a span that are read at a time."""
    return max(1, min(request.batch_rows, int(request.batch_bytes / max(span.row_bytes, 1))))


def even_size(total: int, most: int) -> int:
    """The size of the fewest equal parts that are each at most `most`."""
    return -(-total // -(-total // most))


def _split(ranges: Iterable[RowRange], most_rows: int | None) -> Iterator[RowRange]:
    for each in ranges:
        if most_rows is None or each.stop - each.start <= most_rows:
            yield each
            continue
        step = even_size(each.stop - each.start, most_rows)
        for start in range(each.start, each.stop, step):
            yield each._replace(start=start, stop=min(start + step, each.stop))


class _DecodedRows(NamedTuple):
    span: Span
    first_row: int
    table: pa.RecordBatch  # as the input has it


@dataclass(frozen=True)
class FileShard:
    """A `Shard` of spans of files. It joins small pieces and casts them to the catalog's types."""

    spans: tuple[Span, ...]
    columns: tuple[Column, ...]  # from `Catalog.needed`
    request: Request

    @property
    def rows(self) -> int | None:
        if any(span.file.deletions for span in self.spans):
            return None
        return sum(span.stop - span.start for span in self.spans)

    @property
    def read_ahead_bytes(self) -> int:
        is_local = all(span.location.is_local for span in self.spans)
        return 0 if is_local else share_of(self.request.memory)

    def reads(self) -> Iterator[Read]:
        """What the shard will take from stores, for those of its readers that can tell."""
        for span in self.spans:
            reads = getattr(span.reader, "reads", None)
            if reads and any(span.reader.paths) and not span.location.is_local:
                yield from reads(span, self.request)

    def batches(self) -> Iterator[Batch]:
        deleted = lru_cache(1)(methodcaller("positions"))
        for pieces in self._gathered():
            batch = self._batch(pieces)
            if any(piece.span.file.deletions for piece in pieces):
                batch = batch.filter(np.concatenate([_alive(each, deleted) for each in pieces]))
            batch = self.request.batch(batch, self.columns)
            pieces.clear()  # so that the next batch can use their memory
            if len(batch):
                yield batch
            if self._is_uneven:
                release_unused_memory(self.request.memory)
        release_unused_memory(self.request.memory)

    def _gathered(self) -> Iterator[list[_DecodedRows]]:
        """Yield the decoded pieces of each batch: a large one alone, or several small ones."""
        pieces: list[_DecodedRows] = []
        fill = 0.0
        for span in self.spans:
            most, row = batch_rows(span, self.request), span.start
            for table, size in self._measured(self._read(span, most)):
                size += COLUMN_BYTES * table.num_columns
                share = max(table.num_rows / most, size / self.request.text_bytes)
                if pieces and fill + share > 1:
                    yield pieces
                    pieces, fill = [], 0.0
                pieces.append(_DecodedRows(span, row, table))
                row, fill = row + table.num_rows, fill + share
                if share >= 0.5:
                    yield pieces
                    pieces, fill = [], 0.0
            if row != span.stop:
                raise DataError(
                    f"{span.file.path} is damaged: it should have rows up to {span.stop:,}, and "
                    f"they end at {row:,}. Write it again."
                )
        if pieces:
            yield pieces

    def _measured(self, tables: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, int]]:
        for table in tables:
            yield from (
                slices_within(table, self.request.text_bytes) if self._is_uneven else [(table, 0)]
            )

    @cached_property
    def _is_uneven(self) -> bool:
        return any(is_uneven(column.type) for column in self.columns)

    def _read(self, span: Span, most: int) -> Iterable[pa.RecordBatch]:
        if any(span.reader.paths):
            return span.reader.read(span, most, self.request)
        return (_blank(min(most, span.stop - row)) for row in range(span.start, span.stop, most))

    def _batch(self, pieces: Sequence[_DecodedRows]) -> Batch:
        runs = tuple(
            RowOrigin(span.number, span.file.path, span.salt, first_row, table.num_rows)
            for span, first_row, table in pieces
        )
        if not self.columns:
            table = _blank(sum(run.rows for run in runs))
        elif len(pieces) == 1 and self._is_as_wanted(pieces[0]):
            table = pieces[0].table
        else:
            alike = groupby(pieces, key=lambda piece: id(piece.span.reader))
            parts = [part for _, group in alike for part in self._conform(list(group))]
            arrays = parts[0] if len(parts) == 1 else list(map(_join, zip(*parts, strict=True)))
            table = pa.RecordBatch.from_arrays(arrays, [column.name for column in self.columns])
        return Batch(table, runs)

    def _is_as_wanted(self, piece: _DecodedRows) -> bool:
        """Whether a piece has exactly the wanted columns, as plain numbers that need no cast."""
        paths, schema = self._as_plain_numbers
        return bool(schema and piece.span.reader.paths == paths and piece.table.schema == schema)

    @cached_property
    def _as_plain_numbers(self) -> tuple[tuple[tuple[str], ...], pa.Schema | None]:
        fields = [(column.name, column.stored_type) for column in self.columns]
        are_plain = all(kind.id in ARROW_TYPES for _, kind in fields)
        return tuple((name,) for name, _ in fields), pa.schema(fields) if are_plain else None

    def _conform(self, pieces: Sequence[_DecodedRows]) -> list[list[pa.Array]]:
        """Cast the pieces from one reader. They are joined first, as each cast has a fixed cost."""
        if len(pieces) > 1:
            try:
                return [self._arrays(pieces, pa.concat_batches([each.table for each in pieces]))]
            except (*CAST_FAULTS, DataError):
                pass  # they differ in encoding, or one is at fault and must be named
        return [self._arrays([piece], piece.table) for piece in pieces]

    def _arrays(self, pieces: Sequence[_DecodedRows], table: pa.RecordBatch) -> list[pa.Array]:
        arrays = []
        for column, path in zip(self.columns, pieces[0].span.reader.paths, strict=True):
            if path is None:
                texts = [piece.span.keys[column.name] for piece in pieces]
                rows = [piece.table.num_rows for piece in pieces]
                arrays.append(hive.key_column(texts, rows, column.type))
                continue
            array = extract(table, path)
            _check_text(array, column.name, pieces[0].span)
            try:
                arrays.append(working_form(array, column.stored_type))
            except CAST_FAULTS as error:
                raise DataError(
                    f"Column {column.name!r} holds {array.type} in {pieces[0].span.file.path}, "
                    f"and the other files need {column.type}, which cannot hold its values "
                    f"exactly ({error}). Rewrite the files with one type for it."
                ) from error
        return arrays


def _alive(piece: _DecodedRows, deleted: Callable[..., Any]) -> Array:
    """A mask of the rows in a piece that its table has not deleted."""
    alive, first = np.ones(piece.table.num_rows, bool), piece.first_row
    if deletions := piece.span.file.deletions:
        rows = deleted(deletions)
        within = rows & type(rows)(range(first, first + len(alive)))
        alive[np.array(within.to_array(), np.int64) - first] = False
    return alive


def _check_text(array: pa.Array, name: str, span: Span) -> None:
    """Refuse text that is not UTF-8, which Arrow does not check when it reads Parquet."""
    values = array.dictionary if pa.types.is_dictionary(array.type) else array
    if not is_text(values.type):
        return
    try:
        values.validate(full=True)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Column {name!r} of {span.file.path} holds text that is not UTF-8. Write it again "
            "in UTF-8 or as binary, or do without the column (--exclude)."
        ) from error


def _blank(rows: int) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])


def _join(arrays: Sequence[pa.Array]) -> pa.Array:
    if any(array.type != arrays[0].type for array in arrays):
        arrays = [array.cast(value_type(array.type)) for array in arrays]
    return pa.concat_arrays(arrays)
