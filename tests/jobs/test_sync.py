"""`update --sync` against a fresh fit on the same files."""

import copy
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamclf as s
from streamclf import DataError, UsageError
from streamclf.fitted.settings import FitSettings
from tests.sources.lakes import Delta, Iceberg, rows

pytestmark = pytest.mark.filterwarnings("ignore")


def day_rows(day, seed, count=60):
    """Each day has a level of its own, and some a class, nulls or a scale."""
    rng = np.random.default_rng([day, seed])
    y = rng.choice(["no", "yes", f"class-of-day-{day}"][: 2 + (day % 3 == 0)], count)
    x = (rng.normal(size=count) + (y == "yes")) * (1 + day) + 1e4
    return pa.table(
        {
            "x": pa.array(x, mask=(rng.random(count) < 0.2) & (day % 2 == 0)),
            "z": rng.normal(size=count),
            "word": rng.choice(["a", "b", f"word-of-day-{day}"], count),
            "w": rng.integers(0, 4, count),
            "y": pa.array(y, mask=rng.random(count) < 0.05),
        }
    )


def write_day(lake, day, seed=0, name="a"):
    (lake / f"day={day}").mkdir(parents=True, exist_ok=True)
    pq.write_table(day_rows(day, seed), lake / f"day={day}" / name)


@pytest.fixture
def lake(tmp_path):
    for day in range(5):
        write_day(tmp_path / "lake", day)
    return tmp_path / "lake"


def assert_as_fresh(model, data, probe=None, weight=None):
    probe = day_rows(1, 99) if probe is None else probe
    fresh = type(model)(**{k: v for k, v in model.get_params().items() if k != "keep_summaries"})
    fresh.fit(data, "y", weight)
    assert list(model.get_feature_names_out()) == list(fresh.get_feature_names_out())
    for key in ("rows", "class_counts", "dropped"):
        assert model.result_[key] == fresh.result_[key]
    assert model.result_.get("l2", 0) == pytest.approx(fresh.result_.get("l2", 0), rel=1e-9)
    if not model._model.partitions:  # Summaries hold quantiles, which have a test of their own.
        edges = fresh._model.deciles.edges
        np.testing.assert_allclose(model._model.deciles.edges, edges, atol=1e-8)
    expected = fresh.decision_function(probe)
    np.testing.assert_allclose(model.decision_function(probe), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (s.LeastSquaresClassifier, {"l2": "auto", "class_weight": {"yes": 3}}),
        (s.LeastSquaresClassifier, {"max_levels": 3, "keep_summaries": False}),
        (s.LDAClassifier, {"max_levels": 3, "class_weight": "balanced"}),
        (s.QDAClassifier, {"shrinkage": 0.2, "derive": "square = z * z"}),
        (s.NaiveBayesClassifier, {"hash": "word", "hash_bits": 6}),
    ],
)
def test_any_history_ends_in_the_fresh_fit(kind, options, lake, tmp_path):
    rng, weight = np.random.default_rng(len(str(options))), "w"
    kind(**{"keep_summaries": True, "exclude": "day"} | options).fit(lake, "y", weight).save(
        tmp_path / "m"
    )
    for step in range(1, 7):
        model, day = s.load(tmp_path / "m"), int(rng.integers(1, 8))
        change = rng.choice(["add", "delete", "rewrite", "update"])
        if change in ("delete", "rewrite"):
            shutil.rmtree(lake / f"day={day}", ignore_errors=True)
        if change != "delete":
            write_day(lake, day, step, "a" if change == "rewrite" else f"part{step}")
        if change == "update":
            model.update(s.read(lake / f"day={day}/part{step}").where("day >= 0"))
        before = model.result_.rows
        data = s.read(lake).where(rng.choice(["day >= 0", "day != 2", "day < 7 and z > -1"]))
        result = model.update(data, sync=True).result_
        assert_as_fresh(model, data, weight=weight)
        assert result.rows == before + result.new_rows - result.forgotten_rows
        assert min(result.new_rows, result.forgotten_rows) >= 0
        model.save(tmp_path / "m", overwrite=True)


def usable(day):
    return 60 - day_rows(day, 0)["y"].null_count


