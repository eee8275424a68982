"""One job at a time writes an output: a lock on a disk, a lease on an object store."""

import errno
import json
import os
import socket
import threading
import time
from contextlib import suppress

from streamclf.arrays import Json
from streamclf.errors import StreamclfError, TransientError
from streamclf.stores import file_operations as files
from streamclf.stores.faults import is_transient
from streamclf.stores.locations import Location, attempt

LOCK_NAME = "lock"
LEASE_SECONDS = 60.0
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def acquire(folder: Location, output: Location) -> "FileLock | Lease":
    """Take the sole right to write `output`, through a file in its work folder."""
    file = folder / LOCK_NAME
    lock = attempt(lambda: _lock(file, output), output, "write") if file.is_local else None
    return lock or Lease(file, output)


def wait_for(folder: Location, output: Location) -> "FileLock | Lease":
    """Take the lock as `acquire` does, but wait long enough for a killed job's lease to end."""
    deadline = time.monotonic() + 1.5 * LEASE_SECONDS
    while True:
        files.make_folder(folder, output)  # The last holder may have removed it.
        try:
            return acquire(folder, output)
        except _Busy:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05 if folder.is_local else 0.5)


class _Busy(TransientError):
    """Another job holds the lock."""


class FileLock:
    """A lock that the kernel holds, and so releases however the process ends."""

    def __init__(self, path: str) -> None:
        import filelock

        self._lock = filelock.FileLock(path, thread_local=False, fallback_to_soft=False)
        self._lock.acquire(blocking=False)
        self._path, self._inode = path, os.stat(path)

    def is_held(self) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(self._inode, os.stat(self._path))
        return False

    def release(self) -> None:
        with suppress(OSError):
            if self.is_held():
                os.unlink(self._path)
        self._lock.release()


def _lock(file: Location, output: Location) -> FileLock | None:
    """Take a file lock, or return None on a file system that has no locks."""
    try:
        return FileLock(file.path)
    except (TimeoutError, FileNotFoundError, FileExistsError):  # The holder may remove the folder.
        raise _busy(output, "") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return None


class Lease:
    """A file that names its holder and expires unless the holder renews it.

    filelock has leases too, but only on a disk.
    """

    def __init__(self, file: Location, output: Location) -> None:
        self._file, self._output = file, output
        self._token = files.unique_name()
        self._released = threading.Event()
        self._take()
        self._renewer = threading.Thread(target=self._renew, name="streamclf-lease", daemon=True)
        self._renewer.start()

    def is_held(self) -> bool:
        return self._holder().get("token") == self._token

    def release(self) -> None:
        self._released.set()
        self._renewer.join(timeout=2)
        with suppress(Exception):  # one try: if the store is away, the lease runs out
            if json.loads(self._file.fs.cat_file(self._file.path))["token"] == self._token:
                self._file.fs.rm_file(self._file.path)

    def _take(self) -> None:
        holder = self._holder()
        left = holder.get("expires", 0) - time.time()
        if left > 0 and not _has_died(holder):
            raise _busy(self._output, f" If it was killed, its claim ends in {left:.0f} s.")
        if holder or self._file.is_local:
            files.remove_files(self._file.parent, [self._file.name])
        attempt(self._create, self._output, "write")
        # Reading back settles a race on a store that ignores the condition.
        if not self.is_held():
            raise _busy(self._output, "")

    def _create(self) -> None:
        try:
            self._file.fs.pipe_file(self._file.path, self._terms(), mode="create")
        except (OSError, ValueError, NotImplementedError) as error:
            if is_transient(error):
                raise
            if not self._holder():  # the store knows no conditional write
                self._file.fs.pipe_file(self._file.path, self._terms())

    def _renew(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 6):
            with suppress(StreamclfError):
                if self.is_held() and not self._released.is_set():
                    files.write_bytes(self._file, self._terms())

    def _terms(self) -> bytes:
        terms = {"token": self._token, "expires": time.time() + LEASE_SECONDS}
        return json.dumps({**terms, "machine": _machine(), "process": os.getpid()}).encode()

    def _holder(self) -> Json:
        data = files.read_bytes(self._file)
        try:
            return {} if data is None else dict(json.loads(data))
        except (ValueError, TypeError):
            return {"expires": 0}


def _machine() -> str:
    """Identify the host and the PID namespace, outside which a process id means nothing."""
    marks = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks += [boot.read().strip(), os.readlink("/proc/self/ns/pid")]
    return " ".join(marks)


def _has_died(holder: Json) -> bool:
    import psutil

    return holder.get("machine") == _machine() and not psutil.pid_exists(holder["process"])


def _busy(output: Location, note: str) -> TransientError:
    return _Busy(
        f"Another job is writing {output}. Wait for it to end, or choose another output.{note}"
    )
