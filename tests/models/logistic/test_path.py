import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from streamclf import DataError, LogisticClassifier, StreamclfWarning
from streamclf.arrays import scramble
from streamclf.models.examples import folds_of
from streamclf.models.iterative import curvature, path
from tests.tables import mixed_frame, phi


@pytest.mark.parametrize("kappa", [[1, 1], [1, 3, 0.5]])
def test_the_curve_equals_refitting_each_fold(kappa):
    train = mixed_frame(200, len(kappa))
    w, y = train.w.to_numpy(), np.unique(train.y, return_inverse=True)[1]
    shared = {"class_weight": dict(zip(sorted(set(train.y)), kappa, strict=True)), "workers": 1}
    ours = LogisticClassifier(l2="auto", folds=3, seed=7, **shared).fit(train, "y", "w")
    x, v = phi(train, None, w), w * np.array(kappa)[y]
    folds = folds_of(scramble(scramble(np.arange(len(x)), 0), 7), 3)
    losses = np.zeros(len(ours.l2_curve_))
    for step, point in enumerate(ours.l2_curve_):
        for held in (folds == fold for fold in range(3)):
            c = 1 / (2 * point["l2"] * w[~held].sum())
            theirs = LogisticRegression(C=c, solver="newton-cholesky", tol=1e-10)
            shares = theirs.fit(x[~held], y[~held], v[~held]).predict_proba(x[held])
            losses[step] += log_loss(y[held], shares, sample_weight=v[held], normalize=False)
    assert_allclose([point["loss"] for point in ours.l2_curve_], losses / w.sum(), rtol=1e-4)
    assert 1 <= losses.argmin() < len(losses) - 1 < 29
    assert ours.l2_ == ours.l2_curve_[losses.argmin()]["l2"]
    fixed = LogisticClassifier(l2=ours.l2_, **shared).fit(train, "y", "w")
    assert_allclose(ours.coef_, fixed.coef_)


def test_a_class_of_one_row_is_reported_and_still_fitted():
    train = mixed_frame(200, 2).drop(columns="w")
    train.loc[0, "y"] = "alone"
    with pytest.warns(StreamclfWarning, match="has no row of class 'alone'"):
        ours = LogisticClassifier(l2="auto", folds=3, workers=1).fit(train, "y")
    assert min(point["loss"] for point in ours.l2_curve_) < np.log(2)
    assert ours.predict_proba(train)[0, 0] > 1 / len(train)


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
def test_folds_that_teach_nothing_about_each_other_are_refused():
    train = mixed_frame(100, 2).assign(site=lambda frame: frame.y, same=1)
    with pytest.raises(DataError, match="No fold can be held out"):
        LogisticClassifier(l2="auto", group="site", seed=2).fit(train, "y")
    with pytest.raises(DataError, match="one fold"):
        LogisticClassifier(l2="auto", group="same").fit(train, "y")


def test_a_wide_fit_holds_out_only_the_folds_that_it_needs(monkeypatch):
    monkeypatch.setattr(path, "_ENOUGH_NATS", 100)
    monkeypatch.setattr(curvature, "_MOST_BLOCK_BYTES", 0)
    train = mixed_frame(1000, 2).drop(columns="w")
    ours = LogisticClassifier(l2="auto", workers=1).fit(train, "y")
    x, y = phi(train), train.y.to_numpy()
    held = folds_of(scramble(scramble(np.arange(len(x)), 0), 0), 5) == 0
    for point in ours.l2_curve_:
        c = 1 / (2 * point["l2"] * np.sum(~held))
        theirs = LogisticRegression(C=c, solver="newton-cholesky").fit(x[~held], y[~held])
        expected = log_loss(y[held], theirs.predict_proba(x[held]))
        assert point["loss"] == pytest.approx(expected, rel=2e-3)
    every = LogisticClassifier(l2="auto", folds=5, workers=1).fit(train, "y")
    assert every.result_.solver_passes > 3 * ours.result_.solver_passes
