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
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import fsspec

from pipelines.settings import Settings

USAGE, UNUSABLE, GATE_FAILED, PASSING_FAULT = 2, 3, 4, 75
# streamclf exits so after SIGTERM, and a shell or a container around it after either signal.
_KILLED = (128 + signal.SIGTERM, 128 + signal.SIGKILL)
Result = dict[str, Any]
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
    """
    partitions = _partitions_through(settings, day - timedelta(3))
    folders = _by_day(Path(settings.models, "days"), day - timedelta(1))
    earlier = [folder / "trained" for folder in folders if (folder / "trained").exists()]
    output = ["-o", _work(settings, day, "trained"), "--overwrite"]
    _work(settings, day, "trained").parent.mkdir(parents=True, exist_ok=True)
    if earlier:
        return _streamclf(settings, "update", earlier[-1], *partitions, *output)
    return _streamclf(settings, "fit", *partitions, *settings.fit, *output)


def limit(settings: Settings, day: date) -> Result:
    """Set the false-alarm limit on the data of two days ago, which the model has not seen."""
    inputs = [_work(settings, day, "trained"), _partition(settings, day - timedelta(2))]
    rule = ["--max-false-alarm", settings.max_false_alarm]
    _work(settings, day, "approval.json").unlink(missing_ok=True)
    candidate = _work(settings, day, "candidate")
    return _streamclf(settings, "decide", *inputs, *rule, "-o", candidate, "--overwrite")


def gate(settings: Settings, day: date) -> Result:
    """Approve the candidate unless yesterday's false alarms are surely over the limit.

    The plain rate would be over it on many healthy days, by chance.
    """
    inputs = [_work(settings, day, "candidate"), _partition(settings, day - timedelta(1))]
    approval = _work(settings, day, "approval.json")
    approval.unlink(missing_ok=True)
    requirement = f"false_alarm_low <= {settings.max_false_alarm}"
    result = _streamclf(settings, "evaluate", *inputs, "--require", requirement)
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
    arguments = [_partition(settings, day), *settings.predict, "-o", output, "--overwrite"]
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
    try:
        # A deeper glob would take a partition that cannot be listed for an empty one.
        folders = store.glob(f"{root.rstrip('/')}/{settings.partition_key}=*")
        held = {Path(folder): store.ls(folder, detail=False) for folder in folders}
    except Exception as error:  # each store's library has error classes of its own
        message = f"The data cannot be listed ({type(error).__name__}). Check the store."
        raise StepError(message, PASSING_FAULT) from error
    filled = [
        folder
        for folder, paths in held.items()
        if any(path.parent == folder and path.name[0] not in "._" for path in map(Path, paths))
    ]
    days = _days({folder.name.rpartition("=")[2] for folder in filled})
    if needed not in days:
        raise StepError(f"There is no {settings.partition_key}={needed} yet.", PASSING_FAULT)
    return days


def _partition(settings: Settings, day: date) -> str:
    _arrived(settings, day)
    return _partition_path(settings, settings.data, day)


def _partitions_through(settings: Settings, last: date) -> list[str]:
    days = [day for day in _arrived(settings, last) if day <= last]
    return [_partition_path(settings, settings.data, day) for day in days]
