"""What models and predictions share: one job at a time prepares an output in a hidden folder."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Generic, Self, TypeVar

from streamclf.errors import RESUMES, StreamclfError, TransientError
from streamclf.outputs import guards, locks
from streamclf.outputs.scratch import CHECKPOINT_NAME, OPEN_MARK, tidying
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location

T = TypeVar("T")


class FolderOutput(ABC, Generic[T]):
    """The right to write one folder. Enter it before the work starts.

    `inputs` are the files that the job reads, and the folders in which it looks for them.
    """

    finished: T | None = None  # the job's result, if the folder holds it already
    _work: Location
    _run: Location | None = None  # where this run's tasks write
    _lock: locks.FileLock | locks.Lease | None = None
    _data_names: Sequence[str] = ()  # of files in the output that a reader would take for data

    def __init__(
        self, url: str | os.PathLike[str], job: str | None, inputs: Sequence[str], overwrite: bool
    ) -> None:
        self.location = guards.resolve(url)
        self._job, self._inputs, self._overwrite = job, inputs, overwrite

    @abstractmethod
    def _examine(self) -> T | None:
        """Refuse what must not be replaced, and give the result of a job that is done already."""

    @abstractmethod
    def _prepare(self) -> None:
        """The first step under the lock."""

    @abstractmethod
    def _tidy(self) -> None:
        """Remove unfinished work that no run will resume."""

    def __enter__(self) -> Self:
        guards.check_folder(self.location, self._inputs, self._data_names)
        self.finished = self._examine()  # first without the lock, so a refusal touches nothing
        with ExitStack() as stack:
            if self.finished is None or files.children(self._work):
                for folder in reversed([self._work, *files.make_folder(self._work, self.location)]):
                    stack.callback(files.remove_if_empty, folder)
                self._lock = locks.acquire(self._work, self.location)
                stack.callback(self._lock.release)
                self._prepare()
            self._held = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._held, tidying():
            if self._lock:
                self._confirm_lock()
                if self._run:  # a task that could not be stopped will now write nothing
                    files.remove_files(self._run, [OPEN_MARK])
                if not (self._job and _may_resume(error) and self._has_saved_work()):
                    self._tidy()
                elif error is not None and self._run:
                    error.add_note(RESUMES)

    def _confirm_lock(self) -> None:
        if not (self._lock and self._lock.is_held()):
            raise TransientError(
                f"This job lost its claim on {self.location}: another job took over, or the work "
                "folder was removed. Run the same command again."
            )

    def _open_run(self, plan: str = "") -> Location:
        """Named after the job, so that a stray task of another job can add nothing to it."""
        key = json.dumps([self._job or files.unique_name(), plan])
        self._run = self._work / hashlib.sha256(key.encode()).hexdigest()[:32]
        self._clear(but=self._run.name)
        files.make_folder(self._run)
        files.write_bytes(self._run / OPEN_MARK, b"")
        return self._run

    def _clear(self, but: str = "") -> None:
        for name in set(files.children(self._work)) - {locks.LOCK_NAME, but}:
            files.remove_tree(self._work / name)

    def _has_saved_work(self) -> bool:
        """Until a run is opened, what is there is an earlier run's, and stays."""
        saved = (".json", CHECKPOINT_NAME)
        return self._run is None or any(n.endswith(saved) for n in files.children(self._run))


def _may_resume(error: BaseException | None) -> bool:
    """Whether a run that ended so could succeed unchanged, which makes its work worth keeping."""
    return error is not None and (
        isinstance(error, TransientError) or not isinstance(error, StreamclfError)
    )
