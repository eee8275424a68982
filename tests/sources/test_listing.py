import gzip
import os

import numpy as np
import pyarrow as pa
import pytest
import zarr

from streamclf.errors import DataError, UsageError
from streamclf.sources.contract import AsFitted
from streamclf.sources.opening import open_files
from tests.outputs.outputs import save_numbers
from tests.sources.reading import catalog_of, mapper, read, write


def numbered(root, *names):
    return [write(root / name, {"n": [number]}) for number, name in enumerate(names)]


def test_rows_follow_the_arguments_and_then_the_paths_bytewise(tmp_path):
    names = [
        "z.parquet",
        "d/10.pq",
        "d/2",
        "d/B.parquet",
        "d/a.b.parquet",
        "d/a/x",
        "d/é [1].parquet",
    ]
    numbered(tmp_path, *names)
    assert read(catalog_of(tmp_path / "z.parquet", tmp_path / "d"))["n"] == list(range(7))
    assert read(catalog_of(tmp_path / names[-1]))["n"] == [6]
    assert read(catalog_of(tmp_path / "d/*.parquet"))["n"] == [3, 4, 6]
    everything = catalog_of(tmp_path / "d/**")
    assert (read(everything)["n"], everything.warnings) == ([1, 2, 3, 4, 5, 6], [])


def test_a_glob_passes_through_links_and_folders_with_brackets(tmp_path):
    numbered(tmp_path, "d[1]/a.parquet", "d[1]/b/b.parquet", "elsewhere/c.parquet")
    os.symlink(tmp_path / "elsewhere", tmp_path / "d[1]/c")
    os.symlink(tmp_path / "d[1]", tmp_path / "d[1]/loop")
    assert read(catalog_of(tmp_path / "d[1]/**/*.parquet"))["n"] == [0, 1, 2]
    with pytest.raises(UsageError, match="must stand alone"):
        catalog_of(tmp_path / "**.parquet")


def test_a_file_reached_twice_is_read_once_with_a_warning(tmp_path):
    first, _ = numbered(tmp_path, "d/a.parquet", "d/b.parquet")
    os.symlink(first, tmp_path / "d/link.parquet")
    os.symlink(tmp_path / "d", tmp_path / "d/loop")
    os.symlink(tmp_path / "d", tmp_path / "latest")
    catalog = catalog_of(tmp_path / "d", f"file://{first}", tmp_path / "latest/*.parquet")
    assert read(catalog)["n"] == [0, 1]
    assert "read only once" in catalog.warnings[0]


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*"])
def test_side_files_are_skipped(tmp_path, pattern):
    numbered(tmp_path, "_k=1/a.parquet", "_temporary/0/b.parquet", ".hidden/c.parquet")
    for name in ("_SUCCESS", "_metadata", ".a.parquet.crc", "a.crc", "_k=1_$folder$", "README.md"):
        (tmp_path / name).write_text("not Parquet")
    catalog = catalog_of(f"{tmp_path}{pattern}")
    assert read(catalog) == {"n": [0], "_k": [1]}
    assert catalog.warnings == [f"Skipped, as they are not data: '{tmp_path}/README.md'."]


@pytest.mark.parametrize("given", ["", "t", "t/data", "t/data/k=1/a.parquet", "t/**/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("_delta_log/00000000000000000000.json", "t is a Delta table.*own folder|log of the table"),
        ("metadata/00001-abc.metadata.json", "t is an Iceberg table|log of the table"),
        (".hoodie/hoodie.properties", "t is a Hudi table"),
        ("_streamclf.json", "t is an unfinished output"),
    ],
)
def test_tables_and_unfinished_outputs_are_refused_from_any_side(tmp_path, given, marker, message):
    numbered(tmp_path, "t/data/k=1/a.parquet")
    (tmp_path / "t" / marker).parent.mkdir(exist_ok=True)
    (tmp_path / "t" / marker).write_text("{}")
    with pytest.raises(DataError, match=message):
        catalog_of(tmp_path / given)


def test_a_finished_output_and_a_plain_metadata_folder_are_read(tmp_path):
    numbered(tmp_path, "a.parquet", "metadata/b.parquet")
    (tmp_path / "_streamclf.json").write_text("{}")
    (tmp_path / "_SUCCESS").touch()
    assert read(catalog_of(tmp_path))["n"] == [0, 1]
    assert read(catalog_of(tmp_path / "a.parquet"))["n"] == [0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", b"n\n1\n", "both .*b.csv and .*a.parquet.*Give a glob"),
        ("b.csv.gz", gzip.compress(b"n\n1\n", mtime=0), "both .*b.csv.gz"),
        ("b.xlsx", b"PK", "ends in .xlsx.*Save it as Parquet"),
        ("b.parquet", b"n,m\n1,2\n", "b.parquet is not Parquet, and looks like CSV"),
        ("b.parquet", b"", "b.parquet is cut short"),
        ("b.parquet", b"PAR1" + bytes(99), "b.parquet is cut short"),
        ("b.parquet", b"PAR1", "b.parquet is cut short"),
        ("b.parquet", b"PAR1" + b"\xff" * 9 + b"\x09\0\0\0PAR1", "b.parquet is damaged"),
        ("b.parquet", b"PARE" + bytes(9) + b"PARE", "encrypted"),
        ("b.zarr.tar", b"b.zarr/\0", "b.zarr.tar is an archive. Unpack it"),
        ("b.png", b"\x89PNG\0", "b.png is not a Parquet file"),
    ],
)
def test_a_file_that_is_not_whole_parquet_is_named(tmp_path, name, content, message):
    numbered(tmp_path, "a.parquet")
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        catalog_of(tmp_path)


