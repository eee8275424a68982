import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.preprocessing import scale

from streamclf import DataError, LDAClassifier, QDAClassifier, StreamclfWarning, UsageError
from tests.tables import mixed_frame, phi

pytestmark = pytest.mark.filterwarnings("ignore:.*gives the label away")

X, Y = load_wine(return_X_y=True)
FRAME = mixed_frame().drop(columns="w")
ORACLES = {
    LDAClassifier: lambda s: LinearDiscriminantAnalysis(solver="lsqr", shrinkage=s),
    QDAClassifier: lambda s: QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=s, tol=0),
}
both = pytest.mark.parametrize("kind", ORACLES)


@both
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
@pytest.mark.parametrize("standardize", [True, False])
def test_full_rank_data_is_not_shrunk_and_equals_scikit_learn(kind, load, standardize):
    x, y = load(return_X_y=True)
    ours = kind(standardize=standardize).fit(x, y)
    assert ours.shrinkage_ == 0
    expected = ORACLES[kind](None).fit(scale(x), y).predict_proba(scale(x))
    assert_allclose(ours.predict_proba(x), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "asked", "used"),
    [
        (LDAClassifier, "auto", 1e-4),
        (LDAClassifier, 1, 1),
        (QDAClassifier, "auto", 0.1),
        (QDAClassifier, 0.3, 0.3),
    ],
)
def test_strings_and_nulls_equal_scikit_learn_at_the_reported_shrinkage(kind, asked, used):
    ours, later = kind(shrinkage=asked).fit(FRAME, "y"), mixed_frame(seed=1)
    assert ours.shrinkage_ == used
    expected = ORACLES[kind](used).fit(phi(FRAME), FRAME.y).predict_proba(phi(FRAME, later))
    assert_allclose(ours.predict_proba(later), expected, atol=1e-8)


def test_unshrunk_lda_on_strings_is_lda_without_a_reference_level():
    frame = FRAME[["a", "b", "town", "y"]]
    x = phi(frame)[:, :-1]
    expected = ORACLES[LDAClassifier](None).fit(x, frame.y).predict_proba(x)
    assert_allclose(LDAClassifier(shrinkage=0).fit(frame, "y").predict_proba(frame), expected)


def test_two_class_coefficients_are_the_log_odds():
    x, y = load_breast_cancer(return_X_y=True)
    ours, theirs = LDAClassifier().fit(x, y), ORACLES[LDAClassifier](None).fit(scale(x), y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    assert_allclose(ours.intercept_, theirs.intercept_)


def test_lda_comes_near_the_bayes_rule_of_two_unit_gaussians():
    y = np.arange(200_000) % 2
    fitted = LDAClassifier(standardize=False).fit(np.random.default_rng(0).normal(y)[:, None], y)
    threshold = -fitted.intercept_[0] / fitted.coef_[0, 0]
    assert threshold == pytest.approx(0.5, abs=0.01)
    assert (norm.sf(threshold) + norm.cdf(threshold - 1)) / 2 == pytest.approx(0.30854, abs=1e-4)


@both
def test_class_weights_equal_copies_of_the_rows(kind):
    copies = np.repeat(np.arange(len(Y)), np.array([1, 3, 2])[Y])
    ours = kind(class_weight={1: 3, 2: 2}).fit(X, Y)
    expected = ORACLES[kind](None).fit(scale(X)[copies], Y[copies]).predict_proba(scale(X))
    assert_allclose(ours.predict_proba(X), expected, atol=1e-8)


@both
@pytest.mark.parametrize("standardize", [True, False])
def test_constant_pixels_work_by_default(kind, standardize):
    x, y = load_digits(return_X_y=True)
    fitted = kind(standardize=standardize).fit(x[:1200], y[:1200])
    assert fitted.shrinkage_ > 0
    assert (fitted.predict(x[1200:]) == y[1200:]).mean() > 0.88


@both
def test_a_column_in_large_units_does_not_drown_the_others(kind):
    frame = FRAME.assign(b=FRAME.b * 1e6)
    scaled, unscaled = (kind(standardize=flag).fit(frame, "y") for flag in (True, False))
    assert (scaled.predict(frame) == unscaled.predict(frame)).mean() > 0.95


@both
def test_more_features_than_rows(kind):
    y = np.arange(440) % 2
    x = np.random.default_rng(0).normal(0.5 * y[:, None], size=(440, 100))
    fitted = kind().fit(x[:40], y[:40])
    assert fitted.shrinkage_ == 0.1
    assert (fitted.predict(x[40:]) == y[40:]).mean() > 0.85
    with pytest.raises(DataError, match=r"singular at `shrinkage=0`: .* larger one"):
        kind(shrinkage=0).fit(x[:40], y[:40])


def test_lda_uses_a_column_that_is_constant_within_each_class():
    x = np.column_stack([np.random.default_rng(0).normal(size=len(Y)), 0.1 * Y])
    assert (LDAClassifier().fit(x, Y).predict(x) == Y).all()


def test_a_class_of_one_row_leaves_the_other_covariances_alone():
    lone = X[:1] + 4 * X.std(axis=0)
    with pytest.warns(StreamclfWarning, match="class '3', so it takes the covariance pooled"):
        fitted = QDAClassifier().fit(np.vstack([X, lone]), np.append(Y, 3))
    assert fitted.predict(lone + 0.2 * X.std(axis=0)) == [3]
    expected = QDAClassifier().fit(X, Y).predict_proba(X)
    assert_allclose(fitted.predict_proba(X)[:, :3], expected, atol=1e-6)


@both
@pytest.mark.parametrize("shrinkage", [-0.1, 1.5, "some", np.nan])
def test_a_bad_shrinkage_is_named(kind, shrinkage):
    with pytest.raises(UsageError, match="`shrinkage` is a number from 0 to 1 or auto"):
        kind(shrinkage=shrinkage).fit(X, Y)


def test_units_that_no_shrinkage_suits_get_advice_that_works():
    frame = FRAME.assign(b=FRAME.b * 1e9 * (FRAME.y != "c00"))
    with pytest.raises(DataError, match=r"class 'c00' is singular.*Leave out `standardize=False`"):
        QDAClassifier(standardize=False).fit(frame, "y")
    assert QDAClassifier().fit(frame, "y").shrinkage_ == 0.1
