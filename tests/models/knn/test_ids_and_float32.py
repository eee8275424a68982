"""What is stored with a row: its id, and its values in their own width."""

import uuid
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from sklearn.neighbors import NearestNeighbors

import streamclf
from streamclf import DataError, KNNClassifier, LimitError, StreamclfWarning, UsageError
from streamclf.models.knn.store import ids

X = np.random.default_rng(0).normal(size=(900, 2))
NAMES = np.array([f"row {number}" for number in range(900)], object)
TABLE = pa.table({"a": X[:, 0], "b": X[:, 1], "y": X[:, 0] > 0, "name": NAMES, "n": range(900)})
FIT = ["fit", "d.parquet", "--label", "y", "--model", "knn", "--no-standardize", "-o", "m"]


def nearest(points, queries):
    return NearestNeighbors(n_neighbors=5).fit(points).kneighbors(queries)


@pytest.fixture
def data(tmp_path):
    pq.write_table(TABLE[:600], tmp_path / "d.parquet", row_group_size=100)
    pq.write_table(TABLE[600:], tmp_path / "more.parquet")


def test_ids_follow_their_rows_through_a_filter_and_an_update(cli, data, monkeypatch):
    monkeypatch.setattr(ids, "_PART_BYTES", 100)
    chosen = ("--id", "name", "--exclude", "n", "--where", "b > 0", "--partition-rows", 99)
    fit = cli(*FIT, *chosen, "--partition-by-content", "--json").json
    assert (fit["features"], fit["left_out"]) == (2, {})
    cli("update", "m", "more.parquet", "-o", "m")
    kept = X[:, 1] > 0
    distances, rows = nearest(X[kept], X[:600])
    cli("predict", "m", "d.parquet", "--neighbors", "--top", 1, "-o", "out")
    cli("predict", "m", "d.parquet", "--neighbors", "-o", "out.zarr")
    found, model = pq.read_table("out"), streamclf.load("m")
    np.testing.assert_allclose(found["neighbor_distances"].to_pylist(), distances, atol=1e-12)
    expected = NAMES[kept][rows].tolist()
    assert found["neighbor_ids"].to_pylist() == expected
    assert zarr.open_array("out.zarr/neighbor_ids")[:].tolist() == expected
    assert model.kneighbors(TABLE[:600], return_ids=True)[1].tolist() == expected
    lazy = model.kneighbors(streamclf.read("d.parquet"), return_distance=False, return_ids=True)
    assert lazy.compute().tolist() == expected
    with pytest.warns(StreamclfWarning, match="filtered its rows.*not positions"):
        np.testing.assert_array_equal(model.kneighbors(TABLE[:600])[1], rows)


def test_without_ids_neighbours_are_row_numbers(cli, data):
    cli(*FIT, "--features", "a,b", "--where", "n >= 100")
    assert "--id" in cli("predict", "m", "more.parquet", "--neighbors", "-o", "out").err
    rows = nearest(X[100:600], X[600:])[1]
    assert pq.read_table("out")["neighbor_ids"].to_pylist() == rows.tolist()
    with pytest.raises(UsageError, match="no ids"):
        streamclf.load("m").kneighbors(TABLE, return_ids=True)


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
@pytest.mark.parametrize(
    "values",
    [
        pa.array([2**62 + n if n else None for n in range(900)]),
        pa.array(NAMES).dictionary_encode(),
        pa.array([uuid.UUID(int=n).bytes for n in range(900)], pa.uuid()),
    ],
    ids=lambda values: str(values.type),
)
def test_ids_come_back_as_they_were_given(values, tmp_path):
    table = TABLE.select(["a", "b", "y"]).append_column("key", values)
    model = KNNClassifier(k=1, id="key").fit(table, "y")
    assert model.kneighbors(table, return_ids=True)[1].ravel().tolist() == values.to_pylist()
    model.predict_to(table, tmp_path / "out", neighbors=True)
    found = pq.read_table(tmp_path / "out")["neighbor_ids"].to_pylist()
    assert found == [[value] for value in values.to_pylist()]


