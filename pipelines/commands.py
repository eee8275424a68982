"""Runs the `streamclf` command, and turns its failures and those of a store into `StepError`."""

import json
import logging
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .settings import Settings

USAGE, UNUSABLE, GATE_FAILED, PASSING_FAULT, INTERRUPTED = 2, 3, 4, 75, 130
# streamclf exits so after SIGTERM, and a shell or a container around it after either signal.
_KILLED = (128 + signal.SIGTERM, 128 + signal.SIGKILL)
Result = dict[str, Any]
log = logging.getLogger(__package__)


class StepError(Exception):
    """A step failed, with one of streamclf's exit codes and any result that it printed."""

    def __init__(self, message: str, exit_code: int, result: Result | None = None) -> None:
        super().__init__(message)
        self.exit_code, self.result = exit_code, result or {}

    @property
    def is_passing(self) -> bool:
        return self.exit_code == PASSING_FAULT


def streamclf(settings: Settings, *arguments: object) -> Result:
    command = [*settings.command, *map(str, arguments), *settings.options, "--json", "--quiet"]
    try:
        done = execute(command)
    except (FileNotFoundError, PermissionError) as error:
        raise StepError(f"{error}. Set `command` to streamclf's full path.", USAGE) from error
    lines = done.stdout.splitlines()
    result = json.loads(lines[-1]) if lines and lines[-1].endswith("}") else {}
    if done.returncode:
        was_killed = done.returncode < 0 or done.returncode in _KILLED
        code = PASSING_FAULT if was_killed else done.returncode
        message = f"streamclf {arguments[0]} exited {done.returncode}: {done.stderr.strip()}"
        raise StepError(message, code, result)
    return result


def execute(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


@contextmanager
def store_faults(problem: str) -> Iterator[None]:
    """The message leaves out the store's own text, which may hold a URL's secrets."""
    try:
        yield
    except StepError:
        raise
    except ImportError as error:
        raise StepError(f"{problem}: {error}", USAGE) from error
    except Exception as error:  # each store's library has error classes of its own
        message = f"{problem} ({type(error).__name__}). Check the store."
        raise StepError(message, PASSING_FAULT) from error
