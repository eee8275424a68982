"""Times `fit` and `predict` from a slow S3 store, beside the same from disk and Polars' read.

Run it as `python -m benchmarks.stores`. It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.processes import ROOT, Sample, measure
from benchmarks.slow_store import BUCKET
from benchmarks.workloads import ROW_GROUP, ROWS_PER_FILE, dense_table

NARROW = [f"x{column:02}" for column in range(0, 100, 10)]
# For each workload: its folder, and its features if they are not all of the columns.
WORKLOADS = {
    "large": ("large", []),
    "narrow": ("large", NARROW),
    "small": ("small", []),
    "delta": ("delta", []),
    "zarr": ("large.zarr", []),
}
MOST_BYTES = 1e9
POLARS_READ = """
import sys, polars as pl, polars.selectors as cs
rows = pl.scan_parquet(sys.argv[1] + "/**/*.parquet", hive_partitioning=True)
rows = rows.select(*sys.argv[2:], "label") if sys.argv[2:] else rows
rows.select(cs.numeric().sum(), cs.string().str.len_bytes().sum()).collect(engine="streaming")
"""


def write(name: str, folder: Path, scale: float) -> None:
    """Write a workload's folder. A lower scale gives fewer files, of the same size."""
    tables = (dense_table(seed, ROWS_PER_FILE) for seed in range(max(1, round(8 * scale))))
    if name == "small":
        for seed in range(max(1, round(1000 * scale))):
            shops = pa.array(np.random.default_rng(seed).choice(list("abcdefgh"), 3000))
            table = dense_table(seed, 3000, width=24).append_column("shop", shops)
            (day := folder / f"day={seed // 10}").mkdir(exist_ok=True)
            pq.write_table(table, day / f"{seed}.parquet", use_dictionary=["shop", "label"])
    elif name == "large.zarr":
        import zarr

        group, height = zarr.open_group(folder, mode="w"), ROW_GROUP // 10
        x = group.create_array("x", shape=(0, 100), chunks=(height, 100), dtype="float32")
        label = group.create_array("label", shape=(0,), chunks=(ROW_GROUP,), dtype="int64")
        for table in tables:
            x.append(np.column_stack(table.drop_columns("label").columns))
            label.append(table["label"].to_numpy())
    else:
        for seed, table in enumerate(tables):
            pq.write_table(table, folder / f"{seed}.parquet", ROW_GROUP, use_dictionary=["label"])
        if name == "delta":
            import deltalake

            deltalake.convert_to_deltalake(folder)


