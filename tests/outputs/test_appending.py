"""`--append`, and Delta tables as outputs. Other programs read the results back."""

import datetime as dt
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import deltalake
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamclf
from streamclf.errors import DataError, UsageError
from streamclf.outputs import publishing
from streamclf.outputs.formats import format_of
from streamclf.outputs.predictions import output_for
from tests.outputs.outputs import ROOMY, in_turn, snapshot
from tests.sources.reading import catalog_of, read
from tests.stores.s3 import running_s3

SCHEMA = pa.schema([("id", pa.int64()), ("day", pa.string())])
both = pytest.mark.parametrize("name", ["out", "out.delta"])


class Killed(BaseException):
    pass


def ids_of(day):
    return list(range(10 * day, 10 * day + 4))


def output_of(url, job, keys=("day",), schema=SCHEMA, append=True, **options):
    options = {"inputs": [], "overwrite": False, "key": job, **options}
    return output_for(format_of(url), append, url=url, job=job, schema=schema, keys=keys, **options)


def stage(output, table):
    done = output.begin("plan", 2, ROOMY)
    for index, half in enumerate((table[: len(table) // 2], table[len(table) // 2 :])):
        if index not in done:
            output.writer.write(index, iter(half.to_batches()), dict)


def add(url, table, job, keys=("day",), **options):
    """Append a table in two parts, and say whether there was anything to do."""
    with output_of(url, job, keys, table.schema, **options) as output:
        if output.finished is None:
            stage(output, table)
            output.commit({"rows": len(table), "warnings": []}, in_turn)
        return output.finished is None


def rows_of(day, ids=None):
    ids = ids_of(day) if ids is None else ids
    return pa.table({"id": ids, "day": [f"d{day}"] * len(ids)}, SCHEMA)


def add_day(url, day, job=None, ids=None, **options):
    return add(url, rows_of(day, ids), job or f"day{day}", **options)


def ids(out):
    """The ids that other programs find."""
    if str(out).endswith(".delta"):
        query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(out))
        found = sorted(pa.table(query.execute("SELECT id FROM t").read_all())["id"].to_pylist())
        assert sorted(pl.read_delta(str(out))["id"]) == found
        return found
    return sorted(n for (n,) in duckdb.sql(f"select id from '{out}/**/*.parquet'").fetchall())


def own_ids(out):
    return sorted(read(catalog_of(out), ["id"])["id"])


@pytest.fixture
def scoring(cli, tmp_path):
    rng = np.random.default_rng(0)

    def write_day(day):
        os.makedirs(folder := f"data/day=2026-03-0{day}")
        x = rng.normal(size=4)
        pq.write_table(pa.table({"id": ids_of(day), "x": x, "y": x > 0}), f"{folder}/a.parquet")

    def score(day, *more, code=0):
        where = ("--where", f"day == '2026-03-0{day}'")
        return cli("predict", "m", "data", *where, "--keep", "id", "--json", *more, code=code)

    write_day(1), write_day(2)
    cli("fit", "data", "--label", "y", "--features", "x", "--model", "least-squares", "-o", "m")
    return score, write_day


@both
def test_the_command_adds_days_and_names_the_model(cli, scoring, tmp_path, name):
    (score, _), out = scoring, tmp_path / name
    daily, checksum = (
        ("--partition-by", "day", "-o", name),
        cli("show", "m", "--json").json["checksum"],
    )
    assert score(1, *daily).json["model_checksum"] == checksum
    advice = score(2, *daily, code=2).err
    assert "--append" in advice
    assert "day=2026-03-01" in advice
    assert [score(d, *daily, "--append").json["reused"] for d in (2, 2, 1)] == [False, True, True]
    assert ids(out) == own_ids(out) == ids_of(1) + ids_of(2)
    for part in out.glob("day=*/*.parquet"):
        assert pq.read_metadata(part).metadata[b"model_checksum"].decode() == checksum
    if name == "out":
        note = json.loads((out / "_streamclf.json").read_text())
    else:
        note = next(iter(deltalake.DeltaTable(out).history()))["streamclf"]
    assert note["model_checksum"] == checksum
    before = snapshot(tmp_path)
    assert "score_" in score(2, *daily, "--append", "--scores", code=2).err
    assert "--partition-by day" in score(2, "-o", name, "--append", code=2).err
    score(2, *daily, "--append", "--overwrite", code=2)
    assert snapshot(tmp_path) == before
    again = streamclf.load("m").predict_to(
        "data/day=2026-03-02", name, keep="id", partition_by="day", append=True
    )
    assert (again.partitions_replaced, ids(out)) == (1, ids_of(1) + ids_of(2))
    score(2, *daily, "--scores", "--overwrite")
    assert ids(out) == ids_of(2)
    assert score(1, *daily, "--scores", "--append").json["partitions_replaced"] == 0


@both
def test_without_partitions_a_day_is_not_repeated_when_the_data_grows(scoring, tmp_path, name):
    score, write_day = scoring
    score(1, "-o", name)
    score(2, "-o", name, "--append")
    write_day(3)
    for day in (1, 2, 3):
        score(day, "-o", name, "--append")
    assert ids(tmp_path / name) == own_ids(tmp_path / name) == ids_of(1) + ids_of(2) + ids_of(3)
    assert sorted(os.listdir(tmp_path)) == ["data", "m", name]


@pytest.mark.parametrize("name", ["o.csv", "o.csv.gz", "o.orc", "o.iceberg", "o.zarr"])
def test_other_formats_are_refused(scoring, name):
    scoring[0](1, "-o", name, "--append", code=2)
    assert not os.path.exists(name)


@both
def test_thirty_days_from_jobs_that_run_at_once(tmp_path, name):
    days = [*range(30), 3]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda day: add_day(tmp_path / name, day), days))
    assert ids(tmp_path / name) == [n for day in range(30) for n in ids_of(day)]


