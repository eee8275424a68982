"""The layouts are built by hand, as Databricks and Spark's file sink write them."""

import json
from urllib.parse import quote

import pytest

from streamclf.errors import DataError
from tests.sources.reading import catalog_of, read, write

PATTERNS = ["", "/*", "/**/*.parquet"]


def numbered(root, names):
    return [write(root / name, {"n": [number]}) for number, name in enumerate(names)]


@pytest.fixture
def batch(tmp_path):
    """Job 1 is overwritten by job 3, which tried one task twice. Job 2 died."""
    names = [f"part-0-tid-{job}-{tag}.parquet" for job, tag in ["1a", "2b", "3c", "3d"]]
    folder = tmp_path / "k=1"
    paths = numbered(folder, names)
    (folder / "_committed_by.txt").write_text("not one of Spark's")
    for job in "123":
        (folder / f"_started_{job}").touch()
    (folder / "_committed_1").write_text(json.dumps({"added": names[:1], "removed": []}))
    (folder / "_committed_3").write_text(json.dumps({"added": names[3:], "removed": names[:1]}))
    return paths


@pytest.fixture
def stream(tmp_path):
    """It has been moved, and its log compacted."""
    names = ["k=a b/part-0.parquet", "k=b/part-0.parquet", "k=b/part-1.parquet", "k=c/x.parquet"]
    (tmp_path / "_spark_metadata").mkdir()
    for file, name in {"8": names[3], "9.compact": names[0], "10": names[2]}.items():
        entry = {"path": f"s3a://lake/old/{quote(name, '/=')}", "action": "add"}
        (tmp_path / "_spark_metadata" / file).write_text(f"v1\n{json.dumps(entry)}")
    return numbered(tmp_path, names)


@pytest.mark.parametrize(("layout", "committed"), [("batch", [3]), ("stream", [0, 2])])
def test_only_committed_files_are_read_from_any_side(tmp_path, request, layout, committed):
    paths = request.getfixturevalue(layout)
    folders = sorted({path.parent for path in paths})
    for given in [*([f"{tmp_path}{pattern}"] for pattern in PATTERNS), folders, paths]:
        catalog = catalog_of(*given)
        assert read(catalog)["n"] == committed
        (warning,) = catalog.warnings
        assert warning.startswith("Left out")
        assert str(paths[1]) in warning
    with pytest.raises(DataError, match="never committed"):
        catalog_of(paths[1])


def test_a_file_that_no_mark_mentions_is_read_aloud(tmp_path, batch):
    write(tmp_path / "k=1/theirs.parquet", {"n": [9]})
    catalog = catalog_of(tmp_path)
    assert read(catalog)["n"] == [3, 9]
    assert "do not mention them" in catalog.warnings[1]


def test_a_batch_that_lost_a_file_is_refused_unless_the_rest_are_named(tmp_path, batch):
    (tmp_path / "k=1/_committed_4").write_text(json.dumps({"added": ["part-1-tid-4-e.parquet"]}))
    with pytest.raises(DataError, match="no longer there"):
        catalog_of(tmp_path)
    assert read(catalog_of(tmp_path / "**/*.parquet"))["n"] == [3]


def test_a_committed_file_that_is_gone_is_named(tmp_path, stream):
    stream[2].unlink()
    assert "no longer there: 'part-1.parquet'" in catalog_of(tmp_path).warnings[1]


@pytest.mark.parametrize(
    ("layout", "name", "text", "message"),
    [
        ("batch", "k=1/_committed_2", "", "not a list of added files"),
        ("stream", "_spark_metadata/11", "v2\n", "not a log of version 1"),
        ("stream", "_spark_metadata/11", 'v1\n{"pa', "not a log of version 1"),
        ("stream", "_spark_metadata/12", "v1\n", "lacks some of its batches"),
    ],
)
def test_a_damaged_record_is_refused(tmp_path, request, layout, name, text, message):
    request.getfixturevalue(layout)
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        catalog_of(tmp_path)


@pytest.mark.parametrize(("layout", "committed"), [("batch", [3]), ("stream", [0, 2])])
def test_a_link_does_not_lead_past_the_record(tmp_path_factory, request, layout, committed):
    paths = request.getfixturevalue(layout)
    for targets in (paths, sorted({path.parent for path in paths})):
        links = tmp_path_factory.mktemp("links")
        for number, target in enumerate(targets):
            (links / str(number)).symlink_to(target)
        assert read(catalog_of(links))["n"] == committed


def test_compacted_hive_folders_are_not_read_twice(tmp_path):
    kept = ["k=1/base_0000002_v0000031", "k=1/delta_0000003_0000003_0000"]
    kept += ["k=1/delta_0000003_0000003_0001", "k=2/delta_0000001_0000002"]
    numbered(tmp_path, [f"{folder}/000000_0" for folder in kept])
    assert read(catalog_of(tmp_path))["n"] == [0, 1, 2, 3]
    for old in ("k=1/base_0000001", "k=2/delta_0000002_0000002_0000"):
        (path,) = numbered(tmp_path, [f"{old}/000000_0"])
        with pytest.raises(DataError, match="same writes"):
            catalog_of(f"{tmp_path}/*/*/0*")
        path.unlink()
