from itertools import product

import numpy as np
import pytest

from streamclf.decisions import minimax
from streamclf.summaries.scores import ScoredRows, ScoreSample


def solved(scores, y, weights, size=10**6):
    keys = np.random.default_rng(0).permutation(len(y)).astype(np.uint64)
    rows = ScoredRows(scores, y, weights, keys)
    return minimax.solve(ScoreSample.of(size, rows), lambda b: minimax.wrong_weight(rows, b))


def class_errors(scores, y, weights, offsets):
    wrong = (scores + offsets).argmax(axis=1) != y
    return np.bincount(y, weights * wrong) / np.bincount(y, weights)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_no_offsets_do_better_on_tied_scores(seed, weighted):
    random = np.random.default_rng(seed)
    y = random.choice(3, 200, p=[0.6, 0.3, 0.1])
    scores = random.integers(0, 4, (200, 3)) + np.eye(3)[y] * [2, 1, 1]
    weights = random.uniform(0.5, 2, 200) if weighted else np.ones(200)
    rule = solved(scores, y, weights)
    grid = np.arange(-5, 5, 1 / 3) + 1 / 6
    least = min(class_errors(scores, y, weights, [0, a, b]).max() for a, b in product(grid, grid))
    assert rule.class_errors == pytest.approx(class_errors(scores, y, weights, rule.offsets))
    assert rule.class_errors.max() <= least + 1e-5


def test_the_errors_reported_are_those_of_all_rows_and_not_of_the_sample():
    random = np.random.default_rng(0)
    y, weights = random.choice(4, 40_000), np.ones(40_000)
    scores = random.normal(size=(40_000, 4)) + np.eye(4)[y] * [3, 2, 1, 1]
    rule = solved(scores, y, weights, size=2000)
    assert rule.class_errors == pytest.approx(class_errors(scores, y, weights, rule.offsets))
    assert np.ptp(rule.class_errors) < 0.006


def test_a_class_that_can_never_win_is_reported_as_all_wrong():
    scores = np.array([[0, -np.inf], [0, -np.inf]])
    rule = solved(scores, np.array([0, 1]), np.ones(2))
    assert rule.class_errors.tolist() == [0, 1]
    assert np.isfinite(rule.offsets).all()


def test_many_overlapping_classes_end_with_equal_errors():
    random = np.random.default_rng(0)
    y = random.choice(10, 20_000)
    scores = random.normal(size=(20_000, 10)) + np.eye(10)[y] * np.linspace(4, 1, 10)
    # No offsets can beat the least of these errors, so a small spread proves them near the best.
    assert np.ptp(solved(scores, y, np.ones(20_000)).class_errors) < 0.02


def test_a_class_apart_from_the_others_is_not_sacrificed_for_nothing():
    random = np.random.default_rng(0)
    y, means = random.choice(3, 9000), np.array([0, 1, 12])
    scores = -(((random.normal(size=9000) + means[y])[:, None] - means) ** 2) / 2 + [1, 0, 0]
    assert solved(scores, y, np.ones(9000)).class_errors == pytest.approx([0.31, 0.31, 0], abs=0.02)
