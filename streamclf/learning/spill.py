"""Runs of encoded rows, set aside so that each can be read without decoding those before it."""

import os
import shutil
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamclf.arrays import Array
from streamclf.blocks.block import FeatureBlock
from streamclf.blocks.sparse import Sparse
from streamclf.models.examples import Examples
from streamclf.models.parts import Part
from streamclf.stores.locations import Location, attempt

_BY_ROW = ("y", "w", "keys", "group_keys")
_SPARSE = ("starts", "slots", "values", "origins")


@dataclass(frozen=True)
class SpilledRun:
    pieces: tuple[Part, ...]  # each is at most a batch
    levels: int
    slots: int = 0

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
    """A temporary file of parts, shared by threads. It is unlinked, so a crash leaves nothing."""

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
