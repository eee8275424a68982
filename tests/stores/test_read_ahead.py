import itertools
import os
import re
import signal
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import dask
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from distributed import LocalCluster, get_worker
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import ThreadedFTPServer

from streamclf.errors import DataError, TransientError
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions, Runtime, start
from streamclf.sources.parquet.opening import LIKELY_FOOTER
from streamclf.stores import kept, ranges, read_ahead, stamps
from streamclf.stores.in_flight import RequestPool
from streamclf.stores.locations import Location
from tests.faults.rig import wait_until
from tests.sources.reading import write
from tests.stores.s3 import CUT, running_s3

COLUMNS = ["a", "b", "c"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three files that are read by row groups, and five that are read whole."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for number, rows in enumerate([90_000] * 3 + [500] * 5):
        columns = {name: rng.normal(size=rows) for name in COLUMNS}
        columns["y"] = columns["a"] + rng.normal(size=rows) > 0
        write(folder / f"{number}.parquet", columns, row_group_size=30_000, use_dictionary=False)
    return folder


@pytest.fixture(scope="module")
def server():
    with running_s3() as running:
        yield running


@pytest.fixture
def lake(server, folder, monkeypatch):
    monkeypatch.setattr(kept, "_room_in", lambda folder: 1 << 30)
    url = server.new_bucket() + "/lake"
    server.fs.put(f"{folder}/", url, recursive=True)
    monkeypatch.setattr(kept, "_free_bytes", lambda: 1 << 40)
    yield url
    server.fault = None


@pytest.fixture
def fetched(monkeypatch):
    """Each range that is fetched, but for the files' ends: its file's path, start and size."""
    log, fetch = [], ranges.fetch_into

    def logging(view, file, status, start):
        log.append((file.path, start, len(view)))
        fetch(view, file, status, start)

    monkeypatch.setattr(ranges, "fetch_into", logging)
    return log


def assert_no_overlap(fetched):
    assert len(fetched) >= 5
    for (name, first, size), (other, second, _) in itertools.pairwise(sorted(fetched)):
        assert name != other or first + size <= second


def column_sums(shard):
    return [[column.to_numpy().sum() for column in b.table.columns] for b in batches_of([shard])]


def passes(url, *column_lists, between=lambda: None, workers=2):
    with start(RunOptions("threads", workers)) as runtime:
        scan = Scan.open(Selection.of_paths([str(url)]), runtime)
        between()
        return [runtime.map(column_sums, scan.shards(c, 4), "Summing") for c in column_lists]


def test_a_store_gives_the_bits_that_the_disk_does(lake, folder, cli):
    for name, data in {"disk": folder, "store": lake}.items():
        cli("fit", data, "--label", "y", "--model", "least-squares", "-o", f"{name}-model")
        cli("predict", f"{name}-model", data, "-o", name)
    assert pq.read_table("disk") == pq.read_table("store")


def test_ftp_gives_the_bits_that_the_disk_does_and_is_not_written(folder, cli):
    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

    Handler.authorizer.add_anonymous(str(folder.parent))
    with ThreadedFTPServer(("127.0.0.1", 0), Handler) as ftp:
        threading.Thread(target=ftp.serve_forever, args=[0.02], daemon=True).start()
        url = f"ftp://127.0.0.1:{ftp.address[1]}/{folder.name}"
        for name, data in {"disk": folder, "ftp": url}.items():
            cli("fit", data, "--label", "y", "-o", f"{name}-model")
            cli("predict", f"{name}-model", data, "-o", name)
        refusal = cli("predict", "ftp-model", folder, "-o", f"{url}-scores", code=2)
    assert pq.read_table("disk") == pq.read_table("ftp")
    assert "FTP is for reading" in refusal.err


def test_many_passes_fetch_each_byte_once_and_ask_for_no_status(server, lake, folder, fetched):
    asked, wanted = [], (["b"], COLUMNS, COLUMNS)
    server.fault = lambda method, path: asked.append((method, path))
    assert passes(lake, *wanted) == passes(folder, *wanted)
    assert not [path for method, path in asked if method == "HEAD" and ".parquet" in path]
    assert_no_overlap(fetched)


@pytest.mark.parametrize("room", [1 << 30, 1 << 20], ids=["kept", "a-group-at-a-time"])
def test_a_row_group_too_large_to_hold_goes_through_the_disk(
    lake, folder, fetched, monkeypatch, room
):
    monkeypatch.setattr(kept, "_room_in", lambda folder: room)
    monkeypatch.setattr(read_ahead, "_MOST_HELD_BYTES", 600_000)
    monkeypatch.setattr(
        read_ahead, "read_range", partial(from_disk, read_ahead.read_range, fetched)
    )
    assert passes(f"{lake}/0.parquet", COLUMNS) == passes(folder / "0.parquet", COLUMNS)
    assert 0 < max(size for _, _, size in fetched) <= 600_000 // 8


def from_disk(read_range, fetched, *arguments):
    before, data = len(fetched), read_range(*arguments)
    assert len(fetched) == before
    return data


@pytest.mark.parametrize("room", [0, 1 << 20])
def test_what_the_disk_cannot_keep_is_fetched_again(lake, folder, fetched, monkeypatch, room):
    monkeypatch.setattr(kept, "_room_in", lambda folder: room)
    assert passes(lake, COLUMNS, COLUMNS) == passes(folder, COLUMNS, COLUMNS)
    assert max(Counter(fetched).values()) >= 2


@pytest.mark.parametrize("store", ["s3", "memory"])
def test_the_next_tasks_are_fetched_while_one_computes(store, lake, folder, fetched, tmp_path):
    if store == "memory":
        fsspec.filesystem("memory").put(f"{folder}/", lake := f"memory://{tmp_path}", True)
    seen = []

    def first_waits(shard):
        next(shard.batches())
        deadline = time.monotonic() + 20
        while not seen and len({name for name, _, _ in fetched}) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        seen.append(shard)

    with start(RunOptions("threads", 1)) as runtime:
        scan = Scan.open(Selection.of_paths([f"{lake}/[012].parquet"]), runtime)
        runtime.map(first_waits, scan.shards(COLUMNS, 4, shard_rows=30_000), "Waiting")
    assert len(seen) == 9


def test_reading_ahead_stays_within_a_tasks_share(monkeypatch):
    size, started = 100_000, []
    monkeypatch.setattr(ranges, "new_buffer", lambda n: started.append(n) or memoryview(b" " * n))
    monkeypatch.setattr(ranges, "fetch_into", lambda *arguments: None)
    files = [Location.parse(f"memory://{number}") for number in range(20)]
    reads = [read_ahead.Read(file, (size, ""), ((0, size),)) for file in files]

    class Shard:
        read_ahead_bytes = 4 * size

        def reads(self):
            return iter(reads)

    with read_ahead.for_task([Shard()], lambda: None):
        for done, read in enumerate(reads):
            with read_ahead.take(read):
                assert len(started) == min(done + 4, len(reads))


@pytest.mark.parametrize("change", ["rewritten", "cut", "removed"])
@pytest.mark.parametrize("store", ["s3", "memory"])
def test_a_file_that_changes_before_it_is_fetched_is_refused(lake, folder, tmp_path, store, change):
    if store == "memory":
        fsspec.filesystem("memory").put(f"{folder}/", lake := f"memory://{tmp_path}", True)
    file = Location.parse(f"{lake}/2.parquet")

    def spoil():
        data = file.fs.cat_file(file.path)
        file.fs.rm_file(file.path)
        if change != "removed":
            file.fs.pipe_file(file.path, data[:100] if change == "cut" else b"\0" + data[1:])

    with pytest.raises(DataError, match=r"2\.parquet was changed or removed"):
        passes(lake, COLUMNS, between=spoil)


def test_faults_of_requests_in_flight(server, lake, folder, monkeypatch):
    def failing(fault):
        return lambda: setattr(server, "fault", fault)

    calls = itertools.count()
    faults = {1: (503, "SlowDown"), 3: CUT}
    sometimes = failing(lambda method, path: faults.get(next(calls) % 6))
    assert passes(lake, COLUMNS, between=sometimes) == passes(folder, COLUMNS)
    monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "0.2")
    for error, answer in {TransientError: (503, "SlowDown"), DataError: (403, "Denied")}.items():
        server.fault = None
        with pytest.raises(error, match=r"Cannot read .*\.parquet"):
            passes(lake, COLUMNS, between=failing(lambda method, path, answer=answer: answer))


