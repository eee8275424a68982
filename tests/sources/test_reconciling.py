from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamclf.errors import DataError
from tests.sources.reading import catalog_of, read, write

NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
BIG = 2**53 + 1


def lake(root, *tables):
    for number, table in enumerate(tables):
        write(root / f"{number}.parquet", table)
    return catalog_of(root)


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        (pa.array([1], pa.int32()), pa.array([1.0, 2.5]), pa.float64()),
        (pa.array([-1], pa.int8()), pa.array([255], pa.uint8()), pa.int16()),
        (pa.array([-1]), pa.array([2**64 - 1], pa.uint64()), pa.decimal128(20)),
        (pa.array([0.1], pa.float32()), pa.array([0.1]), pa.float64()),
        (pa.array([Decimal("1.5")]), pa.array([Decimal("10.25")]), pa.decimal128(4, 2)),
        (pa.array(["a"]), pa.array(["b", None], pa.string_view()), pa.large_string()),
        (
            pa.array(["a"], pa.large_string()),
            pa.array(["b"]).dictionary_encode(),
            pa.large_string(),
        ),
        (pa.nulls(2), pa.array(["a"]), pa.string()),
        (pa.nulls(2, pa.float64()), pa.array([BIG]), pa.int64()),
        (pa.nulls(2, pa.int32()), pa.array(["a"]), pa.string()),
        (pa.nulls(2, pa.string()), pa.array([[1]]), pa.list_(pa.int64())),
        (pa.array([], pa.string()), pa.array([1]), pa.int64()),
        (pa.array([NOON], pa.timestamp("ms", "+00:00")), pa.array([NOON]), None),
        (pa.array([[1]], pa.list_(pa.int8(), 1)), pa.array([[2.5]]), pa.large_list(pa.float64())),
        (pa.array([["a"]], pa.list_(pa.string_view())), pa.array([["b"]]), None),
        (pa.array([{"a": 1, "b": "x"}]), pa.array([{"b": "y", "a": 2.5}, None]), None),
        (pa.nulls(1), pa.array([{"a": 1}]), pa.struct({"a": pa.int64()})),
    ],
)
def test_types_that_differ_give_the_same_values(tmp_path, first, second, kind):
    for order, arrays in enumerate([(first, second), (second, first)]):
        catalog = lake(tmp_path / str(order), *({"x": array} for array in arrays))
        assert read(catalog)["x"] == [value for array in arrays for value in array.to_pylist()]
        assert kind is None or catalog.columns["x"].type == kind


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([1]), pa.array(["1"])),
        (pa.array([True]), pa.array([1])),
        (pa.array([NOON]), pa.array([NOON.replace(tzinfo=None)])),
        (pa.array([NOON]), pa.array([NOON], pa.timestamp("us", "Asia/Tokyo"))),
    ],
)
def test_an_ambiguous_column_names_both_files_and_spoils_no_other(tmp_path, first, second):
    catalog = lake(tmp_path, {"x": first, "y": [1]}, {"x": second, "y": [2]})
    assert read(catalog, ["y"]) == {"y": [1, 2]}
    with pytest.raises(DataError, match=r"'x' holds .*0\.parquet but .*1\.parquet"):
        read(catalog, ["y"], "x is None")


def test_an_id_that_a_float_would_round_is_refused(tmp_path):
    catalog = lake(tmp_path, {"id": [1.0]}, {"id": [2]}, {"id": [BIG]})
    with pytest.raises(DataError, match=r"'id' holds int64 in .*2\.parquet"):
        read(catalog)


def test_order_and_letter_case_do_not_matter(tmp_path):
    usual = {"age": [1], "home": [{"city": "a"}]}
    catalog = lake(tmp_path, {"Home": [{"CITY": "b"}], "AGE": [2]}, usual, usual)
    assert read(catalog, ["age", "home.city"]) == {"age": [2, 1, 1], "home.city": ["b", "a", "a"]}
    assert catalog.columns["home.city"].parent == "home"


def test_names_that_one_file_tells_apart_stay_apart(tmp_path):
    assert read(lake(tmp_path, {"a": [1], "A": [2]}, {"A": [4], "a": [3]})) == {
        "a": [1, 3],
        "A": [2, 4],
    }


