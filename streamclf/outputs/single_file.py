"""Reports, pages and tables: single small files, written whole or not at all."""

import os
import tempfile
from collections.abc import Sequence

from streamclf.errors import DataError, UsageError
from streamclf.outputs import guards
from streamclf.sources.files.listing import is_note
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt

Url = str | os.PathLike[str]
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")


def check_writable(url: Url, inputs: Sequence[str] = (), outputs: Sequence[Url] = ()) -> None:
    """Refuse now what `write_file` would refuse after the work. Leaves nothing behind.

    `outputs` are the folders that the same job will write, which hold nothing but their own files.
    """
    if _is_stream(url):
        return
    file = _allowed_target(url, inputs)
    for output in map(guards.resolve, outputs):
        if f"{file}/".startswith(f"{output}/"):
            raise guards.inside_output(file, output)
        if str(output).startswith(f"{file}/"):
            raise UsageError(f"{file} is to be a folder, which holds {output}. Name a file.")
    if file.is_local:
        folder = file.parent
        while not os.path.lexists(folder.path):
            folder = folder.parent
        if not os.path.isdir(folder.path):
            raise DataError(f"Cannot write {file}: {folder} is not a folder. Check the path.")
        attempt(lambda: tempfile.TemporaryFile(dir=folder.path).close(), file, "write")
    else:
        probe = file.parent / f".streamclf-{files.unique_name()}.tmp"
        files.make_folder(file.parent)
        attempt(lambda: file.fs.pipe_file(probe.path, b""), file, "write")
        files.remove_files(file.parent, [probe.name])


def write_file(url: Url, data: bytes, inputs: Sequence[str] = ()) -> None:
    """Create or replace a file in one step."""
    if _is_stream(url):
        stream = Location.parse(url)
        attempt(lambda: _append(stream.path, data), stream, "write")
        return
    file = _allowed_target(url, inputs)
    files.make_folder(file.parent)
    files.write_bytes(file, data)


def _is_stream(url: Url) -> bool:
    """A pipe or a device, such as /dev/stdout, is written to and never replaced."""
    path = os.fspath(url)
    if path in ("/dev/stdout", "/dev/stderr") or path.startswith("/dev/fd/"):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _append(path: str, data: bytes) -> None:
    with open(path, "ab") as stream:
        stream.write(data)


def _allowed_target(url: Url, inputs: Sequence[str]) -> Location:
    file = guards.resolve(url)
    guards.refuse_nesting(file)
    guards.refuse_overlap(file, inputs, is_note=is_note(file.name))
    if file.name in _ZARR_METADATA:
        raise UsageError(f"{file} has the name of Zarr's metadata. Choose another name.")
    found = files.describe(file)
    if found and found["type"] == "directory":
        raise UsageError(f"{file} is a folder. Give the name of a file.")
    if found and found["size"] and b"".join(files.blocks_of(file, 4)) == b"PAR1":
        raise UsageError(
            f"{file} holds Parquet data, so it is never replaced. Choose another name."
        )
    return file
