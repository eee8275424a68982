import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem

from pipelines import cron
from pipelines.settings import Settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(lake, capsys):
    def run(day, *options):
        code = cron.main([str(lake.day(day)), *options])
        printed = capsys.readouterr()
        results = {line["step"]: line for line in map(json.loads, printed.out.splitlines())}
        return code, results, printed.err

    return run


def test_a_week_of_retries_backfills_and_bad_days(lake, run):
    code, results, _ = run(5)
    assert (code, results["train"]["rows"], lake.latest()) == (0, 2 * lake.ROWS, 5)
    assert results["gate"]["false_alarm_low"] <= 0.05
    assert lake.scored_ids(5) == lake.ids(5)

    # A backfill sees nothing newer than its day, and leaves `latest` alone.
    code, results, _ = run(4)
    assert (code, results["train"]["rows"], lake.latest()) == (0, lake.ROWS, 5)
    assert results["score"]["model"] == str(lake.published / str(lake.day(4)))

    # Day 6 is missed. On day 7 the update is retried, and then the gate fails.
    before = lake.published_bytes()
    lake.write(6, drift=1)
    lake.fault.write_text("update")
    code, results, errors = run(7)
    assert (code, list(results)) == (4, ["train", "limit"])
    assert errors.count("Retry in") == 1
    assert "false_alarm_low" in errors
    assert sum(results["train"]["class_counts"].values()) == 4 * lake.ROWS
    assert run(7, "--step", "publish")[0] == 4
    assert (lake.published_bytes(), lake.scored_ids(7)) == (before, [])

    # The last good model can still score that day.
    code, results, _ = run(7, "--step", "score")
    assert (code, Path(results["score"]["model"]).name) == (0, str(lake.day(5)))
    assert lake.scored_ids(7) == lake.ids(7)

    # A schema that does not fit is named, and is not retried.
    lake.write(5, delay=lambda value: f"{value} min")
    code, _, errors = run(8)
    assert (code, "delay" in errors, "Retry in" in errors) == (3, True, False)

    # Publishing again changes nothing.
    assert run(4, "--step", "publish")[1]["publish"]["new"] is False
    assert lake.published_bytes() == before


def test_an_unreachable_cluster_exits_75(lake, run, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "0.2s")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        lake.configure(options=["--scheduler", address], retries=0)
        code, results, errors = run(4)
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
    shutil.rmtree(lake.root / "data" / f"day={lake.day(2)}")
    command = [sys.executable, "-m", "pipelines.cron", str(lake.day(5))]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 75
    assert done.stderr.count(f"no day={lake.day(2)}") == 2


def test_a_partition_that_is_still_being_written_has_not_arrived(lake, run):
    folder = lake.root / "data" / f"day={lake.day(2)}"
    (folder / "part.parquet").rename(folder / "_temporary")
    code, _, errors = run(5, "--step", "train")
    assert (code, errors.count("Retry in")) == (75, 1)

    # It does not hold up later days.
    code, results, _ = run(6, "--step", "train")
    assert (code, results["train"]["rows"]) == (0, 2 * lake.ROWS)


def test_a_partition_that_cannot_be_listed_is_not_left_out(lake, run, monkeypatch):
    working = LocalFileSystem.ls

    def ls(self, path, *arguments, **options):
        if path.endswith(str(lake.day(1))):
            raise OSError("Failure")
        return working(self, path, *arguments, **options)

    monkeypatch.setattr(LocalFileSystem, "ls", ls)
    code, _, errors = run(5, "--step", "train")
    assert (code, "cannot be listed" in errors) == (75, True)


def test_a_restated_partition_stops_the_job_until_it_starts_afresh(lake, run):
    assert run(4, "--step", "train")[0] == 0
    lake.write(1, drift=0.1)
    code, _, errors = run(5, "--step", "train")
    assert (code, f"day={lake.day(1)}" in errors) == (3, True)
    (lake.root / "models" / "days").rename(lake.root / "old")
    code, results, _ = run(5, "--step", "train")
    assert (code, results["train"]["rows"]) == (0, 2 * lake.ROWS)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"fit": "--label y"}, "fit"), ({"retrys": 1}, "retrys"), ({"models": "s3://b/m"}, "URL")],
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


@pytest.mark.parametrize("is_table", [False, True])
def test_a_window_of_three_classes_slides(lake, run, is_table):
    import deltalake
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    rows = pq.read_table(lake.root / "data")
    rows = rows.set_column(4, "day", rows["day"].cast("string").cast("date32"))
    deltalake.write_deltalake(
        lake.root / "t", rows.filter(pc.field("id") < 7000), partition_by="day"
    )
    lake.configure(
        **{"data": str(lake.root / "t")} if is_table else {},
        fit=["--label", "carrier", "--features", "delay", "--where", "id % 2 == 0"],
        max_false_alarm=None,
        require=["accuracy >= 0.2"],
        window_days=2,
        retries=0,
    )
    assert run(5, "--step", "train")[0] == 0
    code, results, errors = run(6)
    assert code == 0, errors
    counts = [results["train"][key] for key in ("rows", "forgotten_rows", "files_read")]
    assert counts == [lake.ROWS, lake.ROWS // 2, 1]
    assert (len(results["gate"]["classes"]), sorted(lake.scored_ids(6))) == (3, lake.ids(6))
    assert not is_table or run(7, "--step", "score")[0] == 75
