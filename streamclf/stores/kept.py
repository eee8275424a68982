"""Bytes that were fetched from a store, kept on the local disk until the job ends."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any
from weakref import WeakValueDictionary, finalize

from streamclf.stores.locations import Location
from streamclf.stores.stamps import Status

_DISK_SHARE = 4  # a machine's processes take at most one part in this many of the free space
_IDLE_SECONDS = 60  # for which a worker keeps a job's bytes after its last task
_BYTES_IN_MEMORY = 16 << 20  # if the temporary folder is itself in memory


class KeptBytes:
    """Ranges of files, in one temporary file that has no name, so that no crash leaves it.

    When it is full nothing is evicted, since each pass reads the files in the same order.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._room: int | None = None
        self._end = self._least_free = 0
        self.timer: threading.Timer | None = None
        self._turns: WeakValueDictionary[Any, threading.Lock] = WeakValueDictionary()
        # For each file, sorted and not overlapping: a start, a stop and a place in `_file`.
        self._ranges: dict[Any, list[tuple[int, int, int]]] = defaultdict(list)

    @property
    def is_used(self) -> bool:
        return self._end > 0

    def has_room(self, size: int) -> bool:
        with self._lock:
            if self._room is None:
                self._room = 0
                with suppress(OSError):
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115
                    finalize(self, self._file.close)
                    self._least_free = _free_bytes() - _free_bytes() // _DISK_SHARE
                    self._room = _room_in(tempfile.gettempdir())
        return self._end + size <= self._room and _free_bytes() - size >= self._least_free

    def turn(self, file: Location, start: int) -> threading.Lock:
        """A lock by which a second request for a range waits for the first to keep it."""
        with self._lock:
            return self._turns.setdefault((file, start), threading.Lock())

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

    def discard(self) -> None:
        """Free the disk now. The file stays open, as a request in flight may still write to it."""
        with self._lock, suppress(OSError):
            self._room = 0
            self._ranges.clear()
            if self._file:
                self._file.truncate(0)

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


_by_job: WeakValueDictionary[str, KeptBytes] = WeakValueDictionary()
_by_job_lock = threading.Lock()


@contextmanager
def on_worker(job: str) -> Iterator[KeptBytes]:
    """The bytes that a job's tasks share. They expire, since a killed client cannot free them."""
    with _by_job_lock:
        kept = _by_job.setdefault(job, KeptBytes())
    try:
        yield kept
    finally:
        with _by_job_lock:
            if kept.timer:
                kept.timer.cancel()
            if kept.is_used:  # the timer's argument is what keeps them alive between tasks
                kept.timer = threading.Timer(_IDLE_SECONDS, setattr, (kept, "timer", None))
                kept.timer.daemon = True
                kept.timer.start()


def _free_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def _room_in(folder: str) -> int:
    import psutil

    path = os.path.join(os.path.realpath(folder), "")
    mounts = {os.path.join(m.mountpoint, ""): m.fstype for m in psutil.disk_partitions(all=True)}
    kind = mounts.get(max(filter(path.startswith, mounts), key=len, default=""))
    room = _free_bytes() // _DISK_SHARE
    return min(room, _BYTES_IN_MEMORY) if kind in ("tmpfs", "ramfs") else room
