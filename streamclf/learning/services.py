"""The memory budget, task runner, store and log that a fit may use."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from streamclf.errors import BudgetError
from streamclf.fitted.settings import FitSettings
from streamclf.models.parts import CheckpointSection, MemoryStore, PartStore
from streamclf.outputs.model_folder import Plan
from streamclf.results import JobLog
from streamclf.runtime.machine import usable_cores
from streamclf.runtime.runtime import Runtime

# These models give the same fit, up to rounding, under any sufficient memory limit.
_MEMORY_INDEPENDENT = ("least-squares", "logistic", "lda", "qda", "naive-bayes", "tree")


@dataclass(frozen=True)
class Workspace:
    """The store for a fit's large arrays and checkpoints, and the log for its warnings."""

    store: PartStore = field(default_factory=MemoryStore)
    log: JobLog = field(default_factory=lambda: JobLog("fit"))


class PlanError(BudgetError):
    """This model needs more memory than the limit allows. Another model may still fit."""


class JobServices:
    """Reserves memory and runs tasks for a model. `models.training.Services` documents it."""

    def __init__(self, runtime: Runtime, workspace: Workspace, reserved_bytes: int) -> None:
        self.checkpoint, self.threads = workspace.store.checkpoint(), runtime.budget.threads
        self.concurrency, self.distributed = runtime.concurrency, runtime.distributed
        self._runtime, self.map = runtime, runtime.map
        self.local_cores = usable_cores() if runtime.distributed else runtime.concurrency
        self.warn: Callable[[str], None] = workspace.log.warn
        self.tell: Callable[[str], None] = runtime.progress.tell
        self.reserved_bytes = reserved_bytes  # per task, for its batch and any cached rows
        self._releasable = 0  # the part of `reserved_bytes` that `release` gives back

    @property
    def task_memory(self) -> int:
        return self._runtime.budget.task_bytes - self.reserved_bytes

    def progress(self, title: str, total: int, unit: str) -> AbstractContextManager[Any]:
        return self._runtime.progress.stage(title, total, unit)

    def require_memory(self, task_bytes: float, what: str, remedy: str) -> None:
        try:
            self._runtime.budget.require(task_bytes + self.reserved_bytes, what, remedy)
        except BudgetError as error:
            raise PlanError(*error.args) from None

    def hold(self, size: int, what: str, remedy: str) -> None:
        share = size // self._runtime.budget.threads
        self.require_memory(share, what, remedy)
        self.reserved_bytes += share
        self._releasable += share

    def keep(self, size: int) -> None:
        self._releasable = max(self._releasable - size // self._runtime.budget.threads, 0)

    def release(self) -> None:
        """Give back the memory that a finished fit held, for the next fit on the same rows."""
        self.reserved_bytes, self._releasable = self.reserved_bytes - self._releasable, 0

    @contextmanager
    def member(self, name: str) -> Iterator[None]:
        whole, releasable = self.checkpoint, self._releasable
        self.checkpoint, self._releasable = CheckpointSection(whole, name), 0
        try:
            yield
        finally:
            self.release()
            self.checkpoint, self._releasable = whole, releasable


def memory_plan(runtime: Runtime, *fits: FitSettings) -> Plan:
    """The memory limit and task counts, on which the sizes of samples and k-NN parts depend."""
    where = "a cluster" if runtime.distributed else "threads"
    # The total number of tasks changes whenever a worker is lost, so it is recorded only for a
    # neural network, the one model whose result depends on it.
    has_network = any(fit.model == "network" for fit in fits)
    in_all = f", {runtime.concurrency} in all" if has_network else ""
    return Plan(runtime.budget.limit, f"{runtime.budget.threads} tasks on {where}{in_all}")


def fit_plan(runtime: Runtime, fit: FitSettings) -> Plan | None:
    """The memory plan, or None if the fitted model does not depend on it."""
    is_independent = fit.model in _MEMORY_INDEPENDENT and not fit.keep_summaries
    return None if is_independent else memory_plan(runtime, fit)
