"""Arrays as immutable .npy files, each named after its checksum."""

from __future__ import annotations

import hashlib
import io
import json
import math
import re
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib import format as npy

from streamclf.arrays import Array, Json
from streamclf.errors import DataError, StreamclfError, TransientError
from streamclf.models.parts import Checkpoint, Part, RowFile
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, without_retries

ARRAY_NAME = re.compile(r"[0-9a-f]{64}\.npy")
_LONGEST_HEADER = 10_000
OPEN_MARK = "open"  # a file that exists for as long as tasks may write in its folder
CHECKPOINT_NAME = "checkpoint.npz"
_WORK_PER_WRITE = 20  # Checkpoints take at most a twentieth of the time of a fit.


@dataclass(frozen=True)
class ArrayFile:
    """A manifest's entry for one .npy file."""

    sha256: str
    size: int

    def __post_init__(self) -> None:
        if not ARRAY_NAME.fullmatch(self.name) or type(self.size) is not int:
            raise ValueError("not a checksum and a size")

    @property
    def name(self) -> str:
        return f"{self.sha256}.npy"


@dataclass(frozen=True)
class StoredPart:
    """A handle to arrays in a folder, which are checked each time that they are loaded."""

    folder: Location
    arrays: dict[str, ArrayFile]

    @staticmethod
    def from_json(folder: Location, entries: Json) -> StoredPart:
        arrays = {key: ArrayFile(each["sha256"], each["size"]) for key, each in entries.items()}
        return StoredPart(folder, arrays)

    def to_json(self) -> Json:
        return {key: {"sha256": f.sha256, "size": f.size} for key, f in self.arrays.items()}

    @property
    def names(self) -> Collection[str]:
        return self.arrays.keys()

    @property
    def nbytes(self) -> int:
        return sum(file.size for file in self.arrays.values())

    @property
    def identity(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()

    def load(self) -> dict[str, Array]:
        return {key: _load(self.folder / file.name, file) for key, file in self.arrays.items()}


@dataclass(frozen=True)
class FolderStore:
    """Saves parts into a folder. With a `run` folder, it also notes there what is finished."""

    folder: Location
    run: Location | None = None

    def save(self, name: str, arrays: Mapping[str, Array]) -> Part:
        if self.run:
            require_open(self.run, self.folder.parent)
        part = self.write(arrays)
        if self.run:
            files.write_bytes(_note(self.run, name), json.dumps(part.to_json()).encode())
        return part

    def find(self, name: str) -> Part | None:
        """Return the part that an earlier run saved under this name, if it is intact."""
        note = files.read_bytes(_note(self.run, name)) if self.run else None
        try:
            part = StoredPart.from_json(self.folder, json.loads(note or b""))
        except (ValueError, TypeError, KeyError, AttributeError):
            return None
        return part if self.is_intact(part) else None

    def checkpoint(self) -> Checkpoint:
        return FileCheckpoint(self.run) if self.run else Checkpoint()

    def scratch(self) -> AbstractContextManager[Callable[[Array], RowFile]]:
        # A run always uses the same name, so that it clears what a killed attempt has left.
        folder = (
            self.run / "scratch" if self.run else self.folder / f"scratch-{files.unique_name()}"
        )
        return scratch_folder(folder, self.folder.parent)

    def is_intact(self, part: StoredPart) -> bool:
        try:
            for file in part.arrays.values():
                check_size(self.folder / file.name, file)
                deque(_checked_blocks(self.folder / file.name, file), maxlen=0)
        except DataError:
            return False
        return True

    def write(self, arrays: Mapping[str, Array]) -> StoredPart:
        return StoredPart(self.folder, {key: self._write(array) for key, array in arrays.items()})

    def adopt(self, part: Part) -> StoredPart:
        """Return the part as stored in this folder, copying or writing it if it is elsewhere."""
        if not isinstance(part, StoredPart):
            return self.write(part.load())
        for file in part.arrays.values():
            source = part.folder / file.name
            check_size(source, file)
            if str(part.folder) != str(self.folder):
                blocks = partial(_checked_blocks, source, file)
                files.write_whole(self.folder / file.name, blocks, self.run)
        return StoredPart(self.folder, part.arrays)

    def _write(self, array: Array) -> ArrayFile:
        chunks = _encode(np.asarray(array))
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
        file = ArrayFile(digest.hexdigest(), sum(map(len, chunks)))
        # Written even if the name is taken, which mends a damaged file.
        files.write_whole(self.folder / file.name, lambda: chunks, self.run)
        return file


def check_size(source: Location, file: ArrayFile) -> None:
    if (found := files.size_of(source)) is None:
        raise DataError(
            f"The model's file {source} is missing. If the model was replaced during this job, "
            "run it again; on a cluster, every worker must see this path. Otherwise restore the "
            "model from a copy, or fit it again."
        )
    if found != file.size:
        raise damaged(source, f"it has {found:,} bytes where {file.size:,} are expected")


def damaged(file: Location, how: str) -> DataError:
    return DataError(
        f"The model's file {file} is damaged: {how}. "
        "Restore the model from a copy, or fit it again."
    )


def _note(run: Location, name: str) -> Location:
    return run / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.json"


def _encode(array: Array) -> list[Any]:
    """The header and the body of an .npy file; the body is the array's own memory."""
    if array.dtype.hasobject:
        raise TypeError(f"A model's arrays hold plain values, not {array.dtype}")
    header = io.BytesIO()
    fields = npy.header_data_from_array_1_0(array)
    npy.write_array_header_1_0(header, fields)
    body = np.ascontiguousarray(array.T if fields["fortran_order"] else array)
    return [header.getvalue(), body.reshape(-1).view(np.uint8).data]


def _checked_blocks(source: Location, file: ArrayFile) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for block in files.blocks_of(source, file.size):
        digest.update(block)
        yield block
    if digest.hexdigest() != file.sha256:
        raise damaged(source, "its checksum does not match")


def _load(source: Location, file: ArrayFile) -> Array:
    check_size(source, file)  # A wrong size in the manifest must not be allocated.
    buffer, end = np.empty(file.size, np.uint8), 0
    for block in _checked_blocks(source, file):
        start, end = end, end + len(block)
        buffer[start:end] = np.frombuffer(block, np.uint8)
    try:
        return _decode(buffer)
    except (ValueError, TypeError) as error:
        raise damaged(source, "it is not an array of plain values") from error


def _decode(buffer: Array) -> Array:
    """The array in an .npy file's bytes, sharing their memory."""
    header = io.BytesIO(buffer[:_LONGEST_HEADER].tobytes())
    npy.read_magic(header)
    shape, fortran_order, dtype = npy.read_array_header_1_0(header)
    body = buffer[header.tell() :]
    if dtype.hasobject or len(body) != math.prod(shape) * dtype.itemsize:
        raise ValueError("the header does not describe the body")
    return np.ndarray(shape, dtype, body, order="F" if fortran_order else "C")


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
