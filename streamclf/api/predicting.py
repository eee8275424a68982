"""The estimators' methods that apply a fitted model to rows."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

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
from streamclf.jobs.gates import enforce
from streamclf.jobs.predict.columns import OutputColumns
from streamclf.jobs.predict.job import predict
from streamclf.options import check_switch, flag
from streamclf.report.pages import displayed
from streamclf.results import JobLog, Result
from streamclf.scoring import answers
from streamclf.scoring.answers import transform
from streamclf.scoring.one_row import RowScorer
from streamclf.scoring.scorer import ScoredBatch, Scorer


def _has_probabilities(estimator: PredictingEstimator) -> bool:
    model = getattr(estimator, "_model", None)
    if model is None and estimator._probabilistic():
        return True
    if model is not None and (model.predictor.has_probabilities or model.policy.calibrated):
        return True
    raise AttributeError("These scores are not probabilities: use decide(X, y, calibrate=True).")


class PredictingEstimator(Estimator):
    """An estimator that can also predict, transform and write predictions."""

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
        """The probabilities of one such row."""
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

    def _answer(self, X: Any, of_rows: answers.Answer, empty: Array) -> Any:
        """Apply `of_rows` to the scored rows. A single plain row is scored without a job."""
        is_unplanned = self.scheduler is None and self.workers is None and not self.verbose
        if is_unplanned and (row := only_row(X)) is not None:
            one = RowScorer.of(self._model, self.memory_limit)
            found = one.score_plain(row)
            if found and not found[1]:  # If there are warnings, the full job words them.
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
