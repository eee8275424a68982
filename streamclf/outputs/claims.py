"""One job at a time writes an output: a lock on a disk, a lease on an object store."""

import errno
import json
import os
import socket
import threading
import time
from contextlib import suppress
from typing import Protocol

from streamclf.arrays import Json
from streamclf.errors import StreamclfError, TransientError
from streamclf.stores import file_operations as files
from streamclf.stores.faults import is_passing
from streamclf.stores.locations import Location, attempt

CLAIM_NAME = "lock"
LEASE_SECONDS = 60.0
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class Claim(Protocol):
    def confirm(self) -> None:
        """Raise unless the output is still ours."""

    def release(self) -> None: ...


def claim(folder: Location, output: Location) -> Claim:
    """Take the sole right to write `output`, through a file in its work folder."""
    file = folder / CLAIM_NAME
    lock = attempt(lambda: _lock(file, output), output, "write") if file.is_local else None
    return lock or Lease(file, output)


class Lock:
    """The kernel holds it, so it ends with the process however that ends."""

    def __init__(self, file: Location, output: Location, descriptor: int) -> None:
        self._file, self._output, self._descriptor = file, output, descriptor

    def confirm(self) -> None:
        if not _is_at(self._descriptor, self._file):
            raise _lost(self._output)

    def release(self) -> None:
        with suppress(OSError):
            if _is_at(self._descriptor, self._file):
                os.unlink(self._file.path)
        os.close(self._descriptor)


def _lock(file: Location, output: Location) -> Lock | None:
    """None on a file system that has no locks."""
    import fcntl

    while True:
        os.makedirs(file.parent.path, exist_ok=True)
        try:
            descriptor = os.open(file.path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:  # the last holder has just tidied up
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if error.errno in _NO_LOCKS:
                return None
            raise _busy(output, "") from None
        if _is_at(descriptor, file):
            return Lock(file, output, descriptor)
        os.close(descriptor)


def _is_at(descriptor: int, file: Location) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(file.path))
    except FileNotFoundError:
        return False


class Lease:
    """A file that names its holder, who renews it. Left alone, it runs out."""

    def __init__(self, file: Location, output: Location) -> None:
        self._file, self._output = file, output
        self._token = files.unique_name()
        self._released = threading.Event()
        self._take()
        self._renewer = threading.Thread(target=self._renew, name="streamclf-lease", daemon=True)
        self._renewer.start()

    def confirm(self) -> None:
        if self._holder().get("token") != self._token:
            raise _lost(self._output)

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
        if self._holder().get("token") != self._token:
            raise _busy(self._output, "")

    def _create(self) -> None:
        try:
            self._file.fs.pipe_file(self._file.path, self._terms(), mode="create")
        except (OSError, ValueError, NotImplementedError) as error:
            if is_passing(error):
                raise
            if not self._holder():  # the store knows no conditional write
                self._file.fs.pipe_file(self._file.path, self._terms())

    def _renew(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 6):
            with suppress(StreamclfError):
                self.confirm()
                if not self._released.is_set():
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
    """Names the space in which our process id means something; containers have their own."""
    marks = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks += [boot.read().strip(), os.readlink("/proc/self/ns/pid")]
    return " ".join(marks)


def _has_died(holder: Json) -> bool:
    import psutil

    return holder.get("machine") == _machine() and not psutil.pid_exists(holder["process"])


def _busy(output: Location, note: str) -> TransientError:
    return TransientError(
        f"Another job is writing {output}. Wait for it to end, or choose another output.{note}"
    )


def _lost(output: Location) -> TransientError:
    return TransientError(
        f"This job lost its claim on {output}: another job took over, or the work folder was "
        "removed. Run the same command again."
    )
