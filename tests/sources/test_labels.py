"""A label is the same class however it is stored, or else is refused by name."""

import json
import shlex
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from distributed import Client

from streamclf import DataError, LeastSquaresClassifier, load

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
K = np.random.default_rng(0).integers(0, 2, 120)
X = 9.0 * K + np.random.default_rng(1).normal(size=120)


def table_of(pair, **more):
    return pa.table({"x": X, "y": pa.array(pair).take(K), **more})


def fitted(data):
    return LeastSquaresClassifier().fit(data, "y")


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ([0, 1], [False, True]),
        ([0, 1], ["0.0", "1.0"]),
        ([0.0, 1.0], ["false", "TRUE"]),
        ([False, True], [0.0, 1.0]),
        ([False, True], ["False", "True"]),
        (["False", "True"], [0, 1]),
        (["False", "True"], ["false", "true"]),
        (["007", "042"], [7, 42]),
        ([7, 42], ["007", "042"]),
        (np.float32([0.1, 0.7]), np.float32([0.1, 0.7]).astype(float)),
        (np.float32([0.1, 0.7]).astype(float), np.float32([0.1, 0.7])),
    ],
)
def test_a_label_of_another_type_is_the_same_class(trained, given):
    frames = [table_of(pair) for pair in (trained, given)]
    model = fitted(frames[0])
    assert model.score(frames[1], "y") == 1
    model.partial_fit(frames[1], "y")
    assert model.classes_.tolist() == list(trained)
    assert list(model.result_.class_counts.values()) == (2 * np.bincount(K)).tolist()


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["no", "yes"], [0, 1]),
        ([1, 2], [False, True]),
        ([0, 1], ["no", "yes"]),
        ([False, True], [1, 2]),
        (["01", "1"], [1.0, 2.0]),
        (["007", "042"], [7, 8]),
    ],
)
def test_a_label_that_cannot_be_matched_is_refused(trained, given):
    model = fitted(table_of(trained))
    for use in (model.score, model.partial_fit):
        with pytest.raises(DataError, match="The label 'y' holds"):
            use(table_of(given), "y")


def test_every_command_matches_a_boolean_label_to_integer_classes(cli):
    noisy = np.random.default_rng(2).normal(size=120) * 4
    for name, pair in {"ints": [0, 1], "same": [0, 1], "other": [False, True]}.items():
        Path(name).mkdir()
        table = table_of(pair).set_column(0, "x", pa.array(X + noisy * (name != "ints")))
        pq.write_table(table, f"{name}/a.parquet")
    cli("fit", "ints", "--label", "y", "--model", "lda", "--keep-summaries", "-o", "model")
    Path("costs.csv").write_text("actual,false,true\nfalse,0,1\ntrue,5,0\n")

    def results(data):
        decided = cli("decide", "model", data, "--min-precision", 0.8, "-o", f"d{data}", "--json")
        judged = cli("evaluate", "model", data, "--costs", "costs.csv", "--json").json
        synced = cli("update", "model", data, "--sync", "-o", f"u{data}", "--json").json
        return decided.json["threshold"], judged["expected_cost"], synced["class_counts"]

    assert results("other") == results("same")


def test_padded_keys_keep_their_zeros(cli):
    table = table_of(["007", "100"], shop=np.tile(["01", "02", "10"], 40))
    pq.write_to_dataset(table, "keyed", partition_cols=["y", "shop"])
    pq.write_table(table, "flat.parquet")
    options = ("--label", "y", "--l2", "auto", "--group", "shop", "--positive", "007", "--json")
    fit = cli("fit", "keyed", *options, "--where", "shop < 10", "-o", "model").json
    assert (fit["classes"], fit["positive"]) == (["007", "100"], "007")
    for data in ("keyed", "flat.parquet"):
        found = cli("evaluate", "model", data, "--by", "shop", "--json").json
        assert (found["accuracy"], list(found["slices"])) == (1, ["01", "02", "10"])
    assert cli("evaluate", "model", "keyed/y=100", "--json").json["accuracy"] == 1
    cli("predict", "model", "keyed", "--keep", "y,shop", "-o", "out")
    out = pq.read_table("out").to_pydict()
    assert out["prediction"] == out["y"]
    assert set(out["shop"]) == {"01", "02", "10"}
    update = cli(
        "update", "model", "keyed/y=007/shop=10", "--where", "shop > 0", "-o", "new", "--json"
    ).json
    assert update["classes"] == ["007", "100"]


