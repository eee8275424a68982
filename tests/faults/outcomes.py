"""What must hold of an output after a fault."""

import os

import numpy as np
import pyarrow.parquet as pq

from streamclf.outputs.manifest import open_model
from tests.faults.rig import FILES, ROWS_EACH


def assert_as_undisturbed(lake, kind, output, filesystem=None):
    if kind == "predict":
        found = pq.read_table(str(output).removeprefix("s3://"), filesystem=filesystem)
        expected = pq.read_table(lake.folder / kind)
        assert found["id"].to_pylist() == list(range(FILES * ROWS_EACH))
        assert found["prediction"].equals(expected["prediction"])
        np.testing.assert_allclose(found["score_true"], expected["score_true"], atol=1e-10)
        return
    found, expected = open_model(output), open_model(lake.folder / kind)
    assert found.parts.keys() == expected.parts.keys()
    for name, part in expected.parts.items():
        arrays = found.parts[name].load()
        for key, array in part.load().items():
            np.testing.assert_allclose(arrays[key], array, rtol=1e-9, atol=1e-10)


def assert_no_litter(output):
    assert os.listdir(output.parent) == [output.name]
    assert not list(output.rglob(".*"))
