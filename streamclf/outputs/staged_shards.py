"""Parts of a prediction, written by tasks into a run's folder."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from streamclf.arrays import Json
from streamclf.features.values import decoded
from streamclf.outputs.parquet_writing import conform, write_parquet
from streamclf.outputs.partitioning import by_folder
from streamclf.outputs.scratch import require_open, tidying
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt

# For each relative path of an output: its file in the run's folder, and its size.
StagedFiles = dict[str, tuple[str, int]]


@dataclass(frozen=True)
class StagedShard:
    """The note that makes a part count. It is written after the file that it names."""

    file: str
    size: int
    rows: int
    receipt: Json
    survey: Json  # what a Zarr output must know before it is laid out
    # Under --partition-by, in place of `file`: the folder, file and size of each of its files.
    pieces: Sequence[tuple[str, str, int]] = ()

    @property
    def files(self) -> Sequence[tuple[str, str, int]]:
        return self.pieces or [("", self.file, self.size)]


@dataclass(frozen=True)
class ShardWriter:
    """Picklable. Each try writes a file of its own, so two tries at once do no harm."""

    run: Location
    output: Location
    schema: pa.Schema
    for_zarr: bool
    task_bytes: int
    keys: tuple[str, ...] = ()  # of --partition-by, which batches hold and `schema` does not

    def write(
        self, index: int, batches: Iterator[pa.RecordBatch], receipt: Callable[[], Json]
    ) -> Json:
        require_open(self.run, self.output)
        written: list[Location] = []
        try:
            if self.keys:
                part = self._write_folders(index, batches, written)
            else:
                part = self._write_file(index, batches, written)
            part = replace(part, receipt=receipt())
            require_open(self.run, self.output)
        except BaseException:
            with tidying():
                files.remove_files(self.run, [file.name for file in written])
            raise
        files.write_bytes(self.run / f"{index}.json", json.dumps(vars(part)).encode())
        return part.receipt

    def _write_file(
        self, index: int, batches: Iterator[pa.RecordBatch], written: list[Location]
    ) -> StagedShard:
        # Not named .parquet, so that no reader's glob takes it for a finished file.
        written.append(file := self.run / f"{index}-{files.unique_name()}.part")
        batches, survey = (conform(batch, self.schema) for batch in batches), None
        if self.for_zarr:
            from streamclf.outputs.zarr_encoding import NullTracker

            survey = NullTracker()
            batches = survey.watch(batches)
        size, rows = (self._write_local if file.is_local else self._upload)(file, batches)
        return StagedShard(file.name, size, rows, {}, survey.to_json() if survey else {})

    def _write_folders(
        self, index: int, batches: Iterator[pa.RecordBatch], written: list[Location]
    ) -> StagedShard:
        def uniform(batch: pa.RecordBatch) -> pa.RecordBatch:
            """So that batches can be joined, whether or not each has dictionaries."""
            return pa.record_batch([*map(decoded, batch.columns)], batch.schema.names)

        pieces, rows = [], 0
        for folder, own in by_folder(map(uniform, batches), self.keys, self.task_bytes):
            part = self._write_file(index, iter(own), written)
            pieces.append((folder, part.file, part.size))
            rows += part.rows
        if not pieces:
            return self._write_file(index, iter(()), written)
        return StagedShard("", 0, rows, {}, {}, pieces)

    def _encode(self, sink: Any, batches: Iterator[pa.RecordBatch], place: Location) -> int:
        schema = self.schema
        if self.for_zarr:  # up to 25 at least, pyarrow cannot read a null fixed-size list back
            schema = pa.schema(map(_as_plain_list, schema))
            batches = (conform(batch, schema) for batch in batches)
        return write_parquet(sink, schema, batches, place, self.task_bytes)

    def _write_local(self, file: Location, batches: Iterator[pa.RecordBatch]) -> tuple[int, int]:
        path = os.fsencode(file.path)
        with attempt(lambda: pa.OSFile(path, "wb"), self.output, "write") as sink:
            rows = self._encode(sink, batches, self.output)
            # pyarrow 22 cannot give an OSFile's descriptor.
            attempt(lambda: files.sync(file), self.output, "write")
            return sink.tell(), rows

    def _upload(self, file: Location, batches: Iterator[pa.RecordBatch]) -> tuple[int, int]:
        """Through a nameless local file: an upload can be tried again, and the batches cannot."""
        scratch = Location.parse(tempfile.gettempdir())
        with attempt(lambda: tempfile.TemporaryFile(buffering=0), scratch, "write") as spool:
            rows = self._encode(spool, batches, scratch)
            size = spool.tell()
            read = partial(os.pread, spool.fileno(), files.BLOCK_BYTES)
            files.write_whole(file, lambda: map(read, range(0, size, files.BLOCK_BYTES)))
        return size, rows


def _as_plain_list(field: pa.Field) -> pa.Field:
    is_fixed = pa.types.is_fixed_size_list(field.type)
    return field.with_type(pa.list_(field.type.value_field)) if is_fixed else field


def staged_shards(run: Location, count: int) -> dict[int, StagedShard]:
    """The parts that are whole, in the order of their indices."""
    sizes = files.list_files(run)

    def read(index: int) -> StagedShard | None:
        try:
            part = StagedShard(**json.loads(files.read_bytes(run / f"{index}.json") or b""))
            return part if all(sizes.get(file) == size for _, file, size in part.files) else None
        except (ValueError, TypeError):
            return None

    noted = [index for index in range(count) if f"{index}.json" in sizes]
    parts = zip(noted, files.for_each(read, noted, run), strict=True)
    return {index: part for index, part in parts if part}
