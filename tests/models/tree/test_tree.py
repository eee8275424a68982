from itertools import combinations

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from streamclf import LimitError, StreamclfWarning, TreeClassifier, UsageError, load
from streamclf.models.tree import growing
from tests.models.tree.leaves import leaf_shares
from tests.tables import mixed_frame, write


def coarse(rows=4000, classes=4, seed=0, values=40):
    """Numbers with few distinct values, unevenly spaced, and a noisy label."""
    random = np.random.default_rng(seed)
    X = random.integers(0, values, (rows, 6)).astype(float)
    signal = X[:, 0] + np.abs(X[:, 1] - X[:, 2]) + random.normal(0, values / 5, rows)
    return X**2 - 100, np.searchsorted(np.quantile(signal, np.arange(1, classes) / classes), signal)


def arrays(estimator):
    tree = estimator._model.predictor
    return [*tree.nodes, tree.rows, tree.shares.round(10)]


def assert_same_tree(first, second):
    for mine, theirs in zip(arrays(first), arrays(second), strict=True):
        assert_array_equal(mine, theirs)


@pytest.fixture(params=["rows", "histograms"])
def either_way(request, monkeypatch):
    """Small data is otherwise gathered whole."""
    if request.param == "histograms":
        monkeypatch.setattr(growing._Grower, "_gathers", lambda self, node: False)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("min_leaf", [1, 150])
def test_logistic_loss_is_scikit_learns(either_way, weighted, min_leaf):
    X, y = coarse()
    w = np.random.default_rng(1).lognormal(size=len(y)) if weighted else None
    kappa = {0: 3.0, 2: 0.5} if weighted else None
    ours = TreeClassifier(max_depth=5, min_leaf=min_leaf, class_weight=kappa).fit(X, y, w)
    theirs = DecisionTreeClassifier(
        criterion="log_loss", max_depth=5, min_samples_leaf=min_leaf, class_weight=kappa
    ).fit(X, y, w)
    assert_allclose(leaf_shares(ours, X), theirs.predict_proba(X), atol=1e-12)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.leaves_ == theirs.get_n_leaves()


@pytest.mark.parametrize(
    "psi", [np.eye(4), np.arange(4.0)[:, None], 2e4 + np.array([[0, 0], [1, 0], [1, 3], [-2, 1.0]])]
)
def test_square_loss_is_a_regression_tree_on_the_embedding(either_way, psi):
    X, y = coarse()
    ours = TreeClassifier(max_depth=4, embedding=dict(enumerate(psi))).fit(X, y)
    expected = DecisionTreeRegressor(max_depth=4).fit(X, (psi - psi[0])[y]).predict(X)
    assert_allclose(ours.predict_embedded(X) - psi[0], expected.reshape(len(X), -1), atol=1e-8)
    distances = np.linalg.norm(ours.predict_embedded(X)[:, None] - psi, axis=2)
    assert_allclose(distances[np.arange(len(X)), ours.predict(X)], distances.min(axis=1), atol=1e-3)
    assert not hasattr(ours, "predict_proba")


def test_thresholds_lie_midway_as_scikit_learns_do():
    X, y = coarse()
    between = np.random.default_rng(2).uniform(-150, 1500, (3000, 6)).astype(np.float32)
    theirs = DecisionTreeClassifier(max_depth=4).fit(X, y)
    ours = TreeClassifier(max_depth=4, loss="square").fit(X, y)
    assert_allclose(ours.predict_embedded(between), theirs.predict_proba(between), atol=1e-12)


