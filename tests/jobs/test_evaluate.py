import json
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from streamclf import (
    DataError,
    LeastSquaresClassifier,
    LimitError,
    LogisticClassifier,
    StreamclfWarning,
    UsageError,
    load,
    read,
)
from streamclf.jobs.evaluate import sums
from tests.jobs.judged import rows, written

TWO, FOUR = ("no", "yes"), ("a", "b", "c", "d")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fitted(classes=TWO, kind=LogisticClassifier, **options):
    return kind(features=["a", "b"], **options).fit(rows(1500, 0, classes), "y")


def check_against_scikit_learn(found, clf, table, weighted):
    y, said, proba = np.array(table["y"]), clf.predict(table), clf.predict_proba(table)
    w = {"sample_weight": np.array(table["w"]) if weighted else None}
    precision, recall, f1, totals = metrics.precision_recall_fscore_support(y, said, **w)
    expected = {
        "rows": len(y),
        "accuracy": metrics.accuracy_score(y, said, **w),
        "error": metrics.zero_one_loss(y, said, **w),
        "balanced_error": 1 - metrics.balanced_accuracy_score(y, said, **w),
        "worst_class_error": 1 - recall.min(),
        "baseline_accuracy": totals.max() / totals.sum(),
        "log_loss": metrics.log_loss(y, proba, **w),
        "brier": metrics.brier_score_loss(y, proba, pos_label=clf.classes_[-1], **w),
    }
    if len(clf.classes_) == 2:
        margin = clf.decision_function(table)
        expected["auc"] = metrics.roc_auc_score(y, margin, **w)
        expected["average_precision"] = metrics.average_precision_score(y == "yes", margin, **w)
        expected["false_alarm"], expected["miss"] = 1 - recall
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-9)
    assert np.allclose(found["confusion"], metrics.confusion_matrix(y, said, **w))
    by_class = {"precision": precision, "recall": recall, "f1": f1, "class_errors": 1 - recall}
    for key, values in by_class.items():
        assert found[key] == pytest.approx(dict(zip(clf.classes_, values, strict=True)))


@pytest.mark.parametrize("classes", [TWO, FOUR])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_metric_equals_scikit_learns_overall_and_in_each_slice(classes, weighted, tmp_path):
    clf, table = fitted(classes), rows(3000, 1, classes)
    with dask.config.set({"streamclf.shard-bytes": 1}):
        data = read(written(table, tmp_path / "t.parquet"))
        result = clf.evaluate(data, sample_weight="w" if weighted else None, by="site")
    check_against_scikit_learn(result, clf, table, weighted)
    assert list(result.slices) == ["north", "south", "west"]
    for name, figures in result.slices.items():
        own = table.filter(np.array(table["site"]) == name)
        check_against_scikit_learn(figures, clf, own, weighted)
    assert (result.passes, result.warnings) == (1, [])


def test_intervals_are_wilsons_and_ignore_the_scale_of_the_weights():
    clf, table = fitted(), rows(400, 1)
    result = clf.evaluate(table)
    (right_no, alarms), (misses, right_yes) = result.confusion
    for low, high, count, total in [
        (result.false_alarm_low, result.false_alarm_high, alarms, alarms + right_no),
        (result.miss_low, result.miss_high, misses, misses + right_yes),
        (result.error_low, result.error_high, misses + alarms, 400),
        (result.precision_low["no"], result.precision_high["no"], right_no, right_no + misses),
    ]:
        assert (low, high) == pytest.approx(binomtest(count, total).proportion_ci(method="wilson"))
    heavy = clf.evaluate(table, sample_weight=np.full(400, 1000.0))
    assert heavy.miss_low == pytest.approx(result.miss_low)


def test_calibration_equals_scikit_learns():
    clf, table = fitted(), rows(2000, 1)
    result, p = clf.evaluate(table), clf.predict_proba(table)[:, 1]
    observed, predicted = calibration_curve(np.array(table["y"]) == "yes", p, n_bins=10)
    assert [each["observed"] for each in result.calibration] == pytest.approx(observed)
    assert [each["predicted"] for each in result.calibration] == pytest.approx(predicted)
    counts = np.histogram(p, np.linspace(0, 1, 11))[0]
    assert result.calibration_error == pytest.approx(counts @ abs(observed - predicted) / 2000)


