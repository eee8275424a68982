"""`--labels TABLE --on KEY`, against pandas' own join."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamclf as s
from streamclf import DataError, UsageError
from streamclf.rows.label_index import LabelIndex
from streamclf.sources.contract import Request
from streamclf.sources.memory import MemoryCatalog

pytestmark = pytest.mark.filterwarnings("ignore")
LABEL = "coalesce(bad, false)"
JOIN = ("--labels", "labels.parquet", "--on", "id", "--json")
FIT = ("fit", "data", "--label", LABEL, "--model", "lda", "--features", "x", "-o", "model")


def put(path, frame):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(path, index=False)


@pytest.fixture
def tables(tmp_path):
    """Three days of rows, and shuffled labels for some of them, with repeats and strays."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": np.arange(900) * 7, "x": rng.normal(size=900)})
    for day in range(3):
        put(tmp_path / f"data/day={day}/a.parquet", rows[300 * day : 300 * day + 300])
    labels = rows.loc[rows.x + rng.normal(size=900) > 0.5, ["id"]].assign(bad=True)
    labels = labels.assign(reason=rng.choice(["lost", "stolen"], len(labels)), x=1.0)
    labels = pd.concat([labels, labels[:5], labels[:3].assign(id=[1, 2, 3])])
    put(tmp_path / "labels.parquet", labels := labels.sample(frac=1, random_state=0))
    return rows, labels


def joined(rows, labels, on="id"):
    return rows.merge(labels.drop(columns="x").drop_duplicates(), "left", on=on)


def oracle(rows, labels):
    return s.LDAClassifier().fit(rows[["x"]], joined(rows, labels).bad.notna()).coef_


def test_every_command_reads_the_joined_label(cli, tables, tmp_path):
    rows, labels = tables
    counts = {"matched_rows": len(labels) - 8, "unmatched_labels": 3}
    assert counts.items() <= cli(*FIT, *JOIN).json.items()
    np.testing.assert_allclose(s.load(tmp_path / "model").coef_, oracle(rows, labels))
    for command in (
        ("inspect", "data", "--label", LABEL),
        ("compare", "data", "--label", LABEL, "--models", "lda,logistic"),
        ("evaluate", "model", "data", "--by", "reason"),
        ("decide", "model", "data", "--calibrate", "-o", "calibrated"),
    ):
        assert counts.items() <= cli(*command, *JOIN).json.items()
    assert cli("predict", "model", "data", "-o", "out", "--json").json["rows"] == 900


def test_the_tables_columns_are_never_features(cli, tables, tmp_path):
    data = s.read(tmp_path / "data", labels=tables[1], on="id")
    model = s.LDAClassifier(exclude="id,day").fit(data, "reason", "labels.x")
    assert model.get_feature_names_out().tolist() == ["x"]
    assert model.result_.class_counts == dict(joined(*tables).reason.value_counts())
    for option in ({"features": "x,bad"}, {"derive": "leak=length(reason)"}):
        with pytest.raises((DataError, UsageError)):
            s.LDAClassifier(**option).fit(data, LABEL)


