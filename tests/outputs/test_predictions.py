import datetime as dt
import decimal
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamclf.errors import DataError, TransientError, UsageError
from streamclf.outputs import publishing
from tests.outputs.outputs import (
    ROOMY,
    in_turn,
    prediction_output,
    save_numbers,
    save_tables,
    snapshot,
    write_numbers,
)


def numbers(folder):
    return [
        n for part in sorted(folder.glob("*.parquet")) for n in pq.read_table(part)["n"].to_pylist()
    ]


def stop_after_first_part(folder, error, job="job", **options):
    output = prediction_output(folder, job, **options).__enter__()
    output.begin("plan", 2, ROOMY)
    write_numbers(output, 0, [1, 2])
    output.__exit__(type(error), error, None)


def test_parts_sort_in_input_order_and_are_on_record(tmp_path):
    out = tmp_path / "out"
    save_numbers(out, [[n] if n % 5 else [] for n in range(15)])
    assert numbers(out) == [n for n in range(15) if n % 5]
    record = json.loads((out / "_streamclf.json").read_text())
    assert record["files"] == {part.name: part.stat().st_size for part in out.glob("*.parquet")}
    assert (record["job"], record["result"]) == ("job", {"rows": 12})
    assert (out / "_SUCCESS").exists()
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("parts", [[], [[], []]])
def test_no_rows_still_have_a_schema(tmp_path, parts):
    save_numbers(tmp_path / "out", parts)
    table = pq.read_table(tmp_path / "out")
    assert (table.column_names, len(table)) == (["n"], 0)


def test_pages_carry_checksums(tmp_path):
    table = pa.table({"score": np.random.default_rng(0).random(1000)})
    save_tables(tmp_path / "out", table.schema, [table])
    part = tmp_path / "out/part-00000.parquet"
    assert pq.read_metadata(part).row_group(0).column(0).statistics is None
    data = bytearray(part.read_bytes())
    data[4000] ^= 1
    part.write_bytes(data)
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(part, page_checksum_verification=True)


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (pa.string_view(), pa.array(["a", None], pa.large_string())),
        (pa.string_view(), pa.array(["a", None]).dictionary_encode()),
        (pa.binary_view(), pa.array([b"a", None], pa.large_binary())),
        (pa.string(), pa.array(["a", None, "a"]).dictionary_encode()),
        (pa.dictionary(pa.int32(), pa.string(), True), pa.array(["b", None, "a"])),
        (pa.int64(), pa.array([2**53 + 1, None]).dictionary_encode()),
        (pa.decimal128(30, 2), pa.array([decimal.Decimal("1.25"), None], pa.decimal128(30, 2))),
        (pa.timestamp("us", "Asia/Tokyo"), pa.array([1, None], pa.timestamp("us", "Asia/Tokyo"))),
        (pa.date32(), pa.array([dt.date(2020, 1, 1), None]).dictionary_encode()),
        (pa.struct([("a", pa.list_(pa.int64()))]), pa.array([{"a": [1, None]}, None])),
        (pa.null(), pa.nulls(2)),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_columns_are_written_in_the_schemas_type(tmp_path, kind, given):
    save_tables(tmp_path / "out", pa.schema([("x", kind)]), [pa.table({"x": given})])
    found = pq.read_table(tmp_path / "out")["x"]
    assert (found.type, found.to_pylist()) == (kind, given.to_pylist())


def test_joined_dictionaries_may_outgrow_their_index_type(tmp_path):
    values = [str(n) for n in range(300)]
    schema = pa.schema([("x", pa.dictionary(pa.int8(), pa.string()))])
    save_tables(tmp_path / "out", schema, [pa.table({"x": values})])
    assert pq.read_table(tmp_path / "out")["x"].to_pylist() == values


def test_a_part_written_several_times_at_once_counts_once(tmp_path):
    with prediction_output(tmp_path / "out") as output, ThreadPoolExecutor(4) as pool:
        output.begin("plan", 1, ROOMY)
        list(pool.map(lambda _: write_numbers(output, 0, range(5000)), range(4)))
        output.commit({}, in_turn)
    assert numbers(tmp_path / "out") == list(range(5000))


def test_a_part_that_fails_midway_is_not_taken_for_whole(tmp_path):
    def batches():
        yield pa.record_batch({"n": [1]})
        raise OSError("the input's own fault")

    with prediction_output(tmp_path / "out") as output:
        output.begin("plan", 1, ROOMY)
        with pytest.raises(OSError, match="the input's own fault"):
            output.writer.write(0, batches(), dict)
        with pytest.raises(TransientError, match="Only 0 of the 1 parts"):
            output.commit({}, in_turn)
    assert snapshot(tmp_path) == {}


