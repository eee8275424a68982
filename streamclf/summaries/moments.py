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
from streamclf.summaries.raw import (
    FEW_CLASSES,
    centre_into,
    class_sums,
    level_class_weights,
    observed_means,
    ratio,
    tile_like,
)

# A builder re-centres whenever its weight has grown this much, which bounds the cancellation.
_RECENTRE_GROWTH = 64
_TILE_ROWS = 8192  # stays in cache; any shorter, and NumPy copies through its own buffers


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


class MomentsBuilder:
    """Adds batches into one `Moments` in place."""

    def __init__(self, numbers: int, levels: int, classes: Array) -> None:
        width = numbers + len(classes)
        self._sums = Moments(
            *(np.zeros(numbers), np.zeros(0, np.int64), classes),
            *(np.zeros((width, width)), np.zeros((levels, width)), np.zeros((levels, levels))),
        )
        self._unplaced = np.arange(numbers)  # numbers with no value yet, and so no origin
        self._weight = 0.0
        self._recentre_at = 0.0

    def add(
        self, numbers: Array, nullable: Array, codes: Array, y: Array, w: Floats | None
    ) -> None:
        """`y` counts within this group's classes."""
        tiles = max(1, len(y) // _TILE_ROWS)
        for index in range(tiles):
            rows = slice(len(y) * index // tiles, len(y) * (index + 1) // tiles)
            self._make_room(numbers[:, rows], nullable)
            self._add_tile(
                numbers[:, rows], codes[:, rows], y[rows], None if w is None else w[rows]
            )

    def _add_tile(self, numbers: Array, codes: Array, y: Array, w: Floats | None) -> None:
        sums, start = self._sums, self._sums.class_start
        few = len(sums.classes) <= FEW_CLASSES
        tile = self._tile(numbers, y if few else None)
        if not few:
            self._add_classes(tile, codes, y, w)
        if len(codes):
            self._add_levels(tile, codes, w)
        if w is not None:
            tile *= np.sqrt(w)
        width = len(sums.dense) if few else start
        sums.dense[:width, :width] += tile @ tile.T
        self._recentre(len(y) if w is None else float(w.sum()))

    def finish(self) -> Moments:
        return self._sums

    def _make_room(self, numbers: Array, nullable: Array) -> None:
        sums = self._sums
        if len(self._unplaced):
            fresh = len(self._unplaced) == len(numbers)
            means = observed_means(numbers if fresh else numbers[self._unplaced])
            sums.origin[self._unplaced] = np.nan_to_num(means)
            self._unplaced = self._unplaced[np.isnan(means)]
        if len(nullable) and not np.isin(nullable, sums.nullable).all():
            self._sums = sums.moved(sums.origin, np.union1d(sums.nullable, nullable), sums.classes)

    def _tile(self, numbers: Array, y: Array | None) -> Floats:
        """The rows' u as columns, with the class marks only if `y` is given."""
        sums, p, start = self._sums, len(numbers), self._sums.class_start
        tile = tile_like(numbers, start if y is None else len(sums.dense))
        tile[p:start] = ~centre_into(tile[:p], numbers, sums.origin, sums.nullable)
        if y is not None:
            tile[start:] = np.arange(len(sums.classes), dtype=y.dtype)[:, None] == y
        return tile

    def _add_classes(self, tile: Floats, codes: Array, y: Array, w: Floats | None) -> None:
        sums, start, count = self._sums, len(tile), len(self._sums.classes)
        by_class = class_sums(tile, y, w, count)
        sums.dense[start:, :start] += by_class
        sums.dense[:start, start:] += by_class.T
        diagonal = np.arange(start, start + count)
        sums.dense[diagonal, diagonal] += np.bincount(y, w, count)
        sums.cross[:, start:] += level_class_weights(codes, y, w, len(sums.cross), count)

    def _add_levels(self, tile: Floats, codes: Array, w: Floats | None) -> None:
        from streamclf.summaries import kernels

        codes = np.ascontiguousarray(codes)
        weights = np.ones(codes.shape[1]) if w is None else np.array(w)
        kernels.add_tile_sums(codes, np.ascontiguousarray(tile), weights, self._sums.cross)
        kernels.add_pairs(codes, weights, self._sums.pairs)

    def _recentre(self, added: float) -> None:
        first = self._weight == 0
        self._weight += added
        if self._weight > self._recentre_at:
            self._recentre_at = self._weight * _RECENTRE_GROWTH
            if not first:
                self._sums = self._sums.moved(*common_frame([self._sums]))
