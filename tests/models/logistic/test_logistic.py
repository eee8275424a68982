from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_iris, make_circles, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from streamclf import DataError, LogisticClassifier, UsageError
from streamclf.learning.training import TrainingPasses
from streamclf.models.iterative import curvature, descent, moments, problem
from tests.tables import mixed_frame, phi

pytestmark = pytest.mark.filterwarnings("ignore:.*(gives the label away|heavy tail)")

Ours = partial(LogisticClassifier, workers=1)
Theirs = partial(LogisticRegression, solver="newton-cholesky", tol=1e-12)
two_or_more = pytest.mark.parametrize("classes", [2, 4])

# Limits under which a small problem takes the path of a large one.
NO_JOINT = [(curvature, "_MOST_JOINT_PARAMETERS")]
NO_BLOCKS = [(curvature, "_MOST_BLOCK_BYTES")]
LIMITS = {
    "newton": [],
    "blocks": NO_JOINT,
    "thinned": [(curvature, "_BLOCK_PASSES")],
    "confusion": NO_BLOCKS,
    "diagonal": [*NO_BLOCKS, (moments, "_MOST_FEATURES")],
}


@pytest.fixture(params=LIMITS)
def every_solver(request, monkeypatch):
    for module, name in LIMITS[request.param]:
        monkeypatch.setattr(module, name, 0)


@pytest.fixture
def passes(monkeypatch):
    """The titles of the solver's passes, from files or from memory."""
    titles, reduce = [], TrainingPasses.reduce

    def counting(self, work, title, *size):
        titles.append(title)
        return reduce(self, work, title, *size)

    monkeypatch.setattr(TrainingPasses, "reduce", counting)
    return titles


@two_or_more
@pytest.mark.parametrize("standardize", [True, False])
def test_weighted_fits_equal_scikit_learn(classes, standardize, every_solver):
    frame, kappa = mixed_frame(1500, classes), {"c00": 3, "c01": 0.5}
    ours = Ours(class_weight=kappa, standardize=standardize).fit(frame, "y", "w")
    x = phi(frame, weights=frame.w, standardize=standardize)
    theirs = Theirs(class_weight=kappa).fit(x, frame.y, frame.w)
    assert ours.l2_ == pytest.approx(0.5 / frame.w.sum())
    assert_allclose(ours.predict_proba(frame), theirs.predict_proba(x), atol=2e-5)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)


@two_or_more
def test_a_penalised_intercept_is_a_constant_feature(classes, every_solver):
    frame = mixed_frame(classes=classes).drop(columns="w")
    ours = Ours(l2=0.01, penalize_intercept=True, standardize=False).fit(frame, "y")
    x = np.column_stack([phi(frame, standardize=False), np.ones(len(frame))])
    theirs = Theirs(C=1 / (0.02 * len(x)), fit_intercept=False).fit(x, frame.y)
    assert_allclose(np.column_stack([ours.coef_, ours.intercept_]), theirs.coef_, atol=1e-4)


@pytest.mark.parametrize("l2", [1e-9, 1e-4, 1e3])
def test_any_penalty_on_data_that_is_all_but_separable(l2):
    x, y = load_breast_cancer(return_X_y=True)
    fitted = Ours(l2=l2).fit(x, y)
    errors = fitted.predict_proba(x)[:, 1] - y
    assert_allclose(-errors @ scale(x) / len(y), 2 * l2 * fitted.coef_[0], atol=1e-10)
    assert errors.mean() == pytest.approx(0, abs=1e-10)


def test_a_rare_class_with_rare_levels_and_outliers(passes):
    random = np.random.default_rng(0)
    level, size = np.minimum(random.zipf(1.5, 20_000), 60), random.standard_t(1.5, 20_000)
    y = random.logistic(size=len(level)) < np.where(level % 13 == 0, 1, -7) + np.tanh(size)
    frame = pd.DataFrame({"size": size, "level": [f"{value:02}" for value in level], "y": y})
    expected = Theirs().fit(phi(frame), y).predict_proba(phi(frame))
    assert_allclose(Ours().fit(frame, "y").predict_proba(frame), expected, atol=1e-6)
    assert len(passes) <= 25


