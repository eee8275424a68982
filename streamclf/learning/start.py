"""`Start`, the first and last steps of `learn`, with its subclasses for `fit` and `compare`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from streamclf.errors import DataError, LimitError, StreamclfError, listing
from streamclf.features.steps.sparse_vectors import SparseVector
from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.learning.auto.columns import choose_uses, tag_columns, unused_advice
from streamclf.learning.fitting import suggesting_memory_limit
from streamclf.learning.kept_summaries.summaries import (
    NONE_KEPT_WARNING,
    TOO_MANY_VALUES,
    PartitionPasses,
    PartitionSummaries,
)
from streamclf.learning.leaks import leak_warnings
from streamclf.learning.passes import RowParts
from streamclf.learning.services import PlanError, Workspace
from streamclf.learning.survey import SurveyedRows, survey_rows
from streamclf.learning.training import TrainingPasses
from streamclf.models.table import options_class, predictor_class
from streamclf.models.training import Training
from streamclf.rows.scan import Scan

# These models request all their memory in `plan`, so `plan` alone shows if the limit is enough.
_FULLY_PLANNED = ("least-squares", "lda", "logistic", "naive-bayes")


class Start(ABC):
    """The parts of learning that differ between a first fit, an update and a comparison."""

    @abstractmethod
    def survey(self, scan: Scan, settings: FitSettings, workspace: Workspace) -> TrainingPasses:
        """Find the classes and levels, and return the object that makes the further passes."""

    def explaining_refusals(
        self, passes: TrainingPasses, settings: FitSettings
    ) -> AbstractContextManager[None]:
        """A context that may add advice to an error about too little memory."""
        return nullcontext()

    def finish(self, model: FittedModel, passes: TrainingPasses) -> FittedModel:
        """Complete the new model, and add the job's last warnings."""
        return model


@dataclass(frozen=True)
class FreshStart(Start):
    """A fit that builds on no earlier model."""

    provisional: bool = False  # true if later updates may bring classes not yet seen

    def survey(self, scan: Scan, settings: FitSettings, workspace: Workspace) -> TrainingPasses:
        rows = survey_rows(scan, settings, workspace.log, provisional=self.provisional)
        if settings.keep_summaries and (partitions := _survey_partitions(rows, workspace)):
            rows = rows.after_passes(1)
            return PartitionPasses(rows, settings.row_options, workspace, None, partitions)
        with suggesting_memory_limit(rows, settings):
            return TrainingPasses(rows, settings.row_options, workspace)

    @contextmanager
    def explaining_refusals(self, passes: TrainingPasses, settings: FitSettings) -> Iterator[None]:
        try:
            yield
        except PlanError as refusal:
            others = " or ".join(_models_that_fit(passes.surveyed, settings))
            hint = f" Within this limit, --model {others} would fit." if others else ""
            raise LimitError(f"{refusal}{hint}") from None

    def finish(self, model: FittedModel, passes: TrainingPasses) -> FittedModel:
        settings, log = model.settings, passes.workspace.log
        weighted = settings.class_weight if isinstance(settings.class_weight, dict) else ()
        named = [name for name in (*weighted, settings.positive) if name is not None]
        if awaited := [name for name in named if model.classes.find(name) is None]:
            log.warn(f"The options name class {listing(awaited)}, of which no row has come yet.")
        if isinstance(passes, PartitionPasses):
            model = passes.with_summaries(model)
        log.warnings[:0] = leak_warnings(passes)  # first, as a leak makes scores misleading
        log.warn_all([*passes.surveyed.scan.fault_warnings(), *column_advice(passes, settings)])
        return model


def column_advice(passes: TrainingPasses, settings: FitSettings) -> Iterator[str]:
    """Warn of columns that the model makes poor use of, unless `--model auto` chose their uses."""
    yield from _uneven_bands(passes)
    if passes.sample and not settings.choices:
        rows, table = passes.surveyed, passes.sample.table
        layout = rows.counts.layout
        floats = {field.name for field in table.schema if pa.types.is_floating(field.type)}
        own = layout.only(step for step in layout.steps if floats.isdisjoint(step.columns))
        uses = choose_uses(own, table, None, rows.counts.rows, settings)
        yield from unused_advice(layout, uses, tag_columns(rows.scan, rows.left_out))


def _uneven_bands(passes: TrainingPasses) -> Iterator[str]:
    """Warn if, in over 1% of a Zarr grid's cells, a vector column has some entries but not all."""
    start = 0
    for step in passes.encoder().layout.numeric if passes.surveyed.scan.cubes else ():
        profile = passes.profile()
        observed = profile.observed[start : (start := start + (step.length or 1))]
        if (share := (observed.max() - observed.min()) / profile.total) > 0.01:
            yield (
                f"At least {share:.0%} of the cells lack only some entries of {step.column!r}, and "
                "the model may class such cells by their gaps. To leave them out, add "
                f"`nulls({step.column}) == 0` to --where, here and in predict."
            )


def _survey_partitions(rows: SurveyedRows, workspace: Workspace) -> PartitionSummaries | None:
    """For `--keep-summaries`, survey each partition, now that the feature columns are chosen."""
    layout = rows.counts.layout
    if any(step.surveyor(0) for step in layout.sparse):
        workspace.log.warn(NONE_KEPT_WARNING)
        return None
    partitions = PartitionSummaries(rows.scan, rows.target, layout, {}, workspace.store)
    if partitions.survey() is None:
        workspace.log.warn(TOO_MANY_VALUES)
        return None
    return partitions


def _models_that_fit(rows: SurveyedRows, settings: FitSettings) -> Iterator[str]:
    """The other models whose plans stay within the memory limit."""
    for name in _FULLY_PLANNED:
        kind = predictor_class(name)
        if name == settings.model or (settings.random_features and not kind.takes_random_features):
            continue
        # An iterative fit's memory depends on which slots occur, and only a pass can find that.
        if rows.counts.layout.slots and kind.sparse_use != "counts":
            continue
        try:
            passes = TrainingPasses(rows, settings.row_options, Workspace())
            training = Training(passes.facts, passes, passes.job, RowParts(passes))
            kind.plan(training, options_class(name)())
        except StreamclfError:
            continue
        yield name


class SharedPasses(TrainingPasses):
    """Passes that sum moments once for several models, by class and fold if memory allows."""

    by_class = by_fold = False  # whether any of the models needs its moments split that way
    solved_by_scatter = ()  # no model's pass may be marked as the job's last, as others follow

    def plan_scatter(
        self, *, by_class: bool = False, by_fold: bool = False, optional: bool = False
    ) -> None:
        plan = partial(super().plan_scatter, optional=optional)
        try:
            plan(by_class=by_class | self.by_class, by_fold=by_fold | self.by_fold)
        except LimitError:
            plan(by_class=by_class, by_fold=by_fold)


class SharedStart(Start):
    """The start of a fit that reuses the survey and moments shared by `compare`."""

    def __init__(self, passes: SharedPasses) -> None:
        self.passes = passes

    def survey(self, scan: Scan, settings: FitSettings, workspace: Workspace) -> TrainingPasses:
        """Return the shared passes, or raise if the model cannot read their sparse columns."""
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
