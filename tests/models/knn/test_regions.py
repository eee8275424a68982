"""Partitions by content: where rows go, where queries go, and what updates do to both."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from streamclf import DataError, KNNClassifier, load
from streamclf.models.knn.search.regions import Regions
from streamclf.models.knn.store import building, cache, moving
from streamclf.models.knn.store.records import SeededDraw
from streamclf.outputs.stored_parts import StoredPart

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")


def clusters(rows, seed, shift=0.0):
    random, centres = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(40, 8))
    points = 4 * centres[random.integers(40, size=rows)] + random.normal(size=(rows, 8))
    return (points + shift).astype(np.float32)


def fitted(points, **params):
    params = {"index": "cells", "standardize": False} | params
    return KNNClassifier(**params).fit(points, np.arange(len(points)) % 3)


def true_recall(model, points, queries):
    """By the row numbers, so that it shows them to be in input order too."""
    truth = NearestNeighbors(n_neighbors=5).fit(points).kneighbors(queries)[0]
    found = np.linalg.norm(points[model.kneighbors(queries)[1]] - queries[:, None], axis=2)
    return (found <= truth[:, -1:] * (1 + 1e-5)).mean()


def rows_by_partition(model):
    partitions = model._model.predictor.partitions
    samples = partitions.sample([SeededDraw(1, 0)], range(len(partitions)))
    return [sample.rows for sample in samples]


def test_a_query_visits_few_partitions_unless_they_are_in_input_order():
    points, queries = clusters(16_000, 1), clusters(2000, 2)
    model = fitted(points, partition_rows=1000)
    assert (model.partitions_, model.partitions_visited_ < 3) == (16, True)
    assert true_recall(model, points, queries) == pytest.approx(model.recall_, abs=0.01)
    in_order = fitted(points, partition_rows=1000, partition_by_content=False)
    assert in_order.partitions_visited_ == 16
    assert {np.ptp(rows) for rows in rows_by_partition(in_order)} == {999}


def test_the_recall_is_true_of_data_with_no_clusters():
    points, queries = np.split(np.random.default_rng(0).normal(size=(10_000, 16)), [8000])
    model = fitted(points, partition_rows=500)
    assert model.recall_ >= 0.98
    assert true_recall(model, points, queries) == pytest.approx(model.recall_, abs=0.01)


SKEWS = {
    "sorted": lambda x: x[x[:, 0].argsort()],
    "heavy tail": lambda x: np.exp(x),
    "mostly copies": lambda x: np.where(np.arange(len(x))[:, None] % 5, x[:1], x),
    "one point": lambda x: np.zeros_like(x),
    "float32 and float64": lambda x: x + (np.arange(len(x))[:, None] > 2500) * 1e-9,
}


@pytest.mark.parametrize("skew", SKEWS)
def test_partitions_are_even_and_exact_search_stays_exact(skew, monkeypatch, tmp_path):
    monkeypatch.setattr(moving, "_MOST_RUN_BYTES", 50_000)
    points = SKEWS[skew](clusters(3001, 1).round())
    table = pa.table({f"x{n}": column for n, column in enumerate(points.T)})
    batches = pa.Table.from_batches(table.to_batches(200))
    options = {"partition_by_content": True, "partition_rows": 450, "work_dir": tmp_path}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamclf.rows.scan._BATCH_ROWS", (64, 200, 200))
        model = fitted(batches, index="exact", **options)
    held = rows_by_partition(model)
    assert sorted(map(len, held)) == [428] * 2 + [429] * 5
    assert sorted(np.concatenate(held)) == list(range(3001))
    expected = np.argsort(cdist(points[:60], points), kind="stable")[:, :5]
    np.testing.assert_array_equal(model.kneighbors(table[:60])[1], expected)
    assert not list(tmp_path.rglob("scratch*"))


def test_rows_too_many_for_one_move_make_several_sets(monkeypatch):
    import dask.array as da

    monkeypatch.setattr(building, "MOST_IN_A_SET", 4)
    points = clusters(6000, 1)
    model = KNNClassifier(index="cells", partition_rows=500, standardize=False)
    model.fit(da.from_array(points, chunks=(500, 8)), da.arange(6000, chunks=500) % 3)
    assert [len(each.parts) for each in model._model.predictor.partitions.sets] == [4, 4, 4]
    assert true_recall(model, points, clusters(500, 2)) > 0.97


def test_thirty_drifting_updates_leave_queries_few_partitions_and_a_true_recall():
    days = [clusters(6000, 0), *(clusters(200, day, shift=day / 5) for day in range(1, 31))]
    model, visited = fitted(days[0], partition_rows=1000), []
    for day in days[1:]:
        visited.append(model.partial_fit(day, np.arange(200) % 3).partitions_visited_)
    assert max(visited) < 4.5
    assert model.partitions_ <= 14
    assert sorted(np.concatenate(rows_by_partition(model))) == list(range(12_000))
    alike = np.concatenate([clusters(1500, 40), *(clusters(50, 40 + d, d / 5) for d in range(31))])
    points, latest = np.concatenate(days), clusters(2000, 99, shift=6)
    assert true_recall(model, points, alike) == pytest.approx(model.recall_, abs=0.01)
    assert true_recall(model, points, latest) > model.recall_ - 0.01


def test_after_a_sharp_drift_the_recall_is_true_of_queries_like_the_latest_rows():
    random = np.random.default_rng(0)
    days = [random.normal(day, size=(800 if day else 12_000, 12)) for day in range(3)]
    model = fitted(days[0], partition_rows=1500)
    for day in days[1:]:
        model.partial_fit(day, np.arange(800) % 3)
    latest = random.normal(2, size=(2000, 12))
    assert model.recall_ >= 0.98
    assert true_recall(model, np.concatenate(days), latest) > model.recall_ - 0.01


@pytest.mark.parametrize("index", ["cells", "nndescent"])
def test_an_update_takes_in_the_partitions_of_format_1(index):
    folder = Path(__file__).parents[2] / "stored" / "format-1"
    model, rows = load(folder / "models" / f"knn-{index}"), pq.read_table(folder / "rows.parquet")
    before = model.kneighbors(rows, 400)
    model.partial_fit(pa.concat_tables([rows] * 3), None)
    distances, found = model.kneighbors(rows, 460)
    assert model.partitions_ == 1
    np.testing.assert_array_equal(found[:, :3], 400 + np.arange(20)[:, None] + [0, 20, 40])
    np.testing.assert_equal((distances[found < 400], found[found < 400]), [*map(np.ravel, before)])


@pytest.fixture
def folder(tmp_path):
    for name, points in {"train": clusters(8000, 1), "new": clusters(3000, 2)}.items():
        vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), 8)
        table = pa.table({"v": vectors, "y": points[:, 0] > 0})
        pq.write_table(table, tmp_path / f"{name}.parquet", row_group_size=500)
    pq.write_table(table[:1], tmp_path / "one.parquet")
    return tmp_path


FIT = ["fit", "train.parquet", "--label", "y", "--model", "knn", "--index", "cells", "-o", "m"]


def test_predict_loads_only_the_partitions_that_it_needs(cli, folder, monkeypatch):
    fit = cli(*FIT, "--partition-rows", 1000, "--json").json
    many = cli("predict", "m", "new.parquet", "-o", "many", "--json").json
    assert many["partitions_visited"] == pytest.approx(fit["partitions_visited"], abs=0.1)
    loaded, read = [], StoredPart.load
    monkeypatch.setattr(StoredPart, "load", lambda part: loaded.append(part) or read(part))
    one = cli("predict", "m", "one.parquet", "-o", "one", "--json").json
    assert sum("header" in part.names for part in loaded) == one["partitions_visited"] < 4
    again = ("--partition-rows", 1000, "--no-partition-by-content", "--overwrite", "--json")
    assert cli(*FIT, *again).json["partitions_visited"] == 8


def test_on_a_cluster_each_partition_is_open_at_one_worker(cli, folder, cluster):
    from distributed import Client

    cli(*FIT, "--partition-rows", 1000)
    asked = ("predict", "m", "new.parquet", "--neighbors")
    cli(*asked, "-o", "here")
    with Client(cluster, set_as_default=False) as client:
        client.run(cache.clear)
        assert cli(*asked, "-o", "there", "--scheduler", cluster, "--json").json["parts"] > 1
        held = client.run(lambda: [name for _, name in cache._entries if "partition" in name])
    assert sorted(map(len, held.values())) == [4, 4]
    assert len({name for names in held.values() for name in names}) == 8
    assert pq.read_table("there").equals(pq.read_table("here"))


def test_a_task_does_the_work_of_a_worker_that_is_gone(monkeypatch):
    from distributed import Client, LocalCluster

    from streamclf.runtime import peers

    monkeypatch.setattr(peers, "_CONNECT_SECONDS", 0.2)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, processes=False, **options) as own,
        Client(own, set_as_default=False) as client,
    ):
        workers = peers.WorkerPeers(tuple(client.nthreads()))
        client.retire_workers([workers.addresses[0]], close_workers=True)
        assert client.submit(workers.map, abs, [(0, -1), (1, -2), (None, -3)]).result() == [1, 2, 3]


def test_a_map_that_points_past_the_partitions_is_refused():
    with pytest.raises(DataError, match="out of range"):
        Regions({"centres": np.zeros((2, 3)), "spans": np.array([[0, 0], [1, 2]])}, 3, 2)
