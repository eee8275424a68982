"""Keeps encoded rows in memory or on disk, so that a fit need not read and encode them again.

A `CachedRun` holds one task's rows in memory, or in a temporary file if they do not fit. If Dask
moves a file-backed one to another process, that process rereads the shards and writes a new file.
"""

import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from streamclf.arrays import Array
from streamclf.blocks.block import FeatureBlock
from streamclf.blocks.sparse import Sparse
from streamclf.errors import StreamclfError
from streamclf.models.examples import EXAMPLE_BYTES, Examples
from streamclf.models.parts import Part
from streamclf.sources.contract import Shard
from streamclf.stores.locations import Location, attempt

_BY_ROW = ("y", "w", "keys", "group_keys")
_SPARSE = ("starts", "slots", "values", "origins")
Read = Callable[[Shard], Iterator[Examples]]

_SPARE_DISK_BYTES = 1 << 30


@dataclass(frozen=True)
class SpilledRun:
    """Consecutive encoded rows that have been written to disk."""

    pieces: tuple[Part, ...]  # each holds the arrays of at most one batch
    levels: int  # the number of one-hot features
    slots: int = 0  # the number of hashed or sparse features

    @staticmethod
    def arrays(batch: Examples) -> dict[str, Array]:
        by_row = {name: getattr(batch, name) for name in _BY_ROW}
        present = {name: array for name, array in by_row.items() if array is not None}
        if (sparse := batch.x.sparse) is not None:
            present |= {name: getattr(sparse, name) for name in _SPARSE}
        return {"dense": batch.x.dense, "codes": batch.x.codes, **present}

    def load(self, piece: Part) -> Examples:
        arrays = piece.load()
        by_row: list[Any] = [arrays.get(name) for name in _BY_ROW]
        x = FeatureBlock.of(arrays["dense"], arrays["codes"], self.levels)
        if self.slots:
            x = replace(x, sparse=Sparse(width=self.slots, **{n: arrays[n] for n in _SPARSE}))
        return Examples(x, *by_row)


class ScratchFile:
    """A temporary file of arrays, shared by threads. It is unlinked, so a crash leaves nothing."""

    def __init__(self) -> None:
        self._folder, self._lock = Location.parse(tempfile.gettempdir()), threading.Lock()
        self._file = attempt(tempfile.TemporaryFile, self._folder, "write")

    @staticmethod
    def has_room(size: float) -> bool:
        try:
            return shutil.disk_usage(tempfile.gettempdir()).free > 2 * size
        except OSError:
            return False

    def save(self, name: str, arrays: Mapping[str, Array]) -> Part:
        def append() -> int:
            start = self._file.seek(0, os.SEEK_END)
            for array in arrays.values():
                np.save(self._file, array)
            self._file.flush()
            return start

        with self._lock:
            start = attempt(append, self._folder, "write")
        return _ScratchPart(self, start, tuple(arrays), sum(a.nbytes for a in arrays.values()))

    def read(self, start: int, names: tuple[str, ...]) -> dict[str, Array]:
        with self._lock:
            self._file.seek(start)
            return {name: np.load(self._file) for name in names}

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


@dataclass(frozen=True)
class _ScratchPart:
    file: ScratchFile
    start: int
    names: tuple[str, ...]
    nbytes: int
    identity = None

    def load(self) -> dict[str, Array]:
        return self.file.read(self.start, self.names)


@dataclass
class _Disk:
    """The temporary file that a process's `CachedRun`s share. It is deleted with the last run."""

    file: ScratchFile | None = None
    runs: dict[int, SpilledRun] = field(default_factory=dict)  # the saved rows, by task number
    failed: bool = False

    def save(self, batch: Examples) -> Part | None:
        """Write a batch to the file, or return None if the disk is nearly full or has failed."""
        if self.failed or not ScratchFile.has_room(_SPARE_DISK_BYTES / 2):
            return None
        try:
            self.file = file = self.file or ScratchFile()
            return file.save("", SpilledRun.arrays(batch))
        except StreamclfError:
            self.failed = True
            return None


_disks: WeakValueDictionary[str, _Disk] = WeakValueDictionary()


@dataclass(frozen=True)
class CachePlan:
    memory: int  # the bytes of memory that one `CachedRun` may hold
    name: str = field(default_factory=lambda: uuid.uuid4().hex)  # the cache's key in `_disks`


class CachedRun:
    """The cached rows of the consecutive shards that one task reads in every pass."""

    def __init__(self, plan: CachePlan, number: int, shards: Sequence[Shard]) -> None:
        self._plan, self._number, self._shards = plan, number, shards
        self._disk = _disks.setdefault(plan.name, _Disk())
        self._held: list[Examples] | None = None

    def fill(self, read: Read) -> None:
        held, size, batches = [], 0, self._from_shards(read)
        for batch in batches:
            held.append(batch)
            if (size := size + _size(batch)) > self._plan.memory:
                break
        else:
            self._held, self._shards = held, ()
            return
        for _ in self._saving(_draining(held, batches)):
            pass

    def batches(self, read: Read) -> Iterator[Examples]:
        if self._held is not None:
            return iter(self._held)
        if (run := self._disk.runs.get(self._number)) is not None:
            return map(run.load, run.pieces)
        return self._saving(self._from_shards(read))

    def _from_shards(self, read: Read) -> Iterator[Examples]:
        return (batch for shard in self._shards for batch in read(shard))

    def _saving(self, batches: Iterator[Examples]) -> Iterator[Examples]:
        pieces, widths, whole = [], (0, 0), True
        for batch in batches:
            if whole and (piece := self._disk.save(batch)):
                pieces.append(piece)
            else:
                whole, self._disk.failed = False, True
            widths = batch.x.levels, batch.x.slots
            yield batch
        if whole:
            self._disk.runs[self._number] = SpilledRun(tuple(pieces), *widths)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedRun, (self._plan, self._number, self._shards), {"_held": self._held}

    def __sizeof__(self) -> int:
        """The bytes that Dask sees. A run on disk overstates them, so that Dask won't move it."""
        return self._plan.memory if self._held is None else sum(map(_size, self._held))


def _size(batch: Examples) -> int:
    return batch.x.nbytes + EXAMPLE_BYTES * len(batch)


def _draining(held: list[Examples], rest: Iterator[Examples]) -> Iterator[Examples]:
    held.reverse()
    while held:
        yield held.pop()
    yield from rest
