"""Models too wide for a d by d matrix, and the cache that their passes read."""

import pickle  # as Dask moves a result between workers

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge

from streamclf import LeastSquaresClassifier, LogisticClassifier, StreamclfWarning, load
from streamclf.learning import cache, passes
from streamclf.learning.cache import ScratchFile
from streamclf.learning.tasks import ExampleReader
from tests.tables import mixed_frame, phi, write

HASHED = {"hash": ["user"], "text": ["memo"], "hash_bits": 11}
FLAGS = ["--label", "y", "--hash", "user", "--text", "memo", "--hash-bits", 11, "--exclude", "w"]


def notes(classes, rows=900):
    frame, random = mixed_frame(rows, classes), np.random.default_rng(3)
    y = np.unique(frame.y, return_inverse=True)[1]
    words = np.minimum(random.zipf(1.3, (rows, 4)), 300) + y[:, None]
    memo = [" ".join(f"w{word}" for word in row) for row in words]
    return frame.assign(user=random.integers(0, 150, rows) + 20 * y, memo=memo)


@pytest.mark.parametrize("classes", [2, 3])
def test_hashed_fits_equal_scikit_learn(classes):
    frame, kappa = notes(classes), {"c00": 2}
    weights = frame.w * np.where(frame.y == "c00", 2, 1)
    logistic = LogisticClassifier(class_weight=kappa, **HASHED).fit(frame, "y", "w")
    x = logistic.transform(frame)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-10).fit(x, frame.y, weights)
    assert_allclose(logistic.coef_, theirs.coef_, atol=2e-5)
    squares = LeastSquaresClassifier(class_weight=kappa, **HASHED).fit(frame, "y", "w")
    ridge = Ridge(tol=1e-12).fit(x, pd.get_dummies(frame.y), weights)
    assert_allclose(squares.coef_, ridge.coef_, atol=1e-5)
    assert_allclose(squares.intercept_, ridge.intercept_, atol=1e-5)
    assert (squares.result_.solver, squares.result_.converged) == ("preconditioned passes", True)


@pytest.mark.parametrize(
    "options",
    [{}, {"l2": "auto", "folds": 2}, {"penalize_intercept": True, "standardize": False}],
    ids=str,
)
def test_least_squares_past_the_limit_equals_the_closed_form(options):
    frame = notes(3, 2500).drop(columns=["memo", "w"])
    frame["user"] = [f"u{user}-{row % 9}" for row, user in enumerate(frame.user)]
    options = {
        "max_levels": 5000,
        "folds": 2 if "l2" in options else None,
        "class_weight": {"c01": 0},
        "workers": 1,
        **options,
    }
    exact = LeastSquaresClassifier(**options).fit(frame, "y")
    wide = LeastSquaresClassifier(memory_limit="300MB", **options).fit(frame, "y")
    assert "solver" in wide.result_
    assert "solver" not in exact.result_
    assert wide.l2_ == exact.l2_
    assert_allclose(wide.decision_function(frame), exact.decision_function(frame), atol=2e-5)


def test_an_update_of_a_fit_by_passes_equals_a_refit(cli, tmp_path):
    frame = notes(2)
    write(frame[:500], tmp_path / "d" / "0.parquet")
    assert "preconditioned passes" in cli("fit", "d", *FLAGS, "-o", "m").err
    write(frame[500:], tmp_path / "d" / "1.parquet")
    assert cli("update", "m", "d", "-o", "m", "--json").json["files_read"] == 2
    cli("fit", "d", *FLAGS, "-o", "fresh")
    assert_allclose(load("m").coef_, load("fresh").coef_, atol=1e-5)


def test_an_exact_fit_says_that_a_limit_on_passes_does_nothing():
    frame = mixed_frame().drop(columns="w")
    with pytest.warns(StreamclfWarning, match="had no effect"):
        fitted = LeastSquaresClassifier(max_passes=1).fit(frame, "y")
    assert_allclose(fitted.coef_, Ridge().fit(phi(frame), pd.get_dummies(frame.y)).coef_, atol=1e-9)


def test_too_many_classes_times_slots_are_refused(cli, tmp_path):
    write(notes(40), tmp_path / "d.parquet")
    wide = ["--model", "logistic", "--hash-bits", 26, "--memory-limit", "2GB"]
    said = cli("fit", "d.parquet", *FLAGS[:6], *wide, "-o", "m", code=2).err
    assert "40 classes" in said
    assert "--hash-bits" in said


@pytest.mark.parametrize("limit", [[], ["--max-passes", 6]], ids=["converged", "stopped"])
def test_any_cut_and_a_cluster_give_one_fit(cli, tmp_path, cluster, limit):
    write(notes(2, 3000), tmp_path / "d.parquet", row_group_size=400)
    command = ["fit", "d.parquet", *FLAGS, "--model", "logistic", *limit]
    cli(*command, "--workers", 1, "-o", "whole")
    with dask.config.set({"streamclf.shard-bytes": 1}):
        cli(*command, "--scheduler", cluster, "-o", "cut")
    assert_allclose(load("cut").coef_, load("whole").coef_, atol=1e-9)


@pytest.mark.parametrize("place", ["memory", "disk", "moved", "full disk"])
def test_text_is_split_once_and_a_lost_cache_is_rebuilt(place, monkeypatch):
    frame, split = notes(2).drop(columns="w"), []
    expected = LogisticClassifier(**HASHED).fit(frame, "y")
    raw, batches = ExampleReader.raw, cache.CachedRun.batches

    def counting(self, rows):
        block, y = raw(self, rows)
        split.append(len(y) * (block.sparse is not None))
        return block, y

    def moved_once(self, read):
        if sum(split) == len(frame):
            sent = pickle.dumps(self)
            cache._disks.clear()
            vars(self).update(vars(pickle.loads(sent)))  # noqa: S301
        return batches(self, read)

    monkeypatch.setattr(ExampleReader, "raw", counting)
    if place != "memory":
        monkeypatch.setattr(passes, "CachePlan", lambda memory: cache.CachePlan(0))
    if place == "moved":
        monkeypatch.setattr(cache.CachedRun, "batches", moved_once)
    if place == "full disk":
        monkeypatch.setattr(ScratchFile, "has_room", lambda size: False)
    fitted = LogisticClassifier(workers=1, **HASHED).fit(frame, "y")
    assert_allclose(fitted.coef_, expected.coef_, atol=1e-9)
    times = sum(split) / len(frame)
    if place == "full disk":
        assert times > fitted.result_.solver_passes
    else:
        assert times == 1 + (place == "moved")
