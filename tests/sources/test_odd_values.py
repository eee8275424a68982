"""Bytes that are not UTF-8, and Arrow's rarer types."""

import os
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamclf import LeastSquaresClassifier
from streamclf import read as dataset
from streamclf.errors import DataError
from tests.sources.reading import catalog_of, read, write


@pytest.mark.parametrize("rows", [1, 5000])  # plain, and as a dictionary
def test_text_that_is_not_utf8_is_named(tmp_path, rows):
    write(tmp_path / "a.parquet", {"city": ["Oslo"] * rows})
    write(tmp_path / "b.parquet", {"city": pa.array([b"Malm\xf6"] * rows).view(pa.string())})
    with pytest.raises(DataError, match=r"'city' of .*b\.parquet holds text that is not UTF-8"):
        read(catalog_of(tmp_path))


def test_keys_that_are_not_utf8_stay_apart(tmp_path):
    for number, key in enumerate([b"%C3%A9", b"%E8", b"%E9", b"\xea"]):
        write(tmp_path / "new/a.parquet", {"x": [number]})
        os.rename(tmp_path / "new", tmp_path / os.fsdecode(b"k=" + key))
    assert read(catalog_of(tmp_path))["k"] == ["é", r"\xe8", r"\xe9", r"\xea"]


def test_a_whole_decimal_is_never_rounded_to_match_floats(tmp_path):
    write(tmp_path / "a.parquet", {"id": [1.5], "size": [1.5]})
    write(tmp_path / "b.parquet", {"id": [Decimal(2**53 + 1)], "size": [Decimal(7)]})
    assert read(catalog_of(tmp_path), ["size"]) == {"size": [1.5, 7.0]}
    with pytest.raises(DataError, match=r"'id' holds decimal.*b\.parquet"):
        read(catalog_of(tmp_path), ["id"])


@pytest.mark.skipif(pa.__version__.startswith("22."), reason="it cannot write a list view")
def test_narrow_decimals_and_list_views_reach_an_output_of_any_name(tmp_path):
    grades = pa.array([Decimal("1.5"), Decimal("2.5")], pa.decimal32(5, 1))
    tags = pa.array([[1, None], None], pa.list_view(pa.int64()))
    data = dataset(write(tmp_path / "a.parquet", {"x": [0, 1], "grade": grades, "tags": tags}))
    fitted = LeastSquaresClassifier().fit(data.drop("tags"), "grade")
    output = tmp_path / os.fsdecode(b"out\xe9")
    fitted.predict_to(data, output, keep=["grade", "tags"])
    written = pq.read_table(output.rename(tmp_path / "out"))
    assert written["grade"].chunk(0) == written["prediction"].chunk(0) == grades
    assert written["tags"].to_pylist() == tags.to_pylist()
