import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeClassifier

from streamclf import LeastSquaresClassifier, StreamclfWarning, UsageError
from tests.tables import mixed_frame, phi

TABLE = {"c00": [0.0, 1.0], "c01": [2.0, -1.0], "c02": [-1.5, 0.25]}
EMBEDDINGS = [
    ("one-hot", np.eye(3)),
    ("reduced-one-hot", np.eye(3)[:, 1:]),
    ("reduced-one-hot:c01", np.eye(3)[:, [0, 2]]),
    ("ordinal:c02,c00,c01", np.array([[1.0], [2.0], [0.0]])),
    ("boolean", np.array([[-1.0], [1.0]])),
    (TABLE, np.array(list(TABLE.values()))),
]


def codes(frame):
    return np.unique(frame.y, return_inverse=True)[1]


def fitted(frame, weights=None, **options):
    return LeastSquaresClassifier(exclude="w", **options).fit(frame, "y", weights)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("embedding", "psi"), EMBEDDINGS, ids=lambda value: str(value)[:20])
def test_equals_ridge(embedding, psi, weighted):
    train, new = mixed_frame(classes=len(psi)), mixed_frame(200, len(psi), seed=1)
    weights = train.w.to_numpy() if weighted else None
    ours = fitted(train, weights, embedding=embedding)
    ridge = Ridge().fit(phi(train, weights=weights), psi[codes(train)], weights)
    embedded = ridge.predict(phi(train, new, weights)).reshape(len(new), -1)
    assert_allclose(ours.predict_embedded(new), embedded, rtol=0, atol=1e-8)
    scores = embedded @ psi.T - ((psi**2).sum(axis=1) - 1) / 2
    expected = scores[:, 1] - scores[:, 0] if len(psi) == 2 else scores
    assert_allclose(ours.decision_function(new), expected, rtol=0, atol=1e-8)
    nearest = np.linalg.norm(embedded[:, None] - psi, axis=2).argmin(axis=1)
    assert list(ours.predict(new)) == list(ours.classes_[nearest])


@pytest.mark.parametrize("weighted", [False, True])
def test_offset_of_1e9_with_nulls(weighted):
    train = mixed_frame(20_000)
    train["gappy"] += 1e9
    train.loc[:9000, "gappy"] = np.nan
    weights = train.w.to_numpy() if weighted else None
    x = phi(train, weights=weights)
    expected = Ridge().fit(x, np.eye(3)[codes(train)], weights).predict(x)
    assert_allclose(fitted(train, weights).decision_function(train), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("classes", [3, 40])
@pytest.mark.parametrize("choice", ["balanced", {"c01": 4.0, "c02": 0.0}])
def test_class_weights_scale_the_loss_but_not_phi(choice, classes):
    train = mixed_frame(2000, classes)
    w, y = train.w.to_numpy(), codes(train)
    kappa = w.sum() / (classes * np.bincount(y, w))
    kappa = kappa if choice == "balanced" else np.array([1, 4, 0] + [1] * (classes - 3))
    x = phi(train, weights=w)
    ridge = Ridge(alpha=0.01 * w.sum()).fit(x, np.eye(classes)[y], w * kappa[y])
    ours = fitted(train, w, class_weight=choice, l2=0.01)
    assert_allclose(ours.decision_function(train), ridge.predict(x), rtol=0, atol=1e-8)
    assert_allclose(ours.coef_, ridge.coef_, rtol=0, atol=1e-8)


@pytest.mark.parametrize("standardize", [True, False])
def test_penalised_intercept_is_ridge_on_a_constant_feature(standardize):
    train = mixed_frame()
    x = np.column_stack([phi(train, standardize=standardize), np.ones(len(train))])
    ridge = Ridge(alpha=0.3 * len(x), fit_intercept=False).fit(x, np.eye(3)[codes(train)])
    ours = fitted(train, l2=0.3, penalize_intercept=True, standardize=standardize)
    assert_allclose(np.column_stack([ours.coef_, ours.intercept_]), ridge.coef_, atol=1e-10)


def test_a_weight_of_three_is_three_copies():
    train = mixed_frame()
    copies = np.random.default_rng(0).integers(0, 4, len(train))
    repeated = fitted(train.loc[train.index.repeat(copies)], l2=0.1)
    weighted = fitted(train, copies, l2=0.1)
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-12)
    assert weighted.result_.dropped == {"zero_weight": (copies == 0).sum()}


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("penalize_intercept", [False, True])
def test_singular_system_gives_the_minimum_norm(standardize, penalize_intercept):
    train = mixed_frame().assign(twice=lambda frame: 2 * frame.a)
    with pytest.warns(StreamclfWarning, match="singular") as caught:
        ours = fitted(train, l2=0, standardize=standardize, penalize_intercept=penalize_intercept)
    message = str(caught[0].message)
    assert all(repr(name) in message for name in ("a", "twice", "colour", "town"))
    assert "'b'" not in message
    x, y = phi(train, standardize=standardize), np.eye(3)[codes(train)]
    x = np.column_stack([x, np.ones(len(x))]) if penalize_intercept else x - x.mean(axis=0)
    expected = np.linalg.lstsq(x, y, rcond=1e-10)[0][: ours.coef_.shape[1]]
    assert_allclose(ours.coef_.T, expected, atol=1e-8)


def test_constant_columns_are_named_and_get_no_weight():
    frame = pd.DataFrame({"x": [0.0, 1, 2, 3], "still": 0.1, "only": "one", "y": [0, 0, 1, 1]})
    with pytest.warns(StreamclfWarning, match="'still', 'only'"):
        ours = LeastSquaresClassifier(l2=0).fit(frame, "y", np.array([0.1, 0.7, 0.3, 0.9]))
    assert not ours.coef_[:, 1:].any()


def test_unscaled_columns_of_very_different_sizes():
    train = mixed_frame()[["a", "b", "y"]]
    plain = LeastSquaresClassifier(l2=0).fit(train, "y").decision_function(train)
    stretched = train.assign(a=train.a * 1e-7, b=train.b * 1e9)
    ours = LeastSquaresClassifier(l2=0, standardize=False).fit(stretched, "y")
    assert_allclose(ours.decision_function(stretched), plain, atol=1e-9)


def test_predicts_as_ridge_classifier_does():
    train = mixed_frame()
    expected = RidgeClassifier().fit(phi(train), train.y).predict(phi(train))
    assert list(fitted(train).predict(train)) == list(expected)


def test_an_embedding_lost_in_its_own_offset_is_refused():
    with pytest.raises(UsageError, match="Subtract their mean"):
        fitted(mixed_frame(), embedding={f"c0{k}": [1e8 + k] for k in range(3)})
