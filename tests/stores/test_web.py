import io
import re
import subprocess
import sys
import threading
import tracemalloc
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import zarr

from streamclf.errors import DataError, TransientError
from tests.sources.reading import catalog_of, read, write

NUMBERS = np.random.default_rng(0).integers(2**62, size=300_000)


class Handler(SimpleHTTPRequestHandler):
    """It knows no ranges, unless the server says so. `fault` may give a status to answer with."""

    def log_message(self, *arguments):
        pass

    def send_header(self, name, value):
        if name != self.server.omitted:
            super().send_header(name, value)

    def send_head(self):
        if status := self.server.fault(self.command, self.path):
            return self.send_error(status)
        self.path = re.sub(r"^/get\?id=", "/", self.path)
        if self.command == "GET":
            self.server.gets.append(self.path)
        if not (self.server.has_ranges and "Range" in self.headers):
            return super().send_head()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        self.send_response(206)
        self.end_headers()
        return io.BytesIO(Path(self.translate_path(self.path)).read_bytes()[first : last + 1])

    def copyfile(self, source, target):
        with suppress(ConnectionError):  # the client wanted only the headers
            super().copyfile(source, target)


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "0.2")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.gets, server.has_ranges, server.omitted = [], False, None
        server.fault = lambda method, path: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_server_without_ranges_is_read_once_a_job(web, tmp_path):
    for numbers in (NUMBERS, NUMBERS[::-1]):  # of one size, and as a rule in the same second
        write(tmp_path / "a.parquet", {"n": numbers, "m": numbers}, row_group_size=50_000)
        web.gets.clear()
        catalog = catalog_of(f"{web.url}/a.parquet")
        assert read(catalog)["m"] == read(catalog, ["n"])["n"] == numbers.tolist()
        assert web.gets.count("/a.parquet") == 1


def test_a_server_may_stop_honouring_ranges(web, tmp_path):
    write(tmp_path / "a.parquet", {"n": NUMBERS}, row_group_size=50_000)
    web.has_ranges = True
    catalog = catalog_of(f"{web.url}/a.parquet")
    web.has_ranges = False
    assert read(catalog)["n"] == NUMBERS.tolist()


def test_no_session_is_left_open_at_exit(web, tmp_path):
    zarr.open_group(tmp_path / "g.zarr", mode="w").create_array("n", data=np.arange(4))
    command = [sys.executable, "-m", "streamclf", "inspect", f"{web.url}/g.zarr", "-q"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""


def test_a_whole_download_is_not_held_in_memory(web, tmp_path):
    catalog_of(f"{web.url}/{write(tmp_path / 'warm.parquet', {'n': [1]}).name}")
    path = write(tmp_path / "a.parquet", {"n": np.tile(NUMBERS, 10)})
    tracemalloc.start()
    catalog_of(f"{web.url}/a.parquet")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4


@pytest.mark.parametrize("quirk", ["ranges", "no HEAD", "no length"])
def test_other_servers_give_the_same_rows(web, tmp_path, quirk):
    write(tmp_path / "a.parquet", {"n": NUMBERS}, row_group_size=100_000)
    web.has_ranges = quirk != "no length"
    web.omitted = quirk == "no length" and "Content-Length"
    web.fault = lambda method, path: quirk == "no HEAD" and method == "HEAD" and 403
    assert read(catalog_of(f"{web.url}/a.parquet"))["n"] == NUMBERS.tolist()


@pytest.mark.parametrize(
    ("status", "kind", "message"),
    [
        (429, TransientError, "429"),
        (502, TransientError, "502"),
        (400, DataError, "400"),
        (403, DataError, "credentials"),
        (404, DataError, "There is no file"),
    ],
)
def test_a_status_is_named_for_what_it_is(web, status, kind, message):
    web.fault = lambda method, path: status
    with pytest.raises(kind, match=message) as caught:
        catalog_of(f"{web.url}/a.parquet?key=hunter/2")
    assert "hunter" not in str(caught.value)


def test_passing_faults_do_not_show_at_any_step(web, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "30")
    monkeypatch.setattr("streamclf.stores.locations._FIRST_PAUSE", 0.001)
    write(tmp_path / "d/k=1/a.parquet", {"n": [1]})
    zarr.open_group(tmp_path / "d/k=2/a.zarr", mode="w").create_array("n", data=np.array([2]))
    web.has_ranges, seen = True, set()
    web.fault = lambda *request: request not in seen and (seen.add(request) or 503)
    assert read(catalog_of(f"{web.url}/d/*/a.*")) == {"n": [1, 2], "k": [1, 2]}


def test_index_pages_give_what_the_disk_does(web, tmp_path):
    write(tmp_path / "d/k=a%2Fb é/a b.parquet", {"n": [1]})
    write(tmp_path / "d/k=c/http_log's.parquet", {"n": [0]})
    group = zarr.open_group(tmp_path / "d/k=c/g.zarr", mode="w")
    group.create_array("n", data=np.arange(2, 10), chunks=(2,), shards=(4,))
    local = read(catalog_of(tmp_path / "d"))
    for pattern in ("d", "d/", "d/k=*/*"):
        catalog = catalog_of(f"{web.url}/{pattern}?sig=1")
        assert read(catalog) == local
        assert "index pages" in catalog.warnings[0]


@pytest.mark.parametrize("status", [403, 404])
def test_zarr_needs_index_pages_and_a_model_does_not(cli, web, tmp_path, status):
    zarr.open_group(tmp_path / "g.zarr", mode="w").create_array("n", data=np.arange(4))
    write(tmp_path / "a.parquet", {"x": [1.0, 2, 3, 4], "y": [0, 0, 1, 1]})
    cli("fit", "a.parquet", "--label", "y", "-o", "m")
    web.fault = lambda method, path: (tmp_path / path[1:]).is_dir() and status
    with pytest.raises(DataError, match="does not list its folders"):
        catalog_of(f"{web.url}/g.zarr")
    assert cli("predict", f"{web.url}/m", "a.parquet", "-o", "p", "--json").json["rows"] == 4


def test_a_signature_is_sent_and_never_kept(cli, web, tmp_path):
    write(tmp_path / "k=1/a.parquet", {"x": [1.0, 2, 3, 4], "y": [0, 0, 1, 1]})
    web.fault = lambda method, path: "hunter2" not in path and 403
    url = web.url.replace("://", "://me:a=hunter2@") + "/k%3D1/a.parquet?v=1&sig=hunter2/_a=b/"
    assert list(catalog_of(url + "c.csv").columns) == ["x", "y", "k"]
    said = [
        cli("fit", url + "1", "--label", "y", "-o", "m", "--report", "fit.json"),
        cli("predict", "m", url + "2", "-o", "p", "--report", "predict.json"),
        cli("evaluate", "m", url + "3", "--html", "page.html"),
        cli("inspect", url + "4"),
        cli("update", "m", url + "5", "-o", "m", "--json"),
    ]
    assert (said[-1].json["new_rows"], said[-1].err.count("copies")) == (0, 0)
    assert cli("predict", "m", url + "6", "-o", "p", "--json").json["reused"]
    kept = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert "hunter2" not in f"{said} {kept}"


def test_queries_that_choose_a_file_are_told_from_those_that_sign_for_it(web, tmp_path):
    for number in (1, 2):
        write(tmp_path / f"{number}.parquet", {"n": [number]})
    catalog = catalog_of(*(f"{web.url}/get?id={number}.parquet" for number in (1, 2)))
    assert (read(catalog)["n"], catalog.warnings) == ([1, 2], [])
    catalog = catalog_of(*(f"{web.url}/1.parquet?sig={number}" for number in (1, 2)))
    assert read(catalog)["n"] == [1]
    assert "read only once" in catalog.warnings[0]


def test_a_chained_url_keeps_its_query_out_of_the_path(web, tmp_path):
    write(tmp_path / "a.parquet", {"n": [1]})
    web.fault = lambda method, path: not path.endswith("sig=a/b%3D") and 403
    assert read(catalog_of(f"simplecache::{web.url}/a.parquet?sig=a/b%3D")) == {"n": [1]}


def test_a_server_that_answers_every_path_holds_no_table(web, tmp_path, monkeypatch):
    file = write(tmp_path / "a.parquet", {"n": [1]})
    monkeypatch.setattr(Handler, "translate_path", lambda self, path: str(file))
    assert read(catalog_of(f"{web.url}/files/7/download")) == {"n": [1]}


def test_sparks_record_is_honoured_under_escaped_names(web, tmp_path):
    for number in (1, 2):
        write(tmp_path / f"d/k=a b/{number}.parquet", {"n": [number]})
    (tmp_path / "d/_spark_metadata").mkdir()
    (tmp_path / "d/_spark_metadata/0").write_text('v1\n{"path": "file:/d/k=a%20b/2.parquet"}')
    for path in ("d", "d/k%3Da%20b"):
        assert read(catalog_of(f"{web.url}/{path}")) == {"n": [2], "k": ["a b"]}
