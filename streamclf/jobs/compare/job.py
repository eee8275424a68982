"""Several models fitted on the same rows, and ranked on the rest."""

import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from streamclf.arrays import Json
from streamclf.errors import DataError, LimitError, UsageError, listing
from streamclf.expressions.expression import Expression, parse
from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.fitted.storing import conclude, restore
from streamclf.jobs.compare.judging import count_sides, judge
from streamclf.jobs.compare.options import RANK_KEYS, CompareOptions
from streamclf.learning.leaks import leak_warnings
from streamclf.learning.learn import learn
from streamclf.learning.services import Workspace, memory_plan
from streamclf.learning.start import SharedPasses, SharedStart, column_advice
from streamclf.learning.survey import SurveyedRows, survey_rows
from streamclf.models.parts import MemoryStore, PartStore
from streamclf.models.table import AUTO, options_class, predictor_class
from streamclf.options import flag
from streamclf.outputs import guards
from streamclf.outputs.model_folder import ModelDestination, ModelOutput, work_store
from streamclf.results import JobLog, Result
from streamclf.rows.options import DEFAULT_FOLDS
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.rows.target import HeldOutFold, HeldOutRows, Split, Target
from streamclf.runtime.runtime import RunOptions, start
from streamclf.stores import file_operations

# Moments give φ for nothing, and rows kept in memory would crowd k-NN's partitions out.
_FIRST = ("least-squares", "lda", "qda", "naive-bayes", "knn")
# What users of other libraries give as a metric.
_MEASURES = {*RANK_KEYS, "accuracy", "balanced_accuracy", "f1", "precision", "recall"}
_MEASURES |= {"ap", "logloss", "pr_auc", "roc_auc"}

Candidates = Mapping[str, FitSettings]


def compare(
    data: Selection,
    shared: FitSettings,
    names: Sequence[str],
    execution: RunOptions,
    destination: ModelDestination,
    asked: CompareOptions,
) -> Result:
    """Each of the `shared.options` goes to the models that have it."""
    log, candidates = JobLog("compare"), _candidates(shared, names)
    uses_folds = any(each.model_options.uses_folds for each in candidates.values())
    if asked.holdout is not None and (shared.folds or shared.group) and not uses_folds:
        raise UsageError(
            "--holdout chooses the held-out rows, so --folds and --group apply only where a model "
            "holds rows out itself, as with --l2 auto. Leave them out."
        )
    log.warn_all(warning for each in candidates.values() for warning in each.warnings())
    # All share one φ, which must be scaled if any of them needs that.
    scaled = min(
        candidates.values(),
        key=lambda each: (
            predictor_class(each.model).scale_free,
            each.sparse_use != "weights",
            each.sparse_use != "hashed",
        ),
    )
    shared = replace(scaled, folds=shared.folds, group=shared.group)
    options = [shared.folds, shared.group, [c.to_json() for c in candidates.values()], vars(asked)]
    with start(execution, data.source) as runtime:
        scan = Scan.open(data, runtime, label=shared.label)
        log.table_versions = scan.catalog.table_versions
        log.label_counts = scan.catalog.label_counts
        job, plan = scan.job("compare", options), memory_plan(runtime, *candidates.values())
        with destination.open(job, scan.inputs, plan=plan) as output:
            if output and output.finished is not None:
                return log.reused(restore(output.finished).result["comparison"])
            with _scratch(scan, execution, destination.work_dir, "knn" in candidates) as store:
                values = _contest(scan, shared, candidates, asked, store, log)
            if output:
                output.is_complete = not values["failed"]
                values = _save(scan, shared, candidates[values["best"]], output, values, log)
    return log.result(values)


def _candidates(shared: FitSettings, names: Sequence[str]) -> Candidates:
    if not names or len(set(names)) < len(names):
        raise UsageError("--models names each model once, as in least-squares,logistic,knn.")
    if AUTO in names:
        raise UsageError(
            "--models cannot name auto, which is itself a comparison. Use `streamclf fit`."
        )
    known = {name: options_class(name).flags() for name in names}
    if str(metric := shared.options.get("metric")).lower().replace("-", "_") in _MEASURES:
        raise UsageError(
            f"--metric is k-NN's distance, and {metric!r} is none. To choose what picks the best "
            f"model, give --rank-by one of {listing(RANK_KEYS)}."
        )
    for option in shared.options:
        if not any(option in options for options in known.values()):
            raise UsageError(f"{flag(option)} applies to none of --models. Leave it out.")
    candidates = {}
    for name in names:
        options = {key: value for key, value in shared.options.items() if key in known[name]}
        own = replace(shared, model=name, options=options)
        if shared.id_column and not own.id_column:
            own = replace(own, exclude=(*own.exclude, shared.id_column))
        candidates[name] = own.without_unused_folds().checked()
    return candidates


