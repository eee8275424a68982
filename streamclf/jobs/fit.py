"""`fit`: open the data, learn a model from it, and store the model."""

from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.fitted.storing import conclude, restore
from streamclf.learning.learn import learn
from streamclf.learning.services import Workspace, fit_plan
from streamclf.learning.start import FreshStart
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
        scan = Scan.open(data, runtime, label=settings.label)
        log.table_versions = scan.catalog.table_versions
        log.label_counts = scan.catalog.label_counts
        job, plan = scan.job("fit", settings.to_json()), fit_plan(runtime, settings)
        with destination.open(job, scan.inputs, plan=plan) as output:
            if output and output.finished is not None:
                model = restore(output.finished)
                return model, log.reused(model.result)
            workspace = Workspace(destination.store(output), log)
            return conclude(learn(scan, settings, workspace, FreshStart(provisional)), log, output)
