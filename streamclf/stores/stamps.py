"""Detects that a file was rewritten during a job, by its size and its stamp (a time or an ETag)."""

import os
from collections.abc import Mapping
from typing import Any

from streamclf.errors import DataError
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location

Status = tuple[int, str]  # a size, and a stamp
_STAMP_KEYS = (
    "ETag",
    "etag",
    "generation",
    "mtime",
    "LastModified",
    "last_modified",
    "Last-Modified",
    "created",
)


def local_status(stat: os.stat_result) -> Status:
    """A local file's status. It includes the change time, since `cp -p` can set mtime back."""
    return stat.st_size, f"{stat.st_mtime_ns}-{stat.st_ctime_ns}"


def _listed_status(info: Mapping[str, Any]) -> Status:
    stamp = next((info[key] for key in _STAMP_KEYS if info.get(key) is not None), "")
    return int(info.get("size") or 0), str(stamp).strip('"')


def status(location: Location) -> Status | None:
    """The file's size and stamp at this moment, from no cache; None if it is not there."""
    if location.is_local:
        stat = files.unless_absent(lambda: os.stat(location.path), location, "read")
        return stat and local_status(stat)
    entry = files.describe(location)
    return _listed_status(entry) if entry else None


def statuses_under(folder: Location) -> dict[str, Status]:
    """What `status` gives for each file under a folder on a store, from one listing if it can."""
    below = files.entries_below(folder).items()
    listed = {f"{folder.path}/{path}": _listed_status(entry) for path, entry in below}
    sample = next(iter(listed), None)
    if sample is None or status(folder.at(sample)) == listed[sample]:
        return listed
    # Some stores word a stamp one way in a listing, and another way for a single file.
    statuses = files.for_each(status, [folder.at(path) for path in listed], folder)
    return {path: each for path, each in zip(listed, statuses, strict=True) if each}


def changed(location: Location) -> DataError:
    return DataError(
        f"{location} was changed or removed while the job was running. "
        "Run the job again once nothing is writing to it."
    )


def fetch_range(file: Location, start: int, stop: int) -> bytes:
    """Read some bytes of a file, in whichever version. A missing file is reported as changed."""
    data = files.unless_absent(lambda: cat(file, start, stop), file, "read")
    if data is None:
        raise changed(file)
    return data


def cat(file: Location, start: int, stop: int) -> bytes:
    data: bytes = file.fs.cat_file(file.path, start=start, end=stop)
    return data[start:stop] if len(data) > stop - start else data  # the range was ignored
