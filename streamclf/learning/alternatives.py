"""Which models would fit in the memory that another was refused for."""

from copy import copy
from dataclasses import replace
from typing import NoReturn

from streamclf.errors import StreamclfError
from streamclf.fitted.settings import FitSettings
from streamclf.learning.survey import SurveyedRows
from streamclf.learning.training import TrainingPasses
from streamclf.models.parts import MemoryStore
from streamclf.models.table import options_class, predictor_class
from streamclf.models.training import Training
from streamclf.results import JobLog
from streamclf.runtime.progress import Progress

# These ask for all their memory before their first pass. The last needs the least of any model.
_PLANNED_AHEAD = ("least-squares", "lda", "logistic", "naive-bayes")


class _PassBeganError(Exception):
    pass


class _Halting(Progress):
    def stage(self, title: str, total: int, unit: str) -> NoReturn:
        raise _PassBeganError


def models_that_fit(rows: SurveyedRows, settings: FitSettings) -> list[str]:
    """Found by starting each fit, so that no second account of its memory is kept."""
    runtime = copy(rows.scan.runtime)
    runtime.progress = _Halting()
    rows, fitting = replace(rows, scan=replace(rows.scan, runtime=runtime)), []
    for name in _PLANNED_AHEAD:
        kind = predictor_class(name)
        if name == settings.model or (settings.random_features and not kind.takes_random_features):
            continue
        # What a fit by passes needs depends on the slots that occur, which only a pass tells.
        if rows.counts.layout.slots and kind.sparse_use != "counts":
            continue
        try:
            passes = TrainingPasses(rows, settings.row_options, MemoryStore(), JobLog("fit"))
            kind.fit(Training(passes.facts, passes, passes.job), options_class(name)())
        except _PassBeganError:
            fitting.append(name)
        except StreamclfError:
            continue
    return fitting
