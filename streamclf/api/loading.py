"""From a model's folder to its estimator."""

import os
from dataclasses import fields
from importlib import import_module

from streamclf.api.base import Path
from streamclf.api.classifier import Classifier
from streamclf.fitted.storing import load_model

ESTIMATORS = {
    "least-squares": "least_squares:LeastSquaresClassifier",
    "logistic": "logistic:LogisticClassifier",
    "lda": "gaussian:LDAClassifier",
    "qda": "gaussian:QDAClassifier",
    "naive-bayes": "gaussian:NaiveBayesClassifier",
    "knn": "knn:KNNClassifier",
    "tree": "tree:TreeClassifier",
    "network": "network:NetworkClassifier",
}


def estimator_class(model: str) -> type[Classifier]:
    module, _, member = ESTIMATORS[model].partition(":")
    return getattr(import_module(f"streamclf.api.{module}"), member)


def load(path: Path) -> Classifier:
    """The fitted estimator in a folder that `save` or the command line wrote."""
    model = load_model(os.fspath(path))
    kind = estimator_class(model.settings.model)
    stored = vars(model.settings) | dict(model.settings.options)
    stored |= {name: stored[name] or None for name in ("exclude", "categorical")}
    estimator = kind(
        **{item.name: stored[item.name] for item in fields(kind) if item.name in stored}
    )
    estimator._adopt(model)
    return estimator
