"""The daily job from cron's entry point. Most tests run streamclf's commands in this process."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from sklearn.metrics import roc_auc_score

from benchmarks.daily import in_process
from pipelines import commands, cron
from pipelines.models import Models
from pipelines.settings import Settings
from tests.stores.s3 import running_s3

ROOT = Path(__file__).parents[2]
LDA = ["--label", "late", "--features", "delay", "--model", "lda"]


@pytest.fixture
def run(lake, capsys, caplog, monkeypatch):
    real = commands.execute
    lake.configure(command=["streamclf"])

    def execute(command):
        return in_process(command) if command[0] == "streamclf" else real(command)

    def run(day, *options):
        caplog.clear()
        code = cron.main([str(lake.day(day)), *options] if day else list(options))
        printed = capsys.readouterr()
        if "--status" in options:
            return printed.out
        results = {line["step"]: line for line in map(json.loads, printed.out.splitlines())}
        return code, results, printed.err + caplog.text

    monkeypatch.setattr(commands, "execute", execute)
    return run


def status(run):
    return {int(day["day"][-2:]): day for day in json.loads(run(0, "--status", "--json"))["days"]}


def scored_by(results):
    return int(results["score"]["model"][-2:])


def test_backfills_missed_days_and_a_failing_requirement(lake, run):
    code, results, _ = run(5)
    assert (code, results["train"]["rows"], lake.latest()) == (0, 2 * lake.ROWS, 5)
    assert lake.scored_ids(5) == lake.ids(5)

    # A backfill sees nothing newer than its day, and leaves `latest` alone.
    code, results, _ = run(4)
    assert (code, results["train"]["rows"], lake.latest()) == (0, lake.ROWS, 5)
    assert scored_by(results) == 4

    # Day 6 is missed, and its rows break the limit on false alarms.
    before = lake.published_bytes()
    lake.write(6, drift=1)
    code, results, _ = run(7)
    assert (code, scored_by(results), lake.published_bytes()) == (0, 5, before)
    assert "false_alarm_low" in results["publish"]["held_back"]
    assert (results["train"]["new_rows"], lake.scored_ids(6)) == (2 * lake.ROWS, lake.ids(6))

    # A schema that does not fit is named and not retried, and the day is still scored.
    lake.write(5, delay=lambda value: f"{value} min")
    code, _, errors = run(8)
    assert (code, "delay" in errors, "Retry in" in errors) == (3, True, False)
    assert lake.scored_ids(8) == lake.ids(8)
    assert run(8, "--step", "publish")[0] == 4

    assert run(4, "--step", "publish")[1]["publish"]["new"] is False
    assert lake.published_bytes() == before
    found = [day["candidate"] for day in status(run).values()]
    assert found == ["published", "published", None, "held back", "failed"]


@pytest.mark.parametrize("flipped", [[5], [5, 7]], ids=["in training", "and on the gate's day"])
def test_a_backward_candidate_is_held_back_even_if_no_labels_are_checked(lake, run, flipped):
    lake.configure(fit=LDA, window_days=1, check_labels=False, max_false_alarm=None)
    assert run(4)[0] == 0
    for day in flipped:
        lake.write(day, label=lambda late: not late)
    code, results, _ = run(8)
    assert (code, lake.latest(), scored_by(results)) == (0, 4, 4)
    assert "AUC is" in results["gate"]["held_back"]


def test_swapped_labels_are_left_out_until_they_are_mended(lake, run):
    assert run(4)[0] == 0
    lake.write(4, label=lambda late: not late)
    assert "in doubt" in run(5)[1]["gate"]["held_back"]
    code, results, _ = run(7)
    assert (code, results["train"]["rows"], lake.latest()) == (0, 3 * lake.ROWS, 7)
    assert status(run)[4]["quality"] is None
    lake.write(4)
    assert run(8)[1]["train"]["rows"] == 5 * lake.ROWS
    assert status(run)[4]["quality"]["auc"] > 0.85


def test_a_window_with_no_sound_day_is_held_back(lake, run):
    lake.configure(window_days=1, max_false_alarm=None)
    assert run(4)[0] == 0
    lake.write(4, label=lambda late: not late)
    code, results, _ = run(7)
    assert (code, "every day in the window" in results["gate"]["held_back"]) == (0, True)


def test_a_first_model_must_beat_the_baseline(lake, run):
    lake.configure(fit=["--label", "late", "--features", "carrier", "--model", "lda"])
    code, results, errors = run(4)
    assert (code, "score" in results, "baseline" in errors) == (3, False, True)
    lake.configure(fit=LDA)
    assert (run(5)[0], lake.latest()) == (0, 5)
    assert (lake.scored_ids(4), status(run)[4]["scored_by"]) == (lake.ids(4), str(lake.day(5)))


def test_a_missed_day_is_not_scored_by_a_model_that_was_trained_on_it(lake, run):
    assert run(4, "--step", "train")[0] == 0
    code, results, errors = run(7)
    assert (code, results["score"]["caught_up"]) == (0, [str(lake.day(5)), str(lake.day(6))])
    assert f"{lake.day(4)} is still not done" in errors


def test_a_longer_delay_forgets_the_days_that_are_now_too_young(lake, run):
    assert run(6, "--step", "train")[1]["train"]["rows"] == 3 * lake.ROWS
    lake.configure(label_delay_days=2)
    assert run(7, "--step", "train")[1]["train"]["rows"] == 2 * lake.ROWS


def test_new_fit_options_are_followed_after_a_rerun_that_failed(lake, run):
    assert run(4, "--step", "train")[0] == 0
    lake.configure(fit=[*LDA, "--mistyped"])
    assert run(4, "--step", "train")[0] == 2
    lake.configure(fit=LDA)
    assert run(5, "--step", "train")[1]["train"]["model"] == "lda"


def test_overdue_labels_fail_the_gate_but_not_the_scoring(lake, run):
    assert run(4)[0] == 0
    lake.write(4, label=lambda late: None)
    code, _, errors = run(5)
    assert (code, "label_delay_days" in errors, lake.scored_ids(5)) == (3, True, lake.ids(5))


def test_late_labels_in_a_table_and_scores_in_a_delta_table(lake, run):
    import deltalake

    rows = pq.read_table(lake.root / "data")

    def labels_up_to(day):
        known = rows.filter(pc.field("late") & (pc.field("id") < (day + 1) * lake.ROWS))
        pq.write_table(pa.table({"id": known["id"], "claim": known["late"]}), lake.root / "claims")

    lake.configure(
        fit=["--label", "coalesce(claim, false)", *LDA[2:]],
        labels=str(lake.root / "claims"),
        on="id",
        label_delay_days=1,
        scores=str(lake.root / "scores.delta"),
        predict=["--proba"],
    )
    for day in (5, 7, 7):
        labels_up_to(day - 2)
        code, results, errors = run(day)
        assert (code, lake.latest()) == (0, day), errors
    positives = sum(rows["late"].to_pylist()[: 3 * lake.ROWS])
    assert results["train"]["class_counts"]["true"] == positives
    scores = deltalake.DeltaTable(lake.root / "scores.delta").to_pyarrow_table().sort_by("id")
    assert scores["id"].to_pylist() == lake.ids(5) + lake.ids(6) + lake.ids(7)
    truth = rows["late"][4 * lake.ROWS : 5 * lake.ROWS]
    auc = roc_auc_score(truth, scores["proba_true"][: lake.ROWS])
    assert status(run)[5]["quality"]["auc"] == pytest.approx(auc)
    assert "in place of" not in errors

    # The labels stop coming, and day 6 is not taken for a day without positives.
    code, _, errors = run(8)
    assert (code, "0 rows are 'true'" in errors, lake.latest()) == (3, True, 7)
    assert run(10, "--step", "train")[1]["train"]["rows"] == 5 * lake.ROWS


def test_a_rollback_holds_until_a_later_candidate_passes(lake, run):
    assert (run(4)[0], run(0, "--rollback")[0], run(5)[0]) == (0, 2, 0)
    assert run(0, "--rollback")[1]["rollback"]["was"] == str(lake.day(5))
    assert (run(5, "--step", "publish")[0], lake.latest()) == (0, 4)
    results = run(6)[1]
    assert (results["gate"]["rival"], scored_by(results)) == (str(lake.day(4)), 6)
    assert scored_by(run(5, "--step", "score")[1]) == 4
    assert status(run)[5]["candidate"] == "withdrawn"
    assert run(0, "--rollback", str(lake.day(5)))[0] == 0
    assert scored_by(run(7, "--step", "score")[1]) == 5


def test_models_on_an_object_store(lake, run):
    with running_s3() as server:
        url = server.new_bucket() + "/models"
        lake.configure(models=url, max_false_alarm=None, keep_days=1)
        code, results, errors = run(4)
        assert code == 0, errors
        models = Models(url)
        models.copy(f"published/{lake.day(4)}", f"published/{lake.day(3)}")
        assert run(0, "--rollback")[0] == run(5, "--step", "clean")[0] == 0
        assert (models.days("published"), models.latest()) == ([lake.day(3)], lake.day(3))
        shown = commands.streamclf(Settings.load(), "show", f"{url}/published/latest")
        assert shown["checksum"] == results["score"]["model_checksum"]
        assert status(run)[4]["rows"] == lake.ROWS


def test_old_models_are_deleted_but_not_the_one_in_use(lake, run):
    lake.configure(keep_days=1)
    assert (run(4)[0], run(5)[0]) == (0, 0)
    lake.configure(keep_days=1, require=["accuracy > 1"])
    code, _, errors = run(6)
    kept = sorted(
        path.relative_to(lake.root).parts[1:] for path in lake.root.glob("models/[dp]*/2*")
    )
    assert (code, kept) == (0, [("days", "2026-03-06"), ("published", "2026-03-05")])
    assert "past keep_days" in errors


def test_unfinished_work_and_a_folder_without_history(lake, run):
    assert run(4)[0] == 0
    shutil.rmtree(lake.root / "models" / "history")
    (lake.root / "models" / "days" / str(lake.day(5)) / "trained" / ".streamclf").mkdir(
        parents=True
    )
    code, results, _ = run(6)
    assert (code, results["train"]["new_rows"], lake.latest()) == (0, 2 * lake.ROWS, 6)
    assert status(run)[4]["candidate"] == "published"


def test_the_default_model_trains_on_later_days_too(lake, run):
    lake.configure(fit=["--label", "late"])
    assert run(4)[0] == 0
    code, results, errors = run(5)
    assert (code, results["train"]["rows"]) == (0, 2 * lake.ROWS), errors


def test_the_status_shows_errors_as_text(lake, run):
    assert "not run" in run(0, "--status")
    assert (run(4)[0], run(5)[0]) == (0, 0)
    lake.configure(command=["sh", "-c", r"printf '<script>\033[2J' >&2; exit 3"])
    assert run(6)[0] == 3
    text = run(0, "--status", "--html", str(lake.root / "status.html"))
    page = (lake.root / "status.html").read_text()
    assert ("<script>" in text, "\033" in text, "<script>" in page) == (True, False, False)
    assert f"2026-03-04: {status(run)[4]['quality']['auc']:.4g}" in page


def test_an_unreachable_cluster_exits_75(lake, run, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "0.2s")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        command = [sys.executable, "-m", "streamclf"]
        lake.configure(options=["--scheduler", address], retries=0, command=command)
        code, results, errors = run(4, "--step", "train")
    assert (code, results) == (75, {})
    assert address in errors


@pytest.mark.parametrize(
    ("ending", "expected"),
    [("exit 143", 75), ("exit 137", 75), ("kill -KILL $$", 75), ("exit 130", 130)],
)
def test_a_killed_command_is_retried_but_not_after_ctrl_c(lake, run, ending, expected):
    lake.configure(command=["sh", "-c", ending])
    code, _, errors = run(4, "--step", "train")
    assert (code, "Retry in" in errors) == (expected, expected == 75)


def test_late_data_is_retried_and_the_script_exits_75(lake):
    command = [sys.executable, "-m", "pipelines.cron", str(lake.day(3))]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("no day=2026-02-28")) == (75, 2)


def test_a_day_that_is_still_being_written_is_awaited_and_scored_later(lake, run):
    assert run(4)[0] == 0
    folder = lake.root / "data" / f"day={lake.day(5)}"
    (folder / "part.parquet").rename(folder / "_temporary")
    code, _, errors = run(5, "--step", "score")
    assert (code, errors.count("Retry in")) == (75, 1)
    code, results, _ = run(6)
    assert (code, "no day=2026-03-05" in results["gate"]["held_back"]) == (0, True)
    (folder / "_temporary").rename(folder / "part.parquet")
    assert run(7, "--step", "score")[1]["score"]["caught_up"] == [str(lake.day(5))]


def test_a_partition_that_cannot_be_listed_is_not_left_out(lake, run, monkeypatch):
    working = LocalFileSystem.ls

    def ls(self, path, *arguments, **options):
        if path.endswith(f"day={lake.day(1)}"):
            raise OSError("Failure")
        return working(self, path, *arguments, **options)

    monkeypatch.setattr(LocalFileSystem, "ls", ls)
    code, _, errors = run(5, "--step", "train")
    assert (code, "cannot be listed" in errors) == (75, True)


def test_a_restated_partition_is_followed(lake, run):
    assert run(4, "--step", "train")[0] == 0
    lake.write(1, drift=0.1)
    code, results, errors = run(5, "--step", "train")
    assert (code, results["train"]["rows"]) == (0, 2 * lake.ROWS)
    assert f"day={lake.day(1)}" in errors


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"fit": "--label y"}, "fit must be a list"),
        ({"fit": ["--model", "lda"]}, "name the label"),
        ({"retrys": 1}, "is it retries?"),
        ({"data": None}, "data must be set"),
        ({"labels": "claims"}, "labels needs on"),
        ({"decide": ["--min-recall=0.9"]}, "two rules"),
        ({"predict": ["--append"]}, "--append"),
        ({"label_delay_days": -1}, "label_delay_days"),
        ({"label_delay_days": 7, "keep_days": 7}, "before its scores can be judged"),
        ({"max_false_alarm": 5}, "between 0 and 1"),
        ({"models": "out", "scores": "out/"}, "different places"),
    ],
)
def test_bad_settings_are_named(lake, capsys, change, named):
    lake.configure(**change)
    with pytest.raises(SystemExit, match="2"):
        cron.main([])
    assert named in capsys.readouterr().err.splitlines()[-1]


def test_a_missing_command_is_a_usage_error(lake, run):
    lake.configure(command=[str(lake.root / "absent")])
    code, _, errors = run(4)
    assert (code, "full path" in errors) == (2, True)


def test_the_example_settings_load(monkeypatch):
    monkeypatch.setenv("STREAMCLF_DAILY_CONFIG", str(ROOT / "pipelines" / "daily.toml"))
    assert Settings.load().max_false_alarm == 0.05


@pytest.mark.parametrize("key_type", [None, "string", "timestamp[us]"])
def test_a_window_of_three_classes_slides(lake, run, key_type):
    import deltalake

    for day in range(1, 9):
        lake.write(day, label=lambda late: "late" if late else "early", third_class="cancelled")
    if key_type:
        rows = pq.read_table(lake.root / "data", filters=pc.field("id") < 7000)
        days = rows["day"].cast("string").cast(key_type)
        if key_type.startswith("time"):
            days = pc.add(days, pa.scalar(3600, pa.duration("s")))
        deltalake.write_deltalake(
            lake.root / "t", rows.set_column(4, "day", days), partition_by="day"
        )
    lake.configure(
        **{"data": str(lake.root / "t")} if key_type else {},
        fit=[*LDA, "--where", "id % 2 == 0"],
        max_false_alarm=None,
        on="id",
        tolerance=0.05,
        window_days=2,
        retries=0,
    )
    assert run(5)[0] == 0
    code, results, errors = run(6)
    assert (code, lake.latest(), "in place of" in errors) == (0, 6, False), errors
    counts = [results["train"][key] for key in ("rows", "forgotten_rows", "files_read")]
    assert counts == [lake.ROWS, lake.ROWS // 2, 1]
    assert (len(results["gate"]["classes"]), sorted(lake.scored_ids(6))) == (3, lake.ids(6))
    assert results["judge"]["rows"] == lake.ROWS
    assert run(9, "--step", "score")[0] == 75
    if key_type:
        lake.configure(scores=str(lake.root / "scores.delta"))
        assert run(6, "--step", "score")[0] == (2 if key_type.startswith("time") else 0)
