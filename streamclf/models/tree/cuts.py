"""Where to cut a number into bins, for the tree and for boosting."""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.expressions.widths import safe_thresholds

_GAPS, _REPEATS = 8, 8  # the most that get cuts of their own
_TAIL_ROWS = 8 * 2 ** np.arange(9)


def choose_cuts(values: Floats, rows: Array, bins: int) -> Floats:
    """The rising upper bounds of at most `bins` bins, the last of them infinite.

    `values` are distinct and sorted, and `rows` counts each. Most cuts are quantiles. Those alone
    would hide a rare value among its neighbours, so the tails, the widest gaps and the most
    repeated values are cut off too.
    """
    halves = values.astype(np.float64) / 2  # so that no sum or difference overflows
    after = np.arange(len(values) - 1)
    if len(values) > bins:
        ranks, tails = rows.cumsum(), _TAIL_ROWS[rows.sum() / bins > _TAIL_ROWS]
        repeated = _largest(rows, _REPEATS)
        repeated = repeated[rows[repeated] > 4 * rows.mean()]
        ends = np.searchsorted(ranks, np.append(tails, ranks[-1] - tails))
        special = np.unique(np.r_[ends, _largest(np.diff(halves), _GAPS), repeated - 1, repeated])
        after = np.union1d(special, _quantiles(rows, bins - len(special)))
        after = after[(after >= 0) & (after < len(values) - 1)]
    low, high, middle = values[after], values[after + 1], halves[after] + halves[after + 1]
    cuts = np.where((low <= middle) & (middle < high), middle, low)
    return np.append(safe_thresholds(cuts, high), np.inf)


def _largest(values: Array, count: int) -> Array:
    """The places of up to `count` values that are larger than all the rest."""
    return np.flatnonzero(values > np.sort(values)[-count - 1])


def _quantiles(rows: Array, bins: int) -> Array:
    """The position of the value that ends each bin but the last. No value fills several bins."""
    most = rows.sum() / bins
    for _ in range(8 if rows.max() > most else 0):
        most = max(np.minimum(rows, most).sum() / bins, 1)
    below = np.cumsum(np.minimum(rows, most))
    return np.searchsorted(below, below[-1] * np.arange(1, bins) / bins)
