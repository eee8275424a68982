"""The models by name. Each is imported only when it is used."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from importlib import import_module
from typing import Any

from streamclf.errors import UsageError, suggestion
from streamclf.models.contract import Predictor

MODELS = {
    "least-squares": "least_squares.model:LeastSquares",
    "logistic": "logistic.model:Logistic",
    "lda": "gaussian.lda:LinearDiscriminant",
    "qda": "gaussian.qda:QuadraticDiscriminant",
    "naive-bayes": "gaussian.naive_bayes:NaiveBayes",
    "knn": "knn.model:NearestNeighbours",
    "tree": "tree.model:Tree",
    "network": "network.model:Network",
}


def predictor_class(name: str) -> type[Predictor]:
    if name not in MODELS:
        raise UsageError(f"There is no model {name!r}. {suggestion(str(name), MODELS)}")
    module, _, member = MODELS[name].partition(":")
    return getattr(import_module(f"streamclf.models.{module}"), member)


def option_names(name: str) -> list[str]:
    return [item.name for item in fields(predictor_class(name).Options)]


def model_options(name: str, given: Mapping[str, Any]) -> Any:
    """The model's checked `Options`. One that it does not have is an error."""
    known = option_names(name)
    for option in given:
        if option not in known:
            raise UsageError(
                f"{flag(option)} does not apply to --model {name}. Leave it out, or choose "
                "another model."
            )
    return predictor_class(name).Options(**given)


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
