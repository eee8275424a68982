"""One contract for threads, a cluster by address, and an active client."""

import copy
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dask.callbacks import Callback
from dask.tokenize import tokenize

import streamclf
from streamclf.errors import DataError, LimitError, UsageError
from streamclf.runtime import tasks
from streamclf.runtime.graph import TaskGraph
from streamclf.runtime.progress import Progress
from streamclf.runtime.runtime import RunOptions, start
from streamclf.runtime.tasks import Sealed, run_length
from streamclf.sources.memory import MemoryCatalog
from tests.tables import mixed_frame, write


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


def test_runs_change_no_merge_no_order_and_no_progress(runtime):
    @dataclass
    class Shape:
        text: str

        def merge(self, other):
            return Shape(f"({self.text} {other.text})")

    level = items = [str(number) for number in range(1100 - 3)]
    while len(level) > 1:
        pairs = [level[start : start + 2] for start in range(0, len(level), 2)]
        level = [f"({' '.join(pair)})" if len(pair) == 2 else pair[0] for pair in pairs]
    held = runtime.persist(str, range(len(items)), "Holding")
    assert runtime.reduce(Shape, held, "Merging", rows=[2] * len(items)).text == level[0]
    assert sum(runtime.progress.amounts) == 2 * len(items)
    assert runtime.map(lambda pair: pair, [(1, each) for each in held], "Reading") == [
        (1, item) for item in items
    ]


@pytest.mark.parametrize(
    ("items", "slots", "length"),
    [(128, 2, 1), (100_000, 2, 1024), (100_000, 16, 256), (3_700, 1000, 4), (3_700, 5000, 1)],
)
def test_tasks_follow_the_slots_and_leave_none_idle(items, slots, length):
    assert run_length(items, slots) == length


def test_many_shards_make_few_tasks_and_the_same_answers(tmp_path):
    frame = mixed_frame(260)[["a", "b", "y"]]
    data = streamclf.read(write(frame, tmp_path / "rows.parquet", row_group_size=2))
    sizes = []
    with dask.config.set({"streamclf.shard-bytes": 1}), Callback(lambda g: sizes.append(len(g))):
        model = streamclf.LeastSquaresClassifier(workers=2).fit(data, "y")
        result = model.predict_to(data, tmp_path / "out")
    assert result.parts == 130
    assert max(sizes) <= 2 * 65  # runs of two, and their merges
    whole = streamclf.LeastSquaresClassifier().fit(frame, "y")
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-12)
    predicted = pq.read_table(tmp_path / "out")["prediction"]
    assert predicted.to_pylist() == list(whole.predict(frame))


def test_a_block_of_a_dask_array_has_a_task_to_itself():
    """A task that was given a run of them would hold them all at once."""
    import dask.array as da

    x = da.random.default_rng(0).normal(size=(260, 1), chunks=(2, 1))
    model = streamclf.LeastSquaresClassifier(workers=1)
    surveys = []
    with Callback(lambda graph: surveys.extend(k for k in graph if k[0].startswith("surveying"))):
        model.fit(x, np.arange(260) % 2)
    assert len(surveys) == 130


@pytest.mark.parametrize(("rows", "is_small"), [(1000, True), (1_000_000, False)])
def test_only_small_data_stays_in_the_callers_thread(cluster, rows, is_small):
    from distributed import Client

    source, here = MemoryCatalog.of(pa.table({"x": np.zeros(rows)})), threading.get_ident()
    with start(RunOptions(progress=Tally()), source) as runtime:
        [thread] = runtime.map(lambda _: threading.get_ident(), [0], "Asking", [7])
        assert (thread == here, runtime.progress.amounts) == (is_small, [7])
    with Client(cluster):
        with start(RunOptions(), source) as runtime:
            assert runtime.distributed != is_small
        with start(RunOptions(cluster), source) as runtime:
            assert runtime.distributed


@pytest.mark.parametrize("name", ["LeastSquaresClassifier", "LogisticClassifier", "TreeClassifier"])
def test_small_data_builds_no_graph(name, tmp_path):
    frame, graphs = mixed_frame(300), []
    with Callback(graphs.append):
        model = getattr(streamclf, name)().fit(frame, "y")
        assert model.evaluate(frame).accuracy > 0.5
        assert len(model.predict(frame)) == len(model.transform(frame)) == 300
        assert model.predict_to(frame, tmp_path / "out").rows == 300
    assert graphs == []


def test_small_data_is_added_calibrated_and_compared_without_a_graph():
    frame, graphs = mixed_frame(600), []
    with Callback(graphs.append):
        model = streamclf.LeastSquaresClassifier().fit(frame[:200], "y")
        model = model.partial_fit(frame[200:400], "y").decide(frame[400:], calibrate=True)
        assert len(model.predict_proba(frame)) == 600
        assert streamclf.compare(frame, "y", ["lda", "logistic"]).best
    assert graphs == []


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


@pytest.mark.parametrize("name", ["version", "python"])
def test_a_task_refuses_work_from_another_version(name):
    with pytest.raises(DataError, match=r"Install (streamclf|Python) 0\.1 there"):
        tasks.SharedFunction(Sealed(abs), "graph", **{name: "0.1"}).check_versions()


def test_what_is_sealed_is_passed_on_unread():
    class Unreadable:
        def __reduce__(self):
            return int, ("read",)

    passed_on = copy.deepcopy(copy.deepcopy(Sealed(Unreadable())))
    with pytest.raises(ValueError, match="read"):
        passed_on.open()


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
