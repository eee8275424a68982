"""Single requests for bytes of a remote file, each of which also gives the file's status.

S3 sends the ETag with the bytes. Any other store is asked for the status in a second request.
"""

from collections.abc import Callable
from typing import Any

from streamclf.stores import stamps
from streamclf.stores.faults import http_status, is_absence
from streamclf.stores.locations import Location
from streamclf.stores.stamps import Status

_BAD_RANGE = 416
_READ_BYTES = 1 << 20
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
            _get_object(file, f"{start}-{stop - 1}", place)
        else:
            data = _cat(file, start, stop)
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
        status = stamps.status(file)
        size = status[0] if status else 0
        return status, stamps.fetch_range(file, max(0, size - most), size) if size else b""

    def place(found: Status) -> tuple[int, memoryview]:
        count = min(most, found[0])
        return found[0] - count, new_buffer(count)

    try:
        return _get_object(file, f"-{most}", place)
    except OSError as error:
        if is_absence(error):
            return None, b""
        if http_status(error.__cause__ or error) == _BAD_RANGE:  # the file is empty
            return stamps.status(file), b""
        # With narrow rights, S3 denies a key that is missing.
        if isinstance(error, PermissionError) and stamps.status(file) is None:
            return None, b""
        raise


def new_buffer(size: int) -> memoryview:
    """Memory from Arrow's pool, which reuses pages where malloc would map new ones."""
    import pyarrow as pa

    return memoryview(pa.allocate_buffer(size)).cast("B")


def _cat(file: Location, start: int, stop: int) -> bytes:
    data: bytes = file.fs.cat_file(file.path, start=start, end=stop)
    return data[start:stop] if len(data) > stop - start else data  # the range was ignored


def _get_object(
    file: Location, span: str, place: Callable[[Status], tuple[int, memoryview]]
) -> tuple[Status, memoryview]:
    """One GET with s3fs's client. `place` gives the first byte wanted, and the view to fill.

    s3fs's own `cat_file` drops the ETag, hides throttling, and copies the bytes twice more.
    """
    from botocore.exceptions import ClientError
    from fsspec.asyn import sync
    from s3fs.errors import translate_boto_error

    fs = file.fs
    bucket, key, version = fs.split_path(file.path)

    async def get() -> tuple[Status, memoryview]:
        await fs.set_session()
        method = (await fs.get_s3(bucket)).get_object
        asked = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})
        response = await method(**fs._get_s3_method_kwargs(method, asked), Range=f"bytes={span}")
        try:
            sent, _, size = response.get("ContentRange", "bytes 0-").partition("/")
            status = int(size or response["ContentLength"]), response.get("ETag", "").strip('"')
            start, view = place(status)
            at = int(sent.removeprefix("bytes ").partition("-")[0]) - start
            while at < len(view):
                if not (chunk := memoryview(await response["Body"].read(_READ_BYTES))):
                    raise ConnectionResetError("the response was cut short")
                wanted = chunk[max(0, -at) : len(view) - at]  # a store may ignore the range
                view[max(0, at) : max(0, at) + len(wanted)] = wanted
                at += len(chunk)
            return status, view
        finally:
            response["Body"].close()

    try:
        return sync(fs.loop, get)
    except ClientError as error:
        raise translate_boto_error(error) from error
