"""A job's temporary files: the checkpoint of a fit, and arrays that tasks hand each other."""

import io
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from zipfile import BadZipFile

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import DataError, StreamclfError, TransientError
from streamclf.models.parts import Checkpoint, RowFile
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, without_retries

OPEN_MARK = "open"  # a file that exists for as long as tasks may write in its folder
CHECKPOINT_NAME = "checkpoint.npz"
_WORK_PER_WRITE = 20  # Checkpoints take at most a twentieth of the time of a fit.


def require_open(run: Location, output: Location) -> None:
    """Stop a task that cannot see the client's folder, or that has outlived its job."""
    if files.size_of(run / OPEN_MARK) is None:
        raise DataError(
            f"A task cannot see the work folder of {output}. On a cluster, the output must be on "
            "an object store, or on a file system that every worker mounts at the same path."
        )


@contextmanager
def tidying() -> Iterator[None]:
    """Ignore failures of cleaning up, which would hide the job's outcome. The next run retries."""
    with suppress(StreamclfError), without_retries():
        yield


@contextmanager
def scratch_folder(folder: Location, output: Location) -> Iterator[Callable[[Array], RowFile]]:
    """Yield a function with which tasks store arrays in `folder`, and remove it afterwards."""
    files.remove_tree(folder)
    files.make_folder(folder, output)
    files.write_bytes(folder / OPEN_MARK, b"")
    try:
        yield partial(_put, folder, output)
    finally:
        with tidying():
            files.remove_files(folder, [OPEN_MARK])
            files.remove_tree(folder)


@dataclass(frozen=True)
class _ArrayRows:
    """An array in a raw file, from which ranges of rows are read."""

    file: Location
    dtype: np.dtype
    row_shape: tuple[int, ...]

    def __getitem__(self, rows: slice) -> Array:
        size = self.dtype.itemsize * math.prod(self.row_shape)
        start, end = rows.start * size, rows.stop * size
        read = partial(self.file.fs.cat_file, self.file.path, start=start, end=end)
        data = files.unless_absent(read, self.file, "read") or b""
        if len(data) != end - start:
            raise TransientError(
                f"The work file {self.file} was removed or cut short during the job. "
                "Run the same command again."
            )
        return np.frombuffer(data, self.dtype).reshape(-1, *self.row_shape)


def _put(folder: Location, output: Location, array: Array) -> RowFile:
    require_open(folder, output)
    file, body = folder / files.unique_name(), np.ascontiguousarray(array).reshape(-1)
    files.write_whole(file, lambda: [body.view(np.uint8).data])
    return _ArrayRows(file, array.dtype, array.shape[1:])


class FileCheckpoint(Checkpoint):
    """The state of an unfinished fit, as one file in its work folder."""

    def __init__(self, run: Location) -> None:
        self._file = run / CHECKPOINT_NAME
        self._unwritten: Mapping[str, Array] | None = None
        self._due = -math.inf

    def load(self) -> dict[str, Array] | None:
        try:
            with np.load(io.BytesIO(files.read_bytes(self._file) or b"")) as stored:
                return dict(stored)
        except (EOFError, BadZipFile, ValueError, TypeError, NotImplementedError):
            return None  # Without a usable checkpoint, the fit starts from the beginning.

    def save(self, arrays: Mapping[str, Array]) -> None:
        self._unwritten = arrays
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._unwritten is None:
            return
        start, archive = time.monotonic(), io.BytesIO()
        np.savez(archive, allow_pickle=False, **self._unwritten)
        files.write_whole(self._file, lambda: [archive.getbuffer()])
        self._unwritten, self._due = None, start + _WORK_PER_WRITE * (time.monotonic() - start)
