"""`evaluate --against`: its figures against scikit-learn, and its intervals by simulation."""

import json

import dask
import numpy as np
import pyarrow as pa
import pytest
from scipy.special import logit
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from streamclf import (
    DataError,
    GateError,
    KNNClassifier,
    LDAClassifier,
    LeastSquaresClassifier,
    StreamclfWarning,
    UsageError,
)
from streamclf.jobs.evaluate import sums
from streamclf.jobs.evaluate.against import PairedSums
from streamclf.summaries.scores import ScoredRows
from tests.jobs.judged import rows, written

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")


def fitted(kind, columns, classes=("no", "yes"), **options):
    return kind(**options).fit(rows(400, 0, classes).select([*columns, "y"]), "y")


def by_scikit_learn(model, table):
    y, w = table["y"].to_numpy(), table["w"].to_numpy()
    return {
        "accuracy": accuracy_score(y, model.predict(table), sample_weight=w),
        "log_loss": log_loss(y, model.predict_proba(table), sample_weight=w),
        "auc": roc_auc_score(y, model.decision_function(table), sample_weight=w),
    }


@pytest.mark.parametrize("kind", [LDAClassifier, KNNClassifier])
def test_weighted_gains_by_slice_for_models_of_other_columns(kind, tmp_path):
    model, other = fitted(LDAClassifier, ["a", "site"]), fitted(kind, ["b"])
    table = rows(1500, 1)
    with dask.config.set({"streamclf.shard-bytes": 1}):
        path = written(table, tmp_path / "rows.parquet")
        result = model.evaluate(path, "y", "w", against=other, by="site")
    assert result.passes == 1
    north = table.filter(table["site"].to_numpy() == "north")
    for found, part in ((result.against, table), (result.slices["north"]["against"], north)):
        own, theirs = by_scikit_learn(model, part), by_scikit_learn(other, part)
        for key, sign in (("accuracy", 1), ("log_loss", -1), ("auc", 1)):
            assert found[key] == pytest.approx(theirs[key])
            assert found[f"{key}_gain"] == pytest.approx(sign * (own[key] - theirs[key]))
            assert 0 < found[f"{key}_gain_low"] < found[f"{key}_gain"] < found[f"{key}_gain_high"]


def test_small_summaries_give_the_same_gain_and_nearly_its_interval(monkeypatch):
    model, other = fitted(LDAClassifier, ["a"]), fitted(LDAClassifier, ["b"])
    whole = model.evaluate(table := rows(4000, 1), against=other).against
    monkeypatch.setattr(sums, "BINS", 64)
    monkeypatch.setattr(sums, "SAMPLE_ROWS", 500)
    result = model.evaluate(table, against=other)
    assert result.passes > 2
    assert result.against["auc"] == pytest.approx(whole["auc"], abs=1e-4)
    assert result.against["auc_gain_low"] == pytest.approx(whole["auc_gain_low"], abs=2e-3)


def test_a_model_does_not_lose_to_itself():
    model = fitted(LDAClassifier, ["a"])
    against = model.evaluate(rows(300, 1), against=model).against
    assert [against[f"auc_gain{end}"] for end in ("", "_low", "_high")] == [0, 0, 0]
    assert against["accuracy_gain_low"] < 0 == against["log_loss_gain"]


def test_models_with_other_classes_or_no_probabilities():
    three, table = fitted(LDAClassifier, "ab", ("no", "yes", "maybe")), rows(300, 1)
    two = fitted(LeastSquaresClassifier, "ab")
    table = pa.concat_tables([table, rows(300, 2, ("no", "yes", "maybe"))])
    gain = three.score(table) - two.score(table)
    for model, other, expected in ((three, two, gain), (two, three, -gain)):
        with pytest.warns(StreamclfWarning, match="different classes"):
            against = model.evaluate(table, against=other).against
        assert against["accuracy_gain"] == pytest.approx(expected)
        assert not {"auc_gain", "log_loss_gain"} & against.keys()
    with pytest.raises(UsageError, match="same two classes"):
        two.evaluate(table, against=three, require="against.auc_gain_high >= 0")
    with pytest.raises(DataError, match="share no class"):
        two.evaluate(table, against=fitted(LDAClassifier, "a", ("cat", "dog")))
    with pytest.raises(DataError, match=r"model of `against`.*'b'"):
        fitted(LDAClassifier, "a").evaluate(table.drop_columns("b"), against=two)


