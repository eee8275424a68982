"""Limits BLAS to one thread, so that a k-NN index is the same on any number of cores."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

_limits: list[Any] = []
_lock = threading.Lock()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def on_one_thread() -> Iterator[int]:
    """Limit BLAS to one thread, as its rounding varies with the count. Yields the earlier count.

    The limit is global, so the first thread to enter sets it and the last to leave resets it.
    """
    with _lock:
        cores = min((library["num_threads"] for library in _blas().info()), default=1)
        cores, limit = _limits[0] if _limits else (cores, _blas().limit(limits=1))
        _limits.append((cores, limit))
    try:
        yield cores
    finally:
        with _lock:
            _limits.pop()
            if not _limits:
                limit.restore_original_limits()


def map_in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Apply `work` to each item, in as many threads as BLAS had before the limit (at most 8)."""
    with on_one_thread() as cores, ThreadPoolExecutor(min(cores, 8)) as pool:
        return list((pool.map if min(cores, len(items)) > 1 else map)(work, items))
