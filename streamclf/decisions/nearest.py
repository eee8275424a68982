"""ψ†: the class whose representative is nearest to a prediction ŷ."""

from streamclf.arrays import Floats


def score_offsets(constellation: Floats) -> Floats:
    return (1 - (constellation**2).sum(axis=1)) / 2


def nearness(embedded: Floats, constellation: Floats) -> Floats:
    """ψₖ·ŷ - (‖ψₖ‖² - 1)/2: largest for the nearest ψₖ, and ŷₖ itself under one-hot."""
    return embedded @ constellation.T + score_offsets(constellation)
