"""The state of an unfinished fit, as one file in its work folder."""

import io
import math
import time
from collections.abc import Mapping
from zipfile import BadZipFile

import numpy as np

from streamclf.arrays import Array
from streamclf.models.parts import Checkpoint
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location

CHECKPOINT_NAME = "checkpoint.npz"
_WORK_A_WRITE = 20  # in time, so that passes which are quicker than a write do not wait for it


class FileCheckpoint(Checkpoint):
    def __init__(self, run: Location) -> None:
        self._file = run / CHECKPOINT_NAME
        self._unwritten: Mapping[str, Array] | None = None
        self._due = -math.inf

    def load(self) -> dict[str, Array] | None:
        try:
            with np.load(io.BytesIO(files.read_bytes(self._file) or b"")) as stored:
                return dict(stored)
        except (EOFError, BadZipFile, ValueError, TypeError, NotImplementedError):
            return None  # absent or damaged, which only costs its passes

    def save(self, arrays: Mapping[str, Array]) -> None:
        self._unwritten = arrays
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._unwritten is None:
            return
        start, archive = time.monotonic(), io.BytesIO()
        np.savez(archive, allow_pickle=False, **self._unwritten)
        files.write_whole(self._file, lambda: [archive.getbuffer()])
        self._unwritten, self._due = None, start + _WORK_A_WRITE * (time.monotonic() - start)
