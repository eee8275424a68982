import shutil

import numpy as np
import pyarrow as pa
import pytest
import zarr
from numpy.testing import assert_allclose

import streamclf
from streamclf import (
    DataError,
    LDAClassifier,
    LeastSquaresClassifier,
    TransientError,
    UsageError,
    load,
    read,
)
from streamclf.fitted.storing import load_model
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


def update(cli, *data):
    return cli("update", "model", *data, "-o", "model", "--json").json


def test_files_with_one_footer_are_told_apart(cli, tmp_path):
    for seed in (0, 1):
        random = np.random.default_rng(seed)
        vectors = pa.FixedSizeListArray.from_arrays(random.integers(0, 256, 16_000, np.uint8), 16)
        write(pa.table({"v": vectors, "y": random.integers(0, 10, 1000)}), tmp_path / f"{seed}.pq")
    cli("fit", "0.pq", "--label", "y", "-o", "model")
    assert update(cli, "1.pq")["new_rows"] == 1000


def test_a_copy_under_another_key_is_known_and_another_partition_is_new(cli, tmp_path):
    for folder in ("run=1/day=1", "plain/day=1", "plain/day=2"):
        write(FIRST, tmp_path / folder / "0.parquet")
    cli("fit", "run=1", "--label", "y", "--features", "a", "-o", "model")
    assert update(cli, "plain/day=1")["new_rows"] == 0
    assert update(cli, "plain/day=2")["new_rows"] == len(FIRST)


def test_a_change_is_seen_through_a_link(cli, data, tmp_path):
    (tmp_path / "link").symlink_to(data)
    write(FIRST[1:], data / "1.parquet")
    assert "changed" in cli("update", "model", "link", "-o", "model", code=3).err


def test_new_files_that_the_stored_filter_empties_get_a_warning(cli, data):
    write(LATER.assign(a=-5.0), data / "2.parquet")
    ran = cli("update", "model", "data", "-o", "model")
    assert "passes the filter (a > -1)" in ran.err
    assert "nothing new" in ran.out


def test_a_grown_zarr_group_keeps_its_old_rows_from_another_filter(tmp_path):
    group = zarr.create_group(tmp_path / "data.zarr")
    day = group.create_array("day", data=np.arange(100) // 10, chunks=(30,))
    y = group.create_array("y", data=np.arange(100) % 2, chunks=(30,))
    data = read(tmp_path / "data.zarr")
    ours = LeastSquaresClassifier().fit(data.where("day > 2"), "y")
    day.append(np.full(10, 10))
    y.append(np.arange(10) % 2)
    with pytest.raises(DataError, match="under the filter"):
        ours.update(data.where("day > 0"))
    assert ours.update(data.where("day == 10")).result_.new_rows == 10


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
def test_partial_fit_row_by_row_chooses_l2_as_a_fit_does():
    rows, ours = FRAME[["a", "b", "y"]][:30], LeastSquaresClassifier(l2="auto")
    for index in range(len(rows)):
        ours.partial_fit(rows[index : index + 1], "y")
    whole = LeastSquaresClassifier(l2="auto").fit(rows, "y")
    assert_allclose(*([point["loss"] for point in fit.l2_curve_] for fit in (ours, whole)))


def test_the_fits_label_weight_and_parameters_stay():
    ours = LeastSquaresClassifier(features="a,b").fit(FRAME, "y", "w")
    with pytest.raises(UsageError, match="fitted with 'y', not 'town'"):
        ours.partial_fit(FRAME, "town")
    ours.partial_fit(FRAME, FRAME.y, sample_weight=FRAME.w).update(FRAME)
    assert ours.l2_ == pytest.approx(1 / (3 * FRAME.w.sum()))
    with pytest.raises(UsageError, match="Parameters have changed"):
        ours.set_params(l2=5).update(FRAME)


@pytest.mark.parametrize("job", ["update", "decide"])
def test_saving_in_place_never_undoes_an_update_that_overtook_it(tmp_path, job):
    data, quick, slow = (tmp_path / name for name in ("data", "quick", "slow"))
    for number, path in enumerate([data, quick, slow]):
        FRAME[number::3].to_parquet(path)
    LDAClassifier().fit(data, "y").save(folder := tmp_path / "model")
    backup, stale, ahead = load(folder), load(folder), load(folder)
    ahead.update(quick).save(folder, overwrite=True)
    stale = stale.update(slow) if job == "update" else stale.decide(priors="uniform")
    with pytest.raises(TransientError, match="Another job changed the model"):
        stale.save(folder, overwrite=True)
    ahead.update(slow).save(folder, overwrite=True)
    assert load(folder).result_.rows == 900
    backup.save(folder, overwrite=True)  # unchanged, so this is a rollback
    assert load(folder).result_.rows == 300
    stale.fit(quick, "y").save(folder, overwrite=True)


@pytest.mark.parametrize("flags", [[], ["--overwrite"]], ids=str)
@pytest.mark.parametrize("command", [("update", "slow.parquet"), ("decide", "--priors=uniform")])
def test_a_job_in_place_never_undoes_one_that_overtook_it(
    cli, tmp_path, monkeypatch, command, flags
):
    for number, name in enumerate(["data", "quick", "slow"]):
        write(FRAME[number::3], tmp_path / f"{name}.parquet")
    cli("fit", "data.parquet", "--label", "y", "--model", "lda", "-o", "model")
    stale = load_model("model")
    cli("update", "model", "quick.parquet", "-o", "model")
    (tmp_path / "link").symlink_to("model")
    slow = (command[0], "model", command[1], "-o", "link", *flags)
    with monkeypatch.context() as patch:
        patch.setattr("streamclf.fitted.storing.load_model", lambda *_: stale)
        assert "Another job changed the model" in cli(*slow, code=75).err
    assert cli("show", "model", "--json").json["rows"] == 600
    cli(*slow)
    assert cli("show", "model", "--json").json["rows"] == (900 if "update" in slow else 600)
