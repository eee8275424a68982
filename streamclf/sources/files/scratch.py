"""The folder in which a job keeps the Parquet copies of its text files."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import dask

from streamclf.errors import DataError, StreamclfError, UsageError
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt

_MARK = "open"
_removals: dict[str, Callable[[], object]] = {}  # by folder


@dataclass(frozen=True)
class Scratch:
    """A folder that is removed when the object that `create` returned is no longer used."""

    folder: Location

    @staticmethod
    def create() -> Scratch:
        if root := dask.config.get("streamclf.scratch", None):
            folder = Location.parse(root) / f".streamclf-{files.unique_name()}"
            files.make_folder(folder)
        else:
            folder = Location.parse(tempfile.mkdtemp(prefix="streamclf-"))
        scratch = Scratch(folder)
        _removals[str(folder)] = weakref.finalize(scratch, _remove, folder)
        files.write_bytes(folder / _MARK, b"")
        return scratch

    def check_reachable(self) -> None:
        with suppress(DataError):
            if files.describe(self.folder / _MARK):
                return
        raise UsageError(
            f"A worker cannot reach {self.folder.parent}, where CSV and JSON Lines are converted. "
            "Set DASK_STREAMCLF__SCRATCH to a folder or URL that the job and all workers share."
        )

    def keep(self, file: Path) -> Location:
        """Move a local file here. Its name is new, so a task that runs twice replaces nothing."""
        kept = self.folder / f"{files.unique_name()}.parquet"
        move = shutil.move if kept.is_local else kept.fs.put_file
        attempt(lambda: move(str(file), kept.path), kept, "write")
        return kept


def remove_all() -> None:
    """Remove this process's folders, before an exit that runs no handlers."""
    for remove in list(_removals.values()):
        remove()


def _remove(folder: Location) -> None:
    _removals.pop(str(folder), None)
    with suppress(StreamclfError, RuntimeError):  # At exit a store may have no threads left.
        files.remove_tree(folder)
