"""A job is found done only if running it now would give the same result."""

import pyarrow.parquet as pq
import pytest

from streamclf import DataError
from streamclf.jobs.compare import job as comparing
from tests.sources.lakes import rows

FIT = "fit", "d.parquet", "--label", "y", "--features", "x", "-o", "m", "--json"


@pytest.fixture(autouse=True)
def data(tmp_path):
    pq.write_table(rows(0, 300), tmp_path / "d.parquet")


@pytest.mark.parametrize(("model", "depends"), [("knn", True), ("lda", False)])
def test_a_new_memory_limit_runs_a_fit_that_depends_on_it(model, depends, cli):
    limits = ["1GB", "1000MB", "2GB", "2GB"]
    reused = [cli(*FIT, "--model", model, "--memory-limit", n).json["reused"] for n in limits]
    assert reused == [False, True, not depends, True]
    assert "--overwrite" in cli(*FIT, "--model", "qda", "--memory-limit", "2GB", code=2).err


def test_a_candidate_that_failed_is_tried_again(cli, monkeypatch):
    def learn(scan, settings, *rest):
        if settings.model == "qda":
            raise DataError("The disk is full.")
        return usual(scan, settings, *rest)

    usual, command = comparing.learn, ("compare", *FIT[1:], "--models", "lda,qda")
    with monkeypatch.context() as patch:
        patch.setattr(comparing, "learn", learn)
        assert list(cli(*command).json["failed"]) == ["qda"]
    again = cli(*command).json
    assert (again["reused"], again["failed"]) == (False, {})
    assert cli(*command).json["reused"]
