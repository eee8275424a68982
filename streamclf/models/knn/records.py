"""Training rows on their way into a partition, and the seeded samples that are drawn of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, scramble
from streamclf.models.examples import Examples
from streamclf.models.knn.space import Space

TAGS = np.dtype([("row", "<i8"), ("weight", "<f8"), ("class", "<i4"), ("key", "<u4")])


@dataclass(frozen=True)
class SeededDraw:
    """A seeded sample of the training rows. A smaller share draws a subset of a larger one's."""

    share: float
    seed: int

    def among(self, rows: Array) -> Array:
        return (scramble(rows, self.seed) >> np.uint64(11)) * 2.0**-53 < self.share


@dataclass(frozen=True)
class Records:
    stored: Array  # as `Space.stored` gives them
    tags: Array  # of the type `TAGS`

    def __len__(self) -> int:
        return len(self.tags)

    @staticmethod
    def of(run: Examples, first: int, space: Space) -> Records:
        keys = run.fold_keys >> np.uint64(32)
        tags = tags_of(np.arange(first, first + len(run)), run.weights(), run.y, keys)
        return Records(space.stored(run.x), tags)

    @staticmethod
    def join(some: Sequence[Records], space: Space) -> Records:
        stored = [each.stored for each in some]
        if len({each.dtype for each in stored}) > 1:
            stored = [space.points(each) for each in stored]
        return Records(np.concatenate(stored), np.concatenate([each.tags for each in some]))

    def take(self, rows: Array) -> Records:
        return Records(self.stored.take(rows, axis=0), self.tags.take(rows))


def tags_of(rows: Array, weights: Array, classes: Array, keys: Array) -> Array:
    tags = np.empty(len(rows), TAGS)
    tags["row"], tags["weight"], tags["class"], tags["key"] = rows, weights, classes, keys
    return tags
