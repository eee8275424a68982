"""Whatever a caller gives as X, y and weights, as a data set with named columns."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils.validation import check_array, column_or_1d

from streamclf.api.dask_arrays import beside
from streamclf.api.dataset import Dataset, read
from streamclf.errors import DataError, UsageError
from streamclf.rows.selection import Selection
from streamclf.rows.target import LABEL_COLUMN, WEIGHT_COLUMN
from streamclf.sources.dask_collections import LazyCatalog, is_lazy
from streamclf.sources.memory import MemoryCatalog, is_frame, to_array, to_table, with_columns


@dataclass(frozen=True)
class EstimatorInput:
    data: Selection
    label: str | None
    weight: str | None
    width: int | None = None  # of a matrix or frame
    names: list[str] | None = None  # of a frame's columns


def interpret(X: Any, y: Any = None, sample_weight: Any = None) -> EstimatorInput:
    """`y` and `sample_weight` are arrays, or else name a column; `y` may be a condition too."""
    arrays = {
        name: _column(values, name)
        for name, values in ((LABEL_COLUMN, y), (WEIGHT_COLUMN, sample_weight))
        if values is not None and not isinstance(values, str)
    }
    label = LABEL_COLUMN if LABEL_COLUMN in arrays else y
    weight = WEIGHT_COLUMN if WEIGHT_COLUMN in arrays else sample_weight
    paths = X if isinstance(X, list | tuple) and X else [X]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        X = read(paths)
    if hasattr(X, "collect_schema") and hasattr(X, "collect"):
        raise UsageError("X is a lazy Polars frame. Give X.collect(), or `read` its files.")
    if isinstance(X, Dataset):
        return EstimatorInput(beside(X._rows, arrays) if arrays else X._rows, label, weight)
    if is_lazy(X):
        if X.ndim == 1 and not getattr(X.dtype, "names", None):
            raise DataError("X has one axis, where rows and features are expected. Reshape it.")
        catalog: Any = LazyCatalog.of(X, arrays)
    else:
        structured = isinstance(X, np.ndarray) and X.dtype.names
        if not (structured or is_frame(X)):
            X = check_array(X, ensure_all_finite=False, input_name="X")
        computed = {name: a.compute() if is_lazy(a) else a for name, a in arrays.items()}
        catalog = MemoryCatalog.of(with_columns(to_table(X), computed))
    own = [c.name for c in catalog.columns.values() if not c.parent and c.name not in arrays]
    if hasattr(X, "columns") or X.ndim == 1:
        return EstimatorInput(Selection(catalog), label, weight, len(own), own)
    return EstimatorInput(Selection(catalog), label, weight, catalog.columns[own[0]].type.list_size)


def _column(values: Any, name: str) -> Any:
    if is_lazy(values):
        if values.ndim != 1:
            raise UsageError(f"{name} must have one axis, and has {values.ndim}.")
        return values
    typed = isinstance(values, pa.Array | pa.ChunkedArray) or hasattr(values, "__arrow_c_stream__")
    if name == WEIGHT_COLUMN and np.isscalar(values):
        raise UsageError(
            "sample_weight is an array with a weight for each row, or a column's name."
        )
    if not typed or is_frame(values):
        values = column_or_1d(values, warn=True)
    array = to_array(values, name)
    if name == LABEL_COLUMN and pa.types.is_floating(array.type):
        numbers = array.cast(pa.float64())
        fractional = pc.and_(pc.is_finite(numbers), pc.not_equal(numbers, pc.floor(numbers)))
        if pc.any(fractional).as_py():
            raise DataError("Unknown label type: y is continuous. Give classes, such as y > 0.")
    return array
