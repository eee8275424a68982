import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from streamclf import DataError, LeastSquaresClassifier, StreamclfWarning
from streamclf.arrays import scramble
from streamclf.models.examples import folds_of
from tests.tables import mixed_frame, phi, write


@pytest.mark.parametrize(
    ("standardize", "penalize", "kappa"),
    [(True, False, [1, 1, 1]), (True, True, [1, 3, 0.5]), (False, False, [2, 1, 1])],
)
def test_the_curve_equals_refitting_each_fold(standardize, penalize, kappa):
    train = mixed_frame(300)
    train["b"] *= 1 if standardize else 100
    w, y = train.w.to_numpy(), np.unique(train.y, return_inverse=True)[1]
    ours = LeastSquaresClassifier(
        l2="auto",
        folds=4,
        seed=7,
        standardize=standardize,
        penalize_intercept=penalize,
        class_weight=dict(zip(sorted(set(train.y)), kappa, strict=True)),
    ).fit(train, "y", "w")
    x, targets, v = phi(train, None, w, standardize), np.eye(3)[y], w * np.array(kappa)[y]
    x = np.column_stack([x, np.ones(len(x))]) if penalize else x
    folds = folds_of(scramble(scramble(np.arange(len(x)), 0), 7), 4)
    losses = np.zeros(30)
    for step, point in enumerate(ours.l2_curve_):
        for held in (folds == fold for fold in range(4)):
            ridge = Ridge(point["l2"] * w[~held].sum(), fit_intercept=not penalize, solver="svd")
            ridge.fit(x[~held], targets[~held], v[~held])
            losses[step] += v[held] @ ((ridge.predict(x[held]) - targets[held]) ** 2).sum(axis=1)
    assert_allclose([point["loss"] for point in ours.l2_curve_], losses / w.sum(), rtol=1e-8)
    assert ours.l2_ == ours.l2_curve_[losses.argmin()]["l2"]
    assert ours.result_.passes == 2


def test_a_choice_that_no_held_out_row_can_judge_is_refused():
    X, y = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) == 0
    with pytest.raises(DataError, match="all fall in one"):
        LeastSquaresClassifier(l2="auto").fit(X, y)


def test_a_group_stays_in_one_fold_and_a_missing_class_is_reported():
    train = mixed_frame().assign(site=lambda frame: frame.y + frame.town.eq("p").astype(str))
    with pytest.warns(StreamclfWarning, match="Fold . of 5 (has no row of class|is empty)"):
        ours = LeastSquaresClassifier(l2="auto", group="site").fit(train, "y")
    assert not any(name.startswith("site") for name in ours.get_feature_names_out())
    with pytest.raises(DataError, match="one fold"):
        LeastSquaresClassifier(l2="auto", group="site").fit(train.assign(site=1), "y")


def test_folds_survive_a_copy_of_the_file_and_follow_the_seed(tmp_path):
    def curve(name, seed):
        path = write(mixed_frame(), tmp_path / name)
        return LeastSquaresClassifier(l2="auto", seed=seed).fit(path, "y").l2_curve_

    assert curve("a.parquet", 0) == curve("b.parquet", 0) != curve("a.parquet", 1)
