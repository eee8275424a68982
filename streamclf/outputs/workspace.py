"""The hidden folder in which one job at a time prepares an output."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamclf.errors import DataError, StreamclfError, TransientError
from streamclf.outputs.claims import CLAIM_NAME, claim
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, without_retries

WORK_NAME = ".streamclf"
_OPEN_MARK = "open"


class Workspace:
    """Holds the claim on an output, and a folder for each run's unfinished work."""

    def __init__(self, folder: Location, output: Location) -> None:
        self.folder = folder
        self._run: Location | None = None
        self._created = files.make_folder(folder, output)
        try:
            self.claim = claim(folder, output)
        except BaseException:
            self._remove_empty_folders()
            raise

    def run_folder(self, job: str | None, plan: str = "") -> Location:
        """Named after the job, so that a stray task of another job can add nothing to it."""
        if job is None:
            return self.folder / files.unique_name()
        return self.folder / hashlib.sha256(json.dumps([job, plan]).encode()).hexdigest()[:32]

    def open_run(self, run: Location) -> None:
        """Let tasks write into this run's folder, and drop what other runs left."""
        self.clear(but=run.name)
        files.make_folder(run)
        files.write_bytes(run / _OPEN_MARK, b"")
        self._run = run

    def clear(self, but: str = "") -> None:
        for name in set(files.children(self.folder)) - {CLAIM_NAME, but}:
            files.remove_tree(self.folder / name)

    def close(self) -> None:
        if self._run:
            with tidying():  # a task that could not be stopped will now write nothing
                self.claim.confirm()
                files.remove_files(self._run, [_OPEN_MARK])
        self.claim.release()
        self._remove_empty_folders()

    def _remove_empty_folders(self) -> None:
        for folder in (self.folder, *self._created):
            files.remove_if_empty(folder)


def require_open(run: Location, output: Location) -> None:
    """Stop a task that cannot see the client's folder, or that has outlived its job."""
    if files.size_of(run / _OPEN_MARK) is None:
        raise DataError(
            f"A task cannot see the work folder of {output}. On a cluster, the output must be on "
            "an object store, or on a file system that every worker mounts at the same path."
        )


def may_resume(error: BaseException | None) -> bool:
    """Whether a run that ended so could succeed unchanged, which makes its work worth keeping."""
    return error is not None and (
        isinstance(error, TransientError) or not isinstance(error, StreamclfError)
    )


@contextmanager
def tidying() -> Iterator[None]:
    """A failure to tidy up must not hide or delay the job's outcome; the next run tidies again."""
    with suppress(StreamclfError), without_retries():
        yield
