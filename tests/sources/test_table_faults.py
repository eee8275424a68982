"""Tables whose store or catalog fails, signs requests, or has held another table."""

import json
import pickle
import shlex
import shutil
import sqlite3
import threading
from collections import Counter
from pathlib import Path

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from werkzeug import Request, Response
from werkzeug.serving import make_server

from streamclf import DataError, TransientError
from streamclf.sources.tables.iceberg_metadata import StoreIO
from streamclf.sources.tables.snapshot import is_transient
from streamclf.stores.file_operations import read_bytes
from tests.sources.lakes import Delta, Iceberg, rows
from tests.sources.test_tables import opened, ours
from tests.stores.s3 import running_s3

TIDY = {
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "2",
}


@pytest.fixture(scope="module")
def shared_s3():
    with running_s3() as server:
        yield server


@pytest.fixture
def s3(shared_s3, monkeypatch):
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "0.3")
    yield shared_s3
    shared_s3.fault = None


@pytest.fixture
def serve():
    """Starts a server on loopback that answers each request with a status and JSON."""
    servers = []

    def start(answer):
        @Request.application
        def app(request):
            status, body = answer(request)
            return Response(json.dumps(body), status, content_type="application/json")

        servers.append(server := make_server("127.0.0.1", 0, app, threaded=True))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return f"http://127.0.0.1:{server.port}"

    yield start
    for server in servers:
        server.shutdown()


def configure(monkeypatch, **settings):
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"lake": settings}})


def failing(part, times, fault=(503, "ServiceUnavailable")):
    left = Counter(times=times)

    def answer(method, path):
        if method == "GET" and part in path.partition("?")[0] and left["times"] > 0:
            left["times"] -= 1
            return fault

    return answer


def test_a_passing_fault_of_a_delta_log_is_retried(s3, tmp_path, monkeypatch):
    from streamclf.sources.tables import delta

    usual = delta._storage_options  # the library's own retries would take seconds
    monkeypatch.setattr(delta, "_storage_options", lambda root: usual(root) | {"max_retries": "0"})
    s3.fs.put(Delta(tmp_path, rows(0)).path, url := f"{s3.new_bucket()}/t", recursive=True)
    s3.fault = failing("0.json", 1)
    assert ours(url) == rows(0).to_pylist()
    for fault, kind in [((429, "Busy"), TransientError), ((403, "AccessDenied"), DataError)]:
        s3.fault = failing("0.json", 999, fault)
        with pytest.raises(kind, match=f"status code {fault[0]}"):
            opened(url)


def test_a_passing_fault_of_a_catalogs_table_is_retried(s3, tmp_path, monkeypatch):
    settings = {
        "uri": f"sqlite:///{tmp_path}/c.db",
        "warehouse": s3.new_bucket(),
        "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
    }
    catalog = SqlCatalog("lake", **settings)
    catalog.create_namespace("ns")
    catalog.create_table("ns.t", rows(0).schema).append(rows(0))
    configure(monkeypatch, **settings)
    s3.fault = failing("-m0.avro", 999)
    with pytest.raises(TransientError, match=r"m0\.avro"):
        opened("iceberg://lake/ns.t")
    s3.fault = failing("-m0.avro", 1)
    assert ours("iceberg://lake/ns.t") == rows(0).to_pylist()


@pytest.mark.parametrize("path", ["/config", "/tables/t"])
def test_a_rest_catalog_that_is_down_is_retried(path, serve, tmp_path, monkeypatch):
    table, statuses = Iceberg(tmp_path, rows(0)).table, []

    def answer(request):
        if request.path.endswith(path) and statuses:
            said = f"No use: {request.headers['Authorization']}"
            return statuses.pop(), {"error": {"message": said, "type": "Fault", "code": 500}}
        metadata = json.loads(table.metadata.model_dump_json())
        found = {"metadata-location": table.metadata_location, "metadata": metadata}
        return 200, {"defaults": {}, "overrides": {}} if "config" in request.path else found

    configure(monkeypatch, uri=serve(answer), token="made-up-token")
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "0.2")
    statuses[:] = [502]
    assert ours("iceberg://lake/ns.t") == rows(0).to_pylist()
    for status, kind in [(503, TransientError), (429, TransientError), (403, DataError)]:
        statuses[:] = [status] * 999
        with pytest.raises(kind, match="No use") as caught:
            opened("iceberg://lake/ns.t")
        assert "made-up" not in str(caught.value)


