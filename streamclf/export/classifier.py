"""A whole fitted classifier as an ONNX model, with its calibration and decision rule."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import pyarrow as pa

from streamclf.arrays import Array, Floats
from streamclf.decisions.calibration import Calibration
from streamclf.decisions.least_cost import TIE, LeastCost
from streamclf.decisions.minimax import MinimaxOffsets
from streamclf.decisions.policy import Policy
from streamclf.decisions.thresholds import (
    ROUNDING,
    MarginThreshold,
    ProbabilityThreshold,
    RecallFloor,
)
from streamclf.errors import UsageError, listing
from streamclf.export import predictors
from streamclf.export.columns import OTHER_NULL_TEXT, Input, inputs_of
from streamclf.export.features import encode
from streamclf.export.graph import DOUBLE, Graph, Tensor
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


class Decisions:
    """The counterpart of `Policy`. `own` is the predictor's own probabilities, if it has any."""

    def __init__(self, policy: Policy, scores: Tensor, own: Tensor | None) -> None:
        self._policy, self._scores, self._own = policy, scores, own
        self._merits = _calibrated(policy.calibration, scores) if policy.calibration else scores
        self.probabilities = self._merits.op("Exp") if policy.calibration else own

    def decide(self) -> Tensor:
        """Each row's class number; -1 abstains."""
        rule, limit = self._policy.rule, self._policy.abstain_below
        if limit is None:
            return self._choose()
        priors = rule.priors if isinstance(rule, LeastCost) else None
        likelihood = self._posteriors(priors).across("Max").columns(0)
        return (likelihood < limit * (1 - TIE)).where(-1, self._choose())

    def members(self, classes: int) -> Tensor:
        """(n, K) which classes each row's set holds."""
        assert self._policy.sets
        floors, conformities = self._policy.sets.floors, self._own or self._scores
        members = conformities >= floors - ROUNDING * (64 * np.abs(floors) + (self._own is None))
        is_best = conformities.argmax().as_column().equals(np.arange(classes))
        return members | (is_best & members.cast(DOUBLE).across("Sum").equals(0.0))

    def _choose(self) -> Tensor:
        policy, rule, scores = self._policy, self._policy.rule, self._scores
        if isinstance(rule, LeastCost):
            gains = self._posteriors(rule.class_weights)
            gains = gains if rule.costs is None else gains @ -rule.costs.astype(np.float64)
            best = gains.across("Max")
            return (gains >= best - abs(best) * TIE).cast(DOUBLE).argmax()
        if isinstance(rule, MinimaxOffsets):
            return (self._merits + rule.offsets).argmax()
        if isinstance(rule, ProbabilityThreshold):
            assert self.probabilities
            limit = rule.probability + ROUNDING * min(rule.probability, 1 - rule.probability)
            flagged = self.probabilities.columns(rule.positive) > limit
            return flagged.where(rule.positive, 1 - rule.positive)
        if isinstance(rule, MarginThreshold):
            k, threshold = rule.positive, float(rule.threshold)
            if isinstance(rule, RecallFloor):
                k, threshold = 1 - k, -threshold
            margin = scores.columns(k) - scores.columns(1 - k)
            slack = (abs(scores).across("Max").columns(0) + 1.0) * ROUNDING
            return (margin > slack + threshold).where(k, 1 - k)
        if policy.calibration and policy.fitted:
            with np.errstate(divide="ignore"):
                return (self._merits + np.log(policy.fitted.kappa)).argmax()
        return scores.argmax()

    def _posteriors(self, priors: Floats | None) -> Tensor:
        assert self.probabilities
        factors = self._policy.posterior_factors(priors)
        joint = self.probabilities * factors
        joint = joint.across("Sum").equals(0.0).where((factors > 0) * 1.0, joint)
        return joint / joint.across("Sum")


def _calibrated(calibration: Calibration, scores: Tensor) -> Tensor:
    """`calibration.log_probabilities`."""
    reach, gaps = float(calibration.reach), scores.across("Max") - scores
    below = -gaps.op("Min", reach)
    if not calibration.clips:
        below += (scores.graph.constant(reach) / gaps.op("Max", reach) - 1.0) * reach
    relative = below - below.across("Sum") / float(len(calibration.centre))
    inputs = (relative - calibration.centre) / calibration.spread
    slopes, intercepts = calibration.coefficients[:, :-1], calibration.coefficients[:, -1]
    odds = inputs @ slopes.T if calibration.mixes else inputs * slopes[:, 0]
    return (odds + intercepts).op("LogSoftmax", axis=1)
