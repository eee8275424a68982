"""How much memory a task may use."""

import math
import re
from dataclasses import dataclass, replace

from streamclf.errors import BudgetError, UsageError, byte_size

PROCESS_BYTES = 250_000_000  # Python and the libraries, before any data
_LEAST_TASK_BYTES = 24_000_000
_LEAST_ADVISED_BYTES = 64_000_000  # Most jobs would be refused again with only the least.
_BATCH_SHARE = 0.25  # of a task, at most
_SMALL_MODEL_BYTES = 4_000_000  # which `PROCESS_BYTES` covers


def parse_limit(limit: int | str | None) -> int | None:
    """Convert `--memory-limit`, such as 2GB, to bytes."""
    if limit is None:
        return None
    from dask.utils import parse_bytes

    try:
        if not re.match(r"\s*\.?\d", str(limit)) or (size := parse_bytes(limit)) <= 0:
            raise ValueError(limit)
    except (ValueError, TypeError, OverflowError):
        raise UsageError(f"--memory-limit is a size such as 2GB, not {limit!r}.") from None
    return int(size)


@dataclass(frozen=True)
class MemoryBudget:
    """A process's memory limit, shared evenly among the tasks that run in it at once."""

    limit: int  # for each process
    threads: int  # tasks that share a process
    held: int = 0  # by the process for all its tasks, such as a model

    def __post_init__(self) -> None:
        self.require(_LEAST_TASK_BYTES, "Before any data is read, the smallest batch", "")

    @property
    def process_bytes(self) -> int:
        """What a process takes before any task runs."""
        return PROCESS_BYTES + max(self.held - _SMALL_MODEL_BYTES, 0)

    @property
    def task_bytes(self) -> int:
        return (self.limit - self.process_bytes) // self.threads

    def holding(self, size: int, what: str, remedy: str) -> "MemoryBudget":
        """The budget that is left once the process holds that many more bytes."""
        try:
            return replace(self, held=self.held + size)
        except BudgetError:
            raise self.refusal(f"{what} needs about {byte_size(size)}", 0, remedy, size) from None

    def require(self, task_bytes: float, what: str, remedy: str) -> None:
        """Refuse a plan in which each running task needs more than its share."""
        if task_bytes > self.task_bytes:
            needs = f"{what} needs about {byte_size(task_bytes)} a task"
            raise self.refusal(needs, task_bytes, remedy)

    def refusal(self, cause: str, task_bytes: float, remedy: str, held: int = 0) -> BudgetError:
        """Make an error that names a limit giving each task `task_bytes`, plus `held` in all.

        A higher limit brings a larger batch, so the limit that is named leaves room for that too.
        """
        task_bytes = max(task_bytes / (1 - _BATCH_SHARE), _LEAST_ADVISED_BYTES)
        enough = _rounded_up(self.process_bytes + held + task_bytes * self.threads)
        return BudgetError(cause, remedy, enough, self.limit, self.threads)


def _rounded_up(size: float) -> int:
    """Round up to the three digits that a message shows."""
    unit: int = 10 ** (int(math.log10(size)) - 2)
    return math.ceil(size / unit) * unit
