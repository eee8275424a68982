"""The memory limit that a refusal names is enough for the model's whole plan."""

import re

import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize(
    ("model", "columns", "classes"),
    [("lda", 900, 4), ("qda", 500, 8), ("least-squares", 900, 300), ("logistic", 900, 300)],
)
def test_the_named_limit_works(cli, model, columns, classes):
    x = np.random.default_rng(0).normal(size=(600, columns)).astype("f4")
    pd.DataFrame({"x": list(x), "y": np.arange(600) % classes}).to_parquet("wide.parquet")
    fit = ("fit", "wide.parquet", "--label", "y", "--model", model, "--workers", "1", "-o", "m")
    if model in ("least-squares", "logistic"):
        fit += ("--l2", "100")
    refusal = cli(*fit, "--memory-limit", "275MB", code=2).err
    cli(*fit, "--memory-limit", re.search(r"job needs ([\d.]+ .B)", refusal)[1])
