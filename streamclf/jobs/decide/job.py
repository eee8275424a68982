"""Runs `decide`: gives a model another decision rule, and stores the result as a new model."""

from dataclasses import replace

import numpy as np

from streamclf.arrays import Json
from streamclf.decisions.least_cost import LeastCost
from streamclf.decisions.minimax import MinimaxOffsets
from streamclf.decisions.policy import FittedClasses, Policy
from streamclf.decisions.thresholds import MarginThreshold, ProbabilityThreshold
from streamclf.errors import DataError, UsageError, listing
from streamclf.fitted import provenance
from streamclf.fitted.model import FittedModel
from streamclf.fitted.storing import commit, restore
from streamclf.jobs.decide import guarantees, rules
from streamclf.jobs.decide.options import DecideOptions
from streamclf.jobs.decide.passes import FITTED_ROWS, HeldOutScores
from streamclf.jobs.decide.rules import measure
from streamclf.learning.services import memory_plan
from streamclf.outputs.model_folder import ModelDestination
from streamclf.results import JobLog, Result, plain
from streamclf.rows.scan import Scan, digest
from streamclf.rows.selection import Selection
from streamclf.rows.target import LABEL_COLUMN, Target
from streamclf.runtime.runtime import RunOptions
from streamclf.scoring.scorer import start_scoring
from streamclf.version import build


def decide(
    old: FittedModel,
    data: Selection | None,
    asked: DecideOptions,
    execution: RunOptions,
    destination: ModelDestination,
) -> tuple[FittedModel, Result]:
    log = JobLog("decide")
    asked.check(has_data=data is not None)
    model = _with_positive(old, asked)
    model = replace(model, policy=_without_data(model, asked, log))
    _warn_of_abstentions(model.policy, asked, log)
    if data is None or not (asked.needing_data or asked.thresholds):
        if data is not None:
            log.warn("This rule needs no data, so none was read. Add --calibrate to use it.")
        return _store(old, model, None, asked, destination, log)
    with start_scoring(model, data, execution) as runtime:
        return _store(old, model, Scan.open(data, runtime, old.as_fitted), asked, destination, log)


def _store(
    old: FittedModel,
    model: FittedModel,
    scan: Scan | None,
    asked: DecideOptions,
    destination: ModelDestination,
    log: JobLog,
) -> tuple[FittedModel, Result]:
    """Finish the rule on the scan, if there is one, and store the model. Reuse a finished job."""
    # The job's id depends on what the cost table holds, and not on its path.
    tables = vars(model.policy.rule) if isinstance(model.policy.rule, LeastCost) else None
    options = [old.checksum, plain(vars(replace(asked, costs=None))), plain(tables)]
    job = scan.job("decide", options) if scan else digest([build(), "decide", options])
    inputs = scan.inputs if scan else []
    log.table_versions = scan.catalog.table_versions if scan else {}
    log.label_counts = scan.catalog.label_counts if scan else {}
    plan = memory_plan(scan.runtime) if scan else None  # it sizes the sample of scores
    builds_on = {"replaces": old.checksum, "read_from": old.folder}
    with destination.open(old.checksum and job, inputs, plan=plan, **builds_on) as output:
        if output and output.finished is not None:
            model = restore(output.finished)
            return model, log.reused(_facts(model))
        policy = _with_data(model, scan, asked, log) if scan else model.policy
        log.warn_all(scan.fault_warnings() if scan else ())
        policy = replace(policy, record=plain(policy.record | {"warnings": log.warnings}))
        model = replace(model, policy=policy, checksum=None, folder=None)
        return commit(model, output) if output else model, log.result(_facts(model))


def _facts(model: FittedModel) -> Json:
    shared = {key: value for key, value in model.facts().items() if key in ("classes", "positive")}
    decision = model.policy.facts(model.predictor.link) | model.policy.record
    return {"model": model.settings.model, **shared, **decision, "reused": False}


def _with_positive(model: FittedModel, asked: DecideOptions) -> FittedModel:
    classes = model.classes
    if len(classes) < 2:
        raise UsageError("The model has met only one class, so there is nothing to decide.")
    if asked.thresholds and len(classes) > 2:
        raise UsageError(
            f"{asked.thresholds[0]} needs two classes, and the model has {len(classes):,}: "
            f"{listing(classes.texts)}. Fit on a label such as \"kind == 'a'\", or use --minimax."
        )
    if asked.positive is None:
        return model
    positive = classes.index(asked.positive, "--positive")
    settings = replace(model.settings, positive=classes.texts[positive])
    return replace(model, classes=replace(classes, positive=positive), settings=settings)


def _without_data(model: FittedModel, asked: DecideOptions, log: JobLog) -> Policy:
    """Return what stays of the old policy, with the new rule if that needs no data."""
    old, predictor = model.policy, model.predictor
    rule, abstain_below = old.rule, old.abstain_below
    if asked.rules:
        rule, abstain_below = rules.least_cost(asked, model.classes, log), None
        if asked.threshold is not None and model.classes.positive is not None:
            rule = ProbabilityThreshold(float(asked.threshold), model.classes.positive)
        if old.abstains and asked.abstain_below is None:
            log.warn("The new rule replaces --abstain-below too. Give it again to keep it.")
    if asked.abstain_below is not None:
        abstain_below = float(asked.abstain_below) or None
    totals = model.profile.class_totals
    fitted = FittedClasses(model.classes.texts, model.kappa, totals, predictor.has_probabilities)
    record = {"rows": 0, "dropped": {}, "passes": 0}
    policy = Policy(fitted, old.calibration, rule, abstain_below, record, old.sets)
    if policy.calibrated or asked.calibrate:
        return policy
    if asked.threshold is not None:
        _require_probabilities(model, "--threshold", unweighted=False)
    if policy.needs_probabilities:
        by_cost = asked.rules and isinstance(rule, LeastCost)
        _require_probabilities(model, asked.rules[0] if by_cost else "--abstain-below")
    return policy


