"""What the guarantees cost: recall beside hindsight, and sets beside MAPIE's."""

import warnings
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import streamclf

_DAYS = ["2026-03-17", "2026-03-18"]
SPLITS, COVERAGE = 100, 0.9


def min_precision(model: str, folder: str, precision: str) -> dict[str, Any]:
    from sklearn.metrics import precision_recall_curve

    fitted, rows = streamclf.load(model), streamclf.read(folder).where(f"day in {_DAYS}")
    try:
        result = fitted.decide(rows, min_precision=float(precision)).result_
    except streamclf.DataError:  # a small trial has too few rows to promise this precision
        return {"recall": 0.0, "recall_kept": 0.0}
    labels = pq.read_table(folder, columns=["fraud"], filters=[("day", "in", _DAYS)])["fraud"]
    precisions, recalls, _ = precision_recall_curve(
        labels, fitted.decision_function(rows).compute()
    )
    best = recalls[precisions >= float(precision)].max()
    return {"recall": result.recall, "best_recall": best, "recall_kept": result.recall / best}


def sets(model: str, file: str, label: str) -> dict[str, Any]:
    """Means over random halves of the held-out rows, with MAPIE on the same probabilities."""
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    fitted, table = streamclf.load(model), pq.read_table(file)
    table = table.filter(np.array(table["split"]) == "test")
    truth = np.array(table[label])[:, None] == fitted.classes_
    y, probabilities = truth.argmax(axis=1), fitted.predict_proba(table)

    class Given(ClassifierMixin, BaseEstimator):
        """Its X is the probabilities."""

        def fit(self, X: Any, y: Any) -> Any:
            self.classes_, self.n_features_in_ = np.arange(X.shape[1]), X.shape[1]
            return self

        def predict_proba(self, X: Any) -> Any:
            return X

        def predict(self, X: Any) -> Any:
            return X.argmax(axis=1)

    random, found = np.random.default_rng(0), []
    for _ in range(SPLITS):
        one, other = np.array_split(random.permutation(len(y)), 2)
        with warnings.catch_warnings(action="ignore"):  # of classes that a half lacks
            ours = fitted.decide(table.take(one), coverage=COVERAGE).predict_set(table.take(other))
            peer = SplitConformalClassifier(Given().fit(probabilities, y), COVERAGE, "lac")
            peer.conformalize(probabilities[one], y[one])
            theirs = peer.predict_set(probabilities[other])[1][:, :, 0]
        sizes = [members.sum(axis=1).clip(1).mean() for members in (ours, theirs)]
        found.append([ours[truth[other]].mean(), theirs[truth[other]].mean(), *sizes])
    keys = ("coverage", "peer_coverage", "set_size", "peer_set_size")
    figures = dict(zip(keys, np.mean(found, axis=0).tolist(), strict=True))
    return figures | {"size_ratio": figures["set_size"] / figures["peer_set_size"]}
