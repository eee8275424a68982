"""What a fit chooses when it is not told: the positive class, and the columns to leave out."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamclf import LogisticClassifier
from streamclf.features import row_keys
from streamclf.features.labels.classes import Classes

ROWS = 3000
random = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("counts", "positive"),
    [
        ({True: 90, False: 10}, "true"),
        ({0: 10, 1: 90}, "1"),
        ({-1.0: 10, 1.0: 90}, "1"),
        ({"no": 10, "Yes": 90}, "Yes"),
        ({"good": 95, "bad": 5}, "bad"),
        ({"bad": 1, "good": 2}, "good"),
        ({"bad": 95, "good": 5}, "good"),
        ({2: 70, 1: 30}, "1"),
    ],
)
def test_the_default_positive_class(counts, positive):
    classes = Classes.of(pa.array(counts), rows=np.array(list(counts.values())))
    assert classes.texts[classes.positive] == positive


def labelled(bad_share, rows=400):
    bad = random.random(rows) < bad_share
    return pd.DataFrame({"x": random.normal(size=rows) + 2 * bad, "y": np.where(bad, "bad", "ok")})


def test_an_update_keeps_the_positive_class(cli, tmp_path):
    (tmp_path / "data").mkdir()
    labelled(0.1).to_parquet("data/a.parquet")
    assert cli("inspect", "data", "--label", "y", "--json").json["positive"] == "bad"
    fit = cli("fit", "data", "--label", "y", "--model", "lda", "-o", "m", "--json")
    assert fit.json["positive"] == "bad"
    labelled(0.95, 2000).to_parquet("data/b.parquet")
    assert cli("update", "m", "data", "-o", "m", "--json").json["positive"] == "bad"
    (tmp_path / "data/a.parquet").unlink()
    assert cli("update", "m", "data", "-o", "m", "--sync", "--json").json["positive"] == "bad"


def test_an_estimator_keeps_the_column_order_whichever_class_is_positive():
    rows = labelled(0.1)
    model = LogisticClassifier().fit(rows[["x"]], rows.y)
    proba = model.predict_proba(rows[["x"]])
    assert list(model.classes_) == ["bad", "ok"]
    assert proba[:, 0].mean() == pytest.approx((rows.y == "bad").mean(), abs=0.01)
    assert model.decision_function(rows[["x"]]) == pytest.approx(np.log(proba[:, 1] / proba[:, 0]))


def test_row_ids_are_left_out_and_distinct_measurements_are_not(cli):
    ids = {
        "txn": 10**12 + np.arange(ROWS),
        "record": random.permutation(ROWS),
        "ticket": 1000 * np.cumsum(random.integers(1, 6, ROWS)),
        "orderId": random.choice(10**9, ROWS, replace=False),
        "event_id": np.where(np.arange(ROWS) % 9, np.arange(ROWS), np.nan),
        "tweet": 17 * 10**17 + random.choice(10**15, ROWS, replace=False),
        "digest": random.integers(0, 2**64, ROWS, np.uint64),
        "invoice_number": np.cumsum(random.integers(1, 5000, ROWS)),
        "receipt": np.cumsum(random.integers(1, 60, ROWS)),
        "row_num": np.arange(ROWS) % 500,
        "Unnamed: 0": np.arange(ROWS) % 500,
    }
    kept = {
        "revenue": random.choice(10**5, ROWS, replace=False),
        "bytes_sent": np.sort(random.choice(10**8, ROWS, replace=False)),
        "visits": random.integers(0, 10 * ROWS, ROWS),
        "minute": np.arange(ROWS) % 1440,
        "rank": random.permutation(ROWS),
        "shop_id": random.integers(0, 200, ROWS),
        "no": random.random(ROWS),
        "login": 175 * 10**10 + random.integers(0, 3 * 10**10, ROWS),
        "carrier": 24 * 10**9 + random.integers(0, 25 * 10**7, ROWS),
        "row_number": random.integers(1, 40, ROWS),
        "rpm": np.linspace(500, 9000, ROWS).astype(int),
        "operating_hours": 5 * np.arange(ROWS),
        "birth_date": 19500101 + 10000 * random.integers(0, 50, ROWS),
    }
    dates = {
        "date_key": 20251222 + random.integers(0, 9, ROWS),
        "loaded": 20251222 + np.arange(ROWS) // 300,
        "sale_month": 202501 + np.arange(ROWS) // 300,
    }
    pd.DataFrame(ids | dates | kept | {"y": random.random(ROWS) < 0.5}).to_parquet("rows.parquet")
    fit = cli("fit", "rows.parquet", "--label", "y", "-o", "m", "--json").json
    assert fit["left_out"] == dict.fromkeys(ids, row_keys.ROW_ID) | dict.fromkeys(
        dates, row_keys.DATE_KEY
    )
    named = cli("fit", "rows.parquet", "--label", "y", "--features", "txn,no", "-o", "n", "--json")
    assert (named.json["features"], named.json["left_out"]) == (2, {})


def test_uuids_are_left_out_of_a_small_table(cli):
    rows = labelled(0.5, 200).assign(ref=[str(uuid.UUID(int=n**9)) for n in range(200)])
    rows.to_parquet("rows.parquet")
    fit = cli("fit", "rows.parquet", "--label", "y", "-o", "m", "--json").json
    assert (list(fit["left_out"]), fit["features"]) == (["ref"], 1)


@pytest.mark.parametrize(
    ("folder", "times"),
    [
        ("region=eu/day=20260301", "day"),
        ("year=2026/month=03/day=1/hour=5", "year month day hour"),
        ("y=2026/m=3/d=1", "y m d"),
        ("dt=2026-03-01-05/bucket=7", "dt"),
        ("batch=2026030105/p=2026-W09/q=01.03.2026/run=1772323200", "batch p q run"),
        ("eventMonth=Mar/date_key=20260301", "eventMonth date_key"),
        ("lead_time=7/trial_period=30/store=200101,201005/p=202512,202601", "p"),
        ("holiday=1/day_type=weekend/time_zone=UTC/store=2019/shop_id=201903/m=3/y=1", ""),
    ],
)
def test_date_keys_in_any_spelling(folder, times):
    keys = {name: text.split(",") for name, text in (part.split("=") for part in folder.split("/"))}
    assert row_keys.date_keys(keys) == set(times.split())


def test_a_fit_leaves_out_date_keys_unless_they_are_named(cli):
    rows = labelled(0.5).assign(day=np.arange(400) % 2 + 20260301, zone=np.arange(400) // 200)
    rows.to_parquet("data", partition_cols=["day", "zone"])
    fit = cli("fit", "data", "--label", "y", "-o", "m", "--json").json
    assert fit["left_out"] == {"day": row_keys.DATE_KEY}
    named = cli("fit", "data", "--label", "y", "--features", "x,day", "-o", "n", "--json").json
    assert named["left_out"] == {}
