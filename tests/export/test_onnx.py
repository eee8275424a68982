"""Exported graphs in ONNX Runtime, fed by hand as the manual says, against the estimators."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import streamclf
from streamclf.errors import DataError, UsageError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.errors.StreamclfWarning")
STORED = Path(__file__).parents[1] / "stored"
YEAR = 31_556_952 * 10**6


def rows(count, seed, classes=3, new=False):
    """New rows also have unseen levels, far times, and nulls in columns that had none."""
    random = np.random.default_rng(seed)

    def column(values, kind=None, nulls=0.1):
        return pa.array(values, kind, mask=random.random(count) < (0.1 if new else nulls))

    a, steps = random.normal(size=count), random.integers(0, 9, count)
    town = random.integers(0, 48 if new else 40, count)
    times = random.uniform(*((-90, 700) if new else (50, 55)), count) * YEAR
    signal = a + np.sin(town * 7) + (steps > 4) + random.normal(size=count) / 2
    columns = {
        "a": column(a),
        "narrow": column(random.uniform(-1, 2, count).round(1), pa.float32()),
        "steps": column(steps, nulls=0),
        "flag": column(random.random(count) < 0.5),
        "town": column([f"é:{number}" for number in town]),
        "code": column(random.integers(0, 6 if new else 4, count), nulls=0),
        "at": column(times.astype(np.int64), pa.timestamp("us", "America/New_York")),
        "day": column(random.integers(19_000, 19_006, count).astype(np.int32), pa.date32()),
        "v": column(random.normal(size=(count, 2)).tolist(), pa.list_(pa.float64()), nulls=0),
    }
    y = np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))
    return pa.table(columns | {"y": y})


def with_values(table, name, values):
    """The rows, with the column's first entries replaced."""
    old = table[name].combine_chunks()
    new = pa.concat_arrays([pa.array(values, old.type), old])[: len(old)]
    return table.set_column(table.schema.get_field_index(name), name, new)


def run(path, table):
    session = onnxruntime.InferenceSession(str(path))
    feed = {}
    for each in json.loads(session.get_modelmeta().custom_metadata_map["inputs"]):
        column = table[each["name"]]
        if len(each["shape"]) == 2:
            values = np.array([v or [np.nan] * each["shape"][1] for v in column.to_pylist()])
        elif each["type"] == "double":
            values = column.cast(pa.float64()).to_numpy()
        elif each["type"] == "string":
            values = column.cast(pa.string()).fill_null(each["null"]).to_numpy()
        else:
            ticks = column.cast(pa.timestamp("us")).cast(pa.int64())
            values = ticks.fill_null(-(2**63)).to_numpy()
        feed[each["name"]] = values
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_same(model, table, tmp_path):
    result = model.to_onnx(tmp_path / "m.onnx", check=table)
    assert result.checked_rows == len(table)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    outputs, predictions = run(tmp_path / "m.onnx", table), model.predict(table).tolist()
    assert list(map(str, outputs["prediction"])) == [
        "" if p is None else str(p) for p in predictions
    ]
    assert ("probabilities" in outputs) == hasattr(model, "predict_proba")
    if "probabilities" in outputs:
        assert np.abs(outputs["probabilities"] - model.predict_proba(table)).max() < 1e-9
    assert run(tmp_path / "m.onnx", table[:1])["prediction"] == outputs["prediction"][:1]
    return outputs


def fitted(cli, table, *options):
    pq.write_table(table, "rows.parquet")
    cli("fit", "rows.parquet", "--label", "y", "-o", "m", "--overwrite", *options)
    return streamclf.load("m")


def edges_of(model):
    """Every edge of a bin and threshold of a split, with the floats on either side."""
    predictor = getattr(model._model.predictor, "trees", model._model.predictor)
    splits = getattr(predictor, "forest", getattr(predictor, "nodes", None))
    edges = [e for step in model._model.encoder.layout.steps for e in getattr(step, "edges", ())]
    edges = np.unique([*edges, *([] if splits is None else splits.threshold[splits.feature == 0])])
    edges = edges[np.abs(edges) < 1e9][:80]
    return np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])


MODELS = [
    "least-squares",
    "least-squares --embedding reduced-one-hot --no-standardize",
    "logistic --random-features 20",
    "lda",
    "qda",
    "naive-bayes",
    "naive-bayes --class-weight 0=0",
    "tree --min-leaf 2",
    "tree --loss square",
    "tree --min-leaf 1000",
    "boosting",
    "network --hidden 6,5 --epochs 3",
    "network --hidden 4 --epochs 3 --loss square",
]


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        *((options, 3) for options in MODELS),
        ("logistic", 2),
        ("boosting", 2),
        ("network --epochs 3", 2),
    ],
)
def test_each_model_with_each_kind_of_feature(cli, tmp_path, options, classes):
    features = "--categorical code,day --bins 5 --max-levels 30 --time-parts month,weekday,hour"
    more = "--cross", "flag:code:a", "--derive", "r = a / narrow"
    model = fitted(
        cli, rows(300, 0, classes), "--model", *options.split(), *features.split(), *more
    )
    assert_same(model, with_values(rows(400, 1, new=True), "a", edges_of(model)), tmp_path)


