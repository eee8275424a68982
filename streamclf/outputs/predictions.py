"""Writes predictions: tasks stage parts, and one commit makes them the output."""

import pkgutil
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import TransientError, UsageError
from streamclf.outputs import guards, publishing
from streamclf.outputs.append_checks import Selected
from streamclf.outputs.formats import OutputFormat, format_of
from streamclf.outputs.manifest import MANIFEST_NAME, WORK_NAME
from streamclf.outputs.parquet_writing import storable_schema
from streamclf.outputs.staged_shards import ShardWriter, StagedFiles, staged_shards
from streamclf.outputs.workspace import FolderOutput
from streamclf.sources.contract import Mapper
from streamclf.sources.files.record import RECORD_NAME, SUCCESS_NAME, PredictionsRecord, folder_of
from streamclf.stores import file_operations as files

SELECTED = "selected_rows"  # The key of a stored result that says which rows were scored.


@dataclass(kw_only=True, eq=False, repr=False)
class PredictionOutput(FolderOutput[Json]):
    """A folder of predictions. Call `begin`, have tasks use `writer`, and then call `commit`."""

    schema: pa.Schema
    keys: tuple[str, ...] = ()  # the columns of --partition-by
    append: bool = False
    model_checksum: str | None = None
    # Names the model, the options and the rows. Unlike `job`, it stays the same when streamclf is
    # upgraded or the data gains rows that are not selected.
    key: str | None = None
    selected: Selected | None = None
    format: OutputFormat | None = None  # by default, `format_of(url)`

    def __post_init__(self) -> None:
        super().__post_init__()
        self.replaced = 0  # partitions, by --append
        self.warnings: list[str] = []  # of the commit
        self._format = self.format or format_of(self.url)
        self._format.check(self.schema, self.keys)
        self._work = publishing.work_folder(self.location)
        self._data_names = self._format.data_names

    def begin(self, plan: str, parts: int, task_bytes: int) -> dict[int, Json]:
        """Start staging, and return the receipts of the parts that an earlier run finished."""
        self._count, run = parts, self._open_run(f"{parts} {plan} {self.schema.types}")
        schema = storable_schema(pa.schema([f for f in self.schema if f.name not in self.keys]))
        if self.model_checksum:
            schema = schema.with_metadata({"model_checksum": self.model_checksum})
        stage = self._format.stage
        self.writer = ShardWriter(run, self.location, schema, stage, task_bytes, self.keys)
        return {index: part.receipt for index, part in staged_shards(run, parts).items()}

    def commit(self, result: Json, mapper: Mapper) -> None:
        """Make the staged parts the output."""
        parts = list(staged_shards(self.writer.run, self._count).values())
        if len(parts) < self._count:
            raise TransientError(
                f"Only {len(parts):,} of the {self._count:,} parts of {self.location} are in its "
                "work folder. Run the same command again, and leave that folder alone meanwhile."
            )
        if self.selected and self.selected.filters and not self.keys:
            result = result | {
                SELECTED: {"key": self.selected.key, "filters": self.selected.filters}
            }
        self._publish(self._format.assemble(self.writer, parts, mapper), result)
        self.job = None  # The job is done, so its staged files need not be kept.

    def _publish(self, ready: StagedFiles, result: Json) -> None:
        sources = {name: self.writer.run / file for name, (file, _) in ready.items()}
        sizes = {name: size for name, (_, size) in ready.items()}
        _, old = self._own_files()  # Somebody may have added a file while the job ran.
        self._confirm_lock()
        record = PredictionsRecord(self.job, result, sizes, self.key)
        self._format.publish(self.location, sources, record, old)

    def _prepare(self) -> None:
        publishing.restore(self.location)
        self.finished = self._examine()

    def _tidy(self) -> None:
        publishing.restore(self.location)
        self._clear()

    def _examine(self) -> Json | None:
        record, held = self._own_files()
        if record is None or self.overwrite:
            return None
        if self.job is None or record.job != self.job:
            held_now = "another job's predictions"
            if self._format.appended_output:
                raise guards.needs_append(self.location, held_now, map(folder_of, held))
            raise guards.needs_overwrite(self.location, held_now)
        is_whole = held == record.files and files.size_of(self.location / SUCCESS_NAME) is not None
        return record.result if is_whole else None

    def _own_files(self) -> tuple[PredictionsRecord | None, dict[str, int]]:
        """The record and the data files of the present output, which must all be ours."""
        names = set(files.children(self.location)) - {WORK_NAME}
        if MANIFEST_NAME in names and guards.holds_model(self.location):
            raise UsageError(
                f"{self.location} holds a model, which predictions never replace. "
                "Choose another output."
            )
        record = PredictionsRecord.read(self.location) if RECORD_NAME in names else None
        if record is None:
            guards.refuse_foreign(self.location, names)
            return None, {}
        held = {
            name: size
            for name, size in files.list_files(self.location).items()
            if name not in (RECORD_NAME, SUCCESS_NAME) and not name.startswith(f"{WORK_NAME}/")
        }
        own = record.files | record.coming | record.going
        guards.refuse_foreign(self.location, held.keys() - own.keys())
        return record, held


def output_for(format: OutputFormat, append: bool, **fields: Any) -> PredictionOutput:
    """Make the kind of output that the format needs, from the fields of `PredictionOutput`."""
    if not (name := format.appended_output if append else format.output):
        raise UsageError("--append needs a Parquet folder or a Delta table. Choose another output.")
    output: PredictionOutput = pkgutil.resolve_name(name)(format=format, append=append, **fields)
    return output