def test_a_window_reads_one_day_and_keeps_nothing_of_the_last(lake, tmp_path):
    def stored():
        return b"".join(path.read_bytes() for path in (tmp_path / "m").rglob("*.*"))

    def window(first):
        return s.read(lake).where(f"{first} <= day <= {first + 2} and z < 99")

    model = s.LeastSquaresClassifier(keep_summaries=True, exclude="day").fit(window(0), "y")
    model.save(tmp_path / "m")
    traces = (b"word-of-day-0", b"class-of-day-0", b"day=0")
    assert all(trace in stored() for trace in traces)
    result = model.update(window(1), sync=True).result_
    assert (result.files_read, result.forgotten_rows, result.new_rows) == (1, usable(0), usable(3))
    assert not result.warnings
    assert_as_fresh(model, window(1))
    model.save(tmp_path / "m", overwrite=True)
    assert not any(trace in stored() for trace in traces)
    model.update(s.read(lake).where("day == 4 and z < 99"))
    assert model.update(window(2), sync=True).result_.files_read == 0
    write_day(lake, 3, name="late")
    result = model.update(window(2), sync=True).result_
    assert (result.files_read, result.forgotten_rows, result.new_rows) == (2, 0, usable(3))


def test_changed_levels_are_read_again_aloud(lake):
    model = s.LDAClassifier(keep_summaries=True, exclude="day", max_levels=3).fit(lake, "y")
    (kept,) = (name[-1] for name in model.get_feature_names_out() if "word-of" in name)
    result = model.update(data := s.read(lake).where(f"day != {kept}"), sync=True).result_
    assert result.files_read == 1
    assert "read again" in result.warnings[0]
    assert_as_fresh(model, data)


@pytest.mark.parametrize("kind", [s.LogisticClassifier, s.TreeClassifier, s.LDAClassifier])
def test_without_summaries_all_is_read_with_a_warning_if_they_could_be_kept(kind, lake):
    model = kind(exclude="day").fit(lake, "y")
    result = model.update(data := s.read(lake).where("day > 0"), sync=True).result_
    assert (result.files_read, result.forgotten_rows, result.new_rows) == (4, usable(0), 0)
    advice = ["--model lda --keep-summaries" in warning for warning in result.warnings]
    assert advice == [True] * (kind is s.LDAClassifier)
    assert_as_fresh(model, data)


def test_random_features_stay_until_a_level_leaves(lake):
    probe, later = day_rows(1, 99), s.read(lake).where("day > 2")
    options = {"random_features": 9, "keep_summaries": True}
    model = s.LeastSquaresClassifier(features="x,z", **options)
    x = model.fit(lake, "y").transform(probe)
    assert model.update(later, sync=True).result_.files_read == 0
    np.testing.assert_array_equal(model.transform(probe), x)
    model = s.LeastSquaresClassifier(exclude="day", **options).fit(lake, "y")
    assert_as_fresh(model.update(later, sync=True), later)


@pytest.mark.parametrize("keeps", [False, True])
def test_edges_are_those_of_a_fresh_fit(keeps, lake):
    model = s.LDAClassifier(features="z", bins=3, keep_summaries=keeps).fit(lake, "y")
    assert_as_fresh(model.update(later := s.read(lake).where("day > 2"), sync=True), later)


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_a_table_is_followed_through_its_changes(kind, tmp_path):
    lake = kind(tmp_path, rows(0, 90))
    model = s.LeastSquaresClassifier(keep_summaries=True, l2="auto").fit(lake.path, "y")
    for change, files in (
        (lambda: lake.delete("id = 4"), 1),
        (lambda: lake.append(rows(100, day=3)), 1),
        (lambda: lake.delete("day = 0"), 0),
    ):
        change()
        assert model.update(lake.path, sync=True).result_.files_read == files
        assert_as_fresh(model, lake.path, rows(0))


def test_a_rule_lasts_only_while_the_rows_do(lake):
    model = s.LeastSquaresClassifier(exclude="day").fit(s.read(lake).where("day < 4"), "y == 'no'")
    model = model.decide(s.read(lake).where("day == 4"), calibrate=True)
    assert hasattr(model.update(lake, sync=True, drop_rule=True), "predict_proba")
    model.update(s.read(lake).where("day < 3"), sync=True, drop_rule=True)
    assert "lost its calibration" in model.result_.warnings[-1]


