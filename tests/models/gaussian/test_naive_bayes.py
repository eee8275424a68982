import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import norm
from sklearn.datasets import load_wine
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.preprocessing import scale

from streamclf import NaiveBayesClassifier
from tests.tables import mixed_frame, write

X, Y = load_wine(return_X_y=True)
FRAME = mixed_frame()


@pytest.mark.parametrize("standardize", [True, False])
def test_numbers_equal_gaussian_naive_bayes(standardize):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(Y))
    ours = NaiveBayesClassifier(standardize=standardize).fit(X + 1e4, Y, weights)
    expected = GaussianNB().fit(scale(X), Y, weights).predict_proba(scale(X))
    assert_allclose(ours.predict_proba(X + 1e4), expected, atol=1e-7)


def test_strings_equal_categorical_naive_bayes():
    strings = FRAME[["colour", "town"]]
    codes = np.column_stack([pd.factorize(strings[n], use_na_sentinel=False)[0] for n in strings])
    ours = NaiveBayesClassifier().fit(strings, FRAME.y, FRAME.w)
    expected = CategoricalNB().fit(codes, FRAME.y, FRAME.w).predict_proba(codes)
    assert_allclose(ours.predict_proba(strings), expected, atol=1e-12)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_null_says_only_that_it_is_null(standardize):
    odds, column = [], FRAME.gappy
    for _, values in column.groupby(FRAME.y):
        null = (values.isna().sum() + 1) / (len(values) + 2)
        density = norm.pdf(column, values.mean(), values.std(ddof=0))
        odds.append(len(values) * np.where(column.isna(), null, (1 - null) * density))
    ours = NaiveBayesClassifier(features="gappy", standardize=standardize).fit(FRAME, "y")
    assert_allclose(ours.predict_proba(FRAME), softmax(np.log(odds).T, axis=1), atol=1e-8)


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
def test_unseen_levels_and_constant_or_empty_columns_say_nothing():
    frame = FRAME[["a", "town", "y"]].assign(same=7.0, empty=np.nan)
    ours = NaiveBayesClassifier(standardize=False).fit(frame, "y")
    expected = NaiveBayesClassifier(features="a").fit(frame, "y").predict_proba(frame)
    assert_allclose(ours.predict_proba(frame.assign(town="new", same=9.0)), expected, atol=1e-3)


def test_a_class_of_one_row_is_no_spike():
    lone = X[:1] + 4 * X.std(axis=0)
    fitted = NaiveBayesClassifier().fit(np.vstack([X, lone]), np.append(Y, 3))
    assert fitted.predict(lone + 0.2 * X.std(axis=0)) == [3]
    assert (fitted.predict(X) == Y).mean() > 0.97


def test_a_class_with_only_nulls_in_a_column():
    frame = FRAME.assign(a=FRAME.a.mask(FRAME.y == "c01"))
    assert (
        (NaiveBayesClassifier().fit(frame, "y").predict(frame) == "c01") == frame.a.isna()
    ).all()


@pytest.mark.parametrize("model", ["naive-bayes", "qda"])
def test_show_gives_class_means_in_the_columns_units(cli, tmp_path, model):
    cli("fit", write(FRAME, tmp_path / "d.parquet"), "--label", "y", "--model", model, "-o", "m")
    means = {name: row for name, *row in cli("show", "m", "--json").json["tables"][0]["rows"]}
    assert_allclose(means["b"], FRAME.groupby("y").b.mean())
    assert "Class means" in cli("show", "m").out


def test_large_weights_on_a_class_with_only_nulls():
    frame = FRAME[["a", "b", "y"]].assign(a=FRAME.a.mask(FRAME.y == "c01"))
    fitted = NaiveBayesClassifier().fit(frame, "y", np.full(len(frame), 1e18))
    assert_allclose(fitted.predict_proba(frame)[:, 1], frame.a.isna(), atol=1e-9)