@pytest.mark.parametrize(
    ("in_data", "in_labels"),
    [
        (lambda ids: ids.astype("int32"), lambda ids: ids.astype(float)),
        (lambda ids: ids, lambda ids: ids.map("{:06}".format)),
        (lambda ids: ids.map("é{}".format).astype("category"), lambda ids: ids.map("é{}".format)),
        (
            lambda ids: pd.to_datetime(ids, unit="D"),
            lambda ids: pd.to_datetime(ids, unit="D").dt.date,
        ),
    ],
)
def test_keys_match_by_value_and_nulls_match_nothing(in_data, in_labels, tables, tmp_path):
    rows, labels = (t.assign(shop=(t.id % 3).astype(str).where(t.id % 5 > 0)) for t in tables)
    put(tmp_path / "rows.parquet", rows.assign(id=in_data(rows.id)))
    table = labels.assign(id=in_labels(labels.id))
    data = s.read(tmp_path / "rows.parquet", labels=table, on=["id", "shop"])
    model = s.LDAClassifier(features="x").fit(data, LABEL)
    np.testing.assert_allclose(model.coef_, oracle(rows, labels.dropna()))
    assert model.result_.unmatched_labels == (~labels.id.isin(rows.dropna().id)).sum()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pd.concat([t, t[:1].assign(bad=False)]), "two different values of 'bad'"),
        (lambda t: t.assign(id=pd.Timestamp("2026-01-01")), "cannot match"),
        (lambda t: t.assign(id=t.id.map("T{}".format)), "one type in both"),
        (lambda t: t.assign(id=t.id + 2.0**60), "rounded"),
        (lambda t: t.assign(id=-1 - t.id), "None of the 900 rows"),
        (lambda t: t.drop(columns="id"), "no column 'id'"),
        (lambda t: t[:0], "no rows"),
    ],
)
def test_a_bad_table_is_refused(change, message, cli, tables, tmp_path):
    put(tmp_path / "labels.parquet", change(tables[1]))
    assert message in " ".join(cli(*FIT, *JOIN, code=3).err.split())
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("step", [1, -1, 2**40])
def test_the_index_finds_what_a_dict_does(step):
    keys = [None if n % 9 == 0 else step * (n % 70_000) for n in range(80_000)]
    wanted = [None, *(step * n for n in range(-5, 70_005)), 2**62]

    def shards(values):
        return MemoryCatalog.of(pa.table({"id": values})).shards(Request(("id",)))

    index = LabelIndex("test", {"id": "whole number"}, shards(keys), len(keys))
    rows = np.concatenate([index.find(b) for shard in shards(wanted) for b in shard.batches()])
    known = set(keys)
    assert [None if n < 0 else keys[n] for n in rows] == [k if k in known else None for k in wanted]


def test_bad_usage_is_refused(cli, tables):
    assert "give --labels and --on" in cli(*FIT, code=3).err
    assert "go together" in cli(*FIT, *JOIN[:2], code=2).err
    assert "--label instead" in cli(*FIT, *JOIN, "--where", "bad", code=2).err
    assert "labels.x" in cli("inspect", "data", "--label", "x > 0", *JOIN, code=2).err
    cli(*FIT, *JOIN, "--report", "labels.parquet", code=2)


def test_labels_past_the_memory_limit_are_refused(cli, tables, tmp_path):
    put(tmp_path / "labels.parquet", pd.DataFrame({"id": np.zeros(2_000_000, int), "bad": True}))
    refusal = cli(*FIT, *JOIN, "--memory-limit", "280MB", "--workers", "1", code=2).err
    assert "2,000,000 labels" in refusal


def test_a_cluster_gives_the_same_model(cluster, tables, tmp_path):
    data = s.read(tmp_path / "data", labels=tmp_path / "labels.parquet", on="id")
    model = s.LDAClassifier(features="x", scheduler=cluster).fit(data, LABEL)
    np.testing.assert_allclose(model.coef_, oracle(*tables))


@pytest.mark.parametrize("kind", [s.LDAClassifier, s.LogisticClassifier])
def test_an_update_notices_labels_that_changed(kind, tables, tmp_path):
    (rows, labels), path = tables, tmp_path / "labels.parquet"

    def read(folder):
        return s.read(tmp_path / folder, labels=path, on="id")

    put(path, labels[labels.id < 2100])
    model = kind(features="x").fit(read("data/day=0"), LABEL)
    put(path, labels)
    assert model.update(read("data/day=1")).result_.rows == 600
    put(path, labels := labels[labels.id != labels.id[labels.id > 7].min()])
    for folder in ("data", "data/day=2"):
        with pytest.raises(DataError, match=r"day=0.*their labels"):
            model.update(read(folder))
    fresh = kind().fit(rows[["x"]], rows.id.isin(labels.id))
    np.testing.assert_allclose(model.update(read("data"), sync=True).coef_, fresh.coef_, 1e-4)


def test_a_fit_is_reused_only_with_the_same_labels(cli, tables, tmp_path):
    assert [cli(*FIT, *JOIN).json["reused"] for _ in range(2)] == [False, True]
    put(tmp_path / "labels.parquet", tables[1][9:])
    assert not cli(*FIT, *JOIN, "--overwrite").json["reused"]
