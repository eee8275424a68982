"""Time one process, and start the cluster that it may need."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parent.parent
STOPWATCH = [sys.executable, "-I", "-S", str(ROOT / "benchmarks/programs/stopwatch.py")]
POLL_SECONDS = 0.5

Sample = dict[str, Any]


class RunError(Exception):
    """A timed program did not give a result."""


@contextmanager
def _started(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """A process in a group of its own, which ends with the block."""
    process = subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.DEVNULL, text=True, start_new_session=True, **options
    )
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def peak_bytes(pid: int) -> int:
    """The kernel's own high-water mark, which misses no spike."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0


def measure(command: Sequence[str], timeout: float, env: dict[str, str]) -> Sample:
    """The JSON that the command prints last, with its time and the peak memory of its processes."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    deadline, family_peak = time.monotonic() + timeout, 0
    with _started([*STOPWATCH, *command], env=os.environ | env, **pipes) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                stdout, stderr = process.communicate(timeout=POLL_SECONDS)
                break
            family = psutil.Process(process.pid).children(recursive=True)
            family_peak = max(family_peak, sum(peak_bytes(member.pid) for member in family))
            if time.monotonic() > deadline:
                return {"seconds": timeout, "peak_bytes": family_peak, "timed_out": True}
    *printed, last = filter(None, stdout.splitlines())
    seconds, cpu, peak, code = map(float, last.split())
    if code:
        raise RunError(f"exit code {code:.0f}: {stderr.strip()[-1500:]}")
    result = json.loads(printed[-1]) if printed and printed[-1].startswith("{") else {}
    seconds -= result.get("untimed", 0)
    return result | {"seconds": seconds, "cpu": cpu, "peak_bytes": max(int(peak), family_peak)}


@dataclass(frozen=True)
class Cluster:
    client: Any
    scheduler: psutil.Process

    @contextmanager
    def metered(self) -> Iterator[Sample]:
        """What the block costs the scheduler, and all the bytes that cross loopback in it."""
        figures: Sample = {}
        before = self._counters()
        yield figures
        figures |= {name: count - before[name] for name, count in self._counters().items()}
        figures["scheduler_peak_bytes"] = peak_bytes(self.scheduler.pid)

    def _counters(self) -> dict[str, float]:
        return {
            "tasks": self.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks),
            "scheduler_cpu": sum(self.scheduler.cpu_times()[:2]),
            "moved_bytes": psutil.net_io_counters(pernic=True)["lo"].bytes_sent,
        }


@contextmanager
def cluster(workers: int, folder: Path) -> Iterator[Cluster]:
    """A scheduler and single-threaded workers on loopback, each worker pinned to one core."""
    from distributed import Client

    cores, contact = sorted(os.sched_getaffinity(0)), str(folder / "scheduler.json")
    common = ["--scheduler-file", contact, "--host", "127.0.0.1", "--no-dashboard"]
    common += ["--dashboard-address", "127.0.0.1:0"]
    dask = [sys.executable, "-m", "dask"]
    worker = [*dask, "worker", "--nthreads", "1", "--no-nanny", "--local-directory", str(folder)]
    with ExitStack() as stack:

        def start(*command: str) -> int:
            return stack.enter_context(_started([*command, *common], stderr=subprocess.DEVNULL)).pid

        scheduler = psutil.Process(start(*dask, "scheduler", "--port", "0"))
        for index in range(workers):
            start("taskset", "--cpu-list", str(cores[index % len(cores)]), *worker)
        with Client(scheduler_file=contact, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
            yield Cluster(client, scheduler)
