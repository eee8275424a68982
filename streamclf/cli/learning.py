"""The models' own options, and the settings that `fit`, `compare` and `inspect` make of theirs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from streamclf.cli.options import by_class, number_or_word
from streamclf.expressions.names import names

if TYPE_CHECKING:
    from streamclf.rows.settings import FitSettings

Text = str | None
Count = int | None
Number = float | None
_EMBEDDINGS = "one-hot, reduced-one-hot[:CLASS], boolean, ordinal:A,B,C or a table file."

L2 = Annotated[Text, Option(metavar="λ|auto", help="The penalty on ‖θ‖².")]
PenalizeIntercept = Annotated[
    bool, Option("--penalize-intercept", help="Penalise the constant feature too.")
]
Embedding = Annotated[Text, Option(metavar="ψ", help=_EMBEDDINGS)]
Shrinkage = Annotated[Text, Option(metavar="S|auto", help="lda, qda: from 0 to 1 [auto].")]
K = Annotated[Text, Option("--k", metavar="N|auto", help="knn: neighbours [5].")]
Vote = Annotated[Text, Option(metavar="HOW", help="knn: uniform (default) or distance.")]
Metric = Annotated[
    Text, Option(metavar="NAME", help="knn: euclidean (default), cosine, manhattan.")
]
Index = Annotated[
    Text, Option(metavar="NAME", help="knn: auto (default), exact, nndescent, cells.")
]
Recall = Annotated[Number, Option(metavar="R", help="knn: the recall to reach [0.98].")]
PartitionRows = Annotated[Count, Option(metavar="N", help="knn: rows in a partition [by memory].")]
MaxDepth = Annotated[Count, Option(metavar="N", help="tree: levels of splits [10].")]
MinLeaf = Annotated[Count, Option(metavar="N", help="tree: least rows in a leaf [1].")]
Hidden = Annotated[Text, Option(metavar="N,M", help="network: units by layer [100].")]
Epochs = Annotated[Count, Option(metavar="N", help="network: most passes [200].")]
LearningRate = Annotated[Number, Option(metavar="RATE", help="network: Adam's step size [0.001].")]
Loss = Annotated[Text, Option(metavar="NAME", help="tree, network: logistic (default) or square.")]

_MODEL_OPTIONS = (
    *("l2", "penalize_intercept", "embedding", "shrinkage"),
    *("k", "vote", "metric", "index", "recall", "partition_rows"),
    *("max_depth", "min_leaf", "hidden", "epochs", "learning_rate", "loss"),
)
_PARSERS: dict[str, Any] = {
    **dict.fromkeys(("l2", "shrinkage", "k"), number_or_word),
    **dict.fromkeys(("features", "exclude", "categorical", "time_parts"), names),
    "hidden": lambda text: [number_or_word(units) for units in text.split(",")],
    "class_weight": lambda text: by_class(text, "--class-weight", "balanced"),
}


def fit_settings(arguments: Mapping[str, Any]) -> FitSettings:
    """From a command's arguments by name. Those that were not given keep their defaults."""
    from streamclf.rows.settings import FitSettings

    given = {
        name: _PARSERS[name](value) if name in _PARSERS else value
        for name, value in arguments.items()
        if value is not None and value is not False
    }
    shared = {item.name: given[item.name] for item in fields(FitSettings) if item.name in given}
    return FitSettings(
        **{"label": "", **shared},
        options={name: given[name] for name in _MODEL_OPTIONS if name in given},
        standardize="no_standardize" not in given,
    )
