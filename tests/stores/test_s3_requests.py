"""Requests that copy one of botocore's must be those that it would have made."""

import hashlib
import hmac
import re

import fsspec
import pytest

from streamclf.stores import ranges, s3
from streamclf.stores.in_flight import RequestPool
from streamclf.stores.locations import Location
from tests.stores.s3 import LATE, running_s3

KEYS = ["first", "day=1/a b+c%41.parquet", "é/~x&y#z", "a/../b", "a//b"]


@pytest.fixture(scope="module")
def server():
    with running_s3() as running:
        yield running


@pytest.fixture
def bucket(server):
    bucket = server.new_bucket()
    for key in KEYS:
        server.fs.pipe_file(f"{bucket}/{key}", key.encode(), ACL="public-read")
    server.requests.clear()
    yield bucket
    server.fault = None


def configure(monkeypatch, **options):
    monkeypatch.setitem(fsspec.config.conf, "s3", options)


def read_all(bucket):
    for key in KEYS:
        assert ranges.fetch_tail(Location.parse(f"{bucket}/{key}"), 100)[1] == key.encode()


def copies(server):
    return [each for each in server.requests if "HTTP_AMZ_SDK_REQUEST" not in each]


def signer_of(request, secret):
    """The key's id and the region, once the signature has been checked by AWS's description."""

    def header(name):
        return request[f"HTTP_{name.upper().replace('-', '_')}"]

    pattern = r"Credential=([^/]+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, signature = re.search(pattern, header("authorization")).groups()
    lines = [f"{name}:{header(name)}" for name in names.split(";")]
    parts = ["GET", request["RAW_URI"], "", *lines, "", names, header("x-amz-content-sha256")]
    digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for text in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{header('x-amz-date')}\n{scope}\n{digest}"]:
        key = hmac.digest(key, text.encode(), "sha256")
    assert key.hex() == signature
    return key_id, scope.split("/")[1]


def test_copies_are_signed_with_a_profile_and_carry_its_options(
    server, bucket, tmp_path, monkeypatch
):
    (config := tmp_path / "config").write_text(
        "[profile own]\nregion = eu-west-2\naws_access_key_id = own-id\n"
        "aws_secret_access_key = own-secret\naws_session_token = own-token\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    configure(monkeypatch, profile="own", requester_pays=True)
    read_all(bucket)
    assert (len(server.requests), len(copies(server))) == (5, 4)
    for request in server.requests:
        assert signer_of(request, "own-secret") == ("own-id", "eu-west-2")
        assert request["HTTP_X_AMZ_SECURITY_TOKEN"] == "own-token"
        assert request["HTTP_X_AMZ_REQUEST_PAYER"] == "requester"


def test_anonymous_copies_are_not_signed(server, bucket, monkeypatch):
    configure(monkeypatch, anon=True)
    read_all(bucket)
    assert len(copies(server)) == 4
    assert not any("HTTP_AUTHORIZATION" in request for request in server.requests)


def test_a_proxy_is_never_bypassed(server, bucket, monkeypatch):
    proxies = {"http": server.environment["AWS_ENDPOINT_URL"]}
    configure(monkeypatch, config_kwargs={"proxies": proxies})
    read_all(bucket)
    assert all(request["RAW_URI"].startswith("http://") for request in server.requests)


def test_botocore_repeats_a_refused_copy_and_is_copied_again(server, bucket, monkeypatch):
    monkeypatch.setattr(s3, "_PAUSE_SECONDS", 0)
    server.fault = lambda method, path: len(server.requests) == 1 and (400, "ExpiredToken")
    read_all(bucket)
    are_copies = [request in copies(server) for request in server.requests]
    assert are_copies == [False, True, False, False, True, True]


def test_a_throttled_copy_halves_the_requests_at_once(server, bucket):
    read_all(bucket)
    answers = iter([(503, "SlowDown")] * 2)  # to the copy, and to botocore's repeat of it
    server.fault = lambda method, path: next(answers, None)
    pool, file = RequestPool(8), Location.parse(f"{bucket}/first")
    assert pool.submit(lambda: ranges.fetch_tail(file, 100), file).result()[1] == b"first"
    assert int(pool._allowed) == 4


def test_a_new_file_system_does_not_copy_the_requests_of_an_old_one(server, bucket):
    read_all(bucket)
    with running_s3() as other:
        read_all(bucket)  # moto's servers share their buckets
        assert len(server.requests) == len(other.requests) == len(KEYS)


def test_a_signature_that_a_hook_adds_is_not_copied(server, bucket, monkeypatch):
    def sign(request, **event):  # as an Iceberg catalog's signer does
        request.headers["Authorization"] = f"For {request.url}"

    configure(monkeypatch, anon=True, skip_instance_cache=True)
    first = Location.parse(f"{bucket}/first")
    first.fs.s3.meta.events.register_last("before-sign.s3", sign)
    for key in KEYS[:3]:
        ranges.fetch_tail(first.parent / key, 100)
    assert len({request["HTTP_AUTHORIZATION"] for request in server.requests}) == 3


def test_a_range_that_starts_late_is_refused(server, bucket):
    server.fault = lambda method, path: LATE
    with pytest.raises(ConnectionResetError, match="another range"):
        ranges.fetch_tail(Location.parse(f"{bucket}/first"), 100)


def test_a_short_file_is_read_from_a_store_that_refuses_a_longer_suffix(server, bucket):
    answers = iter([(416, "InvalidRange")])
    server.fault = lambda method, path: next(answers, None)
    assert ranges.fetch_tail(Location.parse(f"{bucket}/first"), 100)[1] == b"first"
