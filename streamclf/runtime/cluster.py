"""Running a graph on `distributed`: a cluster that is up already, or local processes."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, KilledWorker, LocalCluster, as_completed

from streamclf.errors import DataError, TransientError, UsageError
from streamclf.runtime import tasks
from streamclf.runtime.budget import machine_memory
from streamclf.runtime.graph import Graph
from streamclf.storage.deferred import Deferred
from streamclf.version import __version__

_WORKER_WAIT_SECONDS = 60
_STOP_WAIT_SECONDS = 20


class Cluster:
    distributed = True

    def __init__(self, client: Client, least_workers: int = 1) -> None:
        self._client = client
        try:
            client.wait_for_workers(least_workers, timeout=_WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise TransientError(
                f"The cluster at {client.scheduler.address} had fewer than {least_workers} "
                f"workers after {_WORKER_WAIT_SECONDS} s. Start them, and run again."
            ) from None
        self._check_versions()
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.slots = sum(worker["nthreads"] for worker in workers)
        self.threads = max(worker["nthreads"] for worker in workers)
        # A worker pauses at four fifths of its limit.
        limits = [int(0.8 * worker["memory_limit"]) for worker in workers if worker["memory_limit"]]
        self.memory = min(limits, default=machine_memory())

    def compute(self, graph: Graph, advance: Callable[[int], None]) -> list[Any]:
        with self._stopping_on_failure(graph):
            return list(self._client.gather(self._run(graph, advance)))

    def persist(self, graph: Graph, advance: Callable[[int], None]) -> list[Any]:
        """Leave the results on the workers. A lost one is computed again."""
        with self._stopping_on_failure(graph):
            return [Deferred(future, {}) for future in self._run(graph, advance)]

    def _run(self, graph: Graph, advance: Callable[[int], None]) -> list[Any]:
        keys = list(dict.fromkeys([*graph.results, *graph.leaves]))
        futures = dict(zip(keys, self._client.get(graph.nodes, keys, sync=False), strict=True))
        results = [futures[key] for key in graph.results]
        amounts, wanted = dict(zip(graph.leaves, graph.amounts, strict=True)), set(graph.results)
        try:
            for future in as_completed(list(futures.values()), loop=self._client.loop):
                if future.status != "finished":
                    future.result()
                advance(amounts.get(future.key, 0))
                if future.key not in wanted:
                    futures.pop(future.key).release()  # its merge alone keeps the summary now
        except BaseException:
            for future in futures.values():
                future.release()
            raise
        return results

    @contextmanager
    def _stopping_on_failure(self, graph: Graph) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            deadline = time.monotonic() + _STOP_WAIT_SECONDS
            with suppress(Exception):  # the cluster itself may be what failed
                while time.monotonic() < deadline:
                    if not any(self._client.run(tasks.stop, graph.name).values()):
                        break
                    time.sleep(0.05)
            if isinstance(error, KilledWorker):
                raise TransientError(
                    "Workers kept dying on one task, most likely for lack of memory. "
                    "Give a lower --memory-limit, or the workers more."
                ) from error
            raise

    def _check_versions(self) -> None:
        def version() -> str | None:  # nested, so that it travels by value
            try:
                from streamclf.version import __version__ as installed
            except ImportError:
                return None
            return installed

        found = self._client.run(version) | {
            "the scheduler": self._client.run_on_scheduler(version)
        }
        for address, installed in found.items():
            if installed != __version__:
                has = f"has streamclf {installed}" if installed else "lacks streamclf"
                raise DataError(f"{address} {has}. Install streamclf {__version__} there.")


@contextmanager
def connect(address: str, least_workers: int) -> Iterator[Cluster]:
    try:
        client = Client(address, set_as_default=False)
    except OSError as error:
        raise TransientError(f"Cannot reach the scheduler at {address}: {error}.") from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(
            f"--scheduler is threads, processes or an address such as tcp://host:8786, and "
            f"{address!r} cannot be used: {error}."
        ) from error
    with client:
        yield Cluster(client, least_workers)


@contextmanager
def local_processes(count: int) -> Iterator[Cluster]:
    loopback = "127.0.0.1"
    with (
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            processes=True,
            host=loopback,
            dashboard_address=f"{loopback}:0",
            worker_dashboard_address=f"{loopback}:0",
            scheduler_kwargs={"dashboard": False},
            dashboard=False,
            memory_limit=0,
            silence_logs=logging.ERROR,
        ) as processes,
        Client(processes, set_as_default=False) as client,
    ):
        cluster = Cluster(client, count)
        cluster.memory = machine_memory() // count
        yield cluster
