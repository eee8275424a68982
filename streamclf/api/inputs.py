"""Converts an estimator's arguments: X, y and weights to a data set, and options to the jobs'."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils.validation import check_array, column_or_1d

from streamclf.api.dataset import Dataset, read
from streamclf.errors import DataError, UsageError
from streamclf.expressions.names import names as split_names
from streamclf.report.progress import TerminalProgress
from streamclf.rows.selection import Selection
from streamclf.rows.target import LABEL_COLUMN, WEIGHT_COLUMN
from streamclf.runtime.progress import Progress
from streamclf.runtime.runtime import RunOptions
from streamclf.sources import hugging_face
from streamclf.sources.contract import Catalog
from streamclf.sources.dask_collections import (
    LazyCatalog,
    is_lazy,
    optimised_together,
    refuse_separate_shuffles,
)
from streamclf.sources.memory import MATRIX_COLUMN, MemoryCatalog, is_frame, to_array, to_table

Path = str | os.PathLike[str]
Names = Sequence[str] | str


@dataclass(frozen=True)
class EstimatorInput:
    """A data set, with the names of its label and weight columns."""

    data: Selection
    label: str | None
    weight: str | None
    width: int | None = None  # of a matrix or frame
    names: list[str] | None = None  # of a frame's columns


def interpret(X: Any, y: Any = None, sample_weight: Any = None) -> EstimatorInput:
    """`y` and `sample_weight` are arrays, or else name a column; `y` may be a condition too."""
    if hasattr(X, "data_vars"):
        if hasattr(y, "dims"):
            X, y = X.assign({LABEL_COLUMN: y}), LABEL_COLUMN
        X = read(X)
    X = _unwrapped(X)
    arrays = {
        name: _column(_unwrapped(values), name)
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
    refuse_separate_shuffles(X, arrays)
    arrays |= optimised_together({"X": X} | arrays)
    X = arrays.pop("X", X)
    data = X._rows if isinstance(X, Dataset) else Selection(_catalog(X, arrays))
    columns = data.source.columns if isinstance(data.source, Catalog) else {}
    data = replace(data, arrays={n: _one_column(a) for n, a in arrays.items() if n not in columns})
    if isinstance(X, Dataset):
        return EstimatorInput(data, label, weight)
    own = [c.name for c in columns.values() if not c.parent and c.name not in arrays]
    if hasattr(X, "columns") or getattr(X, "ndim", 2) == 1:
        return EstimatorInput(data, label, weight, len(own), own)
    kind = columns[own[0]].type
    width = X.shape[1] if pa.types.is_struct(kind) else kind.list_size
    return EstimatorInput(data, label, weight, None if np.isnan(width) else width)


def _catalog(X: Any, arrays: Mapping[str, Any]) -> Catalog:
    structured = getattr(getattr(X, "dtype", None), "names", None)
    if is_lazy(X):
        if X.ndim == 1 and not structured:
            raise DataError("X has one axis, where rows and features are expected. Reshape it.")
        return LazyCatalog.of(X, arrays)
    if isinstance(X, list | tuple) and any(map(np.ma.is_masked, X)):
        X = np.ma.array(X)
    if not (structured or is_frame(X)):
        X = _with_mask(check_array(X, "csr", ensure_all_finite=False, input_name="X"), X)
    return MemoryCatalog.of(to_table(X))


def _one_column(array: Any) -> Catalog:
    if not is_lazy(array):
        return MemoryCatalog.of(to_table(pa.table({MATRIX_COLUMN: array})))
    return LazyCatalog.of(array if hasattr(array, "chunks") else array.to_frame(MATRIX_COLUMN), {})


def _unwrapped(values: Any) -> Any:
    """The NumPy or Dask array inside an xarray DataArray."""
    return values.data if type(values).__name__ == "DataArray" else values


def _with_mask(checked: Any, given: Any) -> Any:
    """Put back the mask that scikit-learn's checks drop, so that masked values are null."""
    return np.ma.array(checked, mask=given.mask) if np.ma.is_masked(given) else checked


def _column(values: Any, name: str) -> Any:
    if is_lazy(values):
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0] if hasattr(values, "chunks") else values.iloc[:, 0]
        if values.ndim != 1:
            raise UsageError(f"{name} must have one axis, and has {values.ndim}.")
        return values
    typed = isinstance(values, pa.Array | pa.ChunkedArray) or hasattr(values, "__arrow_c_stream__")
    if name == WEIGHT_COLUMN and np.isscalar(values):
        raise UsageError(
            "sample_weight is an array with a weight for each row, or a column's name."
        )
    if not typed or is_frame(values):
        values = _with_mask(column_or_1d(values, warn=True), values)
    array = to_array(values, name)
    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    if name == LABEL_COLUMN and pa.types.is_floating(array.type):
        numbers = array.cast(pa.float64())
        fractional = pc.and_(pc.is_finite(numbers), pc.not_equal(numbers, pc.floor(numbers)))
        if pc.any(fractional).as_py():
            raise DataError("Unknown label type: y is continuous. Give classes, such as y > 0.")
    return array


def only_row(X: Any) -> dict[str, Any] | None:
    """The values of a plain matrix or frame that has one row; else None."""
    if type(X) is np.ndarray:
        return {MATRIX_COLUMN: X[0]} if X.ndim == 2 and len(X) == 1 else None
    library, kind = type(X).__module__.partition(".")[0], type(X).__name__
    if isinstance(X, pa.Table | pa.RecordBatch) and len(X) == 1:
        if hugging_face.METADATA_KEY in (X.schema.metadata or {}) or any(
            field.metadata or isinstance(field.type, pa.BaseExtensionType) for field in X.schema
        ):
            return None  # its values may mean more than they show
        names, values = X.schema.names, [column[0].as_py() for column in X.columns]
    elif (library, kind) == ("pandas", "DataFrame") and len(X) == 1:
        names, values = X.columns.tolist(), X.iloc[0].tolist()
    elif (library, kind) == ("polars", "DataFrame") and len(X) == 1:
        names, values = X.columns, X.row(0)
    else:
        return None
    row = dict(zip(names, values, strict=True))
    return row if len(row) == len(names) else None


def as_names(given: Names) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise UsageError(f"Give names as a list, or as one text with commas, not {given!r}.")
    return split_names(given) if isinstance(given, str) else tuple(map(str, given))


def run_options(
    scheduler: str | None, workers: int | None, memory_limit: int | str | None, verbose: bool
) -> RunOptions:
    progress = TerminalProgress() if verbose else Progress()
    return RunOptions(scheduler, workers, memory_limit, progress)
