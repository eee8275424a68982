"""The faults that a user can mend, each with its exit code. Anything else is a bug of ours."""

import difflib
from collections.abc import Iterable
from typing import Any

# The note that is added to whatever ends a job, if some of its work has been saved.
RESUMES = "The same command resumes the job."


class StreamclfError(Exception):
    """A fault whose message names the cause and the remedy."""

    exit_code = 3


class UsageError(StreamclfError, ValueError):
    """An option or argument is wrong."""

    exit_code = 2


class LimitError(UsageError):
    """The plan is past a stated limit, or cannot fit in memory."""


class BudgetError(LimitError):
    """A step needs a memory limit of `enough`, for a process with `threads` tasks."""

    def __init__(self, cause: str, remedy: str, enough: int, limit: int, threads: int) -> None:
        super().__init__(cause, remedy, enough, limit, threads)
        self.enough, self.limit, self.threads = enough, limit, threads

    def __str__(self) -> str:
        if len(self.args) == 1:  # The Python API has reworded the whole message.
            return str(self.args[0])
        cause, remedy = self.args[:2]
        fewer = ", or use fewer --workers" if self.threads > 1 else ""
        return (
            f"{cause}. The job needs {byte_size(self.enough)} for a process "
            f"with {self.threads} running, and the limit is {byte_size(self.limit)}. "
            f"{remedy + ' Or raise' if remedy else 'Raise'} --memory-limit to that{fewer}."
        )


class TaskMemoryError(LimitError):
    """A task lacks `missing` bytes. The job's budget restates it with a limit that is enough."""

    def __init__(self, cause: str, missing: float, remedy: str) -> None:
        super().__init__(cause, missing, remedy)  # as they are, so that a worker can pickle it
        self.cause, self.missing, self.remedy = cause, missing, remedy

    def __str__(self) -> str:
        more = f"Or raise --memory-limit: each task needs {byte_size(self.missing)} more."
        return f"{self.cause}. {self.remedy} {more}"


class DataError(StreamclfError, ValueError):
    """The data or the model cannot be used, or the fit failed on it."""

    exit_code = 3


class GateError(StreamclfError):
    """A `--require` gate failed. The exception's `result` holds the figures."""

    exit_code = 4
    result: Any = None


class TransientError(StreamclfError):
    """A store or cluster is out of reach, or another job holds the output: retry."""

    exit_code = 75


class StreamclfWarning(UserWarning):
    """Carries an entry of a result's `warnings` to a Python caller."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, cut short when there are many."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "no such name": the likely spelling, else what there is."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.75)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {listing(by_folded.values())}."


def byte_size(count: float) -> str:
    """A size in the decimal units that `--memory-limit` takes."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.0f} PB"


def either(first: str, second: str) -> str:
    """Two remedies, each a sentence, as alternatives."""
    return f"{first} Or {second[0].lower()}{second[1:]}"
