"""Stopwatches within a program. Time under `untimed` is taken off the process's total."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

CORES = len(os.sched_getaffinity(0))
PROBE_ROWS = 100  # answers are compared on this many leading rows
CLOCKS: dict[str, float] = {}


@contextmanager
def clock(*names: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    for name in names:
        CLOCKS[name] = CLOCKS.get(name, 0) + time.perf_counter() - start