def test_classes_are_matched_by_value_in_any_order():
    model, other = fitted(LDAClassifier, "a", (2, 10)), fitted(LDAClassifier, "a", ("2", "10"))
    against = model.evaluate(rows(300, 1, (2, 10)), against=other).against
    assert [against[f"{key}_gain"] for key in ("auc", "log_loss", "accuracy")] == pytest.approx(
        [0, 0, 0], abs=1e-9
    )


def test_a_slice_of_one_class_has_no_auc_and_fails_its_gate():
    model = fitted(LDAClassifier, "a")
    with pytest.raises(GateError, match="null in slice 'no'"):
        model.evaluate(rows(99, 1), against=model, by="y", require="against.auc_gain_high >= 0")


def test_reports_name_both_models_the_data_and_the_filter(cli, tmp_path):
    written(rows(500, 0), tmp_path / "old.parquet")
    written(rows(500, 1), tmp_path / "new.parquet")
    for data, column in (("old", "b"), ("new", "a")):
        options = ("--label", "y", "--model", "lda", "--features", column)
        cli("fit", f"{data}.parquet", *options, "-o", f"{data}-model")
    command = ("evaluate", "old-model", "new.parquet", "--against", "new-model", "--where", "w > 0")
    outputs = ("--by", "site", "--html", "page.html", "--report", "report.json")
    ran = cli(*command, *outputs, "--require", "against.auc_gain_high >= 0", code=4)
    for text in (ran.out, (tmp_path / "page.html").read_text().replace("&gt;", ">")):
        for part in ("old-model", "new-model", "new.parquet", "w > 0", "Gains by site", "worse"):
            assert part in text
    assert json.loads((tmp_path / "report.json").read_text())["against"]["training_rows"] == 500
    assert "neither model was fitted on" in ran.err


def auc(margins, y, w):
    y, w = y[order := margins.argsort()], w[order]
    return (w * y) @ np.cumsum(w * (1 - y)) / (w @ y) / (w @ (1 - y))


@pytest.mark.parametrize(
    ("count", "rate", "noises", "weighted"),
    [(400, 0.4, (0.3, 0.6), False), (800, 0.3, (0, 0.5), True), (1500, 0.01, (0, 0.7), False)],
    ids=["even", "weighted", "15 positives"],
)
def test_the_intervals_cover_the_true_gains(count, rate, noises, weighted):
    random, draws = np.random.default_rng(0), 400
    y = 1 * (random.random(400_000) < rate)
    x = random.normal(size=(len(y), 1)) + 2 * y[:, None]
    margins = 2 * (x + noises * random.normal(size=(len(y), 2))) - 2 + logit(rate)
    signed = margins * (2 * y[:, None] - 1)
    gain, had_it_been_otherwise = (np.diff(np.logaddexp(0, s))[:, 0] for s in (-signed, signed))
    accuracy = -np.diff(1.0 * (signed > 0))[:, 0]
    differences = np.column_stack([accuracy, gain, (gain**2 + had_it_been_otherwise**2) / 2])

    def auc_gain(at, w):
        return auc(margins[at, 0], y[at], w) - auc(margins[at, 1], y[at], w)

    truths = [accuracy.mean(), gain.mean(), auc_gain(slice(None), np.ones(len(y)))]
    found = []
    for at in random.integers(len(y), size=(draws, count)):
        w = random.exponential(size=count) if weighted else np.ones(count)
        paired = PairedSums.of(differences[at], w, ScoredRows(margins[at], y[at], w, at), 200)
        each = paired.accuracy_gain(), paired.log_loss_gain(), paired.auc_gain(auc_gain(at, w))
        found.append([list(figures.values()) for figures in each])
    gains, lows, highs = np.transpose(found, (2, 0, 1))
    covered = ((lows <= truths) & (truths <= highs)).mean(axis=0)
    assert (covered >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / draws)).all()
    assert ((highs - lows).mean(axis=0) < 1.5 * 2 * 1.96 * gains.std(axis=0)).all()
