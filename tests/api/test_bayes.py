import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.special import expit
from sklearn.base import clone

from streamclf import BayesClassifier, DataError, LDAClassifier, UsageError

SHIFTED = BayesClassifier([0.5, 0.5], [stats.norm(0, 1), stats.norm(1, 1)])


def test_two_unit_normals_one_apart():
    x = np.array([-50, 0.49, 0.5, 0.51, 50])
    assert SHIFTED.thresholds() == pytest.approx([0.5])
    assert SHIFTED.risk() == pytest.approx(0.30854, abs=5e-6)
    assert SHIFTED.risk().standard_error == 0
    assert clone(SHIFTED).fit().predict(x).tolist() == [0, 0, 0, 1, 1]
    assert SHIFTED.likelihood_ratio(x) == pytest.approx(np.exp(x - 0.5))
    assert SHIFTED.decision_function(x[:, None]) == pytest.approx(x - 0.5)
    assert SHIFTED.predict_proba(x)[:, 1] == pytest.approx(expit(x - 0.5))


def test_lda_fitted_on_samples_comes_close_to_the_bayes_risk():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 20_000)
    lda = LDAClassifier().fit((random.normal(size=len(y)) + y)[:, None], y)
    at_0, at_1 = lda.decision_function([[0.0], [1.0]])
    threshold = at_0 / (at_0 - at_1)
    risk = (stats.norm.sf(threshold) + stats.norm.cdf(threshold - 1)) / 2
    assert SHIFTED.risk() <= risk <= SHIFTED.risk() + 0.002


@pytest.mark.parametrize(
    ("priors", "densities"),
    [
        ([0.9, 0.1], [stats.norm(0, 1), stats.norm(0, 3)]),
        ([0.2, 0.5, 0.3], [stats.laplace(-1), stats.cauchy(0), stats.gamma(2)]),
        ([0.5, 0.5], [stats.uniform(0, 2), stats.uniform(1, 4)]),
        ([0.3, 0.3, 0.4], [stats.uniform(3, 1), stats.uniform(-1, 1), stats.uniform(3.5, 1)]),
        ([0.0, 1.0], [stats.norm(0, 1), stats.expon(2)]),
    ],
)
def test_the_risk_on_a_line_is_the_integral_of_all_but_the_best_class(priors, densities):
    def lost(x):
        joint = [prior * density.pdf(x) for prior, density in zip(priors, densities, strict=True)]
        return np.sum(joint, axis=0) - np.max(joint, axis=0)

    step = 1e-3
    integral = lost(np.arange(-40, 40, step) + step / 2).sum() * step
    assert BayesClassifier(priors, densities).risk() == pytest.approx(integral, abs=1e-6)


def test_a_narrow_class_far_from_the_origin_is_not_missed():
    wide, narrow = stats.norm(1e6, 1), stats.norm(1e6 + 0.3, 1e-4)
    bayes = BayesClassifier([0.5, 0.5], [wide, narrow])
    low, high = bayes.thresholds()
    assert wide.pdf([low, high]) == pytest.approx(narrow.pdf([low, high]), rel=1e-4)
    assert bayes.risk() == pytest.approx(quad(wide.pdf, low, high)[0] / 2, rel=0.1)


def test_discrete_densities_are_summed():
    counts, few, many = np.arange(200), stats.poisson(2), stats.poisson(6)
    bayes = BayesClassifier({"few": 0.7, "many": 0.3}, {"many": many, "few": few})
    exact = np.minimum(0.7 * few.pmf(counts), 0.3 * many.pmf(counts)).sum()
    assert bayes.risk() == pytest.approx(exact)
    assert bayes.predict([4, 5]).tolist() == ["few", "many"]


@pytest.mark.parametrize("dimension", [1, 5])
def test_the_risk_of_vectors_comes_with_an_honest_standard_error(dimension):
    shift = np.full(dimension, dimension**-0.5)
    densities = [stats.multivariate_normal(0 * shift), stats.multivariate_normal(shift)]
    bayes = BayesClassifier([0.5, 0.5], densities)
    risks = [bayes.risk(4000, seed) for seed in range(40 if dimension > 1 else 1)]
    assert np.mean(risks) == pytest.approx(stats.norm.cdf(-0.5), abs=1e-3)
    assert np.std(risks) == pytest.approx(risks[0].standard_error, rel=0.3)
    assert bayes.predict([shift]).tolist() == [1]


@pytest.mark.parametrize(
    ("priors", "densities", "message"),
    [
        ([0.5, 0.4], [stats.norm(), stats.norm()], "add up to 0.9"),
        ([1.5, -0.5], [stats.norm(), stats.norm()], "prior of 0"),
        ([0.5, 0.5], [stats.norm()], "2 priors and 1 densities"),
        ({"a": 0.5, "b": 0.5}, {"a": stats.norm(), "c": stats.norm()}, "'b', 'c'"),
        ({"a": 0.5, 1: 0.5}, {"a": stats.norm(), 1: stats.norm()}, "cannot be sorted"),
        ([0.5, 0.5], [stats.norm, stats.norm()], "frozen"),
        ([0.5, 0.5], [stats.norm(0, -1), stats.norm()], "cannot be drawn from"),
        ([0.5, 0.5], [stats.norm([0, 1, 2]), stats.norm()], "multivariate_normal"),
        ([0.5, 0.5], [stats.poisson(1), stats.norm()], "all continuous or all discrete"),
        ([0.5, 0.5], [stats.multivariate_normal([0, 0]), stats.norm()], "dimensions"),
    ],
)
def test_a_faulty_distribution_is_named(priors, densities, message):
    with pytest.raises(UsageError, match=message):
        BayesClassifier(priors, densities).risk()


@pytest.mark.parametrize(
    ("x", "message"), [([1, -1], "Row 1.*density 0"), ([np.nan], "finite"), ([[1, 2]], "shape")]
)
def test_a_point_with_no_posterior_is_refused(x, message):
    with pytest.raises(DataError, match=message):
        BayesClassifier([0.5, 0.5], [stats.expon(), stats.gamma(2)]).predict_proba(x)
