import json
import os
import shutil
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from streamclf.errors import DataError, LimitError
from streamclf.sources.zarr import digests
from tests.sources.reading import batches_of, catalog_of, read, shards_of, write

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning"
)
CUBE = np.random.default_rng(0).normal(size=(50, 3, 4)).astype(np.float32)


def group_of(path, version=3, options=None, **arrays):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for name, values in arrays.items():
        chunks = {"chunks": (10, *values.shape[1:])}
        group.create_array(name, data=values, **chunks | (options or {}).get(name, {}))
    return group


@pytest.mark.parametrize(
    ("version", "options"),
    [
        (3, {}),
        (2, {}),
        (3, {"chunks": (7, 2, 3)}),
        (3, {"chunks": (64, 4, 4), "compressors": None}),
        (2, {"chunks": (50, 1, 1), "chunk_key_encoding": {"name": "v2", "separator": "/"}}),
        (2, {"chunks": (7, 2, 3), "order": "F"}),
        (3, {"chunks": (4, 2, 2), "shards": (16, 2, 4)}),
        (3, {"compressors": zarr.codecs.BloscCodec()}),
        (3, {"compressors": zarr.codecs.GzipCodec()}),
        (3, {"serializer": zarr.codecs.BytesCodec(endian="big")}),
        (3, {"filters": zarr.codecs.TransposeCodec(order=(2, 0, 1))}),
    ],
)
def test_any_chunking_gives_the_same_rows(tmp_path, version, options):
    group_of(tmp_path, version, {"x": options, "n": {"chunks": (13,)}}, x=CUBE, n=np.arange(50))
    catalog = catalog_of(tmp_path)
    assert catalog.warnings == []
    for cut in ({}, {"batch_rows": 6, "shard_bytes": 900}, {"shard_rows": 17}):
        assert read(catalog, **cut) == {"n": list(range(50)), "x": CUBE.reshape(50, 12).tolist()}
    for batch in batches_of(catalog, ["n"], "n != 30", first_rows={0: 25}, batch_rows=9):
        assert batch.table["n"].to_pylist() == batch.row_numbers().tolist()
    assert read(catalog, ["n"], first_rows={0: 47}) == {"n": [47, 48, 49]}


@pytest.mark.parametrize("version", [2, 3])
def test_text_times_and_big_endian_numbers(tmp_path, version):
    group_of(
        tmp_path,
        version,
        fixed=np.array(["a", "éé"]),
        free=np.array(["a", "éé"], np.dtypes.StringDType()),
        octets=np.array([b"a", "éé".encode()]),
        big=np.array([1, 2], ">i4"),
        day=np.array(["2024-03-01", "NaT"], "M8[D]"),
        hour=np.array(["2024-03-01T05", "NaT"], "M8[h]"),
    )
    assert read(catalog_of(tmp_path)) == {
        **{name: ["a", "éé"] for name in ("fixed", "free", "octets")},
        "big": [1, 2],
        "day": [date(2024, 3, 1), None],
        "hour": [datetime(2024, 3, 1, 5), None],
    }


