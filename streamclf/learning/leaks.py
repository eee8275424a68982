"""Warns of label leaks: columns that alone predict the label almost perfectly."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.raw import ratio
from streamclf.errors import listing
from streamclf.features.encoder import Encoder
from streamclf.learning.training import TrainingPasses
from streamclf.models.training import Stream
from streamclf.summaries.columns import ColumnProfile

# A column leaks if the error rate of predicting from that column alone is at most this ratio times
# the error rate of always predicting the commonest class.
_LEAK_ERROR_RATIO = 0.05
# With fewer rows than this outside the commonest class, a column may predict the label by chance.
_LEAST_MINORITY_ROWS = 15
_MOST_SUSPECTS, _SAMPLE_ROWS, _MOST_WARNINGS = 16, 8192, 3
_REMEDY = "If it is not known when a prediction is made, leave it out with --exclude."

# Sampled rows: (a matrix with a column for each suspected feature, class numbers, row weights).
_Columns = tuple[Floats, Array, Floats]


# Overflow is ignored because tree models accept values that are too large to square.
@np.errstate(over="ignore", invalid="ignore")
def leak_warnings(passes: TrainingPasses) -> list[str]:
    """Return warnings for columns that leak the label, judged by moments or by sampled rows."""
    rows = passes.facts.class_rows
    if rows.sum() - rows.max() < _LEAST_MINORITY_ROWS:
        return []
    profile, encoder = passes.profile(), passes.encoder()
    found = dict(_leaking_categories(profile, encoder, int(rows.sum())))
    copies = _label_copies(profile)
    found |= {encoder.layout.number_names[j]: "its value tells the class" for j in copies}
    if not encoder.random_features:
        suspects = [j for j in _suspects(profile, encoder) if j not in copies]
        found = dict(_leaking_numbers(passes, suspects[:_MOST_SUSPECTS])) | found
    messages = [
        f"Column {name!r} all but gives the label away: {how}. {_REMEDY}"
        for name, how in list(found.items())[:_MOST_WARNINGS]
    ]
    if rest := list(found)[_MOST_WARNINGS:]:
        messages.append(f"More columns all but give the label away: {listing(rest)}.")
    return messages


def _allowed_error(class_totals: Floats) -> float:
    return float(_LEAK_ERROR_RATIO * (1 - class_totals.max() / class_totals.sum()))


def _leaking_categories(
    profile: ColumnProfile, phi: Encoder, rows: int
) -> Iterator[tuple[str, str]]:
    shares = profile.level_weights / profile.total
    # A level with only one row always predicts that row's class, so it is no evidence.
    right = shares.max(axis=1) * (shares.sum(axis=1) > 1.5 / rows)
    for item, span in zip(phi.layout.categorical, pairwise(phi.layout.level_starts), strict=True):
        accuracy = right[slice(*span)].sum()
        if 1 - accuracy <= _allowed_error(profile.class_totals):
            yield item.name, f"its value alone tells the class of {accuracy:.1%} of the rows"


def _class_offsets(profile: ColumnProfile) -> Floats:
    """Each class's mean minus the overall mean, with shape (classes that have rows, numbers)."""
    present = profile.class_totals > 0
    return profile.class_offsets[present] / profile.class_totals[present, None]


def _label_copies(profile: ColumnProfile) -> list[int]:
    """The numeric features with so little variance within classes that they must leak the label."""
    offsets, totals = _class_offsets(profile), profile.class_totals
    within = (profile.squares - totals[totals > 0] @ offsets**2) / profile.total
    gaps = np.diff(np.sort(offsets, axis=0), axis=0).min(axis=0)
    distinct = (profile.deviation > 0) & (gaps > 1e-6 * profile.deviation)
    return np.flatnonzero(distinct & (within <= _allowed_error(totals) * (gaps / 2) ** 2)).tolist()


