"""Measures of a model's quality: rates with confidence intervals, and AUC and precision-recall."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from streamclf.arrays import Json
from streamclf.blocks.raw import ratio
from streamclf.summaries.score_bins import BinGrid, ScoreBins, key_values

SIGNIFICANCE = 0.05  # the chance that an interval misses the true value
Key = TypeVar("Key", bound=Hashable)
BINS, ALL_BINS = 1 << 17, 1 << 20  # the most bins in one score histogram, and in all histograms
BIN_BYTES = 32
TOLERANCE = 1e-4  # the error allowed in the AUC and the average precision
_MOST_REFINEMENTS = 12
_GOOD_AUC = 0.6
_GOOD_LOSS = 0.9  # a log loss is good if under this fraction of the class priors' log loss


def share(part: Any, whole: Any) -> Any:
    """part / whole, or NaN where the whole is 0."""
    return np.where(np.asarray(whole) > 0, ratio(np.asarray(part), np.asarray(whole)), np.nan)[()]


def wilson(rate: Any, weight: Any, squares: Any, risk: float = SIGNIFICANCE) -> tuple[Any, Any]:
    """Return Wilson's interval for a rate, given the sums of the row weights and their squares."""
    # z² / n, where z is the normal quantile and n = weight² / squares is the effective row count.
    z2_n = NormalDist().inv_cdf(1 - risk / 2) ** 2 * share(squares, weight * weight)
    rate = np.clip(rate, 0, 1)
    centre, half = rate + z2_n / 2, np.sqrt(z2_n * rate * (1 - rate) + z2_n * z2_n / 4)
    low, high = (centre - half) / (1 + z2_n), (centre + half) / (1 + z2_n)
    return np.clip(low, 0, rate), np.clip(high, rate, 1)


def refined(
    first: Mapping[Key, ScoreBins],
    rows: Mapping[Key, int],
    bin_again: Callable[[Mapping[Key, BinGrid]], Mapping[Key, ScoreBins]],
    task_bytes: int,
    warn: Callable[[str], None],
) -> Iterator[tuple[Key, ScoreBins]]:
    """Refine histograms of scores until the error in AUC and average precision is ≤ `TOLERANCE`.

    Each key names a set of rows. `first` has each set's initial histogram, and `rows` its size.
    A set with only one class is skipped. `bin_again` makes another pass, with the given finer bins.
    """
    queue = [(key, bins, 0) for key, bins in first.items() if bins.has_both_classes]
    while queue:
        grids: dict[Key, BinGrid] = {}
        # One pass refines as many histograms as the memory allows.
        tries, room = {}, min(task_bytes // (8 * BIN_BYTES), 2 * ALL_BINS)
        while queue and room > 0:
            key, bins, tried = queue.pop()
            if bins.slack > TOLERANCE and tried < _MOST_REFINEMENTS:
                grids[key], tries[key] = bins.finer(TOLERANCE, BINS), tried + 1
                room -= min(grids[key].most, rows[key])
                continue
            if bins.slack > TOLERANCE:
                warn(f"An AUC or average precision is known only to {bins.slack:.2g}.")
            yield key, bins
        if grids:
            again = bin_again(grids)
            queue += [(key, again[key], tries[key]) for key in grids]


def precision_recall_curve(bins: ScoreBins, points: int) -> Json:
    """Return the precision-recall curve of a histogram of scores, at up to 2 · `points` thresholds.

    Half of the thresholds are evenly spaced in recall, and half in log(share predicted positive).
    """
    hits, alarms = bins.positive[::-1].cumsum(), bins.negative[::-1].cumsum()
    alerts = hits + alarms
    by_recall = hits.searchsorted(np.linspace(0, hits[-1], points))
    by_share = alerts.searchsorted(np.geomspace(alerts[0], alerts[-1], points))
    kept = np.unique(np.concatenate([by_recall, by_share]).clip(max=len(hits) - 1))
    return {
        "recall": hits[kept] / hits[-1],
        "precision": hits[kept] / alerts[kept],
        "alert_share": alerts[kept] / alerts[-1],
        "false_alarm": alarms[kept] / alarms[-1],
        "least_margin": key_values(bins.low[::-1][kept]),
    }


def ranks_well(figures: Json, class_rows: Sequence[float], class_weights: Sequence[float]) -> bool:
    """Whether the scores separate the classes well, regardless of the decision rule."""
    if (auc := figures.get("auc")) is not None:
        # The standard error of the AUC of random scores.
        chance = math.sqrt((1 / class_rows[0] + 1 / class_rows[1]) / 12)
        return bool(auc > max(_GOOD_AUC, 0.5 + 3 * chance))
    shares = np.array([weight for weight in class_weights if weight]) / sum(class_weights)
    loss = figures.get("log_loss")
    return loss is not None and bool(loss < _GOOD_LOSS * -(shares @ np.log(shares)))
