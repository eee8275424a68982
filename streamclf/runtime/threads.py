"""Running a graph on Dask's threaded scheduler."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from streamclf.runtime import tasks
from streamclf.runtime.graph import TaskGraph


class ThreadBackend:
    distributed = False

    def __init__(self, count: int, memory: int) -> None:
        self.slots = self.threads = count
        self.memory = memory

    def compute(self, graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]:
        from dask.local import get_async

        tasks.listeners[graph.name] = advance
        # Leaving this block waits for running tasks, so none is still writing after a failure.
        with ThreadPoolExecutor(self.slots, "streamclf") as pool:
            try:
                return list(get_async(pool.submit, self.slots, graph.nodes, graph.results))
            except BaseException:
                tasks.stop(graph.name)
                raise
            finally:
                del tasks.listeners[graph.name]

    persist = compute
