"""A least-recently-used cache of this process's open partitions, shared by its threads."""

import threading
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
Key = tuple[str, str]  # the name of a `CacheOwner`, and the name of a stored part


class CacheOwner:
    """Identifies a model's cache entries, which are dropped when this is garbage collected."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        weakref.finalize(self, _release, self.name)


@dataclass
class _CachedValue:
    size: int
    value: Any = None
    opening: threading.Lock = field(default_factory=threading.Lock)


_entries: dict[Key, _CachedValue] = {}  # the least recently used first
_lock = threading.RLock()  # reentrant, since a finalizer may run while its thread holds it


def fetch(key: Key, size: int, capacity: int, load: Callable[[], T]) -> T:
    """The cached value, else `load()`. It evicts before it loads, to stay within `capacity`."""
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
