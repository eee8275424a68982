"""What a release stored opens in every later one. Never regenerate these files."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from streamclf import LDAClassifier, UsageError, load
from streamclf.features.encoder import STEPS
from streamclf.models.table import MODELS
from streamclf.outputs.manifest import FORMAT_VERSION
from tests.stored.make import answers, in_store

HERE = Path(__file__).parent
RULES = {
    **dict.fromkeys(("calibrated", "two-calibrated"), "most-probable"),
    "neyman-pearson": "neyman-pearson",
    **{
        rule: rule
        for rule in ("min-precision", "max-alerts", "threshold", "priors", "error-weights")
    },
    "lda": "costs",
    "naive-bayes": "minimax",
}
SET_ON_DATA = {"calibrated", "two-calibrated", "naive-bayes", "max-alerts", "min-precision", "sets"}
REFUSALS = {
    "logistic": (3, "needs all its files"),  # these were fitted on data in memory
    "by-passes": (3, "needs all its files"),
    **dict.fromkeys(("boosting", "blend", "tree", "network"), (3, "needs all its files")),
}


def name_of(path):
    return str(path.relative_to(HERE))


pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
each_model = pytest.mark.parametrize("model", sorted(HERE.glob("format-*/models/*")), ids=name_of)


@each_model
def test_predicts_as_it_did(model):
    expected = json.loads((model.parents[1] / "expected.json").read_text())[model.name]
    rows, estimator = pq.read_table(model.parents[1] / "rows.parquet"), load(model)
    found = answers(estimator, rows)
    assert found.pop("prediction") == expected.pop("prediction")
    assert found.keys() == expected.keys()
    for name, values in found.items():
        assert_allclose(values, expected[name], rtol=1e-5, atol=1e-6)
    if (
        hasattr(estimator, "partial_fit")
        and model.name not in REFUSALS
        and model.name not in SET_ON_DATA
    ):
        assert estimator.partial_fit(rows, None).result_.rows == 420


@each_model
def test_shows_what_its_fit_reported(cli, model):
    description = json.loads((model / "manifest.json").read_text())["description"]
    shown = cli("show", model, "--json").json
    reported = {key: value for key, value in description["result"].items() if key in shown}
    del reported["seconds"], reported["warnings"]
    assert {key: shown[key] for key in reported} == reported
    assert {"rows", "classes", "class_counts", "features"} <= reported.keys()
    assert shown["decision"]["rule"] == RULES.get(model.name, "largest-score")
    assert shown["model"] in cli("show", model).out


@each_model
def test_takes_a_new_rule_and_keeps_its_scores(cli, model):
    rows = model.parents[1] / "rows.parquet"
    decided = cli("decide", model, rows, "--calibrate", "--priors", "uniform", "-o", "m", "--json")
    assert (decided.json["rule"], decided.json["rows"]) == ("priors", 20)
    scores = json.loads((model.parents[1] / "expected.json").read_text())[model.name]["scores"]
    assert_allclose(load("m").decision_function(pq.read_table(rows)), scores, 1e-5, 1e-6)


@each_model
def test_updates_or_says_why_not(cli, model):
    kind = load(model).result_.model
    code, why = REFUSALS.get(kind) or REFUSALS.get(model.name, (0, ""))
    rows = model.parents[1] / "rows.parquet"
    ran = cli("update", model, rows, "--drop-rule", "-o", "m", "--json", code=code)
    assert why in ran.err
    assert code or ran.json["rows"] == load("m").result_.rows == 420


@pytest.mark.parametrize("output", sorted(HERE.glob("format-*/predictions*")), ids=name_of)
def test_outputs_still_read(cli, output):
    expected = json.loads((output.parent / "expected.json").read_text())["logistic"]["prediction"]
    counts = cli("inspect", output, "--label", "prediction", "--json").json["class_counts"]
    assert counts == {name: expected.count(name) for name in expected}


@pytest.mark.parametrize("model", sorted(HERE.glob("format-*/models/days")), ids=name_of)
def test_knows_its_files_and_can_forget_one(model):
    days, rows = in_store(model.parents[1] / "days"), model.parents[1] / "rows.parquet"
    assert load(model).update(days).result_.rows == 400
    last = f"{days}/day=1"
    fresh = LDAClassifier(features="a,gappy,town").fit(last, "y")
    synced = load(model).update(last, sync=True)
    table = pq.read_table(rows)
    assert_allclose(synced.predict_proba(table), fresh.predict_proba(table), atol=1e-9)


def test_the_present_format_has_each_model_and_each_kind_of_feature():
    stored = [load(path)._model for path in HERE.glob(f"format-{FORMAT_VERSION}/models/*")]
    assert {model.settings.model for model in stored} == set(MODELS)
    assert {step.kind for model in stored for step in model.encoder.steps} == set(STEPS)


@pytest.mark.parametrize("name", sorted(SET_ON_DATA))
def test_partial_fit_keeps_a_rule_that_was_set_on_data(name):
    rows = pq.read_table(HERE / "format-2" / "rows.parquet")
    with pytest.raises(UsageError, match="drop_rule"):
        load(HERE / "format-2" / "models" / name).partial_fit(rows, None)
