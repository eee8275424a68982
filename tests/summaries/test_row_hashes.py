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
