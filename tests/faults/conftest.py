import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.faults.rig import FILES, ROWS_EACH, Rig


class Lake:
    """Data, and what undisturbed jobs make of it."""

    def __init__(self, folder):
        self.folder, self.data, self.model = folder, folder / "data", folder / "model"

    def fit(self, output, data=None, model=("--model", "least-squares")):
        return ["fit", data or self.data, "--label", "y", "--exclude", "id", *model, "-o", output]

    def knn(self, output, data=None):
        cut = ["--model", "knn", "--index", "exact", "--partition-rows", ROWS_EACH]
        return self.fit(output, data, cut)

    def boosting(self, output, data=None):
        staged = ["--model", "boosting", "--trees", 60, "--leaves", 3, "--sample-rows", 2000]
        return self.fit(output, data, staged)

    def predict(self, output, data=None, model=None):
        inputs = [model or self.model, data or self.data]
        return ["predict", *inputs, "--keep", "id", "--scores", "-o", output]


def make(*arguments):
    """In this process, which saves starting one."""
    from streamclf.cli.app import app

    assert not app([*map(str, arguments), "--quiet"], standalone_mode=False)


@pytest.fixture(scope="session")
def lake(tmp_path_factory):
    import dask

    lake, random = Lake(tmp_path_factory.mktemp("lake")), np.random.default_rng(0)
    lake.data.mkdir()
    for file in range(FILES):
        a, b, noise = random.normal(size=(3, ROWS_EACH))
        ids = np.arange(ROWS_EACH) + file * ROWS_EACH
        table = pa.table({"id": ids, "a": a, "b": b, "y": a - b > noise})
        pq.write_table(table, lake.data / f"{file}.parquet")
    with dask.config.set({"streamclf.shard-bytes": 1}):
        make(*lake.fit(lake.folder / "fit"))
        shutil.copytree(lake.folder / "fit", lake.model)
        make(*lake.knn(lake.folder / "knn"))
        make(*lake.boosting(lake.folder / "boosting"))
        make(*lake.predict(lake.folder / "predict"))
    return lake


@pytest.fixture
def own_data(lake, tmp_path):
    return shutil.copytree(lake.data, tmp_path / "data")


@pytest.fixture
def out(tmp_path):
    """An output with a parent folder to itself, so that litter shows."""
    (tmp_path / "outputs").mkdir()
    return tmp_path / "outputs" / "out"


@pytest.fixture
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("rig"))
    yield rig
    rig.close()
