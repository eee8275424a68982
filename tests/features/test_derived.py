"""--derive, --bins and --cross, against columns that pandas makes beforehand."""

from itertools import pairwise

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamclf import DataError, LimitError, UsageError, load, read
from streamclf import LeastSquaresClassifier as Squares
from streamclf.api.estimators import estimator_class
from streamclf.features.steps import levels
from streamclf.features.steps.bins import quantile_edges
from streamclf.models.table import MODELS
from tests.tables import mixed_frame, phi, write

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
FRAME = mixed_frame(400).drop(columns="w")
ALL = {
    "derive": ["root = sqrt(a)", "big = root * b > 60"],
    "bins": 4,
    "cross": "colour:town,root:town",
}


def test_derived_columns_equal_columns_made_beforehand():
    made = FRAME.assign(root=np.sqrt(FRAME.a.where(FRAME.a >= 0)))
    made = made.assign(ratio=made.b / made.root).drop(columns=["root", "b"])
    ours = Squares(derive={"root": "sqrt(a)", "ratio": "b / root"}, exclude="root,b").fit(
        FRAME, "y"
    )
    assert_allclose(ours.transform(FRAME.assign(ratio="stale")), phi(made), atol=1e-12)
    assert f"'sqrt(a)' is null in {(FRAME.a < 0).sum()} rows" in ours.result_.warnings[0]


def test_bins_and_crosses_equal_those_of_pandas():
    ours = Squares(features="b", bins=4, cross="colour:b").fit(FRAME, "y")
    quartile = pd.qcut(FRAME.b, 4, labels=False).astype(str)
    pairs = FRAME.colour.fillna("\\N") + ":" + quartile
    expected = phi(pd.DataFrame({"b": FRAME.b, "bins": quartile, "pairs": pairs}))
    assert_allclose(ours.transform(FRAME), expected, atol=1e-12)
    ridge = Ridge(alpha=1).fit(expected, pd.get_dummies(FRAME.y))
    assert_allclose(ours.coef_, ridge.coef_, atol=1e-9)
    assert_allclose(expected @ ours.coef_.T + ours.intercept_, ours.predict_embedded(FRAME))
    assert [f.column for f in ours._model.encoder.features] == ["b"] * 5 + ["colour:b"] * 16


def test_names_of_bins_and_of_crossed_values_that_look_alike():
    left, right = ["a:", "a", None, "\\N"] * 5, ["b", ":b", "b", "b"] * 5
    numbers = [1.5, 2, 3, 4, *[5] * 11, 6, 7, 8, 9, None]
    table = pa.table({"n": numbers, "l": left, "r": right, "y": [0, 1] * 10})
    names = Squares(features="n", bins=4, cross="l:r").fit(table, "y").get_feature_names_out()
    assert list(names[2:]) == [
        *("n.bin=(-inf, 2]", "n.bin=(2, 5)", "n.bin=5", "n.bin=(5, inf)", "n.bin=(null)"),
        *("l:r=(null):b", "l:r=\\N:b", "l:r=a::b", "l:r=a::b (2)"),
    ]


@settings(max_examples=150)
@given(st.lists(st.sampled_from([1, 1, 1, 2, 9, 60]), min_size=1, max_size=40), st.integers(2, 12))
def test_no_bin_is_empty_and_a_weight_counts_as_copies(counts, most):
    values, weights = np.arange(len(counts)) - 5.0, np.array(counts, float)
    edges = quantile_edges(values, weights, most)
    assert edges == quantile_edges(values.repeat(counts), np.ones(sum(counts)), most)
    bins = np.searchsorted(edges, values)
    assert len(set(bins)) == len(edges) + 1 <= most
    if weights.max() * most >= weights.sum() and most > 2:
        assert (bins == bins[weights.argmax()]).sum() == 1