@both
def test_a_job_commits_while_another_is_staging(tmp_path, name):
    with output_of(out := tmp_path / name, "slow") as slow:
        stage(slow, rows_of(1))
        add_day(out, 2)
        assert ids(out) == ids_of(2)
        slow.commit({"rows": 4}, in_turn)
    assert (ids(out), os.listdir(tmp_path)) == (ids_of(1) + ids_of(2), [name])


@pytest.mark.parametrize("name", ["out", "out.delta", "mounted"])
@pytest.mark.parametrize("keys", [("day",), ()])
def test_a_kill_at_any_step_leaves_whole_days(tmp_path, monkeypatch, name, keys):
    if name == "mounted":  # as on a store, where nothing can be swapped
        monkeypatch.setattr(publishing, "_is_fixed", lambda _: True)
        monkeypatch.setattr(publishing, "_put_folder", lambda *_: False)
    old, new, steps_left = ids_of(1), [5, 6, 7], [-1]

    def step(function):
        def run(*arguments):
            steps_left[0] -= 1
            if steps_left[0] == 0:
                raise Killed
            return function(*arguments)

        return run

    for call in ("replace", "rename", "remove"):
        monkeypatch.setattr(os, call, step(getattr(os, call)))
    for steps in range(4, 30):
        add_day(out := tmp_path / str(steps) / name, 1, keys=keys)
        steps_left[0] = steps
        try:
            add_day(out, 1, "again", new, keys=keys, key="day1")
            break
        except Killed:
            pass
        if name != "mounted" or (out / "_SUCCESS").exists():
            assert own_ids(out) in (old, new)
        add_day(out, 2, keys=keys)
        assert own_ids(out) in (old + ids_of(2), new + ids_of(2))
        add_day(out, 1, "again", new, keys=keys, key="day1")
        assert own_ids(out) == new + ids_of(2)
        assert not list(out.parent.rglob("*.part"))
    assert 5 < steps < 29
    steps_left[0] = -1
    assert ids(out) == new


