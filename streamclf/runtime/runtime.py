"""Chooses a job's scheduler, and runs the job's maps and reductions on it."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Semaphore
from typing import Any, Protocol, TypeVar

import dask

from streamclf.errors import TaskMemoryError, UsageError
from streamclf.options import check_count
from streamclf.runtime import tasks
from streamclf.runtime.budget import PROCESS_BYTES, MemoryBudget, parse_limit
from streamclf.runtime.graph import TaskGraph, is_computed
from streamclf.runtime.machine import machine_memory, usable_cores
from streamclf.runtime.progress import Progress
from streamclf.runtime.tasks import run_length
from streamclf.sources.contract import Deferred, Mapper
from streamclf.sources.memory import MemoryCatalog
from streamclf.stores import read_ahead

T = TypeVar("T")
_ROWS_FOR_BLAS_THREADS = 20_000
_SMALL_BYTES = 4 << 20  # Data in memory up to this size is one shard.
_CLUSTER_FAN_IN = 8
Rows = Sequence[int | None] | None  # each item's rows, for the progress bar


@dataclass(frozen=True)
class RunOptions:
    """Where a job runs. Only a network or an approximate index depends on it, beyond rounding."""

    scheduler: str | None = None
    workers: int | None = None
    memory_limit: int | str | None = None
    progress: Progress = field(default_factory=Progress)


class Backend(Protocol):
    """A scheduler that can run a `TaskGraph`: local threads, or a cluster."""

    distributed: bool
    concurrency: int  # tasks at once, in all
    threads: int  # tasks at once in one process
    memory: int  # a process's bytes, unless the user says otherwise
    peers: Any  # a cluster's workers, if it has several

    def compute(self, graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]: ...

    def persist(self, graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]: ...


class Runtime:
    """Runs a job's work on its items, within a memory budget, and reports progress.

    Items, or lists within them, may be `Deferred`: the work then gets their values.
    Many items are joined into runs, a task each, which changes no result.
    """

    def __init__(
        self, backend: Backend, memory_limit: int | None, progress: Progress, small: bool = False
    ) -> None:
        self._backend, self._small = backend, small and not backend.distributed
        self.concurrency, self.distributed = backend.concurrency, backend.distributed
        self.budget = MemoryBudget(memory_limit or backend.memory, backend.threads)
        self.progress, self.peers = progress, backend.peers

    def map(
        self,
        work: Callable[[Any], T],
        items: Sequence[Any],
        title: str,
        rows: Rows = None,
        uploads: bool = False,
    ) -> list[T]:
        """With `uploads`, local threads start another item when one calls `release_core`."""

        def compute(graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]:
            graph.uploads = uploads and not any(map(is_computed, items))
            return self._backend.compute(graph, advance)

        return self._run(compute, work, items, title, rows) if items else []

    def reduce(
        self, work: Callable[[Any], T], items: Sequence[Any], title: str, rows: Rows = None
    ) -> T:
        """The merge of the summaries of one or more items.

        With more items than can run at once, a task must have room for about ten summaries.
        """
        return self._run(self._backend.compute, work, items, title, rows, merge=True)[0]

    def persist(
        self, work: Callable[[Any], Any], items: Sequence[Any], title: str, rows: Rows = None
    ) -> list[Any]:
        """Run the work and leave the results on the workers, as items for later work."""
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
        blas_threads = max(1, self.concurrency // len(items)) if spare else 1
        # Small data is cut into several counted items only if the work is worth a thread pool.
        shared_out = counted and len(items) > 1 and self.concurrency > 1
        with self.progress.stage(title, sum(amounts), "rows" if counted else "tasks") as advance:
            if self._small and not shared_out and not any(map(is_computed, items)):
                function = tasks.SharedFunction.of(title, work, blas_threads)
                with tasks.listening(function.graph_name, advance):
                    result = tasks.run_all(function, items, amounts, as_list=not merge)
                return [result] if merge else result
            # The backend's count is used because it follows a cluster that grows.
            length = run_length(len(items), self._backend.concurrency)
            if length > 1 and any(map(is_computed, items)):
                length = 1  # A longer run would hold many Dask blocks in memory at once.
            graph = TaskGraph(title, work, items, amounts, blas_threads, length, as_lists=not merge)
            if not merge:
                return _members(run(graph, advance), length)[: len(items)]
            wide = self.distributed and len(items) > self.concurrency
            graph.merge_results(_CLUSTER_FAN_IN if wide else 2)
            return run(graph, advance)


def _members(runs: Sequence[Any], length: int) -> list[Any]:
    """Flatten the runs' results into one for each item. The last run may add spare ones."""
    members: list[Any] = []
    for run in runs:
        is_held = isinstance(run, Deferred)
        members += [replace(run, member=index) for index in range(length)] if is_held else run
    return members


