"""SciPy's and pandas' sparse data as Arrow arrays that stay sparse."""

from typing import Any

import numpy as np
import pyarrow as pa


def is_sparse_matrix(data: Any) -> bool:
    return callable(getattr(type(data), "tocsr", None))


def as_vectors(matrix: Any) -> pa.Array:
    """Its rows, laid out as Spark ML's sparse vectors are."""
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    (rows, width), starts = matrix.shape, pa.array(matrix.indptr, pa.int64())
    fields = {
        "type": np.zeros(rows, np.int8),
        "size": np.full(rows, width),
        "indices": pa.LargeListArray.from_arrays(starts, pa.array(matrix.indices, pa.int32())),
        "values": pa.LargeListArray.from_arrays(starts, matrix.data),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def as_runs(column: Any) -> pa.Array:
    """A pandas `SparseArray`, to be decoded a batch at a time."""
    places = column.sp_index.to_int_index().indices.astype(np.int64)
    ends = np.append(np.column_stack([places, places + 1]), len(column))
    fill = pa.array([column.fill_value], from_pandas=True)
    stored = pa.array(column.sp_values, from_pandas=True)
    values = pa.concat_arrays([fill.cast(stored.type), stored])
    picks = np.zeros(len(ends), np.int64)
    picks[1::2] = np.arange(len(places)) + 1
    runs = np.diff(ends, prepend=0) > 0
    return pa.RunEndEncodedArray.from_arrays(ends[runs], values.take(picks[runs]))
