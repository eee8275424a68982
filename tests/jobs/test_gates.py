import pickle

import pyarrow as pa
import pytest

from streamclf import GateError, LeastSquaresClassifier, StreamclfWarning, UsageError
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
        ("expected_cost < 1", "needs `costs`"),
        ("slices.north.auc > 0", "needs `by`"),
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


@pytest.mark.parametrize("order", [("late", "known", "void"), ("known", "void", "late")])
def test_a_slice_with_no_labels_fails_and_one_of_no_weight_is_gone(clf, cli, order):
    changes = {"known": {}, "late": {"y": pa.nulls(300, pa.string())}, "void": {"w": [0.0] * 300}}
    parts = [rows(300, 1, CLASSES, day=[day] * 300, **changes[day]) for day in order]
    clf.save("m")
    apart = [written(part, f"{number}.parquet") for number, part in enumerate(parts)]
    options = ["--by", "day", "--weight", "w", "--require", "error < 1", "--json"]
    for data in (apart, [written(pa.concat_tables(parts), "all.parquet")]):
        found = cli("evaluate", "m", *data, *options, code=4).json
        assert {day: s["rows"] for day, s in found["slices"].items()} == {"known": 300, "late": 0}
        assert found["gates"][0]["failures"] == [{"slice": "late", "value": None}]
        assert any("where 'day' is 'late'" in message for message in found["warnings"])
    cli("evaluate", "m", *apart, "--by", "day", "--html", "p.html")


def test_a_column_of_nulls_has_no_mean_shift_to_pass(clf):
    table = rows(300, 1, CLASSES, a=pa.nulls(300, pa.float64()))
    with pytest.warns(StreamclfWarning), pytest.raises(GateError, match="null overall"):
        clf.evaluate(table, require="drift.columns.a.mean_shift < 1")


def test_true_and_false_are_named_in_any_letter_case():
    table = rows(300, 1, (False, True))
    flags = LeastSquaresClassifier(exclude=["w"]).fit(table, "y")
    with pytest.raises(GateError) as raised:
        flags.evaluate(table, require="recall.True > 1")
    result = raised.value.result
    assert result.gates[0]["failures"] == [{"slice": None, "value": result.recall["true"]}]
