"""The same data gives the same features from every writer, carrier and file order."""

import json
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

from streamclf import DataError, LeastSquaresClassifier, load, read
from streamclf.expressions.clock import wall_clock
from streamclf.features.steps.levels import part_of_times
from tests.sources import reading
from tests.sources.lakes import Delta, Iceberg

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = 240
ZONE = ZoneInfo("America/New_York")
SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
RNG = np.random.default_rng(0)
Y = RNG.integers(0, 2, ROWS)


def drawn(values):
    return [values[index] for index in RNG.integers(0, len(values), ROWS)]


def spark_vector(row):
    if row is None or row.all():
        return None if row is None else {"type": 1, "values": row}
    return {"type": 0, "size": len(row), "indices": np.flatnonzero(row), "values": row[row != 0]}


def every_type():
    """Each column as its writer types it, and the plain values that it must be read as."""
    columns = {}

    def add(name, values, kind=None, plain=lambda value: value):
        typed = values if isinstance(values, pa.Array) else pa.array(values, kind)
        columns[name] = typed, [None if v is None else plain(v) for v in typed.to_pylist()]

    for kind in ("int8", "uint64", "float16", "float32", "float64"):
        add(kind, pa.array(drawn([1, 2, 7, None])).cast(kind), plain=float)
    add("boolean", drawn([True, False, None]), plain=float)
    add("bool8", pa.bool8().wrap_array(pa.array(drawn([0, 1]), pa.int8())), plain=float)
    add("decimal", drawn([Decimal("0.10"), Decimal("2.50"), None]), plain=float)
    add("text", drawn(["a b", "é/=%", "NULL", None]))
    add("view", drawn(["u", "v"]), pa.string_view())
    add("json", drawn(["{}", "[1]"]), pa.json_())
    add("zip", drawn(["00501", "02134", "10001"]))
    add("day_text", drawn(["2024-01-01", "2024-01-08"]))
    add("words", pa.array(drawn(["p", "q", None])).dictionary_encode())
    add("store", pa.array(drawn([3, 5, 8])).dictionary_encode(), plain=str)
    add("uuid", drawn([UUID(int=1).bytes, UUID(int=2).bytes, None]), pa.uuid(), str)
    add("date", drawn([date(2024, 1, 1), date(2024, 1, 3), None]))
    add("naive", drawn([datetime(2024, 1, 1, 5), datetime(2024, 1, 2, 6, 0, 0, 120)]))
    zoned = [datetime(2024, 1, 1, 23, tzinfo=ZONE), datetime(2040, 7, 1, 0, 30, tzinfo=ZONE)]
    add("zoned", drawn(zoned), plain=lambda moment: moment.replace(tzinfo=None))
    months = pd.Series(drawn(pd.period_range("2024-01", periods=3, freq="M")))
    columns["period"] = pa.array(months), [str(each.start_time.date()) for each in months]
    spans = pd.Series(drawn(pd.interval_range(0.0, 1.5, 3)))
    columns["interval"] = pa.array(spans), list(map(str, spans))
    for name in ("list", "fixed", "tensor", "nested", "spark"):
        cube = RNG.integers(0, 4, (ROWS, 2, 3)).astype(float)
        rows = list(cube.reshape(ROWS, 6))
        if name in ("list", "spark"):
            rows[5] = None
        turned = np.ascontiguousarray(cube.transpose(0, 2, 1)).transpose(0, 2, 1)
        typed = {
            "list": lambda rows=rows: pa.array(rows),
            "fixed": lambda rows=rows: pa.array(rows, pa.list_(pa.float32(), 6)),
            "tensor": lambda a=turned: pa.FixedShapeTensorArray.from_numpy_ndarray(a),
            "nested": lambda a=cube: pa.array(a.tolist(), pa.list_(pa.list_(pa.float64(), 3), 2)),
            "spark": lambda rows=rows: pa.array(map(spark_vector, rows), SPARK),
        }[name]()
        columns[name] = typed, rows
    add("struct", drawn([{"a": 1.0, "b": "x"}, {"a": 2.0, "b": "y"}, None]))
    return columns


