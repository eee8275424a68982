"""XᵀX and XᵀY of one group of rows, centred, in a form that merges exactly.

Each row is written as u = [z, o, c] plus its levels. z is the numbers less an origin near their
mean, and 0 for a null; o is 1 where a nullable number is present; c marks the class. Moving the
origin by δ adds δ·o to z (δ·1 for a number with no nulls), which is linear. So sums of products
can be moved to any origin later: that merges two groups as in Chan, Golub and LeVeque, and fills
the nulls with a mean that was not known when they were read. Counts need no centring.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import ratio


@dataclass(frozen=True)
class Moments:
    origin: Floats  # (p,)
    nullable: Array  # (q,) sorted
    classes: Array  # (k,) sorted class numbers
    dense: Floats  # Σ w u uᵀ
    cross: Floats  # (L, p + q + k) Σ w u in each level
    pairs: Floats  # (L, L) weight of each two levels together, upper triangle only

    @property
    def class_start(self) -> int:
        return len(self.origin) + len(self.nullable)

    def sums(self) -> Floats:
        """Σ w u."""
        return self.dense[self.class_start :].sum(axis=0)

    def observed(self) -> Floats:
        """For each number, the weight of the rows where it is present."""
        sums = self.sums()
        weights = np.full(len(self.origin), sums[self.class_start :].sum())
        weights[self.nullable] = sums[len(self.origin) : self.class_start]
        return weights

    def moved(self, origin: Floats, nullable: Array, classes: Array) -> Moments:
        """The same rows about another origin, with room for more nullable numbers and classes."""
        p, start = len(origin), len(origin) + len(nullable)
        shift = self.origin - origin
        presence = p + np.searchsorted(nullable, self.nullable)
        members = start + np.searchsorted(classes, self.classes)

        def move(rows: Floats) -> Floats:
            out = np.zeros((len(rows), start + len(classes)))
            out[:, :start] = rows[:, self.class_start :].sum(axis=1, keepdims=True)
            out[:, self.nullable] = out[:, presence] = rows[:, p : self.class_start]
            out[:, :p] *= shift
            out[:, :p] += rows[:, :p]
            out[:, members] = rows[:, self.class_start :]
            return out

        dense = move(move(self.dense).T)
        return Moments(origin, nullable, classes, dense, move(self.cross), self.pairs)

    def merge(self, other: Moments) -> Moments:
        frame = common_frame([self, other])
        first, second = self.moved(*frame), other.moved(*frame)
        np.add(first.dense, second.dense, out=first.dense)
        return Moments(*frame, first.dense, first.cross + second.cross, self.pairs + other.pairs)

    def renumbered(self, class_map: Array, level_map: Array, levels: int) -> Moments:
        """The same rows, where old class k is `class_map[k]` and old level l is `level_map[l]`."""
        classes = class_map[self.classes]
        order = np.concatenate([np.arange(self.class_start), self.class_start + classes.argsort()])
        cross, pairs = np.zeros((levels, len(order))), np.zeros((levels, levels))
        cross[level_map] = self.cross[:, order]
        # Two levels of one column never meet and columns keep their order, so this stays upper.
        pairs[np.ix_(level_map, level_map)] = self.pairs
        dense = self.dense[np.ix_(order, order)]
        return Moments(self.origin, self.nullable, np.sort(classes), dense, cross, pairs)


def common_frame(groups: Sequence[Moments]) -> tuple[Floats, Array, Array]:
    """The groups' overall mean, nullable numbers and classes."""
    origins = np.array([group.origin for group in groups])
    weights = np.array([group.observed() for group in groups])
    reference = origins[weights.argmax(axis=0), np.arange(origins.shape[1])]
    offsets = sum(group.sums()[: len(reference)] for group in groups)
    offsets = offsets + ((origins - reference) * weights).sum(axis=0)
    return (
        reference + ratio(offsets, weights.sum(axis=0)),
        np.unique(np.concatenate([group.nullable for group in groups])),
        np.unique(np.concatenate([group.classes for group in groups])),
    )
