"""The update: take in the files that a model has not seen."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError, UsageError, listing
from streamclf.features import values
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import Classes
from streamclf.features.layout import Layout
from streamclf.features.steps.levels import Categorical
from streamclf.fitted.footprint import hold_model
from streamclf.fitted.formats.v3 import read_summary
from streamclf.fitted.model import FittedModel
from streamclf.fitted.storing import commit, restore
from streamclf.learning.kept_summaries.passes import PartitionPasses
from streamclf.learning.kept_summaries.summaries import PartitionSummaries
from streamclf.learning.learn import conclude, learn
from streamclf.learning.resources import fit_plan
from streamclf.learning.survey import RowCounts, Survey, SurveyedRows, take_survey
from streamclf.learning.training import TrainingPasses, WarmStart
from streamclf.learning.updates.binding import bind, with_spellings
from streamclf.learning.updates.new_rows import new_rows, with_fitted_rows
from streamclf.learning.updates.sync import rows_to_hold, synced
from streamclf.models.parts import PartStore
from streamclf.outputs.model_folder import ModelDestination, ModelOutput
from streamclf.results import JobLog, Result
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions, start
from streamclf.scoring.matching import reading
from streamclf.sources.files.catalog import FileCatalog
from streamclf.stores.locations import Location


def update(
    old: FittedModel,
    data: Selection,
    execution: RunOptions,
    destination: ModelDestination,
    provisional: bool = False,
    sync: bool = False,
    drop_rule: bool = False,
) -> tuple[FittedModel, Result]:
    """With `sync`, the model also forgets every row that is not among the data's."""
    log = JobLog("update")
    if old.predictor.updates is None and not sync:
        raise UsageError(
            f"A {old.settings.model} model cannot be updated, since "
            f"{old.predictor.why_no_update}. Fit it again on all the data, as --sync does."
        )
    if not drop_rule:
        _refuse_to_drop_rule(old, same_classes=True)
    # Other updates also work on the model's earlier rows, so few new ones do not make them small.
    is_summed = old.predictor.update_method == "summary"
    with start(execution, data.source if is_summed else None) as runtime:
        if sync:
            scan = Scan.open(rows_to_hold(old, data, log), runtime, old.as_fitted)
        else:
            scan = new_rows(old, data, runtime, log)
        log.table_versions = scan.catalog.table_versions
        options = [old.checksum, drop_rule]
        job = scan.job("sync" if sync else "update", options) if old.checksum else None
        plan = fit_plan(runtime, old.settings)
        with destination.open(job, scan.inputs, old.checksum, old.folder, plan) as output:
            if output and output.finished is not None:
                done = restore(output.finished)
                return done, log.reused(done.result)
            if sync:
                model: FittedModel | None = synced(old, scan, destination.store(output), log)
            else:
                model = _take_in(old, scan, destination.store(output), log, provisional)
            if model is None:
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


