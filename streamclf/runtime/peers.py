"""Lets a task hand a piece of its work to the worker whose cache suits it.

This only saves loading data. If a peer does not answer, the task does the piece itself.
Dask subtasks are not used: the task would have to secede, and then too many tasks would share
the memory limit.
"""

import asyncio
import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from distributed import get_worker, rpc

from streamclf.runtime import tasks
from streamclf.runtime.tasks import Sealed

T = TypeVar("T")
_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 300  # as long as Dask waits for a silent worker
_AVOID_SECONDS = 60
_failed_at: dict[str, float] = {}


@dataclass(frozen=True)
class WorkerPeers:
    """Implements `models.contract.Peers`."""

    addresses: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.addresses)

    def map(self, work: Callable[[Any], T], items: Sequence[tuple[int | None, Any]]) -> list[T]:
        try:
            worker = get_worker()
        except ValueError:
            worker = None
        if worker is None or worker.address not in self.addresses:
            return [work(item) for _, item in items]
        shared, answers = tasks.SharedFunction.of("Helping", work, 1), []
        begun: list[Future[T]] = []
        for peer, item in items:
            address = worker.address if peer is None else self.addresses[peer]
            call = _answer(worker, address, shared, item)
            begun.append(asyncio.run_coroutine_threadsafe(call, worker.loop.asyncio_loop))
        try:
            for future in begun:
                while not wait([future], 0.2).done:
                    tasks.checkpoint()
                answers.append(future.result())
        finally:
            for future in begun:
                future.cancel()
        return answers


async def _answer(worker: Any, address: str, work: tasks.SharedFunction, item: Any) -> Any:
    """Run a piece on the peer at `address`, or here if that peer fails or failed lately."""
    avoided = time.monotonic() - _failed_at.get(address, -_AVOID_SECONDS) < _AVOID_SECONDS
    if address != worker.address and not avoided:
        call = {"function": pickle.dumps(_serve), "args": pickle.dumps((work, Sealed(item)))}
        link = rpc(address, timeout=_CONNECT_SECONDS, connection_args=worker.connection_args)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS), link as peer:
                return (await peer.run(**call))["result"]
        except Exception:
            _failed_at[address] = time.monotonic()
    return await _serve(work, Sealed(item), worker)


async def _serve(work: tasks.SharedFunction, item: Sealed, dask_worker: Any) -> Any:
    """Run a piece on this worker, in a pool that has as many threads as the worker."""

    def run() -> Any:
        work.check_versions()
        return tasks.run_all(work, [item.open()], [0], as_list=True)[0]

    return await asyncio.wrap_future(_pool(dask_worker.state.nthreads).submit(run))


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "streamclf-peer")