@both
@pytest.mark.parametrize("keys", [("day",), ()])
def test_no_rows_first_and_later(tmp_path, name, keys):
    for day, held in ((0, []), (1, None), (2, [])):
        add_day(tmp_path / name, day, ids=held, keys=keys)
    assert ids(tmp_path / name) == own_ids(tmp_path / name) == ids_of(1)


def test_a_damaged_folder_is_not_replaced_by_its_last_job_and_old_days_may_go(tmp_path):
    for day in (1, 2, 3):
        add_day(out := tmp_path / "out", day)
    shutil.rmtree(out / "day=d1")
    assert own_ids(out) == ids_of(2) + ids_of(3)
    next(out.glob("day=d3/*")).unlink()
    with pytest.raises(UsageError, match="--append"):
        add_day(out, 3, append=False)
    add_day(out, 4)
    with pytest.raises(DataError, match="lacks"):
        own_ids(out)
    assert add_day(out, 3)
    assert own_ids(out) == ids_of(2) + ids_of(3) + ids_of(4)


@pytest.mark.parametrize("format", [1, 2])
def test_outputs_of_earlier_releases(tmp_path, format):
    stored = Path(__file__).parents[1] / f"stored/format-{format}"
    shutil.copytree(stored / "predictions", out := tmp_path / "out")
    table = pq.read_table(out)
    add(out, table, "more", keys=())
    assert pq.read_table(out).to_pylist() == 2 * table.to_pylist()
    for source, name, why in (
        ("predictions.zarr", "z", "Zarr"),
        ("predictions", "p.delta", "plain"),
    ):
        shutil.copytree(stored / source, tmp_path / name)
        with pytest.raises(UsageError, match=why):
            add(tmp_path / name, table, "more", keys=())


@both
def test_narrower_columns_take_the_outputs_types_and_others_are_refused(tmp_path, name):
    add(out := tmp_path / name, pa.table({"id": [1], "note": ["a"]}), "a", ())
    add(out, pa.table({"note": pa.nulls(1), "id": pa.array([2], pa.int32())}), "b", ())
    add(out, pa.table({"id": [3], "note": pa.array(["c"]).dictionary_encode()}), "c", ())
    with pytest.raises(UsageError, match="'id' holds int64, not double"):
        add(out, pa.table({"id": [4.5], "note": ["d"]}), "d", ())
    assert ids(out) == own_ids(out) == [1, 2, 3]


def test_delta_holds_values_that_it_has_no_type_for(tmp_path):
    moment = dt.datetime(2026, 3, 1, tzinfo=dt.UTC)
    table = pa.table(
        {
            "small": pa.array([255], pa.uint8()),
            "large": pa.array([2**64 - 1], pa.uint64()),
            "zoned": pa.array([moment], pa.timestamp("ns", "Asia/Tokyo")),
            "vector": pa.array([[1.0, 2.0]], pa.list_(pa.float64(), 2)),
            "reasons": [[{"column": "x", "value": 1.0}]],
        }
    )
    add(tmp_path / "t.delta", table, "a", ()), add(tmp_path / "t.delta", table, "b", ())
    assert pl.read_delta(str(tmp_path / "t.delta")).to_dicts() == 2 * table.to_pylist()
    with pytest.raises(DataError, match="does not fit"):
        add(tmp_path / "u.delta", pa.table({"t": pa.array([1], pa.timestamp("ns"))}), "a", ())
    for odd in ({"t": [dt.time(1)]}, {"a": [1], "A": [1]}):
        with pytest.raises(UsageError, match="Delta table cannot"):
            add(tmp_path / "u.delta", pa.table(odd), "a", ())
    assert os.listdir(tmp_path) == ["t.delta"]


