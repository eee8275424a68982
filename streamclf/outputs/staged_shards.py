"""Stages predictions: each task writes its rows as Parquet into the run's work folder."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from streamclf.arrays import Json
from streamclf.features.values import decoded
from streamclf.outputs.parquet_writing import conform, write_parquet
from streamclf.outputs.partitioning import by_folder
from streamclf.outputs.stored_parts import require_open, tidying
from streamclf.runtime.tasks import release_core
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt

# For each relative path of an output: its file in the run's folder, and its size.
StagedFiles = dict[str, tuple[str, int]]


class Staging(NamedTuple):
    """The contents of one staged file. `survey` is called once the batches have been written."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]
    survey: Callable[[], Json]


@dataclass(frozen=True)
class StagedShard:
    """The record of one finished part. It is stored as JSON, after the files that it names."""

    file: str
    size: int
    rows: int
    receipt: Json  # the job's own counts for these rows
    survey: Json  # what the format must know of these rows in order to assemble the output
    # Under --partition-by, in place of `file`: the folder, file and size of each of its files.
    # `survey` then holds the rows of each file.
    pieces: Sequence[tuple[str, str, int]] = ()

    @property
    def files(self) -> Sequence[tuple[str, str, int]]:
        return self.pieces or [("", self.file, self.size)]


@dataclass(frozen=True)
class ShardWriter:
    """Stages a part from within a task. Each attempt has its own files, so two may overlap."""

    run: Location
    output: Location
    schema: pa.Schema
    stage: Callable[[pa.Schema, Iterator[pa.RecordBatch]], Staging]  # `OutputFormat.stage`
    task_bytes: int
    keys: tuple[str, ...] = ()  # of --partition-by, which batches hold and `schema` does not

    def write(
        self, index: int, batches: Iterator[pa.RecordBatch], receipt: Callable[[], Json]
    ) -> Json:
        """Stage part `index`. `receipt` is called after the last batch, and its value returned."""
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
        # The name avoids .parquet, so that no reader's glob takes it for a finished file.
        written.append(file := self.run / f"{index}-{files.unique_name()}.part")
        rows = self.stage(self.schema, (conform(batch, self.schema) for batch in batches))
        size, count = (self._write_local if file.is_local else self._upload)(file, rows)
        return StagedShard(file.name, size, count, {}, rows.survey())

    def _write_folders(
        self, index: int, batches: Iterator[pa.RecordBatch], written: list[Location]
    ) -> StagedShard:
        # Dictionaries are decoded, since batches can be joined only if their types agree.
        plain = (pa.record_batch([*map(decoded, b.columns)], b.schema.names) for b in batches)
        pieces, rows = [], {}
        for folder, own in by_folder(plain, self.keys, self.task_bytes):
            part = self._write_file(index, iter(own), written)
            pieces.append((folder, part.file, part.size))
            rows[part.file] = part.rows
        if not pieces:
            return self._write_file(index, iter(()), written)
        return StagedShard("", 0, sum(rows.values()), {}, rows, pieces)

    def _write_local(self, file: Location, rows: Staging) -> tuple[int, int]:
        path = os.fsencode(file.path)
        with attempt(lambda: pa.OSFile(path, "wb"), self.output, "write") as sink:
            count = write_parquet(sink, rows.schema, rows.batches, self.output, self.task_bytes)
            # pyarrow 22 cannot give an OSFile's descriptor.
            attempt(lambda: files.sync(file), self.output, "write")
            return sink.tell(), count

    def _upload(self, file: Location, rows: Staging) -> tuple[int, int]:
        """Write a temporary file and upload it, since a retry cannot read the batches again."""
        scratch = Location.parse(tempfile.gettempdir())
        with attempt(lambda: tempfile.TemporaryFile(buffering=0), scratch, "write") as spool:
            count = write_parquet(spool, rows.schema, rows.batches, scratch, self.task_bytes)
            size = spool.tell()
            if not self.keys:  # or the rows of the other folders are still held
                release_core()
            read = partial(os.pread, spool.fileno(), files.BLOCK_BYTES)
            files.write_whole(file, lambda: map(read, range(0, size, files.BLOCK_BYTES)))
        return size, count


def staged_shards(run: Location, count: int) -> dict[int, StagedShard]:
    """Return the parts whose files are all complete, in the order of their indices."""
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
