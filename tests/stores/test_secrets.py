"""No exception, and none that is linked to it, holds a password."""

import socket

import pytest

import streamclf
from streamclf import LeastSquaresClassifier, StreamclfError
from tests.sources.lakes import rows

SECRET = "hunter2"


@pytest.fixture
def closed(monkeypatch):
    """An address on loopback that this test holds, and at which nothing listens."""
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "0")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def said_by(action):
    with pytest.raises(StreamclfError) as caught:
        action()
    errors = [caught.value]
    for error in errors:
        errors += filter(None, {error.__cause__, error.__context__})
    return " ".join(f"{error} {error!r}" for error in errors)


@pytest.mark.parametrize(
    "url",
    [
        "http://me:{secret}@{host}/a.parquet",
        "http://{host}/a.parquet?token={secret}",
        "http://me:{secret}/x@{host}/a.parquet",
        "http://me:{secret}?x@{host}/a.parquet",
        "http://me:{secret} x@{host}/a.parquet",
        "ftp://me:{secret}@{host}/a.parquet",
        "ftp://me:{secret}#x@{host}/a.parquet",
        "simplecache::http://me:{secret}@{host}/a.parquet",
        "nowhere://me:{secret}@{host}/a.parquet",
        "iceberg://me:{secret}@lake/db.t",
        "iceberg://lake/db.t?token={secret}",
    ],
)
def test_a_url(url, closed, cli):
    url = url.format(secret=SECRET, host=closed)
    assert SECRET not in said_by(lambda: LeastSquaresClassifier().fit(url, "y"))
    assert SECRET not in said_by(lambda: streamclf.load(url))
    assert SECRET not in repr(streamclf.read(url))
    assert SECRET not in cli("show", "model", url, code=2).err


@pytest.mark.parametrize(
    "uri",
    [
        "mysql://me:{secret}@{host}/lake",
        "jdbc:sqlserver://{host};user=me;password={secret}",
        "jdbc:oracle:thin:me/{secret}@{host}",
        "host=127.0.0.1 password={secret}",
        "http://me:{secret}@{host}",
    ],
)
def test_a_catalog(uri, closed, monkeypatch):
    settings = {"catalog": {"lake": {"uri": uri.format(secret=SECRET, host=closed)}}}
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", settings)
    said = said_by(lambda: LeastSquaresClassifier().fit("iceberg://lake/db.t", "y"))
    assert "lake" in said
    assert SECRET not in said


@pytest.mark.parametrize("scheme", ["", "tcp://"])
def test_a_scheduler(scheme, closed):
    model = LeastSquaresClassifier(scheduler=f"{scheme}me:{SECRET}@{closed}")
    assert SECRET not in said_by(lambda: model.fit(rows(0), "y"))