@pytest.mark.parametrize(
    "values",
    [
        ["a/b c%:+é", None],
        [dt.date(2026, 3, 1), None],
        [dt.datetime(2026, 3, 1, 5, tzinfo=dt.UTC), dt.datetime(2026, 3, 1, 5, 0, 0, 5, dt.UTC)],
        [dt.datetime(2026, 3, 1), dt.datetime(2026, 3, 2)],
        [True, False],
        [1.0, 2.5],
    ],
    ids=str,
)
def test_partitions_that_another_writer_made_are_replaced(tmp_path, values):
    out = tmp_path / "table"
    deltalake.write_deltalake(out, pa.table({"id": [1, 2], "day": values}), partition_by="day")
    for job in (3, 5):
        add(out, new := pa.table({"id": [job, job + 1], "day": values}), str(job))
        assert pl.read_delta(str(out)).sort("id").to_dicts() == new.to_pylist()


@pytest.mark.parametrize("obstacle", ["constraints", "NOT NULL", "columnMapping", "appendOnly"])
def test_a_table_with_rules_is_refused_and_left_as_it_was(tmp_path, obstacle):
    rows, out = rows_of(1), tmp_path / "table"
    if obstacle == "NOT NULL":
        rows = rows.cast(SCHEMA.set(0, pa.field("id", pa.int64(), False)))
    settings = {
        "columnMapping": {"delta.columnMapping.mode": "name"},
        "appendOnly": {"delta.appendOnly": "true"},
    }
    deltalake.write_deltalake(out, rows, partition_by="day", configuration=settings.get(obstacle))
    if obstacle == "constraints":
        deltalake.DeltaTable(out).alter.add_constraint({"positive": "id > 0"})
    before = snapshot(tmp_path)
    with pytest.raises(UsageError, match=obstacle):
        add_day(out, 1)
    with (
        pytest.raises(UsageError, match=obstacle),
        output_of(out, "j", overwrite=True, append=False),
    ):
        pass
    with pytest.raises(UsageError, match="lie in the Delta table"):
        add_day(out / "day=d2", 2)
    assert snapshot(tmp_path) == before


def test_a_job_is_known_after_compaction_and_forgotten_after_deletion(tmp_path):
    for day in (1, 2):
        add_day(out := tmp_path / "t.delta", day, keys=())
    deltalake.DeltaTable(out).optimize.compact()
    assert not add_day(out, 1, keys=())
    add_day(out, 3, keys=())
    deltalake.DeltaTable(out).delete("day = 'd3'")
    assert add_day(out, 3, keys=())
    assert ids(out) == ids_of(1) + ids_of(2) + ids_of(3)


def test_a_commit_that_loses_a_race_replaces_the_winners_partition(tmp_path, monkeypatch):
    add_day(out := tmp_path / "t.delta", 1)
    move = publishing.move_files

    def move_and_race(*arguments):
        deltalake.write_deltalake(
            out, pa.concat_tables([rows_of(2, [0]), rows_of(3)]), mode="append"
        )
        move(*arguments)

    monkeypatch.setattr(publishing, "move_files", move_and_race)
    add_day(out, 2)
    assert ids(out) == ids_of(1) + ids_of(2) + ids_of(3)


def test_on_a_store():
    with running_s3() as server:
        bucket = server.new_bucket()
        for url in (f"{bucket}/out", f"{bucket}/out.delta"):
            assert [add_day(url, day) for day in (1, 2, 1)] == [True, True, False]
            add_day(url, 1, "again", [7, 8])
            assert own_ids(url) == [7, 8, *ids_of(2)]
        assert not [key for key in server.keys(bucket) if ".streamclf/" in key]


@both
def test_a_grown_input_is_not_added_twice(cli, scoring, tmp_path, name):
    whole = "predict", "m", "data", "--keep", "id", "-o", name
    cli(*whole)
    assert "selected_rows" not in cli(*whole, "--append", "--json").json
    scoring[1](3)
    before = snapshot(tmp_path)
    assert "8 of this job's rows" in cli(*whole, "--append", code=2).err
    assert "5 of this job's rows" in cli(*whole, "--append", "--where", "id > 12", code=2).err
    assert snapshot(tmp_path) == before
    scoring[0](3, "-o", name, "--append")
    assert ids(tmp_path / name) == ids_of(1) + ids_of(2) + ids_of(3)
    cli(*whole, "--where", "id < 20", "--overwrite")
    scoring[0](3, "-o", name, "--append")
    assert ids(tmp_path / name) == ids_of(1) + ids_of(3)


