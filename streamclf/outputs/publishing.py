"""Moves finished files to where readers look, so that they see all of them or none."""

import ctypes
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from streamclf.outputs.manifest import WORK_NAME
from streamclf.sources.files.record import RECORD_NAME, SUCCESS_NAME, PredictionsRecord, folder_of
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt

StagedLocations = Mapping[str, Location]  # the staged file for each relative path of the output

_NEW, _OLD = "new", "old"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def can_rename(output: Location) -> bool:
    return output.is_local and not _is_fixed(output)


def work_folder(output: Location) -> Location:
    """Return the staging folder: beside an output that can be renamed, and otherwise inside."""
    return (
        output.parent / f".{output.name}{WORK_NAME}" if can_rename(output) else output / WORK_NAME
    )


def rename_in(output: Location, sources: StagedLocations, record: PredictionsRecord) -> None:
    """Gather the files in a new local folder, and swap that with the output."""
    new, old = work_folder(output) / _NEW, work_folder(output) / _OLD
    files.remove_tree(new)
    files.make_folder(new)
    files.write_bytes(new / RECORD_NAME, record.encode())
    files.write_bytes(new / SUCCESS_NAME, b"")
    for name, source in sources.items():
        _move(source, new / name)
    for folder in {name.rpartition("/")[0] for name in sources if name.endswith(".parquet")} - {""}:
        attempt(partial(files.sync, new / folder), output, "write")
    attempt(lambda: _swap(new, output, old), output, "write")


def restore(output: Location) -> None:
    """Put the old output back, if a job died between moving it away and moving the new one in."""
    new, old = work_folder(output) / _NEW, work_folder(output) / _OLD
    if not output.is_local or os.path.lexists(output.path):
        return
    if os.path.isdir(old.path) and os.path.isdir(new.path):
        attempt(lambda: os.rename(old.path, output.path), output, "restore")


def copy_in(
    output: Location, sources: StagedLocations, record: PredictionsRecord, old: Mapping[str, int]
) -> None:
    """Publish file by file. `_SUCCESS` is absent for as long as old and new files are mixed."""
    files.make_folder(output)
    files.remove_files(output, [SUCCESS_NAME])
    # The record lists old and new files meanwhile, so that a rerun takes none for foreign.
    mixed = replace(record, result=None, files={**old, **record.files})
    files.write_bytes(output / RECORD_NAME, mixed.encode(), work_folder(output))
    files.remove_files(output, old.keys() - sources.keys())
    move_files(output, sources)
    files.write_bytes(output / RECORD_NAME, record.encode(), work_folder(output))
    files.write_bytes(output / SUCCESS_NAME, b"", work_folder(output))


def move_files(output: Location, sources: StagedLocations) -> None:
    files.for_each(lambda name: _move(sources[name], output / name), list(sources), output)
    for folder in set(map(folder_of, sources)):
        attempt(partial(files.sync, output / folder), output, "write")


def add_partitions(output: Location, sources: StagedLocations, work: Location) -> None:
    """Put each partition in place in one step, or else remove `_SUCCESS` and add its files."""
    partitions: dict[str, dict[str, Location]] = defaultdict(dict)
    for name, source in sources.items():
        partitions[folder_of(name)][name.rpartition("/")[2]] = source
    left: dict[str, Location] = {}
    for folder, own in partitions.items():
        if folder and output.is_local:
            new = work / files.unique_name()
            move_files(new, own)
            files.make_folder((output / folder).parent)
            if attempt(partial(_put_folder, new, output / folder), output, "write"):
                continue
            own = {name: new / name for name in own}
        left |= {f"{folder}/{name}".lstrip("/"): source for name, source in own.items()}
    if left:
        files.remove_files(output, [SUCCESS_NAME])
        move_files(output, left)


def _put_folder(new: Location, target: Location) -> bool:
    if not os.path.lexists(target.path):
        os.rename(new.path, target.path)
    elif not _exchange(new.path, target.path):
        return False
    files.sync(target.parent)
    return True


def _is_fixed(output: Location) -> bool:
    """Whether the folder must not be renamed, as a mount point or the current folder."""
    if not os.path.isdir(output.path):
        return False
    import psutil

    return (
        os.path.ismount(output.path)
        # `ismount` misses a bind mount within one file system, as a container's volume may be.
        or any(output.path == mount.mountpoint for mount in psutil.disk_partitions(all=True))
        or os.path.samefile(output.path, os.curdir)
        or not os.access(output.parent.path, os.W_OK)
    )


def _move(source: Location, target: Location) -> None:
    """Move a local file, or copy a remote one, which leaves it staged for another attempt."""
    files.make_folder(target.parent)
    move = os.replace if source.is_local else source.fs.cp_file
    attempt(lambda: move(source.path, target.path), target, "write")


def _swap(new: Location, output: Location, old: Location) -> None:
    files.sync(new)
    if not os.path.lexists(output.path):
        os.rename(new.path, output.path)
    else:
        shutil.copymode(output.path, new.path)
        if not _exchange(new.path, output.path):
            os.rename(output.path, old.path)
            try:
                os.rename(new.path, output.path)
            finally:
                restore(output)
    files.sync(output.parent)


def _exchange(first: str, second: str) -> bool:
    """Swap two folders in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0
