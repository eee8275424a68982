"""A whole fitted classifier as an ONNX model."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import UsageError, listing
from streamclf.export import predictors
from streamclf.export.columns import OTHER_NULL_TEXT, Input, inputs_of
from streamclf.export.decisions import Decisions
from streamclf.export.features import encode
from streamclf.export.graph import Graph
from streamclf.features.steps.hashing import Hashed, Text
from streamclf.features.steps.sparse_vectors import SparseVector
from streamclf.fitted.model import FittedModel

_OUTPUTS = ("prediction", "probabilities", "prediction_set")
_REMEDIES = {
    Hashed: "is hashed (name it in --categorical or --exclude, and not in --hash)",
    Text: "is free text (name it in --exclude, and not in --text)",
    SparseVector: "is a sparse vector (store it dense, or name it in --exclude)",
}


@dataclass(frozen=True)
class Exported:
    proto: onnx.ModelProto
    inputs: list[Input]
    labels: Array  # the `prediction` for each class, and last for an abstention if there are any
    scores: str  # the name of the scores, which are no output


def to_onnx(model: FittedModel) -> Exported:
    """Build the graph, or raise a `UsageError` that names what cannot be exported exactly."""
    _refuse_inexact(model)
    inputs, classes, predictor = inputs_of(model), len(model.classes), model.predictor
    graph = Graph(each.name for each in inputs)
    x = encode(model.encoder, {each.name: each.add_to(graph) for each in inputs})
    scores, labels = predictors.scores(predictor, x), _labels(model)
    own = predictors.probabilities(predictor, scores) if predictor.has_probabilities else None
    decisions = Decisions(model.policy, scores, own)
    graph.output("prediction", decisions.decide().pick(labels), labels.dtype)
    if decisions.probabilities:
        graph.output("probabilities", decisions.probabilities, np.float64, classes)
    if model.policy.sets:
        graph.output("prediction_set", decisions.members(classes), bool, classes)
    metadata = {
        "classes": json.dumps(model.classes.to_json()),
        "inputs": json.dumps([each.to_json() for each in inputs]),
        **({"model_checksum": model.checksum} if model.checksum else {}),
    }
    return Exported(graph.finish(metadata), inputs, labels, scores.name)


def _refuse_inexact(model: FittedModel) -> None:
    layout = model.encoder.layout
    if model.settings.model == "knn":
        raise UsageError(
            "Cannot export a k-NN model, which searches its stored rows. Fit another --model."
        )
    if found := [f"{step.column!r} {_REMEDIES[type(step)]}" for step in layout.sparse]:
        raise UsageError(
            f"Cannot export the model exactly: {'; '.join(found)}. Fit it again in that way."
        )
    if clashes := [name for name in layout.columns if name in ("", *_OUTPUTS)]:
        raise UsageError(
            f"Cannot export {listing(clashes)}: an input's name cannot be empty or that of an "
            "output. Rename the column, or fit without it (--exclude)."
        )


def _labels(model: FittedModel) -> Array:
    values, texts = model.classes.values, model.classes.texts
    if model.policy.abstains:
        return np.array([*texts, OTHER_NULL_TEXT if "" in texts else ""], object)
    if pa.types.is_boolean(values.type):
        return np.array(values.to_pylist())
    if pa.types.is_floating(values.type):
        return np.array(values.to_pylist(), np.float64)
    if pa.types.is_integer(values.type) and values[-1].as_py() < 2**63:
        return np.array(values.to_pylist(), np.int64)
    return np.array(texts, object)