@both
def test_a_late_row_does_not_erase_its_day(cli, scoring, tmp_path, name):
    options = "--keep", "id", "--partition-by", "day", "-o", name, "--append", "--json"
    cli("predict", "m", "data", *options)
    days = [dt.date(2026, 3, day) for day in (1, 3, 3)]
    pq.write_table(pa.table({"id": [15, 30, 31], "x": [0.0] * 3, "day": days}), "new.parquet")
    late = "predict", "m", "new.parquet", *options
    for where in ((), ("--where", "day < '2026-03-02'")):
        assert "4 rows of day=2026-03-01" in cli(*late, *where, code=3).err
    assert ids(tmp_path / name) == ids_of(1) + ids_of(2)
    result = cli(*late, "--where", "day == '2026-03-01'").json
    assert "day=2026-03-01 had 4 rows, which this job's 1 replaced." in result["warnings"]
    assert ids(tmp_path / name) == [15, *ids_of(2)]


@both
def test_a_day_scored_again_leaves_no_rows_under_a_class_that_it_no_longer_has(tmp_path, name):
    for job, classes in (("first", "aabb"), ("second", "aaaa")):
        rows = rows_of(1).append_column("prediction", [list(classes)])
        add(tmp_path / name, rows, job, ("day", "prediction"))
    assert ids(tmp_path / name) == ids_of(1)
    with pytest.raises(UsageError, match="such as the day"):
        add(tmp_path / "other", rows, "third", ("prediction",))


@pytest.mark.parametrize(
    ("first", "second"), [(dt.date(2026, 3, 1), dt.datetime(2026, 3, 1)), ("03", 3), (True, 1)]
)
def test_a_folder_refuses_a_key_that_is_written_another_way(tmp_path, first, second):
    add(tmp_path / "out", pa.table({"id": [1], "day": [first]}), "first")
    before = snapshot(tmp_path)
    with pytest.raises(UsageError, match="type that it had"):
        add(tmp_path / "out", pa.table({"id": [1], "day": [second]}), "second")
    assert snapshot(tmp_path) == before


@both
def test_filters_on_one_file_may_not_overlap_and_may_select_nothing(cli, scoring, tmp_path, name):
    command = "predict", "m", "data/day=2026-03-01", "--keep", "id", "-o", name, "--append"
    for where in ("id <= 10", "id == 12", "id > 99"):
        cli(*command, "--where", where)
    assert "2 of this job's rows" in cli(*command, "--where", "id <= 12", code=2).err
    cli(*command, "--where", "id in [11, 13]")
    assert ids(tmp_path / name) == ids_of(1)


@pytest.mark.parametrize("source", ["rows.csv", "table"])
def test_a_file_that_grows_or_a_compacted_table_is_not_added_twice(cli, scoring, tmp_path, source):
    def grow(day):
        rows = rows_of(day).append_column("x", [[0.5] * 4]).to_pandas()
        rows.to_csv("rows.csv", mode="a", header=day == 1, index=False)
        deltalake.write_deltalake("table", rows, mode="append")
        deltalake.DeltaTable("table").optimize.compact()

    command = "predict", "m", source, "--keep", "id", "-o", "out", "--append"
    for day in (1, 2):
        grow(day)
        cli(*command, "--where", f"day == 'd{day}'")
    grow(3)
    assert "8 of this job's rows" in cli(*command, code=2).err
    assert "4 of this job's rows" in cli(*command, "--where", "day == 'd2'", code=2).err
    assert ids(tmp_path / "out") == ids_of(1) + ids_of(2)
