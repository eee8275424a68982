"""Forty days of payments through the daily job, run by cron's command, with what goes wrong.

Chargebacks come up to 7 days late, in a table of their own. One day's labels are flipped, one day
never arrives, the pattern of fraud changes, and the job is killed twice. The exit code is 1 if a
target is missed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import streamclf
from pipelines import commands, cron, status
from pipelines.settings import VARIABLE, Settings
from streamclf.cli.app import app

DAYS, DELAY, FIRST_RUN, TOLERANCE = 40, 7, 12, 0.01
FLIPPED, MISSING, CHANGED = 9, 15, 20
KILLS = {14: "train", 27: "score"}


def day_of(number: int) -> date:
    return date(2026, 3, 1) + timedelta(number - 1)


def payments(number: int, rows: int, is_changed: bool) -> pa.Table:
    random = np.random.default_rng(number)
    amount, distance, account_age = random.normal(size=(3, rows))
    risk = 1.3 * amount + (-1.8 * account_age if is_changed else 1.2 * distance)
    columns = {"amount": amount, "distance": distance, "account_age": account_age}
    fraud = random.random(rows) < expit(risk - 3.6)
    return pa.table({"txn_id": number * rows + np.arange(rows), **columns, "fraud": fraud})


def deliver(folder: Path, today: int, rows: int) -> None:
    """Write the day's payments, and the chargebacks that come in on it."""
    arrived = []
    for number in {*range(max(1, today - DELAY), today + 1)} - {MISSING}:
        table = payments(number, rows, number >= CHANGED)
        ids = table["txn_id"].to_numpy()[table["fraud"].to_numpy() != (number == FLIPPED)]
        arrived.append(ids[ids % (DELAY + 1) == today - number])
        if number == today:
            (partition := folder / f"payments/day={day_of(today)}").mkdir(parents=True)
            pq.write_table(table.drop_columns("fraud"), partition / "rows.parquet")
    ids = np.concatenate(arrived)
    (folder / "chargebacks").mkdir(exist_ok=True)
    labels = pa.table({"txn_id": ids, "charged_back": np.ones(len(ids), bool)})
    pq.write_table(labels, folder / f"chargebacks/{today}.parquet")


def in_process(command: list[str]) -> subprocess.CompletedProcess[str]:
    """Run a streamclf command without the cost of starting Python."""
    ran = CliRunner().invoke(app, command[1:], catch_exceptions=False)
    return subprocess.CompletedProcess(command, ran.exit_code, ran.stdout, ran.stderr)


def run_killed(folder: Path, day: date, step: str) -> int:
    """Kill the job's whole process group while that step is writing."""
    writing = f"models/days/{day}/trained/.streamclf" if step == "train" else f"scores/.*{day}*"
    command = [sys.executable, "-m", "pipelines.cron", str(day)]
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0)
    while job.poll() is None and not any(folder.glob(writing)):
        time.sleep(0.01)
    if job.poll() is None:
        os.killpg(job.pid, signal.SIGKILL)
    return job.wait()


def simulate(folder: Path, rows: int, model: str) -> dict[int, int]:
    """Return each day's exit code."""
    settings = {
        **{name: str(folder / name) for name in ("models", "scores")},
        "data": str(folder / "payments"),
        "labels": str(folder / "chargebacks"),
        "on": "txn_id",
        "label_delay_days": DELAY,
        "fit": [
            "--label",
            "coalesce(charged_back, false)",
            "--model",
            model,
            "--exclude",
            "txn_id",
        ],
        "predict": ["--proba"],
        "max_false_alarm": 0.05,
        "window_days": 10,
        "tolerance": TOLERANCE,
        "retries": 0,
    }
    (folder / "daily.toml").write_text(
        "".join(f"{k}={json.dumps(settings[k])}\n" for k in settings)
    )
    os.environ[VARIABLE] = str(folder / "daily.toml")
    codes = {}
    for number in range(1, DAYS + 1):
        deliver(folder, number, rows)
        if number in KILLS:
            codes[number] = run_killed(folder, day_of(number), KILLS[number])
        elif number >= FIRST_RUN:
            codes[number] = cron.main([str(day_of(number))])
    return codes


def targets(folder: Path, rows: int, codes: dict[int, int]) -> dict[str, bool]:
    truth = {changed: payments(0, 100_000, changed) for changed in (False, True)}
    numbers = [n for n in codes if (folder / f"models/published/{day_of(n)}").exists()]
    aucs = {}
    for number in numbers:
        model = streamclf.load(folder / f"models/published/{day_of(number)}")
        for changed, table in truth.items():
            aucs[number, changed] = roc_auc_score(table["fraud"], model.decision_function(table))
    # Each pair is compared on fresh rows with true labels, of the pattern on the day of publishing.
    worst = min(aucs[b, b >= CHANGED] - aucs[a, b >= CHANGED] for a, b in pairwise(numbers))
    first, last = aucs[numbers[0], True], aucs[numbers[-1], True]
    scored = np.sort(pq.read_table(folder / "scores")["txn_id"].to_numpy())
    wanted = np.concatenate([n * rows + np.arange(rows) for n in codes if n != MISSING])
    failures = {number: code for number, code in codes.items() if code}
    expected = dict.fromkeys(KILLS, -signal.SIGKILL) | {MISSING: commands.PASSING_FAULT}
    # The rest of the candidates were killed, or were held out on the flipped or the missing day.
    unsound = {n + DELAY + lag for n in (FLIPPED, MISSING) for lag in (1, 2)} | KILLS.keys()
    sound = codes.keys() - unsound
    held = len(sound - {*numbers})
    return {
        f"Sound candidates are seldom held back ({held} of {len(sound)})": held <= len(sound) / 10,
        "Every day that arrived is scored once": np.array_equal(scored, wanted),
        f"No published model is worse (least AUC gain {worst:.4f})": worst >= -TOLERANCE,
        f"The change is learned (AUC {first:.3f} to {last:.3f})": last > 0.88 > first,
        f"Only the kills and the missing day fail ({failures})": failures == expected,
    }


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.daily", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is 200,000 payments a day")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--folder", type=Path, help="a new folder, to keep everything in")
    parser.add_argument("--in-process", action="store_true", help="start a process only to kill it")
    options = parser.parse_args()
    if options.in_process:
        commands.execute = in_process
    rows = int(200_000 * options.scale)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        codes = simulate(folder, rows, options.model)
        print(status.as_text(status.read(Settings.load())))
        met = targets(folder, rows, codes)
    for name, is_met in met.items():
        print("met   " if is_met else "MISSED", name)
    return int(not all(met.values()))


if __name__ == "__main__":
    sys.exit(main())
