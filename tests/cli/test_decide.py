import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import binom

from streamclf import LeastSquaresClassifier, load, read

HELD_OUT = ("data.parquet", "--where", "day == 1")


@pytest.fixture
def fitted(cli):
    """A least-squares `model` of `kind`, fitted on day 0."""
    random = np.random.default_rng(0)
    y = random.random(4000) < 0.3
    kind = pa.array(np.where(y, "spam", "ham"), mask=np.arange(4000) == 1)
    columns = {"x": random.normal(size=4000) + y, "kind": kind, "day": np.arange(4000) % 2}
    table = pa.table(columns | {"w": 1.0 + 3 * y, "three": np.arange(4000) % 3})
    pq.write_table(table, "data.parquet", row_group_size=500)
    cli(
        "fit",
        "data.parquet",
        "--where",
        "day == 0",
        "--label",
        "kind",
        "--features",
        "x",
        "-o",
        "model",
    )
    return table


def test_false_alarms_on_the_flights(cli, flights):
    features = ("--features", "carrier,origin,dep_delay", "--label", "arr_delay > 15")
    cli("fit", flights, "--where", "month <= 2", *features, "-o", "model")
    held_out = (flights, "--where", "month == 9")
    result = cli("decide", "model", *held_out, "--max-false-alarm", 0.05, "-o", "np", "--json").json
    negatives = read(flights).where("month == 9 and arr_delay <= 15")
    margins = np.sort(load("model").decision_function(negatives).compute())
    rank = int(binom.isf(0.05, len(margins), 0.95)) + 1
    assert (result["rule"], result["negatives"], result["rank"]) == ("neyman-pearson", 23_435, rank)
    assert result["threshold"] == pytest.approx(margins[rank - 1], abs=1e-12)
    assert result["dropped"] == {"null_label": 564}
    measured = cli("evaluate", "np", *held_out, "--json").json
    assert (measured["false_alarm"], measured["miss"]) == pytest.approx(
        (result["false_alarm"], result["miss"])
    )
    shown = " ".join(cli("show", "np").out.split())
    assert "at least 0.95" in shown
    assert "at most 5% of rows of class 'false' are predicted 'true'" in shown
    assert "independent draws" in shown


def test_fitted_rows_are_refused_in_a_copy_too(cli, fitted):
    shutil.copy("data.parquet", "copy.parquet")
    failed = cli("decide", "model", "copy.parquet", "--max-false-alarm", 0.05, "-o", "np", code=3)
    assert "copy.parquet were in the fit (those that pass 'day == 0')" in failed.err
    warned = cli("decide", "model", "copy.parquet", "--calibrate", "-o", "calibrated")
    assert "2,000 of the 3,999 rows were in the fit" in warned.err
    pq.write_table(fitted.slice(100), "data.parquet")
    cli("decide", "model", *HELD_OUT, "--max-false-alarm", 0.05, "-o", "np")
    failed = cli("decide", "model", "data.parquet", "--max-false-alarm", 0.05, "-o", "all", code=3)
    assert "were in the fit" in failed.err


def test_calibration_gives_probabilities_and_may_replace_its_own_model(cli, fitted):
    assert "--calibrate" in cli("predict", "model", *HELD_OUT, "--proba", "-o", "out", code=2).err
    for weight, share in [((), 0.3), (("--weight", "w"), 1.2 / 1.9)]:
        cli("decide", "model", *HELD_OUT, "--calibrate", *weight, "-o", "model")
        cli("predict", "model", *HELD_OUT, "--proba", "--keep", "w", "-o", "out", "--overwrite")
        out = pq.read_table("out")
        mean = np.average(out["proba_spam"], weights=out["w"] if weight else None)
        assert mean == pytest.approx(share, abs=0.03)
    assert cli("show", "model", "--json").json["rows"] == 2000
    pq.write_table(fitted.slice(10), "more.parquet")
    update = ("update", "model", "more.parquet", "--sync", "--drop-rule", "-o", "model")
    assert "lost its calibration" in cli(*update).err


def test_a_job_is_known_by_the_contents_of_its_table(cli, fitted, tmp_path):
    cli("decide", "model", *HELD_OUT, "--calibrate", "-o", "model")
    command = ("decide", "model", "--costs", "costs.csv", "-o", "cheap", "--json")
    (tmp_path / "costs.csv").write_text(",ham,spam\nham,0,2.5\nspam,1,0")
    first = cli(*command).json
    assert first["costs"] == {"ham": {"ham": 0, "spam": 2.5}, "spam": {"ham": 1, "spam": 0}}
    (tmp_path / "costs.csv").write_text("Costs\n;SPAM;Ham\nspam;0;1\nham;2,5;0")
    assert cli(*command).json | {"seconds": 0} == first | {"reused": True, "seconds": 0}
    (tmp_path / "costs.csv").write_text(",ham,spam\nham,9,0\nspam,0,1")
    assert "--overwrite" in cli(*command, code=2).err
    warned = cli(*command[:-1], "--overwrite")
    assert "the right answer costs more" in warned.err
    assert "Cost of each prediction" in warned.out


