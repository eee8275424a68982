"""Tells `evaluate MODEL DATA` from `evaluate SCORES LABELS`, and runs the one that is meant."""

from collections.abc import Sequence
from dataclasses import replace

from streamclf.cli.running import LabelledRowFlags, RunFlags
from streamclf.errors import DataError, UsageError
from streamclf.expressions.names import names
from streamclf.fitted.model import FittedModel
from streamclf.fitted.storing import load_model
from streamclf.jobs.evaluate.job import EvaluateOptions, evaluate
from streamclf.outputs.manifest import MANIFEST_NAME
from streamclf.results import Result
from streamclf.rows.selection import Selection
from streamclf.stores.file_operations import describe
from streamclf.stores.locations import Location


def evaluate_either(
    first: str,
    rest: Sequence[str],
    against: str | None,
    rows: LabelledRowFlags,
    asked: EvaluateOptions,
    run: RunFlags,
) -> tuple[Result, FittedModel | None]:
    """Return the result, and the model if `first` is one."""
    if (not rest or (rows.on and not rows.labels)) and not _is_model(first):
        from streamclf.jobs.evaluate.stored import evaluate_stored

        of_a_model = {"against": against, "top": asked.top, "importance": asked.importance or None}
        for flag, given in of_a_model.items():
            if given is not None:
                raise UsageError(f"--{flag} needs a model and DATA. Give those, or leave it out.")
        if not rest:
            return evaluate_stored(rows.select([first]), asked, run.options()), None
        scores = replace(rows, on=None).select([first])
        joined = scores.with_labels(Selection.of_paths(rest), names(rows.on))
        return evaluate_stored(joined, asked, run.options()), None
    try:
        model = load_model(first, run.memory_limit)
    except DataError as error:
        if asked.label is None or _is_model(first):
            raise
        raise DataError(f"{error} Stored predictions need LABELS and --on KEY.") from error
    other = None if against is None else load_model(against, run.memory_limit)
    return evaluate(model, rows.select(rest), replace(asked, against=other), run.options()), model


def _is_model(url: str) -> bool:
    return describe(Location.parse(url) / MANIFEST_NAME) is not None