@pytest.mark.parametrize("name", ["nothing", "empty", "*.parquet"])
def test_a_path_with_no_data_is_named_even_beside_good_ones(tmp_path, name):
    (tmp_path / "empty").mkdir()
    with pytest.raises(DataError, match=f"There is no .*{tmp_path}"):
        catalog_of(*numbered(tmp_path, "good/a.parquet"), tmp_path / name)


@pytest.mark.parametrize(
    ("texts", "kind", "values"),
    [
        (["01", "10", "__HIVE_DEFAULT_PARTITION__"], pa.int64(), [1, 10, None]),
        (["1", "NULL"], pa.int64(), [1, None]),
        (["NULL", "a"], pa.string(), ["NULL", "a"]),
        (["1", "1.0", "2.5"], pa.float64(), [1.0, 1.0, 2.5]),
        (["false", "true"], pa.bool_(), [False, True]),
        (["", "1", "a%2Fb%3Dc%20%C3%A9"], pa.string(), ["", "1", "a/b=c é"]),
        (["2024-02-30", "2024-03-01"], pa.string(), ["2024-02-30", "2024-03-01"]),
        (["1", "9" * 20], pa.string(), ["1", "9" * 20]),
        (["1e3", "2e5"], pa.string(), ["1e3", "2e5"]),
        (["__HIVE_DEFAULT_PARTITION__"], pa.null(), [None]),
    ],
)
def test_hive_keys_are_typed_by_all_their_values(tmp_path, texts, kind, values):
    numbered(tmp_path, *(f"k={text}/a.parquet" for text in texts))
    catalog = catalog_of(tmp_path)
    found = read(catalog)
    assert catalog.columns["k"].type == kind
    assert [key for _, key in sorted(zip(found["n"], found["k"], strict=True))] == values
    assert read(catalog, ["k"], "k is None")["k"] == [None] * values.count(None)


@pytest.mark.parametrize("texts", [("01", "1"), ("1.10", "1.1")])
def test_two_spellings_of_a_number_stay_apart(tmp_path, texts):
    numbered(tmp_path, *(f"k={text}/a.parquet" for text in texts))
    catalog = catalog_of(tmp_path)
    assert sorted(read(catalog)["k"]) == sorted(texts)
    assert all(f"k={text}/a.parquet" in catalog.warnings[0] for text in texts)


def test_a_key_can_be_asked_for_as_text(tmp_path):
    numbered(tmp_path, "store=007/month=01/a.parquet")
    catalog = open_files([str(tmp_path)], mapper, AsFitted(text_keys=["store"]))
    assert read(catalog) == {"n": [0], "store": ["007"], "month": [1]}


def test_keys_that_are_dates_and_times_compare_with_iso_text(tmp_path):
    numbered(tmp_path, *(f"d=2024-03-0{n}/t=2024-03-01 0{n}%3A00%3A00/a" for n in (1, 2, 3)))
    where = "d >= '2024-03-02' and t < '2024-03-01T03:00'"
    assert read(catalog_of(tmp_path), ["n"], where) == {"n": [1]}


@pytest.mark.parametrize("given", ["", "y=1/m=2", "y=1/m=2/a.parquet", "y=1/*/*.parquet"])
def test_a_partition_alone_keeps_its_keys_and_gains_none_from_far_above(tmp_path, given):
    numbered(tmp_path, "run=7/table/y=1/m=2/a.parquet")
    assert read(catalog_of(tmp_path / "run=7/table" / given)) == {"n": [0], "y": [1], "m": [2]}


def test_an_output_that_has_lost_a_part_is_refused(tmp_path):
    save_numbers(tmp_path / "out", [[1], [2]])
    (tmp_path / "out/part-00001.parquet").unlink()
    with pytest.raises(DataError, match=r"lacks 'part-00001\.parquet'"):
        catalog_of(tmp_path)
    assert len(catalog_of(tmp_path / "out/*.parquet").files) == 1


@pytest.mark.parametrize("pattern", ["", "/*/*", "/**/*", "/**"])
def test_rules_for_files_and_for_folders_stay_apart(tmp_path, pattern):
    root = tmp_path / ".cache/_data.json"
    kept = ["k=a.crc/a.parquet", "k=b.csv/a.parquet", "k=c.md/a.parquet", "k=d_$folder$/a.parquet"]
    numbered(root, *kept, "k=a.crc/_k=1.parquet")
    catalog = catalog_of(f"{root}{pattern}")
    assert (read(catalog)["n"], catalog.warnings) == ([0, 1, 2, 3], [])


def test_a_hidden_name_is_matched_only_where_the_pattern_spells_it(tmp_path):
    numbered(tmp_path, "a/_new/a.parquet", "_new/_new/a.parquet")
    assert read(catalog_of(tmp_path / "*/_new/*.parquet"))["n"] == [0]


@pytest.mark.parametrize("pattern", ["k=*/*.parquet", "**/*.parquet"])
def test_a_glob_names_a_partition_whose_link_leads_nowhere(tmp_path, pattern):
    numbered(tmp_path, "k=1/a.parquet")
    for name in ("k=2", ".hidden"):
        (tmp_path / name).symlink_to("unmounted")
    with pytest.raises(DataError, match=r"cannot be followed: '[^']*k=2'\."):
        catalog_of(tmp_path / pattern)
    (tmp_path / "k=2").unlink()
    assert read(catalog_of(tmp_path / pattern))["n"] == [0]


def test_parquet_inside_a_zarr_group_is_skipped_aloud(tmp_path):
    zarr.open_group(tmp_path, mode="w").create_array("n", data=np.array([1]))
    write(tmp_path / "a.parquet", {"n": [2]})
    catalog = catalog_of(tmp_path)
    assert (read(catalog), "'a.parquet'" in catalog.warnings[0]) == ({"n": [1]}, True)
