"""Predictions as a Zarr group. A second pass cuts the staged parts into chunks, a task each."""

import pkgutil
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from streamclf.arrays import Array
from streamclf.errors import TaskMemoryError, UsageError, byte_size
from streamclf.outputs import zarr_encoding
from streamclf.outputs.formats import OutputFormat
from streamclf.outputs.parquet_writing import conform
from streamclf.outputs.staged_shards import ShardWriter, StagedFiles, StagedShard, Staging
from streamclf.outputs.stored_parts import require_open
from streamclf.outputs.zarr_encoding import ZarrColumn, ZarrSurvey, plan_columns, widest_row_bytes
from streamclf.sources.contract import Mapper
from streamclf.sources.cubes import Cube
from streamclf.sources.sizes import release_unused_memory
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt

_MAP_FORMAT = "streamclf.outputs.zarr_map:MapFormat"  # a subclass, which imports this module
CHUNK_ROWS = 1 << 19
CHUNK_BYTES = 32 << 20  # of all columns together, which one task holds
_CHUNK_COPIES = 20  # A task holds the source row groups, and Arrow, NumPy and encoded copies.
_FILE_BYTES = 1000  # the memory that one file takes in the lists of staged and published files
_METADATA_FILES = 20  # an array's metadata takes as much as the entries of this many files

Shape = tuple[int, ...]
StagedRows = tuple[str, int, int]  # a staged file, and a range of its rows


