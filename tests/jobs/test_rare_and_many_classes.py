"""What evaluate and compare add for a rare class, and for many."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import streamclf as s
from tests.jobs.judged import rows, written

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
MANY = tuple(f"c{number:02}" for number in range(50))


def rare(count, seed):
    random = np.random.default_rng(seed)
    y, seconds = random.random(count) < 0.02, random.integers(0, 4 * 86_400, count)
    columns = {"a": random.normal(size=count) + 1.2 * y, "b": random.normal(size=count), "y": y}
    return pa.table(columns | {"ts": pa.array(seconds, pa.timestamp("s"))})


@pytest.fixture(scope="module")
def lda():
    return s.LDAClassifier(features="a,b").fit(rare(5000, 0), "y")


def test_the_tail_is_resolved(lda):
    table = rare(20_000, 1)
    result, y, p = lda.evaluate(table), np.array(table["y"]), lda.predict_proba(table)[:, 1]
    bins = result.calibration_quantiles
    assert result.calibration[0]["rows"] > 0.95 * len(y)
    assert sum(each["rows"] for each in bins) == len(y)
    assert max(each["rows"] for each in bins) < 0.11 * len(y)
    assert bins[-1]["rows"] < 25
    for each in bins:
        inside = (each["low"] < p) & (p <= each["high"])
        found = each["rows"], each["predicted"], each["observed"]
        assert found == pytest.approx((inside.sum(), p[inside].mean(), y[inside].mean()))
    curve, margins = result.precision_recall_curve, lda.decision_function(table)
    flagged = margins >= np.array(curve["least_margin"])[:, None] - 1e-12
    assert curve["precision"] == pytest.approx(flagged @ (1 * y) / flagged.sum(axis=1))
    assert curve["recall"] == pytest.approx(flagged[:, y].mean(axis=1))
    assert np.sum(np.array(curve["alert_share"]) < 0.01) > 30
    [warning] = result.warnings
    assert "ranks well" in warning
    assert "no better" not in warning


def test_slices_of_an_expression_count_their_alerts(lda, cli):
    table, model = rare(4000, 1), lda.decide(threshold=0.05)
    flagged, days = model.predict(table), np.array(table["ts"]).astype("datetime64[D]").astype(str)
    model.save("m")
    command = ("evaluate", "m", written(table, "t.parquet"), "--by", "date(ts)", "--importance")
    slices = cli(*command, "--json").json["slices"]
    assert list(slices) == sorted(set(days))
    printed = cli(*command, "--html", "page.html").out
    for day, each in slices.items():
        alerts = np.array(table["y"])[flagged & (days == day)]
        assert (each["alerts"], each["precision"]["true"]) == (len(alerts), alerts.mean())
        assert f"{len(alerts)} ({each['alert_share']:.2%})" in printed
    for title in ("Precision against recall", "Precision by date(ts)", "Importance"):
        assert f"<h2>{title}</h2>" in Path("page.html").read_text("utf-8")


def test_top_accuracy_coverage_and_the_worst_classes(cli):
    model = s.LDAClassifier(features="a,b").fit(rows(2000, 0, MANY), "y")
    model, table = model.decide(rows(500, 1, MANY), coverage=0.8), rows(2000, 2, MANY)
    result, y, w = model.evaluate(table, sample_weight="w", top=7), table["y"], table["w"]
    expected = metrics.top_k_accuracy_score(y, model.predict_proba(table), k=7, sample_weight=w)
    assert result.top_accuracy == pytest.approx(expected)
    members = model.predict_set(table)
    covered = members[np.array(y)[:, None] == model.classes_]
    assert result.coverage == pytest.approx(np.average(covered, weights=w))
    assert result.mean_set_size == pytest.approx(np.average(members.sum(axis=1), weights=w))
    model.save("m")
    command = ("evaluate", "m", written(table, "t.parquet"))
    lows = cli(*command, "--json").json["class_errors_low"]
    lines = cli(*command).out.split("come first")[1].splitlines()[3:43]
    assert [line.split()[0] for line in lines] == sorted(lows, key=lambda c: -lows[c])[:40]
    assert "more classes than the model's 50" in cli(*command, "--top", 51, code=2).err


@pytest.mark.parametrize(
    "model",
    [
        s.LeastSquaresClassifier(bins=4),
        s.LogisticClassifier(derive=["c = a * 2"], cross=["site:b"]),
        s.NaiveBayesClassifier(hash="site", hash_bits=6),
        s.TreeClassifier(max_depth=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_importance_is_the_rise_in_loss_under_a_shuffle(model):
    def sited(count, seed):
        """Sorted by class, so that values from nearby rows would show nothing."""
        table = rows(count, seed, ("p", "q", "r")).sort_by("y")
        site = np.where(np.array(table["w"]) > 1.5, table["y"], table["site"])
        return table.set_column(2, "site", pa.array(site))

    def loss(table):
        if hasattr(model, "predict_proba"):
            return metrics.log_loss(table["y"], model.predict_proba(table))
        one_hot = np.array(table["y"])[:, None] == model.classes_
        return np.square(model.predict_embedded(table) - one_hot).sum(axis=1).mean()

    model.fit(sited(900, 0), "y")
    table, order = sited(20_000, 1), np.random.default_rng(0).permutation(20_000)
    result = model.evaluate(table, importance=True, require="importance.a > 0")
    expected = {
        name: loss(table.set_column(place, name, table[name].take(order))) - loss(table)
        for place, name in enumerate(["a", "b", "site", "w"])
    }
    assert result.importance == pytest.approx(expected, rel=0.1, abs=0.01)
    assert list(result.importance.values()) == sorted(result.importance.values(), reverse=True)
    assert result.passes == 2


def test_compare_judges_on_the_holdout_and_ranks_by_the_key(tmp_path):
    table = rare(6000, 0)
    asked = {"holdout": "b > 0.5", "features": ["a", "b"], "max_depth": 1}
    models, output = ["tree", "least-squares", "lda"], tmp_path / "best"
    result = s.compare(table, "y", models, rank_by="log_loss", output=output, **asked)
    X, y = np.column_stack([table["a"], table["b"]]), np.array(table["y"])
    test = X[:, 1] > 0.5
    p = LinearDiscriminantAnalysis().fit(X[~test], y[~test]).predict_proba(X[test])[:, 1]
    assert [entry["model"] for entry in result.ranking] == ["lda", "tree", "least-squares"]
    assert (result.held_out_rows, s.load(output).result_.rows) == (test.sum(), 6000)
    for key, peer in [
        ("log_loss", metrics.log_loss),
        ("auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ]:
        assert result.ranking[0][key] == pytest.approx(peer(y[test], p), rel=1e-3)
    assert result.warnings == ["Ranked last, for lack of probabilities: 'least-squares'."]
    assert "<svg" in result._repr_html_()
    by_auc = [e["auc"] for e in s.compare(table, "y", models, rank_by="auc", **asked).ranking]
    assert by_auc == sorted(by_auc, reverse=True)
    [advice] = s.compare(X, y, "lda").warnings
    assert "--rank-by average_precision" in advice
    assert "no better" not in advice


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--holdout", "a < 99"], 3, "selects all of the 300 usable rows"),
        (["--holdout", "a > 99"], 3, "selects none of the 300 usable rows"),
        (["--holdout", "ts >= 1970-01-03"], 2, "A date needs quotes: '1970-01-03'"),
        (["--holdout", "a > 0", "--folds", 3], 2, "Leave them out"),
        (["--holdout", "not y and a > 0", "--rank-by", "auc"], 3, "rows of both classes"),
        (["--metric", "auc"], 2, "give --rank-by"),
        (["--rank-by", "f1"], 2, "is one of 'error'"),
        (["--rank-by", "log_loss"], 2, "needs probabilities"),
    ],
)
def test_compare_names_a_slip(cli, arguments, code, message):
    data = written(rare(300, 0), "t.parquet")
    command = ("compare", data, "--label", "y", "--models", "least-squares", *arguments)
    assert message in cli(*command, code=code).err


def test_an_unknown_function_of_a_column_is_named():
    data = pa.table({"x": [0.0, 1, 3, 4], "y": [0, 0, 1, 1]})
    with pytest.raises(s.UsageError, match="a function"):
        s.LDAClassifier().fit(data, "y").evaluate(data, by="hour(x)")
