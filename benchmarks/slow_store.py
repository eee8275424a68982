"""A read-only S3 server on loopback that answers as slowly as a cloud store does.

`python -m benchmarks.slow_store FOLDER` serves the folder as the bucket `data`, and prints its
endpoint. `GET /counts` gives the requests, the bytes and the most requests at once since it was
last asked.
"""

import json
import os
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

BUCKET = "data"
LATENCY_SECONDS = 0.03
BYTES_A_SECOND = 80e6  # on each connection
_BURST_BYTES = 1 << 20
_PAGE_KEYS = 1000


class SlowStore(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        self.folder = folder
        self.files = {path.relative_to(folder).as_posix(): path.stat() for path in paths}
        self.counts: Counter[str] = Counter()
        self.lock, self.at_once = threading.Lock(), 0


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SlowStore

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        store, url = self.server, urlsplit(self.path)
        if url.path == "/counts":
            counts, store.counts = store.counts, Counter()
            return self._send(200, json.dumps(counts))
        with store.lock:
            store.at_once += 1
            store.counts["requests"] += 1
            store.counts["most_at_once"] = max(store.counts["most_at_once"], store.at_once)
        try:
            time.sleep(LATENCY_SECONDS)
            if not (key := unquote(url.path).removeprefix(f"/{BUCKET}").lstrip("/")):
                self._send(200, self._listing(dict(parse_qsl(url.query))))
            elif key in store.files:
                self._send_object(key)
            else:
                self._send(404, "<Error><Code>NoSuchKey</Code></Error>")
        finally:
            with store.lock:
                store.at_once -= 1

    do_HEAD = do_GET

    def _start(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status: int, text: str) -> None:
        self._start(status, len(body := text.encode()), {})
        if self.command == "GET":
            self.wfile.write(body)

    def _send_object(self, key: str) -> None:
        stat = self.server.files[key]
        start, stop, size = 0, stat.st_size, stat.st_size
        headers = {"ETag": _etag(stat), "Last-Modified": self.date_time_string(stat.st_mtime)}
        if wanted := self.headers["Range"]:
            first, last = wanted.removeprefix("bytes=").split("-")
            start = int(first) if first else max(0, size - int(last))
            stop = min(size, int(last) + 1) if first and last else size
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        self._start(206 if wanted else 200, stop - start, headers)
        if self.command == "HEAD":
            return
        began = time.monotonic()
        with open(self.server.folder / key, "rb") as file:
            for offset in range(start, stop, _BURST_BYTES):
                count = min(_BURST_BYTES, stop - offset)
                due = began + (offset + count - start) / BYTES_A_SECOND
                time.sleep(max(0, due - time.monotonic()))
                with self.server.lock:
                    self.server.counts["bytes"] += count
                self.connection.sendfile(file, offset, count)

    def _listing(self, query: dict[str, str]) -> str:
        prefix, files = query.get("prefix", ""), self.server.files
        names = {key for key in files if key.startswith(prefix)}
        if query.get("delimiter"):
            names = {prefix + "".join(key[len(prefix) :].partition("/")[:2]) for key in names}
        after = query.get("continuation-token") or query.get("start-after", "")
        left = sorted(name for name in names if name > after)
        page = left[: min(_PAGE_KEYS, int(query.get("max-keys", _PAGE_KEYS)))]
        is_cut = len(page) < len(left)
        parts = [_tags(KeyCount=len(page), IsTruncated=str(is_cut).lower())]
        parts += [_tags(NextContinuationToken=page[-1])] if is_cut else []
        for name in page:
            if stat := files.get(name):
                when = f"{datetime.fromtimestamp(stat.st_mtime, UTC):%Y-%m-%dT%H:%M:%S}.000Z"
                entry = _tags(Key=name, LastModified=when, ETag=_etag(stat), Size=stat.st_size)
                parts.append(f"<Contents>{entry}</Contents>")
            else:
                parts.append(f"<CommonPrefixes>{_tags(Prefix=name)}</CommonPrefixes>")
        return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>"


def _etag(stat: os.stat_result) -> str:
    return f'"{stat.st_ino:x}-{stat.st_mtime_ns:x}"'


def _tags(**values: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())


if __name__ == "__main__":
    server = SlowStore(Path(sys.argv[1]))
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