class ZarrFormat(OutputFormat):
    """A Zarr group with one array for each column."""

    needs_fixed_lists = True

    def for_cubes(
        self, cubes: Sequence[Cube], inputs: int, features: Sequence[str]
    ) -> OutputFormat:
        if inputs > 1:
            raise UsageError(
                f"A map is made of one cube, and the data has {inputs} inputs. Score each by "
                "itself, or write Parquet (an output that does not end in .zarr)."
            )
        made: OutputFormat = pkgutil.resolve_name(_MAP_FORMAT)(cubes[0], features)
        return made

    def check(self, schema: pa.Schema, keys: Sequence[str]) -> None:
        if keys:
            raise UsageError(
                "--partition-by makes folders of Parquet. Give an output without .zarr."
            )
        zarr_encoding.check_schema(schema)

    def stage(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Staging:
        # pyarrow, up to 25 at least, cannot read a null fixed-size list back from Parquet.
        plain, survey = pa.schema(map(_as_plain_list, schema)), ZarrSurvey()
        return Staging(plain, (conform(b, plain) for b in survey.observe(batches)), survey.to_json)

    def assemble(self, writer: ShardWriter, parts: list[StagedShard], run: Mapper) -> StagedFiles:
        surveys, rows = [part.survey for part in parts], sum(part.rows for part in parts)
        columns = plan_columns(writer.schema, surveys)
        chunk_bytes = min(CHUNK_BYTES, writer.task_bytes // _CHUNK_COPIES)
        chunk_rows = max(1, min(rows, CHUNK_ROWS, int(chunk_bytes / widest_row_bytes(surveys))))
        needed = _FILE_BYTES * len(columns) * (-(-rows // chunk_rows) + _METADATA_FILES)
        if needed > writer.task_bytes:
            raise TaskMemoryError(
                f"A Zarr group of {len(columns):,} arrays in chunks of {chunk_rows:,} rows takes "
                f"about {byte_size(needed)} to lay out",
                needed - writer.task_bytes,
                "Write Parquet instead (an output that does not end in .zarr), or fewer columns.",
            )
        staged = stage_metadata(writer.run, _metadata(columns, rows, chunk_rows))
        chunks = list(_cut(parts, chunk_rows).items())
        for written in run(partial(_write_chunk, writer, columns, chunk_rows), chunks):
            staged.update(written)
        return staged


def _as_plain_list(field: pa.Field) -> pa.Field:
    is_fixed = pa.types.is_fixed_size_list(field.type)
    return field.with_type(pa.list_(field.type.value_field)) if is_fixed else field


def _write_chunk(
    writer: ShardWriter, columns: list[ZarrColumn], rows: int, chunk: tuple[int, list[StagedRows]]
) -> StagedFiles:
    """Write one chunk of every array. Zarr encodes it in memory, and we store the bytes."""
    number, spans = chunk
    require_open(writer.run, writer.output)
    batches = [batch for span in spans for batch in read_rows(writer.run, span, writer.schema)]
    table = pa.Table.from_batches(batches, writer.schema)
    release_unused_memory(writer.task_bytes)
    staged = {}
    for position, column in enumerate(columns):
        block = np.concatenate([column.encode(piece) for piece in table.column(position).chunks])
        data = encode(column, block, (len(block),), (rows,))
        file = f"chunk-{position}-{number}"
        files.write_bytes(writer.run / file, data)
        key = f"{column.array}/c/{number}" + ("" if column.width is None else "/0")
        staged[key] = (file, len(data))
    return staged


def read_rows(run: Location, span: StagedRows, schema: pa.Schema) -> list[pa.RecordBatch]:
    """Read the schema's columns in a range of a staged file."""
    name, start, stop = span
    file = run / name

    def read() -> list[pa.RecordBatch]:
        with file.fs.open(file.path, "rb", cache_type="none") as stream:
            reader = pq.ParquetFile(stream, page_checksum_verification=True)
            tables = _rows_of(reader, start, stop, schema.names)
            return [batch for table in tables for batch in table.select(schema.names).to_batches()]

    return [conform(batch, schema) for batch in attempt(read, file, "read")]


def encode(column: ZarrColumn, block: Array, shape: Shape, chunk: Shape) -> bytes:
    """The stored bytes of a chunk whose corner of this shape holds `block`."""
    stored: dict[str, Any] = {}
    create(MemoryStore(stored), column, shape, chunk)[:] = block
    return bytes(stored["c" + "/0" * block.ndim].to_bytes())


def _rows_of(reader: pq.ParquetFile, start: int, stop: int, names: list[str]) -> Iterator[pa.Table]:
    first = 0
    for group in range(reader.num_row_groups):
        last = first + reader.metadata.row_group(group).num_rows
        if first < stop and start < last:
            table = reader.read_row_group(group, names, use_threads=False)
            yield table.slice(max(start - first, 0), min(stop, last) - max(start, first))
        first = last


def _cut(parts: Sequence[StagedShard], chunk_rows: int) -> dict[int, list[StagedRows]]:
    """Map each chunk's number to the staged files and row ranges that fill it."""
    chunks: dict[int, list[StagedRows]] = {}
    first = 0
    for part in filter(lambda each: each.rows, parts):
        for start in range(-(first % chunk_rows), part.rows, chunk_rows):
            rows = part.file, max(start, 0), min(start + chunk_rows, part.rows)
            chunks.setdefault((first + start) // chunk_rows, []).append(rows)
        first += part.rows
    return chunks


def create(
    store: MemoryStore, column: ZarrColumn, shape: Shape, chunk: Shape, **options: Any
) -> Any:
    """Create a column's array. A vector adds an axis to `shape` and `chunk`."""
    width = () if column.width is None else (column.width,)
    return zarr.create_array(
        store,
        shape=(*shape, *width),
        chunks=(*chunk, *width),
        dtype=column.dtype,
        fill_value=column.fill,
        compressors=[ZstdCodec(level=1, checksum=True)],
        zarr_format=3,
        config={"write_empty_chunks": True},  # so that an absent chunk always means a lost one
        **options,
    )


def _metadata(columns: list[ZarrColumn], rows: int, chunk: int) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    store = MemoryStore(stored)
    zarr.create_group(store, zarr_format=3)
    arrays = {column.array for column in columns}
    for column in columns:
        axes = ["row"] if column.width is None else ["row", f"{column.array}_element"]
        named = {"name": column.array, "dimension_names": [_unused(a, arrays) for a in axes]}
        create(store, column, (rows,), (chunk,), attributes=column.attributes, **named)
    return stored


def stage_metadata(run: Location, stored: dict[str, Any]) -> StagedFiles:
    """Consolidate the metadata in a memory store's dictionary, and stage it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(MemoryStore(stored))
    staged = {}
    for number, (key, buffer) in enumerate(stored.items()):
        files.write_bytes(run / f"metadata-{number}", buffer.to_bytes())
        staged[key] = (f"metadata-{number}", len(buffer))
    return staged


def _unused(axis: str, arrays: set[str]) -> str:
    """Rename an axis that has an array's name, or xarray would take the array for a coordinate."""
    return _unused(axis + "_", arrays) if axis in arrays else axis