def test_nulls_go_where_they_fit_best(either_way):
    X, y = coarse()
    random = np.random.default_rng(3)
    X[random.random(len(y)) < 0.3 * (y == 0), 0] = np.nan
    X[random.random(len(y)) < 0.3 * (y == 3), 1] = np.nan
    X[random.random(len(y)) < 0.6 * (y == 1), 5] = np.nan
    theirs = DecisionTreeClassifier(criterion="log_loss", max_depth=4).fit(X, y)
    ours = TreeClassifier(max_depth=4).fit(X, y)
    assert_allclose(leaf_shares(ours, X), theirs.predict_proba(X), atol=1e-12)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_same_tree_however_it_is_cut_and_run(tmp_path, monkeypatch, cluster, weight):
    frame = mixed_frame(1200).round({"a": 1, "b": 0, "gappy": 1})
    options = {"max_depth": 7, "exclude": None if weight else "w"}
    whole = TreeClassifier(**options).fit(frame, "y", weight)
    shuffled = frame.sort_values(["y", "a"])
    for number, (start, stop) in enumerate([(0, 1), (1, 700), (700, 1190), (1190, 1200)]):
        write(shuffled[start:stop], tmp_path / f"{number}.parquet", row_group_size=300)
    with dask.config.set({"streamclf.shard-bytes": 1}):
        monkeypatch.setattr(growing, "_SMALL_BRANCH_BYTES", 0)
        assert_same_tree(whole, TreeClassifier(**options).fit(tmp_path, "y", weight))
        on_workers = TreeClassifier(**options, scheduler=cluster).fit(tmp_path, "y", weight)
        assert_same_tree(whole, on_workers)
        monkeypatch.setattr(growing, "_PASS_BYTES", 1)  # a pass for each node
        assert_same_tree(whole, TreeClassifier(**options, workers=1).fit(tmp_path, "y", weight))
    assert whole.leaves_ > 40


def test_rows_that_do_not_fit_are_read_once_a_level(tmp_path):
    X, y = coarse(700_000)  # 18 MB binned, and a third of the 24 MB goes to histograms
    path = write(pd.DataFrame(X).add_prefix("x").assign(y=y), tmp_path / "rows.parquet")
    held = TreeClassifier(max_depth=3).fit(path, "y")
    streamed = TreeClassifier(max_depth=3, memory_limit="274MB", workers=1).fit(path, "y")
    assert_same_tree(held, streamed)
    assert (held.result_.passes, streamed.result_.passes) == (4, 3 + 3)


def entropy(counts):
    return -xlogy(counts, counts / counts.sum()).sum()


@pytest.mark.parametrize(("levels", "classes"), [(7, 4), (13, 2)])
def test_a_category_splits_into_its_best_two_sets(either_way, levels, classes):
    random = np.random.default_rng(4)
    counts = random.integers(1, 60, (levels, classes))
    level, y = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), classes)
    frame = pd.DataFrame({"town": [f"t{number}" for number in level]})
    sets = (list(s) for size in range(1, levels) for s in combinations(range(1, levels), size))
    best = min(entropy(counts[s].sum(0)) + entropy(counts.sum(0) - counts[s].sum(0)) for s in sets)
    shares = leaf_shares(TreeClassifier(max_depth=1).fit(frame, y), frame)
    assert log_loss(y, shares, normalize=False) == pytest.approx(best)


@pytest.mark.filterwarnings("ignore:Column .town. all but")
def test_hundreds_of_levels_and_an_unseen_one():
    level = np.arange(3000) % 300
    frame, y = pd.DataFrame({"town": level.astype(str)}), np.array([0, 1, 1, 2, 1])[level * 7 % 5]
    tree = TreeClassifier().fit(frame, y)
    assert tree.leaves_ == 3
    assert_array_equal(tree.predict(frame), y)
    assert tree.predict(pd.DataFrame({"town": ["new"]})).tolist() == [1]


def test_quantile_bins_follow_the_rows():
    """Half the rows are 0, most others lie in a tight cluster, and a few are far away."""
    random = np.random.default_rng(5)
    x = np.concatenate(
        [np.zeros(20_000), 1e9 + random.random(19_000), random.normal(0, 1e12, 1000)]
    )
    y = (x > 1e9 + 0.3) & (x < 1e9 + 0.6)
    assert TreeClassifier(max_depth=3).fit(x[:, None], y).score(x[:, None], y) > 0.997


