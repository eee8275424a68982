"""One contract for threads, a cluster by address, and an active client."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from dask.tokenize import tokenize

from streamclf.errors import DataError, LimitError, UsageError
from streamclf.runtime import tasks
from streamclf.runtime.graph import TaskGraph
from streamclf.runtime.progress import Progress
from streamclf.runtime.runtime import RunOptions, start


class Tally(Progress):
    @contextmanager
    def stage(self, title, total, unit):
        self.total, self.unit, self.amounts = total, unit, []
        yield self.amounts.append


@pytest.fixture(params=["threads", "address", "client"])
def runtime(request):
    if request.param == "threads":
        with start(RunOptions("threads", 2, progress=Tally())) as runtime:
            yield runtime
        return
    from distributed import Client

    address = request.getfixturevalue("cluster")
    if request.param == "address":
        with start(RunOptions(address, 2, progress=Tally())) as runtime:
            yield runtime
    else:
        with Client(address) as client, start(RunOptions(progress=Tally())) as runtime:
            assert runtime.distributed
            yield runtime
            assert client.status == "running"


def test_results_keep_their_order_and_items_stay_as_they_are(runtime):
    items = [(len, "ab"), "key", [1, (2,)], {"a": 1}, None]
    assert runtime.map(lambda item: [item], items, "Wrapping") == [[item] for item in items]
    assert runtime.map(str, [], "Nothing") == []


def test_merges_follow_a_fixed_tree_and_progress_adds_up(runtime):
    @dataclass
    class Shape:
        text: str

        def merge(self, other):
            return Shape(f"({self.text}{other.text})")

    merged = runtime.reduce(Shape, "abcde", "Merging", rows=[1, 2, 3, 4, 5])
    assert merged.text == "(((ab)(cd))e)"
    tally = runtime.progress
    assert (sum(tally.amounts), tally.total, tally.unit) == (15, 15, "rows")


def test_persisted_results_are_made_once_and_serve_later_work(runtime, tmp_path):
    def make(number):
        with open(tmp_path / "made", "a") as log:
            log.write(".")
        return number * 10

    held = runtime.persist(make, [1, 2, 3], "Holding")
    assert runtime.map(lambda value: value + 1, held, "Adding") == [11, 21, 31]
    assert runtime.map(sum, [held[:2], held[1:]], "Summing") == [30, 50]
    assert (tmp_path / "made").read_text() == "..."


def test_a_failure_stops_the_other_tasks_before_it_is_raised(runtime, tmp_path):
    def work(folder, fails):
        deadline = time.monotonic() + 30
        if fails:
            while not (folder / "began").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            raise DataError("bad row")
        (folder / "began").touch()
        try:
            while time.monotonic() < deadline:
                tasks.checkpoint()
                time.sleep(0.01)
        except tasks.StoppedError:
            (folder / "stopped").touch()
            raise

    with pytest.raises(DataError, match="bad row"):
        runtime.map(partial(work, Path(tmp_path)), [True, False], "Failing")
    assert (tmp_path / "stopped").exists()
    assert runtime.map(abs, [-1], "Going on") == [1]


def test_a_task_refuses_work_from_another_version():
    with pytest.raises(DataError, match=r"Install streamclf 0\.0\.1"):
        tasks.run(tasks.SharedFunction(abs, "graph", version="0.0.1"), -1, 0)


@pytest.mark.parametrize(
    ("execution", "error", "message"),
    [
        (RunOptions("thread"), UsageError, "threads, processes or an address"),
        (RunOptions("nonsense://127.0.0.1:1"), UsageError, "threads, processes or an address"),
        (RunOptions(workers=0), UsageError, "--workers"),
        (RunOptions(memory_limit="lots"), UsageError, "a size such as 2GB"),
        (RunOptions(memory_limit="10MB"), LimitError, "the limit is 10 MB"),
    ],
)
def test_bad_settings_are_refused(execution, error, message):
    with pytest.raises(error, match=message), start(execution):
        pass


class Unpicklable:
    def __reduce__(self):
        raise AssertionError("Naming a graph must not look at its items.")


def test_a_graph_is_named_without_hashing_its_tasks():
    first, second = (TaskGraph("Work", str, [Unpicklable()], [1]) for _ in range(2))
    assert tokenize(first.nodes, ensure_deterministic=True) != tokenize(second.nodes)
