import itertools
import os
import threading
import time
from collections import Counter
from functools import partial

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

from streamclf.errors import DataError, TransientError
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions, start
from streamclf.stores import kept, ranges, read_ahead
from streamclf.stores.in_flight import RequestPool
from streamclf.stores.locations import Location
from tests.sources.reading import write
from tests.stores.s3 import running_s3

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
    yield url
    server.fault = None


@pytest.fixture
def fetched(monkeypatch):
    """Each range that is fetched, but for the files' ends: its file's name, start and size."""
    log, fetch = [], ranges.fetch_into

    def logging(view, file, status, start):
        log.append((file.name, start, len(view)))
        fetch(view, file, status, start)

    monkeypatch.setattr(ranges, "fetch_into", logging)
    return log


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


def test_many_passes_fetch_each_byte_once_and_ask_for_no_status(server, lake, folder, fetched):
    asked, wanted = [], (["b"], COLUMNS, COLUMNS)
    server.fault = lambda method, path: asked.append((method, path))
    assert passes(lake, *wanted) == passes(folder, *wanted)
    assert not [path for method, path in asked if method == "HEAD" and ".parquet" in path]
    in_order = sorted(fetched)
    assert len(in_order) > 9
    for (name, first, size), (other, second, _) in itertools.pairwise(in_order):
        assert name != other or first + size <= second


def test_a_row_group_too_large_to_hold_goes_through_the_disk(lake, folder, fetched, monkeypatch):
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
    sometimes = failing(lambda method, path: (503, "SlowDown") if next(calls) % 4 == 1 else None)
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


def test_zarr_chunks_are_fetched_once_and_an_absent_one_is_filled(server, lake, tmp_path, fetched):
    group, numbers = zarr.open_group(tmp_path / "g.zarr", mode="w"), np.arange(40.0)
    group.create_array("a", data=np.where(numbers < 10, 7, numbers), chunks=(10,), fill_value=7)
    group.create_array("b", data=numbers, chunks=(25,), compressors=None)
    group.create_array("c", data=numbers, chunks=(10,), shards=(20,))
    server.fs.put(f"{tmp_path}/g.zarr/", url := f"{lake}/g.zarr", recursive=True)
    assert passes(url, COLUMNS, COLUMNS) == passes(tmp_path / "g.zarr", COLUMNS, COLUMNS)
    assert len(fetched) == 3 + 2
