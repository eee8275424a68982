"""Paths and URLs as `Location`s, and retries of the requests made to them."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from streamclf.errors import DataError, StreamclfError, TransientError, UsageError
from streamclf.stores import faults
from streamclf.stores.redaction import has_unescaped_password, redact, redact_url, secrets_of_url

T = TypeVar("T")

_S3 = ("s3", "s3a")
_OBJECT_STORES = (*_S3, "gs", "gcs", "az", "abfs", "abfss")
_ONE_CONNECTION = ("ftp", "sftp", "ssh", "tar")  # drivers that threads cannot share
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
_WEB_URL = re.compile(r"(|[^?]*?::)(https?://)([^/?]*@|)([^?]*)(.*)", re.DOTALL)
MOST_REQUESTS = 32  # at once, in a process
RETRY_VARIABLE = "STREAMCLF_RETRY_SECONDS"
_RETRY_SECONDS = 30.0
_FIRST_PAUSE = 0.1
_retrying = ContextVar("retrying", default=True)


@dataclass(frozen=True, repr=False)
class Location:
    """A path on a file system. As text it is absolute and free of credentials."""

    fs: Any
    path: str

    @staticmethod
    def parse(url: str | os.PathLike[str]) -> Location:
        from fsspec.implementations.local import LocalFileSystem

        text = os.fspath(url)
        if not text or "\0" in text:
            raise UsageError(f"{text!r} is not a path. Give a file, a folder or a URL.")
        if "://" in text:
            fs, path = _open_store(re.sub("^file://localhost/", "file:///", text))
        else:  # a name such as `a::b` or `data:1` is no URL
            fs, path = LocalFileSystem(), os.path.abspath(os.path.expanduser(text))
        return Location(fs, path.rstrip("/") or "/")

    @property
    def is_local(self) -> bool:
        return type(self.fs).__name__ == "LocalFileSystem"

    @property
    def protocol(self) -> str:
        protocol = self.fs.protocol
        return str(protocol if isinstance(protocol, str) else protocol[0])

    @property
    def most_requests(self) -> int:
        """How many requests may be made at once."""
        return 1 if self.protocol in _ONE_CONNECTION else MOST_REQUESTS

    @property
    def is_s3(self) -> bool:
        return type(self.fs).__module__ == "s3fs.core"

    @property
    def is_object_store(self) -> bool:
        """Whether the store has no real folders, only prefixes of keys."""
        return self.protocol in _OBJECT_STORES

    @property
    def is_web(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def real_path(self) -> str:
        return os.path.realpath(self.path or "/") if self.is_local else self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return self.at(self.path.rpartition("/")[0] or "/")

    def at(self, path: str) -> Location:
        """Another path on the same file system."""
        return Location(self.fs, path)

    def __truediv__(self, name: str) -> Location:
        return self.at(f"/{name}" if self.path == "/" else f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else redact_url(self.fs.unstrip_protocol(self.path))

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"


def attempt(action: Callable[[], T], location: Location, doing: str) -> T:
    """Run a repeatable action on a store, and turn its faults into messages.

    A transient fault is retried with back-off, and ends as a `TransientError`; a lasting one is a
    `DataError`. Errors that the store did not raise, such as a parser's, are left as they are.
    """
    try:
        return retried(action)
    except Exception as error:
        if not faults.is_store_fault(error):
            raise
        # A remote library's own exception may quote a signed URL in a traceback.
        raise explain(error, location, doing) from (error if location.is_local else None)


@contextmanager
def without_retries() -> Iterator[None]:
    token = _retrying.set(False)
    try:
        yield
    finally:
        _retrying.reset(token)


def explain(error: BaseException, location: Location, doing: str) -> StreamclfError:
    """The error to raise for a store's fault that will not be retried."""
    cause = f"Cannot {doing} {location}: {faults.reason(error)}."
    if faults.is_transient(error):
        return TransientError(f"{cause} Run the same command again when the store is back.")
    return DataError(f"{cause} {faults.remedy(error, location.is_local)}".rstrip())