COLUMNS = every_type()
KEYS = ["int8", "float64", "boolean", "decimal", "text", "date", "naive"]
VECTORS = ["list", "fixed", "tensor", "nested", "spark"]
PANDAS = ["period", "interval"]
IN_ARROW_ONLY = ["bool8", "json", "tensor"]


def frame_of(table):
    return table.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)


def by_duckdb(table, path, options=""):
    duckdb.from_arrow(table).query("t", f"COPY t TO '{path}' (FORMAT parquet{options})")


def as_two_files(table, path):
    path.mkdir()
    pq.write_table(table[100:], path / "a")
    pq.write_table(table[:100].select(table.column_names[::-1]), path / "b")


def as_xarray(version):
    def write(table, path):
        def variable(name):
            values = table[name].to_numpy()
            return (("row", name + "_"), np.stack(values)) if name == "fixed" else ("row", values)

        arrays = {name: variable(name) for name in table.column_names}
        xr.Dataset(arrays).to_zarr(path, zarr_format=version, consolidated=False)

    return write


def as_zarr_2(table, path):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    for name in table.column_names:
        values = table[name].to_numpy()
        group.create_array(name, data=values, attributes={"_ARRAY_DIMENSIONS": ["row"]})


def all_but(*names):
    return [name for name in COLUMNS if name not in names]


POLARS = all_but("store", "uuid", "float16", *IN_ARROW_ONLY, *PANDAS)
DUCKDB = all_but("store", "zoned", "float16", "tensor", "nested", *PANDAS)
IN_PANDAS = all_but("nested", *IN_ARROW_ONLY)
IN_ZARR = ["int8", "float32", "float64", "zip", "naive", "fixed"]
IN_TABLES = all_but(
    "uint64", "float16", "view", "words", "store", "zoned", "nested", *IN_ARROW_ONLY, *PANDAS
)
# Each with the columns whose types it has. It returns the data, or writes it to the path.
CARRIERS = {
    "Arrow table": (all_but(), lambda table, path: table),
    "pyarrow": (all_but(), pq.write_table),
    "two files": (all_but(), as_two_files),
    "pandas frame": (IN_PANDAS, lambda table, path: frame_of(table)),
    "pandas": (IN_PANDAS, lambda table, path: frame_of(table).to_parquet(path)),
    "Dask frame": (
        [name for name in IN_PANDAS if name not in ("decimal", "uuid", "date", "struct", *VECTORS)],
        lambda table, path: dd.from_pandas(frame_of(table), npartitions=2),
    ),
    "Polars frame": (POLARS, lambda table, path: pl.from_arrow(table)),
    "Polars": (POLARS, lambda table, path: pl.from_arrow(table).write_parquet(path)),
    "DuckDB": (DUCKDB, by_duckdb),
    "Delta": (
        [n for n in IN_TABLES if n != "uuid"],
        lambda table, path: (
            Delta(path, table, partition_by=["text", "date", "naive", "decimal"]).path
        ),
    ),
    "Iceberg": (
        IN_TABLES,
        lambda table, path: (
            Iceberg(path.parent, table, [("date", "identity"), ("zip", "identity")]).path
        ),
    ),
    "xarray 2": (IN_ZARR, as_xarray(2)),
    "xarray 3": (IN_ZARR, as_xarray(3)),
    "zarr-python 2": (["int8", "float64"], as_zarr_2),
}
# With the columns that they can put in folder names, and get back.
PARTITIONERS = {
    "pyarrow": (KEYS, lambda table, path, keys: pq.write_to_dataset(table, path, keys)),
    "pandas": (
        [*KEYS, "zip", "day_text", "store", "zoned"],
        lambda table, path, keys: frame_of(table).to_parquet(path, partition_cols=keys),
    ),
    "Polars": (
        [*KEYS, "zip", "day_text", "zoned"],
        lambda table, path, keys: pl.from_arrow(table).write_parquet(path, partition_by=keys),
    ),
    "DuckDB": (
        KEYS,
        lambda table, path, keys: by_duckdb(table, path, f', PARTITION_BY ("{keys[0]}")'),
    ),
}


