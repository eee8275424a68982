"""Probabilities that small leaves can be trusted with."""

import numpy as np

from streamclf.arrays import Array, Floats

_LEAD = 1 + 1e-9


def prior_rows_for(rows: float) -> float:
    """More rows let a tree search more splits, and so find purer leaves by chance."""
    return float(np.clip(rows**0.5 / 5, 1, 100))


def shrunk(shares: Floats, rows: Array, left_child: Array, prior_rows: float) -> Floats:
    """Each node's shares, as if it also held `prior_rows` rows with its parent's probabilities.

    A row of weight 3 counts as three. The class with the largest share stays just ahead, so
    shrinking changes no prediction.
    """
    if not prior_rows:
        return shares
    result, parents = shares.copy(), np.zeros(1, np.int64)
    while len(parents := parents[left_child[parents] >= 0]):
        children, above = np.append(left_child[parents], left_child[parents] + 1), result[parents]
        pull = (prior_rows / (rows[children] + prior_rows))[:, None]
        result[children] += pull * (np.vstack([above, above]) - shares[children])
        parents = children
    winners = np.arange(len(shares)), shares.argmax(axis=1)
    overtaken = result.argmax(axis=1) != winners[1]
    result[winners] = np.where(overtaken, _LEAD * result.max(axis=1), result[winners])
    return result / result.sum(axis=1, keepdims=True)