@contextmanager
def start(execution: RunOptions, source: object = None) -> Iterator[Runtime]:
    """Open a job's runtime. If `source` is small and in memory, the caller's thread works."""
    limit = parse_limit(execution.memory_limit)
    if execution.workers is not None:
        check_count("--workers", execution.workers, 1, 100_000)
    size = source.table.get_total_buffer_size() if isinstance(source, MemoryCatalog) else None
    small = size is not None and size <= _SMALL_BYTES
    # Rows that a Dask task holds are on the cluster already.
    is_local = small or (size is not None and _from_distributed("get_worker") is not None)
    with _backend(execution.scheduler, execution.workers, is_local) as backend:
        runtime = Runtime(backend, limit, execution.progress, small)
        try:
            with read_ahead.for_job():
                yield runtime
        except TaskMemoryError as error:
            needed = runtime.budget.task_bytes + error.missing
            raise runtime.budget.refusal(error.cause, needed, error.remedy) from None


@contextmanager
def _backend(scheduler: str | None, workers: int | None, is_local: bool) -> Iterator[Backend]:
    """Choose the scheduler. A job that `is_local` ignores an active or configured cluster."""
    client = None
    if scheduler is None and not is_local:
        client, scheduler = _from_distributed("default_client"), _configured_address()
    if client is None and (not scheduler or scheduler == "threads"):
        worker = None if scheduler else _from_distributed("get_worker")
        if worker is None:
            yield ThreadBackend(workers or usable_cores(), machine_memory())
        else:  # this task's share of the worker, which pauses at four fifths of its limit
            memory = int(0.8 * (worker.memory_manager.memory_limit or 0)) or machine_memory()
            yield ThreadBackend(workers or 1, memory, worker.state.nthreads)
        return
    if client is None and scheduler != "processes" and ":" not in str(scheduler):
        raise UsageError(
            "--scheduler is threads, processes or an address such as tcp://host:8786, "
            f"not {scheduler!r}."
        )
    from streamclf.runtime import cluster, connecting

    with connecting.seceded():
        if client is not None:
            yield cluster.ClusterBackend(client, workers or 1)
        elif scheduler == "processes":
            with connecting.local_processes(workers or usable_cores()) as backend:
                yield backend
        else:
            with connecting.connect(str(scheduler), workers or 1) as backend:
                yield backend


def _configured_address() -> str | None:
    return os.environ.get("DASK_SCHEDULER_ADDRESS") or dask.config.get("scheduler-address", None)


def _from_distributed(finder: str) -> Any:
    """Call `default_client` or `get_worker`, if `distributed` (a slow import) is loaded."""
    find = getattr(sys.modules.get("distributed"), finder, None)
    try:
        return find and find()
    except ValueError:
        return None


class ThreadBackend:
    """Dask's threaded scheduler with `count` threads, in a process that `jobs` jobs share."""

    distributed = False
    peers = None

    def __init__(self, count: int, memory: int, jobs: int = 1) -> None:
        self.concurrency, self.threads, self.memory = count, count * jobs, memory

    def compute(self, graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]:
        from dask.local import get_async

        threads = self.concurrency * (2 if graph.uploads else 1)
        # Leaving this block waits for running tasks, so none is still writing after a failure.
        with (
            tasks.listening(graph.name, advance),
            read_ahead.for_pass(graph.remote_items(), self.concurrency, threads) as start_thread,
            ThreadPoolExecutor(threads, "streamclf", start_thread) as pool,
        ):
            cores = Semaphore(self.concurrency)
            submit: Any = pool.submit
            if graph.uploads:
                submit = partial(submit, tasks.on_core, cores)
            try:
                return list(get_async(submit, threads, graph.nodes, graph.results))
            except BaseException:
                tasks.stop(graph.name)
                raise

    persist = compute


def within_task(memory: int) -> Runtime:
    """A runtime for a small job inside a task. It stays in that thread, with that many bytes."""
    return Runtime(ThreadBackend(1, PROCESS_BYTES + memory), None, Progress(), small=True)
