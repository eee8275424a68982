"""Faults on the machine that runs the command."""

import os
import shutil
import signal
import sys
import time

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.faults.outcomes import assert_as_undisturbed, assert_no_litter
from tests.faults.rig import FILES, ROWS_EACH, is_alive, wait_until
from tests.outputs.outputs import snapshot

ONE = ("--workers", 1)
PROCESSES = ("--scheduler", "processes", "--workers", 2)


def negate_a(file):
    """Other values under the same footer size and row count."""
    table = pq.read_table(file)
    pq.write_table(table.set_column(1, "a", pc.negate(table["a"])), file)


def test_a_killed_prediction_is_unseen_and_then_resumed(lake, rig, out):
    rig.held("predict", *lake.predict(out), *ONE).kill()
    assert not out.exists()
    assert not list(out.parent.rglob("*.parquet"))
    rig.release()
    result = rig.streamclf(*lake.predict(out)).result()
    assert (result["parts"], result["parts_resumed"]) == (FILES, 3)
    assert result["rows"] == sum(result["class_counts"].values()) == FILES * ROWS_EACH
    assert (rig.folder / "started-predicting").stat().st_size == 4 + FILES - 3
    assert_as_undisturbed(lake, "predict", out)
    assert_no_litter(out)


def test_a_killed_knn_build_is_refused_and_then_resumed(lake, rig, out):
    def files():
        return {file.name: file.stat().st_ino for file in out.glob("arrays/*")}

    rig.held("knn", *lake.knn(out), *ONE).kill()
    assert "is not finished" in rig.streamclf("show", out).failure(3)
    saved = files()
    rig.release()
    rig.streamclf(*lake.knn(out)).result()
    assert sum(files().get(name) == inode for name, inode in saved.items()) >= 3
    assert_as_undisturbed(lake, "knn", out)
    assert_no_litter(out)


def test_changed_input_is_never_resumed_from(lake, rig, out, own_data):
    negate_a(own_data / "0.parquet")
    rig.held("predict", *lake.predict(out, own_data), *ONE).kill()
    negate_a(own_data / "0.parquet")
    rig.release()
    assert rig.streamclf(*lake.predict(out, own_data)).result()["parts_resumed"] == 0
    assert_as_undisturbed(lake, "predict", out)


@pytest.mark.parametrize(
    ("number", "manner", "where"),
    [
        (signal.SIGTERM, "deaf", ONE),
        (signal.SIGINT, "alert", PROCESSES),
    ],
    ids=["sigterm-long-task", "ctrl-c-processes"],
)
def test_a_signal_ends_the_job_and_all_its_processes(lake, rig, out, number, manner, where):
    shutil.copytree(lake.folder / "predict", out)
    old = snapshot(out)
    job = rig.held("predict", *lake.predict(out), "--overwrite", *where, manner=manner)
    family, sent = job.family, time.monotonic()
    # A terminal signals the whole group, and a supervisor the one process.
    (os.killpg if number == signal.SIGINT else os.kill)(job.pid, number)
    assert "Stopped." in job.failure(128 + number)
    wait_until(lambda: not any(map(is_alive, family)), "the workers to end")
    assert time.monotonic() - sent < 20  # the held task would never end by itself
    assert snapshot(out) == old
    assert list(out.parent.glob(".out.streamclf/*/*.json"))


def test_local_workers_listen_on_loopback_and_one_may_be_killed(lake, rig, out):
    job = rig.held("predict", *lake.predict(out), *PROCESSES, tasks=2)
    sockets = [socket for process in job.family for socket in process.net_connections("inet")]
    assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) >= 3
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    os.kill(rig.holders()[0], signal.SIGKILL)
    rig.release()
    job.result()
    assert all(line.startswith(("Reading", "Predicting")) for line in job.stderr.splitlines())
    assert_as_undisturbed(lake, "predict", out)
    assert_no_litter(out)


def test_local_workers_end_with_a_killed_client(lake, rig, out):
    job = rig.held("predict", *lake.predict(out), *PROCESSES)
    family = job.family
    job.popen.kill()
    assert wait_until(lambda: not any(map(is_alive, family)), "the workers to end")


@pytest.mark.parametrize(
    ("kind", "where"), [("fit", ONE), ("predict", PROCESSES)], ids=["fit", "predict-processes"]
)
def test_a_file_that_changes_during_the_job_is_named(lake, rig, out, own_data, kind, where):
    old = snapshot(shutil.copytree(lake.folder / kind, out).parent)
    job = rig.held(kind, *getattr(lake, kind)(out, own_data), "--overwrite", *where, after=0)
    negate_a(own_data / "5.parquet")
    rig.release()
    assert f"{own_data}/5.parquet was changed" in job.failure(3)
    assert snapshot(out.parent) == old


@pytest.mark.parametrize("kind", ["knn", "predict"])
def test_a_full_disk_leaves_the_old_output(lake, rig, out, kind):
    old = snapshot(shutil.copytree(lake.folder / kind, out).parent)
    limit = (
        "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)); "
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    arguments = [*getattr(lake, kind)(out), "--overwrite"]
    job = rig.streamclf(*arguments, prefix=[sys.executable, "-c", limit])
    assert f"Cannot write {out}" in job.failure(3)
    assert snapshot(out.parent) == old


def test_of_two_jobs_with_one_output_the_second_is_turned_away(lake, rig, out):
    arguments = lake.predict(out)
    first = rig.held("predict", *arguments, *ONE, after=0)
    second = rig.streamclf(*arguments, "--where", "id < 10", "--overwrite")
    assert f"Another job is writing {out}" in second.failure(75)
    rig.release()
    first.result()
    assert_as_undisturbed(lake, "predict", out)
    assert_no_litter(out)
