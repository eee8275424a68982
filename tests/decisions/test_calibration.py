from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from streamclf import DataError
from streamclf.decisions import calibration
from streamclf.decisions.calibration import Calibration
from streamclf.summaries.scores import ScoredRows, ScoreSample


def calibrated(scores, y, size=10**6, weights=None, passes=None):
    keys = np.random.default_rng(0).permutation(len(y)).astype(np.uint64)
    rows = ScoredRows(scores, y, np.ones(len(y)) if weights is None else weights, keys)
    sample = ScoreSample.of(size, rows)
    terms = partial(Calibration.terms, class_rows=sample.class_rows, rows=rows)

    def one_pass(trial):
        if passes is not None:
            passes.append(trial)
        return terms(trial)

    return np.exp(calibration.solve(sample, one_pass).log_probabilities(scores))


def drawn(classes, rows, seed=0):
    random = np.random.default_rng(seed)
    odds = random.normal(size=(rows, classes)) * 1.5
    return odds, (odds + random.gumbel(size=odds.shape)).argmax(axis=1)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_two_classes_get_platt_scaling_at_any_scale(scale):
    scores, y = drawn(2, 500)
    margin, ones = scores[:, 1] - scores[:, 0], y.sum()
    target = np.where(y == 1, (ones + 1) / (ones + 2), 1 / (len(y) - ones + 2))

    def loss(ab):
        odds = ab[0] * margin + ab[1]
        return np.mean(np.logaddexp(0, odds) - target * odds)

    a, b = minimize(loss, [0, 0], tol=1e-12).x
    assert calibrated(scores * scale, y)[:, 1] == pytest.approx(expit(a * margin + b), abs=1e-6)


def test_more_classes_get_the_weighted_softmax_regression_on_the_scores():
    odds, y = drawn(4, 20_000)
    scores = odds @ np.random.default_rng(1).normal(size=(4, 4))
    scores -= scores.mean(axis=1, keepdims=True)
    weights = 1.0 + 2 * (y == 0)
    oracle = LogisticRegression(C=1e6, tol=1e-8).fit(scores, y, weights).predict_proba(scores)
    assert calibrated(scores, y, weights=weights) == pytest.approx(oracle, abs=5e-3)


def test_many_classes_get_a_slope_and_an_offset_each():
    odds, y = drawn(17, 6000)
    found = calibrated(odds / 7 + np.arange(17), y)
    assert np.abs(found - softmax(odds, axis=1)).mean() < 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_passes_from_a_sample_end_at_the_fit_of_all_rows(classes):
    scores, y, passes = *drawn(classes, 20_000), []
    found = calibrated(scores, y, size=1000, passes=passes)
    assert found == pytest.approx(calibrated(scores, y), abs=1e-6)
    assert 1 <= len(passes) <= 4


@pytest.mark.parametrize("classes", [2, 3, 20])
def test_separable_and_tied_scores_give_the_rule_of_succession(classes):
    y = np.repeat(np.arange(classes), 40)
    found = calibrated(np.eye(classes)[y], y)
    assert found[np.arange(len(y)), y] == pytest.approx(41 / (40 + classes))


def test_scores_that_say_nothing_give_the_class_shares():
    y = (np.arange(4000) < 1000).astype(int)
    assert calibrated(np.full((4000, 2), [0.1, 0.7]), y)[:, 1] == pytest.approx(0.25, abs=1e-3)


def test_a_few_wild_log_odds_do_not_flatten_the_rest():
    scores, y = drawn(2, 20_000)
    scores[:3] = [[0, 1e7], [-np.inf, 0], [1e7, 0]]
    y[:3] = [0, 0, 1]
    found = calibrated(scores, y)
    assert found[3:] == pytest.approx(softmax(scores[3:], axis=1), abs=0.03)


def test_overconfident_log_odds_get_the_true_probabilities():
    scores, y = drawn(2, 20_000)
    assert calibrated(300 * scores, y) == pytest.approx(softmax(scores, axis=1), abs=0.02)


def test_extreme_scores_keep_their_order():
    scores, y = drawn(2, 2000)
    scores[:4] = [[0, -1e6], [0, -1e4], [0, -1e3], [0, -100]]
    assert (np.diff(calibrated(scores, y)[:4, 1]) > 0).all()


def test_a_stored_calibration_that_clips_still_does():
    ones = np.ones(2)
    stored = Calibration(np.array([[0, 0], [0.1, 0]]), 0 * ones, ones, 50.0, ones, clips=True)
    found = np.exp(stored.log_probabilities(np.array([[0, 50.0], [0, 900.0]])))
    assert found[:, 1] == pytest.approx(expit(2.5))


def test_a_fit_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(calibration, "_MOST_EVALUATIONS", 2)
    with pytest.raises(DataError, match="did not converge"):
        calibrated(*drawn(2, 500))
