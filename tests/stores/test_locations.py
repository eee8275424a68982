import errno
import sys

import fsspec
import pytest

from streamclf.errors import DataError, TransientError, UsageError
from streamclf.stores.locations import Location, attempt
from streamclf.stores.redaction import redact, redact_url

HERE = Location.parse("/data/a.parquet")


def failing(*errors):
    left = list(errors)

    def action():
        if left:
            raise left.pop(0)
        return "done"

    return action


@pytest.fixture
def pauses(monkeypatch):
    """Time passes only by sleeping."""
    slept = []
    monkeypatch.setattr("random.uniform", max)
    monkeypatch.setattr("time.sleep", slept.append)
    monkeypatch.setattr("time.monotonic", lambda: 1 + sum(slept))
    return slept


def test_a_passing_fault_is_retried_with_growing_pauses(pauses):
    assert attempt(failing(*[TimeoutError()] * 5), HERE, "read") == "done"
    assert pauses == [0.1, 0.2, 0.4, 0.8]  # after one retry at once


def test_retries_end_as_a_transient_error(pauses, monkeypatch):
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "12")
    with pytest.raises(TransientError, match=r"Cannot read /data/a\.parquet: Stale file handle"):
        attempt(failing(*[OSError(errno.ESTALE, "x")] * 99), HERE, "read")
    assert 12 <= sum(pauses) <= 15


@pytest.mark.parametrize(
    ("number", "message"),
    [(errno.ENOENT, "the path"), (errno.EACCES, "permissions"), (errno.ENOSPC, "Free some space")],
)
def test_a_lasting_fault_is_not_retried(pauses, number, message):
    with pytest.raises(DataError, match=message):
        attempt(failing(OSError(number, "x")), HERE, "write")
    assert pauses == []


def test_other_errors_pass_through():
    with pytest.raises(KeyError):
        attempt(failing(KeyError()), HERE, "read")


def test_unusable_urls_are_usage_errors(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setattr(sys.modules["fsspec.registry"], "registry", {})
    urls = {
        "": "not a path",
        "s4://me:hunter2@lake/x": "no store is known as 's4'",
        "s3://me:hun/ter2@lake/x": "holds a key",
        "s3://lake/x": r"Install streamclf\[s3\]",
    }
    for url, message in urls.items():
        with pytest.raises(UsageError, match=message) as caught:
            Location.parse(url)
        assert "ter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pa@ss@host/a.parquet?X-Amz-Signature=abc&x=1", "https://host/a.parquet"),
        ("sftp://token@host:22/a", "sftp://host:22/a"),
        ("s3://key:se/cr+et@lake/a", "s3://lake/a"),
        ("az://lake/a?sig=abc&sv=1", "az://lake/a"),
        ("s3://lake/user=a@b.org/part?.parquet", "s3://lake/user=a@b.org/part?.parquet"),
        ("http://127.0.0.1:80/a@b", "http://127.0.0.1:80/a@b"),
        ("/data/a:b@c?key=1", "/data/a:b@c?key=1"),
    ],
)
def test_credentials_leave_a_url_and_nothing_else_does(url, shown):
    assert redact_url(url) == shown


def test_a_signature_stays_at_the_end_of_a_web_address():
    manifest = Location(fsspec.filesystem("http"), "http://127.0.0.1/m?sig=1") / "manifest.json"
    assert manifest.path == "http://127.0.0.1/m/manifest.json?sig=1"


def test_no_credential_reaches_a_message(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2hunter2")
    url = "http://me:hunter2@127.0.0.1/a?sig=hunter2"
    location = Location(fsspec.filesystem("http"), url)
    with pytest.raises(DataError) as caught:
        attempt(failing(OSError(f"'{url}' refused hunter2hunter2")), location, "read")
    assert "hunter2" not in f"{caught.value} {location} {location!r} {redact(url)}"
    assert caught.value.__cause__ is None
