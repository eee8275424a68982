"""The fit with no options on real tables, beside CatBoost's and LightGBM's defaults.

    python -m benchmarks.tables FOLDER [TABLE ...] [--stored-peers]

FOLDER has a Parquet file for each table, and a `suite.json` whose `tables` give each one's `label`,
`train_rows` and `text` columns. The first `train_rows` rows train, and the others test.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.metrics import log_loss

_MEAN_RATIO, _WORST_RATIO, _TIME_RATIO = 0.97, 1.10, 0.5


def run_streamclf(path: Path, table: dict[str, Any]) -> dict[str, Any]:
    """The CPU seconds are those of two whole processes, `fit` and `evaluate`."""

    def command(*arguments: object) -> Any:
        words = [sys.executable, "-m", "streamclf", *map(str, arguments), "--json", "--quiet"]
        return json.loads(subprocess.check_output(words).splitlines()[-1])

    rows, before = pq.read_table(path), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as name:
        train, test, model = (Path(name, each) for each in ("train.parquet", "test.parquet", "m"))
        pq.write_table(rows.slice(0, table["train_rows"]), train)
        pq.write_table(rows.slice(table["train_rows"]), test)
        fitted = command("fit", train, "--label", table["label"], "-o", model)
        loss = command("evaluate", model, test)["log_loss"]
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    foretold = fitted["held_out"]["log_loss"]
    return {"log_loss": loss, "cpu_s": seconds, "model": fitted["model"], "held_out": foretold}


def run_peer(peer: str, path: Path, table: dict[str, Any]) -> dict[str, float]:
    """On one thread, told which columns are strings and text. Imports and reading are not timed."""
    frame, n = pd.read_parquet(path), table["train_rows"]
    y = pd.factorize(frame.pop(table["label"]), sort=True)[0]
    strings = frame.select_dtypes(exclude="number").columns.tolist()
    model: Any
    if peer == "catboost":
        from catboost import CatBoostClassifier

        frame[strings] = frame[strings].fillna("").astype(object)
        model = CatBoostClassifier(
            cat_features=sorted(set(strings) - set(table["text"])),
            text_features=table["text"] or None,
            thread_count=1,
            silent=True,
            allow_writing_files=False,
        )
    else:
        from lightgbm import LGBMClassifier

        frame[strings], model = (
            frame[strings].astype("category"),
            LGBMClassifier(n_jobs=1, verbose=-1),
        )
    start = time.process_time()
    probabilities = model.fit(frame[:n], y[:n]).predict_proba(frame[n:])
    seconds = time.process_time() - start
    return {"log_loss": log_loss(y[n:], probabilities, labels=np.unique(y)), "cpu_s": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--stored-peers", action="store_true", help="use suite.json's `baselines`")
    asked = parser.parse_args()
    suite = json.loads((asked.folder / "suite.json").read_text())["tables"]
    ratios, seconds = [], np.zeros(2)
    print("| table | model | held out | test | CatBoost | LightGBM | ratio | CPU s | CatBoost's |")
    for name in asked.tables or suite:
        path, table = asked.folder / f"{name}.parquet", suite[name]
        ours = run_streamclf(path, table)
        cat, light = (
            table["baselines"][peer] if asked.stored_peers else run_peer(peer, path, table)
            for peer in ("catboost", "lightgbm")
        )
        ratios.append(ours["log_loss"] / cat["log_loss"])
        seconds += ours["cpu_s"], cat["cpu_s"]
        losses = [ours["held_out"], ours["log_loss"], cat["log_loss"], light["log_loss"]]
        cells = [name, ours["model"], *(f"{loss:.4f}" for loss in losses), f"{ratios[-1]:.3f}"]
        print(f"| {' | '.join(cells)} | {ours['cpu_s']:.1f} | {cat['cpu_s']:.1f} |", flush=True)
    figures = {
        "geometric mean of the ratios": (np.exp(np.log(ratios).mean()), _MEAN_RATIO),
        "worst ratio": (max(ratios), _WORST_RATIO),
        "share of CatBoost's CPU time": (seconds[0] / seconds[1], _TIME_RATIO),
    }
    for what, (figure, target) in figures.items():
        print(f"{what}: {figure:.3f}, target {target}: {'met' if figure <= target else 'missed'}")


if __name__ == "__main__":
    main()