def test_the_same_job_redoes_only_what_is_missing(tmp_path):
    out = tmp_path / "out"
    stop_after_first_part(out, KeyboardInterrupt())
    assert not out.exists()
    assert duckdb.sql(f"from glob('{tmp_path}/**/*.parquet')").fetchall() == []
    assert (save_numbers(out), save_numbers(out)) == ([1], [])
    assert save_numbers(out, overwrite=True) == [0, 1]
    assert (numbers(out), os.listdir(tmp_path)) == ([1, 2, 3], ["out"])


def test_another_job_or_plan_or_a_cut_part_is_not_resumed(tmp_path):
    for job, plan in (("other", "plan"), ("job", "other"), (None, "plan"), ("job", "plan")):
        stop_after_first_part(tmp_path / "out", TransientError())
        if (job, plan) == ("job", "plan"):
            next(tmp_path.rglob("*.part")).write_bytes(b"PAR1")
        with prediction_output(tmp_path / "out", job) as output:
            assert output.begin(plan, 2, ROOMY) == {}


@pytest.mark.parametrize("lost", ["part-00001.parquet", "_SUCCESS"])
def test_a_damaged_output_is_not_called_finished(tmp_path, lost):
    save_numbers(tmp_path / "out")
    (tmp_path / "out" / lost).unlink()
    assert save_numbers(tmp_path / "out") == [0, 1]


def test_a_refusal_leaves_the_old_output_and_no_trace(tmp_path):
    save_numbers(tmp_path / "out")
    before = snapshot(tmp_path)
    with pytest.raises(UsageError, match="--overwrite"):
        save_numbers(tmp_path / "out", job="other")
    stop_after_first_part(tmp_path / "out", DataError(), "other", overwrite=True)
    stop_after_first_part(tmp_path / "new/deep/out", DataError())
    assert snapshot(tmp_path) == before


def test_foreign_files_are_never_replaced_even_if_they_come_late(tmp_path):
    out = tmp_path / "out"
    save_numbers(out)
    with prediction_output(out, overwrite=True) as output:
        output.begin("plan", 0, ROOMY)
        (out / "part-99999.parquet").write_text("mine")
        with pytest.raises(UsageError, match=r"did not write .*part-99999"):
            output.commit({}, in_turn)
    (out / "_streamclf.json").unlink()
    with pytest.raises(UsageError, match="did not write"):
        save_numbers(out, overwrite=True)
    with pytest.raises(UsageError, match="is a file"):
        save_numbers(out / "part-99999.parquet", overwrite=True)
    assert (out / "part-99999.parquet").read_text() == "mine"


KILLED_BETWEEN_RENAMES = """
import os, sys
from streamclf.outputs import publishing
from tests.outputs.outputs import save_numbers
rename = os.rename
publishing._exchange = lambda *paths: False
os.rename = lambda *paths: (rename(*paths), os.kill(os.getpid(), 9))
save_numbers(sys.argv[1], [[7]], job="other", overwrite=True)
"""


def test_the_old_output_survives_a_kill_between_the_renames(tmp_path, pytestconfig):
    out = tmp_path / "out"
    save_numbers(out)
    command = [sys.executable, "-c", KILLED_BETWEEN_RENAMES, out]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -9
    assert not out.exists()
    with pytest.raises(UsageError, match="--overwrite"):
        save_numbers(out, job="third")
    assert numbers(out) == [1, 2, 3]


def test_two_renames_do_where_folders_cannot_be_exchanged(tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "_exchange", lambda *paths: False)
    save_numbers(tmp_path / "out")
    save_numbers(tmp_path / "out", [[7]], overwrite=True)
    assert (numbers(tmp_path / "out"), os.listdir(tmp_path)) == ([7], ["out"])


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    save_numbers(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert numbers(tmp_path / "real") == [1, 2, 3]


@pytest.mark.parametrize("name", ["out", "out.zarr"])
def test_a_folder_that_cannot_be_renamed_is_filled_in_place(tmp_path, monkeypatch, name):
    out = tmp_path / name
    out.mkdir()
    monkeypatch.chdir(out)
    save_numbers(out)
    save_numbers(out, [[7]], overwrite=True)
    save_numbers(tmp_path / "renamed" / name, [[7]])
    assert snapshot(os.curdir) == snapshot(tmp_path / "renamed" / name)