def retried(
    action: Callable[[], T], is_transient: Callable[[BaseException], bool] = faults.is_transient
) -> T:
    """Repeat an action with back-off while its fault is transient, and raise the last fault."""
    try:
        return action()
    except Exception as error:
        if not (is_transient(error) and (seconds := _retry_seconds())):
            raise
    import tenacity  # only after a fault, as it is slow to import

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        wait=tenacity.wait_random_exponential(_FIRST_PAUSE, min(8, seconds / 4)),
        stop=tenacity.stop_after_delay(seconds),
        reraise=True,
    )(action)


def _retry_seconds() -> float:
    if not _retrying.get():
        return 0.0
    text = os.environ.get(RETRY_VARIABLE) or str(_RETRY_SECONDS)
    if not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"{RETRY_VARIABLE} is {text!r}. Set it to a number of seconds.")
    return float(text)


def _open_store(url: str) -> Any:
    import fsspec

    if any(has_unescaped_password(link) for link in url.split("::") if not link.startswith(_S3)):
        raise UsageError(
            "The password in a URL holds a space, /, ? or #. Write those as %20, %2F, %3F and %23."
        )
    shown, web = redact_url(url), _WEB_URL.fullmatch(url)
    if web:  # a query is no part of a path, whatever signs it holds
        links, scheme, user, rest, query = web.groups()
        if not links:
            _store_options("http", shown)  # says so if the driver is missing
            from streamclf.stores.web import WebFileSystem, plain_keys

            return WebFileSystem(user, query, secrets.token_hex(8)), scheme + plain_keys(rest)
        url = links + scheme + user + rest
    protocols = [link.partition("://")[0] for link in url.split("::")]
    if protocols[-1] in _S3 and _has_user(url):
        raise UsageError(
            f"The URL of {shown} holds a key. Leave it out, and set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY or use an AWS profile."
        )
    options = {protocol: _store_options(protocol, shown) for protocol in protocols}
    if web and query:
        options[protocols[-1]]["params"] = parse_qsl(query[1:], keep_blank_values=True)
    chosen = options if len(protocols) > 1 else options[protocols[0]]
    try:
        return fsspec.core.url_to_fs(url, **chosen)
    except Exception as error:  # some stores connect at once, and each raises its own errors
        kind = TransientError if faults.is_transient(error) else DataError
        reason = faults.reason(error, secrets_of_url(url))
        raise kind(f"Cannot open {shown}: {reason}. Check the URL.") from None


def _has_user(url: str) -> bool:
    bucket = url.rpartition("://")[2].partition("/")[0]
    return not bucket.startswith("arn:") and ("@" in bucket or (":" in bucket and "@" in url))


def _store_options(protocol: str, shown: str) -> dict[str, Any]:
    import fsspec

    try:
        fsspec.get_filesystem_class(protocol)
    except ValueError:
        raise UsageError(
            f"Cannot open {shown}: no store is known as {redact(protocol)!r}. "
            "Give a path, or a URL such as s3://bucket/key."
        ) from None
    except ImportError as error:
        extra = _EXTRAS.get(protocol)
        cure = f"Install streamclf[{extra}]" if extra else str(error).rstrip(".")
        raise UsageError(f"Cannot open {shown}: its driver is not installed. {cure}.") from None
    # Another process may write at any time, so a remembered listing is a wrong one.
    options: dict[str, Any] = {"use_listings_cache": False}
    if protocol in _S3:
        # `attempt` retries. Left alone, botocore's retries would multiply with ours.
        configured = fsspec.config.conf.get(protocol, {}).get("config_kwargs", {})
        ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 2 * MOST_REQUESTS}
        options["config_kwargs"] = ours | configured
    return options if protocol in (*_OBJECT_STORES, "adl") else {}
