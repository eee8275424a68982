from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from streamclf.summaries.score_bins import BinGrid, ScoreBins


def binned(scores, y, w, grid, cuts=()):
    pieces = zip(*(np.split(column, sorted(cuts)) for column in (scores, y, w)), strict=True)
    return reduce(ScoreBins.merge, (ScoreBins.of(*piece, grid) for piece in pieces))


def exact(scores, y, w):
    ranks = np.unique(scores, return_inverse=True)[1]
    return [f(y, ranks, sample_weight=w) for f in (roc_auc_score, average_precision_score)]


SCORES = st.floats(allow_nan=False) | st.sampled_from([0.0, -0.0, 1.0, 1 + 2e-16, -5e-324])
ROWS = st.lists(st.tuples(SCORES, st.booleans(), st.floats(0.01, 100)), max_size=40)


@given(ROWS, st.integers(2, 50), st.lists(st.integers(0, 40), max_size=3))
def test_the_bounds_hold_however_coarse_the_bins_and_however_the_rows_are_cut(rows, most, cuts):
    rows = [*rows, (0.5, True, 1.0), (0.25, False, 1.0)]
    scores, y, w = map(np.array, zip(*rows, strict=True))
    bins = binned(scores, y, w, BinGrid(most), cuts)
    assert len(bins.low) <= most
    assert np.array_equal(bins.low, binned(scores, y, w, BinGrid(most)).low)
    for found, truth in zip((bins.auc, bins.average_precision), exact(scores, y, w), strict=True):
        assert abs(found.value - truth) <= found.slack.sum() + 1e-9
    if most >= len(rows):
        assert bins.slack == 0


@pytest.mark.parametrize("shape", ["smooth", "bunched", "tied", "nested", "rare", "infinite"])
def test_cutting_finer_reaches_the_tolerance(shape):
    random, n = np.random.default_rng(0), 40_000
    y = random.random(n) < (0.002 if shape == "rare" else 0.4)
    z, draw = random.normal(size=n) + y, random.random(n)
    scores = {
        "bunched": np.where(draw < 0.9, 0.3 + 1e-12 * z, z),
        "tied": np.where(draw < 0.7, np.round(z) + 0.1, z),
        "nested": 1 + z * 10.0 ** -random.integers(0, 14, n),
        "infinite": np.where(np.abs(z) > 2, np.sign(z) * np.inf, z),
    }.get(shape, z)
    w = random.exponential(size=n)
    bins = binned(scores, y, w, BinGrid(256), [100, 30_000])
    assert bins.slack > 1e-4
    for _ in range(4):
        if bins.slack > 1e-4:
            bins = binned(scores, y, w, bins.finer(1e-4, 1 << 15), [100, 30_000])
    assert bins.slack <= 1e-4
    assert [bins.auc.value, bins.average_precision.value] == pytest.approx(
        exact(scores, y, w), abs=1e-4
    )


def test_the_curve_is_made_of_points_of_the_true_one():
    random = np.random.default_rng(1)
    y = random.random(3000) < 0.3
    scores = np.maximum(random.normal(size=3000) + y, 0)
    false_alarm, miss = binned(scores, y, np.ones(3000), BinGrid(5000)).error_curve(20)
    truth = np.column_stack(roc_curve(y, scores, drop_intermediate=False)[:2])
    for point in zip(false_alarm, 1 - miss, strict=True):
        assert np.abs(truth - point).sum(axis=1).min() < 1e-12
    assert (false_alarm[0], miss[0], false_alarm[-1], miss[-1]) == (0, 1, 1, 0)
    assert false_alarm[-2] == pytest.approx((scores[~y] > 0).mean())
