"""One row gets the batch job's answer, whichever way it comes in."""

import json
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from streamclf import LeastSquaresClassifier, LogisticClassifier, StreamclfWarning, load
from streamclf.errors import DataError, UsageError
from streamclf.models.table import MODELS
from tests.tables import mixed_frame, write

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")


def events(rows, seed):
    rng = np.random.default_rng(seed)

    def gappy(values):
        return pa.array(values, mask=rng.random(rows) < 0.1)

    seconds = np.datetime64("2026-03-20", "s") + rng.integers(0, 20 * 86_400, rows)  # over a change
    amount = rng.lognormal(size=rows)
    return pa.table(
        {
            "amount": gappy(amount.astype(np.float32)),
            "count": gappy(rng.integers(0, 4, rows)),
            "flag": gappy(rng.random(rows) < 0.5),
            "shop": gappy(rng.choice(["a:b", "c\\", "2026-01-01", f"new {seed}"], rows)),
            "ts": gappy(seconds).cast(pa.timestamp("s", "Europe/Paris")),
            "born": gappy(seconds.astype("M8[D]") - rng.integers(0, 999, rows)),
            "point": pa.array(rng.normal(size=(rows, 3)).tolist()),
            "user": pa.StructArray.from_arrays([gappy(rng.normal(size=rows))], ["age"]),
            "memo": gappy(rng.choice(["Paid in full", "late fee", ""], rows)),
            "tags": pa.array([list("xyz"[:count]) for count in rng.integers(0, 4, rows)]),
            "y": amount + rng.normal(size=rows) > 1,
        }
    )


TRAIN, NEW = events(500, 0), events(60, 1)
AS_JSON = json.loads(json.dumps(NEW.to_pylist(), default=lambda moment: moment.isoformat()))
KINDS = {
    "plain": {"exclude": "tags"},
    "codes": {
        "exclude": "tags",
        "categorical": "count,flag",
        "max_levels": 3,
        "standardize": False,
    },
    "bins": {"exclude": "tags", "bins": 4, "cross": ["shop:amount", "shop:memo"]},
    "derived": {
        "exclude": "tags",
        "derive": ["age = ts - timestamp('2026-01-01T00:00Z')", "day = date(ts)"],
    },
    "hashed": {"hash": "tags,count", "text": "memo", "hash_bits": 10},
    "random": {"exclude": "tags", "random_features": 20},
}


@pytest.fixture(scope="module")
def plain():
    return LogisticClassifier(**KINDS["plain"]).fit(TRAIN, "y")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_feature(kind):
    model = LogisticClassifier(**KINDS[kind]).fit(TRAIN, "y")
    expected = model.predict_proba(NEW)
    for records in (NEW.to_pylist(), AS_JSON):
        assert_allclose(list(map(model.predict_proba_one, records)), expected, atol=1e-12)
    assert list(map(model.predict_one, AS_JSON)) == model.predict(NEW).tolist()


@pytest.mark.parametrize("name", MODELS)
def test_every_model_from_several_threads(cli, tmp_path, name):
    write(mixed_frame(300), tmp_path / "train.parquet")
    cli("fit", "train.parquet", "--label", "y", "--model", name, "-o", "model")
    model, new = load("model"), mixed_frame(40, seed=1)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.predict_one, new.to_dict("records")))
    assert found == model.predict(new).tolist()


def test_the_rule_applies_and_follows_the_model():
    model = LogisticClassifier(**KINDS["plain"]).fit(TRAIN, "y")
    assert None not in list(map(model.predict_one, AS_JSON))
    decided = model.decide(abstain_below=0.8)
    found = list(map(decided.predict_one, AS_JSON))
    assert None in found
    assert (
        found == decided.predict(NEW).tolist() == list(map(deepcopy(decided).predict_one, AS_JSON))
    )


@pytest.mark.parametrize("form", [lambda table: table, pa.Table.to_pandas, pl.from_arrow])
def test_a_table_of_one_row(plain, form):
    flat = ["amount", "count", "flag", "shop", "ts", "born", "point"]
    for model in (plain, LogisticClassifier(features=flat).fit(TRAIN, "y")):
        found = [model.predict_proba(form(NEW.slice(row, 1))) for row in range(25)]
        assert_allclose(np.concatenate(found), model.predict_proba(NEW)[:25], atol=1e-12)


def test_a_matrix_of_one_row():
    x = np.random.default_rng(0).normal(size=(50, 4))
    model = LeastSquaresClassifier().fit(x, np.where(x[:, 0] > 0, "p", "q"))
    assert_allclose(model.decision_function(x[:1]), model.decision_function(x)[:1])
    assert model.predict(x[:1]).tolist() == [model.predict_one({"x": x[0]})] == ["p"]
    with pytest.raises(DataError, match="X has 3 features"):
        model.predict(x[:1, :3])
    with pytest.raises(DataError, match="infinity"):
        model.predict(x[:1] * np.inf)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"amount": "12"}, "'amount' has the type string in the record"),
        ({"amount": np.inf}, "'amount' holds an infinity"),
        ({"amount": object()}, "'amount' of the record cannot be read"),
        ({"ts": "yesterday"}, "where a time is expected"),
        ({"ts": "2026-03-25T10:00"}, "had the time zone Europe/Paris in training"),
        ({"ts": 17}, "timestamps or dates"),
        ({"point": [1, 2]}, "a vector of 2 numbers"),
        ({"user": {}}, "lacks 'user.age'"),
    ],
)
def test_bad_values_are_refused(plain, change, message):
    with pytest.raises(DataError, match=message):
        plain.predict_one(AS_JSON[0] | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shop": "unheard of"}, "value of 'shop' that the fit never saw"),
        ({"memo": 7}, "held text in training"),
    ],
)
def test_doubtful_values_are_warned_of(plain, change, message):
    with pytest.warns(StreamclfWarning, match=message):
        plain.predict_one(AS_JSON[0] | change)


def test_misuse(plain):
    with pytest.raises(UsageError, match="A record is a dict"):
        plain.predict_one(pd.DataFrame(AS_JSON))
    with pytest.raises(NotFittedError):
        LogisticClassifier().predict_one({})
    assert not hasattr(
        LeastSquaresClassifier().fit(TRAIN.select(["amount", "y"]), "y"), "predict_proba_one"
    )


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_a_derived_date_is_that_of_the_zone_in_training(zone, tmp_path):
    times = pd.date_range("2026-03-01", periods=40, freq="7h", tz=zone)
    frame = pd.DataFrame({"ts": times, "y": times.day % 2})
    LogisticClassifier(l2=0.1, derive="d = date(ts)", exclude="ts").fit(frame, "y").save(tmp_path)
    model, elsewhere = load(tmp_path), times.tz_convert("America/Denver")
    expected = model.predict_proba(frame)
    assert_allclose([model.predict_proba_one({"ts": t.isoformat()}) for t in elsewhere], expected)
    assert_allclose(model.predict_proba(frame.assign(ts=elsewhere)), expected)
    expect = pytest.warns if zone == "UTC" else pytest.raises
    with expect(StreamclfWarning if zone == "UTC" else DataError, match="time zone .*in training"):
        model.predict_one({"ts": "2026-03-02T10:00"})