@two_or_more
def test_a_start_that_all_but_rules_a_class_out(classes):
    frame = mixed_frame(classes=classes)[["a", "b", "y"]]
    frame.loc[frame.index[frame.y == "c00"][1:], "y"] = "c01"
    frame.loc[frame.y == "c00", "a"] = 30
    expected = Theirs().fit(phi(frame), frame.y).predict_proba(phi(frame))
    assert_allclose(Ours().fit(frame, "y").predict_proba(frame), expected, atol=1e-6)


def test_a_step_that_rounding_turns_uphill_does_not_end_the_fit(monkeypatch):
    signs, invert = iter([-1]), curvature.invert_joint

    def uphill_at_first(*arguments):
        sign, solve = next(signs, 1), invert(*arguments)
        return lambda gradient: sign * solve(gradient)

    monkeypatch.setattr(curvature, "invert_joint", uphill_at_first)
    frame = mixed_frame(classes=4)[["a", "b", "y"]]
    expected = Theirs().fit(phi(frame), frame.y).predict_proba(phi(frame))
    assert_allclose(Ours().fit(frame, "y").predict_proba(frame), expected, atol=1e-6)


@two_or_more
def test_an_ordinary_fit_takes_few_passes(classes, passes):
    Ours().fit(mixed_frame(5000, classes)[["a", "b", "town", "y"]], "y")
    assert len(passes) <= 4


def test_large_rows_are_read_again_rather_than_held(monkeypatch, passes):
    frame = mixed_frame()[["a", "b", "y"]]
    held = Ours().fit(frame, "y")
    passes.clear()
    monkeypatch.setattr(problem, "_SMALL_ROWS_BYTES", 0)
    streamed = Ours().fit(frame, "y")
    assert (held.result_.passes, streamed.result_.passes) == (3, 2 + len(passes))
    assert_allclose(streamed.coef_, held.coef_)


@two_or_more
def test_an_update_starts_from_the_old_parameters(classes, cli, tmp_path, passes):
    frame = mixed_frame(3000, classes).drop(columns="w")
    frame[:-1].to_parquet(tmp_path / "0.parquet")
    cli("fit", "0.parquet", "--label", "y", "--model", "logistic", "-o", "m")
    frame[-1:].to_parquet(tmp_path / "1.parquet")
    cold = len(passes)
    assert cli("update", "m", "0.parquet", "1.parquet", "-o", "m", "--json").json["rows"] == 3000
    assert len(passes) - cold <= 3 < cold


@two_or_more
def test_no_penalty_with_dependent_columns(classes, every_solver):
    frame = mixed_frame(classes=classes)[["a", "b", "town", "y"]]
    x = phi(frame)[:, :-1]
    frame = frame.assign(copy=frame.a, same=1.0)
    expected = Theirs(C=np.inf).fit(x, frame.y).predict_proba(x)
    assert_allclose(Ours(l2=0).fit(frame, "y").predict_proba(frame), expected, atol=2e-5)


def test_no_penalty_where_one_pair_of_rows_overlaps():
    x, y = np.arange(200.0)[:, None], np.arange(200) >= 100
    y[[99, 100]] = True, False
    expected = Theirs(C=np.inf).fit(scale(x), y).predict_proba(scale(x))
    assert_allclose(Ours(l2=0).fit(x, y).predict_proba(x), expected, atol=1e-6)


@pytest.mark.parametrize("load", [load_breast_cancer, load_iris])
def test_separable_data_at_no_penalty_gets_advice(load):
    with pytest.raises(DataError, match=r"separable.*Leave `l2` out"):
        Ours(l2=0).fit(*load(return_X_y=True))


@two_or_more
def test_a_level_of_one_row_at_no_penalty_is_named(classes, every_solver):
    frame = mixed_frame(classes=classes)[["a", "b", "town", "y"]]
    frame.loc[0, "town"] = "alone"
    with pytest.raises(DataError, match="coefficients of 'town' grow without end"):
        Ours(l2=0).fit(frame, "y")


