"""Rules on Gaussians, whose optima are known."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy.optimize import fsolve
from scipy.special import softmax
from scipy.stats import norm

from streamclf import (
    DataError,
    KNNClassifier,
    LDAClassifier,
    LeastSquaresClassifier,
    LogisticClassifier,
    StreamclfWarning,
    UsageError,
    load,
)
from streamclf.jobs.decide import guarantees
from streamclf.summaries.order import BitPrefix

MEANS = np.array([0.0, 1.5, 3.5])
SHARES = {2: np.array([0.8, 0.2]), 3: np.array([0.6, 0.3, 0.1])}
COSTS = np.array([[0, 1, 2], [8, 0, 1], [9, 3, 0]])
GRID = np.linspace(-7, 11, 9001)[:, None]


def drawn(classes, rows, seed):
    random = np.random.default_rng(seed)
    y = random.choice(classes, rows, p=SHARES[classes])
    return (random.normal(size=rows) + MEANS[y])[:, None], y


def masses(classes):
    return norm.pdf(GRID - MEANS[:classes]) * (GRID[1] - GRID[0])


def confusion(estimator):
    """P[predicted | true], integrated."""
    classes = len(estimator.classes_)
    return masses(classes).T @ np.eye(classes)[estimator.predict(GRID)]


@pytest.fixture(scope="module", params=[2, 3])
def classes(request):
    return request.param


@pytest.fixture(scope="module", params=["lda", "weighted logistic", "weighted least squares"])
def model(request, classes):
    X, y = drawn(classes, 30_000, 0)
    if request.param == "lda":
        return LDAClassifier().fit(X, y)
    if request.param == "weighted logistic":
        return LogisticClassifier(class_weight={0: 5, 1: 0.5}).fit(X, y)
    fitted = LeastSquaresClassifier(class_weight="balanced").fit(X, y)
    return fitted.decide(*drawn(classes, 30_000, 1), calibrate=True)


@pytest.mark.parametrize("rule", ["costs", "priors", "costs and priors", "uniform", "weights"])
def test_a_rule_reaches_its_analytic_optimum(model, classes, rule):
    costs, other = COSTS[:classes, :classes], SHARES[classes][::-1]
    errors, by_class = 1 - np.eye(classes), dict(enumerate(other))
    asked, loss = {
        "costs": ({"costs": costs}, SHARES[classes][:, None] * costs),
        "priors": ({"priors": by_class}, other[:, None] * errors),
        "costs and priors": ({"costs": costs, "priors": by_class}, other[:, None] * costs),
        "uniform": ({"priors": "uniform"}, errors / classes),
        "weights": ({"error_weights": dict(enumerate(5 * other))}, other[:, None] * errors),
    }[rule]
    optimum = (masses(classes) @ loss).min(axis=1).sum()
    assert (confusion(model.decide(**asked)) * loss).sum() == pytest.approx(optimum, abs=1e-3)
    assert (confusion(model) * loss).sum() > optimum + 1e-3 or rule == "uniform"


def test_minimax_reaches_its_analytic_optimum(model, classes):
    def errors(cuts):
        edges = np.array([-np.inf, *cuts, np.inf])
        return 1 - norm.cdf(edges[1:] - MEANS[:classes]) + norm.cdf(edges[:-1] - MEANS[:classes])

    optimum = errors(fsolve(lambda cuts: np.diff(errors(cuts)), MEANS[1:classes] - 0.7)).max()
    X, y = drawn(classes, 60_000, 2)
    decided = model.decide(X, y, minimax=True)
    assert 1 - confusion(decided).diagonal().min() == pytest.approx(optimum, abs=0.01)
    found = np.bincount(y, decided.predict(X) != y) / np.bincount(y)
    assert decided.result_.worst_class_error == pytest.approx(found.max())


def test_calibrated_probabilities_are_the_real_ones_whatever_the_class_weights(model, classes):
    x = np.linspace(-1, 4, 50)[:, None]
    decided = model.decide(*drawn(classes, 60_000, 3), calibrate=True)
    truth = softmax(norm.logpdf(x - MEANS[:classes]) + np.log(SHARES[classes]), axis=1)
    assert decided.predict_proba(x) == pytest.approx(truth, abs=0.02)


def test_calibration_alone_keeps_the_aim_of_the_class_weights():
    fitted = LeastSquaresClassifier(class_weight="balanced").fit(*drawn(2, 20_000, 0))
    decided = fitted.decide(*drawn(2, 20_000, 1), calibrate=True)
    assert decided.predict([[0.65], [0.85]]).tolist() == [0, 1]
    assert not hasattr(fitted, "predict_proba")


def test_abstention_goes_by_the_real_probability_of_the_likeliest_class(model, classes):
    x = np.linspace(-2, 5, 200)[:, None]
    truth = softmax(norm.logpdf(x - MEANS[:classes]) + np.log(SHARES[classes]), axis=1)
    likelihood = truth.max(axis=1)
    abstained = np.equal(model.decide(abstain_below=0.7).predict(x), None)
    assert abstained[likelihood < 0.67].all()
    assert not abstained[likelihood > 0.73].any()


@pytest.fixture(scope="module")
def lda():
    return LDAClassifier().fit(*drawn(2, 2000, 0))


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("decimals", [0, 12])
def test_the_threshold_is_the_order_statistic_in_further_passes_too(
    lda, monkeypatch, positive, decimals
):
    monkeypatch.setattr(guarantees, "BitPrefix", lambda: BitPrefix(kept=3))
    X = np.random.default_rng(1).normal(size=(2000, 1)).round(decimals)
    y = np.arange(2000) % 2
    with dask.config.set({"streamclf.shard-bytes": 1}):
        decided = lda.decide(da.from_array(X, 300), y, max_false_alarm=0.05, positive=positive)
    margins = lda.decision_function(X[y != positive]) * (2 * positive - 1)
    result = decided.result_
    assert (result.negatives, result.rank, result.positive) == (1000, 962, positive)
    assert result.threshold == pytest.approx(np.sort(margins)[961], abs=1e-12)
    assert result.passes > 1
    flagged = decided.predict(X) == positive
    assert result.false_alarm == flagged[y != positive].mean() <= 0.038
    assert result.miss == pytest.approx(1 - flagged[y == positive].mean())


def test_the_arrays_of_the_fit_are_known_again_in_any_order(lda):
    X, y = drawn(2, 2000, 0)
    with pytest.raises(DataError, match="were in the fit"):
        lda.decide(X[::-1], y[::-1], max_false_alarm=0.05)
    with pytest.warns(StreamclfWarning, match="2,000 of the 2,000 rows were in the fit"):
        lda.decide(X, y, calibrate=True)
    others = np.random.default_rng(1).normal(size=X.shape) + 1.5 * y[:, None]
    assert lda.decide(others, y, max_false_alarm=0.05).result_.warnings == []


def test_vote_shares_take_every_rule():
    knn = KNNClassifier(k=5, index="exact").fit(*drawn(2, 1500, 0))
    X, y = drawn(2, 4000, 1)
    votes = (knn.predict_proba(X)[:, 1] * 5).round().astype(int)
    # One vote in five ties under these costs, and a tie goes to the first class.
    assert (knn.decide(costs=[[0, 1], [4, 0]]).predict(X) == (votes > 1)).all()
    assert (
        np.equal(knn.decide(abstain_below=0.8).predict(X), None) == np.isin(votes, [2, 3])
    ).all()
    assert knn.decide(X, y, max_false_alarm=0.05).predict(X[y == 0]).mean() <= 0.05
    found = knn.decide(X, y, calibrate=True).predict_proba(X)[:, 1]
    assert np.bincount(votes, found) == pytest.approx(np.bincount(votes, y), abs=0.015 * len(y))
    assert 0 < found.min() < found.max() < 1
    best = min(max((votes[y == 0] > v).mean(), (votes[y == 1] <= v).mean()) for v in range(5))
    assert knn.decide(X, y, minimax=True).result_.worst_class_error == pytest.approx(best)


@pytest.mark.parametrize(
    "asked",
    [
        {"costs": COSTS[:2, :2], "priors": "uniform", "abstain_below": 0.4},
        {"error_weights": "balanced"},
        {"minimax": True},
        {"max_false_alarm": 0.1, "positive": 0},
        {"min_precision": 0.4},
        {"max_alerts": 0.05},
        {"threshold": 0.2},
    ],
)
def test_a_rule_is_saved_and_loaded(lda, tmp_path, asked):
    before = lda.predict(GRID)
    decided = lda.decide(*drawn(2, 2000, 1), calibrate=True, **asked)
    decided.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.predict(GRID).tolist() == decided.predict(GRID).tolist() != before.tolist()
    assert (loaded.predict_proba(GRID) == decided.predict_proba(GRID)).all()
    assert (lda.predict(GRID) == before).all()


@pytest.mark.filterwarnings("ignore:.*before any abstention")
def test_each_option_replaces_only_its_own_kind(lda):
    first = lda.decide(*drawn(2, 2000, 1), calibrate=True, minimax=True).decide(abstain_below=0.6)
    assert (first.result_.rule, first.result_.calibration) == ("minimax", "platt")
    X, y = drawn(2, 2000, 2)
    again = first.decide(X, y, calibrate=True).result_
    assert again.offsets == lda.decide(X, y, calibrate=True, minimax=True).result_.offsets
    with pytest.warns(StreamclfWarning, match="replaces --abstain-below"):
        second = first.decide(priors="uniform").result_
    assert (second.rule, second.calibration, second.get("abstain_below")) == (
        "priors",
        "platt",
        None,
    )
    assert "abstain_below" not in first.decide(abstain_below=0).result_


def test_an_update_recomputes_a_rule_for_the_new_class_totals():
    X, y = drawn(2, 3000, 0)
    order, asked = np.argsort(np.arange(3000) + 1500 * y), {"priors": {0: 0.3, 1: 0.7}}
    early, late = order[:2000], order[2000:]
    updated = LDAClassifier(class_weight="balanced").fit(X[early], y[early]).decide(**asked)
    updated.update(X[late], y[late])
    fresh = LDAClassifier(class_weight="balanced").fit(X, y).decide(**asked)
    assert updated.result_.warnings == []
    assert (updated.predict(GRID) == fresh.predict(GRID)).all()
    with pytest.warns(StreamclfWarning, match="changed the classes.*priors rule"):
        updated.update(*drawn(3, 300, 1), drop_rule=True)
    assert (updated.predict(GRID) == updated.decision_function(GRID).argmax(axis=1)).all()


@pytest.mark.parametrize(
    ("asked", "lost"),
    [
        ({"max_false_alarm": 0.05}, "neyman-pearson rule"),
        ({"minimax": True}, "minimax rule"),
        ({"min_precision": 0.3, "coverage": 0.9}, "min-precision rule and its prediction sets"),
        ({"calibrate": True, "threshold": 0.3}, "calibration and its threshold rule"),
        ({"calibrate": True, "priors": "uniform"}, "calibration and its priors rule"),
        ({"calibrate": True, "abstain_below": 0.9}, "calibration and its --abstain-below"),
    ],
)
def test_an_update_drops_what_was_fitted_to_the_old_scores(asked, lost):
    decided = LeastSquaresClassifier().fit(*drawn(2, 500, 0)).decide(*drawn(2, 900, 1), **asked)
    with pytest.warns(StreamclfWarning, match=lost):
        decided.update(*drawn(2, 500, 2), drop_rule=True)
    assert (decided.predict(GRID) == (decided.decision_function(GRID) > 0)).all()
    assert not hasattr(decided, "predict_proba")


def test_a_class_weight_of_zero_cannot_be_divided_out():
    knn = KNNClassifier(index="exact", class_weight={2: 0}).fit(*drawn(3, 300, 0))
    with pytest.raises(UsageError, match="gave '2' the weight 0"):
        knn.decide(costs=COSTS)


@pytest.mark.parametrize("rule", [{"max_false_alarm": 0.05}, {"minimax": True}])
def test_abstaining_beside_a_reported_error_rate_is_warned_of(lda, rule):
    held_out = drawn(2, 1000, 1)
    with pytest.warns(StreamclfWarning, match="before any abstention"):
        lda.decide(*held_out, abstain_below=0.8, **rule)
    with pytest.warns(StreamclfWarning, match="before any abstention"):
        lda.decide(*held_out, **rule).decide(abstain_below=0.8)
