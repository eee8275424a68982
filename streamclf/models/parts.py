"""A model's arrays come in parts, which may be in memory or stored and loaded on demand."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import DataError

T = TypeVar("T")
_REMEDY = "Restore the model from a copy, or fit it again."


class Part(Protocol):
    """A picklable handle to some named arrays of plain numbers."""

    @property
    def names(self) -> Collection[str]: ...

    @property
    def nbytes(self) -> int: ...

    @property
    def identity(self) -> str | None:
        """A checksum of the contents, to cache by; None if they are in memory anyway."""

    def load(self) -> dict[str, Array]:
        """The arrays, not to be changed. A missing or damaged part raises `DataError`."""


class Checkpoint:
    """The state from which a later run of this job goes on, if this one is cut short.

    This one keeps nothing: a job that has no output folder is never resumed.
    """

    def load(self) -> dict[str, Array] | None:
        """What an earlier run saved last."""
        return None

    def save(self, arrays: Mapping[str, Array]) -> None:
        """Replace the state. The arrays must not change afterwards: they may be written later."""

    def flush(self) -> None:
        """Write the last state now."""


class RowFile(Protocol):
    """A picklable handle to an array that was set aside, which gives any run of its rows."""

    def __getitem__(self, rows: slice, /) -> Array: ...


class PartStore(Protocol):
    """Where a task puts the parts that it builds. Picklable; saving twice is harmless."""

    def save(self, name: str, arrays: Mapping[str, Array]) -> Part: ...

    def find(self, name: str) -> Part | None:
        """The part that an interrupted run of the same job saved under this name."""

    def scratch(self) -> AbstractContextManager[Callable[[Array], RowFile]]:
        """A picklable function that sets an array aside, for any task, until the block ends."""

    def checkpoint(self) -> Checkpoint: ...


@dataclass(frozen=True)
class MemoryPart:
    arrays: Mapping[str, Array]
    identity = None

    @property
    def names(self) -> Collection[str]:
        return self.arrays.keys()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def load(self) -> dict[str, Array]:
        return dict(self.arrays)


class MemoryStore:
    """Keeps parts in this process, for data that is in memory already."""

    def save(self, name: str, arrays: Mapping[str, Array]) -> Part:
        return MemoryPart(arrays)

    def find(self, name: str) -> Part | None:
        return None

    def checkpoint(self) -> Checkpoint:
        return Checkpoint()

    def scratch(self) -> AbstractContextManager[Callable[[Array], RowFile]]:
        return nullcontext(np.asarray)


def named_part(parts: Mapping[str, Part], name: str) -> Part:
    if name not in parts:
        raise DataError(f"The model lacks its {name}. {_REMEDY}")
    return parts[name]


def read_part(part: Part, name: str, read: Callable[[Mapping[str, Array]], T]) -> T:
    """Load a part and return `read` of it. A `DataError` from `read` is reported as damage."""
    arrays = part.load()
    try:
        return read(arrays)
    except DataError as fault:
        raise DataError(f"The model's {name} is damaged: {fault}. {_REMEDY}") from None


class CheckpointSection(Checkpoint):
    """One member's part of the checkpoint of a model that fits several members in turn."""

    def __init__(self, whole: Checkpoint, name: str) -> None:
        self._whole, self._prefix = whole, f"{name}."
        whole.flush()
        self._saved = whole.load() or {}

    def load(self) -> dict[str, Array] | None:
        own = (key for key in self._saved if key.startswith(self._prefix))
        return {key.removeprefix(self._prefix): self._saved[key] for key in own} or None

    def save(self, arrays: Mapping[str, Array]) -> None:
        self._saved = self._saved | {self._prefix + key: array for key, array in arrays.items()}
        self._whole.save(self._saved)

    def flush(self) -> None:
        self._whole.flush()
