"""Fills numba's cache, by fitting and scoring small made-up data with every model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.blocks.numbers import MANY_VALUES, Numbers
from streamclf.decisions.nearest import first_largest
from streamclf.fitted.settings import FitSettings
from streamclf.jobs.fit import fit
from streamclf.models.table import MODELS, predictor_class
from streamclf.outputs.model_folder import ModelDestination
from streamclf.results import JobLog, Result
from streamclf.rows.label_index import LabelIndex
from streamclf.rows.selection import Selection
from streamclf.rows.sketches import row_hashes
from streamclf.runtime.progress import Progress
from streamclf.runtime.runtime import RunOptions
from streamclf.scoring import answers
from streamclf.sources.contract import Request
from streamclf.sources.memory import MemoryCatalog

ROWS = 600

# The options that reach kernels which a model's defaults do not.
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "boosting": [{"sample_rows": ROWS // 2}],
    "knn": [
        {"metric": "manhattan", "partition_rows": ROWS // 2},
        {"index": "cells", "partition_rows": ROWS // 2},
        {"index": "nndescent"},
    ],
}
# The rows, width and options that reach kernels which only data past 1 MiB does.
LARGE: dict[str, tuple[int, int, dict[str, Any]]] = {
    "knn": (1500, 256, {"index": "nndescent"}),
    "least-squares": (40_000, 16, {}),
    "tree": (100_000, 16, {"max_depth": 2}),
}


def warm_up(progress: Progress) -> Result:
    """Compiles in this process, and so for every process that shares its numba cache."""
    from streamclf.models.boosting.model import Boosting
    from streamclf.models.knn.search.nndescent import is_compiled

    log, rows = JobLog("warmup"), 0
    if not is_compiled():
        progress.tell("Compiling takes about 3 minutes the first time, mostly for pynndescent.")
    for model in MODELS:
        progress.tell(f"Warming up {model}")
        for table, settings in _exercises(model):
            data, execution = Selection(MemoryCatalog.of(table)), RunOptions(scheduler="threads")
            fitted, _ = fit(data, settings, execution, ModelDestination())
            empty = np.empty((0, len(fitted.classes)))
            answers.answer(fitted, data, answers.scores, empty, execution, JobLog("predict"))
            if isinstance(fitted.predictor, Boosting):  # for --reasons
                x, forest = np.zeros((fitted.predictor.features.width, 1)), fitted.predictor.forest
                forest.contributions(x, np.zeros(len(x), np.int64), 1, forest.base[:, None])
            rows += len(table)
    Numbers([np.zeros((MANY_VALUES, 1))], MANY_VALUES).of_rows(np.arange(1))  # for drift
    floats = pa.record_batch({"a": np.zeros(MANY_VALUES, np.float32), "b": np.zeros(MANY_VALUES)})
    row_hashes(floats, floats.schema.names)
    first_largest(np.zeros((2, MANY_VALUES)).T)
    keys = MemoryCatalog.of(pa.table({"key": ["a"]})).shards(Request(("key",)))
    LabelIndex("warmup", {"key": "text"}, keys, 1).load_keys()
    return log.result({"rows": rows, "models": list(MODELS)})


def _exercises(model: str) -> Iterator[tuple[pa.Table, FitSettings]]:
    """Kernels are compiled for each kind of array, which follows the classes and the scaling."""
    for options in [{}, *VARIANTS.get(model, [])]:
        for classes, plain in ((2, True), (3, False)):
            weight = None if plain else "weight"
            settings = FitSettings(
                model, options, label="label", standardize=not plain, weight=weight
            )
            yield _table(ROWS, 4, classes), settings
    if predictor_class(model).sparse_use:
        hashed: dict[str, Any] = {"hash": ("first",), "text": ("words",), "hash_bits": 12}
        for classes in (2, 3):
            table = _table(ROWS, 4, classes)
            words = pa.array([f"to {name} and back" for name in table["second"].to_pylist()])
            yield table.append_column("words", words), FitSettings(model, label="label", **hashed)
    if model in LARGE:
        rows, width, options = LARGE[model]
        yield _table(rows, width, 2), FitSettings(model, options, label="label")


def _table(rows: int, width: int, classes: int) -> pa.Table:
    rng = np.random.default_rng(0)
    label = np.arange(rows) % classes
    numbers = (rng.normal(size=(rows, width)) + label[:, None]).astype(np.float32)
    return pa.table(
        {
            "numbers": pa.FixedSizeListArray.from_arrays(numbers.ravel(), width),
            "first": rng.choice(["a", "b", "c"], rows),
            "second": rng.choice(["d", "e"], rows),
            "day": np.datetime64("2026-01-01") + rng.integers(0, 2, rows),
            "weight": rng.uniform(1, 2, rows).astype(np.float32),
            "label": label,
        }
    )
