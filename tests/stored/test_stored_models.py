"""What a release stored opens in every later one. Never regenerate these files."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from streamclf import load
from streamclf.models.table import MODELS
from streamclf.storage.model_folder import FORMAT_VERSION
from tests.stored.make import answers

HERE = Path(__file__).parent


def name_of(path):
    return str(path.relative_to(HERE))


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
@pytest.mark.parametrize("model", sorted(HERE.glob("format-*/models/*")), ids=name_of)
def test_predicts_as_it_did(model):
    expected = json.loads((model.parents[1] / "expected.json").read_text())[model.name]
    rows, estimator = pq.read_table(model.parents[1] / "rows.parquet"), load(model)
    found = answers(estimator, rows)
    assert found.pop("prediction") == expected.pop("prediction")
    assert found.keys() == expected.keys()
    for name, values in found.items():
        assert_allclose(values, expected[name], rtol=1e-5, atol=1e-6)
    if hasattr(estimator, "partial_fit"):
        assert estimator.partial_fit(rows, None).result_.rows == 420


@pytest.mark.parametrize("output", sorted(HERE.glob("format-*/predictions*")), ids=name_of)
def test_outputs_still_read(cli, output):
    expected = json.loads((output.parent / "expected.json").read_text())["logistic"]["prediction"]
    counts = cli("inspect", output, "--label", "prediction", "--json").json["class_counts"]
    assert counts == {name: expected.count(name) for name in expected}


def test_the_present_format_has_a_model_of_each_kind():
    stored = (HERE / f"format-{FORMAT_VERSION}" / "models").iterdir()
    assert {load(model)._model.settings.model for model in stored} == set(MODELS)