def test_a_failed_job_does_not_wait_for_a_stalled_request(server, lake):
    stalled, released, answered = threading.Event(), threading.Event(), threading.Event()

    def fault(method, path):
        if "/0.parquet" in path:
            stalled.set()
            released.wait(10)
            answered.set()
        elif stalled.wait(10):
            return 403, "AccessDenied"

    try:
        with pytest.raises(DataError, match="AccessDenied"):
            passes(lake, COLUMNS, between=lambda: setattr(server, "fault", fault), workers=3)
        assert not answered.is_set()
    finally:
        released.set()


@pytest.mark.parametrize("ending", [TransientError, KeyboardInterrupt])
def test_stalled_requests_end_by_their_time_limit_or_by_ctrl_c(server, lake, monkeypatch, ending):
    released, answered, once = threading.Event(), threading.Event(), threading.Lock()
    if ending is TransientError:
        monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"read_timeout": 1}})

    def stall(method, path):
        if ending is KeyboardInterrupt and once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(10)
        answered.set()

    def start_stalling():
        monkeypatch.setenv("STREAMCLF_RETRY_SECONDS", "0")
        server.fault = stall

    # A suite that was started in the background ignores SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(ending):
            passes(lake, COLUMNS, between=start_stalling)
        assert not answered.is_set()
    finally:
        signal.signal(signal.SIGINT, handler)
        released.set()


