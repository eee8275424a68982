"""Logistic regression on the words of banking77, beside scikit-learn, each as a whole process.

    python -m benchmarks.text banking77.parquet

The file has the columns `text`, `category` and `split` (train or test). streamclf chooses its own
penalty, and scikit-learn is given a good one.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.processes import Sample, measure

MOST_CPU_RATIO, LEAST_ACCURACY = 2, 0.89
TIMEOUT = 900
PEERS = ("LogisticRegression", "LinearSVC")


def fit_peer(name: str, train: pd.DataFrame, test: pd.DataFrame) -> float:
    """The test accuracy of one fit on the TF-IDF of words and pairs of words."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    model = LinearSVC() if name == "LinearSVC" else LogisticRegression(C=30, max_iter=1000)
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), model)
    return float(pipeline.fit(train.text, train.category).score(test.text, test.category))


def measure_streamclf(train: pd.DataFrame, test: pd.DataFrame) -> Sample:
    from streamclf import load

    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "train.parquet"), Path(folder, "model")
        train.to_parquet(data, index=False)
        command = [sys.executable, "-m", "streamclf", "fit", str(data), "-o", str(model)]
        command += ["--label", "category", "--text", "text", "--model", "logistic", "--l2", "auto"]
        sample = measure(command, TIMEOUT, {})
        return sample | {"accuracy": (load(model).predict(test) == test.category).mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="the share of training rows to use")
    parser.add_argument("--peer", choices=PEERS, help="fit only this, and print its accuracy")
    given = parser.parse_args()
    rows = pd.read_parquet(given.path)
    train, test = (rows[rows.split == name][["text", "category"]] for name in ("train", "test"))
    train = train.sample(frac=given.scale, random_state=0).sort_index()
    if given.peer:
        print(json.dumps({"accuracy": fit_peer(given.peer, train, test)}))
        return
    command = [sys.executable, "-m", "benchmarks.text", str(given.path.resolve())]
    command += ["--scale", str(given.scale), "--peer"]
    samples = {"streamclf": measure_streamclf(train, test)}
    samples |= {peer: measure([*command, peer], TIMEOUT, {}) for peer in PEERS}
    for name, sample in samples.items():
        print(
            f"{name:20} {sample['cpu']:6.1f} CPU-s {sample['seconds']:6.1f} s "
            f"{sample['peak_bytes'] / 1e6:6.0f} MB  accuracy {sample['accuracy']:.4f}"
        )
    ratio = samples["streamclf"]["cpu"] / samples["LogisticRegression"]["cpu"]
    print(f"{ratio:.2f} times the CPU of LogisticRegression")
    if ratio > MOST_CPU_RATIO or samples["streamclf"]["accuracy"] < LEAST_ACCURACY:
        sys.exit(f"Missed the target: {MOST_CPU_RATIO} times at most, at {LEAST_ACCURACY}.")


if __name__ == "__main__":
    main()
