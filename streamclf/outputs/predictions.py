"""Writes predictions: tasks stage parts, and one commit makes them the output."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import TransientError, UsageError
from streamclf.outputs import guards, partitioning, publishing
from streamclf.outputs.manifest import MANIFEST_NAME, WORK_NAME
from streamclf.outputs.parquet_writing import storable_schema
from streamclf.outputs.staged_shards import ShardWriter, StagedFiles, StagedShard, staged_shards
from streamclf.outputs.workspace import FolderOutput
from streamclf.sources.contract import Mapper
from streamclf.sources.files.record import RECORD_NAME, SUCCESS_NAME, PredictionsRecord
from streamclf.stores import file_operations as files

_OTHER_FORMATS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".feather", ".arrow", ".npy")


def is_zarr(url: str | os.PathLike[str]) -> bool:
    return _ending(url) == ".zarr"


def _ending(url: str | os.PathLike[str]) -> str:
    return os.path.splitext(os.fspath(url).rstrip("/").lower())[1]


class PredictionOutput(FolderOutput[Json]):
    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        job: str | None,
        inputs: Sequence[str],
        overwrite: bool,
        schema: pa.Schema,
        keys: tuple[str, ...] = (),
    ) -> None:
        super().__init__(url, job, inputs, overwrite)
        self._work = publishing.work_folder(self.location)
        if keys and is_zarr(url):
            raise UsageError(
                "--partition-by makes folders of Parquet. Give an output without .zarr."
            )
        partitioning.check_keys(schema, keys)
        self._keys = keys
        self._schema = storable_schema(pa.schema([f for f in schema if f.name not in keys]))
        if (ending := _ending(url)) in _OTHER_FORMATS:
            raise UsageError(
                f"Predictions cannot be written as {ending}. They are a folder of Parquet parts, "
                "or a Zarr group if the name ends in .zarr."
            )
        self._is_zarr = is_zarr(url)
        if self._is_zarr:
            from streamclf.outputs.zarr_encoding import check_schema

            check_schema(schema)
        else:
            self._data_names = ["part-00000.parquet"]

    def begin(self, plan: str, parts: int, task_bytes: int) -> dict[int, Json]:
        """Start staging. Gives the receipts of the parts that this job and plan have finished."""
        self._count, run = parts, self._open_run(f"{parts} {plan}")
        self.writer = ShardWriter(
            run, self.location, self._schema, self._is_zarr, task_bytes, self._keys
        )
        return {index: part.receipt for index, part in staged_shards(run, parts).items()}

    def commit(self, result: Json, mapper: Mapper) -> None:
        """Make the staged parts the output."""
        parts = list(staged_shards(self.writer.run, self._count).values())
        if len(parts) < self._count:
            raise TransientError(
                f"Only {len(parts):,} of the {self._count:,} parts of {self.location} are in its "
                "work folder. Run the same command again, and leave that folder alone meanwhile."
            )
        if self._is_zarr:
            from streamclf.outputs.zarr_output import assemble

            ready = assemble(self.writer, parts, mapper)
        else:
            ready = self._parquet_files(parts)
        sources = {name: self.writer.run / file for name, (file, _) in ready.items()}
        record = PredictionsRecord(
            self._job, result, {name: size for name, (_, size) in ready.items()}
        )
        _, old = self._own_files()  # again: somebody may have put a file there meanwhile
        self._confirm_lock()
        if publishing.can_rename(self.location):
            publishing.rename_in(self.location, sources, record)
        else:
            publishing.copy_in(self.location, sources, record, old)
        self._job = None  # so nothing is kept to resume from

    def _prepare(self) -> None:
        publishing.restore(self.location)
        self.finished = self._examine()

    def _tidy(self) -> None:
        publishing.restore(self.location)
        self._clear()

    def _examine(self) -> Json | None:
        record, held = self._own_files()
        if record is None or self._overwrite:
            return None
        if self._job is None or record.job != self._job:
            raise guards.needs_overwrite(self.location, "another job's predictions")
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
        guards.refuse_foreign(self.location, held.keys() - record.files.keys())
        return record, held

    def _parquet_files(self, parts: list[StagedShard]) -> StagedFiles:
        if not parts:  # even no rows have a schema
            self.writer.write(0, iter(()), dict)
            parts = [staged_shards(self.writer.run, 1)[0]]
        parts = [part for part in parts if part.rows] or parts[:1]
        pieces = [piece for part in parts for piece in part.files]
        if len({folder for folder, _, _ in pieces}) > partitioning.MOST_FOLDERS:
            raise partitioning.too_many_folders(self._keys)
        digits, ready = max(5, len(str(len(pieces)))), {}
        numbers: dict[str, Iterator[int]] = defaultdict(count)
        for folder, file, size in pieces:
            name = f"part-{next(numbers[folder]):0{digits}}.parquet"
            ready[f"{folder}/{name}" if folder else name] = (file, size)
        return ready
