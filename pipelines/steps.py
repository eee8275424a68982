"""The five steps of the daily job. Each takes the day, can run again, and returns a JSON result.

Under `models`, days/DAY holds that day's work and published/DAY a model that passed its gate. A day
builds only on earlier days and data, so a backfill cannot see the future or undo a later day.
"""

import fcntl
import json
import logging
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import fsspec

from .settings import Settings

USAGE, UNUSABLE, GATE_FAILED, PASSING_FAULT = 2, 3, 4, 75
# streamclf exits so after SIGTERM, and a shell or a container around it after either signal.
_KILLED = (128 + signal.SIGTERM, 128 + signal.SIGKILL)
Result = dict[str, Any]
_KEEP_SUMMARIES = ("least-squares", "lda", "qda", "naive-bayes")
log = logging.getLogger(__name__)


class StepError(Exception):
    """A step failed, with one of streamclf's exit codes and any result that it printed."""

    def __init__(self, message: str, exit_code: int, result: Result | None = None) -> None:
        super().__init__(message)
        self.exit_code, self.result = exit_code, result or {}

    @property
    def is_passing(self) -> bool:
        return self.exit_code == PASSING_FAULT


def train(settings: Settings, day: date) -> Result:
    """Bring the newest earlier model up to the data of three days ago; at first, fit one.

    Only unseen files are read, so naming all partitions catches up on missed days and late files.
    With a window or a table, it also forgets the rows that have left it.
    """
    last = day - timedelta(3)
    first = last - timedelta(settings.window_days - 1) if settings.window_days else date.min
    where, fit = _without(settings.fit, "--where")
    data = _data(settings, first, last, where)
    syncs = settings.window_days is not None or _is_table(settings)
    folders = _by_day(Path(settings.models, "days"), day - timedelta(1))
    earlier = [folder / "trained" for folder in folders if (folder / "trained").exists()]
    output = ["-o", _work(settings, day, "trained"), "--overwrite"]
    _work(settings, day, "trained").parent.mkdir(parents=True, exist_ok=True)
    if earlier:
        data = data if syncs else _without(data, "--where")[1]  # the model has its own filter
        return _streamclf(settings, "update", earlier[-1], *data, *["--sync"] * syncs, *output)
    if syncs and _without(fit, "--model")[0] in _KEEP_SUMMARIES:
        fit.append("--keep-summaries")
    return _streamclf(settings, "fit", *data, *fit, *output)


def limit(settings: Settings, day: date) -> Result:
    """Set the rule on the data of two days ago, which the model has not seen."""
    trained, candidate = _work(settings, day, "trained"), _work(settings, day, "candidate")
    where, rule = _without(settings.decide, "--where")
    if settings.max_false_alarm is not None:
        rule += ["--max-false-alarm", str(settings.max_false_alarm)]
    data = _day(settings, day - timedelta(2), where) if rule else []
    _work(settings, day, "approval.json").unlink(missing_ok=True)
    if rule:
        return _streamclf(settings, "decide", trained, *data, *rule, "-o", candidate, "--overwrite")
    if not trained.exists():
        raise StepError(f"No model is trained for {day}: run the job whole.", UNUSABLE)
    shutil.rmtree(candidate, ignore_errors=True)
    shutil.copytree(trained, candidate)
    return {"model": str(candidate)}


def gate(settings: Settings, day: date) -> Result:
    """Approve the candidate if yesterday's rows meet every requirement.

    False alarms must be surely over the limit: the plain rate would be on many healthy days.
    """
    inputs = [_work(settings, day, "candidate"), *_day(settings, day - timedelta(1))]
    approval = _work(settings, day, "approval.json")
    approval.unlink(missing_ok=True)
    requirements = list(settings.require)
    if settings.max_false_alarm is not None:
        requirements.append(f"false_alarm_low <= {settings.max_false_alarm}")
    gates = (word for each in requirements for word in ("--require", each))
    result = _streamclf(settings, "evaluate", *inputs, *gates)
    approval.write_text(json.dumps(result))
    return result


