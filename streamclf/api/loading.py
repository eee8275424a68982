"""From a model's folder to its estimator."""

import os
from dataclasses import fields

from streamclf.api.base import Path
from streamclf.api.classifier import Classifier
from streamclf.api.wording import estimator_class, python_errors
from streamclf.fitted.storing import load_model


@python_errors
def load(path: Path) -> Classifier:
    """The fitted estimator in a folder that `save` or the command line wrote."""
    model = load_model(os.fspath(path))
    kind = estimator_class(model.settings.model)
    stored = vars(model.settings) | dict(model.settings.options)
    lists = ("exclude", "categorical", "derive", "cross", "hash", "text")
    stored |= {name: stored[name] or None for name in lists}
    estimator: Classifier = kind(
        **{item.name: stored[item.name] for item in fields(kind) if item.name in stored}
    )
    estimator._adopt(model)
    return estimator
