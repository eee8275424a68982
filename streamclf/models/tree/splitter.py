"""Splitting one node from its histogram, or growing a whole branch from its rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.tree.bins import Bins
from streamclf.models.tree.split_search import (
    ENTROPIES,
    LEFT,
    ORDERINGS,
    RIGHT,
    TIE,
    SplitSearch,
    best_feature,
)

_NO_LEVELS = np.zeros(0, np.int64)


@dataclass(frozen=True, slots=True)
class Split:
    feature: int
    default_left: bool  # where nulls go, and the levels that are not listed
    last_left_bin: int = 0  # of a number
    threshold: float = 0.0
    levels: Array = field(default_factory=lambda: _NO_LEVELS)  # those that go the other way


@dataclass(slots=True)
class Node:
    """A node of a tree that is still growing."""

    depth: int
    total: Floats  # (K + 1,) the weight w of each class, and the rows
    split: Split | None = None
    children: tuple[Node, ...] = ()

    @property
    def rows(self) -> int:
        return int(self.total[-1])


@dataclass(frozen=True)
class BinnedRows:
    bins: Array  # (features, n)
    y: Array
    w: Floats

    def take(self, rows: Array) -> BinnedRows:
        return BinnedRows(self.bins.take(rows, axis=1), self.y[rows], self.w[rows])

    @staticmethod
    def join(runs: list[BinnedRows]) -> BinnedRows:
        return BinnedRows(
            np.concatenate([run.bins for run in runs], axis=1),
            np.concatenate([run.y for run in runs]),
            np.concatenate([run.w for run in runs]),
        )


@dataclass(frozen=True)
class Splitter:
    """Finds the splits of nodes, for one loss and within the limits on depth and leaf size."""

    bins: Bins
    kappa: Floats
    psi: Floats | None  # None for one-hot, and for logistic loss
    logistic: bool
    max_depth: int
    min_leaf: int

    def may_split(self, node: Node) -> bool:
        mixed = np.count_nonzero(node.total[:-1] * self.kappa) > 1
        return bool(mixed) and node.depth < self.max_depth and node.rows >= 2 * self.min_leaf

    def split(self, depth: int, histogram: Floats) -> Node:
        """The node of this histogram, with its two children if it can be split."""
        starts = self.bins.starts
        node = Node(depth, histogram[: starts[1]].sum(axis=0))
        no_rows = np.zeros((0, 0), self.bins.dtype), _NO_LEVELS, _NO_LEVELS, np.zeros(0)
        feature, sides = self._search(node, np.arange(len(self.kappa)), histogram, *no_rows)
        if feature >= 0:
            cells = histogram[starts[feature] : starts[feature + 1]]
            self._divide(node, feature, sides, [cells[sides == s].sum(0) for s in (LEFT, RIGHT)])
        return node

    def grow(self, depth: int, rows: BinnedRows) -> Node:
        """The node of these rows, with all that is below it."""
        everything = np.arange(len(rows.y))
        top = Node(depth, self._total(rows, everything))
        waiting = [(top, everything)]
        while waiting:
            node, own = waiting.pop()
            if self.may_split(node):
                waiting += self._split_rows(node, rows, own)
        return top

    def _split_rows(self, node: Node, rows: BinnedRows, own: Array) -> list[tuple[Node, Array]]:
        classes = np.flatnonzero(node.total[:-1])
        given = rows.bins, own, np.searchsorted(classes, rows.y[own]), rows.w[own]
        feature, sides = self._search(node, classes, np.zeros((0, 0)), *given)
        if feature < 0:
            return []
        goes_left = sides[rows.bins[feature, own]] == LEFT
        halves = own[goes_left], own[~goes_left]
        self._divide(node, feature, sides, [self._total(rows, half) for half in halves])
        return list(zip(node.children, halves, strict=True))

    def _total(self, rows: BinnedRows, own: Array) -> Floats:
        total = np.bincount(rows.y[own], rows.w[own], len(self.kappa) + 1).astype(np.float64)
        total[-1] = len(own)
        return total

    def _search(self, node: Node, classes: Array, *histogram_and_rows: Array) -> tuple[int, Array]:
        """The best feature, and the side of each of its bins."""
        bins, kappa, total = self.bins, self.kappa[classes], node.total[np.append(classes, -1)]
        weight = kappa @ total[:-1]
        shares = kappa * total[:-1] / weight
        if not self.logistic:  # squares of weights could overflow
            kappa, weight = kappa / weight, 1.0
        psi = self._centred(classes, shares)
        left, sides = np.zeros(len(total)), np.zeros(bins.widths.max(), np.int8)
        merit = np.array([-np.inf, TIE * weight])
        rules = self.logistic, self.min_leaf, *self._steepest(psi, weight)
        search = SplitSearch(kappa, total, psi, *rules, ENTROPIES, left, merit, sides)
        numbers = bins.columns.numbers
        directions = _directions(psi, shares) if numbers < len(bins.widths) else np.zeros((0, 0))
        feature = best_feature(
            search, bins.starts, bins.null_bins, numbers, directions, *histogram_and_rows
        )
        return feature, sides[: bins.widths[feature]]

    def _steepest(self, centred: Floats, weight: float) -> tuple[float, float]:
        """The slope and slack that bound what a side's loss can fall by when it gives rows up.

        Square loss falls by at most Δ·diameter². Entropy falls by at most Δ(1 + log(KW/Δ)), which
        is concave, and so lies below its tangent at Δ = W/256.
        """
        if self.logistic:
            return math.log(256 * len(centred)), weight / 256
        return (4 * float((centred**2).sum(axis=1).max()) if centred.size else 2.0), 0.0

    def _centred(self, classes: Array, shares: Floats) -> Floats:
        """ψ centred on the node's mean and scaled to at most 1, which changes no split."""
        if self.psi is None:
            return np.zeros((len(classes), 0))
        centred = self.psi[classes] - shares @ self.psi[classes]
        return np.ascontiguousarray(centred / np.abs(centred[shares > 0]).max())

    def _divide(self, node: Node, feature: int, sides: Array, totals: list[Floats]) -> None:
        """Give the node its two children, and the split that sends each bin to its side."""
        left, right = node.children = tuple(Node(node.depth + 1, total) for total in totals)
        default_left = left.rows >= right.rows
        if feature >= self.bins.columns.numbers:
            levels = np.flatnonzero(sides == (RIGHT if default_left else LEFT))
            node.split = Split(feature, default_left, levels=levels)
            return
        null_bin = self.bins.null_bins[feature]
        if null_bin >= 0 and sides[null_bin]:
            default_left = bool(sides[null_bin] == LEFT)
        above = int(np.argmax(sides == RIGHT))
        below = int(np.flatnonzero(sides[:above] == LEFT)[-1])
        node.split = Split(feature, default_left, below, self.bins.threshold(feature, below, above))


def _directions(centred: Floats, shares: Floats) -> Floats:
    """For each of the heaviest classes, how far each class lies in its direction.

    Cutting levels sorted by this finds the best set for two classes or a one-dimensional ψ.
    """
    count = min(ORDERINGS, np.count_nonzero(shares))
    heaviest = np.argsort(-shares.round(9), kind="stable")[:count]
    if centred.shape[1]:
        return centred[heaviest] @ centred.T
    return (heaviest[:, None] == np.arange(len(shares))).astype(np.float64)
