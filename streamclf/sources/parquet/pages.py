"""Keeping the decoding of a row group within a task's memory, whatever its footer suggests."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.sources.contract import Request
from streamclf.sources.sizes import ITEM_BYTES, varying_bytes

PAGE_BYTES = 1 << 20  # where Arrow and Spark end a page
_COLUMN_BYTES = 24_000  # a column's reader, with its buffer
_FIELD_BYTES = 4000  # a column in the schemas of the file and the reader
_WANTED_BYTES = 5000  # a column in the batches, the samples and the features
_CHUNK_BYTES = 1000  # what a parsed footer holds on a column of a row group
_SAMPLED_COLUMNS = 6
_COLUMNS_AT_ONCE = 32
_FIRST_ROWS = 16
_STEP_SHARE = 8  # a step takes at most one part in this many of a task, as decoding doubles it
_LONG_ROW_BYTES = 64_000  # rows up to this long may follow short ones without warning
_LONGEST_ROW_BYTES = 1_000_000  # and up to this long, where the footer warns of them
_INTEGER_FIELD = 0x15  # in Thrift's compact form: the next field, which is a 32-bit integer


def footer_bytes(metadata: pq.FileMetaData, wanted: int) -> int:
    """The memory that a parsed footer and `wanted` columns take before any row is decoded."""
    parsed = metadata.num_columns * (_FIELD_BYTES + _CHUNK_BYTES * metadata.num_row_groups)
    return int(parsed + wanted * _WANTED_BYTES)


def most_page_bytes(columns: int, group: pq.RowGroupMetaData) -> int:
    """An upper bound on a reader's memory for that many columns, if pages have the usual size."""
    return int(4 * min(columns * PAGE_BYTES, group.total_byte_size) + columns * _COLUMN_BYTES)


def sampled_page_bytes(source: Any, chunks: Sequence[pq.ColumnChunkMetaData]) -> float:
    """Estimate a reader's memory for these columns, by measuring a few of them."""
    sample = chunks[:: -(-len(chunks) // _SAMPLED_COLUMNS) or 1]
    held = sum(measured_page_bytes(source, chunk, as_dictionary=False) for chunk in sample)
    return len(chunks) * (_COLUMN_BYTES + held / max(len(sample), 1))


def measured_page_bytes(source: Any, chunk: pq.ColumnChunkMetaData, as_dictionary: bool) -> int:
    """Estimate a reader's memory for one column, from the size of its first page."""
    stored, decoded = _page_sizes(source, chunk, chunk.data_page_offset)
    if not chunk.has_dictionary_page:
        return stored + decoded
    stored_words, words = _page_sizes(source, chunk, chunk.dictionary_page_offset)
    # The decoder has its own copy of a dictionary; an array's builder and each batch have more.
    return max(stored, stored_words) + max(decoded, words) + words * (3 if as_dictionary else 1)


def _page_sizes(source: Any, chunk: pq.ColumnChunkMetaData, offset: int) -> tuple[int, int]:
    """A page's stored and decoded sizes, parsed from its header since Arrow does not show them."""
    source.seek(offset)
    header = iter(source.read(18))
    numbers: list[int] = []
    while len(numbers) < 3 and next(header, None) == _INTEGER_FIELD:
        number = 0
        for place, byte in enumerate(header):
            number |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
        numbers.append(number >> 1)
    _, decoded, stored = numbers if len(numbers) == 3 else (0, 0, 0)  # Arrow reports the damage
    return min(stored, chunk.total_compressed_size), min(decoded, chunk.total_uncompressed_size)


def may_swell(chunks: Sequence[pq.ColumnChunkMetaData], memory: int | None) -> bool:
    """Whether these columns of text or lists could, at worst, decode to too much for one step."""

    def most_bytes(chunk: pq.ColumnChunkMetaData) -> int:
        repeats = chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings
        if repeats and chunk.physical_type == "BYTE_ARRAY":
            return int(chunk.total_uncompressed_size * chunk.num_values)
        return _least_bytes(chunk)

    return memory is not None and sum(map(most_bytes, chunks)) > memory // _STEP_SHARE


def _least_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """A lower bound on a chunk's decoded size, which is close unless it repeats long text."""
    items = chunk.num_values * ITEM_BYTES if chunk.physical_type != "BYTE_ARRAY" else 0
    return int(max(chunk.total_uncompressed_size, items))


def in_steps(
    reader: pq.ParquetReader,
    group: int,
    leaves: list[int],
    uneven: Sequence[pq.ColumnChunkMetaData],
    rows: int,
    request: Request,
) -> Iterator[pa.RecordBatch]:
    """Decode a row group in small steps, each sized by how large the previous one came out.

    Steps end at multiples of `rows`. They are shortest while the footer shows that much longer rows
    are still to come.
    """
    room, left = (request.memory or 0) // _STEP_SHARE, rows
    bytes_left = sum(map(_least_bytes, uneven))
    rows_left = reader.metadata.row_group(group).num_rows
    for table in reader.iter_batches(min(_FIRST_ROWS, rows), [group], leaves, use_threads=False):
        size, count = max(varying_bytes(table), 1), table.num_rows
        left, bytes_left, rows_left = left - count or rows, bytes_left - size, rows_left - count
        longer_ahead = bytes_left - 2 * rows_left * size / count > room
        longest_step = room // (_LONGEST_ROW_BYTES if longer_ahead else _LONG_ROW_BYTES)
        fitting = request.text_bytes * count // (2 * size)
        reader.set_batch_size(max(1, min(left, fitting, max(_FIRST_ROWS, longest_step))))
        yield table


def column_by_column(
    reader: pq.ParquetReader, group: int, columns: Sequence[list[int]], rows: int, stripe: int
) -> Iterator[pa.RecordBatch]:
    """Decode a few columns at a time, for files too wide to hold a page of every column.

    It keeps `stripe` rows of each, and so decodes the row group once for each stripe.
    """
    total = reader.metadata.row_group(group).num_rows
    step = max(1, min(_COLUMNS_AT_ONCE, len(columns) * stripe // (16 * total)))
    blocks = [list(chain(*columns[at : at + step])) for at in range(0, len(columns), step)]

    def kept(leaves: list[int], first: int) -> pa.RecordBatch:
        table = reader.read_row_group(group, leaves, use_threads=False)
        # The decoder's own buffers take twice the room that a copy does.
        return pa.concat_batches(table.slice(first, stripe).to_batches())

    def batches(first: int) -> Iterator[pa.RecordBatch]:
        parts = [kept(leaves, first) for leaves in blocks]
        schema = pa.schema([field for part in parts for field in part.schema])
        whole = pa.record_batch([array for part in parts for array in part.columns], schema=schema)
        del parts
        # A slice that a caller still held would keep this stripe alive beside the next.
        for start in range(0, len(whole), rows):
            yield pa.concat_batches([whole.slice(start, rows)])

    return chain.from_iterable(map(batches, range(0, total, stripe)))
