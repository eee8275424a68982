import ftplib
import itertools
import re
from unittest.mock import Mock

import fsspec
import numpy as np
import pytest
import zarr
from fsspec.implementations.ftp import FTPFileSystem

from streamclf.errors import DataError, TransientError
from streamclf.stores.file_operations import FolderCache
from streamclf.stores.locations import Location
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
    write(
        tmp_path / "k=2/large.parquet",
        {"n": NUMBERS},
        row_group_size=200_000,
        data_page_size=1 << 17,
        use_dictionary=False,
    )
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


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/k=*/*.parquet", "/**/*.parquet"])
def test_a_listing_is_whole_or_an_error(server, lake, pattern):
    def fail_with(*faults):
        left = list(faults)
        is_hit = re.compile(r"prefix=lake/(k=2/)?&").search
        server.fault = lambda method, path: (
            left and is_hit(f"{path}&") and "max-keys" not in path and left.pop()
        )

    whole = catalog_of(lake + pattern).files
    fail_with((500, "InternalError"), None, (500, "InternalError"))
    assert catalog_of(lake + pattern).files == whole
    fail_with(*[(403, "AccessDenied")] * 99)
    with pytest.raises(DataError, match="Cannot list"):
        catalog_of(lake + pattern)


@pytest.mark.parametrize("pattern", ["", "/*/*", "/**/*.parquet", "/g.zarr"])
def test_a_store_that_is_listed_by_folder_drops_none(tmp_path, monkeypatch, pattern):
    url = f"memory://{tmp_path}"
    zarr.open_group(f"{url}/g.zarr", mode="w").create_array("n", data=np.arange(1, 5))
    store = fsspec.filesystem("memory")
    for key in (1, 2):
        store.pipe(f"{url}/k={key}/a.parquet", write(tmp_path / "a", {"n": [key]}).read_bytes())
    working = type(store).ls

    def ls(self, path, **options):
        if path.endswith(("k=2", "n/c")):
            raise OSError("Failure")
        return working(self, path, **options)

    monkeypatch.setattr(type(store), "ls", ls)
    with pytest.raises(DataError, match=r"Cannot list .*(k=2|n/c): Failure"):
        catalog_of(url + pattern)


def test_a_folder_that_ftp_refuses_to_list_is_not_empty():
    class Refusing(FTPFileSystem):
        def _connect(self):
            refusal = Mock(side_effect=ftplib.error_perm("550 Permission denied"))
            self.ftp = Mock(mlsd=refusal, dir=refusal)

        def info(self, path):
            return {"type": "directory"}

    with pytest.raises(DataError, match="550"):
        FolderCache().contents(Location(Refusing("127.0.0.1"), "/lake"))


def test_a_delta_table_on_a_store_is_refused(server, lake):
    server.fs.pipe(f"{lake}/_delta_log/0.json", b"{}")
    server.fs.pipe({f"{lake}/k={key}/a.parquet": b"" for key in range(4, 14)})
    for url in (lake, f"{lake}/k=1", f"{lake}/*/*.parquet"):
        with pytest.raises(DataError, match="Delta"):
            catalog_of(url)


def test_a_folder_that_looks_like_a_secret_is_a_folder(tmp_path):
    url, data = f"memory://{tmp_path}", write(tmp_path / "a", {"n": [1]}).read_bytes()
    paths = [f"{url}/q=a&key={key}/a.parquet" for key in (1, 2)]
    fsspec.filesystem("memory").pipe(dict.fromkeys(paths, data))
    assert [file.path for file in catalog_of(url).files] == paths


def test_gcs_may_forbid_all_above_the_data(tmp_path, monkeypatch):
    store = fsspec.filesystem("memory")
    store.pipe(f"{tmp_path}/ours/a.parquet", write(tmp_path / "a", {"n": [1]}).read_bytes())
    working = type(store).info

    def info(self, path, **options):
        if "/ours/" not in path:
            raise OSError("Forbidden: b/lake/o\nCaller does not have storage.objects.list access")
        return working(self, path, **options)

    monkeypatch.setattr(type(store), "info", info)
    monkeypatch.setattr(Location, "is_object_store", True)
    assert read(catalog_of(f"memory://{tmp_path}/ours/a.parquet")) == {"n": [1]}


def test_a_glob_names_a_linked_folder_on_a_server(tmp_path, monkeypatch):
    url, data = f"memory://{tmp_path}", write(tmp_path / "a", {"n": [1]}).read_bytes()
    store = fsspec.filesystem("memory")
    store.pipe({f"{url}/k={key}/a.parquet": data for key in (1, 2)})
    working = type(store).ls

    def ls(self, path, **options):  # as sftp's
        found = working(self, path, **options)
        return [each | {"type": "link"} if each["name"][-3:] == "k=2" else each for each in found]

    monkeypatch.setattr(type(store), "ls", ls)
    with pytest.raises(DataError, match=r"links that cannot be followed: .*k=2'"):
        catalog_of(f"{url}/*/*.parquet")
