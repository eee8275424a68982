"""The steps of the daily job. Each takes the day, can run again, and returns a JSON result.

A day builds only on earlier days and data, so a backfill cannot see the future or undo a later day.
"""

import functools
from collections.abc import Callable
from datetime import date, timedelta

from . import scoring
from .commands import GATE_FAILED, UNUSABLE, USAGE, Result, StepError, log, streamclf
from .days import ONE_DAY, Days, span
from .models import Models
from .settings import Settings, without
from .verdicts import label_doubt, reasons_to_hold, skill

Step = Callable[[Settings, date], Result]
STEPS: dict[str, Step] = {}
# Each of these needs the one before. The other steps run whatever became of them.
TRAINING = ("train", "limit", "gate", "publish")
_KEEP_SUMMARIES = ("least-squares", "lda", "qda", "naive-bayes")
_CHECKED_DAYS = timedelta(60)


def _step(*recorded: str) -> Callable[[Step], Step]:
    """Add a step to STEPS. The day's history gets its error, or these keys of its result."""

    def add(run: Step) -> Step:
        @functools.wraps(run)
        def step(settings: Settings, day: date) -> Result:
            models, name = Models(settings.models), run.__name__
            models.set_record(day, name, {"error": "It has not finished."})
            try:
                result = run(settings, day)
            except StepError as error:
                models.set_record(day, name, {"error": str(error)})
                raise
            for warning in result.get("warnings", ()):
                log.warning("%s %s: %s", day, name, warning)
            models.set_record(day, name, {key: result[key] for key in recorded if key in result})
            return result

        STEPS[run.__name__] = step
        return step

    return add


@_step("model", "positive", "fit", "last_day", "days_left_out", "held_back")
def train(settings: Settings, day: date) -> Result:
    """Bring the newest earlier model up to the days before the held-out two; at first, fit one.

    Naming all the days catches up on missed ones and late files. Days with doubtful labels are
    left out until they are mended.
    """
    models, data = Models(settings.models), Days(settings, settings.data)
    last = _held_out(settings, day)[0] - ONE_DAY
    first = last - timedelta(settings.window_days - 1) if settings.window_days else date.min
    models.remove(f"days/{day}/approval.json")
    left_out = [each for each in _check_labels(settings, day, first) if first <= each <= last]
    notes: Result = {"fit": list(settings.fit), "last_day": str(last)}
    notes["days_left_out"] = list(map(str, left_out))
    if len(left_out) == settings.window_days:
        models.remove(f"days/{day}/trained")
        return {"held_back": "The labels of every day in the window are in doubt."}
    where, fit = without(settings.fit, "--where")
    rows = data.between(first, last, where, left_out)
    output = [*settings.label_options, "-o", models.url(f"days/{day}/trained"), "--overwrite"]
    syncs = bool(settings.window_days or settings.keep_days or settings.labels or data.is_table)

    earlier = models.newest_trained(day - ONE_DAY)
    before = models.record(earlier, "train") if earlier else {}
    # Choices that were made on data which gave no good model are not worth keeping.
    was_refused = earlier and models.record(earlier, "gate").get("held_back")
    # After a run that failed, the options of the model that it left in place are unknown.
    is_stale = "error" in before or before.get("fit", notes["fit"]) != notes["fit"]
    if not earlier or is_stale or (was_refused and not models.in_use(day)):
        if syncs and not settings.labels and without(fit, "--model")[0] in _KEEP_SUMMARIES:
            fit.append("--keep-summaries")
        return streamclf(settings, "fit", *rows, *fit, *output) | notes

    update = ["update", models.url(f"days/{earlier}/trained"), "--drop-rule", *output]
    # A longer label_delay_days makes the model forget the days that are now too young.
    syncs |= before.get("last_day", str(earlier - 3 * ONE_DAY)) > str(last)
    if not syncs and before.get("days_left_out", []) == notes["days_left_out"]:
        try:  # The model has its own filter.
            return streamclf(settings, *update, *without(rows, "--where")[1]) | notes
        except StepError as error:
            if error.is_passing or "--sync" not in str(error):
                raise
            log.warning("%s train: Reading all the days again, because %s", day, error)
    return streamclf(settings, *update, *rows, "--sync") | notes


