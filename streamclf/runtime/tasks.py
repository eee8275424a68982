"""The code around every task, in whichever process runs it.

It limits BLAS's threads, reports progress, stops a failed job's tasks and merges summaries.
"""

import sys
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

import cloudpickle

from streamclf.errors import DataError
from streamclf.stores import read_ahead
from streamclf.version import build

_opening = threading.Lock()  # unpickling imports, and NumPy's imports fail side by side
PYTHON = "{}.{}".format(*sys.version_info)

_lock = threading.Lock()
_running: Counter[str] = Counter()  # tasks by the name of their graph
_stopped: set[str] = set()
_blas_limits: list[Any] = []
_current = threading.local()
# Only a graph that runs in the client's own process has a listener.
_listeners: dict[str, Callable[[int], None]] = {}
# Enough tasks to even out the workers' loads, to show progress and to make a cluster grow,
# and few enough that a pass costs the scheduler seconds.
_TASKS_PER_THREAD, _TASKS = 32, (128, 1024)
_FEW_TASKS_PER_THREAD = 4


class Sealed:
    """A value that crosses a cluster as pickled bytes, and is never pickled within a process.

    The scheduler passes it on unread, and a worker checks its versions before it opens it.
    """

    def __init__(self, value: Any, is_pickled: bool = False) -> None:
        self._contents = value, is_pickled

    def open(self) -> Any:
        if self._contents[1]:
            with _opening:
                if self._contents[1]:
                    self._contents = cloudpickle.loads(self._contents[0]), False
        return self._contents[0]

    def __reduce__(self) -> tuple[Any, ...]:
        value, is_pickled = self._contents
        return Sealed, (value if is_pickled else cloudpickle.dumps(value), True)


class StoppedError(Exception):
    """Ends a task whose job has failed or been interrupted."""


@dataclass(frozen=True)
class SharedFunction:
    """The function that a graph's tasks share. It is one node, so a worker unpickles it once."""

    function: Sealed
    graph_name: str
    blas_threads: int = 1
    version: str | None = None  # the client's build, once this has left the client's process
    python: str = PYTHON  # the client's
    job: tuple[str, bool] = field(default_factory=read_ahead.current_job)

    @classmethod
    def of(cls, title: str, function: Callable[[Any], Any], blas_threads: int) -> Self:
        return cls(Sealed(function), f"{title.lower().split()[0]}-{uuid.uuid4().hex}", blas_threads)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"version": self.version or build()}

    def check_versions(self) -> None:
        require_version("A worker", "Python", PYTHON, self.python)
        if self.version is not None:
            require_version("A worker", "streamclf", build(), self.version)


def require_version(who: str, name: str, installed: str | None, wanted: str) -> None:
    if installed != wanted:
        has = f"has {name} {installed}" if installed else f"lacks {name}"
        raise DataError(f"{who} {has}. Install {name} {wanted} there, as on this machine.")


def run_all(
    work: SharedFunction, items: Sequence[Any], amounts: Sequence[int], as_list: bool
) -> Any:
    """The results for a run of items, or their merge."""
    work.function.open()  # Unpickling may load another BLAS, which must be limited too.
    keeping = read_ahead.for_worker(*work.job) if work.version and work.job[0] else nullcontext()
    with _limiting_blas(work), keeping, read_ahead.for_task(items, checkpoint):
        results = (run(work, *pair) for pair in zip(items, amounts, strict=True))
        return list(results) if as_list else merged(results)


def run(work: SharedFunction, item: Any, amount: int) -> Any:
    """Apply the work to one item, which stands for `amount` of the stage's progress."""
    _take_core()
    outer = getattr(_current, "task", None)
    _current.task = task = {"graph": work.graph_name, "left": amount}
    try:
        checkpoint()
        result = work.function.open()(item)
        checkpoint(task["left"])
        return result
    finally:
        _current.task = outer


def on_core(cores: threading.Semaphore, task: Callable[..., Any], *arguments: Any) -> Any:
    """Run a task in a pool that has more threads than may compute at once."""
    _current.cores, _current.has_core = cores, False
    _take_core()
    try:
        return task(*arguments)
    finally:
        release_core()


def release_core() -> None:
    """Let another task compute, as the rest of this item only waits for a store."""
    if getattr(_current, "has_core", False):
        _current.has_core = False
        _current.cores.release()


def _take_core() -> None:
    if not getattr(_current, "has_core", True):
        _current.has_core = _current.cores.acquire()


@contextmanager
def listening(graph_name: str, advance: Callable[[int], None]) -> Iterator[None]:
    """Send the progress of a graph that runs in this process to `advance`."""
    _listeners[graph_name] = advance
    try:
        yield
    finally:
        del _listeners[graph_name]


def checkpoint(done: Any = 0) -> None:
    """Called between batches: reports progress, and ends the task if its job has stopped."""
    task = getattr(_current, "task", None)
    if task is None:
        return
    if task["graph"] in _stopped:
        raise StoppedError
    done = min(done, task["left"])
    if done and (listener := _listeners.get(task["graph"])):
        task["left"] -= done
        listener(done)


def stop(graph_name: str) -> int:
    """Make the graph's tasks end at their next checkpoint. Returns how many are still running."""
    with _lock:
        _stopped.add(graph_name)
        return _running[graph_name]


@contextmanager
def _limiting_blas(work: SharedFunction) -> Iterator[None]:
    """Count a running task. BLAS's limit is global, so the first sets it and the last resets it."""
    with _lock:
        if not _running:
            _blas_limits.append(_blas().limit(limits=work.blas_threads))
        _running[work.graph_name] += 1
    try:
        yield
    finally:
        with _lock:
            _running[work.graph_name] -= 1
            if not _running[work.graph_name]:
                del _running[work.graph_name]
            if not _running:
                _blas_limits.pop().restore_original_limits()


_controllers: dict[bool, Any] = {}


def _blas() -> Any:
    """Return a cached controller. Finding libraries is slow, and only SciPy adds another BLAS."""
    from threadpoolctl import ThreadpoolController

    with_scipy = "scipy.linalg" in sys.modules
    if with_scipy not in _controllers:
        _controllers[with_scipy] = ThreadpoolController().select(user_api="blas")
    return _controllers[with_scipy]


def run_length(items: int, concurrency: int) -> int:
    """Choose the items in a task: a power of two, so that it is a branch of `merged`'s tree."""

    def count(length: int) -> int:
        return -(-items // length)

    def duration(length: int) -> int:
        return -(-count(length) // concurrency) * length

    length, wanted = 1, min(max(_TASKS_PER_THREAD * concurrency, _TASKS[0]), _TASKS[1])
    while count(length) > wanted:
        if count(length) <= _FEW_TASKS_PER_THREAD * concurrency and duration(2 * length) > duration(
            length
        ):
            break  # longer runs would leave cores idle
        length *= 2
    return length


def merged(summaries: Iterable[Any]) -> Any:
    """Merge neighbours pairwise, then the pairs, and so on, holding few summaries at a time."""
    waiting: list[Any] = []
    for count, summary in enumerate(summaries, 1):
        while not count % 2:
            summary, count = waiting.pop().merge(summary), count // 2
        waiting.append(summary)
    summary = waiting.pop()
    while waiting:
        summary = waiting.pop().merge(summary)
    return summary
