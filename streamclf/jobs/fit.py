"""The fit: survey the rows, hand them to a model, and keep what it learns."""

from streamclf.errors import LimitError
from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.fitted.storing import restore
from streamclf.learning.alternatives import models_that_fit
from streamclf.learning.kept_summaries.passes import (
    BY_PASSES,
    TOO_MANY_VALUES,
    PartitionPasses,
    with_summaries,
)
from streamclf.learning.kept_summaries.summaries import PartitionSummaries
from streamclf.learning.learn import column_warnings, conclude, learn
from streamclf.learning.resources import fit_plan
from streamclf.learning.services import PlanError
from streamclf.learning.survey import SurveyedRows, survey_rows
from streamclf.learning.training import TrainingPasses
from streamclf.models.parts import PartStore
from streamclf.outputs.model_folder import ModelDestination
from streamclf.results import JobLog, Result
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions, start


def fit(
    data: Selection,
    settings: FitSettings,
    execution: RunOptions,
    destination: ModelDestination,
    provisional: bool = False,
) -> tuple[FittedModel, Result]:
    """A `provisional` fit is the first of many updates, and may not have met every class."""
    log, settings = JobLog("fit"), settings.checked()
    log.warn_all(settings.warnings())
    with start(execution, data.source) as runtime:
        scan = Scan.open(data, runtime)
        log.table_versions = scan.catalog.table_versions
        job, plan = scan.job("fit", settings.to_json()), fit_plan(runtime, settings)
        with destination.open(job, scan.inputs, plan=plan) as output:
            if output and output.finished is not None:
                model = restore(output.finished)
                return model, log.reused(model.result)
            rows = survey_rows(scan, settings, log, provisional=provisional)
            store = destination.store(output)
            partitions = _summaries(rows, store, log) if settings.keep_summaries else None
            given = rows, settings.row_options, store, log, None
            passes = PartitionPasses(*given, partitions) if partitions else TrainingPasses(*given)
            try:
                model = learn(rows, passes, settings)
            except PlanError as refusal:
                others = " or ".join(models_that_fit(rows, settings))
                hint = f" Within this limit, --model {others} would fit." if others else ""
                raise LimitError(f"{refusal}{hint}") from None
            model = with_summaries(model, partitions.kept, log) if partitions else model
            log.warn_all([*scan.fault_warnings(), *column_warnings(rows, passes, settings)])
            return conclude(model, log, output)


def _summaries(rows: SurveyedRows, store: PartStore, log: JobLog) -> PartitionSummaries | None:
    """Surveyed anew, since it took all the rows to tell which columns are features."""
    if any(step.surveyor(0) for step in rows.counts.layout.sparse):
        log.warn(BY_PASSES)
        return None
    partitions = PartitionSummaries(rows.scan, rows.target, rows.counts.layout, {}, store)
    if partitions.survey() is None:
        log.warn(TOO_MANY_VALUES)
        return None
    return partitions
