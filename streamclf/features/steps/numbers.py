"""The step that makes numeric features from a column of numbers or of vectors.

A vector is a list of numbers, or a Spark ML struct, which in each row is either dense (`values`) or
sparse (`size`, `indices` and `values`).
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError
from streamclf.expressions.widths import to_float32
from streamclf.features import values
from streamclf.features.steps.step import (
    ColumnStep,
    Feature,
    Locate,
    RawBuilder,
    as_plain_numbers,
    require_type,
)
from streamclf.stored_keys import StoredKeys

_SPARSE = 0  # the value of a Spark vector's field `type` that marks it as sparse


@dataclass(frozen=True)
class Numeric(ColumnStep):
    """A column that gives one numeric feature, or `length` of them if it holds vectors."""

    column: str
    length: int | None = None
    # If this holds (centre, scale), the feature is arcsinh((value - centre) / scale). That is like
    # a logarithm for values far from the centre, and so shortens a heavy tail.
    compression: tuple[float, ...] = ()
    rounds: bool = False  # whether to round to float32, so that both float types agree
    decimal_mark: str | None = None  # set if the numbers were stored as text in training

    kind = "numbers"
    stored_values = StoredKeys("column length").or_else(
        compression=(), rounds=False, decimal_mark=None
    )

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def features(self, earlier: Sequence[Feature]) -> list[Feature]:
        name, ends = self.column, [f"[{index}]" for index in range(self.length or 0)]
        shown = f"log({name})" if self.compression else name
        return [*earlier, *(Feature((self.kind, name, e), shown + e, name) for e in ends or [""])]

    def converted(self, numbers: Floats) -> Floats:
        """The numbers after the float32 rounding and the arcsinh, if the step uses them."""
        if self.rounds:
            narrow = to_float32(numbers)
            numbers = np.where(np.isinf(narrow), numbers, narrow)
        if self.compression:
            centre, scale = self.compression
            numbers = np.arcsinh((numbers - centre) / scale)
        return numbers

    def read(self, table: pa.RecordBatch, locate: Locate = "row {} of a sample".format) -> pa.Array:
        """The step's column. Text is parsed as numbers if the step has a `decimal_mark`."""
        array = table.column(self.column)
        if not self.decimal_mark or not values.is_string(array.type):
            return array
        from streamclf.features.column_types import read_numbers

        texts, indices = values.factorise(array)
        numbers, misfits = read_numbers(values.trimmed(texts), self.decimal_mark)
        if (row := pc.index(misfits.take(indices), True).as_py()) >= 0:
            raise DataError(
                f"Column {self.column!r} holds {array[row].as_py()[:60]!r} at {locate(row)}, where "
                f"a number such as 12{self.decimal_mark}5 is expected. Correct or empty such cells."
            )
        return numbers.take(indices)

    def add_to(self, raw: RawBuilder) -> None:
        column = self.read(raw.table, raw.locate)
        if self.compression or (self.rounds and column.type != pa.float32()):
            raw.add_number(pa.array(self.converted(values.numbers_of(column))))
        elif self.length is None:
            raw.add_number(column)
        else:
            raw.add_vectors(vectors(column, self.column, self.length, raw.locate))

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterable[str]:
        if self.decimal_mark and values.is_string(type_of(self.column)):
            return []
        fits = values.is_number if self.length is None else values.is_vector
        expected = "numbers" if self.length is None else f"vectors of {self.length} numbers"
        require_type(self.column, type_of(self.column), fits, expected, where)
        return []


def checked_lengths(array: pa.Array, column: str, length: int, locate: Locate) -> pa.Array:
    """Each vector's length, which must be `length` unless the vector is null."""
    lengths = vector_lengths(array)
    if (row := pc.index(pc.not_equal(lengths, length), True).as_py()) >= 0:
        raise DataError(
            f"Column {column!r} holds a vector of {lengths[row]} numbers at {locate(row)}, "
            f"where {length} are expected. Give every vector that length, or fit without the "
            "column (--exclude)."
        )
    return lengths


def vectors(array: pa.Array, column: str, length: int, locate: Locate) -> Array:
    """The vectors as an (n, length) matrix. A null vector is a row of NaN."""
    if array.null_count == len(array):
        return np.full((len(array), length), np.nan)
    lengths = checked_lengths(array, column, length, locate)
    if values.is_spark_vector(array.type):
        rows, places, numbers = spark_entries(array, column, locate)
        matrix = np.zeros((len(array), length))
        matrix[rows, places] = numbers
        matrix[lengths.is_null().to_numpy(zero_copy_only=False)] = np.nan
        return matrix
    present = as_plain_numbers(array.flatten()).to_numpy(zero_copy_only=False).reshape(-1, length)
    missing = values.is_missing(array)
    if missing is None:
        return present
    matrix = np.full((len(array), length), np.nan, np.promote_types(present.dtype, np.float32))
    matrix[~missing] = present
    return matrix


def vector_lengths(array: pa.Array) -> pa.Array:
    """The length of each list or Spark vector, or null for a null one."""
    if not values.is_spark_vector(array.type):
        return pc.list_value_length(array)
    sizes = pc.struct_field(array, "size").cast(pa.int64())
    return pc.if_else(_is_sparse(array), sizes, _counts(array, "values"))


def spark_entries(array: pa.Array, column: str, locate: Locate) -> tuple[Array, Array, Floats]:
    """The row, the position and the value of each number that the Spark vectors store."""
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
    return rows, places, values.numbers_of(pc.struct_field(array, "values").flatten())


def _is_sparse(array: pa.Array) -> pa.Array:
    return pc.equal(pc.struct_field(array, "type"), _SPARSE)


def _counts(array: pa.Array, name: str) -> pa.Array:
    lists = pc.struct_field(array, name)
    if lists.null_count == len(lists):  # some writers give such a field no type
        return pa.nulls(len(lists), pa.int64())
    return pc.list_value_length(lists).cast(pa.int64())
