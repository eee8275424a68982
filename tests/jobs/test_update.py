import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

import streamclf
from streamclf import DataError, LeastSquaresClassifier, load, read
from tests.tables import mixed_frame, snapshot, write

FRAME = mixed_frame(900, classes=4)
# The first rows lack the first class, two levels and any null, and sit elsewhere.
FIRST = FRAME[(FRAME.y != "c00") & FRAME.gappy.notna() & ~FRAME.town.isin(["p", "s"])][:150]
LATER = FRAME.drop(FIRST.index).assign(b=lambda frame: 3 * frame.b + 100)
FIT = ("fit", "data", "--label", "y", "-o")


def scores(folder):
    return load(folder).decision_function(FRAME)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--l2", "auto", "--weight", "w"],
        ["--class-weight", "balanced", "--no-standardize"],
        ["--class-weight", "c02=3", "--embedding", "reduced-one-hot"],
    ],
    ids=" ".join,
)
def test_equals_a_full_refit(cli, tmp_path, options):
    write(FIRST, tmp_path / "data" / "1.parquet")
    cli(*FIT, "model", *options)
    write(LATER, tmp_path / "data" / "2.parquet")
    updated = cli("update", "model", "data", "-o", "model", "--json").json
    whole = cli(*FIT, "whole", *options, "--json").json
    assert (updated["new_rows"], updated["files_read"]) == (len(LATER), 1)
    assert updated["class_counts"] == whole["class_counts"]
    assert updated["l2"] == pytest.approx(whole["l2"])
    assert_allclose(scores("model"), scores("whole"), rtol=0, atol=1e-8)


def test_twelve_months_of_flights(cli, flights):
    options = ("--label", "arr_delay > 15", "--features")
    options += ("carrier,origin,dest,distance,dep_delay,time_hour",)
    cli("fit", flights, *options, "-o", "year")
    cli("fit", flights, *options, "--where", "month == 1", "-o", "model")
    for month in range(2, 13):
        where = ("--where", f"month == {month}")
        data = flights if month % 2 else flights / f"month={month}"
        assert cli("update", "model", data, *where, "-o", "model", "--json").json["files_read"] == 1
    ours, year = (
        load(name).decision_function(read(flights)).compute() for name in ("model", "year")
    )
    assert_allclose(ours, year, rtol=0, atol=1e-8)


@pytest.fixture
def data(cli, tmp_path):
    write(FIRST, tmp_path / "data" / "1.parquet")
    cli(*FIT, "model", "--where", "a > -1")
    return tmp_path / "data"


def test_nothing_counts_twice(cli, data, tmp_path):
    write(LATER, data / "2.parquet")
    first = cli("update", "model", "data", "-o", "model", "--json").json
    assert first["rows"] == (FRAME.a > -1).sum()
    before = snapshot(tmp_path / "model")
    shutil.move(data, tmp_path / "moved")
    again = cli("update", "model", "moved", "-o", "model", "--json").json
    assert (again["rows"], again["new_rows"]) == (first["rows"], 0)
    assert snapshot(tmp_path / "model") == before
    cli("update", "model", "moved", "-o", "copy")
    assert (scores("copy") == scores("model")).all()


@pytest.mark.parametrize(
    ("name", "frame", "extra", "message"),
    [
        ("1.parquet", FIRST[1:], [], "1.parquet' changed"),
        ("2.parquet", LATER, ["--where", "a > 0"], "1.parquet was taken in under the filter"),
        ("2.parquet", LATER.drop(columns="b"), [], "'b'"),
        ("2.parquet", LATER.assign(b="text"), [], "'b'"),
        ("2.parquet", LATER.assign(b=np.inf), [], "infinity"),
        ("2.parquet", LATER.assign(y=1.5), [], "'y'"),
    ],
)
def test_a_refusal_leaves_the_model(cli, data, tmp_path, name, frame, extra, message):
    before = snapshot(tmp_path / "model")
    write(frame, data / name)
    assert message in cli("update", "model", "data", "-o", "model", *extra, code=3).err
    assert snapshot(tmp_path / "model") == before


def test_levels_past_the_limit_stay_for_good(cli, tmp_path):
    write(FIRST, tmp_path / "data" / "1.parquet")
    width = cli(*FIT, "model", "--max-levels", 5, "--features", "a,town", "--json").json["features"]
    for index, rows in enumerate([LATER, LATER[LATER.town == "p"]]):
        write(rows, tmp_path / "data" / f"{index + 2}.parquet")
        result = cli("update", "model", "data", "-o", "model", "--json").json
        assert result["features"] == width
        assert any("'town' is past --max-levels" in warning for warning in result["warnings"])


def test_a_zarr_group_grows_by_rows(tmp_path):
    x, y = FRAME[["a", "b"]].to_numpy(), (FRAME.y > "c01").to_numpy()
    group = zarr.create_group(tmp_path / "data.zarr")
    arrays = [group.create_array("x", data=x[:250], chunks=(100, 2))]
    arrays.append(group.create_array("y", data=y[:250], chunks=(64,)))
    ours = LeastSquaresClassifier().fit(tmp_path / "data.zarr", "y")
    for array, values in zip(arrays, (x, y), strict=True):
        array.append(values[250:])
    assert ours.update(tmp_path / "data.zarr").result_.new_rows == 650
    assert ours.update(tmp_path / "data.zarr").result_.new_rows == 0
    assert_allclose(ours.coef_, LeastSquaresClassifier().fit(x, y).coef_, atol=1e-10)
    arrays[0][-1] = 0
    with pytest.raises(DataError, match="changed"):
        ours.update(tmp_path / "data.zarr")


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "LeastSquaresClassifier",
            {"class_weight": {"c03": 2}, "embedding": "ordinal:c03,c00,c01,c02"},
        ),
        ("LeastSquaresClassifier", {"embedding": "reduced-one-hot:c02"}),
    ],
)
def test_partial_fit_needs_no_classes_first(name, options):
    ours = getattr(streamclf, name)(**options)
    for _, rows in FRAME.groupby("y"):
        ours.partial_fit(rows.drop(columns="y"), rows.y)
    whole = getattr(streamclf, name)(**options).fit(FRAME, "y")
    assert_allclose(ours.decision_function(FRAME), whole.decision_function(FRAME), atol=1e-9)