@_step("held_back")
def limit(settings: Settings, day: date) -> Result:
    """Set the rule on the earlier of the two held-out days."""
    models, data = Models(settings.models), Days(settings, settings.data)
    trained, candidate = f"days/{day}/trained", f"days/{day}/candidate"
    if reason := models.record(day, "train").get("held_back"):
        return {"held_back": reason}
    if not models.is_model(trained):
        raise StepError(f"No model is trained for {day}: run the job whole.", UNUSABLE)
    models.remove(f"days/{day}/approval.json")
    rule_day = _held_out(settings, day)[0]
    if reason := _unusable(settings, rule_day):
        models.remove(candidate)
        return {"held_back": reason}
    where, rule = without(settings.decide, "--where")
    if settings.max_false_alarm is not None:
        rule += ["--max-false-alarm", str(settings.max_false_alarm)]
    if not rule:
        models.copy(trained, candidate)
        return {"model": models.url(candidate)}
    rows = [*data.of(rule_day, where), *settings.label_options]
    output = ["-o", models.url(candidate), "--overwrite"]
    return streamclf(settings, "decide", models.url(trained), *rows, *rule, *output)


@_step("held_back", "rival", "against")
def gate(settings: Settings, day: date) -> Result:
    """Approve the candidate if it meets every requirement, and is no worse than the model in use.

    Otherwise `held_back` says why, which is no failure of the step.
    """
    models = Models(settings.models)
    models.remove(f"days/{day}/approval.json")
    rule_day, gate_day = _held_out(settings, day)
    reason = _unusable(settings, gate_day)
    if reason and models.record(gate_day, "labels").get("missing"):
        remedy = "If they come later than this, raise label_delay_days."
        raise StepError(f"{reason} {remedy}", UNUSABLE)
    reason = reason or models.record(day, "limit").get("held_back")
    result = {"held_back": reason} if reason else _compare(settings, day, rule_day, gate_day)
    if result["held_back"]:
        log.warning("%s gate: The candidate is held back. %s", day, result["held_back"])
    else:
        models.write(f"days/{day}/approval.json", result)
    return result


@_step("held_back")
def publish(settings: Settings, day: date) -> Result:
    """Copy an approved candidate to published/DAY, once, and move `latest` forward to it."""
    models, name = Models(settings.models), f"published/{day}"
    if not (approval := models.read(f"days/{day}/approval.json")):
        if reason := models.record(day, "gate").get("held_back"):
            return {"new": False, "held_back": reason}
        raise StepError(f"The candidate of {day} has not passed the gate.", GATE_FAILED)
    with models.publishing():
        # The record tells a publication that was killed from one that was rolled back.
        is_new = not models.is_model(name) or bool(models.record(day, "publishing"))
        if is_new:
            rival = str(models.in_use(day - ONE_DAY) or "")
            if approval.get("rival", rival) != rival:
                return {"new": False, "held_back": "The model in use changed after the gate."}
            models.set_record(day, "publishing", {"day": str(day)})
            models.set_record(day, "withdrawn", None)
            models.copy(f"days/{day}/candidate", name)
            if day >= (models.latest() or day):
                models.point_latest(day)
            models.set_record(day, "publishing", None)
    return {"model": models.url(name), "new": is_new}


@_step()
def score(settings: Settings, day: date) -> Result:
    """Predict the day's own data with the model in use, and any recent day that was missed."""
    return scoring.score_due(settings, day)


@_step()
def judge(settings: Settings, day: date) -> Result:
    """Measure the stored scores of the days whose labels are now whole."""
    return scoring.judge_due(settings, _held_out(settings, day)[1])


@_step()
def clean(settings: Settings, day: date) -> Result:
    """Delete the models that are older than `keep_days`, except those that the job still needs."""
    if not settings.keep_days:
        return {"deleted": []}
    models, oldest = Models(settings.models), day - timedelta(settings.keep_days - 1)
    with models.publishing():
        in_use = {f"published/{each}" for each in (models.latest(), models.in_use(day))}
        needed = {*in_use, f"days/{models.newest_trained(day)}"}
        folders = ("days", "published")
        old = {f"{name}/{each}" for name in folders for each in models.days(name) if each < oldest}
        for name in old - needed:
            for model in (f"{name}/trained", f"{name}/candidate", name):
                models.remove(model)
    warnings = [
        f"{name} is past keep_days, but nothing newer replaces it." for name in old & needed
    ]
    return {"deleted": sorted(old - needed), "warnings": sorted(warnings)}