def test_class_weights_costs_and_the_positive_class():
    clf, table = fitted(), rows(1000, 1)
    plain = clf.evaluate(table)
    (right_no, alarms), (misses, _) = plain.confusion
    asked = clf.evaluate(table, class_weight={"yes": 4}, costs=[[0, 1], [3, 0]], positive="no")
    assert asked.weighted_error == pytest.approx((alarms + 4 * misses) / 1000)
    assert asked.expected_cost == pytest.approx((alarms + 3 * misses) / 1000)
    assert asked.baseline_cost == pytest.approx((right_no + alarms) / 1000)
    assert (asked.false_alarm, asked.auc) == pytest.approx((plain.miss, plain.auc))
    is_no, margin = np.array(table["y"]) == "no", clf.decision_function(table)
    assert asked.average_precision == pytest.approx(metrics.average_precision_score(is_no, -margin))
    balanced = clf.evaluate(table, class_weight="balanced")
    assert balanced.weighted_error == pytest.approx(plain.balanced_error)


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_an_abstention_is_an_error_and_costs_the_worst_mistake():
    clf, table = fitted().decide(abstain_below=0.7), rows(1000, 1)
    said, y = clf.predict(table), np.array(table["y"])
    result = clf.evaluate(table, costs=[[0, 1], [3, 0]])
    assert result.abstained == list(said).count(None) == 1000 - np.sum(result.confusion) > 0
    assert result.error == pytest.approx(np.mean(said != y))
    assert result.expected_cost == pytest.approx(np.mean((said != y) * np.where(y == "no", 1, 3)))


def test_a_second_pass_refines_bunched_scores_in_every_slice(monkeypatch):
    monkeypatch.setattr(sums, "BINS", 64)
    clf, table = fitted(kind=LeastSquaresClassifier), rows(9000, 1)
    shrink = np.where(np.arange(9000) % 10, 1e-9, 1)
    table = rows(9000, 1, a=np.array(table["a"]) * shrink, b=np.array(table["b"]) * shrink)
    result = clf.evaluate(table, by="site")
    assert result.passes > 1
    y, margin = np.array(table["y"]) == "yes", clf.decision_function(table)
    west = np.array(table["site"]) == "west"
    for figures, own in ((result, slice(None)), (result.slices["west"], west)):
        exact = [
            f(y[own], margin[own]) for f in (metrics.roc_auc_score, metrics.average_precision_score)
        ]
        assert [figures["auc"], figures["average_precision"]] == pytest.approx(exact, abs=1e-4)


def test_a_class_that_the_model_never_saw_is_an_error_and_is_named():
    clf, table = fitted((0, 1)), rows(900, 1, (0, 1, 7))
    with pytest.warns(StreamclfWarning, match="never saw their class: '7'"):
        result = clf.evaluate(table, by="y")
    y, said = np.array(table["y"]), clf.predict(table)
    assert result.classes == result.slices["0"]["classes"] == [0, 1, 7]
    assert result.confusion == metrics.confusion_matrix(y, said).tolist()
    assert (result.unknown_classes, result.class_errors["7"]) == ({"7": (y == 7).sum()}, 1)
    assert result.accuracy == pytest.approx(np.mean(y == said))
    margin = clf.decision_function(table)
    assert result.auc == pytest.approx(metrics.roc_auc_score(y[y < 7], margin[y < 7]))


def test_score_names_classes_that_the_model_never_saw():
    with pytest.warns(StreamclfWarning, match="never saw their class: '2', '3'"):
        assert fitted((0, 1)).score(rows(100, 1, (2, 3))) == 0


def test_by_takes_one_column():
    with pytest.raises(UsageError, match="one column"):
        fitted().evaluate(rows(100, 1), by=["site", "y"])


def test_a_label_that_is_no_label_is_refused():
    with pytest.raises(DataError, match="over 1,000 values that are not classes"):
        fitted((0, 1)).evaluate(rows(2000, 1), "a")


def test_a_slice_of_one_class_gives_nulls():
    result = fitted().evaluate(rows(300, 1), by="y")
    only_no = json.loads(result.to_json(), parse_constant=pytest.fail)["slices"]["no"]
    assert [only_no[key] for key in ("auc", "average_precision", "miss", "miss_low")] == [None] * 4
    assert only_no["balanced_error"] == only_no["false_alarm"] == result.false_alarm


def test_slices_sort_by_value_keep_nulls_apart_and_have_a_limit():
    clf = fitted()
    table = rows(300, 1, n=[10, 9, None] * 100, s=["(null)", None, "x"] * 100)
    assert list(clf.evaluate(table, by="n").slices) == ["9", "10", "(null)"]
    assert list(clf.evaluate(table, by="s").slices) == ["(null)", "x", "((null))"]
    with pytest.raises(LimitError, match="over 1,000 values"):
        clf.evaluate(rows(2000, 1), by="a")


def test_slices_that_cannot_fit_in_memory_are_refused():
    clf = fitted(workers=1, memory_limit="300MB")
    with pytest.raises(LimitError, match="Leave `by` out"):
        clf.evaluate(pa.concat_tables([rows(1000, 1)] * 600), by="site")