def _suspects(profile: ColumnProfile, phi: Encoder) -> list[int]:
    """The indices in x of null indicators, then numeric features, that may leak the label."""
    offsets, shares = _class_offsets(profile), profile.class_totals / profile.total
    # The root mean square gap between two classes' means, weighted by the classes' sizes.
    gap = np.sqrt(ratio(2 * shares[shares > 0] @ offsets**2, np.array(1 - shares @ shares)))
    apart = ratio(gap, profile.deviation)
    # A long tail inflates the standard deviation, which hides the gap. So a feature is suspected
    # too if some class's mean is near the feature's minimum or maximum.
    near_extreme = np.maximum(
        ratio(-offsets.min(axis=0), np.nan_to_num(profile.mean - profile.low)),
        ratio(offsets.max(axis=0), np.nan_to_num(profile.high - profile.mean)),
    )
    strength = np.where(profile.constant, 0, np.maximum(apart, 1.5 * near_extreme))
    suspects = [j for j in np.argsort(-strength).tolist() if strength[j] >= 0.9]
    allowed = _allowed_error(profile.class_totals)
    nulls = 1 - profile.observed[phi.scaling.nullable] / profile.total
    like_a_class = np.flatnonzero(np.abs(nulls[:, None] - shares).min(axis=1) <= allowed)
    return [*(len(phi.scaling.fill) + like_a_class).tolist(), *suspects]


def _leaking_numbers(passes: TrainingPasses, suspects: list[int]) -> Iterator[tuple[str, str]]:
    if not suspects or not (shards := len(passes.shard_rows())):
        return
    # Read the first, middle and last shards, since files are often sorted.
    groups = [[shard] for shard in sorted({0, shards // 2, shards - 1})]
    samples = passes.round(partial(_first_rows, suspects), groups, "Looking for leaks")
    phi = passes.encoder()
    x, y, w = (np.concatenate(parts) for parts in zip(*samples, strict=True))
    rows = np.bincount(y)
    too_few = len(y) - rows.max() < max(_LEAST_MINORITY_ROWS, 3 * np.count_nonzero(rows))
    totals = passes.facts.class_totals
    if too_few or totals[: len(rows)] @ (rows > 0) < totals.sum() * 0.9:
        return
    allowed = _allowed_error(np.bincount(y, w).astype(float))
    for entry, values in zip(suspects, x.T, strict=True):
        if (error := _threshold_error(values, y, w, allowed)) <= allowed:
            is_number = entry < len(phi.scaling.fill)
            name = phi.names[entry] if is_number else phi.features[entry].column
            what = "a threshold on it" if is_number else "whether it is null"
            yield name, f"{what} tells the class of {1 - error:.1%} of {len(y):,} sampled rows"


def _first_rows(entries: list[int], _: int, streams: Sequence[Stream]) -> _Columns:
    batch = next(streams[0]())
    batch = batch.take(slice(None, None, -(-len(batch) // _SAMPLE_ROWS)))
    return batch.x.dense[:, entries], batch.y, batch.weights()


def _threshold_error(values: Floats, y: Array, w: Floats, allowed: float) -> float:
    """The error of predicting the class from `values`, with one interval for each class.

    The intervals are in the order of the classes' mean ranks. If a quick lower bound on the error
    exceeds `allowed`, that bound is returned instead.
    """
    order = values.argsort()
    values, y, w = values[order], y[order], w[order]
    present = np.unique(y)
    # If adjacent rows differ in class, one is misclassified unless a threshold separates them.
    clashes = np.sort(np.minimum(w[1:], w[:-1])[y[1:] != y[:-1]])[: -len(present)]
    if (least := float(clashes.sum() / 2 / w.sum())) > allowed:
        return least
    ranks = np.bincount(y, values.searchsorted(values))[present] / np.bincount(y)[present]
    between_values = np.concatenate([[True], values[1:] > values[:-1], [True]])
    # right[i] is the best achievable weight of correct predictions among the first i sorted rows.
    right = np.zeros(len(y) + 1)
    for k in present[ranks.argsort()]:
        own = np.append(0, (w * (y == k)).cumsum())
        right = own + np.maximum.accumulate(np.where(between_values, right - own, -np.inf))
    return float(1 - right[-1] / w.sum())
