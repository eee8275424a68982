import errno
import json
import os
import subprocess
import sys
import time

import pytest

from streamclf.errors import TransientError
from streamclf.outputs import locks
from streamclf.outputs.manifest import open_model
from tests.outputs.outputs import model_output, prediction_output, save_model, save_numbers


@pytest.fixture(params=["lock", "lease"])
def either_claim(request, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    if request.param == "lease":
        monkeypatch.setattr("fcntl.flock", no_locks)


@pytest.mark.usefixtures("either_claim")
@pytest.mark.parametrize(
    ("hold", "save"), [(model_output, save_model), (prediction_output, save_numbers)]
)
def test_one_job_at_a_time(tmp_path, hold, save):
    with hold(tmp_path / "out"):
        for job in ("job", "other"):
            with pytest.raises(TransientError, match="Another job is writing"):
                save(tmp_path / "out", job=job, overwrite=True)
    assert os.listdir(tmp_path) == []
    assert save(tmp_path / "out")


def test_a_lease_is_renewed_while_its_job_lives(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    url = f"memory://{tmp_path}/m"
    with model_output(url) as output:
        lease = output.location / ".streamclf/lock"
        first = lease.fs.cat_file(lease.path)
        time.sleep(0.7)
        assert json.loads(lease.fs.cat_file(lease.path))["expires"] > json.loads(first)["expires"]


def test_a_lease_ends_with_time_or_with_its_process(tmp_path):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    output = model_output(f"memory://{tmp_path}/m")
    lease = output.location / ".streamclf/lock"

    def save_under(expires, machine):
        terms = {"token": "t", "expires": expires, "machine": machine, "process": ended.pid}
        lease.fs.pipe_file(lease.path, json.dumps(terms).encode())
        return save_model(str(output.location), overwrite=True)

    with pytest.raises(TransientError, match=r"its claim ends in \d+ s"):
        save_under(time.time() + 50, "elsewhere")
    assert save_under(time.time() - 1, "elsewhere")
    assert save_under(time.time() + 50, locks._machine())


@pytest.mark.usefixtures("either_claim")
def test_a_job_that_lost_its_claim_commits_and_removes_nothing(tmp_path):
    with model_output(tmp_path / "m") as output:
        (tmp_path / "m/.streamclf/lock").unlink()
        winner = save_model(tmp_path / "m", job="other")
        with pytest.raises(TransientError, match="lost its claim"):
            output.commit({}, {})
    assert open_model(tmp_path / "m") == winner
