"""Folders that a job's tasks write in, and arrays that they hand each other through one."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import DataError, StreamclfError, TransientError
from streamclf.models.parts import RowFile
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, without_retries

OPEN_MARK = "open"  # in a folder, for as long as tasks may write there


def require_open(run: Location, output: Location) -> None:
    """Stop a task that cannot see the client's folder, or that has outlived its job."""
    if files.size_of(run / OPEN_MARK) is None:
        raise DataError(
            f"A task cannot see the work folder of {output}. On a cluster, the output must be on "
            "an object store, or on a file system that every worker mounts at the same path."
        )


@contextmanager
def tidying() -> Iterator[None]:
    """A failure to tidy up must not hide or delay the job's outcome; the next run tidies again."""
    with suppress(StreamclfError), without_retries():
        yield


@contextmanager
def scratch_folder(folder: Location, output: Location) -> Iterator[Callable[[Array], RowFile]]:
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
