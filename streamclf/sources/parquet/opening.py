"""Getting a Parquet file's bytes from its store, and naming the file when they are wrong."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import merge_offset_ranges

from streamclf.errors import DataError, LimitError
from streamclf.sources.contract import InputFile
from streamclf.sources.files.refusals import CONVERT_CSV, check_web_folder
from streamclf.stores import stamps
from streamclf.stores.locations import Location, attempt
from streamclf.stores.stamps import fetch_range, fetch_ranges

_MAGIC = b"PAR1"
_TRAILER = 8  # the footer's length, then the magic
_LIKELY_FOOTER = 64 << 10  # stored fingerprints depend on this
_GAP_WORTH_FETCHING = 256 << 10


def fingerprint(size: int, footer: bytes) -> str:
    return f"{size}-{hashlib.sha256(footer).hexdigest()[:32]}"


def read_footer(location: Location, known: InputFile | None = None) -> tuple[stamps.Status, bytes]:
    """The file's status, and its end: the footer, after whatever data the same read brought.

    That data goes into the fingerprint, since shards of fixed-size vectors can share a footer.
    """
    status, tail = read_tail(location, _LIKELY_FOOTER)
    if known and status != (known.size, known.stamp):
        raise stamps.changed(location)
    if status is None:
        raise DataError(f"There is no file {location}, or it is a link to nothing. Check the path.")
    length = int.from_bytes(tail[-_TRAILER:-4], "little") + _TRAILER
    if not tail.endswith(_MAGIC) or length + len(_MAGIC) > status[0]:
        raise _not_parquet(location, status[0], tail)
    if length > len(tail):
        again, tail = read_tail(location, length)
        if again != status:
            raise stamps.changed(location)
    return status, tail


def read_tail(location: Location, most: int) -> tuple[stamps.Status | None, bytes]:
    """The file's status, or None if it is not there, and its last bytes."""
    if location.is_local:
        return attempt(lambda: _local_tail(location.path, most), location, "read")
    status = stamps.status(location)
    size = status[0] if status else 0
    return status, fetch_range(location, max(0, size - most), size) if size else b""


def read_whole(location: Location, file: InputFile) -> bytes:
    """A small file's bytes, if it is still the file that the catalog describes."""
    status: stamps.Status | None
    if location.is_local:
        status, data = read_tail(location, file.size)
    else:
        data = fetch_range(location, 0, file.size)
        status = stamps.status(location)
    if status != (file.size, file.stamp):
        raise stamps.changed(location)
    return data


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


class RemoteFile(AbstractBufferedFile):
    """A file on a store, in which each byte range is retried by itself and can be prefetched.

    fsspec's cache of known parts is not used: it pads a read with zeros, or fails, where it should
    fetch.
    """

    def __init__(self, location: Location, size: int) -> None:
        super().__init__(location.fs, location.path, cache_type="none", size=size)
        self._location = location
        self._fetched: list[tuple[int, bytes]] = []

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Fetch these ranges concurrently, and keep them in place of any earlier ones."""
        self._fetched = []
        if ranges:
            starts, stops = map(list, zip(*ranges, strict=True))
            gap = _GAP_WORTH_FETCHING // len(ranges)
            merged = merge_offset_ranges([self.path] * len(ranges), starts, stops, gap)
            self._fetched = list(zip(merged[1], fetch_ranges(self._location, *merged), strict=True))

    def _fetch_range(self, start: int, end: int) -> bytes:
        stop = min(end, self.size)
        for first, data in self._fetched:
            if first <= start and stop <= first + len(data):
                return data[start - first : stop - first]
        return fetch_range(self._location, start, stop)


def _local_tail(path: str, most: int) -> tuple[stamps.Status | None, bytes]:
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
