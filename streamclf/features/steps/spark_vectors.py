"""Spark ML's vectors: each row is dense (`values`) or sparse (`size`, `indices`, `values`)."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError
from streamclf.features.steps.raw_builder import Locate
from streamclf.features.values import as_floats, is_spark_vector

_SPARSE = 0  # in the field `type`


def vector_lengths(array: pa.Array) -> pa.Array:
    """Of lists too. Null for a null vector."""
    if not is_spark_vector(array.type):
        return pc.list_value_length(array)
    sizes = pc.struct_field(array, "size").cast(pa.int64())
    return pc.if_else(_is_sparse(array), sizes, _counts(array, "values"))


def entries(array: pa.Array, column: str, locate: Locate) -> tuple[Array, Array, Floats]:
    """The row, the place in its vector, and the value of each number that is stored."""
    sparse = _is_sparse(array).fill_null(False).to_numpy(zero_copy_only=False)
    counts, listed = (_counts(array, n).fill_null(0).to_numpy() for n in ("values", "indices"))
    rows = np.repeat(np.arange(len(array)), counts)
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    wrong = np.flatnonzero(listed != counts * sparse)
    if not len(wrong) and listed.any():
        indices = pc.struct_field(array, "indices").flatten().cast(pa.int64())
        places[sparse[rows]] = indices.fill_null(-1).to_numpy()
        lengths = vector_lengths(array).fill_null(0).to_numpy()
        repeated = np.append(False, (np.diff(places) <= 0) & (np.diff(rows) == 0))
        wrong = rows[(places < 0) | (places >= lengths[rows]) | repeated]
    if len(wrong):
        raise DataError(
            f"Column {column!r} holds a broken Spark vector at {locate(int(wrong[0]))}: it needs "
            "one index for each value, rising and below its size. Write the column again."
        )
    numbers = as_floats(pc.struct_field(array, "values").flatten(), pa.float64())
    return rows, places, numbers.to_numpy(zero_copy_only=False)


def densified(array: pa.Array, column: str, length: int, locate: Locate) -> Floats:
    """(n, length), with NaN throughout a null vector."""
    rows, places, numbers = entries(array, column, locate)
    vectors = np.zeros((len(array), length))
    vectors[rows, places] = numbers
    vectors[vector_lengths(array).is_null().to_numpy(zero_copy_only=False)] = np.nan
    return vectors


def _is_sparse(array: pa.Array) -> pa.Array:
    return pc.equal(pc.struct_field(array, "type"), _SPARSE)


def _counts(array: pa.Array, name: str) -> pa.Array:
    lists = pc.struct_field(array, name)
    if lists.null_count == len(lists):  # some writers give such a field no type
        return pa.nulls(len(lists), pa.int64())
    return pc.list_value_length(lists).cast(pa.int64())
