"""Finds the weights that blend several models' scores with the least log loss.

`members` is the (models, rows, classes) array of scores, and `prior` is the log of each class's
share. `y` and `w` are the rows' class numbers and weights.
"""

from itertools import combinations
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats

_STEPS, _RIDGE = 30, 1e-5


def log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def best_weights(members: Floats, offset: Any, y: Array, w: Floats) -> Floats:
    """Minimise the log loss of softmax(offset + Σ weights·members) by Newton's method."""
    weights, rows, w = np.zeros(len(members)), np.arange(len(y)), w / (w.sum() or 1)

    def measure(weights: Floats) -> tuple[float, Floats]:
        logs = log_softmax(offset + np.tensordot(weights, members, 1))
        # The ridge keeps the weights finite where the scores separate the classes perfectly.
        return float(-w @ logs[rows, y] + _RIDGE * weights @ weights / 2), np.exp(logs)

    loss, p = measure(weights)
    for _ in range(_STEPS):
        centred = members - np.einsum("mnk,nk->mn", members, p)[:, :, None]
        gradient = _RIDGE * weights - centred[:, rows, y] @ w
        flat = (centred * np.sqrt(p * w[:, None])).reshape(len(members), -1)
        step = np.linalg.solve(flat @ flat.T + _RIDGE * np.eye(len(members)), gradient)
        if step @ gradient < 1e-7:
            break
        while (tried := measure(weights - step))[0] > loss and np.abs(step).max() > 1e-9:
            step /= 2
        weights, (loss, p) = weights - step, tried
    return weights


def blend_weights(members: Floats, prior: Floats, y: Array, w: Floats, least: float) -> Floats:
    """The best weights for prior + Σ weights·(members - prior). Each is 0 or at least `least`."""
    for size in range(len(members), 0, -1):
        found = []
        for chosen in map(list, combinations(range(len(members)), size)):
            weights = np.zeros(len(members))
            weights[chosen] = best_weights(members[chosen] - prior, prior, y, w)
            if weights[chosen].min() >= least:
                found.append(weights)
        if found:
            losses = [-w @ blended(members, prior, each)[np.arange(len(y)), y] for each in found]
            return found[int(np.argmin(losses))]
    return np.zeros(len(members))


def blended(members: Floats, prior: Floats, weights: Floats) -> Floats:
    return log_softmax(prior + np.tensordot(weights, members - prior, 1))
