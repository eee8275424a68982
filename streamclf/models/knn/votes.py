"""Counts neighbours' votes by class. The neighbours' arrays are (queries, k), nearest first."""

import numpy as np

from streamclf.arrays import Array, Floats


def ballots(distances: Floats, weights: Floats, vote: str) -> Floats:
    """Each neighbour's vote. When voting by distance, any exact matches get all the votes."""
    if vote == "uniform":
        return weights
    # (nearest distance) / d is proportional to 1/d, and cannot overflow.
    ratios = np.divide(distances[:, :1], distances, np.ones(distances.shape), where=distances > 0)
    return weights * ratios


def shares(classes: Array, votes: Floats, kappa: Floats) -> Floats:
    """The shares of the vote, as (queries, classes).

    The class weights `kappa` scale the votes, unless that would make all of a query's votes 0.
    """
    count = len(classes)
    bins = classes + len(kappa) * np.arange(count)[:, None]
    totals = np.bincount(bins.ravel(), votes.ravel(), count * len(kappa)).reshape(-1, len(kappa))
    totals = totals.astype(np.float64, copy=False)  # bincount gives integers for no rows
    np.multiply(totals, kappa, out=totals, where=(totals @ kappa > 0)[:, None])
    return totals / totals.sum(axis=1, keepdims=True)


def winners(classes: Array, votes: Floats, kappa: Floats) -> Array:
    """(queries, k): the class with the largest share among the nearest 1, 2, ..., k neighbours."""
    totals = np.zeros(votes.shape)  # the votes so far for each neighbour's class
    elected = np.empty(classes.shape, classes.dtype)
    for place in range(classes.shape[1]):
        totals += votes[:, place, None] * (classes == classes[:, place, None])
        seen, plain = classes[:, : place + 1], totals[:, : place + 1]
        weighted = plain * kappa[seen]
        weighted = np.where(weighted.any(axis=1, keepdims=True), weighted, plain)
        leading = weighted == weighted.max(axis=1, keepdims=True)
        elected[:, place] = np.where(leading, seen, len(kappa)).min(axis=1)
    return elected
