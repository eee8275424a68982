"""A real S3 server on loopback, which a test can make fail."""

import logging
import os
import threading
import uuid
from collections import deque
from contextlib import contextmanager
from urllib.parse import unquote

import pytest

SECRET = "dummy-secret-that-must-not-leak"
CUT, LATE = "cut", "late"


class S3Server:
    """`fault(method, path)` may give an HTTP status and an S3 error code to answer with.

    The path ends in the query, unescaped. The answer `CUT` breaks off the real response, and
    `LATE` sends the object from its second byte on, whatever range was asked for.
    """

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.fault = None
        self.requests = deque(maxlen=1000)  # as WSGI gives them
        self._moto = create_backend_app("s3")
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.port}",
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def _answer(self, request, respond):
        path = f"{request['PATH_INFO']}?{unquote(request['QUERY_STRING'])}"
        fault = self.fault and self.fault(request["REQUEST_METHOD"], path)
        self.requests.append(request)
        if fault == CUT:
            return [b"".join(self._moto(request, respond))[:-10]]
        if fault == LATE:
            return self._moto(request | {"HTTP_RANGE": "bytes=1-"}, respond)
        if not fault:
            return self._moto(request, respond)
        respond(f"{fault[0]} Fault", [("Content-Type", "application/xml")])
        if request["REQUEST_METHOD"] == "HEAD":
            return []
        return [f"<Error><Code>{fault[1]}</Code><Message>{fault[1]}</Message></Error>".encode()]

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def fs(self):
        from streamclf.stores.locations import Location

        return Location.parse("s3://any").fs

    def new_bucket(self):
        bucket = f"lake-{uuid.uuid4().hex[:8]}"
        self.fs.mkdir(bucket)
        return f"s3://{bucket}"

    def keys(self, url):
        return [key.removeprefix(url[len("s3://") :] + "/") for key in self.fs.find(url)]


@contextmanager
def running_s3():
    """Starts a server, and points this process and its children at it alone."""
    import s3fs

    server = S3Server()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        patch.setattr("fsspec.config.conf", {})
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield server
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
            server.stop()
