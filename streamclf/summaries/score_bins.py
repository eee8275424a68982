"""Scores of two classes in disjoint bins, which bound the AUC and the average precision.

Only the order of the scores within a bin is unknown, so the best and worst orders give bounds.
If the bounds are far apart, the bins that cause this are split for another pass.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import ratio


def sortable_keys(scores: Floats) -> Array:
    """Map floats to integers that sort in the same order."""
    return _flipped((np.asarray(scores, np.float64) + 0.0).view(np.int64))  # -0 + 0 is 0


def key_values(keys: Array) -> Floats:
    return _flipped(keys).view(np.float64)


def _flipped(bits: Array) -> Array:
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


@dataclass(frozen=True)
class BinGrid:
    """How to bin `sortable_keys`: at `edges`, or by dropping low bits until `most` bins suffice."""

    most: int
    edges: Array | None = None


@dataclass(frozen=True)
class BoundedSum:
    """A sum over the bins, known to lie within `slack.sum()` of `value`."""

    value: float
    slack: Floats  # the most error that each bin can contribute


@dataclass(frozen=True)
class ScoreBins:
    """Bins of scores in rising order. Their bounds are `sortable_keys`, so any scale works."""

    low: Array  # the lowest key in each bin
    high: Array
    negative: Floats  # the weight of the negative rows in each bin
    positive: Floats
    grid: BinGrid
    shift: int = 0  # how many low bits of a key are dropped, if the grid has no edges

    @staticmethod
    def of(scores: Floats, is_positive: Array, weights: Floats, grid: BinGrid) -> ScoreBins:
        return ScoreBins.of_keys(sortable_keys(scores), is_positive, weights, grid)

    @staticmethod
    def of_keys(keys: Array, is_positive: Array, weights: Floats, grid: BinGrid) -> ScoreBins:
        order = keys.argsort()
        keys, weights, is_positive = keys[order], weights[order], is_positive[order]
        return ScoreBins(keys, keys, weights * ~is_positive, weights * is_positive, grid)._joined()

    def merge(self, other: ScoreBins) -> ScoreBins:
        order = np.concatenate([self.low, other.low]).argsort(kind="stable")
        low, high, negative, positive = (
            np.concatenate([getattr(self, name), getattr(other, name)])[order]
            for name in ("low", "high", "negative", "positive")
        )
        grid = min(self.grid, other.grid, key=lambda grid: grid.most)
        shift = max(self.shift, other.shift)
        return ScoreBins(low, high, negative, positive, grid, shift)._joined()

    def within(self, most: int) -> ScoreBins:
        if most >= self.grid.most or self.grid.edges is not None:
            return self
        return replace(self, grid=BinGrid(most))._joined()

    def _joined(self) -> ScoreBins:
        """A copy in which the bins that lie in the same interval of `grid` are merged."""
        if not len(self.low):
            return self
        shift = self.shift
        if self.grid.edges is not None:
            apart = np.diff(self.grid.edges.searchsorted(self.low, "right")) > 0
        else:
            differing = (self.low[1:] ^ self.low[:-1]).view(np.uint64)
            if (spare := len(differing) - self.grid.most) >= 0:
                shift = max(shift, int(np.partition(differing, spare)[spare]).bit_length())
            apart = differing >= 1 << min(shift, 63)
        starts = np.append(0, np.flatnonzero(apart) + 1)
        negative, positive = (np.add.reduceat(w, starts) for w in (self.negative, self.positive))
        high = np.maximum.reduceat(self.high, starts)
        return ScoreBins(self.low[starts], high, negative, positive, self.grid, shift)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.negative.any() and self.positive.any())

    @cached_property
    def auc(self) -> BoundedSum:
        negative, positive = (w / w.sum() for w in (self.negative, self.positive))
        halves = negative * positive / 2
        value = (positive * negative.cumsum() - halves).sum()
        return BoundedSum(min(float(value), 1.0), halves * (self.low < self.high))

    @cached_property
    def average_precision(self) -> BoundedSum:
        """Σ Δrecall · precision over the distinct scores, from the top."""
        total = self.positive.sum()
        negative, positive = self.negative / total, self.positive / total
        hits, alarms = positive[::-1].cumsum()[::-1], negative[::-1].cumsum()[::-1]
        hits_above, alarms_above = np.append(hits[1:], 0), np.append(alarms[1:], 0)
        tied = positive * hits / (hits + alarms)
        # At best a bin's positives tie above its negatives. At worst they rank singly below them.
        best = positive * ratio(hits, hits + alarms_above)
        worst = positive - alarms * np.log1p(ratio(positive, hits_above + alarms))
        spread = self.low < self.high
        value = np.where(spread, (best + worst) / 2, tied).sum()
        return BoundedSum(min(float(value), 1.0), np.abs(best - worst) / 2 * spread)

    @property
    def slack(self) -> float:
        """The most by which the AUC or the average precision can differ from its exact value."""
        if not self.has_both_classes:
            return 0.0
        return float(max(self.auc.slack.sum(), self.average_precision.slack.sum()))

    def finer(self, tolerance: float, most: int) -> BinGrid:
        """A grid with up to `most` more cuts, chosen to bring the slack within the tolerance."""
        # m cuts reduce a bin's slack to about slack / m, so cuts proportional to √slack are best.
        roots = np.sqrt(np.maximum(self.auc.slack, self.average_precision.slack))
        wanted = min(max(3 * roots.sum() ** 2 / tolerance, most / 16), most)
        cuts = np.diff(np.floor(roots.cumsum() * (wanted / roots.sum())), prepend=0).astype(int)
        return self.cut(cuts)

    def cut(self, cuts: Array) -> BinGrid:
        """A grid that cuts bin i evenly in `cuts[i]` places."""
        owners = np.repeat(np.arange(len(cuts)), cuts)
        steps = np.arange(len(owners)) - (cuts.cumsum() - cuts)[owners] + 1
        spans = (self.high - self.low).view(np.uint64)[owners]
        offsets = np.ceil(spans * (steps / (cuts[owners] + 1))).astype(np.uint64)
        inner = self.low[owners] + np.minimum(offsets, spans).view(np.int64)
        edges = np.unique(np.concatenate([self.low, inner]))
        return BinGrid(len(edges), edges)

    def error_curve(self, points: int) -> tuple[Floats, Floats]:
        """False positive and false negative rates, at evenly spread points of the ROC curve."""
        false_alarm, hit = (
            np.append(0, w[::-1].cumsum()) / w.sum() for w in (self.negative, self.positive)
        )
        reached = (false_alarm + hit).searchsorted(np.linspace(0, 2, points))
        # Keep each point's predecessor too, so that a long straight segment keeps both ends.
        kept = np.unique(np.clip(np.concatenate([reached - 1, reached]), 0, len(hit) - 1))
        return false_alarm[kept].clip(0, 1), (1 - hit[kept]).clip(0, 1)