@pytest.mark.parametrize(
    ("error", "passes"),
    [
        (OSError("AWS Error SERVICE_UNAVAILABLE during GetObject operation"), True),
        (OSError("AWS Error UNKNOWN (HTTP status 502) during HeadObject operation"), True),
        (OSError("AWS Error ACCESS_DENIED during HeadObject operation"), False),
        (OSError("error sending request: invalid peer certificate"), False),
        (sqlite3.OperationalError("database is locked"), True),
        (sqlite3.OperationalError("unable to open database file"), False),
    ],
)
def test_faults_that_only_their_text_tells_apart(error, passes):
    assert is_transient(error) is passes


def test_a_store_that_its_catalog_signs_for_can_be_sent_to_a_worker(s3, serve):
    s3.fs.pipe(url := f"{s3.new_bucket()}/file", b"rows")
    tokens = []

    def sign(request):
        tokens.append(request.headers["Authorization"])
        mark = "AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/s3/aws4_request, Signature=0"
        return 200, {"uri": request.json["uri"], "headers": {"Authorization": [mark]}}

    class Session:
        lock = threading.Lock()  # as in pyiceberg's, which cannot be pickled

        def auth_header(self):
            return "Bearer present"

    settings = {"s3.signer": "S3V4RestSigner", "uri": serve(sign), "auth.manager": Session()}
    sent = pickle.dumps(StoreIO(settings).locate(url))
    assert read_bytes(pickle.loads(sent)) == b"rows"  # noqa: S301
    assert set(tokens) == {"Bearer present"}


@pytest.mark.parametrize(("before", "after"), [(6, 1), (1, 6)])
def test_a_folder_never_reads_as_a_dropped_table(before, after, tmp_path):
    catalog = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"{tmp_path}")
    catalog.create_namespace("ns")
    for first, commits in [(0, before), (1000, after)]:
        table = catalog.create_table("ns.t", rows(0).schema, f"{tmp_path}/t", properties=TIDY)
        for number in range(commits):
            table.append(rows(first + 10 * number, 10))
        catalog.drop_table("ns.t")
    if after > before:
        assert [row["id"] for row in ours(tmp_path / "t")] == list(range(1000, 1060))
    else:
        with pytest.raises(DataError, match="only its catalog knows"):
            opened(tmp_path / "t")


def test_a_hint_that_later_commits_have_left_behind_is_not_followed(tmp_path):
    lake = Iceberg(tmp_path, rows(0))
    hinted = Path(lake.table.metadata_location)
    hinted.with_name("version-hint.text").write_text(hinted.name)
    lake.delete("id < 20")
    with pytest.raises(DataError, match="only its catalog knows"):
        opened(lake.path)


def test_a_local_path_may_name_localhost(tmp_path):
    source = Path(Delta(tmp_path, rows(0)).path)
    log = shutil.copytree(source / "_delta_log", tmp_path / "clone/_delta_log")
    for commit in log.glob("*.json"):
        moved = commit.read_text().replace('"path":"', f'"path":"file://localhost{source}/')
        commit.write_text(moved)
    assert ours(f"file://localhost{tmp_path}/clone") == rows(0).to_pylist()
    assert StoreIO({}).locate("file://localhost/a/b").path == "/a/b"


def test_the_suggested_command_fits_the_inspected_rows(cli, tmp_path):
    Delta(tmp_path, rows(0)).append(rows(100))
    chosen = "--table-version", 0, "--where", "id >= 10"
    found = cli("inspect", "delta", "--label", "y", *chosen, "--json").json
    assert cli(*shlex.split(found["suggested_command"])[1:], "--json").json["rows"] == 30
