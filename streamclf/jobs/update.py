"""The update: take in the files that a model has not seen."""

from streamclf.errors import UsageError
from streamclf.fitted.model import FittedModel
from streamclf.fitted.storing import commit, conclude, restore
from streamclf.learning.learn import learn
from streamclf.learning.services import Workspace, fit_plan
from streamclf.learning.updates.adding import AddRows, NothingNewError
from streamclf.learning.updates.new_rows import new_rows
from streamclf.learning.updates.sync import SyncRows, with_sync_filter
from streamclf.outputs.model_folder import ModelDestination, ModelOutput
from streamclf.results import JobLog, Result
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions, start
from streamclf.stores.locations import Location


def update(
    old: FittedModel,
    data: Selection,
    execution: RunOptions,
    destination: ModelDestination,
    provisional: bool = False,
    sync: bool = False,
    drop_rule: bool = False,
    allow_repeats: bool = False,
) -> tuple[FittedModel, Result]:
    """With `sync`, the model also forgets every row that is not among the data's."""
    log = JobLog("update")
    if sync and allow_repeats:
        raise UsageError("--sync takes exactly the given rows, so leave --allow-repeats out.")
    if not drop_rule:
        _refuse_to_drop_rule(old, same_classes=True)
    # Other updates also work on the model's earlier rows, so few new ones do not make them small.
    is_summed = old.predictor.update_method == "summary"
    with start(execution, data.source if is_summed else None) as runtime:
        if sync:
            scan = Scan.open(with_sync_filter(old, data, log), runtime, old.as_fitted)
        else:
            scan = new_rows(old, data, runtime, log, allow_repeats)
        log.table_versions = scan.catalog.table_versions
        log.label_counts = scan.catalog.label_counts
        options = [old.checksum, drop_rule]
        job = scan.job("sync" if sync else "update", options) if old.checksum else None
        plan = fit_plan(runtime, old.settings)
        builds_on = {"replaces": old.checksum, "read_from": old.folder}
        with destination.open(job, scan.inputs, plan=plan, **builds_on) as output:
            if output and output.finished is not None:
                done = restore(output.finished)
                return done, log.reused(done.result)
            origin = SyncRows(old, scan) if sync else AddRows(old, scan, provisional)
            try:
                model = learn(scan, old.settings, Workspace(destination.store(output), log), origin)
            except NothingNewError:
                if scan.where and (unseen := scan.segments[0].first_rows):
                    log.warn(
                        f"Nothing was taken in: no row of the {len(unseen):,} new files passes the "
                        f"filter ({scan.where}). Give --where to choose another."
                    )
                return _unchanged(old, output, destination.url or "", log)
            if not drop_rule and model.classes.texts != old.classes.texts:
                _refuse_to_drop_rule(old, same_classes=False)
            return conclude(model, log, output)


def _refuse_to_drop_rule(old: FittedModel, same_classes: bool) -> None:
    if old.policy.after_update(old.kappa, old.profile.class_totals, same_classes)[1]:
        why = "was set on the scores" if same_classes else "is for the classes"
        raise UsageError(
            f"The model's decision rule {why} that an update changes, and would no longer hold. "
            "Give --drop-rule (in Python, update(..., drop_rule=True)), and then run `decide` "
            "again."
        )


def _unchanged(
    old: FittedModel, output: ModelOutput | None, url: str, log: JobLog
) -> tuple[FittedModel, Result]:
    nothing = {"passes": 0, "new_rows": 0, "new_files": 0, "files_read": 0, "reused": False}
    nothing["forgotten_rows"] = 0
    if output and str(Location.parse(url)) != old.folder:
        old = commit(old, output)
    return old, log.result(old.result | nothing)
