"""Store a small model of each kind, with its predictions, for the present format version.

Run once for a new version: python -m tests.stored.make
"""

import json
import warnings
from pathlib import Path
from unittest.mock import patch

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamclf as s
from streamclf.models.knn.search import sketch
from streamclf.outputs.manifest import FORMAT_VERSION
from tests.tables import mixed_frame


def answers(estimator, rows):
    """All that a stored model must go on giving."""
    found = {"prediction": estimator.predict(rows), "scores": estimator.decision_function(rows)}
    if hasattr(estimator, "predict_proba"):
        found["proba"] = estimator.predict_proba(rows)
    if estimator._model.policy.sets:
        found["sets"] = estimator.predict_set(rows).astype(int)
    return {name: values.tolist() for name, values in found.items()}


def rows_of(count, seed):
    frame = mixed_frame(count, seed=seed).drop(columns=["b", "w"])
    random = np.random.default_rng(seed)
    seconds = random.integers(0, 3 * 86_400, count)
    vectors = (random.normal(size=(count, 3)) + frame[["a"]].to_numpy()).astype(np.float32)
    bags = [
        {"type": 0, "size": 1100, "indices": [int(abs(a) * 3)], "values": [1 + abs(a)]}
        for a in frame["a"]
    ]
    spark = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    return (
        pa.table(frame)
        .append_column("at", pa.array(seconds, pa.timestamp("s", "Asia/Tokyo")))
        .append_column("vector", pa.FixedSizeListArray.from_arrays(vectors.ravel(), 3))
        .append_column("bag", pa.array(bags, pa.struct(spark | {"values": pa.list_(pa.float64())})))
    )


def in_store(folder):
    """A copy at an address that names no machine, since a model records where its files were."""
    fsspec.filesystem("memory").put(f"{folder}/", "/days", recursive=True)
    return "memory://days"


@patch.multiple(sketch, WIDTHS=(4,), SAMPLE_POINTS=128, _NEAR_POINT_COST=0)
def sketched(train):
    """A k-NN model with a PCA sketch, which it would otherwise need thousands of wide rows for."""
    derive = [f"a{number} = abs(a - {number / 8})" for number in range(16)]
    return s.KNNClassifier(features="a", derive=derive, index="cells").fit(train, "y")


def models(train, held_out, days):
    shared = {"time_parts": "weekday", "max_levels": 4, "exclude": "vector,bag"}
    two = "y == 'c01'"

    def fit(kind, label="y", **options):
        return kind(**shared, **options).fit(train, label)

    costs = [[0, 1, 2], [4, 0, 1], [1, 1, 0]]
    return {
        "least-squares": fit(s.LeastSquaresClassifier, embedding="reduced-one-hot"),
        "random-features": fit(s.LeastSquaresClassifier, random_features=8),
        "calibrated": fit(s.LeastSquaresClassifier).decide(held_out, calibrate=True),
        "logistic": fit(s.LogisticClassifier, class_weight={"c00": 2}),
        "neyman-pearson": fit(s.LogisticClassifier, two).decide(held_out, max_false_alarm=0.1),
        "min-precision": fit(s.LDAClassifier, two).decide(held_out, min_precision=0.2),
        "max-alerts": fit(s.LDAClassifier, two).decide(held_out, max_alerts=0.3, coverage=0.8),
        "threshold": fit(s.LDAClassifier, two).decide(threshold=0.3),
        "sets": fit(s.LDAClassifier).decide(held_out, coverage=0.8, per_class=True),
        "lda": fit(s.LDAClassifier).decide(costs=costs, abstain_below=0.3),
        "derived": fit(
            s.LeastSquaresClassifier, derive="z = abs(a)", bins=3, cross="town:z,colour:at.hour"
        ),
        "hashed": fit(s.NaiveBayesClassifier, hash="town", text="colour", hash_bits=5),
        "by-passes": fit(s.LeastSquaresClassifier, hash="town", hash_bits=5),
        "qda": fit(s.QDAClassifier),
        "naive-bayes": fit(s.NaiveBayesClassifier).decide(held_out, minimax=True),
        **{
            f"knn-{index}": fit(s.KNNClassifier, index=index, vote="distance")
            for index in ("exact", "cells", "nndescent")
        },
        "knn-regions": fit(s.KNNClassifier, index="cells", partition_rows=100, id="y"),
        "knn-sketched": sketched(train),
        "tree": fit(s.TreeClassifier, max_depth=4),
        "boosting": fit(s.BoostingClassifier, trees=4, leaves=5, hash=["town"], hash_bits=6),
        "blend": fit(s.BlendClassifier, hash=["town"], hash_bits=6),
        "auto": fit(s.AutoClassifier, folds=2),
        "network": fit(s.NetworkClassifier, hidden=[6]),
        "priors": fit(s.LDAClassifier).decide(priors="uniform"),
        "error-weights": fit(s.LDAClassifier).decide(error_weights="balanced"),
        "two-calibrated": fit(s.LeastSquaresClassifier, two).decide(held_out, calibrate=True),
        "sparse": s.LogisticClassifier(features="bag,a").fit(train, "y"),
        **{
            f"knn-{metric}": s.KNNClassifier(features="vector", metric=metric).fit(train, "y")
            for metric in ("cosine", "manhattan")
        },
        "days": s.LDAClassifier(features="a,gappy,town", keep_summaries=True).fit(days, "y"),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", s.StreamclfWarning)
    folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    folder.mkdir()
    rows, expected = rows_of(20, seed=2), {}
    pq.write_table(rows, folder / "rows.parquet")
    train = rows_of(400, seed=0)
    for day in (0, 1):
        (own := folder / "days" / f"day={day}").mkdir(parents=True)
        pq.write_table(train.slice(200 * day, 200), own / "rows.parquet")
    for name, estimator in models(train, rows_of(200, seed=1), in_store(folder / "days")).items():
        estimator.save(folder / "models" / name)
        expected[name] = answers(estimator, rows)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    for name in ("predictions", "predictions.zarr"):
        s.load(folder / "models" / "logistic").predict_to(rows, folder / name, proba=True)
