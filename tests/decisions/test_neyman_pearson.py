import numpy as np
import pytest
from scipy.stats import binom, norm

from streamclf.decisions.thresholds import Threshold, negatives_needed, rank
from streamclf.summaries.order import BitPrefix


@pytest.mark.parametrize(
    ("negatives", "alpha", "published"),
    [(58, 0.05, None), (59, 0.05, 59), (100, 0.05, 99), (1000, 0.05, 962), (10_000, 0.01, 9917)],
)
def test_the_published_ranks(negatives, alpha, published):
    assert rank(negatives, alpha, 0.05) == published


@pytest.mark.parametrize("negatives", [5000, 10**7, 10**11])
@pytest.mark.parametrize(("alpha", "delta"), [(0.001, 0.05), (0.3, 1e-6), (0.9, 0.6)])
def test_the_rank_is_the_least_that_meets_delta(negatives, alpha, delta):
    k = rank(negatives, alpha, delta)
    assert binom.sf(k - 1, negatives, 1 - alpha) <= delta < binom.sf(k - 2, negatives, 1 - alpha)
    needed = negatives_needed(alpha, delta)
    assert (1 - alpha) ** needed <= delta < (1 - alpha) ** (needed - 1)


def _rule(margins, alpha=0.05):
    k = rank(len(margins), alpha, 0.05)
    found = BitPrefix().summarise(margins).find(len(margins) - k + 1)
    return Threshold(found.value, 1, alpha, 0.95, len(margins), k)


def test_the_limit_is_broken_in_no_more_than_delta_of_the_draws():
    draws = np.random.default_rng(0).normal(size=(1000, 1000))
    broken = np.mean([norm.sf(_rule(margins).threshold) > 0.05 for margins in draws])
    exact = binom.sf(961, 1000, 0.95)
    assert broken <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 1000)
    assert broken == pytest.approx(exact, abs=0.02)
    assert np.mean(norm.sf(np.quantile(draws, 0.95, axis=1)) > 0.05) > 0.4


def test_the_limit_holds_under_tied_scores():
    votes, chances = np.linspace(-1, 1, 6), np.array([0.5, 0.25, 0.1, 0.095, 0.04, 0.015])
    scores = np.stack([np.zeros(6), votes], axis=1)
    draws = np.random.default_rng(1).choice(votes, (1000, 300), p=chances)
    rates = np.array([chances @ _rule(margins).decide(scores) for margins in draws])
    assert np.mean(rates > 0.05) <= 0.05
    assert rates.min() < rates.max()


def test_a_tie_stays_a_tie_when_rounding_moves_it():
    rule = Threshold(0.3, 1, 0.05, 0.95, 100, 99)
    scores = np.array([[0, 0.3], [0, 0.1 + 0.2], [0, 0.3 + 1e-9], [-np.inf, 0], [0, -np.inf]])
    assert rule.decide(scores).tolist() == [0, 0, 1, 1, 0]
