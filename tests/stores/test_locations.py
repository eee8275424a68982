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


@pytest.mark.parametrize("query", ["", "?sig=a/k=1/*::b://c.json"])
def test_a_web_address_keeps_its_secrets_out_of_its_path(query):
    manifest = Location.parse(f"http://me:a=b@127.0.0.1/m/{query}") / "manifest.json"
    assert manifest.path == "http://127.0.0.1/m/manifest.json"
    sent = manifest.fs.encode_url(manifest.path)
    assert (sent.password, sent.path) == ("a=b", "/m/manifest.json")
    assert sent.query_string == query[1:]


def test_no_credential_reaches_a_message(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2hunter2")
    url = "http://me:hunter2@127.0.0.1/a?sig=hunter2"
    location = Location(fsspec.filesystem("http"), url)
    with pytest.raises(DataError) as caught:
        attempt(failing(OSError(f"'{url}' refused hunter2hunter2")), location, "read")
    assert "hunter2" not in f"{caught.value} {location} {location!r} {redact(url)}"
    assert caught.value.__cause__ is None


def raised_by(module, name, *bases, **attributes):
    """An error like one of a client that is not installed."""
    return type(name, bases or (Exception,), {"__module__": module, **attributes})("no")


def wrapped(error, cause):
    error.__cause__ = cause
    return error


AZURE = "azure.core.exceptions"


@pytest.mark.parametrize(
    ("error", "kind", "remedy"),
    [
        (OSError("Forbidden: b/lake/o\nNo access"), DataError, "credentials"),
        (ValueError("Bad Request: b/lake\ninvalid name"), DataError, "invalid name"),
        (raised_by("gcsfs.retry", "HttpError", code=401), DataError, "credentials"),
        (raised_by("gcsfs.retry", "HttpError", code=429), TransientError, "again"),
        (raised_by("gcsfs.retry", "ChecksumError"), TransientError, "again"),
        (raised_by("google.auth.exceptions", "RefreshError"), DataError, "credentials"),
        (raised_by("google.auth.exceptions", "TransportError"), TransientError, "again"),
        (raised_by("requests.exceptions", "Timeout", OSError), TransientError, "again"),
        (
            wrapped(ValueError("requester pays"), raised_by("gcsfs.retry", "HttpError", code=400)),
            DataError,
            "requester pays",
        ),
        (raised_by(AZURE, "ClientAuthenticationError"), DataError, "credentials"),
        (raised_by(AZURE, "ResourceNotFoundError", status_code=404), DataError, "the path"),
        *(
            (wrapped(RuntimeError("Failed"), raised_by(AZURE, "Error", status_code=code)), *outcome)
            for code, *outcome in [(503, TransientError, "again"), (403, DataError, "credentials")]
        ),
    ],
)
def test_faults_of_gcs_and_azure_are_classed_as_their_clients_raise_them(
    pauses, error, kind, remedy
):
    with pytest.raises(kind, match=remedy):
        attempt(failing(*[error] * 99), Location.parse("memory://lake/a"), "read")
    assert bool(pauses) == (kind is TransientError)
