"""Delta and Iceberg tables, against their own libraries' readers."""

import json
import os
import shutil
import sys
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest, types
from pyroaring import BitMap64

import streamclf
from streamclf import DataError, LeastSquaresClassifier, LogisticClassifier, UsageError
from streamclf.expressions.expression import parse
from streamclf.sources.opening import open_files
from streamclf.sources.tables.deletions import PositionDeletes
from streamclf.sources.tables.delta import _Z85
from streamclf.stores.locations import Location
from tests.sources import reading
from tests.sources.lakes import Delta, Iceberg, rows
from tests.stores.s3 import running_s3

pytestmark = pytest.mark.filterwarnings("ignore")
either = pytest.mark.parametrize("kind", [Delta, Iceberg])


def opened(path, where=None, version=None):
    return open_files([str(path)], reading.mapper, None, where and parse(where), version)


def ours(path, where=None, version=None, **options):
    values = reading.read(opened(path, where, version), None, where, **options)
    return in_order(
        [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    )


def in_order(records):
    return sorted(
        records if isinstance(records, list) else records.to_pylist(), key=lambda r: r["id"]
    )


@either
def test_every_version_is_what_the_library_reads(kind, tmp_path):
    lake = kind(tmp_path, rows(0))
    history = {}
    for change in (
        lambda: lake.append(rows(40)),
        lambda: lake.delete("id < 10"),
        lambda: lake.merge(rows(70, 20)),
        lake.compact,
        lambda: lake.overwrite(rows(200)),
        lambda: kind is Delta and lake.table.create_checkpoint(),
        lake.evolve,
    ):
        change()
        history[lake.version] = in_order(lake.read())
        assert ours(lake.path) == history[lake.version]
    for version, expected in history.items():
        assert ours(lake.path, None, version) == expected
    positive = [row for row in expected if (row["x"] or 0) > 0 and row["day"] == 1]
    assert ours(lake.path, "x > 0 and day == 1") == positive


def test_nested_fields_are_bound_by_id(tmp_path):
    inner = [{"a": 1, "b": "p"}, None, {"a": 3, "b": None}]
    pairs = pa.array([[("k", each)] for each in inner], pa.map_(pa.string(), pa.array(inner).type))
    data = pa.table({"id": [0, 1, 2], "s": inner, "l": [inner, None, []], "m": pairs})
    lake = Iceberg(tmp_path, data, ())
    with lake.table.update_schema() as update:
        update.rename_column("s.a", "z").delete_column("s.b")
        update.rename_column("l.element.a", "z").rename_column("m.value.a", "z")
    from pyiceberg.types import StringType

    lake.table.update_schema().add_column(("s", "b"), StringType()).commit()
    found = ours(lake.path, batch_rows=2)
    assert [row.pop("s.z") for row in found] == [1, None, 3]
    assert [row.pop("s.b") for row in found] == [None] * 3
    assert found == in_order(lake.read())
    assert reading.read(opened(lake.path), ["s.b"]) == {"s.b": [None] * 3}


def z85(data):
    numbers = [int.from_bytes(data[at : at + 4].ljust(4, b"\0")) for at in range(0, len(data), 4)]
    return "".join(
        _Z85[number // 85**power % 85] for number in numbers for power in range(4, -1, -1)
    )


def framed(positions):
    data = bytes.fromhex("d1d33964") + BitMap64(positions).serialize()
    return len(data).to_bytes(4) + data + zlib.crc32(data).to_bytes(4)


@pytest.mark.parametrize("storage", "ui")
def test_deletion_vectors(storage, tmp_path):
    """deltalake reads them but does not write them, so the commit is made by hand."""
    lake = Delta(
        tmp_path, rows(0), partition_by=None, configuration={"delta.enableDeletionVectors": "true"}
    )
    model = LeastSquaresClassifier().fit(lake.path, "y")
    log, frame = Path(lake.path, "_delta_log"), framed([0, 7, 8, 39])
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    add = next(each["add"] for each in actions if "add" in each)
    vector = {"storageType": storage, "sizeInBytes": len(frame) - 8, "cardinality": 4}
    file = Path(lake.path, f"deletion_vector_{UUID(int=5)}.bin")
    file.write_bytes(b"\1" + frame)
    vector |= {"pathOrInlineDv": z85(UUID(int=5).bytes if storage == "u" else frame[4:-4])}
    vector |= {"offset": 1} if storage == "u" else {}
    commit = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    expected = in_order(lake.read())
    assert len(expected) == 36
    assert ours(lake.path, batch_rows=8, shard_rows=15) == expected
    assert model.predict(lake.path).compute().shape == (36,)
    with pytest.raises(DataError, match="`sync=True`"):
        model.update(lake.path)
    assert model.evaluate(lake.path).training_rows == 36
    with pytest.raises(DataError, match="were in the fit"):
        model.decide(lake.path, coverage=0.5)
    lake.table.alter.set_table_properties({"delta.enableDeletionVectors": "false"})
    assert ours(lake.path) == expected
    if storage == "u":
        file.write_bytes(b"\1" + frame[:-6] + b"\7" + frame[-5:])
        with pytest.raises(DataError, match=r"deleted rows in .* is damaged"):
            ours(lake.path)
        file.unlink()
        with pytest.raises(DataError, match="vacuumed"):
            ours(lake.path)


def add_deletes(lake, path, content):
    """pyiceberg reads delete files but does not write them, so one is added as if it were data."""
    file = manifest.DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=manifest.FileFormat.PARQUET,
        partition=manifest.Record(),
        record_count=3,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    with lake.table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def test_position_deletes_are_applied_and_equality_deletes_refused(tmp_path):
    lake = Iceberg(tmp_path, rows(0), ())
    (first,) = (task.file.file_path for task in lake.table.scan().plan_files())
    lake.append(rows(40))
    listed = pa.table({"file_path": ["elsewhere", first, first], "pos": [1, 2, 39]})
    pq.write_table(listed, tmp_path / "deletes.parquet", row_group_size=2)
    add_deletes(lake, tmp_path / "deletes.parquet", manifest.DataFileContent.POSITION_DELETES)
    assert ours(lake.path, batch_rows=16) == in_order(lake.read())
    assert len(lake.read()) == 78
    add_deletes(lake, tmp_path / "deletes.parquet", manifest.DataFileContent.EQUALITY_DELETES)
    with pytest.raises(DataError, match="uses equality deletes"):
        opened(lake.path)


def test_a_puffin_file_gives_each_data_file_its_own_bitmap(tmp_path):
    body, blobs = b"PFA1", []
    for name, positions in {"a": [1, 2**33], "b": [5]}.items():
        place = {"offset": len(body), "length": len(framed(positions))}
        blobs.append(place | {"properties": {"referenced-data-file": name}})
        body += framed(positions)
    footer = json.dumps({"blobs": blobs}).encode()
    (tmp_path / "p").write_bytes(
        body + b"PFA1" + footer + len(footer).to_bytes(8, "little") + b"PFA1"
    )
    assert list(PositionDeletes("a", (), (Location.parse(tmp_path / "p"),)).positions()) == [
        1,
        2**33,
    ]


@pytest.mark.parametrize(
    ("partition", "where", "files"),
    [
        (None, "day == 1", 1),
        (("day", "identity"), "day != 1", 2),
        (("at", "day"), "at >= '2026-01-03' and at < '2026-01-04T01:00'", 2),
        (("at", "month"), "at > '2026-01-31T23:59:59.999999'", 1),
        (("id", "truncate[10]"), "not (id < 19)", 3),
        (("word", "truncate[1]"), "word == 'b'", 1),
        (("id", "bucket[8]"), "id in [3] and x > -9", 1),
    ],
)
def test_only_the_partitions_that_pass_are_opened(partition, where, files, tmp_path):
    start = datetime(2026, 1, 1, 12, tzinfo=UTC)
    data = rows(0).append_column("at", [[start + timedelta(days) for days in range(40)]])
    lake = Iceberg(tmp_path, data, [partition]) if partition else Delta(tmp_path, data)
    passing = {file.path for file in opened(lake.path, where).files}
    assert len(passing) == files
    for file in {str(path) for path in Path(lake.path).rglob("*.parquet")} - passing:
        os.remove(file)
    assert (
        ours(lake.path, where) == data.filter(parse(where).mask(data.to_batches()[0])).to_pylist()
    )


@either
def test_an_update_never_counts_a_row_twice(kind, tmp_path):
    lake = kind(tmp_path, rows(0))
    models = [
        each(l2=0.1).fit(lake.path, "y") for each in (LeastSquaresClassifier, LogisticClassifier)
    ]
    assert models[0].result_.table_versions == {lake.path: lake.version}
    lake.append(rows(40, day=3))
    for model, files_read in zip(models, (1, 4), strict=True):
        model.update(streamclf.read(lake.path).where("day == 3"))
        assert (model.result_.rows, model.result_.files_read) == (80, files_read)
        fresh = type(model)(l2=0.1, exclude="day").fit(lake.read(), "y")
        np.testing.assert_allclose(
            model.decision_function(rows(0)), fresh.decision_function(rows(0)), atol=1e-5
        )
    model = models[0]
    lake.delete("day = 0")
    lake.append(rows(80, day=4))
    model.update(streamclf.read(lake.path).where("day == 4"))
    assert model.result_.rows == 120
    assert "--sync" in model.result_.warnings[0]
    with pytest.raises(DataError, match="`sync=True`"):
        models[1].update(streamclf.read(lake.path).where("day == 4"))
    lake.append(rows(120, day=4))
    lake.compact()
    with pytest.raises(DataError, match=r"count twice.*`sync=True`"):
        model.update(lake.path)


@either
def test_a_job_is_of_one_version(kind, tmp_path):
    lake = kind(tmp_path, rows(0))
    model, first = LeastSquaresClassifier().fit(lake.path, "y"), lake.version
    model.save(tmp_path / "model")
    lazy = model.predict(lake.path)
    model.predict_to(lake.path, tmp_path / "out")
    lake.overwrite(rows(100, 9))
    assert len(lazy.compute()) == 40
    assert model.predict_to(streamclf.read(lake.path, table_version=first), tmp_path / "out").reused
    with pytest.raises(UsageError, match="another job"):
        model.predict_to(lake.path, tmp_path / "out")
    assert (
        model.predict_to(streamclf.read(lake.path).where("day == 9"), tmp_path / "none").rows == 0
    )


@either
def test_bad_tables_get_clear_errors(kind, tmp_path, monkeypatch):
    lake = kind(tmp_path, rows(0))
    first, old = lake.version, next(Path(lake.path).rglob("*.parquet"))
    with pytest.raises(DataError, match=r"has no (version|snapshot) 77"):
        opened(lake.path, None, 77)
    with pytest.raises(UsageError, match="--table-version is for one"):
        opened(reading.write(tmp_path / "plain", {"x": [1]}), None, 0)
    with pytest.raises(DataError, match="own folder"):
        opened(old)
    lake.delete("id >= 0")
    with pytest.raises(DataError, match="is empty"):
        opened(lake.path)
    old.unlink()
    with pytest.raises(DataError, match=f"{old.name}, which is missing.*vacuumed"):
        opened(lake.path, None, first)
    lake.append(rows(0))
    last = max(Path(lake.path).glob("*/0*.json"))
    for kept in (200, 0):
        last.write_bytes(last.read_bytes()[:kept])
        with pytest.raises(DataError, match="cut"):
            opened(lake.path)
    for module in ("deltalake", "pyiceberg.io.pyarrow"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"streamclf\[{kind.__name__.lower()}\]"):
        opened(lake.path)


def test_a_delta_log_with_a_gap_or_an_unknown_feature(tmp_path):
    lake = Delta(tmp_path, rows(0))
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= dict.fromkeys(["readerFeatures", "writerFeatures"], ("timeWarp",))
    (commit := Path(lake.path, f"_delta_log/{2:020}.json")).write_text(
        json.dumps({"protocol": protocol})
    )
    with pytest.raises(DataError, match=r"is cut.*001\.json"):
        opened(lake.path)
    commit.rename(commit.with_name(f"{1:020}.json"))
    with pytest.raises(DataError, match="timeWarp"):
        opened(lake.path)


def test_ways_to_name_an_iceberg_table(tmp_path, monkeypatch):
    lake = Iceberg(tmp_path, rows(0))
    current = Path(lake.table.metadata_location)
    monkeypatch.setattr(
        "pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"lake": lake.catalog.properties}}
    )
    shutil.copy(current, current.with_name(current.name[:6] + "rival.metadata.json"))
    with pytest.raises(DataError, match=r"could be any of.*rival"):
        opened(lake.path)
    (current.parent / "version-hint.text").write_text(current.name)
    for name in (current, lake.path, "iceberg://lake/ns.t"):
        assert ours(name) == rows(0).to_pylist()
    model = LeastSquaresClassifier().fit("iceberg://lake/ns.t", "y")
    assert model.predict_to("iceberg://lake/ns.t", tmp_path / "out").rows == 40
    with pytest.raises(DataError, match="no table"):
        opened("iceberg://lake/ns.other")


def test_tables_on_s3(tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    with running_s3() as server:
        bucket = server.new_bucket()
        server.fs.put(Delta(tmp_path, rows(0)).path, f"{bucket}/delta", recursive=True)
        settings = {
            "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
            "s3.endpoint": server.environment["AWS_ENDPOINT_URL"],
        }
        catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=bucket, **settings)
        catalog.create_namespace("ns")
        catalog.create_table("ns.t", rows(0).schema).append(rows(0))
        for path in ("delta", "ns/t"):
            assert ours(f"{bucket}/{path}") == rows(0).to_pylist()


@either
def test_training_rows_are_counted_after_a_compaction(kind, tmp_path):
    lake = kind(tmp_path, rows(0))
    lake.append(rows(40))
    model = LeastSquaresClassifier().fit(streamclf.read(lake.path).where("id < 50"), "y")
    lake.compact()
    lake.append(rows(10, day=3))
    for where, count in {"id >= 50 or day == 3": 0, "id >= 30 or day == 3": 20}.items():
        data = streamclf.read(lake.path).where(where)
        found = model.evaluate(data)
        with_array = model.evaluate(data, np.arange(found.rows) % 2)
        if count:
            with pytest.raises(DataError, match="in the fit"):
                model.decide(data, coverage=0.5)
        else:
            assert model.decide(data, coverage=0.5).result_.rows == found.rows
        for result in (found, with_array):
            assert result.training_rows == count


def test_iceberg_changes_columns_without_a_snapshot(tmp_path):
    lake = Iceberg(tmp_path, rows(0).append_column("last", rows(0)["x"]))
    lake.table.update_schema().rename_column("x", "u").commit()
    model = LogisticClassifier(l2=0.1).fit(streamclf.read(lake.path).where("day < 2"), "y")
    assert model.update(streamclf.read(lake.path).where("day == 2")).result_.rows == 40
    model.save(tmp_path / "model")
    model.predict_to(lake.path, tmp_path / "out")
    data = streamclf.read(lake.path).where("last is None or last > 0")
    summed = LeastSquaresClassifier(features="u", keep_summaries=True).fit(data, "y")
    lake.table.update_schema().rename_column("last", "other").rename_column("id", "last").commit()
    assert summed.update(data, sync=True).result_.rows == 39
    lake.table.update_schema().rename_column("last", "id").commit()
    lake.table.update_schema().delete_column("other").commit()
    lake.table.update_schema().add_column("last", types.DoubleType()).commit()
    assert not model.predict_to(lake.path, tmp_path / "out", overwrite=True).reused
    lake.table.update_schema().delete_column("last").commit()
    lake.table.update_schema().add_column("last", types.DoubleType()).commit()
    with pytest.raises(UsageError, match="another job"):
        model.predict_to(lake.path, tmp_path / "out")


def test_a_default_is_read_or_refused(tmp_path):
    lake = Iceberg(tmp_path, rows(0))
    lake.table.update_schema().add_column("flag", types.BooleanType(), default_value=True).commit()
    assert {row["flag"] for row in ours(lake.path)} == {True}
    lake.table.update_schema().add_column("raw", types.BinaryType(), default_value=b"a").commit()
    with pytest.raises(DataError, match=r"a default for the .*binary field 'raw'"):
        opened(lake.path)


def test_a_deltalake_that_hides_deletion_vectors_is_refused(tmp_path, monkeypatch):
    lake = Delta(tmp_path, rows(0))
    monkeypatch.setattr("deltalake.__version__", "1.2.1")
    with pytest.raises(UsageError, match=r"1\.7 or later"):
        opened(lake.path)