def test_a_padded_key_is_the_feature_that_its_text_is(tmp_path):
    table = table_of([0, 1], zip=np.tile(["00501", "02134", "10001"], 40))
    pq.write_to_dataset(table, tmp_path, partition_cols=["zip"])
    np.testing.assert_allclose(fitted(tmp_path).coef_, fitted(table).coef_, atol=1e-9)


def write_split(path, names=("neg", "pos"), unlabelled=0):
    numbers = np.array([names.index("neg"), names.index("pos")])[K]
    numbers[:unlabelled] = -1
    features = {"y": {"names": names, "_type": "ClassLabel"}}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    pq.write_table(pa.table({"x": X, "y": numbers}, metadata=notes), path)


def test_hugging_face_classes_go_by_name(cli):
    write_split("both/a.parquet", unlabelled=20)
    write_split("both/b.parquet", names=("pos", "neg"))
    fit = cli("fit", "both/a.parquet", "--label", "y", "-o", "model", "--json").json
    assert (fit["classes"], fit["dropped"]) == (["neg", "pos"], {"null_label": 20})
    assert cli("evaluate", "model", "both/b.parquet", "--json").json["accuracy"] == 1
    assert load("model").score(pq.read_table("both/b.parquet"), "y") == 1
    assert "same class names" in cli("evaluate", "model", "both", code=3).err


def test_one_row_of_a_hugging_face_table_is_read_by_name(tmp_path):
    write_split(tmp_path / "a.parquet")
    table = pq.read_table(tmp_path / "a.parquet")
    model = LeastSquaresClassifier().fit(table, K)
    np.testing.assert_allclose(
        model.decision_function(table[:1]), model.decision_function(table)[:1]
    )


def test_a_model_that_knows_class_numbers_goes_on_reading_them(tmp_path):
    write_split(path := tmp_path / "a.parquet", unlabelled=20)
    assert fitted(table_of([0, 1])).score(path, "y") == 1
    by_number = LeastSquaresClassifier().fit(table_of([0, 1], z=K), "z")
    plain = pq.read_table(path).replace_schema_metadata()
    np.testing.assert_allclose(
        by_number.decision_function(path).compute(), by_number.decision_function(plain)
    )


@pytest.mark.parametrize("form", ["{}-00000-of-00001.parquet", "{}/0000.parquet"])
def test_splits_are_pooled_only_when_each_is_named(cli, form):
    for split in ("train", "test"):
        write_split(f"set/{form.format(split)}", unlabelled=split == "test")
    options = ("--label", "y", "--json", "--overwrite", "-o", "model")
    assert "/set/train*'" in cli("fit", "set", *options, code=3).err
    assert cli("fit", "set/train*", *options).json["rows"] == 120
    assert cli("fit", "set/train*", "set/test*", *options).json["rows"] == 239
    cli("predict", "model", "set", "-o", "out")