def test_a_column_missing_from_some_files_is_named(tmp_path):
    catalog = lake(tmp_path, {"x": [1]}, {"x": [2], "new": [3]}, {"other": pa.array([], pa.int8())})
    assert read(catalog, ["x"]) == {"x": [1, 2]}
    with pytest.raises(
        DataError, match=r"'new' is in .*1\.parquet but is missing from .*0\.parquet"
    ):
        read(catalog)


def test_a_name_that_stands_for_two_columns_is_refused(tmp_path):
    columns = [[1], [2], [3], [{"b": 4, "c": 5}]]
    catalog = lake(tmp_path, pa.table(columns, names=["x", "x", "a.b", "a"]))
    assert read(catalog, ["a.c"]) == {"a.c": [5]}
    for name in ("x", "a.b"):
        with pytest.raises(DataError, match=r"0\.parquet has two columns"):
            read(catalog, [name])


def test_small_dictionaries_join_past_their_own_code_size(tmp_path):
    words = [[f"{file}-{n}" for n in range(100)] for file in range(3)]
    kind = pa.dictionary(pa.int8(), pa.string(), ordered=True)
    catalog = lake(tmp_path, *({"x": pa.array(each, kind)} for each in words))
    assert read(catalog)["x"] == [word for each in words for word in each]


def test_a_key_may_be_stored_in_some_files_and_in_the_path_of_others(tmp_path):
    write(tmp_path / "a.parquet", {"k": ["x"], "n": [0]})
    write(tmp_path / "k=01/a.parquet", {"n": [1]})
    write(tmp_path / "K=02/a.parquet", {"n": [2]})
    assert read(catalog_of(tmp_path), where="k != '02'") == {"k": ["x", "01"], "n": [0, 1]}


ROWS = {
    "id": [BIG, None, 3],
    "né [1].x": [0.5, None, 2.0],
    "word": ["a", None, "é"],
    "price": [Decimal("1.25"), None, Decimal("-3.00")],
    "at": [NOON, None, NOON],
    "flag": [True, None, False],
    "vector": [[1.0, 2.0], None, [3.0, None]],
    "home": [{"city": "x", "zip": 1}, None, {"city": None, "zip": 2}],
    "key": ["a/b c", "é=1%", None],
}


def by_pandas(table, path, **options):
    frame = table.to_pandas(
        types_mapper={pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}.get
    )
    frame.astype({"word": "category"}).to_parquet(path, **options)


def by_duckdb(table, path, options=""):
    connection = duckdb.connect()
    connection.register("given", table)
    connection.sql(f"copy given to '{path}' (format parquet {options})")


def test_files_from_different_writers_read_as_one(tmp_path):
    table = pa.table(ROWS)
    by_pandas(table, tmp_path / "a.parquet")
    pl.from_arrow(table).cast({"word": pl.Categorical}).write_parquet(tmp_path / "b.parquet")
    by_duckdb(table, tmp_path / "c.parquet")
    found = read(catalog_of(tmp_path))
    assert {name: found[name] for name in ROWS} == {name: each * 3 for name, each in ROWS.items()}
    assert found["home.zip"] == [1, None, 2] * 3


@pytest.mark.parametrize(
    "writer",
    [
        lambda table, path: by_pandas(table, path, partition_cols=["key"]),
        lambda table, path: pl.from_arrow(table).write_parquet(path, partition_by="key"),
        lambda table, path: by_duckdb(table, path, ", partition_by (key)"),
    ],
    ids=["pandas", "polars", "duckdb"],
)
def test_each_writers_null_and_escaped_keys(tmp_path, writer):
    writer(pa.table(ROWS), tmp_path / "lake")
    found = read(catalog_of(tmp_path / "lake"), ["key", "id"])
    assert dict(zip(found["key"], found["id"], strict=True)) == {
        "a/b c": BIG,
        "é=1%": None,
        None: 3,
    }


def test_a_pandas_index_is_marked(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3], "id": [7, 5, 9]})
    frame.set_index("id").to_parquet(tmp_path / "named.parquet")
    frame.iloc[[2, 0, 1]].to_parquet(tmp_path / "shuffled.parquet")
    for file, index in (("named", "id"), ("shuffled", "__index_level_0__")):
        columns = catalog_of(tmp_path / f"{file}.parquet").columns
        assert [name for name, column in columns.items() if column.is_index] == [index]