def table_of(names, form=0):
    return pa.table({name: COLUMNS[name][form] for name in names} | {"y": Y})


def coefficients(model):
    return dict(zip(model.get_feature_names_out(), model.coef_[-1], strict=True))


def assert_as_plain(data, names):
    plain = table_of(names, 1)
    expected, model = (
        LeastSquaresClassifier(l2=0.1, features=list(names)).fit(each, "y")
        for each in (plain, data)
    )
    assert coefficients(model) == pytest.approx(coefficients(expected), abs=1e-9)
    return model, expected.decision_function(plain)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_table_of_every_type(carrier, tmp_path):
    names, carry = CARRIERS[carrier]
    data = carry(table_of(names), tmp_path / "data")
    model, scores = assert_as_plain(tmp_path / "data" if data is None else data, names)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").decision_function(table_of(names)), scores)


@pytest.mark.parametrize("writer", PARTITIONERS)
def test_hive_keys_come_back(writer, tmp_path):
    names, write = PARTITIONERS[writer]
    for name in names:
        write(table_of([name, "float32"]), tmp_path / name, [name])
        assert_as_plain(tmp_path / name, [name, "float32"])


def test_meanings_do_not_depend_on_pandas_being_imported(tmp_path):
    pq.write_table(table_of(PANDAS), tmp_path / "data")
    command = [sys.executable, "-m", "streamclf", "inspect", tmp_path / "data", "--json"]
    columns = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["columns"]
    assert [(columns[n]["use"], columns[n]["features"]) for n in PANDAS] == [("category", 3)] * 2


def test_features_are_kept_as_they_were_written(tmp_path):
    names = ["uuid", "bool8", "tensor", "nested", "spark", "json", *PANDAS]
    pq.write_table(table := table_of(names), data := tmp_path / "data")
    wanted = read(data).where(f"uuid == '{UUID(int=1)}' and period >= '2024-02-01'")
    LeastSquaresClassifier().fit(data, "y").predict_to(wanted, tmp_path / "out", keep=names)
    passes = [
        id == str(UUID(int=1)) and month >= "2024-02"
        for id, month in zip(COLUMNS["uuid"][1], COLUMNS["period"][1], strict=True)
    ]
    kept = pq.read_table(tmp_path / "out").select(names)
    assert kept.to_pylist() == table.filter(passes).select(names).to_pylist()


@pytest.mark.parametrize(
    "freq", ["Y", "Y-JUN", "Q", "Q-JAN", "M", "W", "W-WED", "B", "D", "h", "ms"]
)
def test_a_period_is_its_start(freq, tmp_path):
    periods = pd.period_range("1969-12-20", periods=30, freq=freq)
    reading.write(tmp_path / "a", {"p": pa.array(pd.Series(periods))})
    found = reading.read(reading.catalog_of(tmp_path / "a"))["p"]
    assert list(map(pd.Timestamp, found)) == list(periods.start_time)


def test_cut_bins_are_their_texts():
    bins = pd.cut(np.arange(ROWS), 3)
    model = LeastSquaresClassifier().fit(pd.DataFrame({"c": bins}), Y)
    assert set(model.get_feature_names_out()) == {f"c={each}" for each in bins.categories}