def test_the_rest_share_the_bins_that_a_common_value_leaves():
    values = np.append(np.zeros(900), np.arange(1, 101))
    assert quantile_edges(values, np.ones(1000), 5) == (0, 25, 50, 75)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_takes_them_and_stores_them(model, tmp_path):
    quick = {"network": {"epochs": 2}, "boosting": {"trees": 3}}.get(model, {})
    fitted = estimator_class(model)(**ALL, **quick).fit(FRAME, "y")
    fitted.save(tmp_path / "m")
    loaded, later = load(tmp_path / "m"), mixed_frame(50, seed=1)
    assert_array_equal(loaded.decision_function(later), fitted.decision_function(later))
    assert list(loaded.get_feature_names_out()) == list(fitted.get_feature_names_out())


def test_an_update_equals_a_refit_under_the_stored_edges():
    frame = FRAME.sort_values("town")[["a", "town", "y"]].reset_index(drop=True)
    frame.loc[390:, "a"] = np.nan
    ours = Squares(derive="z = 2 * a", exclude="a", bins=3, cross="town:z", max_levels=30)
    ours.fit(frame[:150], "y").update(frame[150:])
    z = 2 * frame.a
    bins = pd.cut(z, [-np.inf, *z[:150].sort_values().iloc[[49, 99]], np.inf], labels=False)
    made = frame.drop(columns="a").assign(z=z, bin=bins, pair=frame.town + bins.map(str))
    refit = Squares(categorical="bin").fit(made, "y")
    assert ours.coef_.shape == refit.coef_.shape
    assert_allclose(ours.decision_function(frame), refit.decision_function(made), atol=1e-10)


def test_the_cut_into_shards_changes_no_edge(tmp_path):
    rows = np.random.default_rng(0).normal(size=90_000)  # more than the sample holds
    for number, span in enumerate(pairwise([0, 50_000, 90_000])):
        part = rows[slice(*span)]
        write(pa.table({"a": part, "y": part > 0}), tmp_path / f"{number}.pq", row_group_size=7000)
    whole = Squares(bins=8).fit(read(tmp_path / "*.pq"), "y")
    with dask.config.set({"streamclf.shard-bytes": 1}):
        cut = Squares(bins=8, workers=2).fit(read(tmp_path / "*.pq"), "y")
    assert list(cut.get_feature_names_out()) == list(whole.get_feature_names_out())
    shares = whole.transform(read(tmp_path / "*.pq")).mean(axis=0).compute()[1:]
    assert_allclose(shares, 1 / 8, atol=0.005)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"derive": "a = b"}, UsageError, "such a column already"),
        ({"derive": ["z = b", "z = a"]}, UsageError, "such a column already"),
        ({"derive": "z = z + 1"}, UsageError, "refers to itself"),
        ({"derive": ["u = v", "v = u"]}, UsageError, "derived after it"),
        ({"derive": "z = town * 2"}, UsageError, "Arithmetic takes numbers"),
        ({"derive": "a == b"}, UsageError, "NAME = EXPRESSION"),
        ({"derive": 3}, UsageError, "NAME = EXPRESSION"),
        ({"derive": "z = 3"}, UsageError, "uses no column"),
        ({"derive": "z = tonw"}, DataError, "no column 'tonw'"),
        ({"derive": "z = length(y)"}, UsageError, "gives the label"),
        ({"cross": "y:town"}, UsageError, "gives the label"),
        ({"cross": "town:town"}, UsageError, "different columns"),
        ({"cross": "town:tonw"}, DataError, "no column 'tonw'"),
        ({"cross": "town:a.hour"}, DataError, "has no hour"),
        (
            {"cross": "a:b", "categorical": "a,b", "exclude": "a,b"},
            LimitError,
            "cross 'a:b' has over",
        ),
        ({"bins": 1}, UsageError, "from 2"),
    ],
)
def test_bad_options(options, error, message, monkeypatch):
    monkeypatch.setattr(levels, "MAX_DISTINCT", 100)
    with pytest.raises(error, match=message):
        Squares(**options).fit(FRAME, "y")