@pytest.mark.parametrize("name", ["qda", "naive-bayes", "tree", "boosting"])
@pytest.mark.parametrize("features", ["town", "a"])
def test_a_single_column(cli, tmp_path, name, features):
    model = fitted(cli, rows(400, 0), "--model", name, "--features", features)
    assert_same(model, rows(200, 1, new=True), tmp_path)


def test_what_a_blend_makes_of_columns(cli, tmp_path):
    def table(count, seed):
        base, random = rows(count, seed, 2, new=bool(seed)), np.random.default_rng(seed)
        shop, y = random.integers(0, 45, count), base["y"].to_numpy()
        y = np.where(random.random(count) < 0.4, np.sin(shop**2) > 0, y)
        more = {"shop": shop, "amount": random.standard_cauchy(count) + 3 * y, "y": y}
        text = pc.strftime(base["day"].cast(pa.timestamp("s")), "%d.%m.%Y")
        return pa.table({n: base[n] for n in ("a", "town", "steps")} | more | {"when": text})

    model = fitted(cli, table(700, 0), "--model", "blend")
    layout, trees = model._model.encoder.layout, model._model.predictor.trees.features
    assert trees.of_levels
    assert trees.axes
    assert any(step.compression and step.rounds for step in layout.numeric)
    steps = {type(step).__name__ for step in layout.steps if step.columns == ("shop",)}
    assert steps == {"Numeric", "Binned", "Categorical"}
    new = with_values(table(400, 1), "a", edges_of(model))
    result = model.to_onnx(tmp_path / "m.onnx", check=new)
    types = {each["name"]: each["type"] for each in result.inputs}
    assert (types["when"], types["shop"], types["town"]) == ("int64", "double", "string")
    times = pc.strptime(new["when"], "%d.%m.%Y", "us")
    outputs = run(tmp_path / "m.onnx", new.drop_columns("when").append_column("when", times))
    assert np.abs(outputs["probabilities"] - model.predict_proba(new)).max() < 1e-9