def test_a_padded_key_is_a_number_in_filters_and_spelt_as_a_category(tmp_path):
    table = table_of(["zip", "float64"])
    pq.write_to_dataset(table, data := tmp_path / "data", ["zip"])
    assert "zip=00501" in LeastSquaresClassifier().fit(data, "y").get_feature_names_out()
    model = LeastSquaresClassifier(categorical="zip").fit(read(data).where("zip > 501"), "y")
    model.update(read(data).where("zip == 501"))
    assert coefficients(model) == pytest.approx(
        coefficients(LeastSquaresClassifier().fit(table, "y"))
    )
    model.predict_to(data, tmp_path / "out", keep="zip")
    assert pq.read_table(tmp_path / "out")["zip"].to_pylist() == sorted(COLUMNS["zip"][1])
    (data / "zip=10001").rename(data / "zip=K1A")
    unseen = model.predict_to(data, tmp_path / "later").unseen
    assert unseen == {"zip": COLUMNS["zip"][1].count("10001")}


@pytest.mark.parametrize(
    "options", [{"hash": "zip", "hash_bits": 6}, {"categorical": "zip", "cross": "zip:words"}]
)
def test_a_padded_key_is_hashed_and_crossed_as_its_text(options, tmp_path):
    table = table_of(["zip", "words", "float64"])
    pq.write_to_dataset(table, data := tmp_path / "data", ["zip"])
    expected = LeastSquaresClassifier(l2=0.1, **options).fit(table, "y").decision_function(table)
    model = LeastSquaresClassifier(l2=0.1, **options).fit(read(data).where("zip > 501"), "y")
    model.update(read(data).where("zip == 501")).save(tmp_path / "model")
    for later in (table, table.set_column(0, "zip", table["zip"].cast(pa.int64()))):
        scores = load(tmp_path / "model").decision_function(later)
        np.testing.assert_allclose(scores, expected, atol=1e-5)
    model.predict_to(data, tmp_path / "out", keep="zip")
    assert pq.read_table(tmp_path / "out")["zip"].to_pylist() == sorted(COLUMNS["zip"][1])


def test_files_that_disagree_on_a_meaning(tmp_path):
    frame = frame_of(table_of(["store", "period", "float64"]))
    frame.to_parquet(tmp_path / "a")
    daily = frame["period"].dt.asfreq("D")
    frame.astype({"store": int}).assign(period=daily).to_parquet(tmp_path / "b")
    for files in ("ab", "ba"):
        data = [tmp_path / name for name in files]
        with pytest.raises(DataError, match=r"'period' is declared"):
            LeastSquaresClassifier().fit(data, "y")
        model = LeastSquaresClassifier(exclude="period").fit(data, "y")
        assert "'store' is a category in" in model.result_.warnings[0]
        assert not LeastSquaresClassifier(features="float64").fit(data, "y").result_.warnings


def test_an_enum_is_text(tmp_path):
    by_duckdb(table_of(["text"]), tmp_path / "a")
    footer = (tmp_path / "a").read_bytes()
    assert footer.count(b"text%\x00") == 1
    (tmp_path / "a").write_bytes(footer.replace(b"text%\x00", b"text%\x08"))  # UTF8 becomes ENUM
    assert_as_plain(tmp_path / "a", ["text"])


def test_an_unused_128_bit_column_does_not_matter(tmp_path):
    names = ["zoned", "words", "float64"]
    frame = pl.from_arrow(table_of(names)).with_columns(id=pl.lit(1, pl.Int128))
    frame.write_parquet(tmp_path / "a")
    assert_as_plain(read(tmp_path / "a").drop("id"), names)
    assert LeastSquaresClassifier(exclude="id").fit(frame, "y").result_.rows == ROWS
    for data in (frame, tmp_path / "a"):
        with pytest.raises(DataError, match="'id'"):
            LeastSquaresClassifier().fit(data, "y")


