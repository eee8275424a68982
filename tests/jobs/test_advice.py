"""The warnings about a model that the user named."""

import numpy as np
import pandas as pd
import pytest

from streamclf import LeastSquaresClassifier
from tests.tables import mixed_frame

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
ROWS = 1500
random = np.random.default_rng(0)
TIMES = pd.date_range("2026-01-01", periods=ROWS // 2, freq="37min").repeat(2)


def warnings_for(column, name="c", kind=LeastSquaresClassifier, **options):
    frame = mixed_frame(ROWS, classes=2).assign(**{name: column})
    return " ".join(kind(**options).fit(frame, "y").result_.warnings)


@pytest.mark.parametrize(
    ("name", "column", "remedy"),
    [
        ("c", TIMES.strftime("%Y-%m-%dT%H:%M:%S"), "'c' as times stored as text"),
        ("c", [f"a note of kind {n % 900}" for n in range(ROWS)], "'c' as free text (--text)"),
        ("c", random.permutation(ROWS), "left out: it is a row id"),
        ("storeId", random.integers(0, 9, ROWS), "'storeId' as ids stored as numbers"),
        ("c", [[1] * (n % 3) for n in range(ROWS)], "'c' as lists of tags (--hash)"),
        ("paid", random.integers(0, 90_000, ROWS), None),
        ("c", random.pareto(1, ROWS), None),
        ("c", [f"Town of {n % 40}" for n in range(ROWS)], None),
    ],
)
def test_one_warning_names_the_columns_that_auto_would_read_otherwise(name, column, remedy):
    warned = warnings_for(column, name)
    assert remedy in warned if remedy else warned == ""


def test_least_squares_warns_when_it_masks_classes_and_not_when_they_are_only_rare():
    y = random.integers(0, 12, ROWS)
    on_a_line = y[:, None] + random.normal(0, 0.2, (ROWS, 2))
    warned = LeastSquaresClassifier().fit(on_a_line, y).result_.warnings
    assert any("masks classes" in each and "--model lda" in each for each in warned)
    rare = random.choice(12, ROWS, p=[0.78] + [0.02] * 11)
    for labels, size in ((y, 4), (rare, 0.3)):
        x = size * np.eye(12)[labels] + random.normal(size=(ROWS, 12))
        assert LeastSquaresClassifier().fit(x, labels).result_.warnings == []
