"""Messy inputs through the command line, against the same rows in one clean file."""

import subprocess
import sys
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

from tests.sources.reading import catalog_of, read, write

ROWS = 120


def run(*arguments):
    command = [sys.executable, "-m", "streamclf", *map(str, arguments), "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def clean():
    random = np.random.default_rng(0)
    x = random.integers(-9, 9, ROWS).astype(float)
    return pd.DataFrame(
        {
            "x": x,
            "gap": np.where(np.arange(ROWS) < 30, np.nan, random.normal(size=ROWS)),
            "word": random.choice(["a", "b", "é"], ROWS),
            "y": (x + random.normal(0, 4, ROWS) > 0).astype(int),
            "site": np.repeat(["n/e", "s w"], ROWS // 2),
        }
    )


@pytest.fixture(scope="module")
def model(clean, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    clean.to_parquet(folder / "data.parquet")
    run(
        "fit",
        folder / "data.parquet",
        "--label",
        "y",
        "--model",
        "least-squares",
        "-o",
        folder / "model",
    )
    return folder / "model"


def test_a_lake_from_four_writers_fits_the_clean_datas_model(clean, model, tmp_path):
    parts = [clean.drop(columns="site")[start : start + 30] for start in range(0, ROWS, 30)]
    first, second = tmp_path / "lake/site=n%2Fe", tmp_path / "lake/site=s w"
    odd = {"X": parts[0].x.astype("int32"), "gap": pa.nulls(30, pa.string())}
    write(first / "a.parquet", {"y": parts[0].y * 1.0, "word": parts[0].word, **odd})
    parts[1].astype({"word": "category", "y": "int8"}).to_parquet(first / "b.parquet", index=True)
    second.mkdir()
    pl.from_pandas(parts[2]).write_parquet(second / "c.parquet")
    xr.Dataset.from_dataframe(parts[3]).to_zarr(second / "d.zarr", consolidated=False)
    run(
        "fit",
        tmp_path / "lake",
        "--label",
        "y",
        "--model",
        "least-squares",
        "-o",
        tmp_path / "model",
    )
    run("predict", tmp_path / "model", tmp_path / "lake", "--scores", "-o", tmp_path / "messy.zarr")
    run("predict", model, model.parent / "data.parquet", "--scores", "-o", tmp_path / "clean")
    messy, expected = (read(catalog_of(tmp_path / name)) for name in ("messy.zarr", "clean"))
    assert messy["prediction"] == expected["prediction"]
    (score,) = (values for name, values in messy.items() if name.startswith("score_1"))
    np.testing.assert_allclose(score, expected["score_1"], atol=1e-10)


def test_kept_columns_come_through_untouched(clean, model, tmp_path):
    kept = pa.table(
        {
            "id": [2**53 + 1, None],
            "unsigned": pa.array([2**64 - 1, None], pa.uint64()),
            "price": [Decimal("12345678901234567890.12"), None],
            "nested": [{"tags": ["a", None], "at": {"x": 1}}, None],
            "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
            "uuid": pa.array([UUID(int=7).bytes, None], pa.uuid()),
            "view": pa.array(["a", None], pa.string_view()),
            "level": pa.array(["a", None]).dictionary_encode(),
            "when": pa.array([1, None], pa.timestamp("ns", "Asia/Tokyo")),
        }
    )
    features = pa.table(clean[:2].assign(x=[1.0, 2.0]))
    both = dict(
        zip(kept.column_names + features.column_names, kept.columns + features.columns, strict=True)
    )
    for name in "ab":
        write(tmp_path / "data" / name, both)
    write(tmp_path / "data/c", both | {"x": [1.0, -1.0]})
    keep = ",".join(kept.column_names)
    run(
        "predict",
        model,
        tmp_path / "data",
        "--where",
        "x > 0",
        "--keep",
        keep,
        "-o",
        tmp_path / "out",
    )
    written = pq.read_table(tmp_path / "out").drop_columns("prediction")
    assert written.schema == kept.schema
    assert written.to_pylist() == (kept.to_pylist() * 3)[:5]
