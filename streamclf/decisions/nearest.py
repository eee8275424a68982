"""Picks classes from scores, and scores a predicted vector ŷ by each class's representative ψₖ."""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.native.function import native

_MANY_SCORES = 1 << 15
_ROWS = 512
_FEW_PLACES = 100  # up to here, taking the largest again and again beats a sort
_TILE_VALUES = 1 << 15


def score_offsets(constellation: Floats) -> Floats:
    return (1 - np.einsum("ij,ij->i", constellation, constellation)) / 2


def nearness(embedded: Floats, constellation: Floats) -> Floats:
    """ψₖ·ŷ - (‖ψₖ‖² - 1)/2: largest for the nearest ψₖ, and ŷₖ itself under one-hot."""
    return embedded @ constellation.T + score_offsets(constellation)


def first_largest(scores: Floats) -> Array:
    """`scores.argmax(axis=1)`, which is slow for a few columns that each lie contiguous."""
    if scores.size < _MANY_SCORES or not scores.flags.f_contiguous:
        return scores.argmax(axis=1)
    found = np.empty(len(scores), np.intp)
    _first_largest(scores.T, np.empty(_ROWS), found)
    return found


@native
def _first_largest(by_class: Floats, best: Floats, out: Array) -> None:
    for start in range(0, len(out), _ROWS):
        own = out[start : start + _ROWS]
        for i in range(len(own)):
            own[i], best[i] = 0, -np.inf
        for k in range(len(by_class)):
            scores = by_class[k, start:]
            for i in range(len(own)):
                own[i] = k if scores[i] > best[i] else own[i]
                best[i] = scores[i] if scores[i] > best[i] else best[i]


def largest_first(values: Floats, count: int) -> Array:
    """Return the (n, count) indices of each row's largest values. The first of equals wins."""
    if count > _FEW_PLACES:
        return np.argsort(-values, axis=1, kind="stable")[:, :count]
    places = np.empty((len(values), count), np.intp)
    for rows in tiles(values):
        # A taken value becomes -inf, so none may be that to begin with.
        tile = np.maximum(values[rows], np.finfo(np.float64).min, order="C")
        starts = np.arange(0, tile.size, tile.shape[1])
        for place in range(count):
            places[rows, place] = best = tile.argmax(axis=1)
            tile.put(starts + best, -np.inf)
    return places


def tiles(values: Floats) -> list[slice]:
    """Split the rows into slices that each fit in a core's cache."""
    step = max(_TILE_VALUES // max(values.shape[1], 1), 1)
    return [slice(start, start + step) for start in range(0, len(values), step)]
