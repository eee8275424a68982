"""The models by name. A predictor is imported only when it is used."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamclf.errors import UsageError, suggestion
from streamclf.models import options
from streamclf.models.knn.options import KNNOptions
from streamclf.options import ModelOptions, flag

if TYPE_CHECKING:
    from streamclf.models.contract import Predictor

# Each model's predictor, and its options.
MODELS: dict[str, tuple[str, type[ModelOptions]]] = {
    "least-squares": ("least_squares.model:LeastSquares", options.LeastSquaresOptions),
    "logistic": ("logistic.model:Logistic", options.LogisticOptions),
    "lda": ("gaussian.lda:LinearDiscriminant", options.ShrinkageOptions),
    "qda": ("gaussian.qda:QuadraticDiscriminant", options.ShrinkageOptions),
    "naive-bayes": ("gaussian.naive_bayes:NaiveBayes", options.NaiveBayesOptions),
    "knn": ("knn.model:NearestNeighbours", KNNOptions),
    "tree": ("tree.model:Tree", options.TreeOptions),
    "boosting": ("boosting.model:Boosting", options.BoostingOptions),
    "blend": ("blend.model:Blend", options.BlendOptions),
    "network": ("network.model:Network", options.NetworkOptions),
}
AUTO = "auto"  # not a model, but the choice among them that `learning/auto/` makes


def predictor_class(name: str) -> type[Predictor]:
    module, member = _line(name)[0].split(":")
    return getattr(import_module(f"streamclf.models.{module}"), member)


def options_class(name: str) -> type[ModelOptions]:
    return ModelOptions if name == AUTO else _line(name)[1]


def model_options(name: str, given: Mapping[str, Any]) -> ModelOptions:
    """The model's checked options. One that it does not have is an error."""
    for option in given:
        if option not in options_class(name).flags():
            raise UsageError(
                f"{flag(option)} does not apply to --model {name}. Leave it out, or choose "
                "another model."
            )
    return options_class(name)(**given)


def _line(name: str) -> tuple[str, type[ModelOptions]]:
    if name not in MODELS:
        raise UsageError(f"There is no model {name!r}. {suggestion(str(name), [AUTO, *MODELS])}")
    return MODELS[name]
