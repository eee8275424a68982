"""Carry out one run: make its data, set the stage, time it and read its answer."""

import importlib.util
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from shlex import split

from benchmarks.processes import Sample, cluster, measure
from benchmarks.runs import Run
from benchmarks.workloads import WRITERS, UnavailableError, Workloads

PLACEHOLDER = re.compile(r"\{([^}]+)\}")

ENVIRONMENT = {"SPARK_LOCAL_IP": "127.0.0.1"}  # or Spark listens on every interface


def prepare(run: Run, data: Workloads) -> dict[str, Path]:
    """The workloads that the run reads, made if need be."""
    if run.needs and not importlib.util.find_spec(run.needs):
        raise UnavailableError(f"needs {run.needs}: see benchmarks/requirements.txt")
    if run.needs == "pyspark" and not shutil.which("java"):
        raise UnavailableError("needs Java")
    names = PLACEHOLDER.findall(f"{run.command} {run.before}")
    return {name: data[name] for name in names if name in WRITERS}


def sample(run: Run, data: Workloads) -> Sample:
    folders = prepare(run, data)
    with ExitStack() as stack:
        out = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=data.root, prefix="run-")))
        workers = stack.enter_context(cluster(run.workers, out)) if run.workers else None
        places = folders | {"out": out, "scheduler": workers and workers.client.scheduler.address}
        counts = filter(str.isdigit, PLACEHOLDER.findall(f"{run.command} {run.before}"))
        places |= {count: data.scaled(int(count)) for count in counts}
        if run.before:
            measure(_arguments(run.before, places), run.timeout, ENVIRONMENT)
        _fill_page_cache(list(folders.values()))
        with ExitStack() as meter:
            figures = meter.enter_context(workers.metered()) if workers else {}
            environment = {**ENVIRONMENT, **run.env}
            result = measure(_arguments(run.command, places), run.timeout, environment)
        if run.answer and not result.get("timed_out"):
            result |= run.answer(data, out)
    return result | figures


def _arguments(command: str, places: dict[str, object]) -> list[str]:
    words = [PLACEHOLDER.sub(lambda name: str(places[name[1]]), word) for word in split(command)]
    if words[0] == "last-release":  # the folder that follows holds its package
        start = "import runpy, sys; sys.path[0] = sys.argv.pop(1)\n"
        start += "runpy.run_module('streamclf', run_name='__main__')"
        return [sys.executable, "-c", start, *words[1:], "--json"]
    if words[0] != "streamclf":
        return [sys.executable, "-m", "benchmarks.programs", *words]
    return [sys.executable, "-m", *words] + ([] if "--help" in words else ["--json"])


def _fill_page_cache(folders: list[Path]) -> None:
    files = {file.stat().st_ino: file for f in folders for file in f.rglob("*") if file.is_file()}
    buffer = bytearray(1 << 20)
    for file in files.values():
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass
