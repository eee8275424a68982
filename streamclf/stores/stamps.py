"""Noticing that a stored file has been rewritten."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from streamclf.errors import DataError
from streamclf.stores.locations import Location, attempt

Status = tuple[int, str]  # a size, and a stamp
_STAMP_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")


def local_status(stat: os.stat_result) -> Status:
    return stat.st_size, str(stat.st_mtime_ns)


def _listed_status(info: Mapping[str, Any]) -> Status:
    stamp = next((info[key] for key in _STAMP_KEYS if info.get(key) is not None), "")
    return int(info.get("size") or 0), str(stamp).strip('"')


def status(location: Location) -> Status | None:
    """The file's size and stamp at this moment, from no cache; None if it is not there."""

    def look() -> Status | None:
        try:
            if location.is_local:
                return local_status(os.stat(location.path))
            location.fs.invalidate_cache(location.path)
            return _listed_status(location.fs.info(location.path))
        except FileNotFoundError:
            return None

    return attempt(look, location, "read")


def statuses_under(folder: Location) -> dict[str, Status]:
    """What `status` gives for each file under a folder on a store, from one listing if it can."""
    folder.fs.invalidate_cache()
    found = folder.fs.find(folder.path, detail=True)
    listed = {path: _listed_status(info) for path, info in found.items()}
    sample = next(iter(listed), None)
    if sample is None or status(folder.at(sample)) == listed[sample]:
        return listed
    # Some stores word a stamp one way in a listing, and another way for a single file.
    return {path: each for path in listed if (each := status(folder.at(path)))}


def changed(location: Location) -> DataError:
    return DataError(
        f"{location} was changed or removed while the job was running. "
        "Run the job again once nothing is writing to it."
    )


def fetch_ranges(
    location: Location, paths: list[str], starts: list[int], stops: list[int]
) -> list[bytes]:
    """Parts of files that were there when the job began, all at or under `location`."""

    def fetch() -> list[bytes]:
        parts = location.fs.cat_ranges(paths, starts, stops, on_error="return")
        for part in parts:
            if isinstance(part, FileNotFoundError):
                raise changed(location) from part
            if isinstance(part, BaseException):
                raise part
        # A plain web server ignores the range, and sends the whole file.
        asked = zip(parts, starts, stops, strict=True)
        return [
            part[start:stop] if len(part) > stop - start else part for part, start, stop in asked
        ]

    return attempt(fetch, location, "read")