def test_a_cluster_gives_the_same_rule(cli, fitted, cluster):
    for rule, key in [(["--minimax"], "offsets"), (["--max-false-alarm", 0.1], "threshold")]:
        command = ("decide", "model", *HELD_OUT, "--calibrate", *rule, "--overwrite", "--json")
        there = cli(*command, "-o", "there", "--scheduler", cluster).json
        assert there[key] == pytest.approx(cli(*command, "-o", "here").json[key])


def test_a_model_fitted_on_arrays_needs_a_label(cli, fitted):
    rows = fitted.slice(2, 500)
    LeastSquaresClassifier().fit(rows.select(["x"]), rows["kind"]).save("arrays")
    command = ("decide", "arrays", *HELD_OUT, "--minimax", "-o", "out", "--json")
    assert "--label" in cli(*command, code=2).err
    assert cli(*command, "--label", "kind").json["rows"] == 1999


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("", 2, "Give a rule"),
        ("DATA --max-false-alarm 0", 2, "strictly between 0 and 1"),
        ("DATA --max-false-alarm 5", 2, "not 5."),
        ("DATA --max-false-alarm nan", 2, "not nan"),
        ("DATA --max-false-alarm 0.1 --confidence 1", 2, "--confidence must lie"),
        ("DATA --max-false-alarm 0.001", 3, "needs at least 2,995 negatives"),
        ("DATA --max-false-alarm 0.1 --weight w", 2, "Leave --weight out"),
        ("DATA --max-false-alarm 0.1 --positive eggs", 2, "'eggs', which is not a class"),
        ("DATA --max-false-alarm 0.1 --minimax", 2, "different rules"),
        ("DATA --max-alerts 200", 2, "as 0.004 for 200 rows in 50,000"),
        ("DATA --max-alerts 0.001", 3, "needs at least 2,995 rows, and the data has 2,000"),
        ("data.parquet --max-alerts 0.1", 3, "were in the fit"),
        ("data.parquet --coverage 0.9", 3, "were in the fit"),
        ("data.parquet --min-precision 0.5", 3, "were in the fit"),
        ("DATA --min-precision 0.95", 3, "the most that these 1,999 rows can promise is 0.7"),
        ("DATA --min-precision 0.999", 3, "positives (rows of class 'spam')"),
        ("DATA --min-precision 0.5 --max-alerts 0.1", 2, "different rules"),
        ("DATA --coverage 0.9999", 3, "needs at least 9,999 rows, and the data has 1,999"),
        ("DATA --coverage 0.9995 --per-class", 3, "needs at least 1,999 rows of a class"),
        ("DATA --coverage 0.9 --confidence 0.9", 2, "--confidence applies only"),
        ("DATA --coverage 0.9 --weight w", 2, "Leave --weight out"),
        ("DATA --per-class", 2, "applies only with --coverage"),
        ("--threshold 0.2", 2, "--threshold needs probabilities"),
        ("DATA --minimax --confidence 0.9", 2, "--confidence applies only"),
        ("DATA --minimax --label three", 3, "the model's string classes, 'ham', 'spam'"),
        ("data.parquet --where kind=='ham' --calibrate", 3, "none of 'spam'"),
        ("data.parquet --where day==7 --calibrate", 3, "No rows pass"),
        ("--minimax", 2, "--minimax needs labelled DATA"),
        ("--priors uniform --where day==1", 2, "--where applies only"),
        ("--priors uniform", 2, "--priors needs probabilities"),
        ("--abstain-below 0.8", 2, "--abstain-below needs probabilities"),
        ("--abstain-below 80", 2, "from 0 to 1"),
        ("--priors ham=1", 2, "lacks class 'spam'"),
        ("--priors ham=0.5,eggs=0.5", 2, "'eggs', which is not a class"),
        ("--error-weights ham=-1,spam=1", 2, "--error-weights for 'ham'"),
        ("--error-weights ham=0,spam=0", 2, "every class 0"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(cli, fitted, tmp_path, arguments, code, message):
    words = [w for word in arguments.split() for w in (HELD_OUT if word == "DATA" else [word])]
    assert message in cli("decide", "model", *words, "-o", "out", code=code).err
    assert not (tmp_path / "out").exists()
