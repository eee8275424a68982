"""The base of model and prediction outputs: locking, the hidden work folder, and resuming."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from typing import Generic, Self, TypeVar

from streamclf.errors import RESUMES, StreamclfError, TransientError
from streamclf.outputs import guards, locks
from streamclf.outputs.manifest import WORK_NAME
from streamclf.outputs.stored_parts import CHECKPOINT_NAME, OPEN_MARK, tidying
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class FolderOutput(ABC, Generic[T]):
    """A context manager that holds the sole right to write one folder.

    `job` identifies the work, so that the same job can resume or be skipped. With None it cannot.
    `inputs` are the files that the job reads, and the folders in which it looks for them.
    """

    url: str | os.PathLike[str]
    _: KW_ONLY
    job: str | None
    inputs: Sequence[str]
    overwrite: bool

    def __post_init__(self) -> None:
        self.location = guards.resolve(self.url)
        self.finished: T | None = None  # the job's result, if the folder holds it already
        self._work = self.location / WORK_NAME
        self._run: Location | None = None  # the folder in `_work` where this run's tasks write
        self._lock: locks.FileLock | locks.Lease | None = None
        self._data_names: Sequence[str] = ()  # see `OutputFormat.data_names`

    @abstractmethod
    def _examine(self) -> T | None:
        """Refuse what must not be replaced, and give the result of a job that is done already."""

    @abstractmethod
    def _prepare(self) -> None:
        """Get ready to write. This is the first step after the lock is taken."""

    @abstractmethod
    def _tidy(self) -> None:
        """Remove unfinished work that no run will resume."""

    def __enter__(self) -> Self:
        guards.check_folder(self.location, self.inputs, self._data_names)
        self.finished = self._examine()  # No lock yet, so that a refusal creates no file.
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
                if self._run:  # Without the mark, a task that is still running writes nothing.
                    files.remove_files(self._run, [OPEN_MARK])
                if not (self.job and _may_resume(error) and self._has_saved_work()):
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
        """Make a folder named after the job, so that another job's tasks cannot add to it."""
        key = json.dumps([self.job or files.unique_name(), plan])
        self._run = self._work / hashlib.sha256(key.encode()).hexdigest()[:32]
        self._clear(but=self._run.name)
        files.make_folder(self._run)
        files.write_bytes(self._run / OPEN_MARK, b"")
        return self._run

    def _clear(self, but: str = "") -> None:
        for name in set(files.children(self._work)) - {locks.LOCK_NAME, but}:
            files.remove_tree(self._work / name)

    def _has_saved_work(self) -> bool:
        """Whether there is work to resume. Before this run opens, an earlier run may have some."""
        saved = (".json", CHECKPOINT_NAME)
        return self._run is None or any(n.endswith(saved) for n in files.children(self._run))


def _may_resume(error: BaseException | None) -> bool:
    """Whether the same command could succeed after this error, so that its work is kept."""
    return error is not None and (
        isinstance(error, TransientError) or not isinstance(error, StreamclfError)
    )