@contextmanager
def serving(folder: Path) -> Iterator[dict[str, str]]:
    """Start the slow store, and yield the environment that points a client at it alone."""
    command = [sys.executable, "-m", "benchmarks.slow_store", str(folder)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield {
                "AWS_ENDPOINT_URL": server.stdout.readline().strip(),
                "AWS_ACCESS_KEY_ID": "dummy",
                "AWS_SECRET_ACCESS_KEY": "dummy",
                "AWS_REGION": "us-east-1",
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_ALLOW_HTTP": "true",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_CONFIG_FILE": os.devnull,
                "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
                "no_proxy": "127.0.0.1",
            }
        finally:
            server.kill()


def timed(title: str, arguments: list[str], environment: dict[str, str]) -> Sample:
    sample = measure([sys.executable, *arguments], 600, environment)
    connection = HTTPConnection(environment["AWS_ENDPOINT_URL"].removeprefix("http://"))
    connection.request("GET", "/counts")
    counts = json.load(connection.getresponse())
    line = f"  {title:20}{sample['seconds']:6.1f} s{sample.get('cpu', 0):6.1f} CPU-s"
    line += f"{sample['peak_bytes'] / 1e6:6.0f} MB"
    if counts:
        line += f"{counts['requests']:7,} requests, {counts['most_at_once']} at once, "
        line += f"{counts.get('bytes', 0) / 1e6:,.0f} MB fetched"
    print(line, flush=True)
    return sample | {"fetched_bytes": counts.get("bytes", 0)}


def compare(name: str, root: Path, environment: dict[str, str]) -> list[tuple[str, float, float]]:
    """Run one workload, and return each figure with the most that it may be."""
    folder, features = WORKLOADS[name]
    peer = folder if name == "small" else "large"
    places = {"disk": str(root), "store": f"s3://{BUCKET}"}
    runs: dict[tuple[str, str], Sample] = {}
    with tempfile.TemporaryDirectory(dir=root.parent) as out:
        for place, base in places.items():
            data, model = f"{base}/{folder}", f"{out}/{place}-model"
            fit = ["fit", data, "--label", "label", "--model", "least-squares"]
            fit += ["--features", ",".join(features)] if features else []
            predict = ["predict", model, data, "-o", f"{out}/{place}"]
            if place == "disk":  # untimed, since a first fit compiles its kernels
                warm_up = [sys.executable, "-m", "streamclf", *fit, "-o", f"{out}/warm-up"]
                measure(warm_up, 600, environment)
            for job, arguments in {
                "Polars": ["-c", POLARS_READ, f"{base}/{peer}", *features],
                "fit": ["-m", "streamclf", *fit, "-o", model, "--json"],
                "predict": ["-m", "streamclf", *predict, "--json"],
            }.items():
                runs[job, place] = timed(f"{job} from {place}", arguments, environment)
        if name == "large":  # with too little memory to hold the rows between passes
            fit = ["fit", data, "--label", "label", "--model", "logistic", "--max-passes", "5"]
            fit += ["--memory-limit", "1GB", "-o", f"{out}/passes", "--json"]
            many = timed("fit of 5 passes", ["-m", "streamclf", *fit], environment)
        parts = (sorted(Path(out, place).glob("*.parquet")) for place in places)
        differing = sum(pq.read_table(a) != pq.read_table(b) for a, b in zip(*parts, strict=True))
    seconds = {key: sample["seconds"] for key, sample in runs.items()}
    read = seconds["Polars", "store"]
    figures = [("parts of the predictions that differ", float(differing), 0.0)]
    for job in ("fit", "predict"):
        if name == "small":
            figures.append((f"{job} / Polars' read", seconds[job, "store"] / read, 0.5))
        else:
            extra = seconds[job, "store"] - seconds[job, "disk"]
            figures.append((f"({job} - {job} from disk) / Polars' read", extra / read, 1.5))
        figures.append((f"{job}, peak GB", runs[job, "store"]["peak_bytes"] / MOST_BYTES, 1.0))
    if name == "large":
        size = sum(file.stat().st_size for file in (root / folder).iterdir())
        figures.append(("fit of 5 passes, times fetched", many["fetched_bytes"] / size, 1.01))
    if name == "small":
        ratio = seconds["fit", "disk"] / seconds["Polars", "disk"]
        figures.append(("fit / Polars' read, both from disk", ratio, 4.0))
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} [all]")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the files")
    parser.add_argument(
        "--data", type=Path, default=Path(tempfile.gettempdir(), "streamclf-stores")
    )
    options = parser.parse_args()
    names, root = options.workloads or list(WORKLOADS), options.data / f"x{options.scale:g}"
    folders = {WORKLOADS[name][0] for name in names} | ({"large"} if names != ["small"] else set())
    root.mkdir(parents=True, exist_ok=True)
    for folder in (each for each in folders if not (root / each).exists()):
        staging = Path(tempfile.mkdtemp(dir=options.data))
        write(folder, staging, options.scale)
        staging.rename(root / folder)
    missed = False
    with serving(root) as environment:
        for name in names:
            print(name)
            for title, figure, most in compare(name, root, environment):
                verdict = "MISSED" if figure > most else "met"
                print(f"  {title:50}{figure:6.2f}, at most {most:g}: {verdict}")
                missed |= figure > most
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
