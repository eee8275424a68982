"""A least-recently-used cache of loaded k-NN partitions and ids, shared by a process's threads."""

import threading
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
Key = tuple[str, str]  # the name of a `CacheOwner`, and the name of a stored part


class CacheOwner:
    """A token that names one model's cache entries. Garbage collecting the token drops them."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        weakref.finalize(self, _release, self.name)


@dataclass
class _CachedValue:
    size: int
    value: Any = None
    opening: threading.Lock = field(default_factory=threading.Lock)


_entries: dict[Key, _CachedValue] = {}  # ordered from least to most recently used
# The lock is reentrant because garbage collection may call `_release` in a thread that holds it.
_lock = threading.RLock()


def fetch(key: Key, size: int, capacity: int, load: Callable[[], T]) -> T:
    """Return the value cached under `key`, calling `load` to make it if there is none.

    Old entries are evicted first, so that the value's `size` bytes fit within `capacity`.
    """
    with _lock:
        entry = _entries.pop(key, None) or _CachedValue(size)
        excess = size + sum(other.size for other in list(_entries.values())) - capacity
        for oldest in list(_entries):
            if excess <= 0:
                break
            excess -= _entries.pop(oldest, _CachedValue(0)).size
        _entries[key] = entry
    with entry.opening:
        if entry.value is None:
            entry.value = load()
        return entry.value


def holds(key: Key) -> bool:
    return key in _entries


def clear() -> None:
    with _lock:
        _entries.clear()


def _release(owner: str) -> None:
    with _lock:
        for key in list(_entries):
            if key[0] == owner:
                _entries.pop(key, None)
