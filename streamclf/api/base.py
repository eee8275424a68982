"""The parameters that all estimators share, and the methods that fit, update and save them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from streamclf.api.inputs import (
    EstimatorInput,
    Names,
    Path,
    as_names,
    interpret,
    run_options,
)
from streamclf.api.wording import issue_warnings, python_errors
from streamclf.arrays import Array, Json
from streamclf.errors import DataError, UsageError
from streamclf.expressions.names import names
from streamclf.features.options import as_strings
from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.fitted.storing import save_model
from streamclf.jobs.fit import fit
from streamclf.jobs.update import update
from streamclf.models.parts import MemoryPart, Part
from streamclf.models.table import AUTO, options_class, predictor_class
from streamclf.options import Flag, check_switch
from streamclf.outputs.model_folder import ModelDestination
from streamclf.report.pages import displayed
from streamclf.results import Result
from streamclf.rows.options import RowOptions
from streamclf.rows.target import ARRAY_COLUMNS, NULL_LABEL
from streamclf.runtime.runtime import RunOptions
from streamclf.scoring.matching import only_vector
from streamclf.sources.memory import MATRIX_COLUMN


def _merges_rows(estimator: Estimator) -> bool:
    name = estimator._name
    return name != AUTO and predictor_class(name).updates in ("summary", "append")


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Parameters are the options of `streamclf fit`, and are only stored until `fit`.

    X is a `Dataset` or path, a Dask array or data frame, a NumPy array, a SciPy sparse matrix,
    an Arrow table, or a pandas or Polars frame. y is an array, a column's name, or a condition.
    Predictions are NumPy for data in memory, and a lazy Dask array otherwise.
    """

    features: Names | None = None
    exclude: Names | None = None
    categorical: Names | None = None
    max_levels: int = 1000
    time_parts: Names = ("weekday", "hour")
    derive: Names | Mapping[str, str] | None = None
    bins: int | None = None
    cross: Names | None = None
    hash: Names | None = None
    text: Names | None = None
    hash_bits: int | None = None
    standardize: bool = True
    class_weight: str | Mapping[Any, float] | None = None
    positive: Any = None
    seed: int = 0
    scheduler: str | None = None
    workers: int | None = None
    memory_limit: int | str | None = None
    verbose: bool = False

    _name: ClassVar[str]  # the model's key in `models.table.MODELS`

    @python_errors
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` is an array or a column's name. `result_` then holds the fit's report."""
        return self._fit(X, y, sample_weight, provisional=False)

    @available_if(_merges_rows)
    @python_errors
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take in more rows. `classes` need not be given; if it is, y may hold no others."""
        if not self.__sklearn_is_fitted__():
            return self._fit(X, y, sample_weight, provisional=True, allowed=classes)
        return self._update(self._checked_input(X, y, sample_weight), classes)

    @python_errors
    def update(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        sync: bool = False,
        drop_rule: bool = False,
        allow_repeats: bool = False,
    ) -> Self:
        """Take in the files that the model has not seen, in place, as `streamclf update` does.

        With `sync`, also forget every row that is not in X. A model whose rule was set on data
        needs `drop_rule`, and then `decide` again. `allow_repeats` takes in new files whose rows
        look like those that the model has.
        """
        check_switch("--sync", sync)
        check_switch("--drop-rule", drop_rule)
        check_switch("--allow-repeats", allow_repeats)
        given = self._checked_input(X, y, sample_weight)
        return self._update(given, None, bool(sync), bool(drop_rule), bool(allow_repeats))

    @python_errors
    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """Write the model's folder, which `load` and the command line open."""
        self._check_fitted()
        check_switch("--overwrite", overwrite)
        # Saving over the folder that the model came from must not undo another job's update.
        origin = getattr(self, "_origin", None) if overwrite and not self._model.checksum else None
        stored = save_model(self._model, os.fspath(path), overwrite, *(origin or ()))
        self._origin = stored.checksum, stored.folder
        self._model: FittedModel = replace(self._model, checksum=stored.checksum)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The name of each entry of x = φ(row), which `coef_` is indexed by."""
        self._check_fitted()
        encoder = self._model.encoder
        return np.array([*encoder.names, *encoder.layout.slot_names()], object)

    def _fit(self, X: Any, y: Any, weights: Any, provisional: bool, allowed: Any = None) -> Self:
        if y is None:
            raise UsageError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        given = interpret(X, y, weights)
        settings = self._settings(given)
        model, result = fit(
            given.data, settings, self._execution(), self._destination(), provisional
        )
        model = _within_classes(model, allowed)
        self._forget()
        self._adopt(model, result)
        if given.width is not None:
            self.n_features_in_ = given.width
        if given.names is not None:
            self.feature_names_in_ = np.array(given.names, object)
        return self

    def _update(
        self, given: EstimatorInput, allowed: Any, sync: bool = False, *switches: bool
    ) -> Self:
        fitted, data = self._model.settings, given.data
        if self._fit_parameters() != self._fitted_with:
            raise UsageError("Parameters have changed since the fit, and only `fit` applies them.")
        for new, old in ((given.label, fitted.label), (given.weight, fitted.weight)):
            if new not in (None, old, *ARRAY_COLUMNS) and old not in ARRAY_COLUMNS:
                raise UsageError(f"The model was fitted with {old!r}, not {new!r}. Fit it afresh.")
        named = {fitted.label, fitted.weight, given.label, given.weight}
        rereads = self._model.predictor.update_method == "refit" and not sync
        if rereads and named & set(ARRAY_COLUMNS):
            raise DataError(
                "An update of this model reads all its rows again, so it needs files that hold y "
                "and sample_weight as columns. Fit it again on all the rows."
            )
        weight = given.weight or (None if fitted.weight in ARRAY_COLUMNS else fitted.weight)
        this_time = replace(fitted, label=self._label(given), weight=weight)
        start = replace(self._model, settings=this_time)
        model, result = update(
            start, data, self._execution(), self._destination(), True, sync, *switches
        )
        self._adopt(_within_classes(replace(model, settings=fitted), allowed), result)
        return self

    def _fit_parameters(self) -> str:
        return repr({name: getattr(self, name) for name in self._flags()})

    def _flags(self) -> dict[str, Flag]:
        """The declaration of each parameter that the fit depends on."""
        declared = RowOptions.flags() | options_class(self._name).flags()
        return {name: declared[name] for name in self._get_param_names() if name in declared}

    def _adopt(self, model: FittedModel, result: Result | None = None) -> None:
        """Take this as the fitted model, and set the attributes that end in an underscore."""
        self._model, self._fitted_with = model, self._fit_parameters()
        if model.folder:
            self._origin = model.checksum, model.folder
        if (vector := only_vector(model.encoder)) and vector.column == MATRIX_COLUMN:
            self.n_features_in_ = int(vector.length or 0)
        self.result_ = displayed(Result("fit", model.result) if result is None else result)
        self.classes_ = model.classes.values.to_numpy(zero_copy_only=False).copy()
        if (form := model.predictor.linear_form()) is not None:
            self.coef_, self.intercept_ = form[0].T.copy(), form[1].copy()
        for name, value in model.predictor.facts().items():
            setattr(self, f"{name}_", value)
        if result is not None:
            unlabelled = result.dropped.get(NULL_LABEL)
            dropped = [f"{unlabelled:,} rows have no label and were dropped."] if unlabelled else []
            issue_warnings([*result.warnings, *dropped])

    def _forget(self) -> None:
        for name in [n for n in vars(self) if n.endswith("_") or n in ("_model", "_origin")]:
            delattr(self, name)

    def _settings(self, given: EstimatorInput) -> FitSettings:
        options: Json = {"label": given.label or "", "weight": given.weight}
        for name, declared in self._flags().items():
            value, default = getattr(self, name), getattr(type(self), name)
            is_default = type(value) is type(default) and value == default
            if not (is_default or (value is None and declared.none_is_default)):
                value = as_names(value) if declared.parse is names else value
                options[name] = as_strings(value) if declared.parse is as_strings else value
        return FitSettings.of(self._name, options)

    def _checked_input(self, X: Any, y: Any = None, sample_weight: Any = None) -> EstimatorInput:
        """Interpret X, y and weights, and check that X's shape suits the fitted model."""
        self._check_fitted()
        given = interpret(X, y, sample_weight)
        vector = only_vector(self._model.encoder)
        if given.width is not None and given.names is None:
            if vector is None:
                raise DataError("The model binds columns by name, and X has none. Give a frame.")
            if given.width != vector.length:
                raise DataError(
                    f"X has {given.width} features, but {type(self).__name__} is expecting "
                    f"{vector.length} features as input."
                )
        return given

    def _label(self, given: EstimatorInput) -> str:
        return self._model.label(given.label, "So y must be given here too.")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check is too slow for one row.
            check_is_fitted(self)

    def _execution(self) -> RunOptions:
        return run_options(self.scheduler, self.workers, self.memory_limit, self.verbose)

    def _destination(self) -> ModelDestination:
        return ModelDestination()

    def __getstate__(self) -> dict[str, Any]:
        """Load the model's arrays, so that a pickle or a deep copy outlives their folder."""
        state = dict(super().__getstate__())
        if model := state.get("_model"):
            predictor, (values, parts) = model.predictor, model.predictor.state()
            if any(part.identity for part in parts.values()):
                predictor = predictor.restore(values, _loaded(parts))
            state["_model"] = replace(
                model,
                predictor=predictor,
                summaries=_loaded(model.summaries),
                partitions=_loaded(model.partitions),
                folder=None,
            )
        return state

    def __copy__(self) -> Self:
        """A shallow copy shares the handles to those arrays."""
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _loaded(parts: Mapping[str, Part]) -> dict[str, Part]:
    return {name: MemoryPart(part.load()) for name, part in parts.items()}


def _within_classes(model: FittedModel, allowed: Any) -> FittedModel:
    """Return the model, unless it has a class that `partial_fit`'s `classes` does not list."""
    if allowed is not None:
        known = {model.classes.find(value) for value in np.asarray(allowed).tolist()}
        if others := [text for k, text in enumerate(model.classes.texts) if k not in known]:
            raise DataError(f"y holds {others}, which `classes` does not. Leave `classes` out.")
    return model
