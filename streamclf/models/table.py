"""The models by name. Each is imported only when it is used."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamclf.errors import UsageError, suggestion
from streamclf.options import ModelOptions, flag

if TYPE_CHECKING:
    from streamclf.models.contract import Predictor

# Each model's predictor, and the class in its folder's `options.py` that declares its options.
MODELS = {
    "least-squares": ("least_squares.model:LeastSquares", "LeastSquaresOptions"),
    "logistic": ("logistic.model:Logistic", "LogisticOptions"),
    "lda": ("gaussian.lda:LinearDiscriminant", "ShrinkageOptions"),
    "qda": ("gaussian.qda:QuadraticDiscriminant", "ShrinkageOptions"),
    "naive-bayes": ("gaussian.naive_bayes:NaiveBayes", "NaiveBayesOptions"),
    "knn": ("knn.model:NearestNeighbours", "KNNOptions"),
    "tree": ("tree.model:Tree", "TreeOptions"),
    "boosting": ("boosting.model:Boosting", "BoostingOptions"),
    "blend": ("blend.model:Blend", "BlendOptions"),
    "network": ("network.model:Network", "NetworkOptions"),
}
AUTO = "auto"  # not a model, but the choice among them that `learning/auto/` makes


def predictor_class(name: str) -> type[Predictor]:
    module, member = _line(name)[0].split(":")
    return getattr(import_module(f"streamclf.models.{module}"), member)


def options_class(name: str) -> type[ModelOptions]:
    if name == AUTO:
        return ModelOptions
    predictor, member = _line(name)
    return getattr(import_module(f"streamclf.models.{predictor.split('.')[0]}.options"), member)


def model_options(name: str, given: Mapping[str, Any]) -> ModelOptions:
    """The model's checked options. One that it does not have is an error."""
    for option in given:
        if option not in options_class(name).flags():
            raise UsageError(
                f"{flag(option)} does not apply to --model {name}. Leave it out, or choose "
                "another model."
            )
    return options_class(name)(**given)


def _line(name: str) -> tuple[str, str]:
    if name not in MODELS:
        raise UsageError(f"There is no model {name!r}. {suggestion(str(name), [AUTO, *MODELS])}")
    return MODELS[name]