EXPRESSIONS = [
    "-a * 2 + steps / (code - 1) - narrow",
    "a % (code - 2) + steps % -3",
    "abs(a) + floor(a) + log(narrow) + log1p(a) + sqrt(a)",
    "min(a, narrow, 0.3) + max(a, steps) + coalesce(a, narrow, 7)",
    "narrow == 0.7 or not flag and a > 0",
    "narrow * 10 in [3, 7] or a is None",
    "a <= narrow and town != 'é:3'",
    "town in ['é:1', 'é:2'] or code not in [1, 2]",
    "coalesce(town, 'none')",
    "at - '2021-01-01'",
    "at - day",
    "date(at) >= '2022-06-01' and at < '2024-03-10T02:30:00'",
    "coalesce(day, '2020-02-29')",
    "max(at, timestamp(steps * 400000000))",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_derived_columns(cli, tmp_path, expression):
    options = "--model", "lda", "--features", "steps,d", "--derive", f"d = {expression}"
    assert_same(fitted(cli, rows(200, 0), *options), rows(300, 1, new=True), tmp_path)


@pytest.mark.parametrize("zone", ["Australia/Lord_Howe", "Africa/Casablanca", "+05:45", None])
def test_times_at_the_changes_of_the_clocks(tmp_path, zone):
    halves = np.arange(0, 366 * 48) * 1800 * 10**6 + 1_704_067_200 * 10**6
    ticks = np.concatenate([halves, halves - 1])
    table = pa.table({"at": pa.array(ticks, pa.timestamp("us", zone)), "y": ticks % 7 < 3})
    model = streamclf.NaiveBayesClassifier(time_parts=["month", "weekday", "hour"]).fit(table, "y")
    assert_same(model, table, tmp_path)


RULES = [
    (2, {"threshold": 0.3}),
    (2, {"max_false_alarm": 0.2}),
    (2, {"min_precision": 0.6, "calibrate": True}),
    (2, {"min_recall": 0.7}),
    (2, {"max_alerts": 0.3}),
    (3, {"costs": np.array([[0, 1, 5], [2, 0, 1], [1, 9, 0]]), "abstain_below": 0.5}),
    (3, {"priors": "uniform", "abstain_below": 0.6}),
    (3, {"error_weights": "balanced", "calibrate": True}),
    (3, {"minimax": True}),
    (3, {"calibrate": True}),
    (18, {"calibrate": True}),
    (3, {"coverage": 0.8}),
]


@pytest.mark.parametrize("kind", ["NaiveBayesClassifier", "TreeClassifier"])
@pytest.mark.parametrize(("classes", "rule"), RULES, ids=str)
def test_each_rule(tmp_path, kind, classes, rule):
    model = getattr(streamclf, kind)(features=["a", "steps"], class_weight={0: 2})
    model.fit(rows(400, 0, classes), "y")
    needs_rows = rule.keys() - {"threshold", "costs", "priors", "abstain_below"}
    held_out = rows(400, 2, classes)
    model = model.decide(*([held_out] if needs_rows else []), **rule)
    table = pa.concat_tables([held_out, with_values(rows(200, 1, new=True), "a", [90.0, -1e4])])
    outputs = assert_same(model, table, tmp_path)
    if "coverage" in rule:
        assert (outputs["prediction_set"] == model.predict_set(table)).all()


def test_the_empty_text_stays_apart_from_a_null(cli, tmp_path):
    table = pa.table({"s": ["", None, "x"] * 30, "y": ["p", "q", "r"] * 30})
    model = fitted(cli, table, "--model", "lda")
    assert list(assert_same(model, table, tmp_path)["prediction"][:3]) == ["p", "q", "r"]
    assert "\\N for a null" in cli("export", "m", "-o", "m.onnx").err


def test_the_command_writes_nothing_if_a_decision_differs(cli):
    fitted(cli, pa.table({"s": ["x", "x", None] * 30, "y": [0, 0, 1] * 30}))
    result = cli("export", "m", "-o", "m.onnx", "--check", "rows.parquet", "--json").json
    assert (result["checked_rows"], result["outputs"]) == (90, ["prediction"])
    assert result["inputs"] == [{"name": "s", "type": "string", "shape": ["rows"], "null": ""}]
    metadata = {each.key: each.value for each in onnx.load("m.onnx").metadata_props}
    assert metadata["model_checksum"] == cli("show", "m", "--json").json["checksum"]
    assert json.loads(metadata["classes"]) == [0, 1]
    pq.write_table(pa.table({"s": ["x", ""]}), "odd.parquet")
    assert "odd.parquet" in cli("export", "m", "-o", "n.onnx", "--check", "odd.parquet", code=3).err
    cli("export", "m", "-o", "n.onnx", "--check", "odd.parquet", "--where", "s == 'z'", code=3)
    cli("export", "m", "-o", "n.onnx", "--where", "s == 'x'", code=2)
    cli("export", "m", "-o", "n.csv", code=2)
    assert not list(Path().glob("n.*"))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--hash", "town", "--hash-bits", "8"], "'town' is hashed.*categorical"),
        (["--text", "town", "--hash-bits", "8"], "'town' is free text.*exclude"),
        (["--derive", "n = length(town)"], r"'n'.*length\(town\)"),
        (["--derive", "n = town < 'f'"], "'n'.*town < 'f'"),
    ],
)
def test_what_is_not_exact_is_refused(cli, options, said):
    model = fitted(cli, rows(100, 0), "--model", "naive-bayes", *options)
    with pytest.raises(UsageError, match=said):
        model.to_onnx("m.onnx")
    assert not Path("m.onnx").exists()


def test_nearest_neighbours_are_refused(cli):
    assert "k-NN" in cli("export", STORED / "format-2/models/knn-exact", "-o", "m.onnx", code=2).err


def test_an_infinity_fails_in_the_graph_as_in_the_engine(cli):
    model, table = fitted(cli, rows(100, 0)), with_values(rows(5, 1), "a", [np.inf])
    with pytest.raises(DataError, match="infinity"):
        model.to_onnx("m.onnx", check=table)
    model.to_onnx("m.onnx")
    with pytest.raises(Exception, match="infinity"):
        run("m.onnx", table)


@pytest.mark.parametrize("options", [[], ["--no-standardize"]])
def test_show_gives_a_linear_model_to_compute_by_hand(cli, options):
    table = rows(200, 0, 2)
    model = fitted(cli, table, "--model", "lda", "--features", "a,steps", *options)
    shown = cli("show", "m", "--json").json
    odds = shown["intercept"][0] + shown["coefficients"]["a is null"][0] * np.isnan(table["a"])
    for name in ("a", "steps"):
        values = np.nan_to_num(table[name].to_numpy(), nan=shown["null_values"][name])
        scaled = (values - shown["means"][name]) / shown["scales"][name]
        odds += shown["coefficients"][name][0] * scaled
    assert np.allclose(1 / (1 + np.exp(-odds)), model.predict_proba(table)[:, 1], atol=1e-12)
