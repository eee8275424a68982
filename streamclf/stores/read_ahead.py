"""Fetches the bytes that tasks will read from a store before they ask for them.

A shard lists its `Read`s. Each task has a plan of its shards' reads, and starts as many as fit in
its share of memory. Once it has started them all, it starts those of the tasks that come next.
A plan only saves time: `take` fetches whatever was not planned.
"""

from __future__ import annotations

import math
import threading
import uuid
from bisect import bisect
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, pairwise
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, TypeVar

from streamclf.stores import ranges
from streamclf.stores.in_flight import pool_of
from streamclf.stores.kept import KeptBytes, on_worker
from streamclf.stores.locations import MOST_REQUESTS, Location
from streamclf.stores.stamps import Status

SMALL_FILE_BYTES = 512 << 10  # fetching this much takes less time than a request's wait
_PIECE_BYTES = 8 << 20  # of one request
_AHEAD_BYTES = 96 << 20  # for each task, which is enough to keep every connection busy
_MOST_HELD_BYTES = 512 << 20
_GAP_BYTES = 256 << 10  # that a read may fetch needlessly, to save requests
_LEAST_READ_BYTES = 64 << 10  # a read counts as this much, which bounds their number
_LEAST_REQUESTS = 8  # at once in a download, however little memory there is
_POLL_SECONDS = 0.1

T = TypeVar("T")
Parts = list[tuple[int, memoryview]]  # bytes of a file, each with its start


class Read(NamedTuple):
    """Ranges of one version of a file that are needed together, such as a row group's columns."""

    file: Location
    status: Status
    ranges: tuple[tuple[int, int], ...]
    is_shared: bool = False  # with another task, so that it is kept even in the last pass

    @staticmethod
    def whole(file: Location, status: Status, is_shared: bool = False) -> Read:
        return Read(file, status, ((0, status[0]),), is_shared)

    @property
    def size(self) -> int:
        return max(_LEAST_READ_BYTES, sum(stop - start for start, stop in self.ranges))


class RemoteShard(Protocol):
    @property
    def read_ahead_bytes(self) -> int:
        """The most fetched bytes that its task may hold; 0 if its files are local."""

    def reads(self) -> Iterator[Read]: ...