def _take_in(
    old: FittedModel, scan: Scan, store: PartStore, log: JobLog, provisional: bool
) -> FittedModel | None:
    """The model with the scan's rows too; None if there are none."""
    own, old = old.encoder, replace(old, encoder=reading(old.encoder, scan))
    settings, is_renamed = old.settings, own is not old.encoder
    if not scan.shards([], 1):
        return None
    hold_model(old, scan.runtime, updating=True)
    target = bind(old, scan, log)
    layout = with_spellings(old.encoder.layout, scan)
    old = replace(old, encoder=Encoder((*layout.steps, *old.encoder.steps[len(layout.steps) :])))
    partitions = None
    if old.partitions and isinstance(scan.catalog, FileCatalog):
        partitions = PartitionSummaries(scan, target, layout, {}, store)
    by_partition = partitions.survey() if partitions else None
    new = survey = by_partition or take_survey(scan, target, layout, settings.max_levels)
    if not new.files:
        return None
    refit = old.predictor.update_method == "refit"
    if refit:
        scan = with_fitted_rows(old, scan)
        survey = take_survey(scan, bind(old, scan, log), layout, settings.max_levels)
        log.warn(
            f"This {settings.model} model keeps no summary, "
            f"so all its {len(survey.files):,} files were read."
        )
    fixed = old.predictor.updates == "append" or bool(settings.random_features)
    closed = list(old.closed_levels)
    if refit and not fixed:
        layout = layout.learned(survey.of_steps, settings)[0]
    elif not fixed:
        layout, closed = _widened(old, survey, log)
    counts, class_map = _row_counts(old, survey, layout, refit, provisional)
    summaries = {k: read_summary(p) for k, p in old.summaries.items()}
    level_map = np.zeros(0, np.int64) if refit else old.encoder.layout.places_in(layout)
    earlier = WarmStart(old.predictor, old.encoder, fixed, summaries, class_map, level_map)
    rows = SurveyedRows(scan, target, survey, counts, old.result["left_out"])
    given = rows, settings.row_options, store, log, earlier
    partitions = partitions if by_partition else None
    passes = PartitionPasses(*given, partitions) if partitions else TrainingPasses(*given)
    model = learn(rows, passes, settings, None if refit else old)
    model = replace(model, partitions={**old.partitions, **(partitions.kept if partitions else {})})
    same_classes = len(model.classes) == len(old.classes)
    policy, void = old.policy.after_update(model.kappa, model.profile.class_totals, same_classes)
    log.warn_all([*scan.fault_warnings(), *([void] if void else [])])
    taken_in = {
        "dropped": dict(Counter(old.result["dropped"]) + new.dropped),
        "new_rows": new.rows,
        "forgotten_rows": 0,
        "new_files": len(new.files - {-1}),
        "files_read": len(survey.files - {-1}),
    }
    if is_renamed:  # the vector keeps its name, whatever stood for it
        model = replace(model, encoder=model.encoder.of_column(own.layout.columns[0]))
    model = model if model.files else replace(model, columns=old.columns)
    # `new_rows` has checked the rows of the files that were touched, and need not do so again.
    stamps = {file.path: file.stamp for file in scan.catalog.files}
    checked = [replace(e, stamp=stamps.get(e.path, e.stamp)) if e.sketch else e for e in old.files]
    files = model.files if refit else [*checked, *model.files]
    return replace(
        model, policy=policy, files=files, closed_levels=closed, result=model.result | taken_in
    )


def _widened(old: FittedModel, survey: Survey, log: JobLog) -> tuple[Layout, list[str]]:
    """The layout with the new rows' levels, and the columns that can take no more."""
    layout, most = old.encoder.layout, old.settings.max_levels
    steps, closed = list(layout.steps), list(old.closed_levels)
    for number, item in enumerate(layout.steps):
        if not isinstance(item, Categorical):
            continue
        wider = None if item.name in closed else item.widened(survey.of_steps[number], most)
        if wider is None:
            closed = list(dict.fromkeys([*closed, item.name]))
            log.warn(
                f"Column {item.name!r} is past --max-levels {most:,}, so its levels stay as they "
                "were, and a fresh fit might choose others."
            )
        steps[number] = wider or item
    return Layout(tuple(steps)), closed


def _row_counts(
    old: FittedModel, survey: Survey, layout: Layout, refit: bool, provisional: bool
) -> tuple[RowCounts, Array]:
    """The counts over old and new rows, and the new number of each old class."""
    found = survey.labels
    labels = _all_labels(old.classes, found.values)
    classes = Classes.of(labels, kind=old.classes.type)
    class_map, places = classes.encode(old.classes.values), classes.encode(found.values)
    rows, totals = np.zeros(len(classes), np.int64), np.zeros(len(classes))
    if not refit:
        rows[class_map], totals[class_map] = old.class_rows, old.profile.class_totals
    rows[places] += found.rows
    totals[places] += found.weights
    classes = Classes.of(classes.values, old.settings.positive, provisional, classes.type, rows)
    if old.settings.positive is None:
        classes = classes.keeping_positive(old.classes)
    return RowCounts(layout, classes, rows, totals, survey.rows), class_map


def _all_labels(old: Classes, found: pa.Array) -> pa.Array:
    """The old classes and the new, in the old type."""
    kind = old.values.type
    if not len(found):
        return old.values
    kinds = (values.is_string, values.is_bytes, values.is_moment, pa.types.is_boolean)
    try:
        if any(is_kind(kind) != is_kind(found.type) for is_kind in kinds):
            raise pa.ArrowInvalid("they are of another kind")
        fresh = found.filter(pa.array(old.encode(found) < 0)).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"The new labels, such as {listing(found[:3].to_pylist())}, are {found.type} and "
            f"do not fit the model's {kind} classes: {error}. Convert them, or fit a new model."
        ) from error
    return pa.concat_arrays([old.values, fresh])
