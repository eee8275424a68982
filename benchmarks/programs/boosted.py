"""Peers for boosting. Scoring the test rows is off the clock."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.programs.clock import CORES, clock

_HELD_OUT, _PATIENCE = 0.1, 30  # as streamclf has them


def _read(path: Path, like: Any = None) -> tuple[Any, np.ndarray]:
    frame = pq.read_table(path).to_pandas(strings_to_categorical=True)
    label = frame.pop("label").to_numpy()
    for name in frame.select_dtypes("category") if like is not None else ():
        frame[name] = frame[name].cat.set_categories(like[name].cat.categories)
    return frame, label


def _quality(label: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
    from sklearn.metrics import log_loss, roc_auc_score

    return {"auc": roc_auc_score(label, probabilities), "log_loss": log_loss(label, probabilities)}


def _train(path: Path, trees: int, stops_early: bool) -> tuple[Any, Any]:
    import lightgbm

    x, y = _read(path)
    settings = {"objective": "binary", "num_threads": CORES, "verbosity": -1}
    if not stops_early:
        return lightgbm.train(settings, lightgbm.Dataset(x, y), trees), x
    held = np.random.default_rng(0).random(len(y)) < _HELD_OUT
    rows = lightgbm.Dataset(x[~held], y[~held])
    judged = [rows.create_valid(x[held], y[held])]
    stop: Any = [lightgbm.early_stopping(_PATIENCE)]
    return lightgbm.train(settings | {"lambda_l2": 1}, rows, trees, judged, callbacks=stop), x


def lightgbm_fit(folder: str, trees: str = "") -> dict[str, Any]:
    """With its own defaults, or given the most trees, with streamclf's settings."""
    booster, x = _train(Path(folder, "train.parquet"), int(trees or 100), bool(trees))
    with clock("untimed"):
        test, label = _read(Path(folder, "test.parquet"), x)
        return _quality(label, booster.predict(test)) | {"trees": booster.num_trees()}


def lightgbm_save(data: str, trees: str, out: str) -> dict[str, Any]:
    _train(Path(data), int(trees), True)[0].save_model(out)
    return {}


def lightgbm_predict(model: str, data: str, out: str) -> dict[str, Any]:
    import lightgbm
    import pyarrow as pa

    booster = lightgbm.Booster(model_file=model)
    frame = pq.read_table(data, columns=booster.feature_name()).to_pandas()
    classes = np.greater(booster.predict(frame, num_threads=CORES), 0.5).astype(np.int64)
    pq.write_table(pa.table({"prediction": classes}), out)
    return {"rows": len(classes)}


def xgboost_external(folder: str, test: str, trees: str) -> dict[str, Any]:
    """External memory, a row group at a time, for the dense rows' label `label < 5`."""
    import xgboost

    def split(table: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.column_stack(table.drop_columns("label").columns), table["label"].to_numpy() < 5

    files = [pq.ParquetFile(path) for path in sorted(Path(folder).glob("*.parquet"))]
    groups = [(file, group) for file in files for group in range(file.num_row_groups)]

    class RowGroups(xgboost.DataIter):
        position = 0

        def next(self, take: Callable[..., None]) -> bool:
            if self.position == len(groups):
                return False
            file, group = groups[self.position]
            x, y = split(file.read_row_group(group))
            take(data=x, label=y)
            self.position += 1
            return True

        def reset(self) -> None:
            self.position = 0

    settings = {"objective": "binary:logistic", "eta": 0.1, "nthread": CORES}
    settings |= {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0}
    with tempfile.TemporaryDirectory(dir=Path(folder).parent) as pages:
        rows = xgboost.ExtMemQuantileDMatrix(RowGroups(cache_prefix=f"{pages}/page"))
        booster = xgboost.train(settings, rows, int(trees))
        del rows
    with clock("untimed"):
        x, y = split(pq.read_table(test))
        return _quality(y, booster.inplace_predict(x))