def test_an_empty_or_cut_object_is_named(server, lake):
    for data in (b"", b"PAR1 and no more"):
        server.fs.pipe_file(f"{lake}/9.parquet", data)
        with pytest.raises(DataError, match=r"9\.parquet is cut short"):
            passes(lake)


def test_a_store_that_throttles_gets_fewer_requests_at_once():
    class SlowDown(OSError):
        status = 503

    pool, file, together = RequestPool(8), Location.parse("memory://a"), threading.Barrier(8)
    tries, running, counts = itertools.count(), set(), []

    def request():
        if (number := next(tries)) < 8:
            together.wait(10)
            raise SlowDown
        running.add(number)
        time.sleep(0.02)
        counts.append(len(running))
        running.remove(number)

    for future in [pool.submit(request, file) for _ in range(8)]:
        future.result()
    assert len(counts) == 8
    assert max(counts) <= 5


def test_kept_bytes_are_those_of_the_file():
    rng, data, store = np.random.default_rng(0), os.urandom(1000), kept.KeptBytes()
    file, status, is_kept = Location.parse("memory://a"), (1000, "a"), np.zeros(1000, bool)
    for _ in range(200):
        first = int(rng.integers(950))
        stop = first + int(rng.integers(1, 50))
        view = memoryview(bytearray(stop - first))
        missing = np.zeros(1000, bool)
        for low, high in store.fill(view, file, status, first):
            missing[low:high], view[low - first : high - first] = True, data[low:high]
        assert view == data[first:stop]
        assert (missing != is_kept)[first:stop].all()
        store.add(file, status, first, view)
        is_kept[first:stop] = True
    assert store.lacks(file, (1000, "b"), 500, 501)


def test_kept_bytes_are_freed_when_a_job_ends_though_its_scope_is_still_held():
    file, status = Location.parse("memory://a"), (4, "a")
    with read_ahead.for_job():
        held = read_ahead._scope().kept
        held.add(file, status, 0, b"rows")
        assert os.fstat(held._file.fileno()).st_size == 4
    assert os.fstat(held._file.fileno()).st_size == 0
    assert held.lacks(file, status, 0, 4)


def test_a_part_is_uploaded_while_the_next_is_computed(server, lake, folder, cli):
    cli("fit", folder, "--label", "y", "--model", "least-squares", "-o", "model")
    second, overlapped = threading.Event(), []

    def first_upload_waits(method, path):
        if method == "PUT" and ".part" in path:
            if overlapped:
                second.set()
            else:
                overlapped.append(False)
                overlapped[0] = second.wait(20)

    server.fault = first_upload_waits
    out = server.new_bucket() + "/out"
    for place in (out, "out"):
        cli("predict", "model", folder, "-o", place, "--workers", 1)
    assert overlapped == [True]
    assert pq.read_table(out[5:], filesystem=server.fs) == pq.read_table("out")


@pytest.fixture
def arrays(server, lake, tmp_path):
    """A group on the store and its copy on disk, with absent chunks, shards and text."""
    group = zarr.open_group(folder := tmp_path / "g.zarr", mode="w")
    numbers = np.random.default_rng(0).normal(size=60_000)
    holed = np.where(np.arange(60_000) < 10_000, 7, numbers)
    group.create_array("a", data=holed, chunks=(10_000,), fill_value=7)
    group.create_array("b", data=numbers, chunks=(25_000,), compressors=None)
    group.create_array("c", data=holed, chunks=(5000,), shards=(40_000,), fill_value=7)
    group.create_array("d", shape=(60_000,), chunks=(20_000,), dtype=str)[:] = np.tile(
        ["x", "yy"], 30_000
    )
    server.fs.put(f"{folder}/", url := f"{lake}/g.zarr", recursive=True)
    return url, folder


