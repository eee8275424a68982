"""A job's hold on its scheduler."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

import dask

from streamclf.errors import UsageError
from streamclf.options import check_count
from streamclf.runtime.budget import MemoryBudget, machine_memory, parse_limit
from streamclf.runtime.graph import TaskGraph
from streamclf.runtime.progress import Progress
from streamclf.runtime.threads import ThreadBackend
from streamclf.sources.contract import Mapper

T = TypeVar("T")
_ROWS_FOR_BLAS_THREADS = 20_000
Rows = Sequence[int | None] | None  # each item's rows, for the progress bar


@dataclass(frozen=True)
class RunOptions:
    """Where a job runs. Only a network or an approximate index depends on it, beyond rounding."""

    scheduler: str | None = None
    workers: int | None = None
    memory_limit: int | str | None = None
    progress: Progress = field(default_factory=Progress)


class Backend(Protocol):
    distributed: bool
    slots: int  # tasks at once, in all
    threads: int  # tasks at once in one process
    memory: int  # a process's bytes, unless the user says otherwise

    def compute(self, graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]: ...

    def persist(self, graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]: ...


class Runtime:
    """Items, or lists within them, may be `Deferred`: the work then gets their values."""

    def __init__(self, backend: Backend, memory_limit: int | None, progress: Progress) -> None:
        self._backend = backend
        self.slots, self.distributed = backend.slots, backend.distributed
        self.budget = MemoryBudget(memory_limit or backend.memory, backend.threads)
        self.progress = progress

    def map(
        self, work: Callable[[Any], T], items: Sequence[Any], title: str, rows: Rows = None
    ) -> list[T]:
        return self._run(self._backend.compute, work, items, title, rows) if items else []

    def reduce(
        self, work: Callable[[Any], T], items: Sequence[Any], title: str, rows: Rows = None
    ) -> T:
        """The merge of the summaries of one or more items."""
        return self._run(self._backend.compute, work, items, title, rows, merge=True)[0]

    def persist(
        self, work: Callable[[Any], Any], items: Sequence[Any], title: str, rows: Rows = None
    ) -> list[Any]:
        """As `map`, but the results stay where they are made, as items for later work."""
        return self._run(self._backend.persist, work, items, title, rows)

    def mapper(self, title: str) -> Mapper:
        return partial(self.map, title=title)

    def _run(
        self,
        run: Callable[[TaskGraph, Callable[[int], None]], list[Any]],
        work: Callable[[Any], Any],
        items: Sequence[Any],
        title: str,
        rows: Rows,
        merge: bool = False,
    ) -> list[Any]:
        counted = rows is not None and None not in rows
        amounts = [amount or 0 for amount in rows] if rows and counted else [1] * len(items)
        # Cores that no task would use go to BLAS, unless its threads would cost more than the work.
        spare = not self.distributed and sum(amounts) >= _ROWS_FOR_BLAS_THREADS
        blas_threads = max(1, self.slots // len(items)) if spare else 1
        graph = TaskGraph(title, work, items, amounts, blas_threads)
        if merge:
            graph.merge_results()
        with self.progress.stage(title, sum(amounts), "rows" if counted else "tasks") as advance:
            return run(graph, advance)


@contextmanager
def start(execution: RunOptions) -> Iterator[Runtime]:
    limit = parse_limit(execution.memory_limit)
    if execution.workers is not None:
        check_count("--workers", execution.workers, 1, 100_000)
    with _backend(execution.scheduler, execution.workers) as backend:
        yield Runtime(backend, limit, execution.progress)


@contextmanager
def _backend(scheduler: str | None, workers: int | None) -> Iterator[Backend]:
    client = _active_client() if scheduler is None else None
    scheduler = scheduler or _configured_address() or "threads"
    if client is None and scheduler == "threads":
        yield ThreadBackend(workers or _usable_cores(), machine_memory())
        return
    if client is None and scheduler != "processes" and ":" not in str(scheduler):
        raise UsageError(
            "--scheduler is threads, processes or an address such as tcp://host:8786, "
            f"not {scheduler!r}."
        )
    from streamclf.runtime import cluster, connecting

    if client is not None:
        yield cluster.ClusterBackend(client, workers or 1)
    elif scheduler == "processes":
        with connecting.local_processes(workers or _usable_cores()) as backend:
            yield backend
    else:
        with connecting.connect(scheduler, workers or 1) as backend:
            yield backend


def _configured_address() -> str | None:
    return os.environ.get("DASK_SCHEDULER_ADDRESS") or dask.config.get("scheduler-address", None)


def _active_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def _usable_cores() -> int:
    from dask.system import cpu_count

    return int(cpu_count())
