"""Time streamclf beside its peers, check that the answers agree, and judge each target."""

import argparse
import compileall
import json
import shutil
import signal
import sys
import time
from fnmatch import fnmatch
from importlib import metadata
from pathlib import Path

from benchmarks import report, runner
from benchmarks.processes import RunError, Sample
from benchmarks.programs.clock import CORES
from benchmarks.runs import RUNS
from benchmarks.targets import TARGETS
from benchmarks.workloads import GIVEN_FILES, UnavailableError, Workloads

REHEARSAL_SCALE = 0.02
PACKAGES = "streamclf numpy pyarrow dask scikit-learn polars glum faiss-cpu pynndescent xgboost-cpu"
PACKAGES += " dask-ml pyspark lightgbm"


def parse(arguments: list[str] | None) -> argparse.Namespace:
    groups = ", ".join(dict.fromkeys(name.split("/")[0] for name in RUNS))
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"runs such as dense/sklearn, patterns, or groups: {groups}")
    add("--data", type=Path, required=True, help="folder for the workloads and the results")
    add("--file", action="append", default=[], help="adult, banking77 or satellite=PATH")
    add("--repeats", type=int, default=3, help="0 only makes the data and rehearses")
    add("--scale", type=float, default=1.0, help="share of the rows, to try the harness out")
    add("--ours", action="store_true", help="time streamclf only, against the saved peers")
    add("--slow", action="store_true", help="include the slow runs")
    add("--no-rehearsal", action="store_true", help="the compiled kernels are cached already")
    add("--report", action="store_true", help="run nothing, and show the saved results")
    options = parser.parse_args(arguments)
    for pattern in options.names:
        if not any(_matches(name, pattern) for name in RUNS):
            parser.error(f"no run matches {pattern!r}; the runs are {', '.join(RUNS)}")
    options.file = dict(text.partition("=")[::2] for text in options.file)
    for name, path in options.file.items():
        if name not in GIVEN_FILES or not Path(path).is_file():
            parser.error(f"--file is {' or '.join(GIVEN_FILES)}, then =, then an existing file")
    if options.repeats < 0 or not options.scale >= 0.01:
        parser.error("--repeats must be 0 or more, and --scale 0.01 or more")
    return options


def _matches(name: str, pattern: str) -> bool:
    return fnmatch(name, pattern) or fnmatch(name.split("/")[0], pattern)


def select(options: argparse.Namespace) -> list[str]:
    return [
        name
        for name, run in RUNS.items()
        if any(_matches(name, pattern) for pattern in options.names or ["*"])
        and (not run.slow or options.slow or name in options.names)
        and (not options.ours or "streamclf" in name)
    ]


def prepare(names: list[str], data: Workloads, rehearse: bool) -> list[str]:
    """Make the data and fill numba's cache; return the runs that this machine can do."""
    for package in ("streamclf", "benchmarks"):  # as pip has done for the peers
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    ready = []
    for name in names:
        try:
            runner.prepare(RUNS[name], data)
        except UnavailableError as reason:
            print(f"{name}: skipped, {reason}", file=sys.stderr)
            continue
        ready.append(name)
        if rehearse and any(word in name for word in ("streamclf", "pynndescent", "release")):
            attempt(name, Workloads(data.root, REHEARSAL_SCALE), "rehearsal of ")
    return ready


def attempt(name: str, data: Workloads, note: str = "") -> Sample:
    """One run's failure must not cost the samples of the others."""
    try:
        sample = runner.sample(RUNS[name], data)
        outcome = f"{sample['seconds']:.2f} s, {sample['peak_bytes'] / 1e6:.0f} MB"
    except Exception as error:
        outcome = str(error) if isinstance(error, RunError) else repr(error)
        sample = {"failure": outcome}
    print(f"{note}{name}: {outcome}", file=sys.stderr)
    return sample


def save(folder: Path, name: str, samples: list[Sample]) -> None:
    """One file a run, so that separate invocations add up and each replaces only its own."""
    versions = {d.name: d.version for d in metadata.distributions() if d.name in PACKAGES.split()}
    setting = {"date": time.strftime("%F %T"), "cores": CORES, "versions": versions}
    record = {"run": name, "command": RUNS[name].command, **setting, "samples": samples}
    (folder / f"{name.replace('/', '.')}.json").write_text(json.dumps(record))


def show(folder: Path, names: list[str], full_size: bool) -> bool:
    """Write the whole table and chart, print the rows of these runs, and say if none failed."""
    records = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    samples = {record["run"]: record["samples"] for record in records}
    verdicts = [report.judge(target, samples, full_size) for target in TARGETS]
    (folder / "table.md").write_text(report.table(verdicts))
    report.chart(verdicts, folder / "chart.png")
    mine = [v for v in verdicts if {v.target.ours, *v.target.peers.split()} & set(names)]
    print(report.table(mine), f"The samples, table.md and chart.png are in {folder}", sep="\n")
    if not full_size:
        print("Targets mean nothing at this scale, and recall and accuracy are not held to theirs.")
    return not any(verdict.result.startswith("FAILED") for verdict in mine)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    data, names = Workloads(options.data.resolve(), options.scale), select(options)
    results = data.folder / "results"
    results.mkdir(parents=True, exist_ok=True)
    for name, path in options.file.items():
        shutil.copyfile(path, data.root / f"{name}.parquet")
    if not options.report:
        samples: dict[str, list[Sample]] = {
            name: [] for name in prepare(names, data, not options.no_rehearsal)
        }
        for _ in range(options.repeats):  # in turns, so that a slow spell falls on every side
            for name, taken in samples.items():
                taken.append(attempt(name, data))
                save(results, name, taken)
    return 0 if show(results, names, options.scale == 1) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinding ends what we started
    sys.exit(main())
