import itertools
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import zarr

from streamclf.errors import DataError, TransientError
from tests.sources.reading import catalog_of, read, write
from tests.stores.s3 import running_s3

NUMBERS = np.random.default_rng(0).integers(2**62, size=300_000)


@pytest.fixture(scope="module")
def server():
    with running_s3() as running:
        yield running


@pytest.fixture
def lake(server, tmp_path):
    write(tmp_path / "k=1/small é.parquet", {"n": [1, 2]})
    write(tmp_path / "k=2/large.parquet", {"n": NUMBERS}, row_group_size=200_000)
    zarr.open_group(tmp_path / "k=3/g.zarr", mode="w").create_array(
        "n", data=np.arange(1, 5), chunks=(2,)
    )
    (tmp_path / "_SUCCESS").touch()
    url = server.new_bucket() + "/lake"
    server.fs.put(f"{tmp_path}/", url, recursive=True)
    yield url
    server.fault = None


def test_a_store_gives_what_the_disk_does(lake, tmp_path):
    remote, local = catalog_of(lake), catalog_of(tmp_path)
    assert [file.fingerprint for file in remote.files] == [file.fingerprint for file in local.files]
    assert remote.files[0].path == f"{lake}/k=1/small é.parquet"
    assert remote.range_digest(2, 3, ["n"]) == local.range_digest(2, 3, ["n"])
    for memory in (None, 1 << 20):
        assert read(remote, where="n > 1", memory=memory) == read(local, where="n > 1")
    assert read(catalog_of(f"{lake}/*/s*.parquet")) == {"n": [1, 2], "k": [1, 1]}


def test_passing_faults_are_retried_and_lasting_ones_are_transient(server, lake, monkeypatch):
    calls = itertools.count()
    server.fault = lambda method, path: (503, "SlowDown") if next(calls) % 23 == 1 else None
    catalog = catalog_of(lake)
    assert read(catalog)["n"] == [1, 2, *NUMBERS.tolist(), 1, 2, 3, 4]
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "0")
    server.fault = lambda method, path: (503, "SlowDown") if method == "GET" else None
    for key in (1, 2, 3):
        with pytest.raises(TransientError, match=f"k={key}"):
            read(catalog, where=f"k == {key}")


def test_a_replaced_object_is_refused(server, lake):
    catalog = catalog_of(lake)
    for key, name in enumerate(["small é.parquet", "large.parquet", "g.zarr/n/c/1"], 1):
        url = f"{lake}/k={key}/{name}"
        server.fs.pipe(url, server.fs.cat(url)[::-1])
        with pytest.raises(DataError, match="was changed"):
            read(catalog, where=f"k == {key}")


def test_a_store_whose_listings_word_stamps_differently(tmp_path):
    url = f"memory://{tmp_path}/g.zarr"
    zarr.open_group(url, mode="w").create_array("n", data=np.arange(1, 5), chunks=(2,))
    assert read(catalog_of(url)) == {"n": [1, 2, 3, 4]}


def test_a_web_server_that_knows_no_ranges(tmp_path):
    write(tmp_path / "k=1/a.parquet", {"n": NUMBERS})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        found = read(catalog_of(f"http://127.0.0.1:{web.server_port}/k=1/a.parquet"), ["n"])
        web.shutdown()
    assert found["n"] == NUMBERS.tolist()


def test_a_delta_table_on_a_store_is_refused(server, lake):
    server.fs.pipe(f"{lake}/_delta_log/0.json", b"{}")
    server.fs.pipe({f"{lake}/k={key}/a.parquet": b"" for key in range(4, 14)})
    for url in (lake, f"{lake}/k=1", f"{lake}/*/*.parquet"):
        with pytest.raises(DataError, match="Delta"):
            catalog_of(url)