@pytest.mark.parametrize("version", [2, 3])
def test_xarrays_encodings_are_undone(tmp_path, version):
    times = pd.to_datetime(["2024-03-01 05:00", None, "1999-12-31 23:30"])
    data = xr.Dataset(
        {
            "packed": ("row", [273.15, np.nan, 280.0]),
            "marked": ("row", [1.5, np.nan, 0.0]),
            "count": ("row", [0, 1, 2**53 + 1]),
            "x": (("row", "band"), [[1.0, 2.0], [np.nan, 4.0], [5.0, 6.0]]),
            "label": ("row", np.array(["sea", "", "land"], object)),
            "wet": ("row", [True, False, True]),
            "seen": ("row", times),
            "took": ("row", pd.to_timedelta([1, 2, 90], "min")),
            "constant": 4,
        },
        coords={"row": [7, 8, 9], "band": ["red", "blue"], "station": ("row", [1, 1, 2])},
    )
    encoding = {
        "packed": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 273.0, "_FillValue": -99},
        "marked": {"_FillValue": -9999.9, "dtype": "float32"},
        "x": {"dtype": "uint8", "_FillValue": 255},
    }
    data.to_zarr(tmp_path / "g", zarr_format=version, encoding=encoding)
    catalog = catalog_of(tmp_path / "g")
    assert read(catalog) == {
        "packed": [pytest.approx(273.15), None, pytest.approx(280.0)],
        "marked": [1.5, None, 0.0],
        "count": [0, 1, 2**53 + 1],
        "x": [[1, 2], [None, 4], [5, 6]],
        "label": ["sea", "", "land"],
        "wet": [True, False, True],
        "seen": [times[0], None, times[2]],
        "took": list(pd.to_timedelta([1, 2, 90], "min")),
        "row": [7, 8, 9],
        "station": [1, 1, 2],
    }
    assert {name for name, each in catalog.columns.items() if each.is_index} == {"row", "station"}


def test_arrays_that_cannot_be_columns_are_named_on_use(tmp_path):
    calendar = {"attributes": {"units": "days since 2000-01-01", "calendar": "360_day"}}
    three = np.arange(1, 4)
    arrays = {"a": three, "short": three[:2], "z": three * 1j, "when": three, "pickled": three}
    group_of(
        tmp_path,
        2,
        {"when": calendar, "a": {"attributes": {"units": "days since repair"}}},
        **arrays,
    )
    document = json.loads((tmp_path / "pickled/.zarray").read_text())
    (tmp_path / "pickled/.zarray").write_text(
        json.dumps(document | {"filters": [{"id": "pickle"}]})
    )
    catalog = catalog_of(tmp_path)
    assert read(catalog, ["a"]) == {"a": [1, 2, 3]}
    reasons = {
        "short": "2 rows where 'a' has 3",
        "z": "complex",
        "when": "360_day",
        "pickled": "run",
    }
    for name, reason in reasons.items():
        with pytest.raises(DataError, match=f"Array '{name}' of {tmp_path}.*{reason}"):
            read(catalog, [name])


@pytest.mark.parametrize("shards", [None, (20,)])
def test_absent_chunks_are_counted(tmp_path, shards):
    values = np.repeat([1, 9, 9, 9, 2], 10)[:45]
    group_of(tmp_path, options={"n": {"shards": shards, "fill_value": 9}}, n=values)
    catalog = catalog_of(tmp_path)
    assert read(catalog)["n"] == values.tolist()
    assert "3 of 5 in 'n'" in catalog.warnings[0]


@pytest.mark.parametrize(
    "compressor", [None, zarr.codecs.BloscCodec(), "auto", zarr.codecs.GzipCodec()]
)
def test_a_cut_chunk_is_named(tmp_path, compressor):
    group_of(tmp_path, options={"x": {"compressors": compressor}}, x=CUBE)
    os.truncate(tmp_path / "x/c/2/0/0", 48)
    with pytest.raises(DataError, match=f"Rows 20 to 29 of {tmp_path}/x cannot be decoded"):
        read(catalog_of(tmp_path), batch_rows=10)


@pytest.mark.parametrize("change", ["rewrite", "remove"])
def test_a_chunk_that_changes_during_the_job_is_refused(tmp_path, change):
    group = group_of(tmp_path, options={"n": {"compressors": None}}, n=np.arange(50))
    os.utime(tmp_path / "n/c/2", (1, 1))
    catalog = catalog_of(tmp_path)
    if change == "rewrite":
        group["n"][25] = -1
    else:
        (tmp_path / "n/c/2").unlink()
    with pytest.raises(DataError, match="n was changed or removed"):
        read(catalog)
    assert catalog_of(tmp_path).files[0].stamp != catalog.files[0].stamp


