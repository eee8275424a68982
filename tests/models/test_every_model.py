"""What holds for each line of the model table."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from streamclf import load
from streamclf.models.table import MODELS
from tests.tables import mixed_frame, write

pytestmark = [
    pytest.mark.parametrize("model", MODELS),
    pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning"),
]
TRAIN, NEW = mixed_frame(900), mixed_frame(400, seed=1)


@pytest.fixture
def fit(cli, tmp_path, model):
    for index in range(3):
        write(TRAIN[index::3], tmp_path / "train" / f"{index}.parquet")
    write(NEW, tmp_path / "new.parquet")
    return lambda *more: cli("fit", "train", "--label", "y", "--model", model, *more, "--json").json


def test_goes_through_every_command_on_a_cluster(cli, fit, cluster, model):
    there = ("--scheduler", cluster)
    assert fit("--weight", "w", "-o", "model", *there)["rows"] == 900
    assert cli("show", "model", "--json").json["model"] == model
    cli("predict", "model", "new.parquet", "--scores", "-o", "out", *there)
    out, estimator = pq.read_table("out").to_pandas(), load("model")
    assert list(out.prediction) == list(estimator.predict(NEW))
    assert_allclose(out.filter(like="score_"), estimator.decision_function(NEW), atol=1e-5)
    accuracy = cli("evaluate", "model", "new.parquet", "--json", *there).json["accuracy"]
    assert accuracy == pytest.approx((out.prediction == NEW.y).mean())
    assert accuracy > 0.55
    cli("decide", "model", "new.parquet", "--calibrate", "-o", "calibrated", *there)
    assert_allclose(load("calibrated").predict_proba(NEW).sum(axis=1), 1)
    updated = cli("update", "model", "new.parquet", "-o", "model", "--json", *there).json
    assert (updated["model"], updated["rows"]) == (model, 1300)


def test_a_class_weight_draws_predictions_to_its_class(fit):
    fit("-o", "plain")
    fit("--class-weight", "c01=6", "-o", "tilted")
    plain, tilted = (np.sum(load(name).predict(NEW) == "c01") for name in ("plain", "tilted"))
    assert tilted > plain
