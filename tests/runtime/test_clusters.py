"""Clusters as people run them: adaptive, with fits inside their tasks, or of another Python."""

import pickle

import dask
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, Scheduler, Worker
from sklearn.model_selection import cross_val_score

from streamclf import LeastSquaresClassifier, read
from streamclf.api.inputs import interpret
from streamclf.errors import DataError
from streamclf.models.table import MODELS
from streamclf.runtime.runtime import RunOptions, start
from streamclf.runtime.tasks import Sealed
from tests.tables import mixed_frame, write

FRAME = mixed_frame(300, classes=2)[["a", "b", "y"]]
EXPECTED = LeastSquaresClassifier().fit(FRAME, "y").coef_


@pytest.fixture
def file(tmp_path):
    return write(FRAME, tmp_path / "rows.parquet")


def in_process(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def test_an_adaptive_cluster_starts_from_no_workers(file):
    with in_process(0) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        model = LeastSquaresClassifier(scheduler=cluster.scheduler_address).fit(read(file), "y")
    np.testing.assert_allclose(model.coef_, EXPECTED)


def test_fits_inside_the_tasks_of_a_single_thread_end(file):
    def fit(data, scheduler):
        return LeastSquaresClassifier(scheduler=scheduler).fit(data, "y").coef_

    def slots():
        with start(RunOptions(), interpret(large).data.source) as runtime:
            return runtime.distributed, runtime.concurrency

    x, large = FRAME[["a", "b"]], np.zeros((600_000, 1))
    with in_process(1) as cluster, Client(cluster) as client:
        for data in (FRAME, read(file)):
            for scheduler in (None, cluster.scheduler_address):
                found = client.submit(fit, data, scheduler).result(60)
                np.testing.assert_allclose(found, EXPECTED)
        assert client.submit(slots).result(60) == (False, 1)
        with joblib.parallel_config(backend="dask"):
            scores = cross_val_score(LeastSquaresClassifier(), x, FRAME.y, cv=2, n_jobs=-1)
    assert list(scores) == list(cross_val_score(LeastSquaresClassifier(), x, FRAME.y, cv=2))


def claiming(monkeypatch, role, **versions):
    honest = role.versions

    def claim(self, packages=None):
        report = honest(self, packages)
        return report | {"packages": report["packages"] | versions}

    monkeypatch.setattr(role, "versions", claim)


@pytest.mark.parametrize("role", [Scheduler, Worker])
def test_another_python_is_refused_before_any_task(monkeypatch, file, role):
    claiming(monkeypatch, role, python="3.99.0.final.0")
    with in_process(1) as cluster:
        model = LeastSquaresClassifier(scheduler=cluster.scheduler_address)
        with pytest.raises(DataError, match=f"The {role.__name__.lower()} .*has Python 3.99. "):
            model.fit(read(file), "y")
        assert cluster.scheduler.n_tasks == 0


def test_other_libraries_may_work_and_are_named_if_they_do_not(monkeypatch):
    claiming(monkeypatch, Worker, pyarrow="1.0")
    with in_process(1) as cluster, start(RunOptions(cluster.scheduler_address)) as runtime:
        assert runtime.map(int, ["1"], "Reading") == [1]
        with pytest.raises(DataError, match=r"has pyarrow 1\.0 and this machine has"):
            runtime.map(int, ["x"], "Reading")


@pytest.mark.parametrize("model", MODELS)
def test_no_job_sends_code(cli, file, monkeypatch, model):
    """Plain pickle refuses whatever would have to travel as bytecode."""
    sent, seal = [], Sealed.__init__

    def pickling(self, value):
        sent.append(pickle.dumps(value))
        seal(self, value)

    monkeypatch.setattr(Sealed, "__init__", pickling)
    cli("fit", file, "--label", "y", "--model", model, "-o", "model")
    cli("evaluate", "model", file)
    cli("predict", "model", file, "-o", "out")
    cli("decide", "model", file, "--calibrate", "-o", "decided")
    assert len(sent) > 8


@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_large_graph_raises_no_warning_of_dasks(file):
    threshold = "distributed.admin.large-graph-warning-threshold"
    with dask.config.set({threshold: "1B"}), in_process(1) as cluster, Client(cluster):
        np.testing.assert_allclose(LeastSquaresClassifier().fit(read(file), "y").coef_, EXPECTED)
        assert dask.config.get(threshold) == "1B"
