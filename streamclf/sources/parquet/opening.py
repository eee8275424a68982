"""Getting a Parquet file's bytes from its store, and naming the file when they are wrong."""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter

import pyarrow as pa

from streamclf.errors import DataError, LimitError
from streamclf.sources.contract import InputFile
from streamclf.sources.files.refusals import CONVERT_CSV, check_web_folder
from streamclf.stores import read_ahead, stamps
from streamclf.stores.kept import KeptBytes
from streamclf.stores.locations import Location, attempt
from streamclf.stores.stamps import Status, fetch_range

_MAGIC = b"PAR1"
_TRAILER = 8  # the footer's length, then the magic
LIKELY_FOOTER = 64 << 10  # stored fingerprints depend on this


def fingerprint(size: int, footer: bytes) -> str:
    return f"{size}-{hashlib.sha256(footer).hexdigest()[:32]}"


def read_footers(locations: Sequence[Location]) -> Iterator[tuple[Status, bytes]]:
    """Yield each file's status and its end: the footer, after whatever data the same read brought.

    That data goes into the fingerprint, since shards of fixed-size vectors can share a footer.
    """
    for is_local, run in groupby(locations, attrgetter("is_local")):
        files = list(run)
        tails = map(_read_local, files) if is_local else read_ahead.tails(files, LIKELY_FOOTER)
        for location, (status, tail) in zip(files, tails, strict=True):
            if status is None:
                raise DataError(
                    f"There is no file {location}, or it is a link to nothing. Check the path."
                )
            yield status, _whole_footer(location, status, tail)


def read_footer(location: Location, file: InputFile) -> bytes:
    """The end of a file, if it is still the file that the catalog describes."""
    status = file.size, file.stamp
    return _whole_footer(location, status, read_tail(location, status, LIKELY_FOOTER))


def _whole_footer(location: Location, status: Status, tail: bytes) -> bytes:
    length = int.from_bytes(tail[-_TRAILER:-4], "little") + _TRAILER
    if not tail.endswith(_MAGIC) or length + len(_MAGIC) > status[0]:
        raise _not_parquet(location, status[0], tail)
    return read_tail(location, status, length) if length > len(tail) else tail


def read_tail(location: Location, status: Status, most: int) -> bytes:
    """The last bytes of a file, if it still has that status."""
    if not location.is_local:
        return read_ahead.read_metadata([(location, status, max(0, status[0] - most), status[0])])[
            0
        ]
    found, tail = _read_local(location, most)
    if found != status:
        raise stamps.changed(location)
    return tail


def _read_local(location: Location, most: int = LIKELY_FOOTER) -> tuple[Status | None, bytes]:
    return attempt(lambda: _local_tail(location.path, most), location, "read")


def check_unchanged(location: Location, file: InputFile) -> None:
    if stamps.status(location) != (file.size, file.stamp):
        raise stamps.changed(location)


@contextmanager
def naming_faults(location: Location, file: InputFile | None = None) -> Iterator[None]:
    """Turn Arrow's errors into ones that name the file."""
    try:
        yield
    except MemoryError as error:
        raise LimitError(
            f"Decoding {location} needs more memory than there is. Unless it is damaged, rewrite "
            "it with smaller pages, or read fewer columns."
        ) from error
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        if file is not None:
            check_unchanged(location, file)
        reason = " ".join(str(error).split()).rstrip(".")
        raise DataError(
            f"{location} is damaged, or is Parquet of a kind that cannot be read: {reason!r}. "
            "Restore it from its source, or write it again."
        ) from error


class RemoteFile(io.RawIOBase):
    """One version of a file on a store, for Arrow to read."""

    def __init__(self, location: Location, status: Status) -> None:
        self._location, self._status, self._position = location, status, 0
        self._parts: read_ahead.Parts = []
        self._downloaded: KeptBytes | None = None

    def download(self, read: read_ahead.Read, room: int) -> None:
        """Serve these ranges from the disk, in place of the last that were downloaded."""
        self._downloaded = None
        self._downloaded = read_ahead.download(read, room)

    @contextmanager
    def holding(self, read: read_ahead.Read) -> Iterator[None]:
        """Serve these ranges from memory within the block."""
        with read_ahead.take(read) as self._parts:
            try:
                yield
            finally:
                self._parts = []

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._status[0])[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        return bytes(self.read_buffer(self._status[0] if size is None or size < 0 else size))

    def read_buffer(self, size: int) -> memoryview:
        """Arrow calls this in place of `read`, and does not copy the result."""
        start, stop = self._position, min(self._position + size, self._status[0])
        if not 0 <= start < stop:
            return memoryview(b"")
        self._position = stop
        if held := read_ahead.within(self._parts, start, stop):
            return held
        return read_ahead.read_range(self._location, self._status, start, stop, self._downloaded)


def _local_tail(path: str, most: int) -> tuple[Status | None, bytes]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe would wait for a writer
    except FileNotFoundError:
        return None, b""
    try:
        status = stamps.local_status(os.fstat(descriptor))
        return status, os.pread(descriptor, min(most, status[0]), max(0, status[0] - most))
    finally:
        os.close(descriptor)


def _not_parquet(location: Location, size: int, tail: bytes) -> DataError:
    head = tail[:512] if len(tail) == size else fetch_range(location, 0, 512)
    if tail.endswith(b"PARE"):
        return DataError(f"{location} is encrypted Parquet. Give a decrypted copy.")
    if head.startswith(_MAGIC) or not size:
        return DataError(
            f"{location} is cut short: its {size:,} bytes do not end in a Parquet footer. "
            "Wait until it is completely written, or copy it again."
        )
    if location.is_web and head.lstrip()[:1] == b"<":
        check_web_folder(location)
        return DataError(
            f"{location} is a web page, and HTTP itself serves only single files. Give the URL "
            "from which each file is downloaded."
        )
    if b"\0" not in head and any(sign in head.partition(b"\n")[0] for sign in (b",", b"\t", b";")):
        return DataError(f"{location} is not Parquet, and looks like CSV. {CONVERT_CSV}")
    return DataError(
        f"{location} is not a Parquet file. Move it out of the data, or give a glob such as "
        "'folder/**/*.parquet'."
    )