def test_the_commands_take_raw_columns(cli, tmp_path):
    write(FRAME, tmp_path / "d.parquet")
    write(FRAME.assign(a="text"), tmp_path / "bad.parquet")
    given = (
        "d.parquet",
        "--label",
        "y",
        "--derive",
        "z = min(a, 2)",
        "--exclude",
        "a",
        "--bins",
        3,
    )
    given += ("--cross", "z:town", "--json")
    columns = cli("inspect", *given).json["columns"]
    assert (columns["z"]["use"], columns["z:town"]["features"]) == ("number and bins", 18)
    cli("compare", *given, "--models", "least-squares,lda", "-o", "m")
    assert cli("evaluate", "m", "d.parquet", "--json").json["accuracy"] > 0.6
    write(FRAME.assign(a=None).astype({"a": "string"}), tmp_path / "blank.parquet")
    assert cli("predict", "m", "blank.parquet", "-o", "blank", "--json").json["rows"] == 400
    assert "cannot derive 'z'" in cli("predict", "m", "bad.parquet", "-o", "p", code=3).err


def test_bins_say_when_there_is_nothing_to_bin():
    fitted = Squares(bins=4).fit(pa.table({"v": FRAME[["a", "b"]].to_numpy().tolist()}), FRAME.y)
    assert "--bins had no effect" in fitted.result_.warnings[0]


def test_a_matrix_is_binned_as_a_frame_of_its_columns_is(tmp_path):
    frame, y = FRAME[["a", "b", "gappy"]], FRAME.y
    X, first = frame.to_numpy(), slice(300)
    named = Squares(bins=4).fit(frame[first], y[first]).partial_fit(frame[300:], y[300:])
    Squares(bins=4).fit(X[first], y[first]).save(tmp_path / "m")
    write(pa.table({"v": X[300:].tolist(), "y": y[300:]}), tmp_path / "d.parquet")
    ours = load(tmp_path / "m").update(tmp_path / "d.parquet", "y")
    assert ours.n_features_in_ == 3
    assert_allclose(ours.transform(X), named.transform(frame), atol=1e-12)
    assert_allclose(ours.coef_, named.coef_, atol=1e-12)
    assert ours.get_feature_names_out()[-1] == "x[2].bin=(null)"
    assert_allclose(ours.decision_function(X[:1]), named.decision_function(frame)[:1], atol=1e-12)
    lazy = Squares(bins=4).fit(da.from_array(X, (90, 3)), y.to_numpy())
    assert_allclose(lazy.transform(X), Squares(bins=4).fit_transform(frame, y), atol=1e-12)


def test_later_commands_can_name_a_derived_column(cli, tmp_path):
    write(FRAME, tmp_path / "d.parquet")
    made = ["root = sqrt(a)", "high = b > 50", "place = lower(town)", "lb = log(b - 50)"]
    options = [part for text in made for part in ("--derive", text)]
    cli("fit", "d.parquet", "--label", "y", *options, "--exclude", "high,place,lb", "-o", "m")
    wanted = ("--keep", "b,root,place,lb", "--partition-by", "high", "--json")
    warnings = cli("predict", "m", "d.parquet", *wanted, "-o", "p").json["warnings"]
    assert f"'sqrt(a)' is null in {(FRAME.a < 0).sum()} rows" in " ".join(warnings)
    assert f"is null in {(FRAME.b <= 50).sum()} rows" in " ".join(warnings)
    high, kept = FRAME[FRAME.b > 50], pd.read_parquet(tmp_path / "p" / "high=true")
    assert list(kept.columns) == ["b", "root", "place", "lb", "prediction"]
    assert_allclose(kept.root, np.sqrt(high.a.where(high.a >= 0)))
    assert list(kept.place) == list(high.town.str.lower())

    def slices(by):
        found = cli("evaluate", "m", "d.parquet", "--by", by, "--json").json["slices"]
        return {key: each["rows"] for key, each in found.items()}

    assert slices("high") == {"false": 400 - len(high), "true": len(high)}
    assert slices("root > 1")["true"] == (FRAME.a > 1).sum()


def test_a_pipeline_may_still_ask_for_frames():
    pipeline = make_pipeline(StandardScaler(), Squares(bins=2)).set_output(transform="pandas")
    x = pipeline.fit_transform(FRAME[["a"]], FRAME.y)
    assert list(x.columns) == list(pipeline[-1].get_feature_names_out())
