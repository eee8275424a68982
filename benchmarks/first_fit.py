"""The fit with no options: its model of payments, and the honesty of its held-out figures.

    python -m benchmarks.first_fit FOLDER [payments | honesty]

It writes its data into FOLDER.
"""

import json
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.payments import write_payments

_TRAIN = "day <= '2026-03-16'"
_LIGHTGBM = """
import sys, lightgbm, pandas as pd
rows = pd.read_parquet(sys.argv[1], columns=[*sys.argv[3].split(","), "fraud"])
rows = rows.astype({name: "category" for name in rows.select_dtypes("str")})
y = rows.pop("fraud")
if sys.argv[4] == "fit":
    lightgbm.LGBMClassifier(verbose=-1).fit(rows, y).booster_.save_model(sys.argv[2])
else:
    scores = lightgbm.Booster(model_file=sys.argv[2]).predict(rows)
    pd.DataFrame({"p": scores}).to_parquet(sys.argv[2] + ".parquet")
"""


def timed(*words: object) -> tuple[float, str]:
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, *map(str, words)], text=True)
    return time.perf_counter() - start, output


def streamclf(*words: object) -> tuple[float, Any]:
    seconds, output = timed("-m", "streamclf", *words, "--json", "--quiet")
    return seconds, json.loads(output.splitlines()[-1])


def measure_payments(folder: Path) -> None:
    data, model, peer = folder / "payments", folder / "fraud", folder / "lightgbm.txt"
    if not data.exists():
        write_payments(data)
    fit = "fit", data, "--where", _TRAIN, "--label", "fraud", "--exclude", "p_true"
    seconds, result = streamclf(*fit, "-o", model, "--overwrite")
    auc = streamclf("evaluate", model, data, "--where", f"not ({_TRAIN})")[1]["auc"]
    foretold = result["held_out"]["auc"]
    print(f"payments: {result['model']} in {seconds:.0f} s, AUC {auc:.4f}, held out {foretold:.4f}")
    ours = streamclf("predict", model, data, "--proba", "-o", folder / "scores", "--overwrite")[0]
    # As a category of 60,000 levels, merchant_id would slow LightGBM many times over.
    columns = "user_id,amount,account_age,channel,country,device"
    timed("-c", _LIGHTGBM, data, peer, columns, "fit")
    theirs = timed("-c", _LIGHTGBM, data, peer, columns, "predict")[0]
    print(f"predict: {ours:.1f} s, LightGBM's default model {theirs:.1f} s")


def simulated(seed: int, rows: int, day: float | None = None) -> pd.DataFrame:
    """Ids that are only noise. With a `day`, the label's dependence on x and z turns with time."""
    rng = np.random.default_rng([seed, rows, int(10 * (day or 0))])
    x, z = rng.normal(size=(2, rows))
    angle = 0.1 * (day or 0)
    odds = 2 * (np.cos(angle) * x + np.sin(angle) * z) + (np.abs(z) > 1) - 0.5
    ids = {"user_id": rng.integers(0, 400, rows), "shop": rng.integers(0, 150, rows).astype(str)}
    return pd.DataFrame({"x": x, "z": z, **ids, "y": rng.random(rows) < expit(odds)})


def measure_honesty(folder: Path) -> None:
    from streamclf import AutoClassifier

    warnings.simplefilter("ignore")
    for name in ("noise-only ids", "drift"):
        gaps, inside = [], 0
        for seed in range(20):
            if name == "drift":
                data: Any = folder / f"drift-{seed}"
                for day in range(10):
                    (own := data / f"day=2026-03-{day + 1:02}").mkdir(parents=True, exist_ok=True)
                    simulated(seed, 150, day).to_parquet(own / "rows.parquet")
                fresh = pd.concat([simulated(seed, 10_000, day) for day in (10, 11)])
            else:
                data, fresh = simulated(seed, 1500), simulated(seed, 20_000)
            model = AutoClassifier().fit(data, "y")
            held, truth = model.result_.held_out, model.score(fresh)
            inside += held["accuracy_low"] <= truth <= held["accuracy_high"]
            gaps.append(held["accuracy"] - truth)
        print(
            f"{name}: {inside} of 20 intervals hold the fresh accuracy; bias {np.mean(gaps):+.4f}"
        )


if __name__ == "__main__":
    parts = {"payments": measure_payments, "honesty": measure_honesty}
    (place := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for part in sys.argv[2:] or parts:
        parts[part](place)
