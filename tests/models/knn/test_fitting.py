"""The audit of recall, the choice of index and the choice of k."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from streamclf import DataError, KNNClassifier, LimitError, StreamclfWarning, UsageError
from streamclf.models.examples import folds_of
from streamclf.models.knn import fitting, trials
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.search import nndescent
from streamclf.models.knn.store.records import Records, SeededDraw, whole_keys


def blobs(rows, seed, width=12):
    rng, centres = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(8, width))
    labels = rng.integers(0, 8, rows)
    return centres[labels] + rng.normal(size=(rows, width)), labels


def unseen_recall(model, points, queries):
    truth = np.sort(cdist(queries, points))[:, : model.k_]
    return (model.kneighbors(queries)[0] <= truth[:, -1:] * (1 + 1e-9)).mean()


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("where", ["threads", "cluster"])
@pytest.mark.parametrize("index", ["cells", "nndescent"])
def test_unseen_queries_reach_the_recall(index, where, by_class, request, tmp_path):
    points, labels = blobs(8000, 1)
    order = np.argsort(labels) if by_class else np.arange(8000)
    scheduler = request.getfixturevalue("cluster") if where == "cluster" else "threads"
    model = KNNClassifier(
        index=index, partition_rows=2000, standardize=False, scheduler=scheduler, work_dir=tmp_path
    ).fit(points[order], labels[order])
    recall = unseen_recall(model, points, blobs(2000, 2)[0])
    assert (model.index_, model.partitions_) == (index, 4)
    assert model.recall_ >= 0.98
    assert recall >= 0.97
    assert recall == pytest.approx(model.recall_, abs=0.01)


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize("index", ["cells", "nndescent"])
def test_copies_do_not_flatter_the_recall(index, spread):
    distinct, queries = np.split(np.random.default_rng(0).normal(size=(4000, 24)), [3000])
    points = np.tile(distinct, (6, 1)) if spread else np.repeat(distinct, 6, axis=0)
    model = KNNClassifier(index=index, partition_rows=9000, standardize=False)
    recall = unseen_recall(model.fit(points, np.arange(len(points)) % 2), points, queries)
    assert recall >= 0.97
    assert recall == pytest.approx(model.recall_, abs=0.015)


def test_a_cluster_needs_a_work_dir(cluster):
    with pytest.raises(UsageError, match="work_dir"):
        KNNClassifier(scheduler=cluster).fit(*blobs(100, 1))


@pytest.mark.parametrize("target", [0.5, 0.9])
def test_a_lower_target_gets_less_effort_and_an_honest_figure(target):
    points, labels = blobs(6000, 1)
    model = KNNClassifier(index="cells", recall=target, standardize=False).fit(points, labels)
    assert target <= model.recall_ < (1 + target) / 2
    assert unseen_recall(model, points, blobs(2000, 2)[0]) == pytest.approx(model.recall_, abs=0.03)


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_EXACT_WORK", 1000**2 * (4 + fitting.PAIR_WORK))
    monkeypatch.setattr(fitting, "LEAST_GRAPH_ROWS", 900)


@pytest.fixture
def graphs_are_cheap(monkeypatch):
    monkeypatch.setattr(fitting, "GRAPH_WORK", 100)


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize(
    ("rows", "width", "params", "index", "reason"),
    [
        (1000, 4, {}, "exact", "1,000 rows of 4 features are quick"),
        (1001, 4, {}, "cells", "of an exact search's work"),
        (1000, 40, {}, "cells", "of an exact search's work"),
        (1001, 4, {"metric": "manhattan"}, "exact", "manhattan"),
        (1001, 4, {"recall": 1}, "exact", "--recall is 1"),
    ],
)
def test_auto_chooses_by_work_and_says_why(rows, width, params, index, reason):
    model = KNNClassifier(**params).fit(*blobs(rows, 1, width))
    assert model.index_ == index
    assert reason in model.result_.index_reason


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize(("graph_work", "index"), [(999, "nndescent"), (1000, "exact")])
def test_auto_drops_cells_that_would_search_much_of_the_data(graph_work, index, monkeypatch):
    monkeypatch.setattr(fitting, "GRAPH_WORK", graph_work)
    points = np.random.default_rng(0).normal(size=(2000, 24))
    model = KNNClassifier().fit(points, np.arange(2000) % 2)
    assert model.index_ == index
    assert "cells do not reach the recall" in model.index_reason_


@pytest.mark.usefixtures("small_is_large")
def test_auto_searches_exactly_once_a_sync_leaves_few_rows(cli):
    for name, rows in {"many": 3000, "few": 800}.items():
        points, labels = blobs(rows, rows, 4)
        pq.write_table(pa.table([*points.T, labels], list("abcdy")), f"{name}.parquet")
    fit = ["--label", "y", "--model", "knn", "--no-standardize", "-o", "model", "--json"]
    assert cli("fit", "many.parquet", "few.parquet", *fit).json["index"] == "cells"
    synced = cli("update", "model", "few.parquet", "--sync", "-o", "model", "--json")
    assert synced.json["index"] == "exact"


def blurred_in_float32(rows):
    """Tight clumps far apart: to a float32 graph, the points of a clump are all one."""
    rng = np.random.default_rng(0)
    clumps = np.arange(rows) % 20
    points = rng.normal(size=(20, 4))[clumps] * 1e10 + rng.normal(size=(rows, 4))
    return points, rng.integers(0, 2, rows)


@pytest.mark.usefixtures("small_is_large", "graphs_are_cheap")
def test_auto_moves_to_cells_where_the_graph_falls_short():
    points, labels = blurred_in_float32(4000)
    with pytest.warns(StreamclfWarning, match="nndescent index reached .* uses cells"):
        model = KNNClassifier(standardize=False).fit(points[:3000], labels[:3000])
    assert model.index_ == "cells"
    assert unseen_recall(model, points[:3000], points[3000:]) >= 0.97


@pytest.mark.usefixtures("small_is_large", "graphs_are_cheap")
def test_auto_moves_to_exact_where_cells_fall_short_too(monkeypatch):
    monkeypatch.setattr(trials, "GRAPH_EFFORTS", (SearchEffort(2, 0.0, 1),))
    points, queries = np.split(np.random.default_rng(0).normal(size=(2100, 100)), [2000])
    with pytest.warns(StreamclfWarning, match="searches exactly"):
        model = KNNClassifier(standardize=False).fit(points, np.arange(2000) % 2)
    assert (model.index_, model.recall_, unseen_recall(model, points, queries)) == ("exact", 1, 1)


def test_an_index_chosen_by_name_stays_and_warns():
    with pytest.warns(StreamclfWarning, match="short of --recall 0.98. Use --index"):
        model = KNNClassifier(index="nndescent", standardize=False).fit(*blurred_in_float32(3000))
    assert model.index_ == "nndescent"
    assert model.recall_ < 0.9


@pytest.mark.usefixtures("small_is_large")
def test_a_model_that_outgrows_exact_search_indexes_its_new_rows(monkeypatch):
    monkeypatch.setattr(fitting, "GRAPH_WORK", 500)
    points, labels = blobs(3000, 1)
    model = KNNClassifier(standardize=False).fit(points[:900], labels[:900])
    model.partial_fit(points[900:], labels[900:])
    assert model.index_ == "nndescent"
    assert unseen_recall(model, points, blobs(1000, 2)[0]) >= 0.97


def test_a_first_graph_says_that_it_is_compiling(monkeypatch, capsys):
    monkeypatch.setattr(nndescent, "is_compiled", lambda: False)
    KNNClassifier(index="nndescent", verbose=True).fit(*blobs(300, 1))
    assert "Compiling pynndescent" in capsys.readouterr().err


@pytest.mark.parametrize("vote", ["uniform", "distance"])
def test_the_curve_of_k_is_scikit_learns_cross_validation(vote):
    points, labels = blobs(500, 1, width=4)
    model = KNNClassifier(k="auto", vote=vote, folds=4, partition_rows=170, standardize=False)
    partitions = model.fit(points, labels)._model.predictor.partitions
    rows = Records.join(partitions.sample([SeededDraw(1, 0)], range(3)))
    split = PredefinedSplit(folds_of(whole_keys(rows.tags["key"]), 4))
    errors = {point["k"]: point["error"] for point in model.k_curve_}
    assert list(errors) == list(range(1, 102))
    assert errors[model.k_] == min(errors.values())
    for k in (1, 2, 30, 101):
        peer = KNeighborsClassifier(k, weights=vote)
        wrong = cross_val_predict(peer, points, labels, cv=split) != labels
        assert errors[k] == pytest.approx(wrong.mean())


def test_a_group_keeps_its_rows_from_vouching_for_each_other():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(300), 5)
    table = pa.table({"x": rng.normal(size=300)[group], "who": group})
    labels = rng.integers(0, 2, 300)[group]

    def first_error(**params):
        return (
            KNNClassifier(k="auto", features="x", **params).fit(table, labels).k_curve_[0]["error"]
        )

    assert first_error() < 0.05
    assert first_error(group="who") > 0.4


def test_k_auto_stops_at_the_rows_that_there_are():
    assert len(KNNClassifier(k="auto").fit(*blobs(30, 1)).k_curve_) < 30
    with pytest.raises(DataError, match="at least two folds"):
        KNNClassifier(k="auto", group="g").fit(pa.table({"x": [1, 2], "g": [0, 0]}), [0, 1])


def test_the_memory_limit_sizes_the_partitions():
    points, labels = blobs(60_000, 1, width=100)
    limited = {"memory_limit": "400MB", "workers": 1}
    assert KNNClassifier(**limited).fit(points, labels).partitions_ > 1
    with pytest.raises(LimitError, match="Lower `partition_rows`"):
        KNNClassifier(partition_rows=60_000, **limited).fit(points, labels)
