"""Runs a graph on `distributed`, and turns a cluster's failures into clear errors."""

import pkgutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, as_completed
from distributed.comm import CommClosedError
from distributed.versions import get_package_info

from streamclf.errors import DataError, StreamclfError, TransientError
from streamclf.runtime import tasks
from streamclf.runtime.graph import TaskGraph
from streamclf.runtime.machine import machine_memory
from streamclf.runtime.peers import WorkerPeers
from streamclf.runtime.tasks import PYTHON, require_version
from streamclf.sources.contract import Deferred
from streamclf.stores.redaction import redact_url
from streamclf.version import build

_WORKER_WAIT = "60s"
_STOP_WAIT_SECONDS = 3
_MONITOR_SECONDS = 1
# A wide model makes a large graph, and Dask's warning about it has no advice for our users.
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1PB"}
_configuring = threading.Lock()  # Dask's settings are shared by all threads
# Sending `build` itself would stop a worker that cannot unpickle it.
_ASK_BUILD = pkgutil.resolve_name, "streamclf.version:BUILD"
# Their objects travel pickled. Other releases often read them, so these only explain a failure.
_DASK, _ARRAYS = ["dask", "distributed"], ["numpy", "pyarrow"]


class ClusterBackend:
    """Runs graphs through a `distributed` client, after checking its workers' versions."""

    distributed = True

    def __init__(self, client: Client, least_workers: int = 1) -> None:
        self._client = client
        self._address = redact_url(client.scheduler.address)
        self._worker_wait = parse_timedelta(dask.config.get("streamclf.worker-wait", _WORKER_WAIT))
        self._versions = Versions(client)
        with self._explaining_failures():
            client.sync(self._versions.check_scheduler)
            with self._requesting_a_worker():
                self._wait_for_workers(least_workers)
                by_address = client.scheduler_info(n_workers=-1)["workers"]
        workers = by_address.values()
        self.peers = WorkerPeers(tuple(sorted(by_address))) if len(workers) > 1 else None
        threads = [worker["nthreads"] for worker in workers] or [1]  # the last may just have left
        self.concurrency, self.threads = sum(threads), max(threads)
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
    def _requesting_a_worker(self) -> Iterator[None]:
        """Hold a dummy task, since an adaptive cluster starts a worker only when it has one."""
        demand = None if self._client.nthreads() else self._client.submit(abs, 0, pure=False)
        try:
            yield
        finally:
            if demand is not None:
                demand.release()

    @contextmanager
    def _running(self, graph: TaskGraph, advance: Callable[[int], None]) -> Iterator[list[Any]]:
        """Yields the finished results' futures. After a failure, no task goes on."""
        keys = list(dict.fromkeys([*graph.results, *graph.leaves]))
        with self._explaining_failures():
            placement = self._placement(graph.remote_keys())
            with _configuring, dask.config.set(_NO_SIZE_WARNING), dask.annotate(**placement):
                submitted = self._client.get(graph.nodes, keys, sync=False)
            futures = dict(zip(keys, submitted, strict=True))
            results = [futures[key] for key in graph.results]
            try:
                with self._monitoring(results):
                    self._follow(graph, futures, advance)
                    yield results
            except BaseException:
                for future in futures.values():
                    future.release()
                self._stop(graph)
                raise

    def _placement(self, keys: Sequence[Any]) -> dict[str, Any]:
        """Annotations that give a worker the same part of a store's rows in every pass.

        It has kept their bytes. An idle worker may still steal a task, and then fetches them.
        """
        threads = self._client.nthreads() if keys else {}
        if len(threads) < 2 or dask.get_annotations():  # the caller may have chosen workers
            return {}
        slots = [address for address in sorted(threads) for _ in range(threads[address])]
        homes = {key: [slots[at * len(slots) // len(keys)]] for at, key in enumerate(keys)}
        return {"workers": defaultdict(list, homes).__getitem__, "allow_other_workers": True}

    def _follow(
        self, graph: TaskGraph, futures: dict[Any, Any], advance: Callable[[int], None]
    ) -> None:
        """Wait for the futures, report progress, and raise the first failure."""
        amounts, wanted = dict(zip(graph.leaves, graph.amounts, strict=True)), set(graph.results)
        for future in as_completed(list(futures.values()), loop=self._client.loop):
            if future.status in ("error", "cancelled"):
                future.result()
            advance(amounts.get(future.key, 0))
            if future.key not in wanted:
                futures.pop(future.key).release()  # Only its merge task needs the summary now.

    @contextmanager
    def _monitoring(self, results: list[Any]) -> Iterator[None]:
        """Cancel the job if all workers stay away or an unfit one joins. Dask would not."""
        done, found = threading.Event(), []

        def monitor() -> None:
            with suppress(Exception):  # the job itself notices a lost scheduler
                try:
                    while not done.wait(_MONITOR_SECONDS):
                        self._wait_for_workers(1, done)
                except StreamclfError as error:
                    found.append(error)
                    self._client.cancel(results)

        threading.Thread(target=monitor, name="streamclf-watch", daemon=True).start()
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

        async def stop() -> Any:
            return await self._client.run(tasks.stop, graph.name, on_error="ignore")

        with suppress(Exception):  # the cluster itself may be what failed
            while self._is_connected() and (left := deadline - time.monotonic()) > 0:
                if not any(self._call_with_timeout(left, stop).values()):
                    break
                time.sleep(0.05)

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (StreamclfError, MemoryError):
            raise
        except Exception as error:
            difference = self._versions.difference
            note = f" Note that {difference}: install the same everywhere." if difference else ""
            if isinstance(error, KilledWorker):
                raise TransientError(
                    "Workers kept dying on one task. Most likely they lack memory: give a lower "
                    "--memory-limit, or the workers more. A worker that joins without streamclf "
                    f"installed dies too.{note}"
                ) from error
            if not self._is_connected() or isinstance(error, CancelledError | CommClosedError):
                raise TransientError(
                    f"The scheduler at {self._address} was lost, or it dropped the job. "
                    f"Run the same command again when the cluster is back.{note}"
                ) from error
            if difference:
                raise DataError(f"The job failed on the cluster with {error!r}.{note}") from error
            raise

    def _is_connected(self) -> bool:
        return bool(self._client.status == "running")

    def _wait_for_workers(self, least: int, done: threading.Event | None = None) -> None:
        deadline, done = time.monotonic() + self._worker_wait, done or threading.Event()
        while len(workers := self._client.nthreads()) < least and not done.wait(0.1):
            if time.monotonic() > deadline:
                had = f"{len(workers)} of the {least} workers wanted" if workers else "no workers"
                raise TransientError(
                    f"The cluster at {self._address} had {had} for {self._worker_wait:g} s. "
                    "Start them, or wait longer with DASK_STREAMCLF__WORKER_WAIT=10m, and run the "
                    "same command again."
                    + (" An adaptive cluster needs no --workers." if least > 1 else "")
                )
        self.concurrency = max(1, sum(workers.values()))
        self._check_workers(list(workers))

    def _check_workers(self, addresses: list[str]) -> None:
        """Check workers' versions. A busy one is asked later, and each task checks as well."""
        with suppress(TimeoutError):
            self._call_with_timeout(_STOP_WAIT_SECONDS, self._versions.check_workers, addresses)

    def _call_with_timeout(self, seconds: float, *call: Any) -> Any:
        """Run a coroutine with a time limit, since a worker that has died never answers."""
        return self._client.sync(*call, callback_timeout=seconds)


class Versions:
    """Checks that a cluster can run this client's work. It runs on the client's event loop.

    The requests carry no code, since bytecode from another Python would crash a worker.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._checked: set[str] = set()
        self.difference: str | None = None

    async def check_scheduler(self) -> None:
        self._compare("scheduler", await self._client.scheduler.versions(), _DASK)
        try:
            answer = await self._client.run_on_scheduler(*_ASK_BUILD)
        except (ImportError, AttributeError) as error:
            answer = error
        _require_build("The scheduler", answer)

    async def check_workers(self, addresses: Sequence[str]) -> None:
        if not (new := [address for address in addresses if address not in self._checked]):
            return
        question = {"op": "versions", "packages": _ARRAYS}
        reports = await self._client.scheduler.broadcast(
            msg=question, workers=new, on_error="ignore"
        )
        for address, report in reports.items():
            self._compare(f"worker {address}", report, _DASK + _ARRAYS)
        answers = await self._client.run(*_ASK_BUILD, workers=list(reports), on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, str | ImportError | AttributeError):  # else it has left
                _require_build(f"The worker {address}", answer)
                self._checked.add(address)

    def _compare(self, who: str, report: Mapping[str, Any], names: Sequence[str]) -> None:
        theirs, ours = report["packages"], get_package_info(names)
        require_version(f"The {who}", "Python", ".".join(theirs["python"].split(".")[:2]), PYTHON)
        for name in names:
            if self.difference is None and theirs.get(name) != ours[name]:
                has = f"has {name} {theirs.get(name)}"
                self.difference = f"the {who} {has} and this machine has {ours[name]}"


def _require_build(who: str, answer: str | ImportError | AttributeError) -> None:
    """Refuse another build. An `AttributeError` comes from a release that has no `BUILD`."""
    if isinstance(answer, AttributeError):
        answer = "of an earlier release"
    require_version(who, "streamclf", answer if isinstance(answer, str) else None, build())