def test_a_chunk_too_large_for_memory_is_refused_before_any_read(tmp_path):
    group_of(tmp_path, options={"x": {"chunks": (50, 1, 1)}}, x=CUBE, n=np.arange(50))
    catalog = catalog_of(tmp_path)
    assert shards_of(catalog, ["n"], memory=2000)
    with pytest.raises(LimitError, match=r"'x' has 50 rows to a chunk\. Rechunk"):
        shards_of(catalog, memory=2000)


@pytest.mark.parametrize("options", [{"compressors": None}, {"shards": (20, 3, 4)}])
def test_old_rows_keep_their_digest_and_identity_until_one_changes(tmp_path, options):
    words = np.array(list("abcde" * 10), np.dtypes.StringDType())
    group = group_of(tmp_path / "a", options={"x": options}, x=CUBE[:25], word=words[:25])

    def state(name):
        catalog = catalog_of(tmp_path / name)
        identities = batches_of(catalog, [])[0].identities()[:25].tolist()
        return catalog.range_digest(0, 25, ["x", "word"]), identities, catalog.files[0].fingerprint

    before = state("a")
    shutil.copytree(tmp_path / "a", tmp_path / "copy", copy_function=shutil.copyfile)
    assert state("copy") == before
    group["x"].append(CUBE[25:])
    group["word"].append(words[25:])
    grown = state("a")
    assert grown[:2] == before[:2]
    assert grown[2] != before[2]
    for name, row, value, old in (("x", 13, 0, CUBE), ("x", 24, 0, CUBE), ("word", 22, "z", words)):
        group[name][row] = value
        assert state("a")[0] != before[0]
        group[name][row] = old[row]
    assert state("a")[0] == before[0]


@pytest.mark.parametrize("version", [2, 3])
def test_an_append_by_xarray_keeps_the_digest(tmp_path, version):
    days = pd.date_range("2024-01-01", periods=50)
    data = xr.Dataset({"x": (("day", "a", "b"), CUBE)}, coords={"day": days})
    encoding = {"x": {"chunks": (10, 3, 4)}}
    data.isel(day=slice(25)).to_zarr(tmp_path / "g", zarr_format=version, encoding=encoding)
    before = catalog_of(tmp_path / "g").range_digest(0, 25, ["x", "day"])
    data.isel(day=slice(25, 50)).to_zarr(tmp_path / "g", append_dim="day")
    catalog = catalog_of(tmp_path / "g")
    assert catalog.range_digest(0, 25, ["x", "day"]) == before
    assert read(catalog, ["day"], first_rows={0: 25})["day"] == list(days[25:])


def test_past_the_digests_budget_a_rewrite_is_still_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_RANGE_BYTES", 1 << 16)
    values = np.random.default_rng(0).normal(size=(50, 1000))
    group = group_of(tmp_path, x=values)
    before = catalog_of(tmp_path).range_digest(0, 50, ["x"])
    group["x"][25] = 0
    assert catalog_of(tmp_path).range_digest(0, 50, ["x"]) != before


def test_zarr_and_parquet_mix_in_one_hive_folder(tmp_path):
    group_of(tmp_path / "k=1/a.zarr", x=np.float32([[1, 2]]), n=np.int8([1]))
    write(tmp_path / "k=2/a.parquet", {"n": [2], "x": [[3.0, 4.0]]})
    expected = {"n": [1, 2], "x": [[1, 2], [3, 4]], "k": [1, 2]}
    assert read(catalog_of(tmp_path), where="n > 0") == expected


def test_what_is_not_a_group_of_arrays_says_what_to_give(tmp_path):
    group = zarr.open_group(tmp_path, mode="w")
    group.create_group("train").create_array("x", data=CUBE)
    with pytest.raises(DataError, match="one of the groups in it: 'train'"):
        catalog_of(tmp_path)
    with pytest.raises(DataError, match="single Zarr array"):
        catalog_of(tmp_path / "train/x")
    group.create_array("y", data=CUBE)
    assert "not read: 'train'" in catalog_of(tmp_path).warnings[0]
