"""Fits a predictor on surveyed rows, or finds a memory limit within which it would fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace

import numpy as np

from streamclf.errors import BudgetError, DataError, TransientError
from streamclf.fitted.settings import FitSettings
from streamclf.learning.passes import RowParts
from streamclf.learning.services import Workspace
from streamclf.learning.survey import SurveyedRows
from streamclf.learning.training import TrainingPasses, WarmStart
from streamclf.models.contract import Predictor
from streamclf.models.table import predictor_class
from streamclf.models.training import Training
from streamclf.outputs.stored_parts import tidying


def fit_predictor(passes: TrainingPasses, settings: FitSettings) -> Predictor:
    """Fit the predictor. The model asks for moments first, so φ's scaling can share their pass."""
    kind, options = predictor_class(settings.model), settings.model_options
    training = Training(passes.facts, passes, passes.job, RowParts(passes))
    try:
        kind.plan(training, options)
        passes.finish_encoder()
        return kind.fit(training, options)
    except np.linalg.LinAlgError as error:
        raise DataError(
            f"The fit's arithmetic overflowed float64 ({error}). Scale the weights or columns down."
        ) from error
    except (KeyboardInterrupt, TransientError):
        with tidying():
            passes.job.checkpoint.flush()
        raise


@contextmanager
def suggesting_memory_limit(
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
    """Run the model's memory checks under `limit` bytes, without fitting it."""
    runtime = copy(rows.scan.runtime)
    runtime.budget = replace(runtime.budget, limit=limit)
    rows = replace(rows, scan=replace(rows.scan, runtime=runtime))
    passes = TrainingPasses(rows, settings.row_options, Workspace(), earlier)
    training = Training(passes.facts, passes, passes.job, RowParts(passes))
    kind = predictor_class(settings.model)
    kind.plan(training, settings.model_options)
    passes.reserve_planned_moments()
    kind.plan(training, settings.model_options)  # plan again, with the moments' memory reserved
