import itertools
from urllib.parse import parse_qs

import numpy as np
import pyarrow.parquet as pq
import pytest
import s3fs
import zarr
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from streamclf.errors import DataError, TransientError, UsageError
from streamclf.outputs.manifest import open_model
from streamclf.outputs.single_file import check_writable, write_file
from streamclf.stores.file_operations import read_file
from tests.outputs.outputs import model_output, prediction_output, save_model, save_numbers
from tests.sources.reading import catalog_of, read
from tests.stores.s3 import running_s3

PREDICTION_FILES = ["_SUCCESS", "_streamclf.json", "part-00000.parquet"]


@pytest.fixture(scope="module")
def server():
    with running_s3() as server:
        yield server


@pytest.fixture
def bucket(server, monkeypatch):
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "0.2")
    server.fault = None
    return server.new_bucket()


def numbers(server, url):
    return pq.read_table(url.removeprefix("s3://"), filesystem=server.fs)["n"].to_pylist()


def test_a_model_of_several_blocks_goes_there_and_back(server, bucket, tmp_path):
    save_model(f"{bucket}/m")
    model = save_model(f"{bucket}/m", 2.0, size=1_200_000, overwrite=True)
    assert save_model(f"{bucket}/m") == open_model(f"{bucket}/m") == model
    assert len(server.keys(bucket)) == 2
    with model_output(tmp_path / "copy") as output:
        copy = output.commit({}, model.parts)
    for each in (model, copy):
        np.testing.assert_array_equal(each.parts["linear"].load()["theta"], np.full(1_200_000, 2))


@pytest.mark.parametrize("suffix", ["/out", ""])
def test_predictions_replace_the_old_and_leave_no_staging(server, bucket, suffix):
    out = bucket + suffix
    assert (save_numbers(out), save_numbers(out)) == ([0, 1], [])
    assert numbers(server, out) == [1, 2, 3]
    save_numbers(out, [[7]], job="other", overwrite=True)
    assert (numbers(server, out), server.keys(out)) == ([7], PREDICTION_FILES)
    assert len(server.keys(bucket)) == 3


def test_zarr_and_single_files(server, bucket):
    save_numbers(f"{bucket}/out.zarr")
    assert zarr.open_group(f"{bucket}/out.zarr", mode="r")["n"][:].tolist() == [1, 2, 3]
    check_writable(f"{bucket}/reports/a.json")
    write_file(f"{bucket}/reports/a.json", b"{}")
    assert read_file(f"{bucket}/reports/a.json") == b"{}"
    assert server.keys(f"{bucket}/reports") == ["a.json"]


def test_a_copy_that_breaks_off_has_no_success_mark_and_resumes(server, bucket):
    out = f"{bucket}/out"
    save_numbers(out, [[7], [8], [9]], job="old")
    server.fault = lambda method, path: "out/part-00001" in path and (500, "InternalError")
    with pytest.raises(TransientError):
        save_numbers(out, overwrite=True)
    server.fault = None
    assert "_SUCCESS" not in server.keys(out)
    assert save_numbers(out) == []
    assert (numbers(server, out), len(server.keys(bucket))) == ([1, 2, 3], 4)


def test_passing_faults_do_not_show(server, bucket, monkeypatch):
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "30")
    monkeypatch.setattr("streamclf.stores.locations._FIRST_PAUSE", 0.001)
    requests = itertools.count()
    server.fault = lambda method, path: next(requests) % 7 == 0 and (503, "ServiceUnavailable")
    save_numbers(f"{bucket}/out")
    assert save_model(f"{bucket}/m").parts["linear"].load()["theta"].tolist() == [1, 1, 1]
    server.fault = None
    assert numbers(server, f"{bucket}/out") == [1, 2, 3]


def test_what_another_client_writes_is_seen_at_once(server, bucket):
    save_numbers(f"{bucket}/out")
    s3fs.S3FileSystem(skip_instance_cache=True).pipe_file(f"{bucket}/out/theirs", b"x")
    with pytest.raises(UsageError, match="did not write"):
        save_numbers(f"{bucket}/out", overwrite=True)


def test_two_jobs_with_one_output(server, bucket):
    with prediction_output(f"{bucket}/out"), pytest.raises(TransientError, match="Another job"):
        save_numbers(f"{bucket}/out", job="other")
    assert server.keys(bucket) == []


def test_lasting_faults_are_not_transient(server, bucket):
    for save in (save_model, save_numbers, check_writable):
        with pytest.raises(DataError, match="bucket does not exist"):
            save("s3://mistyped/out")
    with pytest.raises(DataError, match="no model"):
        open_model(f"{bucket}/none")
    server.fault = lambda method, path: (403, "AccessDenied")
    with pytest.raises(DataError, match="credentials"):
        open_model(f"{bucket}/m")


def test_a_store_that_is_away_is_transient(monkeypatch):
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "0.2")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    with running_s3() as server:
        server.stop()
        with pytest.raises(TransientError, match=r"Cannot read s3://lake/m/manifest\.json"):
            open_model("s3://lake/m")


@pytest.mark.parametrize("hides_absence", [False, True])
def test_rights_on_a_prefix_alone_and_none_to_abort_are_enough(
    server, bucket, tmp_path, hides_absence
):
    """A right to list that is limited to a prefix may turn S3's 404 into 403."""
    store = s3_backends[DEFAULT_ACCOUNT_ID]["aws"].get_bucket(bucket.removeprefix("s3://")).keys

    def policy(method, path):
        key, _, query = path.partition("?")
        key, query = key.strip("/").partition("/")[2], parse_qs(query)
        is_ours = (key or query.get("prefix", [""])[0]).startswith(("m/", "out/", "g/"))
        is_hidden = hides_absence and key and method in ("GET", "HEAD") and key not in store
        is_abort = method == "DELETE" and "uploadId" in query
        return (not is_ours or is_hidden or is_abort) and (403, "AccessDenied")

    group = zarr.open_group(tmp_path / "g", mode="w")  # its first chunk is not written
    group.create_array("n", data=np.array([0, 0, 1, 2]), chunks=(2,))
    server.fs.put(str(tmp_path / "g"), f"{bucket}/g", recursive=True)
    server.fault = policy
    assert save_model(f"{bucket}/m") == open_model(f"{bucket}/m")
    save_numbers(f"{bucket}/out")
    for pattern in ("", "/*.parquet"):
        assert read(catalog_of(f"{bucket}/out{pattern}"))["n"] == [1, 2, 3]
    assert read(catalog_of(f"{bucket}/g"))["n"] == [0, 0, 1, 2]
    with pytest.raises(DataError, match="credentials"):
        catalog_of(f"{bucket}/theirs")
    server.fs.pipe(f"{bucket}/out/_delta_log/0.json", b"{}")
    with pytest.raises(DataError, match="Delta"):
        catalog_of(f"{bucket}/out/part-00000.parquet")


def test_a_forbidden_chunk_is_not_an_absent_one(server, bucket):
    zarr.open_group(f"{bucket}/g", mode="w").create_array("n", data=np.arange(1, 5))
    catalog = catalog_of(f"{bucket}/g")
    server.fault = lambda method, path: "/n/c/0?" in path and (403, "AccessDenied")
    with pytest.raises(DataError, match="credentials"):
        read(catalog)