@pytest.mark.parametrize("rows", [300, 12_000])
def test_a_continuous_label_is_refused_with_a_condition_that_works(cli, rows):
    price = np.random.default_rng(0).normal(size=rows)
    pq.write_table(pa.table({"x": price, "net price": price, "stars": price // 1 / 2}), "a.parquet")
    error = cli("fit", "a.parquet", "--label", "net price", "-o", "model", code=3).err
    condition = shlex.split(error.split("--label ")[1].split(". If")[0])[0]
    fit = cli("fit", "a.parquet", "--label", condition, "-o", "model", "--json").json
    assert fit["classes"] == [False, True]
    cli("fit", "a.parquet", "--label", "stars", "-o", "stars")


def write_group(path, shards=None, **arrays):
    group = zarr.open_group(path, mode="w")
    for name, values in arrays.items():
        chunks = (100, *values.shape[1:])
        whole = shards and (shards, *values.shape[1:])
        group.create_array(name, data=values, chunks=chunks, shards=whole)


def zeroed(values, rows):
    values = values.copy()
    values[rows] = 0
    return values


LONG_K, LONG_X = np.tile(K, 5), np.tile(X, 5)


@pytest.mark.parametrize(
    ("name", "values", "shards"),
    [
        ("y", zeroed(LONG_K + 1, slice(300, None)), None),
        ("y", zeroed(LONG_K + 1, slice(100, 200)), None),
        ("y", zeroed(LONG_K, slice(250, None)), 600),
        ("y", zeroed(LONG_K, slice(100, 300)), None),
        ("x", zeroed(LONG_X, slice(100, 300)), None),
        ("x", zeroed(np.c_[LONG_X, LONG_X], slice(300, None)), None),
    ],
)
def test_a_half_written_array_is_refused_unless_vouched_for(tmp_path, name, values, shards):
    write_group(tmp_path, shards, **{"x": LONG_X, "y": LONG_K, name: values})
    with pytest.raises(DataError, match=f"Array '{name}' .* looks half written"):
        fitted(tmp_path)
    zarr.open_array(tmp_path / name).attrs["streamclf_complete"] = True
    assert fitted(tmp_path).result_.rows == 600


@pytest.mark.parametrize(
    "arrays",
    [
        {"y": np.repeat([0, 1], 300)},
        {"y": np.repeat([2, 1, 0], 200)},
        {"y": (np.arange(600) % 190 == 7)[:, None]},
        {"y": np.r_[np.zeros(200, int), np.repeat(np.arange(1, 41), 10)]},
        {"y": np.r_[np.repeat(np.arange(40, 0, -1), 10), np.zeros(200, int)]},
        {"y": zeroed(LONG_K + 1, slice(200))},
        {"y": zeroed(LONG_K, slice(70, 340))},
        {"z": zeroed(LONG_X, slice(70, 340))},
        {"z": zeroed(abs(LONG_X), slice(400, None))},
        {"z": np.zeros(600)},
    ],
)
def test_chunks_that_were_left_out_as_zeros_are_read(tmp_path, arrays):
    arrays = {"x": LONG_X, "y": LONG_K} | arrays
    write_group(tmp_path, **arrays)
    counts = fitted(tmp_path).result_.class_counts
    assert list(counts.values()) == np.bincount(arrays["y"].ravel()).tolist()


@pytest.mark.parametrize("version", [2, 3])
def test_a_half_written_label_of_text_or_of_nulls(tmp_path, version):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    group.create_array("x", data=LONG_X)
    words = np.take(["a", "b"], LONG_K)
    group.create_array("y", shape=(600,), chunks=(100,), dtype=str)[:300] = words[:300]
    group.create_array("z", shape=(600,), chunks=(100,), dtype=float, fill_value=np.nan)[:120] = K
    with pytest.raises(DataError, match="looks half written"):
        fitted(tmp_path)
    result = LeastSquaresClassifier(features=["x"]).fit(tmp_path, "z").result_
    assert (result.rows, result.dropped) == (120, {"null_label": 480})


def test_chunks_with_small_dictionaries_of_their_own():
    kind = pa.dictionary(pa.int8(), pa.string())
    shops = [pa.array([f"{day}-{n % 100}" for n in range(240)]).cast(kind) for day in (0, 1)]
    table = pa.table({"x": np.tile(X, 4), "y": np.tile(K, 4), "shop": pa.chunked_array(shops)})
    plain = table.set_column(2, "shop", table["shop"].cast(pa.string()))
    np.testing.assert_allclose(fitted(table).coef_, fitted(plain).coef_)


def test_dask_arrays_from_one_random_task_stay_paired():
    both = da.from_array(np.c_[X, K], chunks=(40, 2))
    both = both.map_blocks(lambda block: np.random.default_rng().permutation(block), dtype=float)
    model = LeastSquaresClassifier().fit(both[:, :1], both[:, 1:])
    np.testing.assert_allclose(model.coef_, LeastSquaresClassifier().fit(X[:, None], K).coef_)


def test_arrays_from_a_shuffled_frame_are_refused_until_it_is_persisted():
    def arrays(frame):
        return frame[["x"]].to_dask_array(lengths=True), frame["y"].to_dask_array(lengths=True)

    frame = dd.from_pandas(pd.DataFrame({"x": X, "y": K, "key": np.arange(120) % 7}), 3)
    shuffled = frame.shuffle("key", shuffle_method="disk")
    with pytest.raises(DataError, match="persist the frame"):
        LeastSquaresClassifier().fit(*arrays(shuffled))
    assert LeastSquaresClassifier().fit(*arrays(shuffled.persist())).score(X[:, None], K) == 1


@pytest.mark.parametrize(
    ("pair", "name"), [([False, True], "0"), ([0, 1], "False"), (["007", "042"], 7)]
)
def test_an_option_names_a_class_by_its_value(pair, name):
    by_value, by_text = (
        LeastSquaresClassifier(class_weight={each: 5}, positive=each).fit(table_of(pair), "y")
        for each in (name, pair[0])
    )
    assert by_value.result_.positive == pair[0]
    np.testing.assert_array_equal(by_value.coef_, by_text.coef_)


def test_arrays_that_are_persisted_on_a_cluster(cluster):
    with Client(cluster):
        arrays = [da.from_array(each, chunks=40).persist() for each in (X[:, None], K)]
        model = LeastSquaresClassifier().fit(*arrays)
        np.testing.assert_array_equal(model.predict(arrays[0]).compute(), K)
