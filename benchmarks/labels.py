"""Time a fit with `--labels` against the same fit on the joined table, under a memory limit.

Each payment has a row in the labels' table, in random order. The target is a ratio of at most 1.3.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from benchmarks.payments import write_payments
from benchmarks.processes import Sample, measure

ROWS, DAYS, REPEATS = 20_000_000, 20, 3


def main(scale: float, model: str, scheduler: str) -> None:
    with TemporaryDirectory() as name:
        data, labels = Path(name, "payments"), Path(name, "labels.parquet")
        write_payments(data, int(scale * ROWS) // DAYS, DAYS)
        table = ds.dataset(data).to_table(["txn_id", "fraud"]).rename_columns(["txn_id", "bad"])
        pq.write_table(table.take(np.random.default_rng(0).permutation(len(table))), labels)
        fit = [sys.executable, "-m", "streamclf", "fit", str(data), "--model", model, "--json"]
        fit += ["--exclude", "p_true,txn_id,user_id,merchant_id,device,tags,memo"]
        fit += ["--scheduler", scheduler, "--memory-limit", "1GB"]
        ways = {
            "joined": ["--label", "fraud"],
            "--labels": ["--label", "bad", "--exclude", "fraud", "--labels", str(labels)],
        }
        ways["--labels"] += ["--on", "txn_id"]
        runs: dict[str, list[Sample]] = {way: [] for way in ways}
        for way, options in (1 + REPEATS) * list(ways.items()):  # The first turn warms up.
            run = measure([*fit, *options, "-o", f"{name}/{way}{len(runs[way])}"], 3600, {})
            runs[way].append(run)
            peak = run["peak_bytes"] / 1e6
            print(f"{way:9} {run['seconds']:6.1f} s {run['cpu']:6.1f} CPU-s {peak:5.0f} MB")
        plain, labelled = (np.median([run["seconds"] for run in own[1:]]) for own in runs.values())
        print(f"{len(table):,} labels: {labelled / plain:.2f} times the time, by the medians")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.labels", description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--model", default="least-squares")
    parser.add_argument("--scheduler", default="threads")
    main(**vars(parser.parse_args()))
