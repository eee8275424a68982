"""Faults of a cluster that was started with Dask's own commands."""

import shutil
import signal
import time

import pyarrow.parquet as pq
import pytest

import streamclf
from tests.faults.outcomes import assert_as_undisturbed, assert_no_litter
from tests.faults.rig import FILES, ROWS_EACH, Rig, wait_until
from tests.outputs.outputs import snapshot

OTHER_INSTALLS = {
    "lacks streamclf": "import sys; sys.modules['streamclf'] = None",
    "has streamclf 0.0.1": "import streamclf.version as v; v.__version__ = '0.0.1'",
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("cluster"))
    rig.address = (scheduler := rig.scheduler()).address
    rig.add_worker = lambda: rig.worker(scheduler)
    rig.workers = [rig.add_worker()]
    yield rig
    rig.close()


@pytest.fixture
def farm(shared):
    """A cluster with at least one worker, which the tests of this file share."""
    yield shared
    shared.release()


@pytest.mark.parametrize("kind", ["fit", "knn", "predict"])
def test_a_killed_worker_changes_nothing(lake, farm, out, kind):
    farm.workers.append(farm.add_worker())
    where = ("--scheduler", farm.address, "--workers", 2)
    job = farm.held(kind, *getattr(lake, kind)(out), *where, tasks=2)
    victim = farm.workers.pop(0)
    assert victim.pid in farm.holders()
    victim.kill()
    farm.release()
    assert job.result()["rows"] == FILES * ROWS_EACH
    assert_as_undisturbed(lake, kind, out)
    assert_no_litter(out)


def test_a_worker_killed_while_it_converts_csv_loses_no_row(farm, out, tmp_path_factory):
    data, scratch = tmp_path_factory.mktemp("csv"), tmp_path_factory.mktemp("scratch")
    for number in range(6):
        (data / f"{number}.csv").write_text(f"x,y\n{number}.5,yes\n-{number}.5,no\n9.5,no\n")
    farm.workers.append(farm.add_worker())
    fit = "fit", data, "--label", "y", "--model", "lda", "-o", out, "--scheduler", farm.address
    job = farm.held("convert", *fit, "--workers", 2, tasks=2, DASK_STREAMCLF__SCRATCH=str(scratch))
    victim = farm.workers.pop(0)
    assert victim.pid in farm.holders()
    victim.kill()
    farm.release()
    assert job.result()["class_counts"] == {"no": 12, "yes": 6}
    assert not list(scratch.iterdir())


def test_boosting_outlives_a_worker_and_then_its_client(lake, farm, out):
    farm.workers.append(farm.add_worker())
    arguments = [*lake.boosting(out), "--scheduler", farm.address]
    job = farm.held("boosting", *arguments, "--workers", 2, after=FILES + 2, tasks=2)
    farm.workers.pop(0).kill()
    (farm.folder / "hold").write_text(f"stage {2 * FILES + 4} alert")
    started = farm.folder / "started-stage"
    wait_until(lambda: started.stat().st_size > 2 * FILES + 4, "a later task")
    job.kill()
    farm.release()
    job = farm.streamclf(*arguments)
    assert job.result()["stages"] == 3
    assert "Resuming after stage" in job.stderr
    assert_as_undisturbed(lake, "boosting", out)
    assert_no_litter(out)


def test_a_worker_killed_while_rows_move_leaves_each_row_in_the_model_once(lake, farm, out):
    farm.workers.append(farm.add_worker())
    where = ("--partition-by-content", "--id", "id", "--scheduler", farm.address, "--workers", 2)
    job = farm.held("move", *lake.knn(out), *where, tasks=2)
    victim = farm.workers.pop(0)
    assert victim.pid in farm.holders()
    victim.kill()
    farm.release()
    assert job.result()["partitions"] == FILES
    model, rows = streamclf.load(out), pq.read_table(lake.data)
    distances, ids = model.kneighbors(rows, 2, return_ids=True)
    assert ids[:, 0].tolist() == rows["id"].to_pylist()
    assert distances[:, 1].all()
    assert_no_litter(out)


def test_a_killed_client_resumes_on_the_cluster(lake, farm, out):
    arguments = [*lake.predict(out), "--scheduler", farm.address]
    farm.held("predict", *arguments).kill()
    farm.release()  # the task that was held outlives its client, and may finish its part
    assert farm.streamclf(*arguments).result()["parts_resumed"] >= 3
    assert_as_undisturbed(lake, "predict", out)
    assert_no_litter(out)


@pytest.mark.parametrize(("kind", "manner"), [("predict", "alert"), ("knn", "deaf")])
def test_after_sigterm_no_task_writes(lake, farm, out, kind, manner):
    from distributed import Client

    job = farm.held(kind, *getattr(lake, kind)(out), "--scheduler", farm.address, manner=manner)
    job.popen.send_signal(signal.SIGTERM)
    assert "Stopped." in job.failure(143)
    left = snapshot(out.parent)
    farm.release()
    with Client(farm.address, set_as_default=False) as client:
        client.submit(time.time).result()  # runs once the worker's one thread is free
    assert snapshot(out.parent) == left
    assert sum(name.endswith(".json") for name in left) == 3


@pytest.mark.parametrize(
    ("fault", "joins"), [("lacks streamclf", "before"), ("has streamclf 0.0.1", "during")]
)
def test_a_worker_with_another_install_is_named(lake, farm, out, tmp_path, fault, joins):
    old = snapshot(shutil.copytree(lake.folder / "predict", out).parent)
    (tmp_path / "sitecustomize.py").write_text(OTHER_INSTALLS[fault])
    arguments = [*lake.predict(out), "--overwrite", "--scheduler", farm.address]
    if joins == "before":
        job = farm.streamclf(*arguments, "--workers", 2)
    else:
        job = farm.held("predict", *arguments)
    stranger = farm.worker(farm, PYTHONPATH=str(tmp_path))
    try:
        assert fault in job.failure(3)
    finally:
        stranger.kill()
    assert snapshot(out.parent) == old


def test_losing_every_worker_and_then_the_scheduler_are_passing_faults(lake, rig, out):
    scheduler = rig.scheduler()
    arguments = [*lake.predict(out), "--scheduler", scheduler.address]
    worker = rig.worker(scheduler)
    wait_until(lambda: "Registered to" in worker.stderr, "the worker")
    job = rig.held("predict", *arguments, DASK_STREAMCLF__WORKER_WAIT="1s")
    worker.kill()
    assert "had no workers for 1 s" in job.failure(75)

    rig.worker(scheduler)
    job = rig.held("predict", *arguments, after=1)
    scheduler.kill()
    assert "was lost" in job.failure(75)

    job = rig.streamclf(*arguments, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="0.2s")
    assert "Cannot reach the scheduler" in job.failure(75)
    rig.release()
    assert rig.streamclf(*lake.predict(out)).result()["parts_resumed"] == 4
    assert_as_undisturbed(lake, "predict", out)
