"""`compare` from Python."""

import os
from typing import Any

from streamclf.api.inputs import Names, Path, as_names, interpret, run_options
from streamclf.api.wording import issue_warnings, python_errors
from streamclf.errors import UsageError, suggestion
from streamclf.expressions.names import names
from streamclf.fitted.settings import FitSettings
from streamclf.jobs.compare import job
from streamclf.jobs.compare.options import CompareOptions
from streamclf.models.table import AUTO, MODELS, options_class
from streamclf.options import check_switch
from streamclf.outputs.model_folder import ModelDestination
from streamclf.report.pages import displayed
from streamclf.results import Result
from streamclf.rows.options import RowOptions


@python_errors
def compare(
    data: Any,
    label: Any,
    models: Names,
    *,
    holdout: str | None = None,
    rank_by: str = "error",
    sample_weight: Any = None,
    output: Path | None = None,
    overwrite: bool = False,
    work_dir: Path | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    verbose: bool = False,
    **options: Any,
) -> Result:
    """Rank models on held-out rows, as `streamclf compare` does.

    Parameters
    ----------
    data, label, sample_weight : as X, y and `sample_weight` of an estimator's `fit`.
    models : names, such as ["logistic", "tree"].
    holdout : a condition that selects the rows to judge on; by default a random fold.
    rank_by : "error", "balanced_error", "log_loss", "auc" or "average_precision".
    output : where to save the best model, fitted on all the rows. `load` opens it.
    options : any estimator's parameters. A model's own go to the models that have them.
    """
    check_switch("--overwrite", overwrite)
    if label is None:
        raise UsageError("label is None. Give a column's name, a condition or an array.")
    if overwrite and output is None:
        raise UsageError("overwrite is for the saved model. Give output too, or leave it out.")
    if sample_weight is None:
        sample_weight = options.pop("weight", None)  # as the command line has it
    given = interpret(data, label, sample_weight)
    asked = CompareOptions(holdout=holdout, rank_by=rank_by)
    shared = _checked(options) | {"label": given.label, "weight": given.weight}
    url, folder = (None if path is None else os.fspath(path) for path in (output, work_dir))
    settings, kinds = FitSettings.of(AUTO, shared), as_names(models)
    execution = run_options(scheduler, workers, memory_limit, verbose)
    destination = ModelDestination(url, overwrite, folder)
    result = job.compare(given.data, settings, kinds, execution, destination, asked)
    issue_warnings(result.warnings)
    return displayed(result)


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    declared = RowOptions.flags()
    for model in MODELS:
        declared |= options_class(model).flags()
    for name in ("random_features", "bandwidth", "keep_summaries", "weight"):
        declared.pop(name, None)
    if unknown := options.keys() - declared.keys():
        name = min(unknown)
        raise UsageError(f"compare has no option {name!r}. {suggestion(name, declared)}")
    return {
        name: as_names(value) if declared[name].parse is names else value
        for name, value in options.items()
        if value is not None
    }
