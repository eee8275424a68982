"""Fills numba's cache, by fitting and scoring small made-up data with every model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.jobs import answers
from streamclf.jobs.dataset import Dataset
from streamclf.jobs.fit import Destination, fit
from streamclf.jobs.result import Notes, Result
from streamclf.jobs.settings import FitSettings
from streamclf.models.table import MODELS
from streamclf.runtime.progress import Progress
from streamclf.runtime.runtime import Execution
from streamclf.storage.memory import MemoryCatalog

ROWS = 600

# The options that reach kernels which a model's defaults do not.
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "knn": [
        {"metric": "manhattan", "partition_rows": ROWS // 2},
        {"index": "cells"},
        {"index": "nndescent"},
    ],
}
# The rows, width and options that reach kernels which only data past 1 MiB does.
LARGE: dict[str, tuple[int, int, dict[str, Any]]] = {
    "knn": (1500, 256, {"index": "nndescent"}),
    "tree": (100_000, 16, {"max_depth": 2}),
}


def warm_up(progress: Progress) -> Result:
    """Compiles in this process, and so for every process that shares its numba cache."""
    from streamclf.models.knn.graph import is_compiled

    notes, rows = Notes("warmup"), 0
    if not is_compiled():
        progress.tell("Compiling takes about 3 minutes the first time, mostly for pynndescent.")
    for model in MODELS:
        progress.tell(f"Warming up {model}")
        for table, settings in _exercises(model):
            data, execution = Dataset(MemoryCatalog.of(table)), Execution(scheduler="threads")
            fitted, _ = fit(data, settings, execution, Destination())
            empty = np.empty((0, len(fitted.classes)))
            answers.answer(fitted, data, answers.scores, empty, execution, Notes("predict"))
            rows += len(table)
    return notes.result({"rows": rows, "models": list(MODELS)})


def _exercises(model: str) -> Iterator[tuple[pa.Table, FitSettings]]:
    """Kernels are compiled for each kind of array, which follows the classes and the scaling."""
    for options in [{}, *VARIANTS.get(model, [])]:
        for classes, plain in ((2, True), (3, False)):
            weight = None if plain else "weight"
            settings = FitSettings("label", model, options, standardize=not plain, weight=weight)
            yield _table(ROWS, 4, classes), settings
    if model in LARGE:
        rows, width, options = LARGE[model]
        yield _table(rows, width, 2), FitSettings("label", model, options)


def _table(rows: int, width: int, classes: int) -> pa.Table:
    rng = np.random.default_rng(0)
    label = np.arange(rows) % classes
    numbers = (rng.normal(size=(rows, width)) + label[:, None]).astype(np.float32)
    return pa.table(
        {
            "numbers": pa.FixedSizeListArray.from_arrays(numbers.ravel(), width),
            "first": rng.choice(["a", "b", "c"], rows),
            "second": rng.choice(["d", "e"], rows),
            "weight": rng.uniform(1, 2, rows).astype(np.float32),
            "label": label,
        }
    )
