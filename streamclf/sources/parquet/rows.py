"""Decoding Parquet rows, holding no more than a batch and a page of each column."""

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.errors import DataError, TaskMemoryError, byte_size
from streamclf.expressions.conditions import Ranges
from streamclf.sources.contract import Request
from streamclf.sources.files.contract import Span
from streamclf.sources.files.shards import even_size
from streamclf.sources.parquet import opening, pages, statistics, wide_integers
from streamclf.sources.schema import Path, is_bytes, is_text
from streamclf.stores.locations import attempt
from streamclf.stores.read_ahead import Read, joined, share_of, take

_SMALL_LOCAL, _SMALL_REMOTE = 1 << 20, 2 << 20  # files that are read in one go
_LEAST_ROWS_FOR_A_DICTIONARY = 2048
_CODE_BYTES = 4
_READING_SHARE = 0.75  # of a task; the rest is its batch's
_STRIPE_SHARE = 0.3  # of a task, for the rows that are kept of a row group decoded by column
_MOST_STRIPES = 8
SMALLER_FOOTER = "Rewrite it as several files, or with its numbers in one column of lists."


class LeafColumn(NamedTuple):
    """A physical column of a Parquet file. A struct has one for each of its leaves."""

    number: int
    path: Path  # as far as the first list
    type: pa.DataType
    in_list: bool
    is_whole: bool  # it is all of a top-level column, and of no extension type

    @property
    def value_bytes(self) -> int:
        """The decoded size of one value; 0 if it is not fixed."""
        if is_text(self.type) or is_bytes(self.type):
            return 0
        return 1 if pa.types.is_null(self.type) else max(1, self.type.bit_width // 8)

    @property
    def varies(self) -> bool:
        return self.in_list or not self.value_bytes


def open_reader(source: Any, **options: Any) -> pq.ParquetReader:
    """Open a Parquet reader, also for a file that declares 128-bit integers."""
    try:
        return _open_reader(source, **options)
    except pa.ArrowNotImplementedError:
        source.seek(-8, os.SEEK_END)
        source.seek(-8 - int.from_bytes(source.read(4), "little"), os.SEEK_END)
        footer = pa.BufferReader(wide_integers.narrowed(source.read())[0])
        return _open_reader(source, **options | {"metadata": _open_reader(footer).metadata})


def _open_reader(source: Any, **options: Any) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(
        source,
        pre_buffer=False,  # or it would hold whole row groups
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds wrap round outside the years 1678 to 2261
        **options,
    )
    return reader


def is_repetitive(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether text is best read as a dictionary.

    Text that is stored plain would be hashed, into a dictionary that grows with the row group.
    Plain text takes at least 4 bytes a value, so a chunk that takes less is mostly codes.
    """
    values, size = chunk.num_values, chunk.total_uncompressed_size
    if not chunk.has_dictionary_page or values < _LEAST_ROWS_FOR_A_DICTIONARY:
        return False
    if any(name.startswith("DELTA") for name in chunk.encodings):  # Arrow cannot read them so
        return False
    dictionary = chunk.data_page_offset - chunk.dictionary_page_offset
    share_of_codes = 1 - dictionary / max(1, chunk.total_compressed_size)
    return bool(size * share_of_codes < _CODE_BYTES * values)


@dataclass(frozen=True)
class ParquetRowReader:
    """The `RowReader` of Parquet. It chooses how to decode each row group within memory."""

    paths: tuple[Path | None, ...]
    leaves: tuple[LeafColumn, ...]
    fixed_bytes: int
    width_indices: tuple[int, ...]  # the places of the other leaves in `ParquetInput.widths`

    @cached_property
    def _numbers(self) -> list[int]:
        return [leaf.number for leaf in self.leaves]

    @cached_property
    def _texts(self) -> list[int]:
        return [leaf.number for leaf in self.leaves if leaf.is_whole and not leaf.value_bytes]

    @cached_property
    def _varying(self) -> list[LeafColumn]:
        return [leaf for leaf in self.leaves if leaf.varies]

    @cached_property
    def _by_column(self) -> list[list[int]]:
        columns = groupby(self.leaves, lambda leaf: leaf.path[0])
        return [[leaf.number for leaf in leaves] for _, leaves in columns]

    def read(self, span: Span, rows: int, request: Request) -> Iterator[pa.RecordBatch]:
        location, file = span.location, span.file
        status = file.size, file.stamp
        with opening.naming_faults(location, file), ExitStack() as stack:
            if whole := _whole_read(span):
                source = pa.BufferReader(stack.enter_context(take(whole))[0][1])
            elif not location.is_local:  # each request checks that the file is unchanged
                source = opening.RemoteFile(location, status)
            elif file.size <= _SMALL_LOCAL:
                source = pa.BufferReader(opening.read_tail(location, status, file.size))
            else:
                source = stack.enter_context(_open_local(span))
            yield from self._decode(source, span, rows, request)
            if location.is_local:
                opening.check_unchanged(location, file)

    def reads(self, span: Span, request: Request) -> list[Read]:
        """What `read` will take from a store, in order."""
        if whole := _whole_read(span):
            return [whole]
        with opening.naming_faults(span.location, span.file):
            groups = _groups_within(_metadata(span), span)
            reads = [self._read_of(group, span) for _, group, _, _ in groups]
        return [read for read in reads if read.size <= share_of(request.memory)]

    def ranges(self, spans: Sequence[Span]) -> list[Ranges | None]:
        plain = {leaf.path: leaf for leaf in self.leaves if not leaf.in_list}
        columns = {
            path: statistics.ColumnStatistics(plain[path].number, plain[path].type)
            for path in self.paths
            if path in plain
        }
        for span in spans:
            with opening.naming_faults(span.location):
                metadata = _metadata(span)
                for column in columns.values():
                    column.add(metadata)
        return [columns[path].ranges() if path in columns else None for path in self.paths]

    def _decode(
        self, source: Any, span: Span, rows: int, request: Request
    ) -> Iterator[pa.RecordBatch]:
        is_remote = isinstance(source, opening.RemoteFile)
        # Opening a reader is much of a small file's cost, so it starts with the likely options.
        has_codes = self._texts and span.file.rows >= _LEAST_ROWS_FOR_A_DICTIONARY
        used: dict[str, Any] = {"read_dictionary": self._texts} if has_codes else {}
        reader = open_reader(source, metadata=_metadata(span) if is_remote else None, **used)
        metadata = reader.metadata
        memory = _beside_footer(metadata, len(self.leaves), span, request.memory)
        for number, group, start, stop in _groups_within(metadata, span):
            coded = []
            if stop - start >= _LEAST_ROWS_FOR_A_DICTIONARY:
                coded = [leaf for leaf in self._texts if is_repetitive(group.column(leaf))]
            options: dict[str, Any] = {"read_dictionary": coded} if coded else {}
            read, room = self._read_of(group, span) if is_remote else None, share_of(request.memory)
            if read and read.size > room:
                source.download(read, room)
                read, options["buffer_size"] = None, max(64 << 10, room // len(self.leaves))
            elif isinstance(source, pa.OSFile):
                options["buffer_size"] = 16 << 10  # pages are larger, so they are not copied
            if options != used:
                reader, used = open_reader(source, metadata=metadata, **options), options
            size = even_size(stop - start, rows)
            uneven = self._uneven(group, set(coded))
            swells = pages.may_swell(uneven, request.memory)
            with source.holding(read) if read else nullcontext():
                if stripes := self._stripes(source, reader, span, group, memory, swells):
                    stripe = size * math.ceil((stop - start) / size / stripes)
                    tables = pages.column_by_column(reader, number, self._by_column, size, stripe)
                elif swells:
                    tables = pages.in_steps(reader, number, self._numbers, uneven, size, request)
                else:
                    tables = reader.iter_batches(size, [number], self._numbers, use_threads=False)
                for table in self._naming_bad_column(tables, reader, number, span):
                    first, start = start, start + table.num_rows
                    if first >= span.start and start <= span.stop:
                        yield table
                    elif start > span.start:
                        low = max(first, span.start)
                        yield table.slice(low - first, min(start, span.stop) - low)
                    if start >= span.stop:
                        return
            if start != stop:
                raise DataError(
                    f"{span.file.path} is damaged: row group {number} has fewer rows than its "
                    "footer says. Restore it from its source, or write it again."
                )

    def _naming_bad_column(
        self, tables: Iterator[pa.RecordBatch], reader: pq.ParquetReader, group: int, span: Span
    ) -> Iterator[pa.RecordBatch]:
        """Yield the batches. If decoding fails, find and name the list column that is damaged."""
        try:
            yield from tables
        except pa.ArrowInvalid:
            opening.check_unchanged(span.location, span.file)
            for leaf in (leaf for leaf in self.leaves if leaf.in_list):
                try:
                    deque(reader.iter_batches(1024, [group], [leaf.number], use_threads=False), 0)
                except pa.ArrowInvalid as error:
                    raise DataError(
                        f"Column {'.'.join(leaf.path)!r} of {span.file.path} is damaged: {error}. "
                        "DuckDB writes a fixed-size array with nulls so: cast FLOAT[n] to FLOAT[] "
                        "and write the file again, or do without the column (--exclude)."
                    ) from error
            raise

    def _uneven(self, group: pq.RowGroupMetaData, coded: set[int]) -> list[pq.ColumnChunkMetaData]:
        """The columns in which some rows may decode to far more than others."""
        chunks = ((leaf, group.column(leaf.number)) for leaf in self._varying)
        return [
            chunk
            for leaf, chunk in chunks
            if leaf.number not in coded
            and not (pa.types.is_floating(leaf.type) and chunk.num_values % group.num_rows == 0)
        ]

    def _stripes(
        self,
        source: Any,
        reader: pq.ParquetReader,
        span: Span,
        group: pq.RowGroupMetaData,
        memory: int | None,
        swells: bool,
    ) -> int:
        """How many times to decode the group column by column, or 0 to read all columns at once.

        It raises `TaskMemoryError` if neither way fits in memory.
        """
        if memory is None or pages.most_page_bytes(len(self.leaves), group) <= memory // 16:
            return 0
        long = {}
        for leaf in self._varying:
            chunk = group.column(leaf.number)
            if chunk.total_uncompressed_size > max(pages.PAGE_BYTES, memory // 16):
                coded = pa.types.is_dictionary(reader.schema_arrow.field(leaf.path[0]).type)
                long[leaf] = pages.measured_page_bytes(source, chunk, coded)
        needed: float = sum(long.values())
        if needed + pages.most_page_bytes(len(self.leaves) - len(long), group) <= memory // 4:
            return 0
        chunks = [group.column(leaf.number) for leaf in self.leaves if leaf not in long]
        needed += pages.sampled_page_bytes(source, chunks)
        whole = math.inf if swells or long else group.num_rows * span.row_bytes
        stripes = whole / (memory * _STRIPE_SHARE)
        if needed <= memory * _READING_SHARE:
            return int(stripes <= 1 and whole < needed and needed > memory // 4)
        if stripes <= _MOST_STRIPES:
            return math.ceil(stripes)
        enough = min(needed / _READING_SHARE, whole / _MOST_STRIPES / _STRIPE_SHARE)
        what, remedy = f"{len(self.leaves):,} columns", "Rewrite it with smaller row groups."
        if 2 * sum(long.values()) > needed:
            what = f"the large pages of column {'.'.join(max(long, key=long.__getitem__).path)!r}"
            remedy += " Or do without the column (--exclude)."
        cause = f"Reading {what} of {span.file.path} needs about {byte_size(enough)} a task"
        raise TaskMemoryError(cause, enough - memory, remedy)

    def _read_of(self, group: pq.RowGroupMetaData, span: Span) -> Read:
        """The group's wanted columns in a remote file."""
        size = span.file.size
        extents = (_extent(group.column(number)) for number in self._numbers)
        inside = joined((max(0, start), min(stop, size)) for start, stop in extents)
        return Read(span.location, (size, span.file.stamp), inside)


def _whole_read(span: Span) -> Read | None:
    """The read of a remote file that is small enough to fetch whole."""
    if span.location.is_local or span.file.size > _SMALL_REMOTE:
        return None
    return Read.whole(span.location, (span.file.size, span.file.stamp))


def _metadata(span: Span) -> pq.FileMetaData:
    return open_reader(pa.BufferReader(opening.read_footer(span.location, span.file))).metadata


def _groups_within(
    metadata: pq.FileMetaData, span: Span
) -> Iterator[tuple[int, pq.RowGroupMetaData, int, int]]:
    """Yield each row group that has rows of the span, after its number and before its bounds."""
    stop = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        start, stop = stop, stop + group.num_rows
        if start >= span.stop:
            return
        if stop > max(start, span.start):
            yield number, group, start, stop


def _beside_footer(
    metadata: pq.FileMetaData, wanted: int, span: Span, memory: int | None
) -> int | None:
    """The task's memory less the parsed footer's, which may take at most half."""
    if memory is None:
        return None
    size = pages.footer_bytes(metadata, wanted)
    if 2 * size > memory:
        raise TaskMemoryError(
            f"The footer of {span.file.path}, on {metadata.num_columns:,} columns in "
            f"{metadata.num_row_groups:,} row groups, takes about {byte_size(size)} a task",
            2 * size - memory,
            SMALLER_FOOTER,
        )
    return memory - size


def _extent(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _open_local(span: Span) -> pa.OSFile:
    """Open a file if it is unchanged. A mapped file that shrinks would kill the process."""
    opening.check_unchanged(span.location, span.file)
    return attempt(lambda: pa.OSFile(os.fsencode(span.location.path)), span.location, "read")
