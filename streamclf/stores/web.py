"""Reading from web servers: signed URLs, index pages, and servers that know no ranges."""

import asyncio
import html
import os
import re
import tempfile
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import unquote, urljoin
from weakref import WeakValueDictionary, finalize

import aiohttp
from fsspec.asyn import sync_wrapper
from fsspec.implementations.http import HTTPFileSystem

from streamclf.arrays import Json

_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
_MOST_DOWNLOADS = 128  # each holds a file open
_BLOCK_BYTES = 1 << 20
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=300)  # none for the whole download


@dataclass
class _Download:
    opening: str
    file: IO[bytes]
    info: Json


_downloads: dict[str, _Download] = {}  # by URL, the oldest first; a process's tasks share them
_locks: WeakValueDictionary[tuple[Any, str], asyncio.Lock] = WeakValueDictionary()


def plain_keys(url: str) -> str:
    """Unescape the = of hive folders in a URL. Servers escape it, and aiohttp sends it plain."""
    return re.sub("(?i)%3D", "=", url)


class WebFileSystem(HTTPFileSystem):
    """An HTTP file system that keeps a URL's user and query, so that paths hold no secret.

    `opening` is a random token for each time that a URL is parsed. It keeps a later job from using
    a file that an earlier one downloaded.
    """

    cachable = False

    def __init__(self, user: str, query: str, opening: str, **options: Any) -> None:
        super().__init__(**options)
        self._user, self._query, self._opening = user, query, opening
        self._shared = HTTPFileSystem(**options)  # or each signed URL would have its own sockets
        self._has_ranges = False

    async def set_session(self) -> Any:
        return await self._shared.set_session()

    def encode_url(self, url: str) -> Any:
        return super().encode_url(url.replace("://", f"://{self._user}", 1) + self._query)

    async def _info(self, url: str, **options: Any) -> Json:
        if download := self._download_of(url):
            return download.info
        info = await self._fetch_info(url)
        is_page = info.get("mimetype") == "text/html"
        if is_page and info["url"].partition("?")[0].endswith("/"):
            return info | {"type": "directory"}
        if info["size"] is None and not is_page:  # only a download gives the size
            await self._get_part(url, {})
            return await self._info(url)
        return info

    async def _ls(self, url: str, detail: bool = True, **options: Any) -> list[Any]:
        """List a folder by its index page. fsspec's own drops names that start with "http"."""
        folder, kinds = url.rstrip("/") + "/", {}
        session = await self.set_session()
        async with session.get(self.encode_url(folder), **self.kwargs) as response:
            self._raise_not_found_for_status(response, url)
            is_page = response.content_type == "text/html"
            page = await response.text(errors="replace") if is_page else ""
        for _, link in _LINK.findall(page):
            target = re.split("[?#]", urljoin(folder, html.unescape(link)))[0]
            parent, _, name = plain_keys(target).rstrip("/").rpartition("/")
            if unquote(f"{parent}/") == unquote(folder):
                kinds[folder + name] = "directory" if target.endswith("/") else "file"
        entries = [{"name": name, "size": None, "type": kinds[name]} for name in kinds]
        return entries if detail else list(kinds)

    ls = sync_wrapper(_ls)

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **options: Any
    ) -> bytes:
        if start != end:
            # One request at a time, until it is known whether each would bring the whole file.
            # Even then one may: a cache in front of the server ignores ranges on a miss.
            lock = _locks.setdefault((asyncio.get_running_loop(), url), asyncio.Lock())
            async with nullcontext() if self._has_ranges else lock:
                if not self._download_of(url):
                    span = {"Range": await self._process_limits(url, start, end)}
                    if (part := await self._get_part(url, span)) is not None:
                        return part
                if download := self._download_of(url):
                    first, stop, _ = slice(start, end).indices(download.info["size"])
                    return os.pread(download.file.fileno(), max(0, stop - first), first)
        return bytes(await super()._cat_file(url, start, end, **options))

    async def _fetch_info(self, url: str) -> Json:
        try:
            return dict(await super()._info(url))
        except FileNotFoundError as error:  # fsspec raises this for every fault
            if getattr(error.__cause__, "status", None) in (404, 410):
                raise
            raise error.__cause__ or error from None

    async def _get_part(self, url: str, headers: dict[str, str]) -> bytes | None:
        """Fetch a range. If the server sends the whole file, save it on disk and return None."""
        headers = {**self.kwargs.get("headers", {}), **headers, "Accept-Encoding": "identity"}
        options = {"timeout": _TIMEOUT, **self.kwargs, "headers": headers}
        async with (await self.set_session()).get(self.encode_url(url), **options) as response:
            self._raise_not_found_for_status(response, url)
            if response.status == 206:
                self._has_ranges = True
                return bytes(await response.read())
            with ExitStack() as on_failure:
                file = on_failure.enter_context(tempfile.TemporaryFile())
                async for block in response.content.iter_chunked(_BLOCK_BYTES):
                    file.write(block)
                file.flush()
                info = await self._fetch_info(url) | {"size": file.tell()}
                on_failure.pop_all()
        _downloads.pop(url + self._query, None)
        _downloads[url + self._query] = download = _Download(self._opening, file, info)
        finalize(download, file.close)
        for oldest in list(_downloads)[:-_MOST_DOWNLOADS]:
            _downloads.pop(oldest, None)
        return None

    def _download_of(self, url: str) -> _Download | None:
        download = _downloads.get(url + self._query)
        return download if download and download.opening == self._opening else None
