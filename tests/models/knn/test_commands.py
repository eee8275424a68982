"""k-NN models as folders, from the command line."""

import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.neighbors import KNeighborsClassifier

from streamclf.outputs.stored_parts import StoredPart

POINTS = np.random.default_rng(0).normal(size=(1200, 5))
LABELS = np.array(["b", "c"])[(POINTS[:, 0] > 0).astype(int)]
FIT = ["fit", "data", "--label", "y", "--model", "knn", "--no-standardize", "-o", "model"]


def write(path, points, labels):
    vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"v": vectors, "y": labels}), path, row_group_size=70)


@pytest.fixture(autouse=True)
def data(tmp_path):
    for number, run in enumerate(np.split(np.arange(800), [30, 700])):
        write(tmp_path / "data" / f"{number}.parquet", POINTS[run], LABELS[run])


def largest_file(folder):
    return max(folder.rglob("*.npy"), key=lambda path: path.stat().st_size)


def test_fit_and_show_report_the_index_and_the_curve(cli):
    result = cli(*FIT, "--k", "auto", "--index", "cells", "--partition-rows", 200, "--json").json
    assert (result["index"], result["partitions"]) == ("cells", 4)
    assert 0.98 <= result["recall"] <= 1
    assert result["k"] == min(result["k_curve"], key=lambda point: point["error"])["k"]
    assert "Cross-validated error" in cli("show", "model").out


def test_an_update_leaves_the_old_partitions_as_they_are(cli, tmp_path):
    cli(*FIT, "--partition-rows", 400)
    kept = largest_file(tmp_path / "model")
    written = kept.stat().st_mtime_ns
    labels = np.where((np.arange(1200) >= 800) & (POINTS[:, 1] > 0), "a", LABELS)
    write(tmp_path / "data" / "3.parquet", POINTS[800:], labels[800:])
    assert cli("update", "model", "data", "-o", "model", "--json").json["partitions"] == 3
    assert kept.stat().st_mtime_ns == written
    cli("predict", "model", "data", "-o", "out")
    expected = KNeighborsClassifier().fit(POINTS, labels).predict(POINTS)
    assert pq.read_table("out")["prediction"].to_pylist() == expected.tolist()


def test_a_job_loads_each_partition_once(cli, monkeypatch):
    cli(*FIT, "--partition-rows", 200)
    loaded, load = [], StoredPart.load
    monkeypatch.setattr(StoredPart, "load", lambda part: loaded.append(part) or load(part))
    assert cli("predict", "model", "data", "-o", "out", "--workers", 2, "--json").json["parts"] > 1
    assert sum("points" in part.arrays for part in loaded) == 4


@pytest.mark.parametrize("fault", ["missing", "cut", "changed"])
def test_a_lost_or_damaged_partition_is_named(cli, tmp_path, fault):
    cli(*FIT, "--partition-rows", 200)
    file = largest_file(tmp_path / "model")
    whole = file.read_bytes()
    file.unlink()
    if fault != "missing":
        file.write_bytes(whole[:-8] + b"\1" * 8 * (fault == "changed"))
    assert file.name in cli("predict", "model", "data", "-o", "out", code=3).err
    assert not (tmp_path / "out").exists()


def test_vectors_of_another_width_are_refused(cli, tmp_path):
    cli(*FIT)
    write(tmp_path / "narrow" / "0.parquet", POINTS[:, :4], LABELS)
    assert "'v'" in cli("predict", "model", "narrow", "-o", "out", code=3).err


def test_k_past_the_rows_is_a_usage_error(cli):
    assert "only 800 training rows" in cli(*FIT, "--k", 801, code=2).err


def test_only_a_graph_loads_numba(cli, tmp_path):
    cli(*FIT, "--index", "cells")  # compiles the kernels, if they are not cached
    shutil.rmtree(tmp_path / "model")
    script = (
        "import sys; from streamclf.cli.app import app;"
        "app(sys.argv[1:], standalone_mode=False);"
        "assert not {'numba', 'pynndescent', 'sklearn', 'scipy.linalg'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, *FIT, "--index", "cells"], cwd=tmp_path, check=True
    )
