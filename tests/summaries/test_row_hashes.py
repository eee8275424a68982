import numpy as np
import pyarrow as pa
import pytest

from streamclf.rows.sketches import row_hashes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_has_the_same_hash_in_a_long_batch_and_a_short_one(dtype):
    numbers = np.random.default_rng(0).normal(size=5000)
    numbers[:8] = 0.0, -0.0, np.nan, -np.nan, np.inf, 1e300, -1e-300, 1e-42
    with np.errstate(over="ignore"):
        table = pa.record_batch({"a": numbers.astype(dtype), "b": numbers[::-1].astype(dtype)})
    short = [row_hashes(table.slice(start, 1000), "ab") for start in range(0, 5000, 1000)]
    assert row_hashes(table, "ab").tolist() == np.concatenate(short).tolist()


def test_so_it_has_in_a_slice_of_many_columns_of_several_types():
    numbers = np.random.default_rng(0).normal(size=(14, 5003))
    kinds = 5 * ["f4"] + 4 * ["f8"] + ["i2"] + 4 * ["f4"]
    columns = [pa.array(row.astype(kind)) for row, kind in zip(numbers, kinds, strict=True)]
    columns[11] = pa.array(numbers[11], mask=numbers[0] > 1)
    table = pa.record_batch(columns, names := list("abcdefghijklmn")).slice(3)
    short = [row_hashes(table.slice(start, 1000), names) for start in range(0, 5000, 1000)]
    assert row_hashes(table, names).tolist() == np.concatenate(short).tolist()


@pytest.mark.parametrize(
    ("text", "value"),
    [("7", 7), ("-1", -1), ("+2", 2), (".5", 0.5), ("TRUE", True), ("false", False)],
)
def test_a_value_has_the_hash_of_its_text_among_words(text, value):
    among_words = row_hashes(pa.record_batch({"a": ["word", "", text, None]}), "a")
    assert among_words[2] == row_hashes(pa.record_batch({"a": [value]}), "a")[0]
