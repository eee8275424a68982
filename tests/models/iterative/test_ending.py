"""Fits that stop early, are cut short, and go on."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from streamclf import LogisticClassifier, load
from streamclf.learning.training import TrainingPasses
from streamclf.models.iterative.problem import Journal
from streamclf.outputs.stored_parts import CHECKPOINT_NAME
from tests.tables import mixed_frame, write

FIT = ["fit", "d.parquet", "--label", "y", "--model", "logistic", "--json"]


@pytest.fixture
def data(tmp_path):
    write(mixed_frame(1000), tmp_path / "d.parquet")


def interrupted(cli, monkeypatch, after, *command):
    next_title = Journal.next_title

    def failing(self):
        if self.passes == after:
            raise KeyboardInterrupt
        return next_title(self)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "next_title", failing)
        return cli(*command, code=130).err


def test_a_fit_that_reaches_max_passes_is_saved_with_a_warning(cli, data):
    stopped = cli(*FIT, "--max-passes", 2, "-o", "m").json
    assert (stopped["converged"], stopped["solver_passes"]) == (False, 2)
    assert "before it had converged" in stopped["warnings"][0]
    assert cli("show", "m", "--json").json["converged"] is False
    ample = cli(*FIT, "--max-passes", 100, "-o", "ample").json
    assert (ample["converged"], ample["warnings"]) == (True, [])


@pytest.mark.parametrize("bad", [("--max-passes", 0), ("--tol", 0), ("--tol", "x")])
def test_bad_limits_are_usage_errors(cli, data, bad):
    assert bad[-2] in cli(*FIT, *bad, "-o", "m", code=2).err


def test_many_confusable_classes_take_few_passes_and_tol_fewer(monkeypatch):
    random = np.random.default_rng(0)
    centres = np.repeat(random.normal(0, 2, (4, 8)), 10, axis=0) + random.normal(0, 1, (40, 8))
    y = random.integers(0, 40, 2000)
    x = centres[y] + random.normal(0, 0.7, (2000, 8))
    titles, reduce = [], TrainingPasses.reduce

    def noting(self, work, title, *size):
        titles.append(title)
        return reduce(self, work, title, *size)

    def objective(fitted, rows):
        return log_loss(y, fitted.predict_proba(rows)) + np.square(fitted.coef_).sum() / 2 / len(y)

    monkeypatch.setattr(TrainingPasses, "reduce", noting)
    strict = LogisticClassifier().fit(x, y)
    shown = [float(found[1]) for title in titles if (found := re.search("loss (.*)", title))]
    rough = LogisticClassifier(tol=1e-4).fit(x, y)
    best = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(scale(x), y)
    least = objective(best, scale(x))
    assert objective(strict, x) == pytest.approx(least, abs=1e-10)
    assert objective(rough, x) == pytest.approx(least, abs=3e-4 * np.log(40))
    assert 2 * rough.result_.solver_passes < strict.result_.solver_passes < 60
    assert shown[0] > shown[-1] == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize(("l2", "after"), [(0.001, 3), ("auto", 25)])
def test_an_interrupted_fit_goes_on_from_its_last_pass(cli, data, monkeypatch, tmp_path, l2, after):
    command = [*FIT, "--l2", l2, "--folds", 3] if l2 == "auto" else [*FIT, "--l2", l2]
    whole = cli(*command, "-o", "whole").json
    assert "resumes the job" in interrupted(cli, monkeypatch, after, *command, "-o", "m")
    resumed = cli(*command, "-o", "m")
    assert f"Resuming after pass {after}" in resumed.err
    assert resumed.json["l2"] == whole["l2"]
    assert resumed.json["solver_passes"] < whole["solver_passes"] + after / 2
    assert_allclose(load("m").coef_, load("whole").coef_, atol=1e-8)
    assert not list(tmp_path.rglob(CHECKPOINT_NAME))


@pytest.mark.parametrize("change", ["damage", "options"])
def test_a_damaged_or_foreign_checkpoint_is_not_used(cli, data, monkeypatch, tmp_path, change):
    interrupted(cli, monkeypatch, 2, *FIT, "-o", "m")
    (file,) = tmp_path.rglob(CHECKPOINT_NAME)
    if change == "damage":
        file.write_bytes(file.read_bytes()[:300] + bytes(8) + file.read_bytes()[308:])
    again = cli(*FIT, *(["--l2", 1] if change == "options" else []), "-o", "m")
    assert "Resuming" not in again.err
    assert again.json["converged"]


def test_a_stop_before_any_pass_promises_no_resuming(cli, data, monkeypatch, tmp_path):
    assert "runs the job again" in interrupted(cli, monkeypatch, 0, *FIT, "-o", "m")
    assert not (tmp_path / "m").exists()
