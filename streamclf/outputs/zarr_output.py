"""Cuts staged parts into the chunks of a Zarr group. A chunk has one writer, so none is shared."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from streamclf.arrays import Array
from streamclf.errors import TaskMemoryError, byte_size
from streamclf.outputs.parquet_writing import conform
from streamclf.outputs.scratch import require_open
from streamclf.outputs.staged_shards import ShardWriter, StagedFiles, StagedShard
from streamclf.outputs.zarr_encoding import ZarrColumn, plan_columns, widest_row_bytes
from streamclf.sources.contract import Mapper
from streamclf.sources.sizes import give_back
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt

CHUNK_ROWS = 1 << 19
CHUNK_BYTES = 32 << 20  # of all columns together, which one task holds
_CHUNK_COPIES = 20  # the row groups that it is cut from, and then as Arrow, NumPy and bytes
_FILE_BYTES = 1000  # of its entries in the lists of staged and of published files
_METADATA_FILES = 20  # an array's metadata takes as much as the entries of this many files

StagedRows = tuple[str, int, int]  # a staged file, and a range of its rows


def assemble(writer: ShardWriter, parts: Sequence[StagedShard], mapper: Mapper) -> StagedFiles:
    columns = plan_columns(writer.schema, [part.survey for part in parts])
    rows = sum(part.rows for part in parts)
    chunk_bytes = min(CHUNK_BYTES, writer.task_bytes // _CHUNK_COPIES)
    fitting = int(chunk_bytes / widest_row_bytes([part.survey for part in parts]))
    chunk_rows = max(1, min(rows, CHUNK_ROWS, fitting))
    count = len(columns) * (-(-rows // chunk_rows) + _METADATA_FILES)
    if count * _FILE_BYTES > writer.task_bytes:
        raise TaskMemoryError(
            f"A Zarr group of {len(columns):,} arrays in chunks of {chunk_rows:,} rows takes about "
            f"{byte_size(count * _FILE_BYTES)} to lay out",
            count * _FILE_BYTES - writer.task_bytes,
            "Write Parquet instead (an output that does not end in .zarr), or fewer columns.",
        )
    staged = _stage_metadata(writer.run, columns, rows, chunk_rows)
    chunks = list(_cut(parts, chunk_rows).items())
    for written in mapper(_ChunkWriter(writer, columns, chunk_rows), chunks) if chunks else []:
        staged.update(written)
    return staged


@dataclass(frozen=True)
class _ChunkWriter:
    """Writes one chunk of every array. Zarr encodes it in memory, and we store the bytes."""

    writer: ShardWriter
    columns: list[ZarrColumn]
    chunk_rows: int

    def __call__(self, chunk: tuple[int, list[StagedRows]]) -> StagedFiles:
        number, spans = chunk
        require_open(self.writer.run, self.writer.output)
        batches = [batch for span in spans for batch in self._read(span)]
        table = pa.Table.from_batches(batches, self.writer.schema)
        give_back(self.writer.task_bytes)
        staged = {}
        for position, column in enumerate(self.columns):
            data = self._encode(column, table.column(position))
            file = f"chunk-{position}-{number}"
            files.write_bytes(self.writer.run / file, data)
            key = f"{column.array}/c/{number}" + ("" if column.width is None else "/0")
            staged[key] = (file, len(data))
        return staged

    def _read(self, span: StagedRows) -> list[pa.RecordBatch]:
        name, start, stop = span
        file = self.writer.run / name

        def read() -> list[pa.RecordBatch]:
            with file.fs.open(file.path, "rb", cache_type="none") as stream:
                reader = pq.ParquetFile(stream, page_checksum_verification=True)
                return [b for table in _rows_of(reader, start, stop) for b in table.to_batches()]

        return [conform(batch, self.writer.schema) for batch in attempt(read, file, "read")]

    def _encode(self, column: ZarrColumn, values: pa.ChunkedArray) -> bytes:
        block: Array = np.concatenate([column.encode(piece) for piece in values.chunks])
        stored: dict[str, Any] = {}
        _create(MemoryStore(stored), column, len(block), self.chunk_rows)[:] = block
        return bytes(stored["c/0" if column.width is None else "c/0/0"].to_bytes())


def _rows_of(reader: pq.ParquetFile, start: int, stop: int) -> Iterator[pa.Table]:
    first = 0
    for group in range(reader.num_row_groups):
        last = first + reader.metadata.row_group(group).num_rows
        if first < stop and start < last:
            table = reader.read_row_group(group, use_threads=False)
            yield table.slice(max(start - first, 0), min(stop, last) - max(start, first))
        first = last


def _cut(parts: Sequence[StagedShard], chunk_rows: int) -> dict[int, list[StagedRows]]:
    """For each chunk, where its rows are."""
    chunks: dict[int, list[StagedRows]] = {}
    first = 0
    for part in filter(lambda each: each.rows, parts):
        for start in range(-(first % chunk_rows), part.rows, chunk_rows):
            rows = part.file, max(start, 0), min(start + chunk_rows, part.rows)
            chunks.setdefault((first + start) // chunk_rows, []).append(rows)
        first += part.rows
    return chunks


def _create(store: MemoryStore, column: ZarrColumn, rows: int, chunk: int, **options: Any) -> Any:
    width = () if column.width is None else (column.width,)
    return zarr.create_array(
        store,
        shape=(rows, *width),
        chunks=(chunk, *width),
        dtype=column.dtype,
        fill_value=column.fill,
        compressors=[ZstdCodec(level=1, checksum=True)],
        zarr_format=3,
        config={"write_empty_chunks": True},  # so that an absent chunk always means a lost one
        **options,
    )


def _stage_metadata(run: Location, columns: list[ZarrColumn], rows: int, chunk: int) -> StagedFiles:
    stored: dict[str, Any] = {}
    store = MemoryStore(stored)
    zarr.create_group(store, zarr_format=3)
    arrays = {column.array for column in columns}
    for column in columns:
        axes = ["row"] if column.width is None else ["row", f"{column.array}_element"]
        _create(
            store,
            column,
            rows,
            chunk,
            name=column.array,
            attributes=column.attributes,
            dimension_names=[_unused(axis, arrays) for axis in axes],
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store)
    staged = {}
    for number, (key, buffer) in enumerate(stored.items()):
        files.write_bytes(run / f"metadata-{number}", buffer.to_bytes())
        staged[key] = (f"metadata-{number}", len(buffer))
    return staged


def _unused(axis: str, arrays: set[str]) -> str:
    """An array with the name of an axis would be taken for a coordinate."""
    return _unused(axis + "_", arrays) if axis in arrays else axis
