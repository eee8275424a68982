"""Keeping the decoding of a row group within a task's memory, whatever its footer suggests."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.sources.contract import Request
from streamclf.sources.sizes import varying_bytes

PAGE_BYTES = 1 << 20  # where Arrow and Spark end a page
_COLUMN_BYTES = 24_000  # a column's reader, with its buffer
_SAMPLED_COLUMNS = 6
_COLUMNS_AT_ONCE = 32
_FIRST_ROWS = 16
_LONG_ROW_BYTES = 32_000  # rows up to this long may follow short ones without warning
_INTEGER_FIELD = 0x15  # in Thrift's compact form: the next field, which is a 32-bit integer


def most_page_bytes(columns: int, group: pq.RowGroupMetaData) -> int:
    """A bound on what a reader holds, where pages are of the usual size."""
    return int(4 * min(columns * PAGE_BYTES, group.total_byte_size) + columns * _COLUMN_BYTES)


def sampled_page_bytes(source: Any, chunks: Sequence[pq.ColumnChunkMetaData]) -> float:
    """What a reader holds of these columns, judged by a few."""
    sample = chunks[:: -(-len(chunks) // _SAMPLED_COLUMNS) or 1]
    held = sum(measured_page_bytes(source, chunk, as_dictionary=False) for chunk in sample)
    return len(chunks) * (_COLUMN_BYTES + held / max(len(sample), 1))


def measured_page_bytes(source: Any, chunk: pq.ColumnChunkMetaData, as_dictionary: bool) -> int:
    """What a reader holds of a column whose pages are like its first."""
    stored, decoded = _page_sizes(source, chunk, chunk.data_page_offset)
    if not chunk.has_dictionary_page:
        return stored + decoded
    stored_words, words = _page_sizes(source, chunk, chunk.dictionary_page_offset)
    # The decoder has its own copy of a dictionary; an array's builder and each batch have more.
    return max(stored, stored_words) + max(decoded, words) + words * (3 if as_dictionary else 1)


def _page_sizes(source: Any, chunk: pq.ColumnChunkMetaData, offset: int) -> tuple[int, int]:
    """Only a page's header has them, and Arrow does not show it. It begins with three integers."""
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


def may_swell(texts: Sequence[pq.ColumnChunkMetaData], memory: int | None) -> bool:
    """Whether a batch of these columns could crowd a task, at the very worst."""

    def most_bytes(chunk: pq.ColumnChunkMetaData) -> int:
        repeats = chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings
        return int(chunk.total_uncompressed_size * (chunk.num_values if repeats else 1))

    return memory is not None and sum(map(most_bytes, texts)) > memory // 4


def in_steps(
    reader: pq.ParquetReader, group: int, leaves: list[int], rows: int, request: Request
) -> Iterator[pa.RecordBatch]:
    """Batches of `rows`, each in pieces that are sized by what the one before decoded to."""
    longest_step = max(_FIRST_ROWS, (request.memory or 0) // 4 // _LONG_ROW_BYTES)
    left = rows
    for table in reader.iter_batches(min(_FIRST_ROWS, rows), [group], leaves, use_threads=False):
        left = left - table.num_rows or rows
        fitting = request.text_bytes * table.num_rows // max(2 * varying_bytes(table), 1)
        reader.set_batch_size(max(1, min(left, fitting, longest_step)))
        yield table


def column_by_column(
    reader: pq.ParquetReader, group: int, columns: Sequence[list[int]], rows: int
) -> Iterator[pa.RecordBatch]:
    """Decodes the row group whole, which takes less than its pages where it is wide and short."""
    starts = range(0, len(columns), _COLUMNS_AT_ONCE)
    blocks = (list(chain(*columns[start : start + _COLUMNS_AT_ONCE])) for start in starts)
    tables = [reader.read_row_group(group, leaves, use_threads=False) for leaves in blocks]
    whole = pa.table(
        [column for table in tables for column in table.columns],
        schema=pa.schema([field for table in tables for field in table.schema]),
    )
    return iter(whole.to_batches(rows))
