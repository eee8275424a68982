"""Keeping the decoding of a row group within a task's memory, whatever its footer suggests."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.sources.contract import Request
from streamclf.sources.sizes import varying_bytes

PAGE_BYTES, PAGE_ROWS = 1 << 20, 20_000  # where Arrow and Spark end a page
_FIRST_ROWS = 16
_LONG_ROW_BYTES = 32_000  # rows up to this long may follow short ones without warning
_INTEGER_FIELD = 0x15  # in Thrift's compact form: the next field, which is a 32-bit integer


def usual_page_bytes(chunk: pq.ColumnChunkMetaData, rows: int) -> float:
    return min(PAGE_BYTES, chunk.total_uncompressed_size * min(1, PAGE_ROWS / rows))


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
    header, numbers = iter(source.read(18)), []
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
