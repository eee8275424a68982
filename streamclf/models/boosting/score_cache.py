"""Each batch's scores from the last stage, so that a pass applies only the new trees.

They lie in a nameless file of the process that scored them. Scores that are not there, because the
batch was elsewhere or the disk is full, are computed again from the first tree.
"""

from __future__ import annotations

import os
import tempfile
import threading
import time
from contextlib import suppress

import numpy as np

from streamclf.arrays import Floats
from streamclf.models.boosting.forest import Forest
from streamclf.models.examples import Examples

_IDLE_SECONDS = 3600  # after which the next fit drops what a lost client left
_lock = threading.Lock()
_caches: dict[str, _ScoreFile] = {}


class _ScoreFile:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.used, self.end = time.monotonic(), 0
        self.places: dict[object, tuple[int, int]] = {}  # by batch: its offset, and its rounds

    def read(self, key: object, shape: tuple[int, int]) -> tuple[Floats | None, int]:
        offset, rounds = self.places.get(key, (0, 0))
        if not rounds:
            return None, 0
        data = os.pread(self.file.fileno(), 8 * shape[0] * shape[1], offset)
        return np.frombuffer(data).reshape(shape), rounds

    def write(self, key: object, scores: Floats, rounds: int) -> None:
        offset, _ = self.places.pop(key, (self.end, 0))
        self.used, self.end = time.monotonic(), max(self.end, offset + scores.nbytes)
        if os.pwrite(self.file.fileno(), scores.data, offset) == scores.nbytes:
            self.places[key] = offset, rounds

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()


def cached_scores(fit: str, forest: Forest, batch: Examples, features: Floats) -> Floats:
    """`forest.scores(features)`, where the forests of one `fit` only ever grow."""
    key = len(batch), batch.keys[[0, -1]].tobytes(), hash(features[:, [0, -1]].tobytes())
    cache, earlier, rounds = None, None, 0
    with _lock, suppress(OSError):
        for name in [n for n, c in _caches.items() if time.monotonic() - c.used > _IDLE_SECONDS]:
            del _caches[name]
        cache = _caches[fit] = _caches.get(fit) or _ScoreFile()
        earlier, rounds = cache.read(key, (len(forest.base), len(batch)))
    scores = forest.scores(features, earlier, rounds)
    if cache and rounds < forest.rounds:
        with _lock, suppress(OSError):
            cache.write(key, scores, forest.rounds)
    return scores


def release(fit: str) -> None:
    with _lock:
        _caches.pop(fit, None)