def rollback(settings: Settings, to: date | None = None) -> Result:
    """Point `latest` at that day's published model, or else at the one before the present."""
    models = Models(settings.models)
    with models.publishing():
        present = models.in_use(date.max)
        to = to or (present and models.in_use(present - ONE_DAY))
        if not to or not models.is_model(f"published/{to}"):
            which = f"of {to}" if to else "before the present one"
            recent = ", ".join(map(str, models.days("published")[-7:])) or "none"
            raise StepError(f"No model {which} is published. The newest are: {recent}.", USAGE)
        models.point_latest(to)
    return {"model": models.url(f"published/{to}"), "was": present and str(present)}


def _held_out(settings: Settings, day: date) -> tuple[date, date]:
    """The day that sets the rule, and the day of the gate."""
    newest = day - timedelta(settings.label_delay_days + 1)
    return newest - ONE_DAY, newest


def _check_labels(settings: Settings, day: date, first: date) -> list[date]:
    """Try the model in use on the days not yet known to be sound, and return the doubtful ones."""
    if not settings.check_labels:
        return []
    models, data = Models(settings.models), Days(settings, settings.data)
    last = _held_out(settings, day)[1]
    checks = {d: found["labels"] for d, found in models.history("labels").items() if d <= last}
    doubtful = [each for each, check in checks.items() if check["doubt"]]
    sound = sorted(checks.keys() - doubtful)
    start = max(first, last - _CHECKED_DAYS)
    oldest = max(first, min([start, *doubtful]))
    # One sound day is read again, since `evaluate` refuses data with no label at all.
    wanted = {*span(start, last), *doubtful} - {*sound[:-1]}
    model = models.in_use(day - ONE_DAY)
    if model and (data.is_table or any(d in wanted and d >= oldest for d in data.partitions)):
        rows = data.between(oldest, last, but={*span(oldest, last)} - wanted)
        options = [*settings.label_options, "--by", f"date({data.column})"]
        label = without(settings.fit, "--label")[0]
        url = models.url(f"published/{model}")
        result = streamclf(settings, "evaluate", url, *rows, "--label", label, *options)
        new = {date.fromisoformat(name[:10]): each for name, each in result["slices"].items()}
        for each, figures in new.items():
            checks[each] = {"class_counts": figures["class_counts"], "skill": skill(figures)}
        for each in new:
            checks[each] |= label_doubt(each, checks)
            models.set_record(each, "labels", checks[each])
    return sorted(each for each, check in checks.items() if check["doubt"])


def _unusable(settings: Settings, day: date) -> str | None:
    """Why a day cannot be held out. An absent day is awaited until a later one has arrived."""
    data = Days(settings, settings.data)
    if not data.has(day, day):
        if not data.has(day, date.max):
            raise data.late(day)
        return f"There is no {data.key}={day} to judge it on."
    doubt = settings.check_labels and Models(settings.models).record(day, "labels").get("doubt")
    return f"The labels of {day} are in doubt: {doubt}." if doubt else None


def _compare(settings: Settings, day: date, rule_day: date, gate_day: date) -> Result:
    """The candidate's figures on the gate's day, with `held_back` and the day of its `rival`."""
    models, data = Models(settings.models), Days(settings, settings.data)
    if not models.is_model(candidate := f"days/{day}/candidate"):
        raise StepError(f"There is no candidate for {day}: run the job whole.", UNUSABLE)
    rival = models.in_use(day - ONE_DAY)
    against = ["--against", models.url(f"published/{rival}")] if rival else []
    evaluate = ["evaluate", models.url(candidate), *settings.label_options, *against]
    # The first model has no rival, so a requirement on its gains cannot apply.
    requirements = [each for each in settings.require if rival or not each.startswith("against.")]
    if settings.max_false_alarm is not None:
        # The plain rate would be over the limit on many healthy days.
        requirements.append(f"false_alarm_low <= {settings.max_false_alarm}")
    gates = [word for each in requirements for word in ("--require", each)]
    try:
        result = streamclf(settings, *evaluate, *data.of(gate_day), *gates)
    except StepError as error:
        if error.exit_code != GATE_FAILED:
            raise
        result = error.result
    by_day = {gate_day: result, rule_day: streamclf(settings, *evaluate, *data.of(rule_day))}
    reasons = [
        f"It fails {each['require']} on {gate_day}, with {_shown(each['failures'][0]['value'])}."
        for each in result.get("gates", ())
        if not each["passed"]
    ]
    reasons += reasons_to_hold(by_day, settings.tolerance)
    return result | {"rival": str(rival or ""), "held_back": " ".join(reasons) or None}


def _shown(value: float | None) -> str:
    return "no value" if value is None else f"{value:.3g}"