def test_every_kind_of_zarr_array_is_read_ahead_and_fetched_once(arrays, fetched, monkeypatch):
    def tables(shard):
        return pa.Table.from_batches([batch.table for batch in batches_of([shard])])

    def read(place):
        with start(RunOptions("threads", 2)) as runtime:
            scan = Scan.open(Selection.of_paths([str(place)]), runtime)
            shards = scan.shards([*COLUMNS, "d"], 4, shard_rows=25_000)
            fetched.clear()
            with monkeypatch.context() as patch:
                patch.delattr(read_ahead, "request_range")  # which fetches what no plan lists
                return [runtime.map(tables, shards, "Reading") for _ in range(2)]

    assert read(arrays[1]) == read(arrays[0])
    assert_no_overlap(fetched)


def test_a_zarr_shard_that_changes_before_it_is_fetched_is_refused(server, arrays):
    def spoil():
        shard = f"{arrays[0]}/c/c/0"
        server.fs.pipe_file(shard, b"?" + server.fs.cat_file(shard)[1:])

    with pytest.raises(DataError, match=r"c/c/0 was changed or removed"):
        passes(arrays[0], ["c"], between=spoil)


def test_the_digest_of_a_zarr_group_is_that_of_the_version_that_was_read(server, arrays):
    def digest(place, after_reading=lambda: None):
        with start(RunOptions("threads", 2)) as runtime:
            scan = Scan.open(Selection.of_paths([str(place)]), runtime)
            runtime.map(column_sums, scan.shards(["b"], 4), "Summing")
            after_reading()
            return scan.catalog.range_digest(0, 60_000, ["b"])

    rewrite = partial(server.fs.pipe_file, f"{arrays[0]}/b/c/0", bytes(200_000))
    assert digest(arrays[0], rewrite) == digest(arrays[1]) != digest(arrays[0])


def test_a_file_that_changes_after_it_was_kept_is_fitted_and_recorded_as_it_was(
    server, lake, folder, cli, monkeypatch
):
    def fit(name):
        cli("fit", f"{lake}/[3-7].parquet", "--label", "y", "-o", name)
        cli("predict", name, folder / "3.parquet", "-o", f"{name}-out")
        stamps = re.findall(r"\b[0-9a-f]{32}\b", next(Path(name).glob("*.json")).read_text())
        return pq.read_table(f"{name}-out"), stamps

    def changing(*arguments, **options):
        result = reduce(*arguments, **options)
        server.fs.pipe_file(f"{lake}/3.parquet", (folder / "4.parquet").read_bytes())
        return result

    old_stamp, reduce = stamps.status(Location.parse(f"{lake}/3.parquet"))[1], Runtime.reduce
    unchanged = fit("before")
    monkeypatch.setattr(Runtime, "reduce", changing)
    assert fit("during") == unchanged
    assert old_stamp in unchanged[1]
    assert stamps.status(Location.parse(f"{lake}/3.parquet"))[1] != old_stamp


def test_an_end_is_not_kept_under_the_stamp_of_another_version(tmp_path, monkeypatch):
    file, cat = Location.parse(f"memory://{tmp_path}/a"), stamps.cat
    file.fs.pipe_file(file.path, b"old")
    monkeypatch.setattr(stamps, "cat", lambda *a: file.fs.pipe_file(file.path, b"new") or cat(*a))
    with pytest.raises(DataError, match="was changed"):
        ranges.fetch_tail(file, 10)


def test_a_worker_gets_the_same_rows_in_each_pass_and_keeps_their_bytes(lake, fetched, monkeypatch):
    def worker_of(shard):
        column_sums(shard)
        return get_worker().address

    monkeypatch.setattr(kept, "_IDLE_SECONDS", 2)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    loopback["scheduler_kwargs"] = {"dashboard": False}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **loopback) as cluster,
        start(RunOptions(cluster.scheduler_address)) as runtime,
    ):
        scan = Scan.open(Selection.of_paths([f"{lake}/[012].parquet"]), runtime)
        shards = scan.shards(COLUMNS, 4, shard_rows=30_000)
        first, second = (runtime.map(worker_of, shards, "Summing") for _ in range(2))
    assert first == second == sorted(first)
    assert len(set(first)) == 2
    assert_no_overlap([each for each in fetched if each[2] > LIKELY_FOOTER])
    wait_until(lambda: not kept._by_job, "the kept bytes to expire")
