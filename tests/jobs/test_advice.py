"""The warnings that name an option, and the command that `inspect` suggests."""

import shlex

import numpy as np
import pandas as pd
import pytest

from benchmarks.payments import write_payments
from streamclf import LDAClassifier, LeastSquaresClassifier, TreeClassifier
from tests.tables import mixed_frame

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
ROWS = 1500
random = np.random.default_rng(0)
TIMES = pd.date_range("2026-01-01", periods=ROWS // 2, freq="37min").repeat(2)


def warnings_for(column, name="c", kind=LeastSquaresClassifier, **options):
    frame = mixed_frame(ROWS, classes=2).assign(**{name: column})
    return " ".join(kind(**options).fit(frame, "y").result_.warnings)


def test_inspect_and_fit_name_each_option_and_the_suggestion_mends_all(cli, tmp_path):
    write_payments(tmp_path / "pay ments", rows_a_day=3000, days=3)
    given = (
        "pay ments",
        "--label",
        "fraud",
        "--where",
        "day < '2026-03-03'",
        "--exclude",
        "p_true",
    )
    found, fitted = (
        cli("inspect", *given, "--json").json,
        cli("fit", *given, "-o", "m", "--json").json,
    )
    remedies = ("--hash user_id", "--hash merchant_id", "--hash tags")
    for remedy in (*remedies, "--text memo", "--bins 32"):
        assert remedy in " ".join(found["warnings"])
        assert remedy in " ".join(fitted["warnings"])
    for name in ("txn_id", "day"):
        assert found["columns"][name]["use"] == f"left out: {fitted['left_out'][name]}"
    command = found["suggested_command"]
    assert cli("inspect", *given).out.splitlines()[-1].strip() == command
    _, *words = shlex.split(command.replace("--l2 auto", "--l2 0.01 --hash-bits 12"))
    assert cli(*words, "--json").json["warnings"] == []


@pytest.mark.parametrize(
    ("name", "column", "remedy"),
    [
        ("c", TIMES.strftime("%Y-%m-%dT%H:%M:%S"), "--derive 'time_c = timestamp(c)' --exclude c"),
        ("c", TIMES.strftime("%d/%m/%Y %H:%M"), "times written as text"),
        ("c", [f"a note of kind {n % 900}" for n in range(ROWS)], "--text c"),
        ("c", [f"这是第{n % 900}条很长的留言内容" for n in range(ROWS)], "--text c"),
        ("c", random.permutation(ROWS), "left out: it is a row id"),
        ("c", 7_000_000 + random.integers(0, 900, ROWS), "--hash c"),
        ("storeId", random.integers(0, 9, ROWS), "--categorical storeId"),
        ("c", random.pareto(1, ROWS), "--derive 'log_c = log1p(c)'"),
        ("c", [[1] * (n % 3) for n in range(ROWS)], "--hash c"),
        ("paid", random.integers(0, 90_000, ROWS), None),
        ("year", random.integers(1900, 2026, ROWS), None),
        ("created_at", 1_700_000_000 + random.integers(0, 10**6, ROWS), None),
        ("c", random.exponential(size=ROWS), None),
        ("c", random.random(ROWS) < 0.003, None),
        ("c", [f"Town of {n % 40}" for n in range(ROWS)], None),
    ],
)
def test_what_a_column_looks_like(name, column, remedy):
    warned = warnings_for(column, name)
    assert remedy in warned if remedy else warned == ""


def test_advice_suits_the_model_and_the_options():
    tail, codes = random.pareto(1, ROWS), (np.arange(ROWS) % 100).astype(str)
    assert warnings_for(tail, kind=TreeClassifier) == warnings_for(tail, bins=8) == ""
    warned = warnings_for(codes, kind=LDAClassifier, max_levels=25)
    assert "75% of its rows pooled" in warned
    assert "needs --model logistic" in warned


def test_least_squares_warns_when_it_masks_classes_and_not_when_they_are_only_rare():
    y = random.integers(0, 12, ROWS)
    on_a_line = y[:, None] + random.normal(0, 0.2, (ROWS, 2))
    warned = LeastSquaresClassifier().fit(on_a_line, y).result_.warnings
    assert any("masks classes" in each and "--model lda" in each for each in warned)
    rare = random.choice(12, ROWS, p=[0.78] + [0.02] * 11)
    for labels, size in ((y, 4), (rare, 0.3)):
        x = size * np.eye(12)[labels] + random.normal(size=(ROWS, 12))
        assert LeastSquaresClassifier().fit(x, labels).result_.warnings == []
