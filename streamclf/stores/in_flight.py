"""Runs a process's requests to stores many at a time, and fewer while a store throttles."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from typing import Any, TypeVar

from streamclf.stores.faults import is_throttling
from streamclf.stores.locations import Location, attempt

T = TypeVar("T")
_IDLE_SECONDS = 1  # after which a thread ends


class RequestPool:
    """Threads that make requests in the order given, but for urgent ones, which go first.

    The number at once is halved when a store throttles, and grows by one for each round of
    successes. The threads are daemons, so that a stalled request cannot keep a process alive.
    """

    def __init__(self, most: int) -> None:
        self._most, self._allowed = most, float(most)
        self._queue: deque[Callable[[], None]] = deque()
        self._threads = self._idle = self._running = 0
        self._queued, self._changed = threading.Condition(), threading.Condition()

    def submit(self, request: Callable[[], T], file: Location, urgent: bool = True) -> Future[T]:
        """Run a request as `attempt` does. Cancelling the future ends its retries too."""
        future: Future[T] = Future()

        def run() -> None:
            with suppress(InvalidStateError):  # it was cancelled
                try:
                    future.set_result(attempt(partial(self._try, request, future), file, "read"))
                except Exception as error:
                    future.set_exception(error)

        with self._queued:
            add = self._queue.appendleft if urgent else self._queue.append
            add(partial(copy_context().run, run))
            self._queued.notify()
            if is_short := self._idle < len(self._queue) and self._threads < self._most:
                self._threads += 1
        if is_short:
            threading.Thread(target=self._work, name="streamclf-request", daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            with self._queued:
                self._idle += 1
                self._queued.wait_for(lambda: self._queue, _IDLE_SECONDS)
                self._idle -= 1
                if not self._queue:
                    self._threads -= 1
                    return
                run = self._queue.popleft()
            run()
            del run  # it holds the fetched bytes

    def _try(self, request: Callable[[], T], future: Future[Any]) -> T:
        with self._changed:
            self._changed.wait_for(lambda: self._running + 1 <= self._allowed)
            self._running += 1
            allowed = self._allowed
        try:
            if future.cancelled():
                raise CancelledError
            result = request()
            self._allowed = min(self._most, self._allowed + 1 / self._allowed)
            return result
        except Exception as error:
            if is_throttling(error):  # requests that were refused together halve it only once
                self._allowed = max(1, min(self._allowed, allowed / 2))
            raise
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify(2)


def pool_of(file: Location) -> RequestPool:
    return _pool(file.protocol, file.most_requests, os.getpid())  # a fork has no threads


@cache
def _pool(protocol: str, most: int, process: int) -> RequestPool:
    return RequestPool(most)
