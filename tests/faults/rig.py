"""Real processes to harm: the command line, and a Dask cluster on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

HERE = Path(__file__).parent
FILES, ROWS_EACH = 8, 1000
PATIENCE = 90
STAGES = {
    "fit": "summing",
    "knn": "building",
    "move": "moving",
    "predict": "predicting",
    "boosting": "stage",
    "convert": "opening",
}


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """Leads a process group of its own, as a shell's foreground job does."""

    def __init__(self, folder, module, arguments, environment, prefix=()):
        name = uuid.uuid4().hex
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(
                [*prefix, sys.executable, "-m", module, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=environment,
                cwd=folder,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def family(self):
        leader = psutil.Process(self.pid)
        return [leader, *leader.children(recursive=True)]

    def result(self):
        assert self.popen.wait(PATIENCE) == 0, self.stderr
        assert "Traceback" not in self.stderr
        return json.loads(self._out.read_text().splitlines()[-1])

    def failure(self, code):
        assert self.popen.wait(PATIENCE) == code, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return self.stderr

    def kill(self):
        if self.popen.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()


class Rig:
    """Starts processes that share one gate (see gate/sitecustomize.py), and ends them."""

    def __init__(self, folder, **variables):
        self.folder, self._variables, self._processes = folder, variables, []

    def start(self, module, *arguments, prefix=(), **variables):
        inherited = {name: value for name, value in os.environ.items() if name[:5] != "DASK_"}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles anew
        environment = {
            **inherited,
            "PYTHONPATH": os.pathsep.join(map(str, [HERE / "gate", HERE.parents[1]])),
            "FAULT_GATE": str(self.folder),
            "DASK_STREAMCLF__SHARD_BYTES": "1",  # a task for each file
            "DASK_TEMPORARY_DIRECTORY": str(self.folder),
            **self._variables,
            **variables,
        }
        self._processes.append(Process(self.folder, module, arguments, environment, prefix))
        return self._processes[-1]

    def streamclf(self, *arguments, **options):
        return self.start("streamclf", *arguments, "--json", **options)

    def scheduler(self, *arguments, **variables):
        file = self.folder / f"{uuid.uuid4().hex}.json"
        process = self.start(
            *("distributed.cli.dask_scheduler", "--host", "127.0.0.1", "--port", 0),
            *("--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--scheduler-file", file),
            *arguments,
            **variables,
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), "the scheduler")
        process.address = json.loads(file.read_text())["address"]
        return process

    def worker(self, scheduler, *arguments, **variables):
        return self.start(
            *("distributed.cli.dask_worker", scheduler.address, "--host", "127.0.0.1"),
            *("--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--no-nanny"),
            *("--nthreads", 1, "--memory-limit", 0, *arguments),
            **variables,
        )

    def held(self, stage, *arguments, after=3, tasks=1, manner="alert", **options):
        """A job with `after` tasks of the stage behind it, and `tasks` held in mid-batch."""
        for file in [*self.folder.glob("held-*"), *self.folder.glob("started-*")]:
            file.unlink()
        (self.folder / "next").write_text(f"{STAGES[stage]} {after} {manner}")
        (self.folder / "next").replace(self.folder / "hold")
        job = self.streamclf(*arguments, **options)
        wait_until(lambda: len(self.holders()) >= tasks or job.popen.poll() is not None, "a task")
        assert job.popen.poll() is None, job.stderr
        return job

    def holders(self):
        """The process of each task that has been held."""
        return [int(file.name.split("-")[1]) for file in self.folder.glob("held-*")]

    def release(self):
        (self.folder / "hold").unlink(missing_ok=True)

    def close(self):
        for process in self._processes:
            process.kill()
