"""Encoded rows that are kept between passes: in memory if they fit, else on the worker's disk.

A cache is never the only copy. A process that is handed one without its file, as when Dask moves
it, reads the shards again and writes a file of its own.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from streamclf.errors import StreamclfError
from streamclf.learning.spill import ScratchFile, SpilledRun
from streamclf.models.examples import Examples
from streamclf.models.parts import Part
from streamclf.sources.contract import Shard

Read = Callable[[Shard], Iterator[Examples]]

_SPARE_DISK_BYTES = 1 << 30


@dataclass
class _Disk:
    """One process's file for a cache. It is deleted once no `CachedRun` refers to it."""

    file: ScratchFile | None = None
    runs: dict[int, SpilledRun] = field(default_factory=dict)
    failed: bool = False

    def save(self, batch: Examples) -> Part | None:
        """Write a batch. Return None if the disk is nearly full or fails: it is then read again."""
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
    memory: int  # the bytes that one run may hold
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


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
        """Report a run on disk as large too, since Dask runs a task where its largest input is."""
        return self._plan.memory if self._held is None else sum(map(_size, self._held))


def _size(batch: Examples) -> int:
    return batch.x.nbytes + 28 * len(batch)


def _draining(held: list[Examples], rest: Iterator[Examples]) -> Iterator[Examples]:
    held.reverse()
    while held:
        yield held.pop()
    yield from rest
