"""How much better one model is than another on the same rows, with paired 95% intervals.

A gain is a weighted mean of differences, row by row, and its interval is a score interval that
allows for their skew. Where a few rows decide a gain, as with a rare class, the rows that would
show its spread may be missing altogether. So each variance also counts imagined rows of that kind.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.scoring.quality import SIGNIFICANCE
from streamclf.summaries.scores import ScoredRows, ScoreSample

SAMPLE_ROWS, ALL_SAMPLE_ROWS = 1 << 15, 1 << 17  # of a class: in one slice, and in all together
SAMPLE_ROW_BYTES = 2 * 40  # for a row of each class
_POWERS = np.arange(4)


@dataclass(frozen=True)
class PairedSums:
    """The mergeable summary of two models' results on the same rows."""

    powers: Floats  # (2, 4, 4): Σ wⁱdʲ, where d is a row's gain in accuracy, and then in log loss
    disagreement: float  # Σ w·d² in log loss, had each row's class been drawn uniformly
    class_squares: Floats  # Σ w² of the negative and of the positive rows
    margins: ScoreSample  # of those rows; its two columns are the two models' margins

    @staticmethod
    def of(differences: Floats, weights: Floats, ranked: ScoredRows, size: int) -> PairedSums:
        """`differences` holds each row's gains in accuracy and log loss, and its disagreement."""
        w = np.vander(weights, 4, increasing=True).T
        powers = np.stack([w @ np.vander(d, 4, increasing=True) for d in differences.T[:2]])
        squares = np.bincount(ranked.y, ranked.weights**2, 2).astype(np.float64)
        sample = ScoreSample.of(size, ranked)
        return PairedSums(powers, float(weights @ differences[:, 2]), squares, sample)

    def merge(self, other: PairedSums) -> PairedSums:
        size = min(self.margins.size, other.margins.size)
        return PairedSums(
            self.powers + other.powers,
            self.disagreement + other.disagreement,
            self.class_squares + other.class_squares,
            replace(self.margins, size=size).merge(other.margins),
        )

    def within(self, size: int) -> PairedSums:
        """A copy that samples at most `size` rows of each class."""
        if size >= self.margins.size:
            return self
        rows = ScoreSample.of(size, self.margins.rows).rows
        return replace(self, margins=replace(self.margins, size=size, rows=rows))

    def accuracy_gain(self) -> Json:
        """One imagined row favours each model, as in Bonett and Price's interval."""
        return _mean_gain("accuracy_gain", self.powers[0], 2, limit=1)

    def log_loss_gain(self) -> Json:
        """Two imagined rows have classes drawn uniformly, so they are often of a rare one."""
        imagined = 2 * self.disagreement / self.powers[1, 1, 0]
        return _mean_gain("log_loss_gain", self.powers[1], imagined, limit=np.inf)

    def auc_gain(self, gain: float) -> Json:
        """Put DeLong's interval around the gain. Its spread is estimated from the sample.

        Each class has one imagined row, which scores like a row of the other class.
        """
        rows, totals = self.margins.rows, self.margins.class_totals
        sizes = totals**2 / self.class_squares
        variance = skew = 0.0
        for k, sign in enumerate((-1, 1)):
            own, others = rows.take(rows.y == k), rows.take(rows.y != k)
            d, w = sign * _rank_gaps(own.scores, others), own.weights / own.weights.sum()
            errors, sampled = w * (d - w @ d), 1 / (sizes[k] * (w @ w))
            imagined = np.average(_rank_gaps(others.scores, others) ** 2, weights=others.weights)
            variance += sampled * (errors @ errors) + imagined / sizes[k] ** 2
            skew += sampled**2 * (errors**3).sum()
        return _interval("auc_gain", gain, variance, skew, sizes.min(), limit=1)


def _rank_gaps(margins: Floats, among: ScoredRows) -> Floats:
    """For each row, the share of `among` that the first model puts below it, less the second's."""
    first, second = (_share_below(margins[:, m], among.scores[:, m], among.weights) for m in (0, 1))
    return first - second


def _share_below(values: Floats, among: Floats, weights: Floats) -> Floats:
    """The share of the weight that lies below each value. A tie counts half."""
    order: Array = among.argsort()
    ranked, below = among[order], np.append(0, weights[order].cumsum()) / weights.sum()
    return (below[ranked.searchsorted(values)] + below[ranked.searchsorted(values, "right")]) / 2


def _mean_gain(name: str, powers: Floats, imagined: float, limit: float) -> Json:
    """The mean of d, from `powers[i, j]` = Σ wⁱdʲ. `imagined` is Σ d² of the imagined rows."""
    sums = powers / powers[1, 0] ** _POWERS[:, None]
    mean, size = sums[1, 1], 1 / sums[2, 0]
    variance = max(sums[2, :3] @ [mean**2, -2 * mean, 1], 0) + imagined / size**2
    skew = sums[3] @ [-(mean**3), 3 * mean**2, -3 * mean, 1]
    return _interval(name, mean, variance, skew, size, limit)


def _interval(
    name: str, gain: float, variance: float, skew: float, size: float, limit: float
) -> Json:
    """The g with (g - gain)² ≤ t²·(variance + (g - gain)·skew / variance), on `size` rows.

    `skew` is the estimate's third central moment. For a count, this is Wilson's interval.
    """
    from scipy.special import stdtrit

    t = stdtrit(max(size - 1, 1), 1 - SIGNIFICANCE / 2)
    shift = t * t * skew / (2 * variance) if variance else 0
    half = np.sqrt(t * t * variance + shift * shift)
    # The skew is itself a noisy estimate, so it may widen a side but never narrows the other.
    plain = t * np.sqrt(variance)
    low, high = gain - max(half - shift, plain), gain + max(half + shift, plain)
    return {name: gain, f"{name}_low": max(low, -limit), f"{name}_high": min(high, limit)}
