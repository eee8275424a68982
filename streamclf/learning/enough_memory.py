"""Finds a memory limit within which a model's whole plan fits, by planning it again."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace

from streamclf.errors import BudgetError
from streamclf.fitted.settings import FitSettings
from streamclf.learning.parts import RowParts
from streamclf.learning.services import Workspace
from streamclf.learning.survey import SurveyedRows
from streamclf.learning.training import TrainingPasses, WarmStart
from streamclf.models.table import predictor_class
from streamclf.models.training import Training


@contextmanager
def naming_enough(
    rows: SurveyedRows, settings: FitSettings, earlier: WarmStart | None = None
) -> Iterator[None]:
    """Make a `BudgetError` suggest a memory limit that is enough for the whole fit.

    The first error knows only the needs of one step, so the fit is planned again under each
    suggested limit until no step fails.
    """
    try:
        yield
    except BudgetError as first:
        refusal = first
        while True:
            try:
                _plan(rows, settings, earlier, refusal.enough)
            except BudgetError as further:
                refusal = further
            else:
                cause, remedy, enough, *_ = refusal.args
                raise type(first)(cause, remedy, enough, first.limit, first.threads) from None


def _plan(rows: SurveyedRows, settings: FitSettings, earlier: WarmStart | None, limit: int) -> None:
    runtime = copy(rows.scan.runtime)
    runtime.budget = replace(runtime.budget, limit=limit)
    rows = replace(rows, scan=replace(rows.scan, runtime=runtime))
    passes = TrainingPasses(rows, settings.row_options, Workspace(), earlier)
    training = Training(passes.facts, passes, passes.job, RowParts(passes))
    kind = predictor_class(settings.model)
    kind.plan(training, settings.model_options)
    passes.reserve_planned_moments()
    kind.plan(training, settings.model_options)  # again, now that the moments take up memory
