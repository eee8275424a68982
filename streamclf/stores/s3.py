"""Ranged GETs from S3, which give the object's status with its bytes.

botocore takes several times the CPU of the request itself. So once it has made a request to a
bucket, later ones copy that request's address, headers and signer, and are sent directly.
Any that fails is made again by botocore, which follows redirects and words the errors.
"""

import os
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from botocore import UNSIGNED
from botocore.awsrequest import AWSRequest
from botocore.exceptions import ClientError
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies
from fsspec.asyn import sync
from s3fs.errors import translate_boto_error

from streamclf.stores.locations import Location
from streamclf.stores.stamps import Status

_READ_BYTES = 1 << 20
_RENEWAL_SECONDS = 60  # botocore renews credentials ten minutes before they expire
_PAUSE_SECONDS = 5  # after a failure, all requests go through botocore for this long
_IDLE_SECONDS = 4  # a connection that is idle for longer may have been closed by the store
_PARTIAL_CONTENT = 206

Place = Callable[[Status], tuple[int, memoryview]]  # gives the first byte wanted, and its view


class _Host:
    """Connections to one host. Python's own client is used as it reads straight into a buffer."""

    def __init__(self, address: tuple[str, ...], verify: str | bool, config: Any) -> None:
        (scheme, name), seconds = address, config.connect_timeout
        self.read_seconds = config.read_timeout
        self._idle: deque[tuple[float, HTTPConnection]] = deque()
        self._new: Callable[[], HTTPConnection] = partial(HTTPConnection, name, timeout=seconds)
        if scheme == "https":
            context = ssl.create_default_context(cafile=get_cert_path(verify or True))
            context.check_hostname = bool(verify)
            context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
            self._new = partial(HTTPSConnection, name, timeout=seconds, context=context)

    @contextmanager
    def connection(self) -> Iterator[HTTPConnection]:
        try:
            last_used, connection = self._idle.pop()
            if time.monotonic() - last_used > _IDLE_SECONDS:
                connection.close()  # its next request opens it again
        except IndexError:
            connection = self._new()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append((time.monotonic(), connection))


_host = cache(_Host)  # keyed by the client's config, so that a fork gets its own connections


class _Template(NamedTuple):
    """A request that succeeded, without its key and its range."""

    host: _Host
    url: str
    headers: dict[str, str]
    signer: Any  # None if access is anonymous


# By file system and bucket, each with the time at which to replace it.
_templates: dict[tuple[Any, int, str], tuple[float, _Template | None]] = {}
_signed: ContextVar[dict[str, Any]] = ContextVar("signed")


def get_range(file: Location, span: str, place: Place) -> tuple[Status, memoryview]:
    """Fetch a span such as `0-9`, or `-10` for the last ten bytes, into the view from `place`."""
    bucket, key, version = file.fs.split_path(file.path)
    # Equal file systems may have found different endpoints and keys in the environment.
    store, now = (file.fs, id(file.fs), bucket), time.monotonic()
    due, template = _templates.get(store, (now, None))
    if renews := now >= due and not version:
        _templates[store] = now + _PAUSE_SECONDS, template
    elif template and not version:
        try:
            return _get_like(template, key, span, place)
        except (OSError, HTTPException) as error:
            _templates[store] = time.monotonic() + _PAUSE_SECONDS, None
            if isinstance(error, TimeoutError):  # do not wait twice
                raise TimeoutError("the store stopped answering") from None

    async def get() -> tuple[Status, memoryview]:
        await file.fs.set_session()
        client = await file.fs.get_s3(bucket)
        client.meta.events.register("before-sign.s3.GetObject", _note_signing, __name__)
        _signed.set(signed := dict[str, Any]())
        asked = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})
        asked = file.fs._get_s3_method_kwargs(client.get_object, file.fs.req_kw, asked)
        result = await _receive(await client.get_object(**asked, Range=f"bytes={span}"), place)
        if renews:
            _templates[store] = now + _RENEWAL_SECONDS, await _template(file, client, key, **signed)
        return result

    try:
        return sync(file.fs.loop, get)
    except ClientError as error:
        raise translate_boto_error(error) from error


def _get_like(template: _Template, key: str, span: str, place: Place) -> tuple[Status, memoryview]:
    url = template.url + quote(key)
    request = AWSRequest("GET", url, template.headers | {"Range": f"bytes={span}"})
    if template.signer:
        template.signer.add_auth(request)
    with template.host.connection() as connection:
        connection.request("GET", urlsplit(url).path, headers=dict(request.headers.items()))
        connection.sock.settimeout(template.host.read_seconds)
        with connection.getresponse() as response:
            if response.status != _PARTIAL_CONTENT:
                raise HTTPException(f"the store answered {response.status}")
            status, first = _extent(response.headers)
            start, view = place(status)
            if (first, response.length) != (start, len(view)):
                raise HTTPException("the store sent another range")
            if response.readinto(view) != len(view):
                raise HTTPException("the response was cut short")
    return status, view


async def _receive(response: dict[str, Any], place: Place) -> tuple[Status, memoryview]:
    try:
        status, first = _extent(response["ResponseMetadata"]["HTTPHeaders"])
        start, view = place(status)
        if (at := first - start) > 0:
            raise ConnectionResetError("the store sent another range")
        while at < len(view):
            if not (chunk := memoryview(await response["Body"].read(_READ_BYTES))):
                raise ConnectionResetError("the response was cut short")
            wanted = chunk[max(0, -at) : len(view) - at]  # a store may ignore the range
            view[max(0, at) : max(0, at) + len(wanted)] = wanted
            at += len(chunk)
        return status, view
    finally:
        response["Body"].close()


def _extent(headers: Any) -> tuple[Status, int]:
    """The object's status, and the place in it of the response's first byte."""
    sent, _, size = headers.get("content-range", "bytes 0-").partition("/")
    status = int(size or headers["content-length"]), headers.get("etag", "").strip('"')
    return status, int(sent.removeprefix("bytes ").partition("-")[0])


def _note_signing(**event: Any) -> None:
    _signed.get({}).update(event)


async def _template(
    file: Location, client: Any, key: str, request: Any, signature_version: Any, **event: Any
) -> _Template | None:
    """The template of a request, unless it needs more than a plain connection and signature."""
    config, url = client.meta.config, request.url.removesuffix(quote(key))
    is_plain = not (config.proxies or config.client_cert or get_environ_proxies(url))
    if not is_plain or url == request.url or signature_version not in ("s3v4", UNSIGNED):
        return None
    if signature_version == UNSIGNED and "Authorization" in request.headers:
        return None  # an Iceberg catalog signs each request itself
    signing, signer = request.context.get("signing", {}), None
    if signature_version != UNSIGNED:
        name = signing.get("signing_name") or event["signing_name"]
        region = signing.get("region") or event["region_name"]
        signer = await event["request_signer"].get_auth_instance(name, region, signature_version)
    bundle = file.fs.session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
    verify = file.fs.client_kwargs.get("verify")
    verify = bundle or True if verify is None else verify
    host = _host(urlsplit(url)[:2], verify, config)
    headers = {
        name: text.decode() if isinstance(text, bytes) else text
        for name, text in request.headers.items()
        if not name.startswith("amz-sdk-")  # these number one request's tries
    }
    return _Template(host, url, headers, signer)
