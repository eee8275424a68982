"""k-NN through the estimator, against scikit-learn and closed forms."""

import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamclf import DataError, KNNClassifier, LimitError, StreamclfWarning, UsageError, load
from streamclf.blocks.block import FeatureBlock

INDEXES = ["exact", "cells", "nndescent"]
rng = np.random.default_rng(0)
X, QUERIES = np.split(rng.normal(size=(800, 9)), [600])
Y = (X[:, :3] + rng.normal(size=(600, 3))).argmax(axis=1)


def knn(**params):
    return KNNClassifier(**{"standardize": False} | params)


@pytest.mark.parametrize("partition_rows", [None, 97, 5])
@pytest.mark.parametrize("vote", ["uniform", "distance"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_exact_matches_scikit_learn(metric, vote, partition_rows):
    ours = knn(k=7, vote=vote, metric=metric, partition_rows=partition_rows).fit(X, Y)
    theirs = KNeighborsClassifier(7, weights=vote, metric=metric, algorithm="brute").fit(X, Y)
    (distances, rows), expected = ours.kneighbors(QUERIES), theirs.kneighbors(QUERIES)
    np.testing.assert_array_equal(rows, expected[1])
    np.testing.assert_allclose(distances, expected[0], rtol=1e-10)
    np.testing.assert_allclose(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES))
    np.testing.assert_array_equal(ours.predict(QUERIES), theirs.predict(QUERIES))
    assert (ours.index_, ours.recall_) == ("exact", 1)
    assert ours.partitions_ == -(-600 // (partition_rows or 600))


@settings(max_examples=25)
@given(seed=st.integers(0, 999), partition_rows=st.integers(3, 80), k=st.integers(1, 60))
def test_ties_go_to_the_earlier_row_and_the_first_class(seed, partition_rows, k):
    points = np.random.default_rng(seed).integers(-1, 2, (60, 3)).astype(float)
    labels = np.arange(60) % 3
    model = knn(k=k, partition_rows=partition_rows).fit(points, labels)
    # One more coordinate puts each row a little farther than the last, so the oracle has no ties.
    apart = np.column_stack([points, np.arange(60) / 100])
    queries = np.column_stack([points, np.zeros(60)])
    oracle = KNeighborsClassifier(k, algorithm="kd_tree").fit(apart, labels)
    expected = oracle.kneighbors(queries, return_distance=False)
    np.testing.assert_array_equal(model.kneighbors(points, return_distance=False), expected)
    np.testing.assert_array_equal(model.predict(points), oracle.predict(queries))


@pytest.mark.parametrize("index", INDEXES)
def test_close_points_far_from_the_origin_keep_their_order(index):
    line = 1e9 + np.arange(400.0)[:, None] * [1e-4, 0]
    model = knn(k=3, index=index).fit(line, np.arange(400) % 2)
    rows = model.kneighbors(line[1:-1] + np.array([2e-5, 0]), return_distance=False)
    assert (rows == np.arange(1, 399)[:, None] + [0, 1, -1]).all(axis=1).mean() > 0.95


@pytest.mark.parametrize("partition_rows", [None, 7])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("index", INDEXES)
def test_copies_and_zero_vectors_give_k_different_rows(index, metric, partition_rows):
    points = np.vstack([np.tile(X[:100], (2, 1)), np.zeros((50, 9))])
    queries = np.vstack([X[:20], QUERIES[:20], np.zeros((1, 9))])
    model = knn(k=12, index=index, metric=metric, partition_rows=partition_rows)
    distances, rows = model.fit(points, Y[:250]).kneighbors(queries)
    assert all(len(set(line)) == 12 for line in rows)
    true = np.nan_to_num(cdist(queries, points, metric), nan=1)
    np.testing.assert_allclose(distances, np.take_along_axis(true, rows, 1), atol=1e-12)


@pytest.mark.parametrize("index", ["cells", "nndescent"])
def test_more_neighbours_than_an_index_comes_upon_are_still_found(index):
    model = knn(index=index, recall=0.3).fit(X, Y)
    with pytest.warns(StreamclfWarning, match="measured for 5 neighbours"):
        rows = model.kneighbors(QUERIES[:5], 600)[1]
    np.testing.assert_array_equal(rows, np.argsort(cdist(QUERIES[:5], X)))


def test_row_and_class_weights_multiply_the_vote():
    weights, kappa = np.random.default_rng(1).uniform(0.1, 3, 600), np.array([1, 4, 0.5])
    model = knn(vote="distance", class_weight={1: 4, 2: 0.5}, partition_rows=250)
    distances, rows = KNeighborsClassifier().fit(X, Y).kneighbors(QUERIES)
    votes = ((weights * kappa[Y])[rows] / distances)[..., None] * np.eye(3)[Y[rows]]
    expected = votes.sum(axis=1) / votes.sum(axis=(1, 2))[:, None]
    np.testing.assert_allclose(model.fit(X, Y, weights).predict_proba(QUERIES), expected)


def test_distances_are_between_standardised_and_one_hot_features():
    colour = np.array(["red", "green", "blue"])[np.arange(600) % 3]
    table = pa.table({"size": X[:, 0] * 50 + 7, "colour": colour})
    phi = np.column_stack([X[:, 0] / X[:, 0].std(), np.eye(3)[np.arange(600) % 3]])
    distances = KNNClassifier().fit(table, Y).kneighbors(table, 300)[0]
    np.testing.assert_allclose(distances, np.sort(cdist(phi, phi))[:, :300], atol=1e-12)


def test_error_on_two_gaussians_falls_from_the_one_neighbour_limit_to_the_bayes_risk():
    labels = np.arange(40_000) % 2
    points = (np.random.default_rng(2).normal(size=40_000) + labels)[:, None]
    train, test = np.s_[:20_000], np.s_[20_000:]
    errors = [
        1 - knn(k=k).fit(points[train], labels[train]).score(points[test], labels[test])
        for k in (1, 9, 101)
    ]
    assert errors[0] == pytest.approx(0.398, abs=0.012)
    assert errors[0] > errors[1] > errors[2] == pytest.approx(0.3085, abs=0.012)


@pytest.mark.parametrize("index", INDEXES)
def test_a_saved_model_answers_alike_from_lazy_input(index, tmp_path):
    model = knn(index=index, partition_rows=300, work_dir=tmp_path / "work").fit(X, Y)
    assert list((tmp_path / "work").rglob("*.npy"))
    model.save(tmp_path / "model")
    lazy = load(tmp_path / "model").kneighbors(da.from_array(QUERIES, chunks=(70, 9)))
    np.testing.assert_equal(da.compute(*lazy), model.kneighbors(QUERIES))


@pytest.mark.parametrize("index", INDEXES)
def test_partial_fit_adds_partitions_and_classes_that_sort_first(index):
    labels = np.where(np.arange(600) < 400, Y + 1, Y)
    grown = knn(index=index, recall=1)
    for run in np.split(np.arange(600), [200, 400, 500]):
        grown.partial_fit(X[run], labels[run])
    same = grown.predict_proba(QUERIES) == knn().fit(X, labels).predict_proba(QUERIES)
    assert grown.partitions_ == (4 if index == "exact" else 1)
    assert same.all(axis=1).mean() >= (1 if index == "exact" else 0.97)


def test_neighbour_classes_start_with_the_one_neighbour_prediction():
    predictor = knn().fit(X, Y)._model.predictor
    first = predictor.neighbours(FeatureBlock.of(QUERIES)).classes[:, 0]
    np.testing.assert_array_equal(first, KNeighborsClassifier(1).fit(X, Y).predict(QUERIES))
    assert predictor.score(FeatureBlock.of(QUERIES[:0])).shape == (0, 3)


def test_a_decision_rule_leaves_the_neighbours_as_they_are():
    model = knn(k=3).fit(X, Y)
    decided = model.decide(priors="uniform", abstain_below=0.9)
    np.testing.assert_equal(decided.kneighbors(QUERIES), model.kneighbors(QUERIES))


def test_kneighbors_warns_that_dropped_rows_take_no_number():
    model = knn(k=1).fit(X, Y, np.arange(600) >= 10)
    with pytest.warns(StreamclfWarning, match="dropped 10 rows"):
        assert model.kneighbors(X[10:11])[1] == 0


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"k": 601}, "only 600 training rows"),
        ({"k": 0}, "`k`"),
        ({"k": 2.5}, "`k`"),
        ({"vote": "loud"}, "`vote`"),
        ({"metric": "l3"}, "`metric`"),
        ({"index": "tree"}, "`index`"),
        ({"recall": 0}, "`recall`"),
        ({"recall": 98}, "`recall`"),
        ({"partition_rows": 0}, "`partition_rows`"),
        ({"metric": "manhattan", "index": "cells"}, "`index='exact'`"),
        ({"folds": 3}, "`folds`"),
    ],
)
def test_bad_options_are_named(params, message):
    with pytest.raises(UsageError, match=message):
        knn(**params).fit(X, Y)


def test_bad_queries_are_refused():
    model = knn().fit(X, Y)
    with pytest.raises(UsageError, match="only 600 training rows"):
        model.kneighbors(QUERIES, 601)
    with pytest.raises(DataError, match="has 8 features"):
        model.kneighbors(QUERIES[:, :8])
    with pytest.raises(DataError, match="fitted on 9 features"):
        model._model.predictor.score(FeatureBlock.of(QUERIES[:, :8]))
    with pytest.raises(DataError, match="cannot measure distances"):
        model.predict(QUERIES * 1e200)
    with pytest.raises(LimitError, match="--partition-rows"):
        model._model.predictor.within(100_000)


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
@parametrize_with_checks(
    [KNNClassifier()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{x}_data": "a weight multiplies one neighbour's vote"
        for x in ("dense", "sparse")
    },
    xfail_strict=True,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
