"""Each guarantee over many draws of the held-out rows, from a population whose rates are known."""

from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
from scipy.special import logit
from scipy.stats import beta

from streamclf import (
    DataError,
    KNNClassifier,
    LDAClassifier,
    LeastSquaresClassifier,
    StreamclfWarning,
    load,
)
from streamclf.decisions import conformal, thresholds
from streamclf.decisions.conformal import ConformalSets, ConformityGroups
from streamclf.jobs.decide import guarantees
from streamclf.jobs.decide.options import DecideOptions
from streamclf.jobs.decide.passes import ScoreSurvey
from streamclf.summaries.scores import ScoredRows, ScoreSample

DRAWS = 1000
MODEL = SimpleNamespace(classes=SimpleNamespace(positive=1, texts=["no", "yes"]))


def rule_for(margins, y, asked):
    """The job's own search, without a pass over data."""
    scores, count = np.column_stack([0 * margins, margins]), len(y)
    rows = ScoredRows(scores, y, np.ones(count), np.arange(count))
    summaries = {flag: of(rows) for flag, of in guarantees.summarisers(MODEL, asked).items()}
    first = ScoreSurvey(ScoreSample.of(count, rows), summaries, count, {}, 0)
    held_out = SimpleNamespace(first=first, rows=count, labelled=count)
    return guarantees.fit_threshold(MODEL, held_out, asked)[0]


@pytest.mark.parametrize("values", [12, 5000], ids=["tied", "distinct"])
@pytest.mark.parametrize("shape", ["rising", "wavy", "just short"])
def test_precision_falls_short_in_no_more_than_delta_of_the_draws(values, shape):
    random, levels = np.random.default_rng(0), np.linspace(0, 1, values)
    rates = {
        "rising": levels**3,
        "wavy": 0.3 + 0.3 * np.sin(14 * levels) * levels,
        "just short": np.full(values, 0.299),
    }[shape]
    asked, failures, recalls = DecideOptions(min_precision=0.3, confidence=0.8), 0, []
    for drawn in random.integers(0, values, (DRAWS, 500)):
        try:
            rule = rule_for(levels[drawn], 1 * (random.random(500) < rates[drawn]), asked)
        except DataError:
            continue
        flagged = rates[levels > rule.threshold]
        failures += flagged.mean() < 0.3
        recalls.append(flagged.sum() / rates.sum())
    assert failures <= 0.2 * DRAWS
    if shape == "rising":
        assert len(recalls) == DRAWS
        assert np.mean(recalls) > 0.9


@pytest.mark.parametrize("values", [25, 5000], ids=["tied", "distinct"])
def test_alerts_pass_their_limit_in_no_more_than_delta_of_the_draws(values):
    levels, asked = np.linspace(0, 1, values), DecideOptions(max_alerts=0.11)
    draws = np.random.default_rng(0).choice(levels, (DRAWS, 300))
    rules = [rule_for(drawn, np.zeros(300, int), asked) for drawn in draws]
    shares = np.array([np.mean(levels > rule.threshold) for rule in rules])
    assert np.mean(shares > 0.11) <= 0.05
    assert shares.mean() > 0.05


@pytest.mark.parametrize("values", [25, 5000], ids=["tied", "distinct"])
def test_recall_falls_short_in_no_more_than_delta_of_the_draws(values):
    levels, asked = np.linspace(0, 1, values), DecideOptions(min_recall=0.85, confidence=0.9)
    draws = np.random.default_rng(0).choice(levels, (DRAWS, 150))
    rules = [rule_for(drawn, np.ones(150, int), asked) for drawn in draws]
    recalls = np.array([r.decide(np.column_stack([0 * levels, levels])).mean() for r in rules])
    assert np.mean(recalls < 0.85) <= 0.1
    assert recalls.mean() < 0.92


def test_min_recall_is_the_highest_threshold_that_its_bound_allows(tmp_path):
    random = np.random.default_rng(0)
    y = random.integers(2, size=1500)
    X = random.normal(size=(1500, 2)) + y[:, None]
    model = LDAClassifier().fit(X[:500], y[:500])
    decided = model.decide(X[500:], y[500:], min_recall=0.9)
    decided.save(tmp_path / "model")
    caught = load(tmp_path / "model").predict(X[500:])[y[500:] == 1]
    hits, misses = caught.sum(), len(caught) - caught.sum()
    assert beta.ppf(0.05, hits, misses + 1) >= 0.9 > beta.ppf(0.05, hits - 1, misses + 2)
    assert decided.result_.recall == pytest.approx(caught.mean())
    with pytest.raises(DataError, match="needs at least 2,995 positives"):
        model.decide(X[500:], y[500:], min_recall=0.999)


