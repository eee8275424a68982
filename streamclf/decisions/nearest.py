"""ψ†: the class whose representative is nearest to a prediction ŷ."""

import numpy as np

from streamclf.arrays import Array, Floats

_FEW_COLUMNS = 64


def score_offsets(constellation: Floats) -> Floats:
    return (1 - np.einsum("ij,ij->i", constellation, constellation)) / 2


def nearness(embedded: Floats, constellation: Floats) -> Floats:
    """ψₖ·ŷ - (‖ψₖ‖² - 1)/2: largest for the nearest ψₖ, and ŷₖ itself under one-hot."""
    return embedded @ constellation.T + score_offsets(constellation)


def first_largest(scores: Floats) -> Array:
    """`scores.argmax(axis=1)`, which is slow for a few columns that each lie contiguous."""
    if not scores.flags.f_contiguous or scores.shape[1] > _FEW_COLUMNS:
        return scores.argmax(axis=1)
    best, behind = scores.max(axis=1), np.ones(len(scores), bool)
    index = np.zeros(len(scores), np.uint8)
    for column in scores.T[:-1]:
        behind &= column != best
        index += behind.view(np.uint8)
    return index.astype(np.intp)
