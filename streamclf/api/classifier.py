"""The base class of the estimators, with the methods that apply a fitted model to rows."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from streamclf.api.base import Estimator
from streamclf.api.inputs import (
    Names,
    Path,
    as_names,
    only_row,
)
from streamclf.api.wording import issue_warnings, python_errors
from streamclf.arrays import Array
from streamclf.errors import UsageError
from streamclf.fitted.model import FittedModel
from streamclf.fitted.storing import load_model
from streamclf.jobs.decide.job import decide
from streamclf.jobs.decide.options import DecideOptions
from streamclf.jobs.evaluate.job import EvaluateOptions, evaluate
from streamclf.jobs.evaluate.metrics import unknown_class_warnings
from streamclf.jobs.export import export
from streamclf.jobs.gates import enforce
from streamclf.jobs.predict.columns import OutputColumns
from streamclf.jobs.predict.job import predict
from streamclf.jobs.show import describe
from streamclf.options import check_switch, flag
from streamclf.outputs.model_folder import ModelDestination
from streamclf.report.pages import displayed, model_page
from streamclf.results import JobLog, Result
from streamclf.scoring import answers
from streamclf.scoring.answers import transform
from streamclf.scoring.one_row import RowScorer
from streamclf.scoring.scorer import ScoredBatch, Scorer


def _has_probabilities(estimator: Classifier) -> bool:
    model = getattr(estimator, "_model", None)
    if model is None and estimator._probabilistic():
        return True
    if model is not None and (model.predictor.has_probabilities or model.policy.calibrated):
        return True
    raise AttributeError("These scores are not probabilities: use decide(X, y, calibrate=True).")


class Classifier(Estimator):
    """The base of each model's estimator. It adds prediction, decision rules and evaluation."""

    @python_errors
    def predict(self, X: Any) -> Any:
        """The class of each row; None where the decision rule abstains."""
        self._check_fitted()
        values = self._outcomes()
        return self._answer(X, partial(answers.labels, values), values[:0])

    @python_errors
    def predict_one(self, record: Mapping[str, Any]) -> Any:
        """The class of one row, given as raw values by column name. Times may be ISO text."""
        scorer, scored = self._score_record(record)
        value = self._outcomes()[scorer.decide(scored.scores)[0]]
        return value.item() if isinstance(value, np.number | np.bool_) else value

    @available_if(_has_probabilities)
    @python_errors
    def predict_proba_one(self, record: Mapping[str, Any]) -> Array:
        """The class probabilities of one row, given as raw values by column name."""
        scorer, scored = self._score_record(record)
        return scorer.probabilities(scored.scores)[0]

    @python_errors
    def decision_function(self, X: Any) -> Any:
        """Each class's score, the largest winning; with two classes, s₁ - s₀."""
        self._check_fitted()
        if len(self.classes_) == 2:
            return self._answer(X, answers.margin, np.empty(0))
        return self._answer(X, answers.scores, np.empty((0, len(self.classes_))))

    @available_if(_has_probabilities)
    @python_errors
    def predict_proba(self, X: Any) -> Any:
        """Each class's probability, in the order of `classes_`."""
        self._check_fitted()
        return self._answer(X, answers.probabilities, np.empty((0, len(self.classes_))))

    @python_errors
    def predict_embedded(self, X: Any) -> Any:
        """The vector ŷ that a square-loss model fits to each row."""
        self._check_fitted()
        psi = self._model.predictor.constellation
        if psi is None:
            raise UsageError("Only a model fitted on square loss predicts an embedded vector.")
        return self._answer(X, answers.embedded, np.empty((0, psi.shape[1])))

    @python_errors
    def transform(self, X: Any) -> Any:
        """x = φ(row) for each row: a CSR matrix if there are hashed or sparse columns.

        `transform(X) @ coef_.T + intercept_` is a linear model's output.
        """
        data, log = self._checked_input(X).data, JobLog("transform")
        matrix = transform(self._model, data, self._execution(), log)
        issue_warnings(log.warnings)
        return matrix

    @python_errors
    def predict_to(
        self,
        X: Any,
        path: Path,
        *,
        keep: Names = (),
        proba: bool = False,
        scores: bool = False,
        embedded: bool = False,
        top: int | None = None,
        reasons: int | None = None,
        neighbors: bool = False,
        partition_by: Names = (),
        require: Names = (),
        overwrite: bool = False,
        append: bool = False,
    ) -> Result:
        """Write predictions to Parquet, Delta or Zarr, as `streamclf predict` does."""
        switches = {"proba": proba, "scores": scores, "embedded": embedded, "neighbors": neighbors}
        for name, value in (switches | {"overwrite": overwrite, "append": append}).items():
            check_switch(flag(name), value)
        data = self._checked_input(X).data
        keys = as_names(partition_by)
        wanted = OutputColumns(
            as_names(keep), top=top, reasons=reasons, partition_by=keys, **switches
        )
        url, execution = os.fspath(path), self._execution()
        result = predict(self._model, data, url, wanted, execution, overwrite, require, append)
        issue_warnings(result.warnings)
        return enforce(displayed(result))

    @python_errors
    def decide(
        self,
        X: Any = None,
        y: Any = None,
        *,
        costs: Any = None,
        priors: str | Mapping[Any, float] | None = None,
        error_weights: str | Mapping[Any, float] | None = None,
        minimax: bool = False,
        max_false_alarm: float | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_alerts: float | None = None,
        confidence: float | None = None,
        threshold: float | None = None,
        positive: Any = None,
        calibrate: bool = False,
        abstain_below: float | None = None,
        coverage: float | None = None,
        per_class: bool = False,
        sample_weight: Any = None,
    ) -> Self:
        """A new estimator with the same predictor under another rule, as `streamclf decide`.

        Its `result_` reports the rule. X and y are rows that were not in the fit: the guarantees,
        `minimax` and `calibrate` need them, and `max_alerts` only X.

        Parameters
        ----------
        costs : a table file, {true: {predicted: cost}}, or a (K, K) array, true class by row.
        priors : "uniform", or each class's share; it may join `costs`.
        error_weights : "balanced", or Cₖ by class, to minimise Σ Cₖ·P[wrong | class k].
        minimax : make the worst class's error rate least.
        max_false_alarm, min_precision, min_recall, max_alerts : a threshold that keeps this rate.
        confidence : of those guarantees, 0.95 by default.
        threshold : flag where the positive class's probability is above this.
        positive : the class that a threshold flags.
        coverage, per_class : sets that hold the true class this often; see `predict_set`.
        calibrate : fit probabilities to the scores.
        abstain_below : predict None where the likeliest class is less likely than this.
        """
        arguments = dict(locals())
        self._check_fitted()
        asked = DecideOptions(**{n: v for n, v in arguments.items() if n in DecideOptions.flags()})
        data = None
        if X is not None:
            given = self._checked_input(X, y, sample_weight)
            label = self._label(given) if asked.needs_labels else given.label
            data, asked = given.data, replace(asked, label=label, weight=given.weight)
        elif y is not None or sample_weight is not None:
            raise UsageError("y and sample_weight apply only to X, and none is given.")
        model, result = decide(self._model, data, asked, self._execution(), ModelDestination())
        decided = copy.copy(self)
        if positive is not None:
            decided.positive = positive
        decided._adopt(model, result)
        return decided

    @python_errors
    def predict_set(self, X: Any) -> Any:
        """(n, K) booleans: which of `classes_` each row's set holds, after `decide(coverage=)`."""
        self._check_fitted()
        if self._model.policy.sets is None:
            raise UsageError("The model has no sets. Get some with decide(X, y, coverage=0.9).")
        return self._answer(X, answers.members, np.empty((0, len(self.classes_)), bool))

    @python_errors
    def evaluate(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        class_weight: str | Mapping[Any, float] | None = None,
        costs: Any = None,
        positive: Any = None,
        against: Classifier | Path | None = None,
        by: str | None = None,
        top: int | None = None,
        importance: bool = False,
        require: Sequence[str] | str = (),
    ) -> Result:
        """The figures of `streamclf evaluate`. Without y, the label is the fit's own.

        `against` is another fitted estimator, or a model's folder, to compare on the same rows.
        A failed `require`, such as "accuracy >= 0.9", raises a `GateError` with the `result`.
        """
        asked = EvaluateOptions(
            None, None, class_weight, costs, positive, by, require, top=top, importance=importance
        )
        result = self._evaluate(X, y, sample_weight, replace(asked, against=self._rival(against)))
        issue_warnings(result.warnings)
        return enforce(displayed(result))

    @python_errors
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy, for any input that `evaluate` takes. An abstention is an error."""
        result = self._evaluate(X, y, sample_weight, EvaluateOptions(ranks=False))
        issue_warnings(unknown_class_warnings(self._model.classes, result))
        return float(result.accuracy)

    @python_errors
    def to_onnx(self, path: Path, *, check: Any = None) -> Result:
        """Write one ONNX graph from raw columns to decisions, as `streamclf export` does.

        `check` is rows on which ONNX Runtime must agree with this estimator, or nothing is written.
        """
        self._check_fitted()
        rows = None if check is None else self._checked_input(check).data
        result = export(self._model, os.fspath(path), rows, self._execution())
        issue_warnings(result.warnings)
        return result

    def _html_repr(self) -> str:
        """scikit-learn's box of parameters, and under it what the fit found."""
        from sklearn.utils import estimator_html_repr

        box = str(estimator_html_repr(self))
        if not self.__sklearn_is_fitted__():
            return box
        return box + model_page(describe(self._model), self._model, whole=False)

    def _rival(self, against: Any) -> FittedModel | None:
        if isinstance(against, Classifier):
            against._check_fitted()
            return against._model
        if against is not None and not isinstance(against, str | os.PathLike):
            kind = type(against).__name__
            raise UsageError(f"--against is a streamclf estimator or a model's folder, not {kind}.")
        return None if against is None else load_model(os.fspath(against), self.memory_limit)

    def _evaluate(self, X: Any, y: Any, sample_weight: Any, asked: EvaluateOptions) -> Result:
        given = self._checked_input(X, y, sample_weight)
        asked = replace(asked, label=self._label(given), weight=given.weight)
        return evaluate(self._model, given.data, asked, self._execution())

    def _answer(self, X: Any, of_rows: answers.Answer, empty: Array) -> Any:
        """Apply `of_rows` to the scored rows. A single plain row is scored without a job."""
        is_unplanned = self.scheduler is None and self.workers is None and not self.verbose
        if is_unplanned and (row := only_row(X)) is not None:
            one = RowScorer.of(self._model, self.memory_limit)
            found = one.score_plain(row)
            if found and not found[1]:  # Rows with warnings take the full path, which reports them.
                return np.concatenate([empty, of_rows(one.scorer, found[0])])
        data, log = self._checked_input(X).data, JobLog("predict")
        answer = answers.answer(self._model, data, of_rows, empty, self._execution(), log)
        issue_warnings(log.warnings)
        return answer

    def _score_record(self, record: Mapping[str, Any]) -> tuple[Scorer, ScoredBatch[Any]]:
        self._check_fitted()
        one = RowScorer.of(self._model, self.memory_limit)
        scored, messages = one.score_record(record)
        issue_warnings(messages)
        return one.scorer, scored

    def _outcomes(self) -> Array:
        """Each class's value, and last None if the rule may abstain."""
        abstains = self._model.policy.abstains
        return np.append(self.classes_.astype(object), [None]) if abstains else self.classes_

    def _probabilistic(self) -> bool:
        """Whether a fit under these parameters will have probabilities."""
        return getattr(self, "loss", None) != "square" and getattr(self, "embedding", None) is None
