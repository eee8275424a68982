import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binomtest, norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamclf import LDAClassifier, load
from streamclf.jobs.compare.judging import ComparisonTask
from streamclf.models.table import MODELS
from tests.jobs.judged import rows, written
from tests.tables import mixed_frame, write

AB = ("--label", "y", "--features", "a,b")


@pytest.fixture
def held_out(monkeypatch):
    """Collects the `id` of each row that is scored, which must be the --group."""
    ids, blocks = [], ComparisonTask._blocks

    def watched(task, shards, dropped):
        for shard in shards:
            for labelled in task.target.read(shard.batches(), dropped.copy()):
                ids.extend(labelled.batch.table["id"].to_pylist())
        return blocks(task, shards, dropped)

    monkeypatch.setattr(ComparisonTask, "_blocks", watched)
    return ids


def test_errors_equal_scikit_learns_on_the_same_split(cli, held_out):
    table = rows(3000, 0, ("p", "q", "r"), id=np.arange(3000) // 3)
    models = ("--models", "least-squares,lda,knn", "--group", "id", "--k", "9", "--json")
    result = cli("compare", written(table, "t.parquet"), *AB, *models).json
    X, y = np.column_stack([table["a"], table["b"]]), np.array(table["y"])
    test = np.isin(table["id"], held_out)
    assert result["held_out_rows"] == test.sum() == len(held_out) == 3000 - result["fit_rows"]
    assert 500 < test.sum() < 700

    def error(peer):
        return 1 - make_pipeline(StandardScaler(), peer).fit(X[~test], y[~test]).score(
            X[test], y[test]
        )

    expected = {
        "least-squares": error(RidgeClassifier()),
        "lda": error(LinearDiscriminantAnalysis()),
        "knn": error(KNeighborsClassifier(9)),
    }
    assert {e["model"]: e["error"] for e in result["ranking"]} == pytest.approx(expected)
    best, e = result["ranking"][0], error(KNeighborsClassifier(1))
    assert (best["model"], best["error"]) == (result["best"], pytest.approx(min(expected.values())))
    wrong = binomtest(round(best["error"] * test.sum()), test.sum())
    assert best["interval"] == pytest.approx(wrong.proportion_ci(1 - 0.05 / 3, "wilson"))
    assert result["nn_error"] == pytest.approx(e)
    low = 2 / 3 * (1 - np.sqrt(1 - 1.5 * e))
    assert result["bayes_risk_asymptotic"] == pytest.approx([low, best["error"]])


def test_the_bracket_holds_the_known_bayes_risk(cli):
    y = np.arange(30_000) % 2
    table = pa.table({"x": np.random.default_rng(0).normal(size=30_000) + y, "y": y})
    ran = cli(
        "compare", written(table, "t.parquet"), "--label", "y", "--models", "lda,knn", "--json"
    )
    low, high = ran.json["bayes_risk_asymptotic"]
    assert low < norm.cdf(-0.5) < high + 0.015
    assert ran.json["nn_error"] == pytest.approx(0.398, abs=0.02)


def test_the_low_end_is_null_when_a_model_beats_it(cli):
    random = np.random.default_rng(0)
    noise = {f"n{index}": random.normal(size=2000) for index in range(100)}
    data = written(rows(2000, 0, **noise), "t.parquet")
    result = cli("compare", data, "--label", "y", "--models", "knn,lda", "--json").json
    assert result["bayes_risk_asymptotic"] == [None, result["ranking"][0]["error"]]
    assert "lda beats the bound" in result["warnings"][0]


def test_closed_form_models_share_one_pass_of_moments(cli):
    models = ("--models", "qda,lda,least-squares", "--l2", "auto", "--json")
    data = written(rows(2000, 0), "t.parquet")
    together = cli("compare", data, *AB, *models).json
    assert together["passes"] == 3  # the survey, the moments and the held-out rows
    assert together["bayes_risk_asymptotic"] is None
    alone = cli("compare", data, *AB, "--models", "qda", "--json").json["ranking"][0]
    assert alone["error"] in [e["error"] for e in together["ranking"] if e["model"] == "qda"]


def test_every_model_can_take_part(cli):
    options = ("--models", ",".join(MODELS), "--epochs", "15", "--max-depth", "3", "--json")
    result = cli("compare", written(rows(1500, 0), "t.parquet"), *AB, *options).json
    assert {entry["model"] for entry in result["ranking"]} == set(MODELS)
    assert result["ranking"][-1]["error"] < 0.35


def test_on_a_cluster_knn_needs_a_work_dir_and_leaves_it_empty(cli, cluster, tmp_path):
    command = ("compare", written(rows(900, 0), "t.parquet"), *AB, "--models", "lda,knn", "--json")
    assert "--work-dir" in cli(*command, "--scheduler", cluster, code=2).err
    there = cli(*command, "--scheduler", cluster, "--work-dir", "work").json
    assert there["ranking"] == cli(*command).json["ranking"]
    assert not list((tmp_path / "work").iterdir())


def test_the_best_is_saved_refitted_on_all_rows_and_found_again(cli):
    table = rows(2000, 0)
    command = ("compare", written(table, "t.parquet"), *AB, "--models", "lda", "-o", "m", "--json")
    first, again = cli(*command).json, cli(*command).json
    direct = LDAClassifier(features=["a", "b"]).fit(table, "y")
    assert np.allclose(load("m").predict_proba(table), direct.predict_proba(table))
    assert (first["reused"], again["reused"], again["ranking"]) == (False, True, first["ranking"])
    assert "--overwrite" in cli(*command, "--folds", "3", code=2).err


def test_a_saved_knn_outlives_the_candidates_partitions(cli):
    table = rows(1000, 0, id=np.arange(1000))
    data = written(table, "t.parquet")
    cli("compare", data, "--label", "y", "--group", "id", "--models", "knn", "--k", "1", "-o", "m")
    assert load("m").score(table) == 1
    assert "id" not in load("m").get_feature_names_out()


def test_class_weights_weigh_the_held_out_error(cli):
    options = ("--models", "lda", "--class-weight", "no=0.000001", "--json")
    result = cli("compare", written(rows(1000, 0), "t.parquet"), *AB, *options).json
    assert result["ranking"][0]["error"] < 0.01
    assert result["ranking"][0]["balanced_error"] > 0.4


def test_a_model_that_cannot_be_fitted_is_named_and_the_rest_are_ranked(cli):
    data = written(rows(1000, 0, twin=rows(1000, 0)["a"]), "t.parquet")
    options = ("--label", "y", "--shrinkage", "0", "--json")
    result = cli("compare", data, *options, "--models", "qda,least-squares").json
    assert (result["best"], list(result["failed"])) == ("least-squares", ["qda"])
    cli("compare", data, *options, "--models", "qda", code=3)


def test_a_useless_winner_and_a_leak_are_warned_of(cli):
    data = written(rows(1000, 0, copy=rows(1000, 0)["y"]), "t.parquet")
    command = ("compare", data, "--label", "y", "--models", "least-squares", "--features")
    assert "no better than the baseline" in cli(*command, "w").err
    assert "'copy' all but gives the label away" in cli(*command, "copy").err


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        (("--models", "lda,lad"), "no model 'lad'"),
        (("--models", "lda,lda"), "each model once"),
        (("--models", "lda", "--k", "3"), "--k applies to none"),
        (("--models", "lda", "--folds", "1"), "--folds"),
    ],
)
def test_wrong_usage_is_refused_before_the_data_is_opened(cli, options, hint):
    assert hint in cli("compare", "absent.parquet", "--label", "y", *options, code=2).err


def test_the_order_of_the_models_does_not_matter(cli, tmp_path):
    frame = mixed_frame().assign(a=lambda rows: rows.a * 1e-6)
    write(frame, tmp_path / "tiny.parquet")

    def errors(models):
        ranking = cli("compare", "tiny.parquet", "--label", "y", "--models", models, "--json").json
        return {entry["model"]: entry["error"] for entry in ranking["ranking"]}

    assert errors("tree,least-squares") == errors("least-squares,tree")
