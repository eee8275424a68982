"""`evaluate SCORES LABELS`: stored predictions get the figures that their model would."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from streamclf import DataError, LDAClassifier, StreamclfWarning, evaluate, read
from tests.jobs.judged import rows, written

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
SAME = ["rows", "accuracy_low", "log_loss", "brier", "calibration_error"]


@pytest.mark.parametrize("classes", [("no", "yes"), (False, True), (2, 10, 33)])
def test_the_figures_are_those_of_the_model(classes, tmp_path):
    model = LDAClassifier().fit(rows(400, 0, classes).drop_columns("w"), "y")
    table = rows(900, 1, classes, id=np.arange(900))
    model.predict_to(table, tmp_path / "scores", keep="id", proba=True, partition_by="site")
    labels = table.select(["id", "y", "w"]).take(np.arange(899, 99, -1))
    found = evaluate(read(tmp_path / "scores", labels=labels, on="id"), "y", "w", by="site")
    expected = model.evaluate(table[100:], "y", "w", by="site")
    for one, other in ((found, expected), (found.slices["west"], expected.slices["west"])):
        for key in [*SAME, *(["auc", "miss"] if len(classes) == 2 else [])]:
            assert one[key] == pytest.approx(other[key])
    assert (found.classes, found.dropped) == (list(classes), {"null_label": 100})


def test_whatever_figures_the_columns_allow():
    y, p = np.array([1, 0, 0, 1, 0]), np.array([0.4, 0.1, 0.3, 0.2, 0.25])
    frame = {"prediction": [False, False, False, None, False], "y": y}
    with pytest.warns(StreamclfWarning, match="no AUC or log loss.*--proba"):
        bare = evaluate(pa.table(frame), "y")
    assert (bare.accuracy, bare.abstained, bare.miss, bare.auc) == (0.6, 1, 1, None)
    one = evaluate(pa.table(frame | {"proba_true": p}), "y")
    assert [one.auc, one.log_loss] == pytest.approx([roc_auc_score(y, p), log_loss(y, p)])
    scored = evaluate(pa.table(frame | {"score_false": -p, "score_true": p}), "y")
    assert (scored.auc, "log_loss" in scored) == (one.auc, False)
    for wrong, message in ((100 * p, "from 0 to 1"), ([None, *p[1:]], "'proba_true' is null")):
        with pytest.raises(DataError, match=message):
            evaluate(pa.table(frame | {"proba_true": wrong}), "y")


def test_a_class_that_is_never_predicted_is_found_in_the_labels():
    table = pa.table({"prediction": ["ok"] * 4, "y": ["ok", "bad", "ok", "ok"]})
    found = evaluate(table.append_column("score_card", [[1, 2, 3, 4]]), "y")
    assert (found.classes, found.positive, found.miss) == (["bad", "ok"], "bad", 1)


def test_the_command_on_a_delta_table(cli, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    p = np.linspace(0.05, 0.95, 10)
    scores = {"id": range(10), "day": [1, 2] * 5, "prediction": p > 0.5, "proba_true": p}
    deltalake.write_deltalake(tmp_path / "scores.delta", pa.table(scores))
    pq.write_table(pa.table({"id": [4, 8, 9, 77], "bad": [True] * 4}), tmp_path / "late.parquet")
    command = ("evaluate", "scores.delta", "late.parquet", "--label", "coalesce(bad, false)")
    outputs = ("--by", "day", "--html", "page.html", "--report", "report.json")
    ran = cli(*command, "--on", "id", *outputs, "--require", "auc > 0.9", code=4)
    found = json.loads((tmp_path / "report.json").read_text())
    assert found["auc"] == pytest.approx(roc_auc_score(np.isin(range(10), [4, 8, 9]), p))
    assert (found["matched_rows"], found["unmatched_labels"]) == (3, 1)
    for text in (ran.out, (tmp_path / "page.html").read_text()):
        assert "scores.delta" in text
        assert "late.parquet" in text
    assert "--keep txn" in cli(*command, "--on", "txn", code=3).err
    assert "--on KEY" in cli(*command, code=3).err
    assert "needs a model" in cli(*command, "--on", "id", "--importance", code=2).err
    assert "--label" in cli("evaluate", "scores.delta", code=2).err
    written(rows(9, 0), tmp_path / "rows.parquet")
    assert "'prediction'" in cli("evaluate", "rows.parquet", "--label", "y", code=3).err
