"""`--model auto`: the uses of columns, the choice of a model, and the honesty of its figures."""

import gc
import shlex
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from benchmarks.payments import write_payments
from streamclf import AutoClassifier, BlendClassifier, DataError, LimitError, UsageError, load
from streamclf.features.uses import use_of_number, use_of_text
from streamclf.learning.auto import contest, sample, trials
from streamclf.learning.auto.judging import HeldOut
from streamclf.learning.auto.weighing import best_weights
from streamclf.models.blend import model as blend
from streamclf.models.boosting import growing
from tests.tables import write

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
ROWS = 1500
TIMES = pd.date_range("2026-01-01", periods=ROWS, freq="37min")
AUTO = "--label", "y", "--model", "auto", "--json"


def curved(rows, seed=0):
    """The label depends on a product, a heavy-tailed amount and an id."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows)).round(2)
    shop, amount = rng.integers(0, 60, rows), rng.lognormal(3, 2, rows).round(2)
    odds = 2.5 * a * b + np.sin(shop * 7.0) + 0.4 * np.log(amount + 1) - 1.3
    columns = {"a": a, "b": b, "shop_id": shop, "amount": amount}
    return pd.DataFrame(columns | {"y": rng.random(rows) < expit(odds)})


def gaussian(rows, shares=(0.5, 0.5), seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), rows, p=shares)
    return pd.DataFrame({"x": 2.0 * y + rng.normal(size=rows), "z": rng.normal(size=rows), "y": y})


@pytest.fixture(scope="module")
def blended():
    return BlendClassifier(folds=3).fit(curved(1200), "y")


@pytest.mark.parametrize(
    ("texts", "use", "is_used"),
    [
        (TIMES.strftime("%Y-%m-%dT%H:%M:%SZ"), "time", True),
        (TIMES.strftime("%d/%m/%Y %H:%M"), "time", True),
        (TIMES[:200].strftime("%d/%m/%Y"), "time", False),  # the day may be the month
        ([f"a note of kind {n % 900}" for n in range(ROWS)], "text", True),
        ([f"这是第{n % 900}条很长的留言内容" for n in range(ROWS)], "text", True),
        ([f"Town of {n % 40}" for n in range(ROWS)], "category", True),
        ([f"u{n % 1200}" for n in range(3000)], "id", True),
        ([f"{n * 7919:08x}" for n in range(ROWS)], "id", False),
    ],
)
def test_the_use_of_a_text_column(texts, use, is_used):
    found = use_of_text(pa.array(list(texts)), len(texts), is_named=False)
    assert (found.use, found.reason is None) == (use, is_used)


def test_whole_numbers_are_codes_only_where_neighbouring_values_are_unrelated():
    random = np.random.default_rng(1)
    values = random.integers(0, 200, 6000)
    effects = {"category": random.normal(size=200), "number": np.sin(np.arange(200) / 8)}
    for use, effect in effects.items():
        y = (random.random(6000) < expit(2 * effect[values])).astype(int)
        assert use_of_number("shop", pa.array(values), 6000, y, is_named=False).use == use


def test_ids_that_seldom_repeat_in_a_sample_are_hashed_and_not_dropped():
    random = np.random.default_rng(1)
    users = pa.array(random.integers(0, 1_000_000, 20_000).astype(str))
    found = use_of_text(users, 100_000_000, is_named=False)
    assert found.hashed
    assert found.distinct == pytest.approx(1_000_000, rel=0.25)


def test_inspect_shows_the_uses_that_its_command_fits(cli, tmp_path):
    write_payments(tmp_path / "pay ments", rows_a_day=1500, days=3)
    given = "pay ments", "--label", "fraud", "--exclude", "p_true"
    found = cli("inspect", *given, "--json").json
    uses = {"merchant_id": "id", "tags": "id", "memo": "text", "ts": "time"}
    assert uses.items() <= found["column_uses"].items()
    _, *words = shlex.split(found["suggested_command"])
    fitted = cli(*words, "--model", "blend", "--json").json
    assert fitted["column_uses"] == found["column_uses"]
    assert fitted["left_out"].keys() == {"txn_id", "user_id", "day"}  # few users come twice
    assert fitted["held_out"]["how"] == "the latest rows, from day=2026-03-03 on"
    assert not [warning for warning in fitted["warnings"] if "Column" in warning]


def test_times_as_text_and_as_timestamps_score_alike():
    frame = pd.DataFrame({"at": TIMES.strftime("%d/%m/%Y %H:%M"), "y": TIMES.hour < 7})
    model = AutoClassifier(folds=2).fit(frame, "y")
    assert model.score(frame) == 1
    stamped = frame.assign(at=TIMES.tz_localize("UTC"))
    assert_allclose(model.predict_proba(stamped), model.predict_proba(frame))


def test_a_one_pass_model_wins_where_it_is_right_and_no_class_is_masked(cli, tmp_path):
    write(gaussian(900, [1 / 3] * 3), tmp_path / "a.parquet")
    fitted = cli("fit", "a.parquet", *AUTO, "--folds", 3, "-o", "m").json
    assert fitted["model"] == "lda"
    losses = [each["log_loss"] for each in fitted["candidates"]]
    assert losses == sorted(losses)
    assert cli("show", "m", "--json").json["held_out"] == fitted["held_out"]
    assert cli("show", "m").out.startswith("Chose linear discriminant analysis")


def test_a_blend_beats_logistic_regression_and_foretells_its_loss(blended):
    train, fresh = curved(1200), curved(5000, seed=1)
    linear = LogisticRegression().fit(train[["a", "b"]], train.y)
    loss = log_loss(fresh.y, blended.predict_proba(fresh))
    assert loss < 0.85 * log_loss(fresh.y, linear.predict_proba(fresh[["a", "b"]]))
    assert blended.result_.held_out["log_loss"] == pytest.approx(loss, abs=0.05)


def test_a_blend_has_reasons_that_sum_to_its_margin_and_is_stored_whole(blended, tmp_path):
    fresh = curved(200, seed=2)
    blended.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    loaded.predict_to(fresh, tmp_path / "out", reasons=4)
    out = pd.read_parquet(tmp_path / "out")
    totals = [sum(reason["contribution"] for reason in row) for row in out.reasons]
    assert_allclose(totals + out.reasons_base, blended.decision_function(fresh), atol=1e-5)
    narrow = fresh.astype({"a": "float32", "b": "float32", "amount": "float32"})
    assert_allclose(loaded.predict_proba(narrow), blended.predict_proba(fresh))
    assert_allclose(
        loaded.predict_proba_one(fresh.iloc[0].to_dict()), loaded.predict_proba(fresh)[0]
    )


def test_the_choice_does_not_depend_on_the_workers(cli, tmp_path, cluster):
    for part in range(3):
        write(curved(300, part), tmp_path / "d" / f"{part}.parquet")
    fit = "fit", "d", *AUTO, "--folds", 2
    here = cli(*fit, "--workers", 1, "-o", "here").json
    there = cli(*fit, "--scheduler", cluster, "-o", "there").json
    assert (here["model"], here["candidates"]) == (there["model"], there["candidates"])


def test_the_same_rows_give_the_same_model_however_they_are_stored(cli, tmp_path):
    rows = curved(500).assign(order_id=range(500))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    rows[["order_id", "y"]][::-1].to_parquet(tmp_path / "labels.parquet", index=False)
    for name, part in (("a", rows[:150]), ("b", rows[150:])):
        part.drop(columns="y").to_parquet(tmp_path / f"{name}.parquet", index=False)
    joined = "b.parquet", "a.parquet", "--labels", "labels.parquet", "--on", "order_id"
    expected = BlendClassifier(folds=2).fit(rows, "y").predict_proba(rows)
    for data in (["rows.csv"], joined):
        cli(
            "fit", *data, "--label", "y", "--model", "blend", "--folds", 2, "-o", "m", "--overwrite"
        )
        assert_allclose(load("m").predict_proba(rows), expected, atol=1e-6)


def test_a_bounded_sample_keeps_a_rare_class_and_its_figures_stand_for_all_rows(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 1500)
    shares = 0.99, 0.01
    model = AutoClassifier(folds=2).fit(gaussian(30_000, shares), "y")
    held, fresh = model.result_.held_out, gaussian(30_000, shares, seed=1)
    assert model.result_.rows == 30_000
    assert held["rows"] < 1600
    assert held["baseline_accuracy"] == pytest.approx(0.99, abs=0.002)
    probabilities = model.predict_proba(fresh)[:, 1]
    assert held["auc"] == pytest.approx(roc_auc_score(fresh.y, probabilities), abs=0.03)
    assert held["log_loss"] == pytest.approx(log_loss(fresh.y, probabilities), rel=0.2)


def test_a_class_that_lies_in_one_unread_shard_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_READ_BYTES", 1)
    monkeypatch.setattr(sample, "_LEAST_SHARDS", 1)
    monkeypatch.setattr(sample, "_SHARD_ROWS", 100)
    for part in range(10):
        write(gaussian(100, seed=part).assign(y=(part == 4) * 1), tmp_path / f"{part}.parquet")
    assert AutoClassifier(folds=2).fit(tmp_path, "y").result_.held_out["auc"] is not None


def test_groups_are_held_out_whole_so_that_remembering_them_gains_nothing():
    random = np.random.default_rng(1)
    user = np.arange(1000) % 100
    frame = pd.DataFrame(
        {"user": user, "device": user.astype(str), "y": random.random(100)[user] < 0.5}
    )
    result = AutoClassifier(group="user", folds=3).fit(frame, "y").result_
    assert result.held_out["accuracy"] < 0.65
    assert result.warnings[0].startswith("Column 'device' all but gives the label away")
    assert "not clearly better than the baseline" in result.warnings[1]


def test_groups_stay_apart_in_the_latest_rows_too_and_are_no_feature(tmp_path):
    random = np.random.default_rng(1)
    labels = random.random(150) < 0.5
    for day in range(1, 6):
        user = random.integers(0, 150, 300)
        frame = pd.DataFrame({"user": user, "device": user.astype(str), "y": labels[user]})
        write(frame, tmp_path / f"day=2026-03-0{day}" / "rows.parquet")
    model = AutoClassifier(group="user").fit(tmp_path, "y")
    assert model.result_.held_out["how"].startswith("the latest rows")
    assert model.result_.held_out["auc"] < 0.7
    assert all(name.startswith("device") for name in model.get_feature_names_out())


def test_holdout_judges_on_its_rows_and_the_model_learns_from_all():
    frame = gaussian(600).assign(n=np.arange(600) % 3)
    frame.loc[frame.n == 2, "x"] *= -1
    result = AutoClassifier(holdout="n == 2", features="x").fit(frame, "y").result_
    assert (result.rows, result.held_out["rows"]) == (600, 200)
    assert result.held_out["auc"] <= 0.5
    with pytest.raises(DataError, match="selects no row"):
        AutoClassifier(holdout="n == 3").fit(frame, "y")
    with pytest.raises(UsageError, match="Give one"):
        AutoClassifier(holdout="n == 2", folds=2).fit(frame, "y")


@pytest.mark.parametrize(
    ("options", "models"),
    [
        (("--embedding", "boolean"), {"least-squares"}),
        (("--keep-summaries",), {"least-squares", "lda"}),
        (("--l2", 0.01), {"least-squares", "logistic"}),
        (("--k", 9), {"knn"}),
    ],
)
def test_an_option_narrows_the_choice_and_the_model_still_has_probabilities(
    cli, tmp_path, options, models
):
    for name, seed in (("a", 0), ("b", 1)):
        write(gaussian(300, seed=seed), tmp_path / name / "rows.parquet")
    fitted = cli("fit", "a", *AUTO, *options, "-o", "m").json
    assert {each["model"] for each in fitted["candidates"]} == models
    assert not [warning for warning in fitted["warnings"] if "not clearly better" in warning]
    updated = cli("update", "m", "b", "-o", "m", "--json").json
    assert updated["rows"] == 600
    assert updated["held_out"]["how"] == "5 folds, before the model was updated"
    fresh = gaussian(2000, seed=2)
    squared_errors = (load("m").predict_proba(fresh)[:, 1] - fresh.y) ** 2
    assert squared_errors.mean() < 0.14  # the best possible is 0.112, and a constant's 0.25


def test_options_that_no_one_model_takes_are_refused(cli, tmp_path):
    write(gaussian(50), tmp_path / "a.parquet")
    refused = cli("fit", "a.parquet", *AUTO, "--k", 3, "--trees", 5, "-o", "m", code=2)
    assert "No one model takes all of" in refused.err


def test_a_candidate_that_fails_is_named_with_its_cause(cli, tmp_path):
    write(gaussian(300), tmp_path / "a.parquet")
    tight = "--memory-limit", "330MB", "--workers", 1
    fitted = cli("fit", "a.parquet", *AUTO, *tight, "--folds", 2, "-o", "m").json
    assert "LightGBM" in fitted["failed"]["boosting"]
    assert fitted["model"] in ("least-squares", "lda")


def test_hundreds_of_classes_go_to_a_one_pass_model():
    rng, y = np.random.default_rng(0), np.arange(2000) % 400
    x = 4 * rng.normal(size=(400, 6))[y] + 0.3 * rng.normal(size=(2000, 6))
    result = AutoClassifier(folds=2).fit(x, y).result_
    assert (result.model, set(result.failed)) == ("lda", {"logistic", "boosting"})
    assert result.held_out["accuracy"] > 0.95


def test_a_blend_refuses_hundreds_of_classes():
    with pytest.raises(LimitError, match="at most 300 classes, and there are 400"):
        BlendClassifier().fit(np.arange(2000.0)[:, None], np.arange(2000) % 400)


def test_scores_that_would_pass_the_memory_limit_are_refused():
    x, y = np.random.default_rng(0).normal(size=(6000, 2)), np.arange(6000) % 2000
    with pytest.raises(LimitError, match="Choosing a model for 2,000 classes needs about 144 MB"):
        AutoClassifier(memory_limit="400MB", workers=2).fit(x, y)


def test_a_trial_frees_its_rows_without_the_garbage_collector(monkeypatch):
    alive, counts, fit = weakref.WeakSet(), [], trials.fit_predictor

    def counting(passes, settings):
        alive.add(passes)
        counts.append(len(alive))
        return fit(passes, settings)

    monkeypatch.setattr(trials, "fit_predictor", counting)
    gc.disable()
    try:
        AutoClassifier(folds=2, workers=1).fit(gaussian(300), "y")
    finally:
        gc.enable()
    assert len(counts) > 5
    assert max(counts) == 1


def test_trees_find_the_few_telling_numbers_among_very_many(monkeypatch):
    monkeypatch.setattr(growing, "_SCREENED_NUMBERS", 4)
    x = np.random.default_rng(0).normal(size=(1600, 40))
    y = (np.abs(x[:, 7]) > 1) | (x[:, 30] > 1) | (x[:, 0] > 1.3)
    x[x[:, 0] > 1.3, 12] = np.nan
    x[:, 0] = 0
    assert AutoClassifier(folds=2).fit(x[:800], y[:800]).score(x[800:], y[800:]) > 0.98


def test_an_interrupted_fit_holds_no_second_contest(cli, tmp_path, monkeypatch):
    write(curved(400), tmp_path / "a.parquet")
    fit = "fit", "a.parquet", "--label", "y", "--model", "blend", "--folds", 2, "--json", "-o"
    cli(*fit, "whole")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(blend, "Blend", type("Blend", (blend.Blend,), {"__init__": interrupt}))
        cli(*fit, "cut", code=130)
    monkeypatch.setattr(contest, "overview_of", interrupt)
    assert "Growing" not in cli(*fit, "cut").err
    fresh = curved(100, seed=1)
    assert_allclose(load("cut").predict_proba(fresh), load("whole").predict_proba(fresh), atol=1e-3)


@pytest.mark.parametrize(
    "frame",
    [
        gaussian(20),
        gaussian(200).assign(y=np.r_[2, 2, np.arange(198) % 2]),
        gaussian(200).assign(y=np.r_[2, np.arange(199) % 2]),
        pd.DataFrame(
            {"t": [f"{w} thing number {n}" for n, w in enumerate(["good", "bad"] * 50)]}
        ).assign(y=[1, 0] * 50),
    ],
    ids=["20 rows", "a class of two", "a class of one", "only text"],
)
def test_awkward_data_gives_a_model_with_probabilities(frame):
    probabilities = AutoClassifier(folds=2).fit(frame, "y").predict_proba(frame)
    assert probabilities.shape == (len(frame), frame.y.nunique())
    assert_allclose(probabilities.sum(axis=1), 1)


def test_noise_is_called_no_better_than_the_baseline():
    random = np.random.default_rng(1)
    frame = gaussian(600).assign(y=random.random(600) < 0.3, user_id=random.integers(0, 150, 600))
    result = AutoClassifier(folds=3).fit(frame, "y").result_
    assert "not clearly better than the baseline" in result.warnings[0]


def test_class_weights_and_the_unit_of_weights_leave_the_figures_honest():
    frame = gaussian(400, (0.9, 0.1))
    found = [
        AutoClassifier(class_weight="balanced", folds=2).fit(frame, "y", np.full(400, w)).result_
        for w in (1, 1e-5)
    ]
    constant = log_loss(frame.y, np.full(400, frame.y.mean()))
    assert found[0].held_out["baseline_log_loss"] == pytest.approx(constant)
    losses = [{each["model"]: each["log_loss"] for each in own.candidates} for own in found]
    assert losses[0]["logistic"] == pytest.approx(losses[1]["logistic"], rel=0.01)


def test_two_rows_are_refused_with_a_remedy():
    with pytest.raises(DataError, match="choose one yourself"):
        AutoClassifier().fit(pd.DataFrame({"x": [0.5, 1.5], "y": [0, 1]}), "y")


def test_weights_and_figures_agree_with_scikit_learn():
    random = np.random.default_rng(1)
    x, w = random.normal(size=(2, 500)), random.random(500) + 0.1
    y = (random.random(500) < expit(x[0] - 2 * x[1])).astype(int)
    members = np.stack([np.zeros_like(x), x], axis=2)
    oracle = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-10).fit(x.T, y, w)
    assert_allclose(best_weights(members, 0, y, w), oracle.coef_[0], rtol=2e-3)
    p = oracle.predict_proba(x.T)
    even = HeldOut(y, np.ones(500), np.ones(2), np.arange(500))
    plain = even.figures(np.log(p), np.log([0.5, 0.5]), 1, 500)
    variance = plain["accuracy"] * (1 - plain["accuracy"]) * (1 / 500 + 1 / 500)
    width = plain["accuracy_high"] - plain["accuracy_low"]
    assert width == pytest.approx(2 * 1.96 * variance**0.5, rel=0.02)
    found = HeldOut(y, w, np.ones(2), np.arange(500)).figures(
        np.log(p), np.log([0.5, 0.5]), 1, 2000
    )
    assert found["log_loss"] == pytest.approx(log_loss(y, p, sample_weight=w))
    assert found["auc"] == pytest.approx(roc_auc_score(y, p[:, 1], sample_weight=w))
    precision = average_precision_score(y, p[:, 1], sample_weight=w)
    assert found["average_precision"] == pytest.approx(precision)
