"""Peers for least squares and logistic regression, each at streamclf's default λ.

They leave numbers unscaled, which spares them a pass; at these row counts λ is too small for that
to show in the scores. Scores are given as streamclf's `decision_function` has them.
"""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.programs.clock import CORES, PROBE_ROWS, clock


def _files(folder: str) -> list[str]:
    return sorted(map(str, Path(folder).glob("*.parquet")))


def _through_polars(folder: str) -> tuple[np.ndarray, np.ndarray]:
    """File by file into one array, so that the data is never held twice."""
    import polars as pl

    files = _files(folder)
    y = pl.read_parquet(files, columns=["label"])["label"].to_numpy()
    names = [name for name in pl.read_parquet_schema(files[0]) if name != "label"]
    x, start = np.empty((len(y), len(names)), np.float32, order="F"), 0
    for path in files:
        frame = pl.read_parquet(path, columns=names)
        for target, column in zip(x.T, frame, strict=True):
            target[start : start + len(frame)] = column.to_numpy()
        start += len(frame)
    return x, y


def _through_pandas(folder: str) -> tuple[Any, np.ndarray]:
    """Strings go straight from Parquet's dictionaries to categoricals."""
    import pyarrow.parquet as pq

    files = _files(folder)
    strings = [field.name for field in pq.read_schema(files[0]) if field.type == "string"]
    frame = pq.read_table(files, read_dictionary=strings).to_pandas(self_destruct=True)
    return frame, frame.pop("label").to_numpy()


def _through_dask(folder: str) -> tuple[Any, Any]:
    import dask
    import dask.array as da
    import pyarrow.parquet as pq

    def read(path: str, group: int) -> np.ndarray:
        table = pq.ParquetFile(path).read_row_group(group, use_threads=False)
        return np.array([column.to_numpy() for column in table.columns], np.float64).T

    blocks = []
    for path in _files(folder):
        footer = pq.read_metadata(path)
        for group in range(footer.num_row_groups):
            shape = (footer.row_group(group).num_rows, footer.num_columns)
            blocks.append(da.from_delayed(dask.delayed(read)(path, group), shape, np.float64))
    rows = da.concatenate(blocks)
    return rows[:, :-1], rows[:, -1]


def sklearn_ridge(folder: str) -> dict[str, Any]:
    """`RidgeClassifier`'s own solver, without the weights of 1 for which it copies the data."""
    from sklearn import config_context
    from sklearn.linear_model import Ridge

    x, y = _through_polars(folder)
    probe = x[:PROBE_ROWS].copy()
    one_hot = (np.arange(y.max() + 1)[:, None] == y).astype(np.float32).T
    with config_context(assume_finite=True):
        model = Ridge(solver="cholesky", copy_X=False).fit(x, one_hot)
    return {"rows": len(y), "scores": model.predict(probe)}


def sklearn_ridge_cv(folder: str) -> dict[str, Any]:
    """Its closed-form leave-one-out, which is much faster than five folds."""
    from sklearn.linear_model import RidgeClassifierCV

    x, y = _through_polars(folder)
    probe = x[:PROBE_ROWS].copy()
    model = RidgeClassifierCV(np.logspace(-2, 6, 30)).fit(x, y)
    return {"rows": len(y), "scores": (model.decision_function(probe) + 1) / 2}