def share_of(task_bytes: int | None) -> int:
    """The most fetched bytes that a task with this much memory may hold."""
    return min((task_bytes or 1 << 30) // 4, _MOST_HELD_BYTES)


def joined(spans: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """The ranges in order, with those that are close together made one."""
    ordered, result = sorted(spans), list[tuple[int, int]]()
    for start, stop in ordered:
        if result and start - result[-1][1] <= _GAP_BYTES // len(ordered):
            result[-1] = result[-1][0], max(stop, result[-1][1])
        elif start < stop:
            result.append((start, stop))
    return tuple(result)


def within(parts: Parts, start: int, stop: int) -> memoryview | None:
    """A range of a file, if one of these parts has all of it."""
    if count := bisect(parts, start, key=itemgetter(0)):
        first, data = parts[count - 1]
        if stop <= first + len(data):
            return data[start - first : stop - first]
    return None


def _fill(
    view: memoryview, file: Location, status: Status, start: int, kept: KeptBytes, keep: bool
) -> memoryview:
    with kept.turn(file, start) if keep else nullcontext():
        for low, high in joined(kept.fill(view, file, status, start)):
            ranges.fetch_into(part := view[low - start : high - start], file, status, low)
            if keep:
                kept.add(file, status, low, part)
    return view


class _Fetch:
    """A read that has been started. A range that is all on the disk is copied only when wanted."""

    def __init__(self, read: Read, scope: _Scope, urgent: bool, keep: bool) -> None:
        self.read, self._kept, self._keep = read, scope.kept, keep or read.is_shared
        self._futures: list[Future[memoryview]] = []
        self._started = {
            start: self._start(start, stop, urgent)
            for start, stop in read.ranges
            if self._kept.lacks(read.file, read.status, start, stop)
        }

    def _start(self, start: int, stop: int, urgent: bool) -> memoryview:
        file, status, view = self.read.file, self.read.status, ranges.new_buffer(stop - start)
        count = -(-len(view) // _PIECE_BYTES)
        for low, high in pairwise(len(view) * index // count for index in range(count + 1)):
            piece = view[low:high], file, status, start + low
            request = partial(_fill, *piece, self._kept, self._keep)
            self._futures.append(pool_of(file).submit(request, file, urgent))
        return view

    def _from_disk(self, start: int, stop: int) -> memoryview:
        view = ranges.new_buffer(stop - start)
        has_failed = self._kept.fill(view, self.read.file, self.read.status, start)
        return self._start(start, stop, urgent=True) if has_failed else view

    def result(self) -> Parts:
        parts = [
            (start, self._started.get(start) or self._from_disk(start, stop))
            for start, stop in self.read.ranges
        ]
        _wait(self._futures)
        return parts

    def close(self) -> None:
        for future in self._futures:
            future.cancel()


class _Plan:
    """The reads of one task. `lock` is held while they are started, by any task of the pass."""

    def __init__(self, shards: Sequence[RemoteShard]) -> None:
        self.room = min((shard.read_ahead_bytes for shard in shards), default=0)
        self.lock, self.ahead, self.in_use = threading.Lock(), 0, 0
        self._reads = chain.from_iterable(shard.reads() for shard in shards)
        self._next: Read | None = None
        self._started: deque[_Fetch] = deque()
        self._overtaken: Counter[Read] = Counter()  # taken before the plan came to them

    def advance(self, scope: _Scope, room: float) -> bool:
        """Start reads until they would hold over `room` bytes. True if none is left to start."""
        while read := self._next or next(self._reads, None):
            self._next = read
            if self._overtaken[read]:
                self._overtaken -= Counter([read])
            elif self.ahead + read.size > room:
                return False
            else:
                self._started.append(_Fetch(read, scope, urgent=False, keep=scope.keeps_rows))
                self.ahead += read.size
            self._next = None
        return True

    def claim(self, read: Read, scope: _Scope) -> _Fetch:
        with self.lock:
            self.in_use += read.size
            if fetch := next((each for each in self._started if each.read == read), None):
                self._started.remove(fetch)
                self.ahead -= read.size
                return fetch
            self._overtaken[read] += 1
        return _Fetch(read, scope, urgent=True, keep=scope.keeps_rows)

    def close(self) -> None:
        with self.lock:
            self._reads, self._next = chain(), None
            while self._started:
                self._started.pop().close()


@dataclass(frozen=True)
class _Scope:
    """What the running code reads with. A job, its pass and its task each add to it."""

    kept: KeptBytes = field(default_factory=KeptBytes)
    job: str = ""  # a name by which workers tell jobs apart
    keeps_rows: bool = False  # if not, only the ends of files are kept
    sizes: deque[int] = field(default_factory=lambda: deque(maxlen=4))  # of the last files opened
    waiting: dict[int, _Plan] = field(default_factory=dict)  # of the tasks to come, in order
    threads: int = 1
    plan: _Plan | None = None
    check: Callable[[], None] = lambda: None  # raises if the job has stopped


_scopes: ContextVar[_Scope | None] = ContextVar("scope", default=None)


def _scope() -> _Scope:
    return _scopes.get() or _Scope()


@contextmanager
def _within(scope: _Scope) -> Iterator[None]:
    token = _scopes.set(scope)
    try:
        yield
    finally:
        _scopes.reset(token)


@contextmanager
def for_job() -> Iterator[None]:
    """Keep what this process fetches until the block ends, where there is disk for it."""
    scope = _Scope(job=uuid.uuid4().hex, keeps_rows=True)
    try:
        with _within(scope):
            yield
    finally:  # a notebook keeps a failed job's traceback, which refers to the scope
        scope.kept.discard()


def current_job() -> tuple[str, bool]:
    """The arguments of `for_worker`, for the tasks that are made here."""
    scope = _scopes.get()
    return (scope.job, scope.keeps_rows) if scope else ("", False)


@contextmanager
def for_worker(job: str, keeps_rows: bool) -> Iterator[None]:
    """Keep what a task fetches for the job's later tasks in the same worker."""
    # With no sizes, small files are not fetched whole early: another worker may read their rows.
    with on_worker(job) as kept, _within(_Scope(kept, job, keeps_rows, sizes=deque(maxlen=0))):
        yield


def last_pass() -> AbstractContextManager[None]:
    """Do not keep the rows that are fetched in this block, as they will not be read again."""
    return _within(replace(_scope(), keeps_rows=False))


@contextmanager
def for_pass(tasks: Iterable[Any], cores: int, threads: int) -> Iterator[Callable[[], Any]]:
    """Plan for tasks that run in this process. Each of their threads must call what is yielded.

    `tasks` has the items of each task, in the order in which they will start. The threads share
    the memory of as many tasks as there are `cores`.
    """
    scope = _scope()
    plans = {id(items): _Plan(shards) for items in tasks if (shards := remote_shards(items))}
    for plan in plans.values():
        plan.room = plan.room * cores // threads
    try:
        yield partial(_scopes.set, replace(scope, waiting=plans, threads=cores, plan=None))
    finally:
        while plans:
            plans.popitem()[1].close()


@contextmanager
def for_task(items: Sequence[Any], check: Callable[[], None]) -> Iterator[None]:
    """Read ahead for the shards among a task's items. `check` is called while it waits."""
    scope = _scope()
    plan = scope.waiting.pop(id(items), None) or _Plan(remote_shards(items))
    with closing(plan), _within(replace(scope, plan=plan, check=check)):
        yield


def remote_shards(item: Any) -> list[RemoteShard]:
    if type(item) in (list, tuple):
        return [shard for each in item for shard in remote_shards(each)]
    return [item] if getattr(item, "read_ahead_bytes", 0) else []


@contextmanager
def take(read: Read) -> Iterator[Parts]:
    """The bytes of a read, which count against the task's memory until the block ends."""
    scope = _scope()
    plan = scope.plan or _Plan([])
    fetch = plan.claim(read, scope)
    try:
        _advance(plan, scope)
        yield fetch.result()
    finally:
        fetch.close()
        plan.in_use -= read.size


def _advance(plan: _Plan, scope: _Scope) -> None:
    """Start the task's reads, then those of waiting tasks, whose bytes all threads answer for."""
    waiting = list(islice(scope.waiting.copy().values(), MOST_REQUESTS))
    spare = min(plan.room - plan.in_use, _AHEAD_BYTES)
    lent = sum(each.ahead for each in waiting)
    with plan.lock:
        if not plan.advance(scope, spare - lent / scope.threads):
            return
    room = (spare - plan.ahead) * scope.threads
    for each in waiting:
        with each.lock:
            if not each.advance(scope, min(room, each.room)):
                return
            room -= each.ahead


def download(read: Read, room: int) -> KeptBytes | None:
    """Put a read that is too large to hold on the disk, `room` bytes at a time, if it fits there.

    If the job has kept all that it may, the result is a file for this read alone.
    """
    scope, file, status = _scope(), read.file, read.status
    is_kept = not any(scope.kept.lacks(file, status, *each) for each in read.ranges)
    if not is_kept and not scope.kept.has_room(read.size):
        scope = replace(scope, kept=KeptBytes())
        if not scope.kept.has_room(read.size):
            return None
    size = min(max(room // _LEAST_REQUESTS, _LEAST_READ_BYTES), _PIECE_BYTES)
    pieces = (
        (at, min(at + size, stop)) for start, stop in read.ranges for at in range(start, stop, size)
    )
    missing = (piece for piece in pieces if scope.kept.lacks(file, status, *piece))
    while some := tuple(islice(missing, max(1, min(room // size, MOST_REQUESTS)))):
        with closing(_Fetch(Read(file, status, some), scope, urgent=True, keep=True)) as fetch:
            fetch.result()
    return scope.kept


def read_range(
    file: Location, status: Status, start: int, stop: int, kept: KeptBytes | None = None
) -> memoryview:
    """Read a range that was not planned ahead, from the bytes `kept` by `download` if possible."""
    scope, read = _scope(), Read(file, status, ((start, stop),))
    scope = replace(scope, kept=kept) if kept else scope
    with closing(_Fetch(read, scope, urgent=True, keep=scope.keeps_rows)) as fetch:
        return fetch.result()[0][1]


def request_range(file: Location, status: Status, start: int, stop: int) -> Future[memoryview]:
    """Start what `read_range` does, for a caller that cannot block."""
    scope, view = _scope(), ranges.new_buffer(stop - start)
    request = partial(_fill, view, file, status, start, scope.kept, scope.keeps_rows)
    return pool_of(file).submit(request, file)


def read_metadata(wanted: Iterable[tuple[Location, Status, int, int]]) -> list[bytes]:
    """Small ranges of files, such as footers. They are kept for the rest of the job."""
    scope = _scope()
    with ExitStack() as stack:
        reads = (Read(file, status, ((start, stop),)) for file, status, start, stop in wanted)
        fetches = [stack.enter_context(closing(_Fetch(r, scope, True, keep=True))) for r in reads]
        return [bytes(fetch.result()[0][1]) for fetch in fetches]


def tails(files: Sequence[Location], most: int) -> Iterator[tuple[Status | None, bytes]]:
    """Yield each file's status, or None if it is not there, and its last bytes.

    While the files turn out small they are fetched whole and kept, which saves a request each.
    """
    scope = _scope()

    def fetch(file: Location) -> tuple[Status | None, bytes]:
        are_small = max(scope.sizes.copy(), default=math.inf) <= SMALL_FILE_BYTES
        whole = are_small and scope.keeps_rows and scope.kept.has_room(SMALL_FILE_BYTES)
        status, data = ranges.fetch_tail(file, SMALL_FILE_BYTES if whole else most)
        if status:
            scope.sizes.append(status[0])
            scope.kept.add(file, status, status[0] - len(data), data)
        return status, bytes(data[-most:])

    alone = len(files) > MOST_REQUESTS and not scope.sizes  # fetch one first, to learn the size
    for some in (files[:alone], files[alone:]):
        yield from fetch_each(fetch, some, 2 * MOST_REQUESTS)


def fetch_each(
    request: Callable[[Location], T], files: Iterable[Location], ahead: int
) -> Iterator[T]:
    """Yield the result of a request for each file, with `ahead` (1 or more) under way."""
    futures = (pool_of(file).submit(partial(request, file), file, False) for file in files)
    started = deque(islice(futures, ahead))
    try:
        while started:
            _wait([started[0]])
            started.extend(islice(futures, 1))
            yield started.popleft().result()
    finally:
        for future in started:
            future.cancel()


def _wait(futures: Iterable[Future[Any]]) -> None:
    """Wait for the futures, and raise the first fault among them, or the job's stop."""
    check = _scope().check
    while futures:
        done, futures = wait(futures, _POLL_SECONDS, FIRST_EXCEPTION)
        for future in done:
            future.result()
        if futures:
            check()