@pytest.mark.parametrize("decimals", [1, 12], ids=["tied", "distinct"])
@pytest.mark.parametrize("groups", [1, 3], ids=["overall", "per class"])
def test_sets_cover_on_average(decimals, groups):
    random = np.random.default_rng(0)
    chances = random.dirichlet([3, 1, 0.6], 3000)
    y = (random.random((3000, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    scores, binning, covered = chances.round(decimals), ConformityGroups(groups), []
    for drawn in random.integers(0, 3000, (DRAWS, 100)):
        floors = binning.floors(binning.bins(scores[drawn, y[drawn]], y[drawn]), 0.9)
        members = ConformalSets(0.9, groups > 1, 100, floors).members(scores, True)
        assert members.any(axis=1).all()
        hits = members[np.arange(3000), y]
        covered.append(np.bincount(y % groups, hits) / np.bincount(y % groups))
    chance = 2 * np.std(covered, axis=0) / np.sqrt(DRAWS)
    assert (np.mean(covered, axis=0) >= 0.9 - chance).all()
    assert decimals == 1 or np.mean(covered, axis=0)[0] < 0.92


def drawn(rows, seed, classes=2):
    random = np.random.default_rng(seed)
    y = random.choice(classes, rows, p=[0.8, 0.2] if classes == 2 else None)
    return (random.normal(size=rows) + 1.5 * y)[:, None], y


@pytest.fixture(scope="module")
def lda():
    return LDAClassifier().fit(*drawn(2000, 0))


def assert_figures(result, flagged, y):
    assert result.alert_share == pytest.approx(flagged.mean())
    assert result.precision == pytest.approx(y[flagged].mean())
    assert result.recall == pytest.approx(flagged[y].mean())


@pytest.mark.parametrize("bins", [1 << 17, 16])
def test_the_precision_threshold_is_the_lowest_candidate_that_passes(lda, monkeypatch, bins):
    monkeypatch.setattr(guarantees, "_BINS", bins)
    monkeypatch.setattr(guarantees, "_CUTS", 16)
    X, y = drawn(3000, 1)
    with dask.config.set({"streamclf.shard-bytes": 1}):
        decided = lda.decide(da.from_array(X, 1000), y, min_precision=0.6)
    margins, counts = lda.decision_function(X), thresholds.candidates(3000).astype(int)
    hits = y[np.argsort(-margins)].cumsum()[counts - 1]
    passing = counts[beta.ppf(0.05 / len(counts), hits, counts - hits + 1) >= 0.6]
    result = decided.result_
    assert result.threshold == pytest.approx(np.sort(margins)[::-1][passing[-1]])
    assert logit(result.threshold_probability) == pytest.approx(result.threshold)
    assert (result.passes > 1) == (bins == 16)
    assert_figures(result, decided.predict(X) == 1, y == 1)


def test_alerts_count_rows_without_a_label_too(lda):
    X, y = drawn(1000, 1)
    bare = lda.decide(X, max_alerts=0.05).result_
    assert bare.threshold == pytest.approx(np.sort(lda.decision_function(X))[961])
    assert (bare.alert_share, bare.precision, bare.unlabelled_rows) == (0.038, None, 1000)
    known = (y == 1) | (X[:, 0] > 0)
    decided = lda.decide(X, pa.array(y, mask=~known), max_alerts=0.05, calibrate=True)
    result, flagged = decided.result_, decided.predict(X) == 1
    assert (result.threshold, result.alert_share) == (bare.threshold, 0.038)
    assert result.precision == pytest.approx(y[flagged].mean())
    above = decided.predict_proba(X)[:, 1] > result.threshold_probability + 1e-12
    assert (above == flagged).all()
    with pytest.raises(DataError, match="rows that were in the fit"):
        lda.decide(drawn(2000, 0)[0], max_alerts=0.05)


@pytest.mark.parametrize("positive", [0, 1])
def test_a_plain_threshold_is_on_the_probabilities(lda, positive):
    X, y = drawn(1000, 1)
    knn = KNNClassifier(k=5, index="exact").fit(*drawn(500, 0))
    calibrated = LeastSquaresClassifier().fit(*drawn(500, 0)).decide(X, y, calibrate=True)
    for model in (lda, knn, calibrated):
        decided = model.decide(X, y, threshold=0.6, positive=positive)
        flagged = model.predict_proba(X)[:, positive] > 0.6 + 1e-12
        assert ((decided.predict(X) == positive) == flagged).all()
        margins = model.decision_function(X) * (2 * positive - 1)
        assert ((margins > decided.result_.threshold + 1e-9) == flagged).all()
        assert_figures(decided.result_, flagged, y == positive)


@pytest.mark.parametrize("kind", [LDAClassifier, LeastSquaresClassifier])
@pytest.mark.parametrize("per_class", [False, True])
def test_sets_are_those_of_the_conformal_quantile(kind, per_class, tmp_path):
    model, (X, y) = kind().fit(*drawn(900, 0, 3)), drawn(599, 1, 3)
    scores = getattr(model, "predict_proba", model.decision_function)(X)
    own = [np.sort(scores[np.arange(599), y][(y == k) | (not per_class)]) for k in range(3)]
    expected = scores >= [values[(len(values) + 1) // 10 - 1] for values in own]
    expected[np.arange(599), scores.argmax(axis=1)] |= ~expected.any(axis=1)
    decided = model.decide(X, y, coverage=0.9, per_class=per_class)
    assert decided.result_.mean_set_size == pytest.approx(expected.sum() / 599)
    decided.decide(X, y, calibrate=True, priors="uniform").save(tmp_path / "m")
    assert (load(tmp_path / "m").predict_set(X) == expected).all()


def test_coarse_bins_only_lower_a_floor(monkeypatch):
    values, y = np.random.default_rng(0).normal(size=3000), np.arange(3000) % 3
    groups = ConformityGroups(3)
    exact = groups.floors(groups.bins(values, y), 0.9)
    monkeypatch.setattr(conformal, "BINS", 1500)
    coarse = groups.floors(groups.bins(values, y), 0.9)
    assert ((exact - 0.1 < coarse) & (coarse <= exact)).all()
    assert (coarse < exact).any()


def test_a_class_with_too_few_rows_is_in_every_set(tmp_path):
    model, (X, y) = LDAClassifier().fit(*drawn(900, 0, 3)), drawn(300, 1, 3)
    with pytest.warns(StreamclfWarning, match="under 9 rows of class '2'"):
        model.decide(X[y < 2], y[y < 2], coverage=0.9, per_class=True).save(tmp_path / "m")
    assert load(tmp_path / "m").predict_set(X)[:, 2].all()
    with pytest.warns(StreamclfWarning, match="no row of class '2'"):
        model.decide(X[y < 2], y[y < 2], coverage=0.9)
