"""Running a graph on `distributed`, and making sense of the ways in which a cluster fails."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, as_completed
from distributed.comm import CommClosedError

from streamclf.errors import StreamclfError, TransientError
from streamclf.runtime import tasks
from streamclf.runtime.budget import machine_memory
from streamclf.runtime.graph import TaskGraph
from streamclf.sources.deferred import Deferred
from streamclf.version import __version__

_WORKER_WAIT = "60s"
_STOP_WAIT_SECONDS = 3
_WATCH_SECONDS = 1


class ClusterBackend:
    distributed = True

    def __init__(self, client: Client, least_workers: int = 1) -> None:
        self._client = client
        self._address = client.scheduler.address
        self._patience = parse_timedelta(dask.config.get("streamclf.worker-wait", _WORKER_WAIT))
        self._checked: set[str] = set()
        with self._explaining():
            self._check_version("The scheduler", client.run_on_scheduler(_version_probe()))
            self._wait_for_workers(least_workers)
            workers = client.scheduler_info(n_workers=-1)["workers"].values()
        threads = [worker["nthreads"] for worker in workers] or [1]  # the last may just have left
        self.slots, self.threads = sum(threads), max(threads)
        # A worker pauses at four fifths of its limit.
        limits = [int(0.8 * worker["memory_limit"]) for worker in workers if worker["memory_limit"]]
        self.memory = min(limits, default=machine_memory())

    def compute(self, graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]:
        with self._running(graph, advance) as results:
            return list(self._client.gather(results))

    def persist(self, graph: TaskGraph, advance: Callable[[int], None]) -> list[Any]:
        """Leave the results on the workers. A lost one is computed again."""
        with self._running(graph, advance) as results:
            return [Deferred(future, {}) for future in results]

    @contextmanager
    def _running(self, graph: TaskGraph, advance: Callable[[int], None]) -> Iterator[list[Any]]:
        """Yields the finished results' futures. After a failure, no task goes on."""
        keys = list(dict.fromkeys([*graph.results, *graph.leaves]))
        with self._explaining():
            futures = dict(zip(keys, self._client.get(graph.nodes, keys, sync=False), strict=True))
            results = [futures[key] for key in graph.results]
            try:
                with self._watching(results):
                    self._follow(graph, futures, advance)
                    yield results
            except BaseException:
                for future in futures.values():
                    future.release()
                self._stop(graph)
                raise

    def _follow(
        self, graph: TaskGraph, futures: dict[Any, Any], advance: Callable[[int], None]
    ) -> None:
        amounts, wanted = dict(zip(graph.leaves, graph.amounts, strict=True)), set(graph.results)
        for future in as_completed(list(futures.values()), loop=self._client.loop):
            if future.status in ("error", "cancelled"):
                future.result()
            advance(amounts.get(future.key, 0))
            if future.key not in wanted:
                futures.pop(future.key).release()  # its merge alone keeps the summary now

    @contextmanager
    def _watching(self, results: list[Any]) -> Iterator[None]:
        """Dask waits for ever for workers that are gone, and takes any newcomer as it is."""
        done, found = threading.Event(), []

        def watch() -> None:
            with suppress(Exception):  # the job itself notices a lost scheduler
                try:
                    while not done.wait(_WATCH_SECONDS):
                        self._wait_for_workers(1, done)
                except StreamclfError as error:
                    found.append(error)
                    self._client.cancel(results)

        threading.Thread(target=watch, name="streamclf-watch", daemon=True).start()
        try:
            yield
        except Exception as error:
            if found:
                raise found[0] from None
            if not isinstance(error, StreamclfError) and self._is_connected():
                self._check_workers(list(self._client.nthreads()))  # the likeliest cause
            raise
        finally:
            done.set()

    def _stop(self, graph: TaskGraph) -> None:
        """Tell running tasks to end, and give them a moment to."""
        deadline = time.monotonic() + _STOP_WAIT_SECONDS
        with suppress(Exception):  # the cluster itself may be what failed
            while self._is_connected() and (left := deadline - time.monotonic()) > 0:
                if not any(self._ask_workers(left, tasks.stop, graph.name).values()):
                    break
                time.sleep(0.05)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise TransientError(
                "Workers kept dying on one task. Most likely they lack memory: give a lower "
                "--memory-limit, or the workers more. A worker that joins without streamclf "
                "installed dies too."
            ) from error
        except Exception as error:
            was_lost = isinstance(error, CancelledError | CommClosedError)
            if isinstance(error, StreamclfError) or (self._is_connected() and not was_lost):
                raise
            raise TransientError(
                f"The scheduler at {self._address} was lost, or it dropped the job. "
                "Run the same command again when the cluster is back."
            ) from error

    def _is_connected(self) -> bool:
        return bool(self._client.status == "running")

    def _wait_for_workers(self, least: int, done: threading.Event | None = None) -> None:
        deadline, done = time.monotonic() + self._patience, done or threading.Event()
        while len(workers := self._client.nthreads()) < least and not done.wait(0.1):
            if time.monotonic() > deadline:
                had = f"{len(workers)} of the {least} workers wanted" if workers else "no workers"
                raise TransientError(
                    f"The cluster at {self._address} had {had} for {self._patience:g} s. "
                    "Start them, and run the same command again."
                )
        self._check_workers(list(workers))

    def _check_workers(self, addresses: list[str]) -> None:
        """One that is too busy to answer is asked again later; each task also checks for itself."""
        if new := [address for address in addresses if address not in self._checked]:
            with suppress(TimeoutError):
                answers = self._ask_workers(_STOP_WAIT_SECONDS, _version_probe(), workers=new)
                for address, installed in answers.items():
                    self._check_version(f"The worker {address}", installed)
                    self._checked.add(address)

    def _ask_workers(self, seconds: float, *call: Any, **options: Any) -> dict[str, Any]:
        """A worker that has just died gives no answer, and would hold up the others' for long."""

        async def ask() -> Any:
            return await self._client.run(*call, on_error="ignore", **options)

        return dict(self._client.sync(ask, callback_timeout=seconds))

    @staticmethod
    def _check_version(who: str, installed: str | None) -> None:
        if installed != __version__:
            raise tasks.wrong_version(who, installed, __version__)


def _version_probe() -> Callable[[], str | None]:
    def version() -> str | None:  # nested, so that it travels by value
        try:
            from streamclf.version import __version__ as installed
        except ImportError:
            return None
        return installed

    return version