def test_a_huge_value_blurs_no_others():
    X, y = np.array([[1.0], [1 + 2**-52], [1 + 2**-51], [1e30]]), [0, 1, 0, 1]
    assert TreeClassifier().fit(X, y).predict(X).tolist() == y


def test_a_split_that_gains_nothing_can_lead_to_one_that_does():
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), [0, 1, 1, 0]
    assert TreeClassifier().fit(X, y).predict(X).tolist() == y


def test_show_prints_rules_in_the_columns_own_terms(cli, tmp_path):
    frame = pd.DataFrame(
        {
            "price": [1200.0] * 4 + [1300.0] * 2 + [None] * 4,
            "town": ["[b]Ayr", "Bath", "Bath", "Bath"] + ["[b]Ayr", "Bath"] * 3,
            "y": ["c", "a", "a", "a"] + ["b"] * 6,
        }
    )
    write(frame, tmp_path / "rows.parquet")
    cli("fit", "rows.parquet", "--label", "y", "--model", "tree", "-o", "model")
    assert cli("show", "model", "--json").json["tables"][0]["rows"] == [
        ["all rows", 10, "b", 0.6],
        ["| price <= 1250", 4, "a", 0.75],
        ["| | town not in ('[b]Ayr')", 3, "a", 1],
        ["| | town in ('[b]Ayr')", 1, "c", 1],
        ["| price > 1250 or null", 6, "b", 1],
    ]
    assert "town in ('[b]Ayr')" in cli("show", "model").out
    assert load(tmp_path / "model").predict(frame).tolist() == frame.y.tolist()
    assert cli("update", "model", "rows.parquet", "-o", "next", "--json").json["new_rows"] == 0


def test_no_possible_split_is_a_warning():
    with pytest.warns(StreamclfWarning, match="No split was possible"):
        tree = TreeClassifier().fit(np.ones((5, 1)), [0, 1, 1, 1, 0])
    assert_allclose(tree.predict_proba(np.ones((1, 1))), [[0.4, 0.6]])


def test_a_depth_that_memory_cannot_hold_is_refused():
    with pytest.raises(LimitError, match=r"depth 40 on 100,000 rows.*Lower `max_depth`"):
        TreeClassifier(max_depth=40, memory_limit="300MB", workers=1).fit(*coarse(100_000))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_depth": 0}, "max.depth"),
        ({"max_depth": None}, "max.depth"),
        ({"max_depth": 101}, "from 1 to 100"),
        ({"min_leaf": 0.1}, "`min_leaf`"),
        ({"loss": "gini"}, "'logistic', 'square'"),
        ({"loss": "logistic", "embedding": "one-hot"}, "`embedding` applies to `loss='square'`"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UsageError, match=message):
        TreeClassifier(**options).fit(*coarse(50))


def test_probabilities_are_shrunk_toward_the_parents():
    X, y = np.repeat([0.0, 1.0], [396, 4])[:, None], np.repeat([0, 1, 1], [296, 100, 4])
    tree, root = TreeClassifier().fit(X, y), 104 / 400
    expected = [(100 + 4 * root) / (396 + 4), (4 + 4 * root) / (4 + 4)]
    assert_allclose(tree.predict_proba([[0.0], [1.0]])[:, 1], expected)


def test_small_leaves_of_noise_keep_their_class_and_cost_little():
    random = np.random.default_rng(5)
    X, y = random.normal(size=(20_000, 5)), (random.random(20_000) < 0.2).astype(int)
    tree = TreeClassifier().fit(X[:10_000], y[:10_000])
    assert_array_equal(tree.predict(X), leaf_shares(tree, X).argmax(axis=1))
    assert_array_equal(tree.predict(X), tree.predict_proba(X).argmax(axis=1))
    assert log_loss(y[10_000:], leaf_shares(tree, X[10_000:])) > 0.8
    assert log_loss(y[10_000:], tree.predict_proba(X[10_000:])) < 0.53  # a constant's is 0.5