def test_an_id_is_a_feature_of_no_model_in_a_comparison(cli, data):
    models = ("--models", "lda,knn", "--exclude", "name", "--id", "n", "--k", 400)
    assert cli("compare", "d.parquet", "--label", "y", *models, "-o", "m", "--json").json["best"]
    assert streamclf.load("m").get_feature_names_out().tolist() == ["a", "b"]


def test_bad_ids_are_refused(cli, data):
    assert "--id" in cli(*FIT, "--id", "nome", code=3).err
    assert "is the --id" in cli(*FIT, "--id", "n", "--features", "a,n", code=2).err
    cli(*FIT[:4], "--features", "a", "-o", "m")
    assert "needs a knn" in cli("predict", "m", "d.parquet", "--neighbors", "-o", "p", code=2).err
    model = KNNClassifier(id="n", features="a").fit(TABLE, "y")
    for wrong in (NAMES, X[:, 0]):
        with pytest.raises(DataError, match="do not fit the model's int64 ids"):
            model.partial_fit(TABLE.set_column(4, "n", [wrong]), "y")
    with pytest.raises(LimitError, match="an id may have"):
        model.fit(TABLE.set_column(4, "n", [NAMES * 500]), "y")


@pytest.mark.parametrize(
    ("kind", "held", "changed"),
    [
        (pa.float32(), 2.0**30, 2.0**30 + 1),
        (pa.date32(), datetime(2026, 3, 17), datetime(2026, 3, 17, 9)),
        (pa.bool_(), 1, 2),
    ],
    ids=str,
)
def test_an_update_refuses_ids_that_the_models_type_would_change(kind, held, changed):
    def rows(key):
        return TABLE.select(["a", "b", "y"]).append_column("key", key)

    first = pa.array([held] * 900).cast(kind)
    model = KNNClassifier(k=1, id="key", features="b").fit(rows(first), "y")
    with pytest.raises(DataError, match="do not fit the model's"):
        model.partial_fit(rows(pa.array([changed] * 900)), "y")
    model.partial_fit(rows(pa.array([held] * 900)), "y")
    found = model.kneighbors(TABLE[:1], 2, return_ids=True)[1]
    assert found.tolist() == [[first[0].as_py()] * 2]


@pytest.mark.parametrize("by_content", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_float32_is_stored_as_such_and_searched_exactly(metric, standardize, by_content):
    random = np.random.default_rng(0)
    x = (random.normal(size=(1000, 100)) + 3).astype(np.float32)
    x[:, 0], x[::2, 1], x[::3, 2] = 7, 0, np.nan
    x[:, 3] = np.exp(-60 * random.random(1000))  # mostly far below its mean
    phi = np.where(np.isnan(x), np.nanmean(x, axis=0, dtype=float), x)
    if standardize:
        phi = (phi - phi.mean(axis=0)) / phi.std(axis=0).clip(1e-9)
    phi = np.column_stack([phi, np.isnan(x[:, 2])])
    cut = {"index": "cells", "recall": 1} if by_content else {}
    model = KNNClassifier(metric=metric, standardize=standardize, partition_rows=500, **cut)
    model.fit(x, np.arange(1000) % 2)
    parts = model._model.predictor.state()[1].values()
    assert sum(part.nbytes for part in parts) < (1.1 + 0.4 * by_content) * x.nbytes
    distances, rows = model.kneighbors(x[:50], 1 if by_content else 5)
    expected = NearestNeighbors(metric=metric).fit(phi).kneighbors(phi[:50], rows.shape[1])
    assert not distances[:, 0].any()
    np.testing.assert_array_equal(rows, expected[1])
    np.testing.assert_allclose(distances[:, 1:], expected[0][:, 1:], rtol=1e-11)
