"""Scores days with the model in use, and judges those scores once the labels are whole."""

import json
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial

from .commands import UNUSABLE, USAGE, Result, StepError, streamclf
from .days import ONE_DAY, Days, span
from .models import Models
from .settings import Settings, without

_CATCH_UP = timedelta(14)
_QUALITY = ("rows", "auc", "average_precision", "log_loss", "accuracy", "false_alarm", "miss")


def score_due(settings: Settings, day: date) -> Result:
    """Score the recent days that were missed since the job first ran, and then this one."""
    models, scores = Models(settings.models), Days(settings, settings.scores)
    began = min([day, *models.history("train"), *models.history("score")])
    stored = [] if scores.is_table else scores.partitions
    missed = [
        each
        for each in span(max(began, day - _CATCH_UP), day - ONE_DAY)
        if not models.record(each, "scored")
        # Scores that predate the history have no record, and are not written again.
        and (each not in stored or models.record(each, "score"))
    ]
    data = Days(settings, settings.data)
    arrived = [each for each in missed if data.has(each, each)]
    done, warnings = _catch_up(partial(_score, today=day), settings, arrived)
    for each in done:
        models.set_record(date.fromisoformat(each), "score", {})
    result = _score(settings, day, day)
    return result | {"caught_up": done, "warnings": result["warnings"] + warnings}


def judge_due(settings: Settings, last: date) -> Result:
    """Judge the recent scored days up to `last` that have sound labels and no figures yet."""
    models = Models(settings.models)
    due = [
        each
        for each in span(last - _CATCH_UP, last)
        if models.record(each, "scored")
        and not models.record(each, "quality")
        and not (settings.check_labels and models.record(each, "labels").get("doubt"))
    ]
    done, warnings = _catch_up(_judge, settings, [each for each in due if each < last])
    result = _judge(settings, last) if last in due else {}
    judged = done + [str(last)] * (last in due)
    return result | {"judged": judged, "warnings": result.get("warnings", []) + warnings}


def _catch_up(
    run: Callable[[Settings, date], Result], settings: Settings, days: list[date]
) -> tuple[list[str], list[str]]:
    """Return the days that were done, and a warning for each of the others."""
    done, warnings = [], []
    for day in days:
        try:
            run(settings, day)
            done.append(str(day))
        except StepError as error:
            warnings.append(f"{day} is still not done: {error}")
    return done, warnings


def _score(settings: Settings, day: date, today: date) -> Result:
    """A missed day that has no model takes a later one which was not trained on it."""
    models = Models(settings.models)
    data, scores = Days(settings, settings.data), Days(settings, settings.scores)
    last_unaware = min(today, day + timedelta(settings.label_delay_days + 2))
    if not (model := models.in_use(day) or models.in_use(last_unaware)):
        why = models.record(day, "gate").get("held_back")
        why = f"The candidate was held back. {why}" if why else "Run the job whole."
        raise StepError(f"No model is published for {day} or earlier. {why}", UNUSABLE)
    if not data.has(day, day):
        raise data.late(day)
    where, options = without(settings.predict, "--where")
    options = _adding(options, "--keep", settings.keys)
    if scores.is_table:
        _refuse_times(settings, data, day)
        # Naming the day lets its scores be replaced by far fewer, after its data is corrected.
        where = f"{data.column} == '{day}'" + (f" and ({where})" if where else "")
        options = [*_adding(options, "--partition-by", [data.key]), "--append", "-o", scores.url]
    else:
        options += ["-o", scores.path(day), "--overwrite"]
    url = models.url(f"published/{model}")
    result = streamclf(settings, "predict", url, *data.of(day, where), *options)
    drift = {key: value for key, value in result["drift"].items() if key != "columns"}
    record = {key: result[key] for key in ("rows", "class_counts", "model_checksum")}
    models.set_record(day, "quality", None)
    models.set_record(day, "scored", record | {"model": str(model), "drift": drift})
    return result | {"model": url}


def _refuse_times(settings: Settings, data: Days, day: date) -> None:
    """A table of scores is partitioned by the key, which times would split into tiny files."""
    if data.is_table:
        after_midnight = data.of(day, f"{data.column} > '{day}'")
        if streamclf(settings, "inspect", *after_midnight, "--exclude", "*")["rows"]:
            message = f"{data.key!r} holds times, and a Delta table of scores needs a column of "
            raise StepError(message + "dates. Change partition_key, or score to a folder.", USAGE)


def _adding(words: list[str], flag: str, names: list[str]) -> list[str]:
    """The words, with these names first in the flag's list of columns."""
    if not names:
        return words
    given, others = without(words, flag)
    columns = dict.fromkeys([*names, *(given.split(",") if given else [])])
    return [*others, flag, ",".join(columns)]


def _judge(settings: Settings, day: date) -> Result:
    """Join the stored scores to their labels. Without a key, run the model that made them."""
    models = Models(settings.models)
    data, scores = Days(settings, settings.data), Days(settings, settings.scores)
    model = models.record(day, "scored")["model"]
    options = ["--label", str(without(settings.fit, "--label")[0])]
    result, warnings = {}, []
    if settings.keys:
        positive = models.record(date.fromisoformat(model), "train").get("positive")
        text = positive if isinstance(positive, str) else json.dumps(positive)
        labels = settings.labels or (data.url if data.is_table else data.path(day))
        join = [labels, "--on", ",".join(settings.keys), *["--positive", text] * (text != "null")]
        try:
            result = streamclf(settings, "evaluate", *scores.of(day), *join, *options)
        except StepError as error:
            if error.is_passing or not models.is_model(f"published/{model}"):
                raise
            warnings = [f"The model of {model} is judged in place of its scores: {error}"]
    if not result:
        if not models.is_model(f"published/{model}"):
            message = f"The scores of {day} have no key, and their model is gone. Set `on`, or "
            raise StepError(message + "raise keep_days above label_delay_days + 1.", UNUSABLE)
        rows = [*data.of(day, without(settings.predict, "--where")[0]), *settings.label_options]
        result = streamclf(settings, "evaluate", models.url(f"published/{model}"), *rows, *options)
    quality = {key: result[key] for key in _QUALITY if key in result}
    models.set_record(day, "quality", quality)
    return quality | {"warnings": warnings + result["warnings"]}