def publish(settings: Settings, day: date) -> Result:
    """Copy an approved candidate to published/DAY, once, and point `latest` at the newest day."""
    if not _work(settings, day, "approval.json").exists():
        raise StepError(f"The candidate of {day} has not passed the gate.", GATE_FAILED)
    published = Path(settings.models, "published")
    published.mkdir(exist_ok=True)
    model, staging, link = published / str(day), published / ".staging", published / ".latest"
    with (published / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        is_new = not model.exists()
        if is_new:
            shutil.rmtree(staging, ignore_errors=True)
            shutil.copytree(_work(settings, day, "candidate"), staging)
            staging.rename(model)
        link.unlink(missing_ok=True)
        link.symlink_to(_by_day(published, date.max)[-1].name)
        link.replace(published / "latest")
    return {"model": str(model), "new": is_new}


def score(settings: Settings, day: date) -> Result:
    """Predict the day's own data, with the newest model published for it or an earlier day."""
    models = _by_day(Path(settings.models, "published"), day)
    if not models:
        raise StepError(f"No model is published for {day} or earlier: run the job whole.", UNUSABLE)
    output = _partition_path(settings, settings.scores, day)
    where, options = _without(settings.predict, "--where")
    arguments = [*_day(settings, day, where), *options, "-o", output, "--overwrite"]
    return _streamclf(settings, "predict", models[-1], *arguments) | {"model": str(models[-1])}


STEPS: dict[str, Callable[[Settings, date], Result]] = {
    step.__name__: step for step in (train, limit, gate, publish, score)
}


def _streamclf(settings: Settings, *arguments: object) -> Result:
    command = [*settings.command, *map(str, arguments), *settings.options, "--json"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except (FileNotFoundError, PermissionError) as error:
        raise StepError(f"{error}. Set `command` to streamclf's full path.", USAGE) from error
    lines = done.stdout.splitlines()
    result = json.loads(lines[-1]) if lines and lines[-1].endswith("}") else {}
    if done.returncode:
        was_killed = done.returncode < 0 or done.returncode in _KILLED
        code = PASSING_FAULT if was_killed else done.returncode
        message = f"streamclf {arguments[0]} exited {done.returncode}: {done.stderr.strip()}"
        raise StepError(message, code, result)
    for warning in result["warnings"]:
        log.warning("%s", warning)
    return result


def _work(settings: Settings, day: date, name: str) -> Path:
    return Path(settings.models, "days", str(day), name)


def _by_day(folder: Path, last: date) -> list[Path]:
    names = [entry.name for entry in folder.glob("*")]
    return [folder / str(day) for day in _days(names) if day <= last]


def _days(names: Iterable[str]) -> list[date]:
    days = []
    for name in names:
        with suppress(ValueError):
            days.append(date.fromisoformat(name))
    return sorted(days)


def _partition_path(settings: Settings, root: str, day: date) -> str:
    return f"{root.rstrip('/')}/{settings.partition_key}={day}"


def _arrived(settings: Settings, needed: date) -> list[date]:
    """The days whose partition holds data. Data can be late, so lacking one is worth a retry."""
    store, root = fsspec.url_to_fs(settings.data, skip_instance_cache=True)
    with _listing():
        # A deeper glob would take a partition that cannot be listed for an empty one.
        folders = store.glob(f"{root.rstrip('/')}/{settings.partition_key}=*")
        held = {Path(folder): store.ls(folder, detail=False) for folder in folders}
    filled = [
        folder
        for folder, paths in held.items()
        if any(path.parent == folder and path.name[0] not in "._" for path in map(Path, paths))
    ]
    days = _days({folder.name.rpartition("=")[2] for folder in filled})
    if needed not in days:
        raise StepError(f"There is no {settings.partition_key}={needed} yet.", PASSING_FAULT)
    return days


def _day(settings: Settings, day: date, where: str | None = None) -> list[str]:
    return _data(settings, day, day, where)


def _data(settings: Settings, first: date, last: date, where: str | None) -> list[str]:
    """The arguments that give a command those days' rows, once the last has arrived."""
    if not _is_table(settings):
        days = [day for day in _arrived(settings, last) if first <= day <= last]
        paths = [_partition_path(settings, settings.data, day) for day in days]
        return paths + (["--where", where] if where else [])
    probe = ["--where", _between(settings, last, last), "--exclude", "*"]
    if not _streamclf(settings, "inspect", settings.data, *probe)["rows"]:
        raise StepError(f"There is no {settings.partition_key}={last} yet.", PASSING_FAULT)
    between = _between(settings, first, last)
    return [settings.data, "--where", f"{between} and ({where})" if where else between]


def _between(settings: Settings, first: date, last: date) -> str:
    """It suits a column of dates, of timestamps or of ISO text."""
    column = "`" + settings.partition_key.replace("`", "``") + "`"
    start = f"{column} >= '{first}' and " if first > date.min else ""
    return f"{start}{column} < '{last + timedelta(1)}'"


def _is_table(settings: Settings) -> bool:
    if settings.data.startswith("iceberg://") or settings.data.endswith(".metadata.json"):
        return True
    with _listing():
        store, root = fsspec.url_to_fs(settings.data, skip_instance_cache=True)
        root = root.rstrip("/")
        return bool(
            store.exists(f"{root}/_delta_log") or store.glob(f"{root}/metadata/*.metadata.json")
        )


@contextmanager
def _listing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each store's library has error classes of its own
        message = f"The data cannot be listed ({type(error).__name__}). Check the store."
        raise StepError(message, PASSING_FAULT) from error


def _without(words: Sequence[str], flag: str) -> tuple[str | None, list[str]]:
    """A flag's value among a command's words, and the other words."""
    value, others, rest = None, [], iter(words)
    for word in rest:
        if word == flag:
            value = next(rest, None)
        elif word.startswith(f"{flag}="):
            value = word.partition("=")[2]
        else:
            others.append(word)
    return value, others
