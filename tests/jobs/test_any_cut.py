"""The model is the same, to rounding, however the rows are stored and wherever they are read."""

from itertools import pairwise

import dask
import numpy as np
import pyarrow as pa
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streamclf import LeastSquaresClassifier, read
from tests.tables import mixed_frame, write

FRAME = mixed_frame(240, classes=4)
FRAME["gappy"] += 1e6
FRAME.loc[FRAME.y == "c00", "gappy"] = np.nan


def assert_same_model(ours, expected):
    assert list(ours.get_feature_names_out()) == list(expected.get_feature_names_out())
    assert list(ours.classes_) == list(expected.classes_)
    assert_allclose(ours.coef_, expected.coef_, rtol=0, atol=1e-9)
    assert_allclose(ours.intercept_, expected.intercept_, rtol=0, atol=1e-9)


@settings(max_examples=30)
@given(
    order=st.sampled_from(["y", "town", "gappy", "w"]),
    cuts=st.lists(st.integers(0, len(FRAME)), max_size=6),
    group_rows=st.integers(7, 300),
    dictionaries=st.booleans(),
    workers=st.integers(1, 3),
    shard_bytes=st.sampled_from([1, 3000, 10**9]),
    options=st.sampled_from([{}, {"class_weight": "balanced"}, {"max_levels": 3}]),
    weight=st.sampled_from([None, "w"]),
)
def test_files_row_groups_and_workers(
    tmp_path_factory, order, cuts, group_rows, dictionaries, workers, shard_bytes, options, weight
):
    folder, rows = tmp_path_factory.mktemp("cut"), FRAME.sort_values(order)
    last_class = int((rows.y != "c03").sum())  # sorted by label, it is only in the last file
    for index, (start, stop) in enumerate(
        pairwise([0, 0, *sorted([*cuts, last_class]), len(rows)])
    ):
        table = pa.Table.from_pandas(rows, preserve_index=False).slice(start, stop - start)
        for name in ("colour", "town", "y") if dictionaries else ():
            place = table.schema.get_field_index(name)
            table = table.set_column(place, name, table[name].dictionary_encode())
        write(table, folder / f"{index:02}.parquet", row_group_size=group_rows)
    with dask.config.set({"streamclf.shard-bytes": shard_bytes}):
        ours = LeastSquaresClassifier(workers=workers, **options).fit(read(folder), "y", weight)
    assert_same_model(ours, LeastSquaresClassifier(**options).fit(FRAME, "y", weight))


@pytest.mark.parametrize("scheduler", ["processes", "cluster"])
def test_schedulers(cli, tmp_path, request, scheduler, monkeypatch):
    monkeypatch.setattr("streamclf.report.progress._MOST_LOG_GAP", 0)
    address = request.getfixturevalue("cluster") if scheduler == "cluster" else scheduler
    for index in range(4):
        write(FRAME[index * 60 : index * 60 + 60], tmp_path / "data" / f"{index}.parquet")
    with dask.config.set({"streamclf.shard-bytes": 1}):
        ran = cli(
            "fit", "data", "--label", "y", "-o", "there", "--scheduler", address, "--workers", 2
        )
        cli("fit", "data", "--label", "y", "-o", "here")
    assert "Summing moments: 100% of 240 rows" in ran.err
    assert "rows/s" in ran.err
    there, here = (cli("show", name, "--json").json["coefficients"] for name in ("there", "here"))
    assert_allclose(list(there.values()), list(here.values()), rtol=0, atol=1e-12)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_with_any_chunks(tmp_path, version):
    x, y = FRAME[["a", "b", "w"]].to_numpy(), np.unique(FRAME.y, return_inverse=True)[1]
    group = zarr.create_group(tmp_path / "data.zarr", zarr_format=version)
    group.create_array("x", data=x, chunks=(37, 2))
    group.create_array("y", data=y, chunks=(100,))
    ours = LeastSquaresClassifier().fit(read(tmp_path / "data.zarr"), "y")
    assert_same_model(ours, LeastSquaresClassifier().fit(x, y))
