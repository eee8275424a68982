import copy
import pickle
import re
import shutil
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from distributed import Client
from numpy.testing import assert_allclose

from streamclf import (
    DataError,
    KNNClassifier,
    LeastSquaresClassifier,
    LimitError,
    LogisticClassifier,
    StreamclfWarning,
    load,
    read,
)
from tests.tables import mixed_frame, snapshot, write

FRAME = mixed_frame(120).drop(columns="colour")
X, Y, W = FRAME.drop(columns=["y", "w"]), FRAME.y.to_numpy(), FRAME.w.to_numpy()
MATRIX = FRAME[["a", "b"]].to_numpy()


def halves(frame, folder):
    return [write(frame[at : at + 60], folder / f"{at}.parquet") for at in (0, 60)]


def filtered(frame, folder):
    twice = pd.concat([frame.assign(b=-1.0), frame]).sort_index(kind="stable")
    return read(write(twice, folder / "twice.parquet", row_group_size=70)).where("b > 0")


def group(frame, folder):
    arrays = {name: ("row", frame[name].to_numpy()) for name in frame}
    xr.Dataset(arrays).to_zarr(folder, consolidated=False)
    return folder


STORED = {
    "path": lambda frame, folder: write(frame, folder / "all.parquet"),
    "paths": halves,
    "dataset": filtered,
    "zarr": group,
}
WAYS = STORED | {
    "arrow": lambda frame, _: pa.table(frame),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "dask": lambda frame, _: dd.from_pandas(frame, npartitions=3),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_same_rows_give_the_same_by_every_way_in(tmp_path, way):
    expected = LeastSquaresClassifier().fit(FRAME, "y", "w")
    whole, features = WAYS[way](FRAME, tmp_path / "whole"), WAYS[way](X, tmp_path / "features")
    lazy_y, lazy_w = dd.from_pandas(FRAME.y, npartitions=2), da.from_array(W, 7)
    for given in ((whole, "y", "w"), (features, Y, W), (features, lazy_y, lazy_w)):
        with dask.config.set({"streamclf.shard-bytes": 900}):
            ours = LeastSquaresClassifier().fit(*given)
        assert list(ours.get_feature_names_out()) == list(expected.get_feature_names_out())
        assert ours.result_.warnings == expected.result_.warnings
        assert_allclose(ours.coef_, expected.coef_, atol=1e-10)
        if way in STORED:
            with warnings.catch_warnings(action="ignore"):
                assert ours.evaluate(*given).training_rows == 120
            assert ours.update(*given).result_.rows == 120
    with pytest.raises(DataError, match=r"120 rows .* has 119"):
        LeastSquaresClassifier().fit(features, Y[1:])
    elsewhere = WAYS[way](X.assign(town="elsewhere"), tmp_path / "elsewhere")
    with pytest.warns(StreamclfWarning, match="rows have a value of 'town' that the fit never saw"):
        np.asarray(ours.decision_function(elsewhere))


def test_a_worker_s_warning_reaches_the_client(tmp_path, cluster):
    model = LeastSquaresClassifier().fit(X, Y)
    path = write(X.assign(town="elsewhere"), tmp_path / "new.parquet")
    with Client(cluster) as client, warnings.catch_warnings(action="ignore"):
        model.predict(path).compute()
        said = [pickle.loads(event["message"]) for _, event in client.get_events("warn")]  # noqa: S301
    assert "Some rows have a value of 'town' that the fit never saw." in said


def test_arrays_beside_files_run_as_the_estimator_says(tmp_path):
    def refuse(*args, **kwargs):
        raise AssertionError("Dask's default scheduler was used")

    data, y = filtered(X, tmp_path), da.from_array(Y == "c01", 50)
    with dask.config.set({"scheduler": refuse}):
        assert LeastSquaresClassifier(scheduler="threads").fit(data, y).result_.rows == 120
    with pytest.raises(LimitError):
        LeastSquaresClassifier(memory_limit="1MB").fit(data, y)


def test_an_update_pairs_arrays_with_only_the_new_rows(tmp_path):
    paths, expected = halves(X, tmp_path), LeastSquaresClassifier().fit(X, Y)
    model = LeastSquaresClassifier().fit(paths[0], Y[:60]).update(paths, Y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-10)
    model = LeastSquaresClassifier().fit(read(paths).where("a > 1"), Y[X.a > 1])
    model.partial_fit(read(paths).where("a <= 1"), Y[X.a <= 1])
    assert_allclose(model.coef_, expected.coef_, atol=1e-10)


def test_a_file_that_is_rewritten_for_each_partial_fit_is_taken_in(tmp_path):
    path, expected = tmp_path / "chunk.parquet", LeastSquaresClassifier().fit(X, Y)
    model = LeastSquaresClassifier().partial_fit(write(X[:60], path), Y[:60])
    model.partial_fit(write(X[60:], path), Y[60:])
    assert_allclose(model.coef_, expected.coef_, atol=1e-10)
    with pytest.raises(DataError, match="count twice"):
        model.partial_fit(write(X[30:], path), Y[30:])


@pytest.mark.filterwarnings("ignore:.*gives the label away")
@pytest.mark.parametrize("kind", [str, "category", object])
def test_a_long_array_meets_its_rows_across_shards(kind):
    x = np.arange(100_000.0)[:, None] % 977
    y = pd.Series(np.where(x[:, 0] < 400, "low", "high"), dtype=kind)
    with dask.config.set({"streamclf.shard-bytes": 100_000}):
        ours = LeastSquaresClassifier().fit(x, y)
    expected = LeastSquaresClassifier().fit(pd.DataFrame({"x": x[:, 0], "y": y}), "y")
    assert_allclose(ours.coef_, expected.coef_)


def test_a_refit_does_not_forget_an_array_of_weights(tmp_path):
    paths = halves(FRAME.drop(columns="w"), tmp_path)
    with pytest.raises(DataError, match="sample_weight"):
        LogisticClassifier().fit(paths[0], "y", W[:60]).update(paths[1])


def test_a_matrix_stands_for_the_only_vector_column_and_the_reverse(tmp_path):
    table = pd.DataFrame({"emb": list(MATRIX), "y": Y})
    on_matrix = LeastSquaresClassifier().fit(MATRIX, Y)
    on_table = LeastSquaresClassifier().fit(table, "y")
    expected = on_matrix.decision_function(MATRIX)
    path = write(table.assign(x=1), tmp_path / "table.parquet")
    pairs = [(on_table, MATRIX), (on_table, da.from_array(MATRIX, 50))]
    for model, data in [*pairs, (on_matrix, table), (on_matrix, path)]:
        assert_allclose(np.asarray(model.decision_function(data)), expected)
        assert model.score(data, Y) == on_matrix.score(MATRIX, Y)
    twice = LeastSquaresClassifier().fit(np.vstack([MATRIX] * 2), [*Y, *Y])
    for model, given in [(on_table, (MATRIX, Y)), (on_matrix, (path, "y"))]:
        updated = copy.deepcopy(model).update(*given, allow_repeats=True)
        assert_allclose(updated.coef_, twice.coef_, atol=1e-10)
        assert list(updated.get_feature_names_out()) == list(model.get_feature_names_out())
    on_matrix.predict_to(path, tmp_path / "out", keep="x")
    assert list(pd.read_parquet(tmp_path / "out").prediction) == list(on_matrix.predict(MATRIX))
    for model, data, message in [
        (on_matrix, table.assign(other=table.emb), "'emb', 'other'"),
        (on_matrix, FRAME, "to_numpy"),
        (on_matrix, table.assign(emb=[[1.0]] * 120), "fitted on 2|2 numbers|length"),
        (on_table, MATRIX[:, :1], "expecting 2"),
        (on_table, table.rename(columns={"emb": "other"}), "no column 'emb'"),
    ]:
        with pytest.raises(DataError, match=message):
            model.predict(data)


@pytest.mark.filterwarnings("ignore:.*have no label")
@pytest.mark.parametrize(
    "wrap_x", [lambda a: a, lambda a: da.from_array(a, 50)], ids=["numpy", "dask"]
)
@pytest.mark.parametrize(
    "wrap_y", [lambda a: a, lambda a: da.from_array(a, 35)], ids=["numpy", "dask"]
)
def test_what_is_masked_is_null(wrap_x, wrap_y):
    x, codes = np.ma.masked_greater(MATRIX, 55), np.unique(Y, return_inverse=True)[1]
    y = np.ma.array(codes, mask=np.arange(120) % 9 == 0)
    expected = LeastSquaresClassifier().fit(x.filled(np.nan)[~y.mask], y.compressed())
    ours = LeastSquaresClassifier().fit(wrap_x(x), wrap_y(y))
    assert_allclose(ours.coef_, expected.coef_, atol=1e-10)
    assert ours.classes_.dtype == codes.dtype
    with pytest.raises(DataError, match="is null at row"):
        ours.fit(wrap_x(x), codes, wrap_y(np.ma.array(W, mask=y.mask)))


def test_data_arrays():
    expected = LeastSquaresClassifier().fit(MATRIX, Y.astype(str), W)
    given = [xr.DataArray(values) for values in (MATRIX, Y.astype(str), W)]
    for x, y, w in (given, [array.chunk(dim_0=50) for array in given]):
        ours = LeastSquaresClassifier().fit(x, y, w)
        assert_allclose(np.asarray(ours.decision_function(x)), expected.decision_function(MATRIX))


@pytest.mark.parametrize("kind", [LeastSquaresClassifier, KNNClassifier])
def test_a_pickle_or_deep_copy_outlives_the_folder(tmp_path, kind):
    folder = tmp_path / "model"
    expected = kind().fit(X[:60], Y[:60])
    expected.save(folder)
    loaded = load(folder)
    twins = [pickle.loads(pickle.dumps(loaded)), copy.deepcopy(loaded)]  # noqa: S301
    shutil.rmtree(folder)
    scores = expected.partial_fit(X[60:], Y[60:]).decision_function(X)
    for twin in twins:
        assert_allclose(twin.partial_fit(X[60:], Y[60:]).decision_function(X), scores)


def test_a_pickle_outlives_the_work_dir(tmp_path):
    model = KNNClassifier(work_dir=tmp_path / "work").fit(X, Y)
    pickled, expected = pickle.dumps(model), model.predict(X)
    assert copy.copy(model)._model is model._model
    shutil.rmtree(tmp_path / "work")
    assert list(pickle.loads(pickled).predict(X)) == list(expected)  # noqa: S301


def test_features_whose_names_clash_stay_apart(tmp_path):
    frame = FRAME.assign(town=["(null)", None, "p"] * 40, **{"town=p": FRAME.a**2})
    renamed = frame.rename(columns={"town=p": "square"}).replace({"(null)": "none"})
    models = []
    for name, rows in (("clash", frame), ("plain", renamed)):
        paths = halves(rows, tmp_path / name)
        with warnings.catch_warnings(action="ignore"):
            models.append(LogisticClassifier().fit(paths[0], "y").update(paths))
    names = models[0].get_feature_names_out()
    assert len(set(names)) == len(names) == len(models[1].get_feature_names_out())
    assert_allclose(models[0].predict_proba(frame), models[1].predict_proba(renamed), atol=1e-6)


def test_a_group_leaves_the_bandwidth_alone():
    random = np.random.default_rng(0)
    user = random.integers(0, 8, 9000)
    frame = pd.DataFrame({"a": random.normal(10 * user), "user": user, "y": np.arange(9000) % 2})
    model = LeastSquaresClassifier(features="a", random_features=5, l2="auto")
    with warnings.catch_warnings(action="ignore"):
        alone, grouped = (
            model.set_params(group=group).fit(frame, "y").result_.bandwidth
            for group in (None, "user")
        )
    assert grouped == alone


@pytest.mark.parametrize(
    "line",
    [
        "fit d.parquet --label y --embedding t.csv -o out --report t.csv",
        "fit d.parquet --label y -o out --report d.parquet",
        "compare d.parquet --label y --models least-squares --embedding t.csv --html t.csv",
        "evaluate m d.parquet --costs t.csv --report t.csv",
        "evaluate m d.parquet --costs t.csv --html t.csv",
        "decide m --costs t.csv -o out --report t.csv",
        "decide m --costs t.csv -o t.csv --overwrite",
        "predict m d.parquet -o m --overwrite",
        "show m --html m/manifest.json",
    ],
)
def test_no_output_replaces_a_file_that_its_job_reads(cli, tmp_path, line):
    LogisticClassifier().fit(write(FRAME, tmp_path / "d.parquet"), "y").save("m")
    (tmp_path / "t.csv").write_text("class,c00,c01,c02\nc00,0,1,1\nc01,1,0,1\nc02,1,1,0\n")
    before = snapshot(tmp_path)
    assert re.search("replace|holds|is a file", cli(*line.split(), code=2).err)
    assert snapshot(tmp_path) == before


def test_extreme_values_give_a_model_or_a_message(cli, tmp_path):
    moments = pa.array(np.where(FRAME.a > 1, 1_700_000_000_123_456_789, 0), pa.timestamp("ns"))
    write(pa.table(FRAME).append_column("at", moments), tmp_path / "d.parquet")
    fit = ["fit", "d.parquet", "--features", "a,town", "-o", "m", "--json", "--label"]
    assert "overflow" in cli(*fit, "y", "--class-weight", "c01=1e308", code=2).err
    assert cli(*fit, "at").json["classes"][1].endswith(".123456789")
