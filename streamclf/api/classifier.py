"""The class that each model's estimator extends: it adds `evaluate` to the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamclf.api.base import pass_on
from streamclf.api.deciding import DecideMixin
from streamclf.api.wording import python_errors
from streamclf.jobs.evaluate.advice import unknown_class_warnings
from streamclf.jobs.evaluate.job import EvaluateOptions, evaluate
from streamclf.jobs.gates import enforce
from streamclf.jobs.show import describe
from streamclf.report.pages import displayed, model_page
from streamclf.results import Result


class Classifier(DecideMixin):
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
        by: str | None = None,
        top: int | None = None,
        importance: bool = False,
        require: Sequence[str] | str = (),
    ) -> Result:
        """The figures of `streamclf evaluate`. Without y, the label is the fit's own.

        A failed `require`, such as "accuracy >= 0.9", raises a `GateError` with the `result`.
        """
        asked = EvaluateOptions(
            None, None, class_weight, costs, positive, by, require, top=top, importance=importance
        )
        result = self._evaluate(X, y, sample_weight, asked)
        pass_on(result.warnings)
        return enforce(displayed(result))

    @python_errors
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy, for any input that `evaluate` takes. An abstention is an error."""
        result = self._evaluate(X, y, sample_weight, EvaluateOptions(ranks=False))
        pass_on(unknown_class_warnings(self._model, result))
        return float(result.accuracy)

    def _html_repr(self) -> str:
        """scikit-learn's box of parameters, and under it what the fit found."""
        from sklearn.utils import estimator_html_repr

        box = str(estimator_html_repr(self))
        if not self.__sklearn_is_fitted__():
            return box
        return box + model_page(describe(self._model), self._model, whole=False)

    def _evaluate(self, X: Any, y: Any, sample_weight: Any, asked: EvaluateOptions) -> Result:
        given = self._given(X, y, sample_weight)
        asked = replace(asked, label=self._label(given), weight=given.weight)
        return evaluate(self._model, given.data, asked, self._execution())
