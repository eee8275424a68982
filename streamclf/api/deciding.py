"""The estimators' side of `decide`."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from streamclf.api.base import Estimator
from streamclf.errors import UsageError
from streamclf.jobs.decide.job import decide
from streamclf.jobs.decide.options import DecideOptions
from streamclf.outputs.model_folder import ModelDestination


class DecideMixin(Estimator):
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
        confidence: float | None = None,
        positive: Any = None,
        calibrate: bool = False,
        abstain_below: float | None = None,
        sample_weight: Any = None,
    ) -> Self:
        """A new estimator with the same predictor under another rule, as `streamclf decide`.

        Its `result_` reports the rule. X and y are rows that were not in the fit, and only
        `minimax`, `max_false_alarm` and `calibrate` need them.

        Parameters
        ----------
        costs : a table file, {true: {predicted: cost}}, or a (K, K) array, true class by row.
        priors : "uniform", or each class's share; it may join `costs`.
        error_weights : "balanced", or Cₖ by class, to minimise Σ Cₖ·P[wrong | class k].
        minimax : make the worst class's error rate least.
        max_false_alarm, confidence, positive : Neyman-Pearson; `confidence` is 0.95 by default.
        calibrate : fit probabilities to the scores.
        abstain_below : predict None where the likeliest class is less likely than this.
        """
        check_is_fitted(self)
        asked = DecideOptions(
            costs=costs,
            priors=priors,
            error_weights=error_weights,
            minimax=minimax,
            max_false_alarm=max_false_alarm,
            confidence=confidence,
            calibrate=calibrate,
            abstain_below=abstain_below,
            positive=positive,
        )
        data = None
        if X is not None:
            given = self._given(X, y, sample_weight)
            data, asked = given.data, replace(asked, label=self._label(given), weight=given.weight)
        elif y is not None or sample_weight is not None:
            raise UsageError("y and sample_weight apply only to X, and none is given.")
        model, result = decide(self._model, data, asked, self._execution(), ModelDestination())
        decided = copy.copy(self)
        if positive is not None:
            decided.positive = positive
        decided._adopt(model, result)
        return decided
