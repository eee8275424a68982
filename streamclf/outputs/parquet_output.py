"""Predictions as a folder of Parquet parts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import pyarrow as pa

from streamclf.outputs import partitioning
from streamclf.outputs.formats import OutputFormat
from streamclf.outputs.staged_shards import ShardWriter, StagedFiles, StagedShard, staged_shards
from streamclf.sources.contract import Mapper


class ParquetFormat(OutputFormat):
    """The staged files are the output already, so assembling only gives them their names."""

    data_names = ("part-00000.parquet",)
    appended_output = "streamclf.outputs.appended_folder:AppendedFolder"

    def check(self, schema: pa.Schema, keys: Sequence[str]) -> None:
        partitioning.check_keys(schema, keys)

    def assemble(self, writer: ShardWriter, parts: list[StagedShard], run: Mapper) -> StagedFiles:
        if not parts:  # An output with no rows still needs one file, to hold the schema.
            writer.write(0, iter(()), dict)
            parts = [staged_shards(writer.run, 1)[0]]
        parts = [part for part in parts if part.rows] or parts[:1]
        pieces = [piece for part in parts for piece in part.files]
        if len({folder for folder, _, _ in pieces}) > partitioning.MOST_FOLDERS:
            raise partitioning.too_many_folders(writer.keys)
        digits, ready = max(5, len(str(len(pieces)))), {}
        numbers: dict[str, Iterator[int]] = defaultdict(count)
        for folder, file, size in pieces:
            name = f"part-{next(numbers[folder]):0{digits}}.parquet"
            ready[f"{folder}/{name}" if folder else name] = (file, size)
        return ready


class DeltaFormat(ParquetFormat):
    """The same files, published by a commit to a Delta table."""

    output = appended_output = "streamclf.outputs.delta_output:DeltaOutput"
