"""Writes predictions: tasks stage parts, and one commit makes them the output."""

import os
from collections.abc import Sequence
from typing import Self

import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import TransientError, UsageError
from streamclf.outputs import guards, publishing
from streamclf.outputs.manifest import MANIFEST_NAME
from streamclf.outputs.parquet_writing import storable_schema
from streamclf.outputs.staged_parts import PartWriter, StagedFiles, StagedPart, staged_parts
from streamclf.outputs.workspace import WORK_NAME, Workspace, may_resume, tidying
from streamclf.sources.contract import Mapper
from streamclf.sources.files.record import RECORD_NAME, SUCCESS_NAME, Record
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location

_OTHER_FORMATS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".feather", ".arrow", ".npy")


class PredictionOutput:
    """The right to write one folder of predictions. Enter it before the work starts.

    `inputs` are the files that the job reads, and the folders in which it looks for them.
    """

    writer: PartWriter

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        job: str | None,
        inputs: Sequence[str],
        overwrite: bool,
        schema: pa.Schema,
    ) -> None:
        self.location = guards.resolve(url)
        self.finished: Json | None = None
        self._job, self._inputs, self._overwrite = job, inputs, overwrite
        self._schema = storable_schema(schema)
        ending = os.path.splitext(os.fspath(url).rstrip("/").lower())[1]
        if ending in _OTHER_FORMATS:
            raise UsageError(
                f"Predictions cannot be written as {ending}. They are a folder of Parquet parts, "
                "or a Zarr group if the name ends in .zarr."
            )
        self._is_zarr = ending == ".zarr"
        if self._is_zarr:
            from streamclf.outputs.zarr_encoding import check_schema

            check_schema(schema)
        self._workspace: Workspace | None = None
        self._run: Location | None = None
        self._committed = False

    def __enter__(self) -> Self:
        holds = [] if self._is_zarr else ["part-00000.parquet"]
        guards.check_folder(self.location, self._inputs, holds)
        self._examine()  # first without the claim, so that a refusal touches nothing
        folder = publishing.work_folder(self.location)
        if self.finished is not None and not files.children(folder):
            return self
        workspace = Workspace(folder, self.location)
        try:
            publishing.restore(self.location)
            self._examine()
        except BaseException:
            workspace.close()
            raise
        self._workspace = workspace
        return self

    def begin(self, plan: str, parts: int) -> dict[int, Json]:
        """Start staging. Gives the receipts of the parts that this job and plan have finished."""
        assert self._workspace, "begin() needs an entered, unfinished output"
        self._count = parts
        self._run = self._workspace.run_folder(self._job, f"{parts} {plan}")
        self._workspace.open_run(self._run)
        self.writer = PartWriter(self._run, self.location, self._schema, self._is_zarr)
        return {index: part.receipt for index, part in staged_parts(self._run, parts).items()}

    def commit(self, result: Json, mapper: Mapper) -> None:
        """Make the staged parts the output."""
        assert self._workspace, "commit() follows begin()"
        parts = self._all_parts()
        if self._is_zarr:
            from streamclf.outputs.zarr_output import assemble

            ready = assemble(self.writer, parts, mapper)
        else:
            ready = self._parquet_files(parts)
        sources = {name: self.writer.run / file for name, (file, _) in ready.items()}
        record = Record(self._job, result, {name: size for name, (_, size) in ready.items()})
        _, old = self._own_files()  # again: somebody may have put a file there meanwhile
        self._workspace.claim.confirm()
        if publishing.can_rename(self.location):
            publishing.rename_in(self.location, sources, record)
        else:
            publishing.copy_in(self.location, sources, record, old)
        self._committed = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._workspace is None:
            return
        try:
            with tidying():
                if self._committed or not (self._job and may_resume(error) and self._has_parts()):
                    self._workspace.claim.confirm()
                    publishing.restore(self.location)
                    self._workspace.clear()
        finally:
            self._workspace.close()

    def _has_parts(self) -> bool:
        """Before `begin`, what is there is an earlier run's, and stays."""
        return self._run is None or any(n.endswith(".json") for n in files.children(self._run))

    def _examine(self) -> None:
        """Refuse what must not be replaced, and notice a job that is done already."""
        record, held = self._own_files()
        self.finished = None
        if record is None or self._overwrite:
            return
        if self._job is None or record.job != self._job:
            raise guards.needs_overwrite(self.location, "another job's predictions")
        if held == record.files and files.size_of(self.location / SUCCESS_NAME) is not None:
            self.finished = record.result

    def _own_files(self) -> tuple[Record | None, dict[str, int]]:
        """The record and the data files of the present output, which must all be ours."""
        names = set(files.children(self.location)) - {WORK_NAME}
        if MANIFEST_NAME in names and guards.holds_model(self.location):
            raise UsageError(
                f"{self.location} holds a model, which predictions never replace. "
                "Choose another output."
            )
        record = Record.read(self.location) if RECORD_NAME in names else None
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

    def _all_parts(self) -> list[StagedPart]:
        found = staged_parts(self.writer.run, self._count)
        if len(found) < self._count:
            raise TransientError(
                f"Only {len(found):,} of the {self._count:,} parts of {self.location} are in its "
                "work folder. Run the same command again, and leave that folder alone meanwhile."
            )
        return [found[index] for index in range(self._count)]

    def _parquet_files(self, parts: list[StagedPart]) -> StagedFiles:
        if not parts:  # even no rows have a schema
            self.writer.write(0, iter(()), dict)
            parts = [staged_parts(self.writer.run, 1)[0]]
        parts = [part for part in parts if part.rows] or parts[:1]
        digits = max(5, len(str(len(parts))))
        return {
            f"part-{number:0{digits}}.parquet": (part.file, part.size)
            for number, part in enumerate(parts)
        }
