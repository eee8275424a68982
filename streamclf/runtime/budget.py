"""How much memory a task may use."""

import re
from dataclasses import dataclass, replace

from streamclf.errors import LimitError, UsageError, byte_size

PROCESS_BYTES = 250_000_000  # Python and the libraries, before any data
_LEAST_TASK_BYTES = 24_000_000
_SMALL_MODEL_BYTES = 4_000_000  # which `PROCESS_BYTES` covers


def parse_limit(limit: int | str | None) -> int | None:
    if limit is None:
        return None
    from dask.utils import parse_bytes

    try:
        if not re.match(r"\s*\.?\d", str(limit)) or (size := parse_bytes(limit)) <= 0:
            raise ValueError(limit)
    except (ValueError, TypeError, OverflowError):
        raise UsageError(f"--memory-limit is a size such as 2GB, not {limit!r}.") from None
    return int(size)


def machine_memory() -> int:
    """Four fifths of the machine's memory, or of the container's if that is less."""
    import psutil

    sizes = [psutil.virtual_memory().total]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            with open(path) as limit:
                sizes.append(int(limit.read()))
        except (OSError, ValueError):
            continue
    return int(min(sizes) * 0.8)


@dataclass(frozen=True)
class MemoryBudget:
    limit: int  # for each process
    threads: int  # tasks that share a process
    held: int = 0  # by the process for all its tasks, such as a model

    def __post_init__(self) -> None:
        self.require(_LEAST_TASK_BYTES, "The smallest batch", "")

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
        except LimitError:
            peak = self.process_bytes + size + _LEAST_TASK_BYTES * self.threads
            needs = f"{what} needs about {byte_size(size)}"
            raise self._refusal(needs, peak, remedy) from None

    def require(self, task_bytes: float, what: str, remedy: str) -> None:
        """Refuse a plan in which each running task needs more than its share."""
        if task_bytes > self.task_bytes:
            peak = self.process_bytes + task_bytes * self.threads
            raise self._refusal(f"{what} needs about {byte_size(task_bytes)} a task", peak, remedy)

    def _refusal(self, needs: str, peak: float, remedy: str) -> LimitError:
        fewer = ", or use fewer --workers" if self.threads > 1 else ""
        return LimitError(
            f"{needs}: {byte_size(peak)} for a process "
            f"with {self.threads} running, and the limit is {byte_size(self.limit)}. "
            f"{remedy + ' Or raise' if remedy else 'Raise'} --memory-limit{fewer}."
        )
