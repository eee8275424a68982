"""A real `dask scheduler` and its workers, as processes on loopback."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def running_cluster(folder, workers=2):
    """Yields the scheduler's address, once its workers have joined."""
    from distributed import Client

    file, started = folder / "scheduler.json", []

    def launch(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", file, *LOOPBACK]
        with open(folder / f"{len(started)}.log", "w") as log:
            started.append(subprocess.Popen(command, stdout=log, stderr=log, cwd=folder))

    try:
        launch("scheduler", "--port", "0")
        for _ in range(workers):
            launch("worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "4GB")
        deadline = time.monotonic() + 120
        while not (file.exists() and file.read_text().endswith("}")):
            assert time.monotonic() < deadline, (folder / "0.log").read_text()
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address
    finally:
        for process in started:
            process.kill()
            process.wait()