def test_a_broken_vector_is_named(tmp_path):
    array = "CASE WHEN i % 9 > 0 THEN [i, 1]::FLOAT[2] END"
    duckdb.sql(f"COPY (SELECT i % 2 y, {array} v FROM range(99) t(i)) TO '{tmp_path}/a.parquet'")
    with pytest.raises(DataError, match=r"'v'.*FLOAT\[\]"):
        LeastSquaresClassifier().fit(tmp_path / "a.parquet", "y")
    for indices in ([0, 3], [1, 1], [0]):
        rows = [{"type": 0, "size": 3, "indices": indices, "values": [1, 1]}] * 2
        with pytest.raises(DataError, match="'v' holds a broken Spark vector at row 0"):
            LeastSquaresClassifier().fit(pa.table({"v": pa.array(rows, SPARK)}), [0, 1])


@pytest.mark.parametrize("kind", [pa.null(), pa.float64(), pa.int32(), pa.string()], ids=str)
def test_a_day_of_nulls_has_any_type(kind, tmp_path):
    names = ["date", "struct", "list", "spark", "float64"]
    table = table_of(names)
    model = LeastSquaresClassifier().fit(table, "y")
    typed = pa.table({name: pa.nulls(ROWS, table[name].type) for name in names})
    blank = pa.table({name: pa.nulls(ROWS, kind) for name in names})
    pq.write_table(blank, tmp_path / "day")
    pq.write_table(table, tmp_path / "other")
    expected = model.decision_function(typed)
    np.testing.assert_allclose(model.decision_function(blank), expected)
    for files in (["day"], ["day", "other"]):
        scores = model.decision_function([tmp_path / name for name in files])
        np.testing.assert_allclose(scores[:ROWS], expected)
    with pytest.raises(DataError, match="'date' has the type double"):
        model.predict(table.set_column(0, "date", table["float64"]))


def test_xarrays_own_zero_for_null_stays_null_with_a_warning(tmp_path):
    count = xr.Variable("row", np.where(Y, 2.0, np.nan), encoding={"dtype": "i2", "_FillValue": 0})
    xr.Dataset({"n": count, "y": ("row", Y)}).to_zarr(tmp_path / "z", zarr_format=2)
    model = LeastSquaresClassifier().fit(tmp_path / "z", "y")
    assert list(model.get_feature_names_out()) == ["n", "n is null"]
    assert "'n'" in model.result_.warnings[0]
    zarr.open_array(tmp_path / "z/n").attrs["_FillValue"] = None  # the remedy that it names
    assert list(LeastSquaresClassifier().fit(tmp_path / "z", "y").get_feature_names_out()) == ["n"]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Europe/Dublin"])
def test_the_clock_is_pythons(zone):
    start = datetime(1900, 1, 1, tzinfo=ZoneInfo("UTC"))
    moments = [start + timedelta(hours=7919 * step) for step in range(300)]
    moments += [start.replace(2041, 3, 9) + timedelta(minutes=30 * step) for step in range(1500)]
    expected = [each.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for each in moments]
    assert wall_clock(pa.array(moments, pa.timestamp("us", zone))).to_pylist() == expected


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMPTZ"])
def test_an_infinite_time_has_no_weekday(kind, tmp_path):
    values = "unnest(['infinity', '-infinity', '2024-01-03'])"
    duckdb.sql(f"COPY (SELECT {values}::{kind} t) TO '{tmp_path}/a.parquet'")
    moments = pq.read_table(tmp_path / "a.parquet")["t"].chunk(0)
    assert part_of_times(moments, "month", "Asia/Tokyo").to_pylist() == [None, None, 1]


def test_a_column_without_a_name_can_be_excluded():
    table = pa.table({"": np.arange(ROWS), "x": Y * 1.0})
    assert LeastSquaresClassifier(exclude="``").fit(table, Y).result_.features == 1


def test_the_masks_of_single_rows_are_nulls():
    masked = np.ma.masked_greater(np.random.default_rng(1).normal(size=(ROWS, 2)), 1)
    expected = coefficients(LeastSquaresClassifier().fit(masked.filled(np.nan), Y))
    for rows in (list(masked), pd.DataFrame({"x": list(masked)})):
        assert coefficients(LeastSquaresClassifier().fit(rows, Y)) == pytest.approx(expected)