def test_rows_without_a_label_or_a_weight_are_counted():
    table = rows(300, 1, y=["no", None, "yes"] * 100, w=[0.0] + [1.0] * 299)
    with pytest.warns(StreamclfWarning, match="baseline"):
        result = fitted().evaluate(table, sample_weight="w")
    assert (result.rows, result.dropped) == (199, {"null_label": 100, "zero_weight": 1})
    with pytest.raises(DataError, match="No rows are left"):
        fitted().evaluate(rows(5, 1, y=pa.nulls(5, pa.string())))


def test_a_model_that_trades_accuracy_for_a_rare_class_is_not_called_useless():
    table = rows(6000, 1)
    table = table.filter((np.array(table["y"]) == "no") | (np.arange(6000) % 20 == 0))
    clf = LogisticClassifier(features=["a"], class_weight="balanced").fit(table[:1500], "y")
    result = clf.evaluate(table[1500:])
    assert result.accuracy < result.baseline_accuracy
    assert result.warnings == []


def test_score_takes_arrays_and_lazy_data_with_text_labels():
    table = rows(600, 0, FOUR)
    X, y = np.column_stack([table["a"], table["b"]]), np.array(table["y"]).astype(str)
    clf = LeastSquaresClassifier().fit(X, y)
    accuracy = np.mean(clf.predict(X) == y)
    assert clf.score(X, y) == pytest.approx(accuracy)
    assert clf.score(da.from_array(X, (100, 2)), da.from_array(y, 250)) == pytest.approx(accuracy)
    with pytest.raises(UsageError, match="y must be given"):
        clf.evaluate(X)


def test_a_model_fitted_on_an_array_of_labels_needs_the_label_named(cli):
    table = rows(500, 0)
    clf = LeastSquaresClassifier().fit(table.select(["a", "b"]), table["y"])
    clf.save("m")
    data = written(rows(500, 1), "t.parquet")
    assert "--label" in cli("evaluate", "m", data, code=2).err
    assert cli("evaluate", "m", data, "--label", "y", "--json").json["accuracy"] == clf.score(
        data, "y"
    )


def test_training_rows_are_counted_and_warned_of(cli):
    table = rows(1000, 0, day=np.arange(1000) % 4)
    data = written(table, "t.parquet")
    cli("fit", data, "--label", "y", "--features", "a,b", "--where", "day <= 1", "-o", "m")
    ran = cli("evaluate", "m", data, "--where", "day >= 1", "--json")
    assert ran.json["training_rows"] == 250
    assert "250 of the 750 rows were training rows" in ran.err
    assert cli("evaluate", "m", data, "--where", "day >= 2", "--json").json["warnings"] == []


def test_a_fitted_file_without_the_hive_key_of_the_fits_filter_says_why_it_is_needed(cli):
    Path("days/day=1").mkdir(parents=True)
    data = Path(written(rows(300, 0), "days/day=1/part.parquet"))
    cli("fit", "days", "--label", "y", "--where", "day == 1", "--features", "a,b", "-o", "m")
    Path("copy.parquet").write_bytes(data.read_bytes())
    with pytest.raises(DataError, match=r"'day'.*in the fit's `Dataset.where`"):
        load("m").evaluate(read("copy.parquet"))


def test_a_cluster_gives_the_same_figures(cli, cluster):
    fitted().save("m")
    arguments = ("evaluate", "m", written(rows(3000, 1), "t.parquet"), "--by", "site", "--json")
    with dask.config.set({"streamclf.shard-bytes": 1}):
        here, there = cli(*arguments).json, cli(*arguments, "--scheduler", cluster).json
    assert here | {"seconds": 0} == there | {"seconds": 0}


def test_the_gate_catches_december(cli, flights):
    features = "carrier,origin,dest,distance,dep_delay,time_hour"
    options = ("--label", "arr_delay > 15", "--features", features, "--model", "logistic")
    cli("fit", flights, "--where", "month <= 8", *options, "-o", "m")
    cli("decide", "m", flights, "--where", "month == 9", "--max-false-alarm", "0.05", "-o", "m")
    gate = ("--by", "month", "--require", "false_alarm_low <= 0.05", "--report", "r.json")
    cli("evaluate", "m", flights, "--where", "month in [10, 11]", *gate)
    ran = cli("evaluate", "m", flights, "--where", "month >= 10", *gate, code=4)
    result = json.loads(Path("r.json").read_text())
    assert [f["slice"] for f in result["gates"][0]["failures"] if f["slice"]] == ["12"]
    assert 0.07 < result["slices"]["12"]["false_alarm"] < 0.085
    assert "FAILED" in ran.out
