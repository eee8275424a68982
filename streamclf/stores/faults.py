"""Tells a store's transient faults from its lasting ones, and words their causes and remedies."""

import errno
import os
from collections.abc import Iterable, Iterator

from streamclf.errors import StreamclfError
from streamclf.stores.redaction import redact

_TRANSIENT_ERRNOS = {
    errno.EAGAIN,
    errno.ECONNABORTED,
    errno.ECONNREFUSED,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ESTALE,
    errno.ETIMEDOUT,
}
# Known by name, since the libraries behind the stores are optional and slow to import.
_TRANSIENT_CLASSES = {
    "ChecksumError",
    "ChunkedEncodingError",
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteRead",
    "IncompleteReadError",
    "ResponseParserError",
    "ServiceRequestError",
    "ServiceResponseError",
    "Timeout",
    "TimeoutError",
    "TransportError",
    "TTransportException",
    "error_temp",
    "gaierror",
}
# AWS sends these with status 400.
_TRANSIENT_CODES = ("RequestTimeout", "ThrottlingException", "OperationTimeoutException")
_DENYING_CLASSES = ("Credential", "Authentication", "RefreshError")  # parts of their names
# gcsfs raises these as a plain OSError and a plain ValueError.
_GCS_DENIAL, _GCS_BAD_REQUEST = "Forbidden: ", "Bad Request: "
_STORE_LIBRARIES = {
    "adlfs",
    "aiobotocore",
    "aiohttp",
    "azure",
    "botocore",
    "fsspec",
    "ftplib",
    "gcsfs",
    "google",
    "paramiko",
    "requests",
    "s3fs",
    "thrift",
    "urllib3",
}
_FREE_SPACE = "Free some space there, or choose another place."
_REMEDIES = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EFBIG: "Raise the limit on file size, or choose another place.",
    errno.EROFS: "Choose a place that can be written.",
    errno.EMFILE: "Raise the limit on open files (ulimit -n).",
}


def is_store_fault(error: BaseException) -> bool:
    """Whether the store raised this, rather than a parser or a bug of ours."""
    if isinstance(error, StreamclfError):
        return False
    # adlfs and gcsfs wrap some of their faults in a RuntimeError or a ValueError.
    libraries = {type(cause).__module__.partition(".")[0] for cause in _causes(error)}
    is_bad_request = isinstance(error, ValueError) and str(error).startswith(_GCS_BAD_REQUEST)
    return isinstance(error, OSError) or is_bad_request or bool(libraries & _STORE_LIBRARIES)


def is_transient(error: BaseException) -> bool:
    """Whether a fault is transient, so that the same request may work in a moment."""
    chain = list(_causes(error)) if is_store_fault(error) else []
    if any("Certificate" in type(e).__name__ or "CERTIFICATE_VERIFY" in str(e) for e in chain):
        return False
    for cause in chain:
        if status := http_status(cause):
            return is_transient_status(status) or any(c in str(cause) for c in _TRANSIENT_CODES)
        if getattr(cause, "errno", None) in _TRANSIENT_ERRNOS:
            return True
        if _TRANSIENT_CLASSES.intersection(kind.__name__ for kind in type(cause).__mro__):
            return True
    return False


def is_throttling(error: BaseException) -> bool:
    return any(http_status(cause) in (429, 503) for cause in _causes(error))


def is_transient_status(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def is_absence(error: BaseException) -> bool:
    """Whether the store answered that there is no such file."""
    absent = isinstance(error, FileNotFoundError | NotADirectoryError) or http_status(error) == 404
    return absent and not is_transient(error) and not is_denial(error)


def reason(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """What went wrong, in a clause that quotes none of the `secrets`."""
    number = getattr(error, "errno", None)
    if isinstance(error, NotADirectoryError):
        text = "a folder on the way to it is a file"
    elif is_absence(error):
        text = "the bucket does not exist" if "bucket does" in str(error) else "it does not exist"
    elif isinstance(error, FileNotFoundError) and error.__cause__:
        text = str(error.__cause__)  # the HTTP file system calls every fault "not found"
    elif isinstance(number, int) and number > 0 and not error.__cause__:
        text = os.strerror(number)
    else:
        text = str(getattr(error, "strerror", None) or error)
    return " ".join(redact(text, secrets).split()).rstrip(".") or type(error).__name__


def remedy(error: BaseException, is_local: bool) -> str:
    """A sentence on what to do about a lasting fault; empty if we cannot tell."""
    if is_denial(error):
        if is_local:
            return "Check its permissions."
        return "Check the store's credentials, on every worker too, and what they allow."
    if is_absence(error):
        return "Check the path."
    return _REMEDIES.get(getattr(error, "errno", None) or 0, "")


def is_denial(error: BaseException) -> bool:
    return any(
        isinstance(cause, PermissionError)
        or http_status(cause) in (401, 403)
        or any(part in type(cause).__name__ for part in _DENYING_CLASSES)
        or (isinstance(cause, OSError) and str(cause).startswith(_GCS_DENIAL))
        for cause in _causes(error)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # a chain may be a ring
        if error is not None:
            yield error
            error = error.__cause__


def http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    for name in ("status", "status_code", "code"):
        status = getattr(error, name, None) or getattr(response, name, None)
        if isinstance(status, int) and 400 <= status < 600:
            return status
    return None
