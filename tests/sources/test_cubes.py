"""Cubes from Zarr and xarray, against scikit-learn on arrays that are stacked by hand."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from streamclf import DataError, LDAClassifier, UsageError, read
from streamclf.sources import cubes
from tests.stores.s3 import running_s3

FIT = ("--label", "label", "--where", "label > 0", "--model", "lda", "-o", "m", "--json")
SIZES = {"time": 2, "band": 3, "y": 23, "x": 31}


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr(cubes, "_LEAST_TILE_CELLS", 1)


def make_scene(dims=("band", "y", "x"), rows=("y", "x")):
    random = np.random.default_rng(0)

    def noise(names):
        return xr.DataArray(random.normal(size=[SIZES[name] for name in names]), dims=names)

    cover = (noise(rows) > 0) + 1 + (noise(rows) > 1)
    bands = (noise(dims) + cover * noise(["band"])).assign_attrs(grid_mapping="crs")
    coords = {
        "y": ("y", 900.0 - 30 * np.arange(23), {"units": "m"}),
        "x": 30 * np.arange(31),
        "band": np.array(["red", "green", "blue"], object),
        "lat": noise(["y", "x"]),
    } | ({"time": pd.to_datetime(["2026-03-01", "2026-06-01"])} if "time" in dims else {})
    label = (cover * (noise(rows) > 0)).astype("u1")
    arrays = {"bands": bands, "slope": noise(["x", "y"]), "label": label}
    return xr.Dataset(arrays | {"crs": ((), 0, {"crs_wkt": "a CRS"})}, coords)


def write(scene, path="scene.zarr", **options):
    scene.chunk(y=10, x=12, band=2).to_zarr(path, consolidated=False, **options)


def oracle(scene):
    """The classes and the first class's probability, in the label's shape."""
    rows, label = scene.label.dims, scene.label.values.ravel()
    bands = scene.bands.transpose(*rows, ...).values.reshape(label.size, -1)
    x = np.c_[bands, scene.slope.broadcast_like(scene.label).transpose(*rows).values.ravel()]
    model = LinearDiscriminantAnalysis(solver="lsqr").fit(x[label > 0], label[label > 0])
    shape = scene.label.shape
    return model.predict(x).reshape(shape), model.predict_proba(x)[:, 0].reshape(shape)


def assert_is_map_of(scene, path):
    found, (classes, first) = xr.open_zarr(path), oracle(scene)
    np.testing.assert_array_equal(found.prediction, classes)
    np.testing.assert_allclose(found.proba_1, first, atol=1e-8)
    for name in (*scene.label.dims, "lat"):
        own = scene[name].variable
        assert found.coords[name].variable.transpose(*own.dims).identical(own)
    assert found[found.prediction.grid_mapping].crs_wkt == "a CRS"


@pytest.mark.parametrize(
    ("dims", "rows", "version"),
    [
        (("band", "y", "x"), ("y", "x"), 2),
        (("time", "y", "x", "band"), ("y", "x"), 3),
        (("time", "band", "y", "x"), ("time", "y", "x"), 3),
    ],
)
def test_a_map_from_zarr_and_from_xarray(cli, dims, rows, version):
    scene = make_scene(dims, rows)
    write(scene, zarr_format=version)
    assert cli("fit", "scene.zarr", *FIT).json["rows"] == (scene.label > 0).sum()
    # The model remembers its dimensions, and the order of those in its vector.
    write(scene.drop_vars("label").transpose(), "later.zarr", zarr_format=version)
    cli("predict", "m", "later.zarr", "--proba", "-o", "map.zarr")
    assert_is_map_of(scene, "map.zarr")

    lazy = scene.chunk(y=12, x=20)
    model = LDAClassifier().fit(read(lazy).where("label > 0"), "label")
    model.predict_to(scene, "python.zarr", proba=True)
    assert_is_map_of(scene, "python.zarr")
    for data in (lazy, "scene.zarr"):
        np.testing.assert_array_equal(model.predict(data), oracle(scene)[0].ravel())


def test_a_scene_and_its_map_on_a_store(cli, tmp_path):
    write(scene := make_scene())
    with running_s3() as server:
        bucket = server.new_bucket()
        server.fs.put(str(tmp_path / "scene.zarr"), f"{bucket}/scene.zarr", recursive=True)
        cli("fit", f"{bucket}/scene.zarr", *FIT)
        cli("predict", "m", f"{bucket}/scene.zarr", "--proba", "-o", f"{bucket}/map.zarr")
        server.fs.get(f"{bucket}/map.zarr", str(tmp_path / "map.zarr"), recursive=True)
    assert_is_map_of(scene, "map.zarr")


def test_a_band_that_covers_less_ground_is_warned_of_and_can_be_masked(cli):
    scene = make_scene()
    scene.bands[2, :5] = np.nan
    write(scene)
    assert "`nulls(bands) == 0`" in cli("fit", "scene.zarr", *FIT).json["warnings"][0]
    masked = ("--where", "label > 0 and nulls(bands) == 0", *FIT[4:], "--overwrite")
    assert cli("fit", "scene.zarr", *FIT[:2], *masked).json["warnings"] == []
    cli("predict", "m", "scene.zarr", "--where", "nulls(bands) == 0", "-o", "map.zarr")
    found = xr.open_zarr("map.zarr").prediction
    assert found[:5].isnull().all()
    np.testing.assert_array_equal(found[5:], oracle(scene.isel(y=slice(5, None)))[0])


def test_cells_without_data_or_outside_the_filter_are_null(cli):
    scene = make_scene()
    write(scene)
    cli("fit", "scene.zarr", *FIT)
    holes = scene.copy(deep=True)
    holes.bands[:, :12, :13] = holes.slope[:13, :12] = holes.bands[0, 20, 5] = np.nan
    write(holes, "holes.zarr")
    options = ("--where", "x < 700", "--keep", "x,label", "--top", "2", "--json")
    result = cli("predict", "m", "holes.zarr", "-o", "map.zarr", *options).json
    found = xr.open_zarr("map.zarr")
    is_null = (holes.slope.T.isnull() | (holes.x >= 700)).values
    np.testing.assert_array_equal(found.prediction.isnull(), is_null)
    np.testing.assert_array_equal(found.label, scene.label.where(~is_null))
    np.testing.assert_array_equal(found.prediction[13:20, :24], oracle(scene)[0][13:20, :24])
    assert (result["null_cells"], result["rows"]) == (is_null.sum(), (~is_null).sum())

    cli("predict", "m", "scene.zarr", "--keep", "y,x", "-o", "table")
    table = pd.read_parquet("table").sort_values(["y", "x"], ascending=[False, True])
    np.testing.assert_array_equal(table.prediction, oracle(scene)[0].ravel())


@pytest.mark.parametrize("unlabelled", [0, np.nan])
def test_a_fit_reads_no_bands_where_there_is_no_label(cli, tmp_path, unlabelled):
    scene = make_scene()
    is_labelled = (scene.label > 0) & (scene.y > 600)
    write(scene.assign(label=scene.label.where(is_labelled, unlabelled)))
    for chunk in tmp_path.glob("scene.zarr/bands/c/*/[12]/*"):
        chunk.write_bytes(b"damaged")
    options = FIT if unlabelled == 0 else FIT[:2] + FIT[4:]
    assert cli("fit", "scene.zarr", *options).json["rows"] == is_labelled.sum()
    assert "cannot be decoded" in cli("predict", "m", "scene.zarr", "-o", "o.zarr", code=3).err


def test_dimensions_without_names_or_coordinates(cli):
    scene = make_scene()
    zarr.save("plain.zarr", bands=scene.bands.values, label=scene.label.values)
    assert cli("fit", "plain.zarr", *FIT).json["features"] == 3
    some = ("--rows-along", "y,x", "--where", "x < 5 and y >= 20", "--json")
    assert cli("inspect", "plain.zarr", *some).json["rows"] == 15
    assert "'y', 'x'" in cli("inspect", "plain.zarr", "--rows-along", "lat", code=2).err
    zarr.save("last.zarr", bands=scene.bands.T.values, label=scene.label.values, z=scene.lat.values)
    assert "name their dimensions" in cli("fit", "last.zarr", *FIT, code=3).err


def test_an_update_takes_in_a_new_scene_once(cli):
    scene = make_scene()
    write(scene.isel(y=slice(11)), "a.zarr")
    write(scene.isel(y=slice(11, None)), "b.zarr")
    write(scene)
    cli("fit", "a.zarr", *FIT)
    updated = cli("update", "m", "a.zarr", "b.zarr", "-o", "m", "--json").json
    assert updated["rows"] == (scene.label > 0).sum()
    cli("predict", "m", "scene.zarr", "--proba", "-o", "map.zarr")
    assert_is_map_of(scene, "map.zarr")
    assert "one cube" in cli("predict", "m", "a.zarr", "b.zarr", "-o", "o.zarr", code=2).err


def test_what_would_pair_the_wrong_values_is_refused():
    scene = make_scene()
    model = LDAClassifier().fit(scene.drop_vars("label"), scene.label)
    with pytest.raises(DataError, match="model's order"):
        model.predict(scene.isel(band=[2, 1, 0]))
    with pytest.raises(UsageError, match="cannot be paired"):
        LDAClassifier().fit(read(scene, rows_along="y,x"), scene.label.values.ravel())
    with pytest.raises(UsageError, match="no useful order"):
        model.predict(read(scene.chunk(x=10)).where("x > 0"))


def test_a_fit_gives_no_warning_of_the_coordinates(cli):
    write(make_scene())
    result = cli("fit", "scene.zarr", "--label", "label", "-o", "model", "--json").json
    assert {"x", "y"} <= result["left_out"].keys()
    assert not [warning for warning in result["warnings"] if "left out" in warning]
