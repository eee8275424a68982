"""`evaluate` of stored predictions, from Python."""

from collections.abc import Mapping
from typing import Any

from streamclf.api.inputs import Names, interpret, run_options
from streamclf.api.wording import issue_warnings, python_errors
from streamclf.jobs.evaluate.job import EvaluateOptions
from streamclf.jobs.evaluate.stored import evaluate_stored
from streamclf.jobs.gates import enforce
from streamclf.report.pages import displayed
from streamclf.results import Result


@python_errors
def evaluate(
    predictions: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    class_weight: str | Mapping[Any, float] | None = None,
    costs: Any = None,
    positive: Any = None,
    by: str | None = None,
    require: Names = (),
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    verbose: bool = False,
) -> Result:
    """Judge stored predictions with no model, as `streamclf evaluate SCORES LABELS` does.

    `predictions` is a path, a frame or `read(path, labels=..., on=...)`, with the column
    `prediction` and perhaps `proba_<class>`. The rest is as for an estimator's `evaluate`.
    """
    given = interpret(predictions, y, sample_weight)
    asked = EvaluateOptions(given.label, given.weight, class_weight, costs, positive, by, require)
    execution = run_options(scheduler, workers, memory_limit, verbose)
    result = evaluate_stored(given.data, asked, execution)
    issue_warnings(result.warnings)
    return enforce(displayed(result))
