"""The same predictor under another decision rule."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streamclf.arrays import Json
from streamclf.decisions.least_cost import LeastCost
from streamclf.decisions.minimax import Offsets
from streamclf.decisions.neyman_pearson import Threshold
from streamclf.decisions.policy import Fitted, Policy
from streamclf.errors import DataError, UsageError, listing
from streamclf.jobs import decide_rules, seen
from streamclf.jobs.dataset import Dataset
from streamclf.jobs.decide_options import DEFAULT_CONFIDENCE, Decision
from streamclf.jobs.decide_passes import FITTED_ROWS, HeldOut
from streamclf.jobs.fit import Destination
from streamclf.jobs.model import Model
from streamclf.jobs.result import Notes, Result, plain
from streamclf.jobs.scan import Scan, digest
from streamclf.jobs.storing import commit, restore
from streamclf.jobs.target import Target
from streamclf.runtime.runtime import Execution, start
from streamclf.version import __version__


def decide(
    old: Model,
    data: Dataset | None,
    asked: Decision,
    execution: Execution,
    destination: Destination,
) -> tuple[Model, Result]:
    notes = Notes("decide")
    asked.check(has_data=data is not None)
    model = _with_positive(old, asked)
    model = replace(model, policy=_without_data(model, asked, notes))
    _warn_of_abstentions(model.policy, asked, notes)
    if data is None or not asked.reading:
        if data is not None:
            notes.warn("This rule needs no data, so none was read. Add --calibrate to use it.")
        return _store(old, model, None, asked, destination, notes)
    with start(execution) as runtime:
        return _store(
            old, model, Scan.open(data, runtime, old.text_columns), asked, destination, notes
        )


def _store(
    old: Model,
    model: Model,
    scan: Scan | None,
    asked: Decision,
    destination: Destination,
    notes: Notes,
) -> tuple[Model, Result]:
    # The table's contents name the job, where its path would not.
    tables = vars(model.policy.rule) if isinstance(model.policy.rule, LeastCost) else None
    options = [old.checksum, plain(vars(replace(asked, costs=None))), plain(tables)]
    job = scan.job("decide", options) if scan else digest([__version__, "decide", options])
    inputs = scan.inputs if scan else []
    with destination.open(job if old.checksum else None, inputs, replaces=old.checksum) as output:
        if output and output.finished is not None:
            model = restore(output.finished)
            return model, notes.reused(_facts(model))
        policy = _with_data(model, scan, asked, notes) if scan else model.policy
        policy = replace(policy, record=plain(policy.record | {"warnings": notes.warnings}))
        model = replace(model, policy=policy, checksum=None, folder=None)
        return commit(model, output) if output else model, notes.result(_facts(model))


def _facts(model: Model) -> Json:
    shared = {key: value for key, value in model.facts().items() if key in ("classes", "positive")}
    decision = model.policy.facts() | model.policy.record
    return {"model": model.settings.model, **shared, **decision, "reused": False}


def _with_positive(model: Model, asked: Decision) -> Model:
    classes = model.classes
    if len(classes) < 2:
        raise UsageError("The model has met only one class, so there is nothing to decide.")
    if asked.max_false_alarm is not None and len(classes) > 2:
        raise UsageError(
            f"--max-false-alarm needs two classes, and the model has {len(classes):,}: "
            f"{listing(classes.texts)}. Fit on a label such as \"kind == 'a'\", or use --minimax."
        )
    if asked.positive is None:
        return model
    positive = classes.index(asked.positive, "--positive")
    settings = replace(model.settings, positive=classes.texts[positive])
    return replace(model, classes=replace(classes, positive=positive), settings=settings)


def _without_data(model: Model, asked: Decision, notes: Notes) -> Policy:
    """What stays of the old policy, with the new rule if that needs no data."""
    old, predictor = model.policy, model.predictor
    rule, abstain_below = old.rule, old.abstain_below
    if asked.rules:
        rule, abstain_below = asked.least_cost(model.classes, notes), None
        if old.abstains and asked.abstain_below is None:
            notes.warn("The new rule replaces --abstain-below too. Give it again to keep it.")
    if asked.abstain_below is not None:
        abstain_below = float(asked.abstain_below) or None
    totals = model.profile.class_totals
    fitted = Fitted(model.classes.texts, model.kappa, totals, predictor.has_probabilities)
    record = {"rows": 0, "dropped": {}, "passes": 0}
    policy = Policy(fitted, old.calibration, rule, abstain_below, record)
    if policy.needs_probabilities and not (policy.calibrated or asked.calibrate):
        by_cost = asked.rules and isinstance(rule, LeastCost)
        _require_probabilities(model, asked.rules[0] if by_cost else "--abstain-below")
    return policy


def _warn_of_abstentions(policy: Policy, asked: Decision, notes: Notes) -> None:
    on_scores = isinstance(policy.rule, Offsets | Threshold)
    if policy.abstains and (on_scores or asked.minimax or asked.max_false_alarm is not None):
        notes.warn(
            "This rule's limit and error rates are those before any abstention. `evaluate` counts "
            "an abstention as an error, in false_alarm too, so it will report higher ones."
        )


def _require_probabilities(model: Model, flag: str) -> None:
    remedy = "Add --calibrate and labelled DATA"
    if not model.predictor.has_probabilities:
        raise UsageError(
            f"{flag} needs probabilities, and this {model.settings.model} model's scores are not. "
            f"{remedy}, or fit --model logistic."
        )
    if len(unweighted := np.flatnonzero(model.kappa == 0)):
        raise UsageError(
            f"{flag} must divide out the class weights, and the fit gave "
            f"{listing(model.classes.texts[k] for k in unweighted)} the weight 0. {remedy}."
        )


def _with_data(model: Model, scan: Scan, asked: Decision, notes: Notes) -> Policy:
    policy, alpha = model.policy, asked.max_false_alarm
    # Offsets belong to one calibration, so a new one needs new offsets.
    balances = asked.minimax or (asked.calibrate and isinstance(policy.rule, Offsets))
    rows = HeldOut(model, scan, _target(model, scan, asked, notes), alpha is not None, notes)
    _check_held_out(model, scan, rows, asked, notes)
    outcome: Json = {}
    if alpha is not None:
        confidence = float(asked.confidence or DEFAULT_CONFIDENCE)
        rule, outcome = decide_rules.fit_threshold(model, rows, float(alpha), confidence, notes)
        policy = replace(policy, rule=rule)
    if asked.calibrate or balances:
        decide_rules.require_every_class(model, rows, asked.reading[-1], notes)
    if asked.calibrate:
        policy = replace(policy, calibration=decide_rules.fit_calibration(model, rows))
    if balances:
        policy = replace(policy, rule=decide_rules.fit_offsets(policy, rows))
    counts = dict(zip(model.classes.texts, rows.first.sample.class_rows, strict=True))
    record = {"rows": rows.rows, "class_counts": counts, "dropped": dict(rows.first.dropped)}
    return replace(policy, record=outcome | record | {"passes": rows.passes})


def _target(model: Model, scan: Scan, asked: Decision, notes: Notes) -> Target:
    label = model.label(asked.label)
    if model.settings.weight is not None and asked.weight is None:
        remedy = "" if asked.max_false_alarm else " Give --weight to weight them here too."
        notes.warn(f"The fit weighted its rows, but here each counts once.{remedy}")
    return Target.bind(scan, label, asked.weight)


def _check_held_out(model: Model, scan: Scan, rows: HeldOut, asked: Decision, notes: Notes) -> None:
    if changed := seen.recognise(model.files, scan.catalog, model.columns)[1]:
        notes.warn(
            f"{listing(changed, 3)} changed after the fit, so the fitted rows cannot be told from "
            "the others. Make sure that none is among those used here."
        )
    fitted = rows.first.fitted_rows or rows.rows * rows.are_the_training_rows()
    if fitted and asked.max_false_alarm is not None:
        raise DataError(f"These {fitted:,} rows are the very ones of the fit. {FITTED_ROWS}")
    if fitted:
        notes.warn(
            f"{fitted:,} of the {rows.rows:,} rows were in the fit, where the model looks better "
            f"than it is. {asked.reading[0]} is truer on other rows."
        )
