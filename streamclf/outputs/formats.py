"""The formats in which predictions can be written.

To add one, subclass `OutputFormat` and give it an ending in `format_of`.
"""

import os
import pkgutil
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import UsageError
from streamclf.outputs import guards, partitioning, publishing
from streamclf.outputs.staged_shards import (
    ShardWriter,
    StagedFiles,
    StagedShard,
    Staging,
    staged_shards,
)
from streamclf.sources.contract import Batch, Mapper
from streamclf.sources.cubes import Cube
from streamclf.sources.files.record import PredictionsRecord
from streamclf.sources.files.refusals import has_folder
from streamclf.stores.locations import Location

_REFUSED = re.compile(
    r"\.(csv|tsv|txt|json|jsonl|ndjson|xlsx?|feather|arrow|np[yz]|orc|avro|iceberg|hudi|lance"
    r"|db|duckdb|sqlite3?|h5|hdf5|nc|tiff?|pkl|gz|zst|bz2|xz|zip)"
)


class OutputFormat(ABC):
    """The steps of writing predictions that depend on the format, in the order that they run.

    Tasks stage their rows as Parquet in the work folder, whatever the format.
    """

    needs_fixed_lists = False  # whether the lists in a column must all have one length
    data_names: Sequence[str] = ()  # example names of files that a reader would take for input
    # The subclass of `PredictionOutput` that publishes, without and with --append.
    output = "streamclf.outputs.predictions:PredictionOutput"
    appended_output: str | None = None

    added: Sequence[pa.Field] = ()  # columns that `to_score` adds, to be staged before all others

    def for_cubes(
        self, cubes: Sequence[Cube], inputs: int, features: Sequence[str]
    ) -> "OutputFormat":
        """The format to use where the rows are the cells of cubes."""
        return self

    def to_keep(self, names: Sequence[str]) -> list[str]:
        """Those of the columns of `--keep` that must be staged."""
        return list(names)

    def to_score(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The rows that get a prediction."""
        return batches

    def facts(self, rows: int) -> Json:
        """Further keys of the result, when that many rows were scored."""
        return {}

    @abstractmethod
    def check(self, schema: pa.Schema, keys: Sequence[str]) -> None:
        """Refuse columns, or keys of `--partition-by`, that the format cannot hold."""

    def stage(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Staging:
        """Say what a task writes to one staged file. The default is the rows unchanged."""
        return Staging(schema, batches, dict)

    @abstractmethod
    def assemble(self, writer: ShardWriter, parts: list[StagedShard], run: Mapper) -> StagedFiles:
        """Make the output's files in the work folder, using `run` for any further tasks."""

    def publish(
        self,
        output: Location,
        sources: publishing.StagedLocations,
        record: PredictionsRecord,
        old: Mapping[str, int],
    ) -> None:
        """Replace the `old` files of the output with the assembled ones."""
        if publishing.can_rename(output):
            publishing.rename_in(output, sources, record)
        else:
            publishing.copy_in(output, sources, record, old)


def format_of(url: str | os.PathLike[str]) -> OutputFormat:
    """Choose by the name's ending, unless a Delta table is there. The default is Parquet."""
    ending = os.path.splitext(os.fspath(url).rstrip("/").lower())[1]
    if has_folder(guards.resolve(url), "_delta_log"):
        ending = ".delta"
    if _REFUSED.fullmatch(ending):
        raise UsageError(
            f"Predictions cannot be written as {ending}. They are a folder of Parquet parts, "
            "a Delta table if the name ends in .delta, or a Zarr group if it ends in .zarr."
        )
    if ending == ".zarr":  # Its module imports this one, and Zarr is slow to import.
        return pkgutil.resolve_name("streamclf.outputs.zarr_output:ZarrFormat")()
    return DeltaFormat() if ending == ".delta" else ParquetFormat()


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
