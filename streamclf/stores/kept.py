"""Bytes that were fetched from a store, kept on the local disk until the job ends."""

import os
import shutil
import tempfile
import threading
from bisect import bisect_left, insort
from collections import defaultdict
from contextlib import suppress
from typing import IO, Any
from weakref import finalize

from streamclf.stores.locations import Location
from streamclf.stores.stamps import Status

_DISK_SHARE = 4  # it takes at most one part in this many of the free space
_BYTES_IN_MEMORY = 16 << 20  # if the temporary folder is itself in memory


class KeptBytes:
    """Ranges of files, in one temporary file that has no name, so that no crash leaves it.

    When it is full nothing is evicted, since each pass reads the files in the same order.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._room: int | None = None
        self._end = 0
        # For each file, sorted and not overlapping: a start, a stop and a place in `_file`.
        self._ranges: dict[Any, list[tuple[int, int, int]]] = defaultdict(list)

    def has_room(self, size: int) -> bool:
        with self._lock:
            if self._room is None:
                self._room = 0
                with suppress(OSError):
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115
                    finalize(self, self._file.close)
                    self._room = _room_in(tempfile.gettempdir())
            return self._end + size <= self._room

    def add(self, file: Location, status: Status, start: int, data: Any) -> None:
        """Keep whatever is new in these bytes. A full disk only means that they are not kept."""
        if not self.has_room(len(data)) or not self._file:
            return
        with self._lock:
            place, self._end = self._end, self._end + len(data)
        with suppress(OSError):
            if os.pwrite(self._file.fileno(), data, place) == len(data):
                with self._lock:
                    for low, high, at in self._cover(file, status, start, start + len(data)):
                        if at is None:
                            insort(self._ranges[file, status], (low, high, place + low - start))
                return
        self._room = 0

    def fill(
        self, view: memoryview, file: Location, status: Status, start: int
    ) -> list[tuple[int, int]]:
        """Copy what is kept from `start` on into the view, and return the ranges that are not."""
        with self._lock:
            parts = self._cover(file, status, start, start + len(view))
        return [
            (low, high)
            for low, high, at in parts
            if at is None or not self._read(view[low - start : high - start], at)
        ]

    def lacks(self, file: Location, status: Status, start: int, stop: int) -> bool:
        with self._lock:
            return any(at is None for _, _, at in self._cover(file, status, start, stop))

    def _read(self, view: memoryview, place: int) -> bool:
        assert self._file
        with suppress(OSError):
            return os.preadv(self._file.fileno(), [view], place) == len(view)
        return False

    def _cover(
        self, file: Location, status: Status, start: int, stop: int
    ) -> list[tuple[int, int, int | None]]:
        """Cut a range into parts, each with its place in the file, or None if it is not kept."""
        ranges = self._ranges.get((file, status), [])
        first, last = max(0, bisect_left(ranges, (start,)) - 1), bisect_left(ranges, (stop,))
        parts: list[tuple[int, int, int | None]] = []
        for low, high, place in ranges[first:last]:
            if high > start:
                if low > start:
                    parts.append((start, low, None))
                begin, start = max(start, low), min(high, stop)
                parts.append((begin, start, place + begin - low))
        return [*parts, (start, stop, None)] if start < stop else parts


def _room_in(folder: str) -> int:
    import psutil

    path = os.path.join(os.path.realpath(folder), "")
    mounts = {os.path.join(m.mountpoint, ""): m.fstype for m in psutil.disk_partitions(all=True)}
    kind = mounts.get(max(filter(path.startswith, mounts), key=len, default=""))
    room = shutil.disk_usage(folder).free // _DISK_SHARE
    return min(room, _BYTES_IN_MEMORY) if kind in ("tmpfs", "ramfs") else room
