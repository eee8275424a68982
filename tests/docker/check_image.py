"""Run by .ci/schedulers, on the environment that the image's own steps installed and warmed."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(os.environ["STREAMCLF_PYTHON"]).parent


def run(program, *arguments, cwd=None):
    return subprocess.check_output([PROGRAMS / program, *arguments], cwd=cwd, text=True)


def test_every_package_is_pinned():
    pinned = (ROOT / "docker" / "constraints.txt").read_text().splitlines()
    installed = run("pip", "freeze", "--exclude", "streamclf").lower().splitlines()
    assert {re.sub(r"[_.](?=.*==)", "-", line) for line in installed} <= set(pinned)


def test_a_warmed_image_compiles_nothing(tmp_path):
    def kernels():
        files = Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.nbc")
        return {(file, file.stat().st_mtime_ns) for file in files}

    x = np.random.default_rng(0).normal(size=(8, 6000))
    columns = {f"x{index}": column for index, column in enumerate(x)}
    pq.write_table(pa.table({**columns, "y": x[0] > 0}), tmp_path / "rows.parquet")
    warmed = kernels()
    options = ["--label", "y", "--model", "knn", "--index", "nndescent", "--json"]
    fitted = run("streamclf", "fit", "rows.parquet", *options, "-o", "model", cwd=tmp_path)
    run("streamclf", "predict", "model", "rows.parquet", "-o", "predictions", cwd=tmp_path)
    assert json.loads(fitted)["index"] == "nndescent"
    assert warmed
    assert kernels() == warmed
