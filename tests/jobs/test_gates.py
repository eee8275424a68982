import pickle

import pytest

from streamclf import GateError, LeastSquaresClassifier, UsageError
from tests.jobs.judged import rows, written

CLASSES = ("<=50K", "1.5 > x")


@pytest.fixture(scope="module")
def clf():
    return LeastSquaresClassifier(exclude=["w"]).fit(rows(1000, 0, CLASSES), "y")


@pytest.mark.parametrize(
    "gate",
    [
        "accuracy>0.7",
        " rows != 5 ",
        "class_errors.<=50K <= 0.4",
        "recall.1.5 > x > 6e-1",
        "confusion.0.1 >= 1",
        "drift.columns.a.mean_shift < 0.5",
        "dropped.null_label == 0",
        "unseen.site == 0",
        "slices.north.auc > 0.8",
    ],
)
def test_any_number_of_the_result_can_be_required(clf, gate):
    result = clf.evaluate(rows(900, 1, CLASSES), by="site", require=gate)
    assert result.gates == [{"require": gate.strip(), "passed": True, "failures": []}]


@pytest.mark.parametrize(
    ("gate", "slices"),
    [
        ("accuracy > 0.99", [None, *sorted(CLASSES)]),
        ("rows > 600", sorted(CLASSES)),
        ("auc >= 0", sorted(CLASSES)),  # null in each
        ("slices.absent.rows >= 0", [None]),
    ],
)
def test_a_gate_must_hold_in_every_slice_and_a_null_fails(clf, gate, slices):
    with pytest.raises(GateError, match="failed") as raised:
        clf.evaluate(rows(900, 1, CLASSES), by="y", require=["error < 1", gate])
    first, second = pickle.loads(pickle.dumps(raised.value)).result.gates  # noqa: S301
    assert first["passed"]
    assert [failure["slice"] for failure in second["failures"]] == slices


@pytest.mark.parametrize(
    ("gate", "hint"),
    [
        ("acuracy > 0.9", "Did you mean 'accuracy'"),
        ("log_loss < 1", "needs a model with probabilities"),
        ("expected_cost < 1", "needs --costs"),
        ("slices.north.auc > 0", "needs --by"),
        ("recall > 0.5", "recall.<=50K"),
        ("recall.other > 0.5", "not a number"),
        ("accuracy = 0.9", "as in"),
        ("accuracy > nan", "as in"),
        ("0.5 < accuracy", "as in"),
        ("", "as in"),
    ],
)
def test_a_bad_gate_is_refused_before_the_data_is_opened(clf, gate, hint):
    with pytest.raises(UsageError, match=hint):
        clf.evaluate("no/such/data.parquet", require=[gate])


def test_the_command_reports_in_full_and_then_exits_4(clf, cli, tmp_path):
    clf.save("m")
    data = written(rows(900, 1, CLASSES), "t.parquet")
    ran = cli(
        "evaluate", "m", data, "--require", "error < 0.01", "--json", "--html", "p.html", code=4
    )
    assert ran.json["gates"][0]["failures"] == [{"slice": None, "value": ran.json["error"]}]
    assert "FAILED" in (tmp_path / "p.html").read_text()
    cli("evaluate", "m", "absent.parquet", "--require", "eror < 0.01", code=2)