def _warn_of_abstentions(policy: Policy, asked: DecideOptions, log: JobLog) -> None:
    on_scores = isinstance(policy.rule, MinimaxOffsets | MarginThreshold)
    if policy.abstains and (on_scores or set(asked.rules) & set(asked.needing_data)):
        log.warn(
            "This rule's limit and error rates are those before any abstention. `evaluate` counts "
            "an abstention as an error, in false_alarm too, so it will report higher ones."
        )


def _require_probabilities(model: FittedModel, flag: str, unweighted: bool = True) -> None:
    remedy = "Add --calibrate and labelled DATA"
    if not model.predictor.has_probabilities:
        raise UsageError(
            f"{flag} needs probabilities, and this {model.settings.model} model's scores are not. "
            f"{remedy}, or fit --model logistic."
        )
    if unweighted and len(ignored := np.flatnonzero(model.kappa == 0)):
        raise UsageError(
            f"{flag} must divide out the class weights, and the fit gave "
            f"{listing(model.classes.texts[k] for k in ignored)} the weight 0. {remedy}."
        )


def _with_data(model: FittedModel, scan: Scan, asked: DecideOptions, log: JobLog) -> Policy:
    """Return the policy with the parts that are fitted on held-out rows, and its figures there."""
    policy, classes = model.policy, model.classes
    # Offsets belong to one calibration, so a new one needs new offsets.
    balances = asked.minimax or (asked.calibrate and isinstance(policy.rule, MinimaxOffsets))
    target, summarisers = _target(model, scan, asked, log), guarantees.summarisers(model, asked)
    rows = HeldOutScores(model, scan, target, asked, summarisers, log)
    _check_held_out(model, scan, rows, asked, log)
    figures: Json = {}
    if set(asked.rules) & set(asked.guarantees):
        rule, figures = guarantees.fit_threshold(model, rows, asked)
        policy = replace(policy, rule=rule)
    if asked.coverage is not None:
        policy = replace(policy, sets=guarantees.fit_sets(model, rows, asked, log))
    if asked.calibrate or balances:
        rules.require_every_class(model, rows, asked.needing_data[-1], log)
    if asked.calibrate:
        policy = replace(policy, calibration=rules.fit_calibration(model, rows))
    if balances:
        policy = replace(policy, rule=rules.fit_offsets(policy, rows))
    alerts = len(classes) == 2 and bool(asked.rules) and not figures
    figures |= measure(model, policy, rows, alerts, asked.coverage is not None)
    if asked.thresholds and 0 in (figures["recall"], figures["alert_share"]):
        log.warn(
            f"No row of class {classes.texts[classes.positive or 0]!r} scores above the threshold, "
            "so all are missed. Loosen the rule, or use a model whose scores are better or tie "
            "less (a larger --k)."
        )
    if asked.min_recall is not None and figures["alert_share"] == 1:
        log.warn(
            "Only flagging every row keeps this recall. Ask for less, or use a model whose scores "
            "are better or tie less (a larger --k)."
        )
    counts = dict(zip(classes.texts, rows.first.sample.class_rows, strict=True))
    record = {"rows": rows.rows, "class_counts": counts, "dropped": dict(rows.first.dropped)}
    if rows.labelled < rows.rows:
        record["unlabelled_rows"] = rows.rows - rows.labelled
    return replace(policy, record=figures | record | {"passes": rows.passes})


def _target(model: FittedModel, scan: Scan, asked: DecideOptions, log: JobLog) -> Target | None:
    """Bind the label. Return None if the rule needs no labels and the data has none."""
    if model.settings.weight is not None and asked.weight is None:
        remedy = "" if asked.guarantees else " Give --weight to weight them here too."
        log.warn(f"The fit weighted its rows, but here each counts once.{remedy}")
    if asked.needs_labels or asked.label is not None or asked.weight is not None:
        return Target.bind(scan, model.label(asked.label), asked.weight)
    if model.settings.label == LABEL_COLUMN:
        return None
    try:
        return Target.bind(scan, model.label(None))
    except DataError:
        return None


def _check_held_out(
    model: FittedModel, scan: Scan, rows: HeldOutScores, asked: DecideOptions, log: JobLog
) -> None:
    """Warn if the data holds training rows, or refuse it if a guarantee is asked for."""
    paths = provenance.recognise(model.files, scan.catalog, model.columns)[1]
    in_tables = {file.path for file in scan.catalog.files if file.table}  # their bytes never change
    # For a guarantee, the rows of such files have been checked by their values.
    if not asked.guarantees and (changed := [path for path in paths if path not in in_tables]):
        log.warn(
            f"{listing(changed, 3)} changed after the fit, so the fitted rows cannot be told from "
            "the others. Make sure that none is among those used here."
        )
    fitted = rows.fitted_rows or (rows.rows if rows.are_the_training_rows() else 0)
    if fitted and asked.guarantees:
        raise DataError(f"These {fitted:,} rows are the very ones of the fit. {FITTED_ROWS}")
    if fitted:
        log.warn(
            f"{fitted:,} of the {rows.rows:,} rows were in the fit, where the model looks better "
            f"than it is. {[*asked.needing_data, *asked.rules][0]} is truer on other rows."
        )
