"""Priority sampling: a sample of fixed size that favours the rows with large gradients.

A row's priority is its size over a uniform draw, and the highest are kept. Weighing a kept row by
max(1, τ/size), where τ is the first priority left out, makes every sum over the sample unbiased.
"""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.boosting.features import BoostingFeatures
from streamclf.models.boosting.forest import Forest
from streamclf.models.examples import Examples
from streamclf.models.losses import LogisticLoss
from streamclf.models.sample import Holdout

SLACK = 1.25  # a summary holds up to this many times its size, so that most merges copy nothing
_SALT = 0xB0057
_LEAST_MAPPED_VALUES = 4096
_IDLE_SECONDS = 3600  # after which the next fit drops what a lost client left
_lock = threading.Lock()
_caches: dict[str, _ScoreFile] = {}


@dataclass(frozen=True)
class SampledRows:
    table: Array  # (n, features)
    y: Array
    weights: Floats
    scores: Floats  # (n, outputs)
    sizes: Floats
    priorities: Floats

    def take(self, rows: Array) -> SampledRows:
        table, *rest = (getattr(self, field.name)[rows] for field in fields(self))
        return SampledRows(_apart(table, table.dtype), *rest)


@dataclass(frozen=True)
class PrioritySample:
    """Every row whose priority is above `threshold`, in row order."""

    size: int
    threshold: float
    pieces: list[SampledRows]
    fits_float32: bool = True  # whether that type holds every value of every row that was seen

    def __len__(self) -> int:
        return sum(len(piece.y) for piece in self.pieces)

    def merge(self, other: PrioritySample) -> PrioritySample:
        both = PrioritySample(
            self.size,
            max(self.threshold, other.threshold),
            self.pieces + other.pieces,
            self.fits_float32 and other.fits_float32,
        )
        return both.cut() if len(both) > SLACK * self.size else both

    def cut(self) -> PrioritySample:
        """To at most `size` rows. It empties this one's list as it goes, to hold no row twice."""
        threshold, pieces = self.threshold, []
        if len(self) > self.size:
            priorities = np.concatenate([piece.priorities for piece in self.pieces])
            threshold = max(threshold, np.partition(priorities, -self.size - 1)[-self.size - 1])
        self.pieces.reverse()
        while self.pieces:
            piece = self.pieces.pop()
            if (kept := piece.priorities > threshold).any():
                pieces.append(piece if kept.all() else piece.take(kept))
        return replace(self, threshold=float(threshold), pieces=pieces)

    def column(self, name: str) -> Array:
        return np.concatenate([getattr(piece, name) for piece in self.pieces])

    def weights(self) -> Floats:
        return self.column("weights") * np.maximum(1, self.threshold / self.column("sizes"))


@dataclass(frozen=True)
class Sampler:
    """One pass: it scores the held-out rows or the others, and keeps a sample of them."""

    features: BoostingFeatures
    forest: Forest
    kappa: Floats  # scaled so that the mean row weighs 1
    holdout: Holdout
    held_out: bool
    size: int
    dtype: type = np.float64
    floor: float | None = None  # that is added to a gradient's size; None samples uniformly
    cutoff: float = 0  # rows up to this priority are dropped at once
    stage: int = 0
    fit: str = ""  # names the cache of scores

    def sizes(self, scores: Floats, y: Array, weights: Floats) -> Floats:
        if self.floor is None:
            return np.ones(len(y))
        gradients = LogisticLoss(len(self.kappa)).gradient(scores, y)
        return weights * (np.abs(gradients).max(axis=1) + self.floor)

    def __call__(self, batches: Iterator[Examples]) -> PrioritySample:
        sample = PrioritySample(self.size, self.cutoff, [])
        for batch in batches:
            sample = sample.merge(self._of_batch(batch, sample.threshold))
        return sample

    def _of_batch(self, batch: Examples, threshold: float) -> PrioritySample:
        features, weights = self.features.of(batch.x, batch), batch.weights(self.kappa)
        if self.forest.rounds:
            scores = cached_scores(self.fit, self.forest, batch, features).T
        else:
            scores = self.forest.scores(features).T
        sizes = self.sizes(scores, batch.y, weights)
        priorities = sizes / (1 - batch.draws(_SALT + self.stage))
        wanted = (self.holdout.takes(batch) == self.held_out) & (weights > 0)
        rows = np.flatnonzero(wanted & (priorities > threshold))
        table = _apart(features.T[rows], self.dtype)
        rest = (array[rows] for array in (batch.y, weights, scores, sizes, priorities))
        pieces = [SampledRows(table, *rest)] if len(rows) else []
        return PrioritySample(self.size, threshold, pieces, self.held_out and _is_narrow(features))


def _apart(table: Array, dtype: Any) -> Array:
    """A copy in pages of its own. On the heap it would pin the holes that large batches leave."""
    if table.size < _LEAST_MAPPED_VALUES:
        return np.ascontiguousarray(table, dtype)
    pages = mmap.mmap(-1, table.size * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
    copy: Array = np.frombuffer(pages, dtype).reshape(table.shape)
    copy[:] = table
    return copy


def _is_narrow(values: Floats) -> bool:
    with np.errstate(over="ignore"):
        return not any((np.abs(row - row.astype(np.float32)) > 0).any() for row in values)


class _ScoreFile:
    """Each batch's scores from the last stage, so that a pass applies only the new trees.

    They lie in a nameless file of the process that scored them. Scores that are missing, because
    the batch was elsewhere or the disk is full, are computed again from the first tree.
    """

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


def release_scores(fit: str) -> None:
    with _lock:
        _caches.pop(fit, None)
