"""Lets several models learn from one survey, one φ and one set of moments, as `compare` does."""

from functools import partial

from streamclf.errors import DataError, LimitError
from streamclf.features.steps.sparse_vectors import SparseVector
from streamclf.fitted.settings import FitSettings
from streamclf.learning.services import Workspace
from streamclf.learning.start import Start
from streamclf.learning.training import TrainingPasses
from streamclf.models.table import predictor_class
from streamclf.rows.scan import Scan


class SharedPasses(TrainingPasses):
    """Takes the moments once, split as finely as any model needs them, if memory allows."""

    by_class = by_fold = False
    solved_by_scatter = ()  # no pass is known to be the last, since other models follow

    def plan_scatter(
        self, *, by_class: bool = False, by_fold: bool = False, optional: bool = False
    ) -> None:
        plan = partial(super().plan_scatter, optional=optional)
        try:
            plan(by_class=by_class | self.by_class, by_fold=by_fold | self.by_fold)
        except LimitError:
            plan(by_class=by_class, by_fold=by_fold)


class SharedStart(Start):
    """A start from rows that are surveyed already."""

    def __init__(self, passes: SharedPasses) -> None:
        self.passes = passes

    def survey(self, scan: Scan, settings: FitSettings, workspace: Workspace) -> TrainingPasses:
        """Refuse a model that cannot read the sparse columns of the shared φ."""
        use = predictor_class(settings.model).sparse_use
        for step in self.passes.surveyed.counts.layout.sparse:
            unfit = isinstance(step, SparseVector) and (
                use == "hashed" or (use == "counts" and len(step.gain))
            )
            if unfit or not use:
                raise DataError(
                    f"It cannot take the sparse column {step.column!r} as the other models do. Fit "
                    "it on its own."
                )
        self.passes.job.release()
        return self.passes