def test_an_unconverged_fit_is_an_error_and_writes_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(descent, "MOST_STEPS", 1)
    mixed_frame().to_parquet(tmp_path / "d.parquet")
    failed = cli("fit", "d.parquet", "--label", "y", "--model", "logistic", "-o", "m", code=3)
    assert "did not converge" in failed.err
    assert not (tmp_path / "m").exists()


def test_random_features_bend_the_boundary():
    x, y = make_circles(600, noise=0.08, factor=0.5, random_state=0)
    fitted = Ours(random_features=100).fit(x[:400], y[:400])
    assert fitted.coef_.shape == (1, 100)
    assert (fitted.predict(x[400:]) == y[400:]).mean() > 0.97


def test_many_classes():
    shape = {"n_informative": 8, "n_classes": 30, "n_clusters_per_class": 1}
    x, y = make_classification(900, 10, **shape, random_state=0)
    expected = Theirs().fit(scale(x), y).predict_proba(scale(x))
    assert_allclose(Ours().fit(x, y).predict_proba(x), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"l2": -1}, "`l2` is a number"), ({"class_weight": {"c00": 0}}, "two classes with a weight")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        Ours(**options).fit(mixed_frame(classes=2), "y")


def _two_numbers(classes):
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 2))
    return x, np.digitize(x @ [1, 0.5] + random.logistic(size=len(x)), [0, 1.5][: classes - 1])


@pytest.mark.parametrize("classes", [2, 3])
def test_one_value_far_out_does_not_hide_its_column(classes):
    x, y = _two_numbers(classes)
    x[0, 0], y[0] = 1e12, classes - 1
    expected = Theirs().fit(x[1:], y[1:]).predict_proba(x[1:])
    assert_allclose(Ours(standardize=False).fit(x, y).predict_proba(x[1:]), expected, atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_columns_that_are_all_but_equal(classes, passes):
    x, y = _two_numbers(classes)
    near = np.column_stack([x[:, 1] + 1e-8 * x[:, 0], x[:, 1]])
    expected = Theirs(C=np.inf).fit(x, y).predict_proba(x)
    assert_allclose(Ours(l2=0).fit(near, y).predict_proba(near), expected, atol=1e-5)
    assert len(passes) <= 60


def test_one_row_with_nearly_all_the_weight(passes):
    x, y = _two_numbers(3)
    weights = np.append(1e12, np.ones(len(y) - 1))
    fitted = Ours(standardize=False).fit(x, y, weights)
    errors = fitted.predict_proba(x) - np.eye(3)[y]
    errors[0, y[0]] = -np.delete(errors[0], y[0]).sum()
    assert_allclose(-(errors.T * weights) @ x, fitted.coef_, atol=1e-3)
    assert len(passes) <= 60


def test_a_fit_that_gains_nothing_gives_up_soon(monkeypatch, passes):
    monkeypatch.setattr(problem, "_TOLERANCE", -1)
    monkeypatch.setattr(descent, "_MOST_IDLE_PASSES", 10)
    with pytest.raises(DataError, match="did not converge"):
        Ours().fit(*_two_numbers(2))
    assert len(passes) <= 60


@pytest.mark.parametrize(("steps", "solver"), [(500, "preconditioned passes"), (3, "newton")])
def test_a_costly_hessian_is_measured_only_if_the_fit_proves_slow(steps, solver, monkeypatch):
    monkeypatch.setattr(descent, "_MOST_ROUGH_STEPS", steps)
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.integers(0, 600, 1000).astype(str) for name in "abcde"})
    frame["y"] = random.random(1000) < np.where(frame.a < "3", 0.8, 0.3)
    ours = Ours(categorical=list("abcde")).fit(frame, "y")
    theirs = Theirs(solver="newton-cg").fit(ours.transform(frame), frame.y)
    assert ours.result_.solver == solver
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