def test_refusals(lake):
    with pytest.raises(UsageError, match="does not apply to --model logistic"):
        FitSettings.of("logistic", {"label": "y", "keep_summaries": True}).checked()
    with pytest.raises(UsageError, match="needs files"):
        s.LDAClassifier(keep_summaries=True).fit(day_rows(0, 0), "y")
    with pytest.raises(UsageError, match="no option 'keep_summaries'"):
        s.compare(lake, "y", "lda", keep_summaries=True)
    model = s.LDAClassifier(keep_summaries=True).fit(lake, "y")
    for where, message in {"day > 9": "No rows pass", "y == 'no'": "only one class"}.items():
        with pytest.raises(DataError, match=message):
            model.update(s.read(lake).where(where), sync=True)


KILLED = """
import os, signal, sys
from streamclf.cli.app import main
from streamclf.outputs import model_folder
model_folder.encode_manifest = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def test_killed_with_all_but_the_manifest_written(lake, tmp_path):
    s.LDAClassifier(keep_summaries=True, exclude="day").fit(lake, "y").save(
        folder := tmp_path / "m"
    )
    write_day(lake, 5)
    arguments = ["update", folder, lake, "--where", "day > 0", "--sync", "-o", folder]
    assert subprocess.run([sys.executable, "-c", KILLED, *arguments]).returncode == -signal.SIGKILL
    model = s.load(folder)
    assert_as_fresh(model, s.read(lake).where("day < 5"))
    assert model.update(s.read(lake).where("day > 0"), sync=True).result_.files_read == 1


def test_the_filter_of_one_day_does_not_forget_the_others(lake):
    model = s.LDAClassifier(exclude="day").fit(s.read(lake).where("day < 3"), "y")
    assert "its filter (day < 3)" in model.update(lake, sync=True).result_.warnings[0]
    model.update(s.read(lake).where("day == 3"))
    with pytest.raises(UsageError, match="several filters"):
        model.update(lake, sync=True)
    assert_as_fresh(model.update(s.read(lake).where("true"), sync=True), lake)


@pytest.mark.parametrize("kind", [s.LDAClassifier, s.NaiveBayesClassifier, s.LogisticClassifier])
def test_a_guarantee_goes_when_the_same_rows_give_other_scores(kind, tmp_path):
    pq.write_table(table := rows(0, 100), file := tmp_path / "a.parquet")
    y = table["y"].to_numpy()
    model = kind(features="x").fit(file, y).decide(rows(100, 100), max_alerts=0.5)
    assert "lost" not in str(model.update(file, y, sync=True, drop_rule=True).result_.warnings)
    assert (
        "lost its max-alerts"
        in model.update(file, 1 - y, sync=True, drop_rule=True).result_.warnings[-1]
    )


@pytest.mark.parametrize("kind", [s.LeastSquaresClassifier, s.NaiveBayesClassifier])
@pytest.mark.parametrize("option", ["hash", "text"])
def test_summaries_change_nothing_beside_hashed_columns(kind, option, lake):
    later, options = s.read(lake).where("day > 1"), {"exclude": "day", option: "word"}
    kept, plain = (
        kind(hash_bits=5, keep_summaries=keeps, **options).fit(lake, "y").update(later, sync=True)
        for keeps in (True, False)
    )
    # Least squares fits hashed columns by passes, and so keeps no summaries.
    assert kept.result_.files_read == (0 if kind is s.NaiveBayesClassifier else 3)
    expected = plain.decision_function(day_rows(1, 99))
    np.testing.assert_allclose(kept.decision_function(day_rows(1, 99)), expected, atol=1e-7)


def test_a_copy_keeps_its_summaries_without_their_folder(lake, tmp_path):
    s.LDAClassifier(keep_summaries=True, exclude="day").fit(lake, "y").save(tmp_path / "m")
    model = copy.deepcopy(s.load(tmp_path / "m"))
    shutil.rmtree(tmp_path / "m")
    assert model.update(s.read(lake).where("day > 0"), sync=True).result_.files_read == 0
