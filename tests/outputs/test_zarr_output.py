import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
import zarr

from streamclf.errors import UsageError
from streamclf.outputs import zarr_output
from tests.outputs.outputs import prediction_output, save_numbers, save_tables


def save(folder, **columns):
    table = pa.table(columns)
    save_tables(folder / "out.zarr", table.schema, [table[:1], table[1:]])
    return folder / "out.zarr"


def twice(function, items):
    return [[function(item), function(item)][1] for item in reversed(items)][::-1]


@pytest.mark.parametrize("chunk_rows", [1, 7, 1000])
def test_rows_keep_their_order_however_parts_and_chunks_fall(tmp_path, monkeypatch, chunk_rows):
    monkeypatch.setattr(zarr_output, "CHUNK_ROWS", chunk_rows)
    monkeypatch.setattr("streamclf.outputs.parquet_writing.ROW_GROUP_ROWS", 4)
    vectors = np.random.default_rng(0).normal(size=(30, 3))
    table = pa.table(
        {"id": np.arange(30), "v": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 3)}
    )
    parts = [table[:0], table[:3], table[3:3], table[3:22], table[22:]]
    save_tables(tmp_path / "out.zarr", table.schema, parts, twice)
    group = zarr.open_group(tmp_path / "out.zarr", mode="r")
    np.testing.assert_array_equal(group["id"][:], np.arange(30))
    np.testing.assert_array_equal(group["v"][:], vectors)
    assert group["id"].nchunks_initialized == group["id"].nchunks


def test_xarray_sees_the_values_and_the_nulls(tmp_path):
    moment = dt.datetime(2020, 1, 2, 3, 4, 5)
    out = save(
        tmp_path,
        flag=[True, None, False],
        whole=[True, True, False],
        count=[0, None, 7],
        real=[0.5, None, 2.0],
        text=["é" * 500, None, ""],
        coded=pa.array(["a", "b", "a"]).dictionary_encode(),
        view=pa.array(["x", "y", "z"], pa.string_view()),
        time=pa.array([moment, None, moment], pa.timestamp("s")),
        day=[None, moment.date(), moment.date()],
        vector=pa.array([[1, 2], None, [3, None]], pa.list_(pa.float32(), 2)),
        row=[5, 6, 7],
    )
    data = xr.open_zarr(out, chunks=None)
    np.testing.assert_array_equal(data["flag"], [1, np.nan, 0])
    assert data["whole"].values.tolist() == [True, True, False]
    np.testing.assert_array_equal(data["count"], [0, np.nan, 7])
    np.testing.assert_array_equal(data["real"], [0.5, np.nan, 2])
    assert data["text"].isnull().values.tolist() == [False, True, False]
    assert data["text"].values[[0, 2]].tolist() == ["é" * 500, ""]
    assert data["coded"].values.tolist() == ["a", "b", "a"]
    assert data["view"].values.tolist() == ["x", "y", "z"]
    np.testing.assert_array_equal(data["time"], np.array([moment, "NaT", moment], "M8[s]"))
    np.testing.assert_array_equal(data["day"], np.array(["NaT", moment, moment], "M8[D]"))
    np.testing.assert_array_equal(data["vector"], [[1, 2], [np.nan, np.nan], [3, np.nan]])
    assert not data.coords


@pytest.mark.parametrize(
    "column",
    [
        pa.array([-(2**63), 2**63 - 1, None, 2**53 + 1]),
        pa.array([2**64 - 1, None, 0], pa.uint64()),
        pa.array([*range(-128, 128), None], pa.int8()),
        pa.array([float("nan"), None, 1.0], pa.float32()),
        pa.array(["", "<null>", None]),
        pa.nulls(3),
    ],
    ids=lambda column: str(column.type),
)
def test_no_real_value_stands_for_null(tmp_path, column):
    array = zarr.open_group(save(tmp_path, x=column), mode="r")["x"]
    fill = repr(np.asarray(array.fill_value).item())
    found = [None if repr(value) == fill else value for value in array[:].tolist()]
    assert repr(found) == repr(column.to_pylist())


def test_any_name_stays_inside_the_group(tmp_path):
    names = ["proba_a/b", "proba_a%2Fb", "proba_../../x", "..", "a\\b", "zarr.json", "_SUCCESS"]
    names += ["__x", "A", "a", "", "é" * 300, "nul\0"]
    out = save(tmp_path, **{name: [n, n] for n, name in enumerate(names)})
    data = xr.open_zarr(out, chunks=None)
    found = {array.attrs.get("long_name", key): int(array[0]) for key, array in data.items()}
    assert found == {name: n for n, name in enumerate(names)}
    assert [path.name for path in tmp_path.iterdir()] == ["out.zarr"]


@pytest.mark.parametrize(
    "kind", [pa.decimal128(9, 2), pa.list_(pa.int8()), pa.struct([("a", pa.int8())]), pa.binary()]
)
def test_other_types_are_refused_before_the_work(tmp_path, kind):
    with pytest.raises(UsageError, match=r"Zarr cannot hold the column 'odd'.*Write Parquet"):
        prediction_output(tmp_path / "out.zarr", schema=pa.schema([("odd", kind)]))


def test_no_rows_still_give_arrays(tmp_path):
    save_numbers(tmp_path / "out.zarr", parts=[])
    assert xr.open_zarr(tmp_path / "out.zarr")["n"].shape == (0,)


def test_a_group_is_recognised_when_done_and_replaced_on_request(tmp_path):
    out = tmp_path / "out.zarr"
    assert (save_numbers(out), save_numbers(out)) == ([0, 1], [])
    save_numbers(out, [[9]], job="other", overwrite=True)
    assert zarr.open_group(out, mode="r")["n"][:].tolist() == [9]
