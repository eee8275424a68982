"""Single requests for bytes of a remote file, each of which also gives the file's status.

S3 sends the ETag with the bytes. Any other store is asked for the status in a second request.
"""

from typing import Any

from streamclf.stores import stamps
from streamclf.stores.faults import http_status, is_absence
from streamclf.stores.locations import Location
from streamclf.stores.stamps import Status

_BAD_RANGE = 416
Tail = tuple[Status | None, Any]  # None if there is no such file, and the file's last bytes


def fetch_into(view: memoryview, file: Location, status: Status, start: int) -> None:
    """Fill the view from `start` on, or raise if the file no longer has that status."""
    stop = start + len(view)

    def place(found: Status) -> tuple[int, memoryview]:
        if found != status:
            raise stamps.changed(file)
        return start, view

    try:
        if file.is_s3:
            _get_range(file, f"{start}-{stop - 1}", place)
        else:
            data = stamps.cat(file, start, stop)
            if len(data) != len(view) or stamps.status(file) != status:
                raise stamps.changed(file)
            view[:] = data
    except Exception as error:
        if is_absence(error) or http_status(error.__cause__ or error) == _BAD_RANGE:
            raise stamps.changed(file) from None
        raise


def fetch_tail(file: Location, most: int) -> Tail:
    """A file's status and its last bytes, as many as `most`."""
    if not file.is_s3:
        return _tail_by_status(file, most)

    def place(found: Status) -> tuple[int, memoryview]:
        count = min(most, found[0])
        return found[0] - count, new_buffer(count)

    try:
        return _get_range(file, f"-{most}", place)
    except OSError as error:
        if is_absence(error):
            return None, b""
        if http_status(error.__cause__ or error) == _BAD_RANGE:  # the file is under `most` bytes
            return _tail_by_status(file, most)
        # With narrow rights, S3 denies a key that is missing.
        if isinstance(error, PermissionError) and stamps.status(file) is None:
            return None, b""
        raise


def _tail_by_status(file: Location, most: int) -> Tail:
    if not (status := stamps.status(file)) or not status[0]:
        return status, b""
    fetch_into(view := new_buffer(min(most, status[0])), file, status, status[0] - len(view))
    return status, view


def new_buffer(size: int) -> memoryview:
    """Memory from Arrow's pool, which reuses pages where malloc would map new ones."""
    import pyarrow as pa

    return memoryview(pa.allocate_buffer(size)).cast("B")


def _get_range(file: Location, span: str, place: Any) -> tuple[Status, memoryview]:
    from streamclf.stores import s3  # its libraries are optional

    return s3.get_range(file, span, place)