@contextmanager
def _scratch(
    scan: Scan, execution: RunOptions, work_dir: str | None, needed: bool
) -> Iterator[PartStore]:
    """A place for the candidates' large parts, which goes when they have been judged."""
    if not needed:
        if work_dir is not None:
            raise UsageError("--work-dir applies only with knn among --models. Leave it out.")
        yield MemoryStore()
        return
    if work_dir is None and scan.runtime.distributed and execution.scheduler != "processes":
        raise UsageError("On a cluster, knn needs --work-dir: a folder that all workers can reach.")
    folder = guards.resolve(work_dir or tempfile.gettempdir()) / f".streamclf-{uuid.uuid4().hex}"
    try:
        yield work_store(str(folder))
    finally:
        file_operations.remove_tree(folder)


def _contest(
    scan: Scan,
    shared: FitSettings,
    candidates: Candidates,
    asked: CompareOptions,
    store: PartStore,
    log: JobLog,
) -> Json:
    split: Split = HeldOutFold(shared.folds or DEFAULT_FOLDS, 0, held_out=False)
    if asked.holdout is not None:
        split = _holdout(scan, shared, parse(asked.holdout))
    rows = survey_rows(scan, shared, log, split)
    if RANK_KEYS[asked.rank_by] < 0 and len(rows.counts.classes) > 2:
        raise UsageError(
            f"--rank-by {asked.rank_by} needs two classes, and the label has "
            f"{len(rows.counts.classes):,}. Rank by log_loss or balanced_error."
        )
    models, failed, passes = _fit_all(rows, shared, candidates, store, log)
    values = judge(rows, {name: models[name] for name in candidates if name in models}, asked, log)
    log.warn_all(scan.fault_warnings())
    passes += values["passes"] + (asked.holdout is not None)
    return values | {"failed": failed, "passes": passes, "reused": False}


def _holdout(scan: Scan, shared: FitSettings, condition: Expression) -> HeldOutRows:
    """Both sides are counted first, so that a slip costs no fit."""
    scan.check(condition, "--holdout")
    target = Target.bind(scan, shared.label, shared.weight)
    columns = [*target.columns, *condition.columns]
    work = partial(count_sides, target, condition)
    left, selected = scan.reduce(work, scan.shards(columns, len(columns)), "Splitting").arrays[0]
    if bool(left) != bool(selected):
        which, lacking = ("none", "judge on") if left else ("all", "fit on")
        raise DataError(
            f"--holdout {condition.text!r} selects {which} of the {left + selected:,.0f} usable "
            f"rows, so there are none to {lacking}. Make it select some of them."
        )
    return HeldOutRows(condition, held_out=False)


def _fit_all(
    rows: SurveyedRows, shared: FitSettings, candidates: Candidates, store: PartStore, log: JobLog
) -> tuple[dict[str, FittedModel], dict[str, str], int]:
    """The models, why any other could not be fitted, and the passes made."""
    passes = SharedPasses(rows, shared.row_options, Workspace(store, log))
    passes.by_class = "qda" in candidates
    passes.by_fold = candidates.get("least-squares", shared).options.get("l2") == "auto"
    passes.by_fold &= "least-squares" in candidates
    models: dict[str, FittedModel] = {}
    faults: dict[str, DataError | LimitError] = {}
    for name in sorted(candidates, key=lambda n: _FIRST.index(n) if n in _FIRST else len(_FIRST)):
        passes.job.warn = partial(_warn_of, log, name)
        try:
            models[name] = learn(rows.scan, candidates[name], passes.workspace, SharedStart(passes))
        except (DataError, LimitError) as fault:
            faults[name] = fault
            log.warn(f"{name} could not be fitted, and is not ranked: {fault}")
    passes.job.release()
    if not models:
        raise next(iter(faults.values()))
    log.warn_all([*leak_warnings(passes), *column_advice(passes, shared)])
    return models, {name: str(fault) for name, fault in faults.items()}, passes.count


def _warn_of(log: JobLog, name: str, message: str) -> None:
    log.warn(f"{name}: {message}")


def _save(
    scan: Scan,
    shared: FitSettings,
    best: FitSettings,
    output: ModelOutput,
    values: Json,
    log: JobLog,
) -> Json:
    """Fit the winner again on all the rows. It keeps the comparison, for a run that finds it."""
    own_log = JobLog("fit")
    own_log.table_versions, own_log.label_counts = log.table_versions, log.label_counts
    settings = replace(best, folds=shared.folds, group=shared.group)
    rows = survey_rows(scan, settings, own_log)
    passes = SharedPasses(rows, settings.row_options, Workspace(output.store, own_log))
    model = learn(scan, best, passes.workspace, SharedStart(passes))
    for message in own_log.warnings:
        if message not in log.warnings:
            _warn_of(log, best.model, message)
    values = values | {"passes": values["passes"] + passes.count}
    model = model.with_result(model.result | {"comparison": dict(log.result(values))})
    conclude(model, own_log, output)
    return values
