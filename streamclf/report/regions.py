"""The class that a model gives to each point of a plane, where there is a plane to draw."""

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import RawBlock, ratio
from streamclf.decisions.nearest import nearness
from streamclf.fitted.model import FittedModel
from streamclf.scoring.scorer import Scorer

MAX_CLASSES = 60  # more could not be told apart
_SIDE, _SEARCHED_SIDE = 360, 120


@dataclass(frozen=True)
class RegionPlot:
    axes: tuple[str, str]
    low: Floats  # (2,)
    high: Floats
    classes: Array  # (side, side), rows from the bottom up; -1 abstains
    marks: Floats  # (K, 2) a point that stands for each class


def decision_regions(model: FittedModel) -> RegionPlot | None:
    """Predict on a grid over the training range, if the model has exactly two numbers."""
    layout, profile = model.encoder.layout, model.profile
    if layout.numbers != 2 or layout.categorical or layout.slots or profile.constant.any():
        return None
    if len(model.classes) > MAX_CLASSES:
        return None
    marks = profile.mean + ratio(profile.class_offsets, profile.class_totals[:, None])
    reach = 3 * profile.deviation
    low = np.maximum(profile.low, marks.min(axis=0) - reach)
    high = np.minimum(profile.high, marks.max(axis=0) + reach)
    low, high = low - 0.04 * (high - low), high + 0.04 * (high - low)
    side = _SEARCHED_SIDE if model.predictor.block_rows else _SIDE
    scorer = Scorer(model.encoder, model.classes, model.predictor, model.policy)
    decided = []
    for points in np.array_split(_grid(low, high, side), 1 if model.predictor.block_rows else 128):
        raw = RawBlock.of(points, np.empty((0, len(points)), np.int32))
        decided.append(scorer.decide(model.predictor.score(model.encoder.encode(raw))))
    across, up = layout.number_names
    return RegionPlot((across, up), low, high, np.concatenate(decided).reshape(side, side), marks)


def voronoi_regions(model: FittedModel) -> RegionPlot | None:
    """The nearest representative to each ŷ, for an embedding in two dimensions."""
    psi = model.predictor.constellation
    if psi is None or psi.shape[1] != 2 or len(psi) > MAX_CLASSES:
        return None
    centre, reach = (psi.min(axis=0) + psi.max(axis=0)) / 2, 0.85 * np.ptp(psi, axis=0).max()
    low, high = centre - reach, centre + reach
    nearest = nearness(_grid(low, high, _SIDE), psi).argmax(axis=1)
    return RegionPlot(("ŷ₁", "ŷ₂"), low, high, nearest.reshape(_SIDE, _SIDE), psi)


def _grid(low: Floats, high: Floats, side: int) -> Floats:
    centres = low + (high - low) * (np.arange(side)[:, None] + 0.5) / side
    return np.column_stack([np.tile(centres[:, 0], side), np.repeat(centres[:, 1], side)])
