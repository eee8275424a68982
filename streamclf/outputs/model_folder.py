"""Writes a model: immutable array files first, and the manifest that names them last."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from streamclf.arrays import Json
from streamclf.errors import DataError, TransientError, UsageError
from streamclf.models.parts import MemoryStore, Part, PartStore
from streamclf.outputs import guards
from streamclf.outputs.manifest import (
    ARRAYS_NAME,
    MANIFEST_NAME,
    WORK_NAME,
    StoredModel,
    encode_manifest,
    is_manifest,
    parse_manifest,
    read_model,
)
from streamclf.outputs.stored_parts import ARRAY_NAME, FolderStore, tidying
from streamclf.outputs.workspace import FolderOutput
from streamclf.sources.files.record import RECORD_NAME
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt

_UNDER = " under "  # between a job and its plan, in a manifest


@dataclass(frozen=True)
class Plan:
    """The resources that a job's result depends on."""

    memory_limit: int
    workers: str


@dataclass(kw_only=True, eq=False, repr=False)
class ModelOutput(FolderOutput[StoredModel]):
    """A model's folder. Tasks save parts through `store`, and `commit` writes the manifest.

    `replaces` is the checksum of the model that the job builds on, and `read_from` its folder.
    That model may be replaced without `overwrite`; one that has since taken its place never is.
    Under another `plan` the job runs again. Its saved work is kept unless the memory limit differs.
    """

    replaces: str | None = None
    read_from: str | None = None
    plan: Plan | None = None
    is_complete: bool = True  # A job sets this to False so that the same command runs again.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._in_place = bool(
            self.replaces and self.read_from and _is_same(self.location, self.read_from)
        )
        self._arrays = self.location / ARRAYS_NAME
        self.store = FolderStore(self._arrays)

    def commit(self, description: Json, parts: Mapping[str, Part]) -> StoredModel:
        """Make the folder hold this model, in one step."""
        stored = {name: self.store.adopt(part) for name, part in parts.items()}
        data = encode_manifest(description, stored, self._planned_job)
        attempt(lambda: files.sync(self._arrays), self.location, "write")
        self._confirm_lock()
        self._refuse_if_replaced()
        files.write_bytes(self.location / MANIFEST_NAME, data, self._run)
        attempt(lambda: files.sync(self.location), self.location, "write")
        with tidying():
            self._remove_unused()
        return parse_manifest(self.location, data)

    @property
    def _planned_job(self) -> str | None:
        """The job's identity in the manifest, which includes the resources that it ran with."""
        if self.job and not self.is_complete:
            return f"{self.job}{_UNDER}a fault"
        if self.job and self.plan:
            return f"{self.job}{_UNDER}{self.plan.memory_limit} bytes, {self.plan.workers}"
        return self.job

    def _is_own(self, model: StoredModel) -> bool:
        """Whether this job made the model, under any plan."""
        return (model.job or "").partition(_UNDER)[0] == self.job

    def _prepare(self) -> None:
        self.finished = self._examine()
        self._arrays_before = set(files.children(self._arrays))
        run = self._open_run(str(self.plan.memory_limit) if self.plan else "")
        self.store = FolderStore(self._arrays, run)
        files.make_folder(self._arrays)

    def _tidy(self) -> None:
        self._clear()
        self._remove_unused()
        files.remove_if_empty(self._arrays)

    def _examine(self) -> StoredModel | None:
        data = self._own_manifest()
        self._refuse_if_replaced()
        if data is None or self.overwrite:
            return None
        try:
            old = parse_manifest(self.location, data)
        except DataError:
            raise guards.needs_overwrite(self.location, "a damaged or newer model") from None
        if self._is_own(old):
            with suppress(DataError):  # If the model is damaged, the job makes it again.
                parts = old.parts.values()
                if old.job == self._planned_job and all(map(self.store.is_intact, parts)):
                    return read_model(self.location)
        elif old.checksum != self.replaces:
            raise guards.needs_overwrite(self.location, "another job's model")
        return None

    def _refuse_if_replaced(self) -> None:
        """Refuse to update in place a model that another job changed after this one read it."""
        if self._in_place and (data := files.read_bytes(self.location / MANIFEST_NAME)):
            now = parse_manifest(self.location, data)
            if now.checksum != self.replaces and not self._is_own(now):
                raise TransientError(
                    f"Another job changed the model {self.location} after this one had read it, "
                    "so nothing was written. Run the same command again."
                )

    def _own_manifest(self) -> bytes | None:
        """Return the manifest's bytes, if any. Refuse a folder that holds foreign files."""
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

    def _remove_unused(self) -> None:
        """Delete arrays that the stored manifest, whether old or new, does not name."""
        data = files.read_bytes(self.location / MANIFEST_NAME)
        try:
            parts = parse_manifest(self.location, data).parts.values() if data is not None else []
            used = {file.name for part in parts for file in part.arrays.values()}
        except DataError:
            used = self._arrays_before
        ours = filter(ARRAY_NAME.fullmatch, files.children(self._arrays))
        files.remove_files(self._arrays, set(ours) - used)


def _is_same(folder: Location, shown: str) -> bool:
    with suppress(OSError):
        return os.path.samefile(folder.path, shown) if folder.is_local else str(folder) == shown
    return False


def work_store(url: str | os.PathLike[str]) -> PartStore:
    """Return a store for the parts of a model that is not saved yet. The caller removes it."""
    folder: Location = guards.resolve(url) / "parts"
    files.make_folder(folder)
    return FolderStore(folder)


@dataclass(frozen=True)
class ModelDestination:
    """Where a new model goes: a folder; or else memory, with large parts in `work_dir`."""

    url: str | None = None
    overwrite: bool = False
    work_dir: str | None = None

    def open(
        self, job: str | None, inputs: list[str], **more: Any
    ) -> AbstractContextManager[ModelOutput | None]:
        """Claim the folder, with `more` fields of `ModelOutput`. A model in memory gets None."""
        if self.url is None:
            return nullcontext()
        return ModelOutput(self.url, job=job, inputs=inputs, overwrite=self.overwrite, **more)

    def store(self, output: ModelOutput | None) -> PartStore:
        if output:
            return output.store
        return work_store(self.work_dir) if self.work_dir else MemoryStore()
