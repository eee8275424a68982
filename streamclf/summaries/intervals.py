"""Rates of weighted rows, and their confidence intervals."""

from statistics import NormalDist
from typing import Any

import numpy as np

from streamclf.blocks.raw import ratio

SIGNIFICANCE = 0.05  # that an interval misses the truth


def share(part: Any, whole: Any) -> Any:
    return np.where(np.asarray(whole) > 0, ratio(np.asarray(part), np.asarray(whole)), np.nan)[()]


def wilson(rate: Any, weight: Any, squares: Any, risk: float = SIGNIFICANCE) -> tuple[Any, Any]:
    """Wilson's score interval, on the effective number of rows (Σw)² / Σw²."""
    pull = NormalDist().inv_cdf(1 - risk / 2) ** 2 * share(squares, weight * weight)
    rate = np.clip(rate, 0, 1)
    centre, half = rate + pull / 2, np.sqrt(pull * rate * (1 - rate) + pull * pull / 4)
    low, high = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return np.clip(low, 0, rate), np.clip(high, rate, 1)
