"""Running a graph on Dask's threaded scheduler."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from streamclf.runtime import tasks
from streamclf.runtime.graph import TaskGraph


class ThreadBackend:
    distributed = False
    peers = None

    def __init__(self, count: int, memory: int, jobs: int = 1) -> None:
        """`jobs` such as this one share the process."""
        self.slots, self.threads, self.memory = count, count * jobs, memory

    def compute(self, graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]:
        from dask.local import get_async

        # Leaving this block waits for running tasks, so none is still writing after a failure.
        with (
            tasks.listening(graph.name, advance),
            ThreadPoolExecutor(self.slots, "streamclf") as pool,
        ):
            try:
                return list(get_async(pool.submit, self.slots, graph.nodes, graph.results))
            except BaseException:
                tasks.stop(graph.name)
                raise

    persist = compute
