import numpy as np
import pytest

from streamclf import LeastSquaresClassifier, read
from tests.jobs.judged import rows, written

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
N = 3000
RANDOM = np.random.default_rng(0)
Z, NOISE = RANDOM.normal(size=N), RANDOM.random(N)


def leaks(table, **options):
    result = LeastSquaresClassifier(**options).fit(table, "y").result_
    return [warning.split("'")[1] for warning in result.warnings if "label away" in warning]


@pytest.mark.parametrize(
    ("y", "column"),
    [
        pytest.param(Z > 0, Z > 0, id="a copy"),
        pytest.param(Z > 0, (Z > 0) ^ (NOISE < 0.01), id="a noisy copy"),
        pytest.param(Z > 0, np.floor(3 * Z).astype(str), id="a category"),
        pytest.param(Z > 0.5, Z, id="a threshold"),
        pytest.param(Z > 2.2, -Z, id="a rare class"),
        pytest.param(Z > -1, np.exp(3 * Z), id="a long tail"),
        pytest.param(Z > 0.5, np.where(Z > 0.5, np.nan, NOISE), id="a null"),
        pytest.param(np.array([2, 0, 1])[np.digitize(Z, [-1, 1])], Z, id="three classes"),
    ],
)
def test_a_column_that_gives_the_label_away_is_named(y, column):
    assert leaks(rows(N, 1, y=y, leak=column)) == ["leak"]


@pytest.mark.parametrize(
    ("y", "column"),
    [
        pytest.param(Z > 0, Z + 2 * NOISE, id="a strong feature"),
        pytest.param(Z > 2.4, NOISE.round(1).astype(str), id="a rare class"),
        pytest.param(Z > 0, np.where(NOISE < 0.5, np.nan, NOISE), id="nulls as common as a class"),
        pytest.param(np.digitize(Z, [-1, 0, 1]), Z > 1, id="one class of four"),
        pytest.param(Z > 0, np.ones(N), id="a constant"),
    ],
)
def test_an_honest_column_is_not(y, column):
    assert leaks(rows(N, 1, y=y, honest=column)) == []


def test_few_rows_and_levels_of_one_row_prove_nothing():
    assert leaks(rows(12, 1, y=Z[:12] > 0, leak=Z[:12])) == []
    assert leaks(rows(300, 1, name=np.arange(300).astype(str)), features=["a", "name"]) == []


def test_a_copy_is_found_under_random_features():
    assert leaks(rows(N, 1, y=Z > 0, leak=Z > 0), random_features=20) == ["leak"]


def test_files_sorted_by_class_are_sampled_from_both_ends_without_a_pass(tmp_path):
    z = np.sort(np.random.default_rng(1).normal(size=200_000))
    data = read(written(rows(len(z), 1, y=z > 0, leak=z), tmp_path / "t.parquet"))
    result = LeastSquaresClassifier().fit(data, "y").result_
    assert "'leak' all but gives the label away: a threshold" in result.warnings[0]
    assert result.passes == 2
