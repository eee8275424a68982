"""Writes a model: immutable array files first, and the manifest that names them last."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from streamclf.arrays import Json
from streamclf.errors import DataError, UsageError
from streamclf.models.parts import MemoryStore, Part, PartStore
from streamclf.outputs import guards
from streamclf.outputs.manifest import (
    ARRAYS_NAME,
    MANIFEST_NAME,
    StoredModel,
    encode_manifest,
    is_manifest,
    parse_manifest,
    read_model,
)
from streamclf.outputs.stored_parts import ARRAY_NAME, FolderStore, StoredPart
from streamclf.outputs.workspace import WORK_NAME, Workspace, may_resume, tidying
from streamclf.sources.files.record import RECORD_NAME
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt


class ModelOutput:
    """The right to write one model folder. Enter it before the work starts.

    `inputs` are the files that the job reads, and the folders in which it looks for them.
    `replaces` is the checksum of a model that may be replaced without `overwrite`.
    """

    store: FolderStore

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        job: str | None,
        inputs: Sequence[str],
        overwrite: bool,
        replaces: str | None = None,
    ) -> None:
        self.location = guards.resolve(url)
        self.finished: StoredModel | None = None
        self._job, self._inputs, self._overwrite, self._replaces = job, inputs, overwrite, replaces
        self._arrays = self.location / ARRAYS_NAME
        self._workspace: Workspace | None = None

    def __enter__(self) -> Self:
        guards.check_folder(self.location, self._inputs)
        self._examine()  # first without the claim, so that a refusal touches nothing
        if self.finished and not files.children(self.location / WORK_NAME):
            self.store = FolderStore(self._arrays)
            return self
        workspace = Workspace(self.location / WORK_NAME, self.location)
        try:
            self._examine()
            self._found = set(files.children(self._arrays))
            self._run = workspace.run_folder(self._job)
            workspace.open_run(self._run)
            files.make_folder(self._arrays)
        except BaseException:
            workspace.close()
            raise
        self._workspace, self.store = workspace, FolderStore(self._arrays, self._run)
        return self

    def commit(self, description: Json, parts: Mapping[str, Part]) -> StoredModel:
        """Make the folder hold this model, in one step."""
        assert self._workspace, "commit() needs an entered, unfinished output"
        stored = {name: self.store.adopt(part) for name, part in parts.items()}
        data = encode_manifest(description, stored, self._job)
        attempt(lambda: files.sync(self._arrays), self.location, "write")
        self._workspace.claim.confirm()
        files.write_bytes(self.location / MANIFEST_NAME, data, self._run)
        attempt(lambda: files.sync(self.location), self.location, "write")
        with tidying():
            self._remove_unused()
        return parse_manifest(self.location, data)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._workspace is None:
            return
        try:
            with tidying():
                if not (self._job and may_resume(error) and self._has_saved_parts()):
                    self._workspace.claim.confirm()
                    self._workspace.clear()
                    self._remove_unused()
                    files.remove_if_empty(self._arrays)
        finally:
            self._workspace.close()

    def _examine(self) -> None:
        """Refuse what must not be replaced, and notice a job that is done already."""
        data, self.finished = self._own_manifest(), None
        if data is None or self._overwrite:
            return
        try:
            old = parse_manifest(self.location, data)
        except DataError:
            raise guards.needs_overwrite(self.location, "a damaged or newer model") from None
        if self._job is not None and old.job == self._job:
            with suppress(DataError):  # if damaged, the same job makes it again
                if all(map(FolderStore(self._arrays).is_intact, old.parts.values())):
                    self.finished = read_model(self.location)
        elif old.checksum != self._replaces:
            raise guards.needs_overwrite(self.location, "another job's model")

    def _own_manifest(self) -> bytes | None:
        names = set(files.children(self.location))
        if RECORD_NAME in names:
            raise UsageError(
                f"{self.location} holds predictions, which a model never replaces. "
                "Choose another output, or remove them."
            )
        guards.refuse_foreign(self.location, names - {MANIFEST_NAME, ARRAYS_NAME, WORK_NAME})
        arrays = files.children(self._arrays)
        foreign = [f"{ARRAYS_NAME}/{name}" for name in arrays if not ARRAY_NAME.fullmatch(name)]
        data = files.read_bytes(self.location / MANIFEST_NAME)
        if data is not None and not is_manifest(data) and not arrays:
            foreign.append(MANIFEST_NAME)
        guards.refuse_foreign(self.location, foreign)
        return data

    def _has_saved_parts(self) -> bool:
        return any(name.endswith(".json") for name in files.children(self._run))

    def _remove_unused(self) -> None:
        """Go by the manifest that is there now: an interrupt may have come on either side of it."""
        data = files.read_bytes(self.location / MANIFEST_NAME)
        try:
            parts = parse_manifest(self.location, data).parts.values() if data is not None else []
            stored = [part for part in parts if isinstance(part, StoredPart)]
            used = {file.name for part in stored for file in part.arrays.values()}
        except DataError:
            used = self._found
        ours = filter(ARRAY_NAME.fullmatch, files.children(self._arrays))
        files.remove_files(self._arrays, set(ours) - used)


def work_store(url: str | os.PathLike[str]) -> PartStore:
    """A place for the parts of a model that is not saved yet. They stay until it is removed."""
    folder: Location = guards.resolve(url) / "parts"
    files.make_folder(folder)
    return FolderStore(folder)


@dataclass(frozen=True)
class ModelDestination:
    """Where a new model goes: a folder; or else memory, with large parts in `work_dir`."""

    url: str | None = None
    overwrite: bool = False
    work_dir: str | None = None

    @contextmanager
    def open(
        self, job: str | None, inputs: list[str], replaces: str | None = None
    ) -> Iterator[ModelOutput | None]:
        if self.url is None:
            yield None
            return
        with ModelOutput(
            self.url, job=job, inputs=inputs, overwrite=self.overwrite, replaces=replaces
        ) as output:
            yield output

    def store(self, output: ModelOutput | None) -> PartStore:
        if output:
            return output.store
        if self.work_dir:
            return work_store(self.work_dir)
        return MemoryStore()