def dask_array(folder: str) -> dict[str, Any]:
    """One product AᵀA for each block of A = [X 1 Y], which NumPy runs as a symmetric update."""
    from threadpoolctl import threadpool_limits

    def gram(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        a = np.vstack([x.T, np.ones(len(x)), np.arange(10)[:, None] == y.T])
        return (a @ a.T)[None]

    x, y = _through_dask(folder)
    d = x.shape[1] + 1
    layout = {"chunks": (1, d + 10, d + 10), "new_axis": 2, "meta": np.empty((0, 0, 0))}
    with threadpool_limits(1):
        total = x.map_blocks(gram, y[:, None], **layout).sum(0).compute()
    theta = np.linalg.solve(total[:d, :d] + np.diag([1.0] * (d - 1) + [0]), total[:d, d:])
    return {"rows": len(x), "scores": x[:PROBE_ROWS].compute() @ theta[:-1] + theta[-1]}


def dask_ml(folder: str) -> dict[str, Any]:
    """One target only, the first class: it has no solver for several."""
    from dask_ml.linear_model import LinearRegression

    x, y = _through_dask(folder)
    x, y = x.persist(), (y == 0).astype(float).persist()
    model = LinearRegression(solver="lbfgs", C=1.0).fit(x, y)
    return {"rows": len(x), "first_scores": model.predict(x[:PROBE_ROWS]).compute()}


def spark(folder: str) -> dict[str, Any]:
    """Normal equations for one target: the first class."""
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
    from pyspark.ml.regression import LinearRegression
    from pyspark.sql import SparkSession
    from pyspark.sql.functions import col

    settings = {"ui.enabled": "false", "driver.host": "127.0.0.1", "driver.memory": "8g"}
    builder = SparkSession.builder.master(f"local[{CORES}]")
    session = builder.config(map={f"spark.{key}": settings[key] for key in settings}).getOrCreate()

    def read(*files: str) -> Any:
        return session.read.parquet(*files).withColumn("y", (col("label") == 0).cast("double"))

    frame = read(*_files(folder))
    rows = frame.count()
    penalty = 0.5 / rows  # Spark divides it by the target's deviation, which is about 0.5
    numbers = [name for name, kind in frame.dtypes if kind == "float"]
    strings = [name for name, kind in frame.dtypes if kind == "string"]
    codes, hot = [f"{name}_code" for name in strings], [f"{name}_hot" for name in strings]
    encode: list[Any] = [
        StringIndexer(inputCols=strings, outputCols=codes),
        OneHotEncoder(inputCols=codes, outputCols=hot, dropLast=False),
    ]
    solve: list[Any] = [
        VectorAssembler(inputCols=numbers + hot, outputCol="features"),
        LinearRegression(labelCol="y", solver="normal", standardization=False, regParam=penalty),
    ]
    model = Pipeline(stages=encode + solve if strings else solve).fit(frame)
    with clock("untimed"):
        probe = model.transform(read(_files(folder)[0]).limit(PROBE_ROWS)).collect()
    session.stop()
    return {"rows": rows, "first_scores": [row.prediction for row in probe]}


def _glum(frame: Any, y: np.ndarray, family: str) -> Any:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family=family, alpha=1 / len(y), l1_ratio=0)
    return model.fit(frame, y)


def glum_ridge(folder: str) -> dict[str, Any]:
    frame, y = _through_pandas(folder)
    model = _glum(frame, 2.0 * y - 1, "normal")
    return {"rows": len(y), "scores": model.predict(frame[:PROBE_ROWS])}


def glum_logistic(folder: str) -> dict[str, Any]:
    frame, y = _through_pandas(folder)
    model = _glum(frame, y, "binomial")
    with clock("untimed"):
        return _objective(model.linear_predictor(frame), y, model.coef_)


def _objective(logit: np.ndarray, y: np.ndarray, theta: np.ndarray) -> dict[str, Any]:
    loss = np.logaddexp(0, (1 - 2 * y) * logit.astype(np.float64)).mean()
    return {"rows": len(y), "objective": loss + np.square(theta).sum() / (2 * len(y))}


def _sparse(folder: str) -> tuple[Any, np.ndarray]:
    """One-hot CSR built from the codes, which is far faster than `OneHotEncoder`."""
    from scipy import sparse

    frame, y = _through_pandas(folder)
    blocks = [sparse.csr_array(frame.select_dtypes("number").to_numpy(np.float64))]
    for _, column in frame.select_dtypes("category").items():
        blocks.append(sparse.csr_array((np.ones(len(y)), column.cat.codes, np.arange(len(y) + 1))))
    return sparse.hstack(blocks, "csr"), y


def sklearn_sparse_ridge(folder: str) -> dict[str, Any]:
    from sklearn.linear_model import RidgeClassifier

    x, y = _sparse(folder)
    model = RidgeClassifier(copy_X=False, tol=1e-6).fit(x, y)
    return {"rows": len(y), "scores": model.decision_function(x[:PROBE_ROWS])}


def sklearn_sparse_logistic(folder: str) -> dict[str, Any]:
    from sklearn.linear_model import LogisticRegression

    x, y = _sparse(folder)
    model = LogisticRegression(solver="newton-cholesky").fit(x, y)
    with clock("untimed"):
        return _objective(model.decision_function(x), y, model.coef_)


def sklearn_predict(training: str, folder: str, out: str) -> dict[str, Any]:
    import pandas as pd
    from sklearn.linear_model import RidgeClassifier

    with clock("untimed"):
        frame = pd.read_parquet(training)
        model = RidgeClassifier(alpha=0).fit(frame.drop(columns="label"), frame["label"])
    Path(out).mkdir()
    for path in _files(folder):
        frame = pd.read_parquet(path, columns=list(model.feature_names_in_))
        pd.DataFrame({"prediction": model.predict(frame)}).to_parquet(Path(out, Path(path).name))
    return {}
