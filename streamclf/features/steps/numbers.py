"""The step that takes a column of numbers, or of vectors, as it is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.features import values
from streamclf.features.steps.raw_builder import Locate, RawBuilder, as_plain_numbers
from streamclf.features.steps.spark_vectors import densified, vector_lengths
from streamclf.features.steps.step import ColumnStep, Feature, require_type
from streamclf.features.values import is_missing
from streamclf.stored_keys import StoredKeys


@dataclass(frozen=True)
class Numeric(ColumnStep):
    column: str
    length: int | None = None  # of a vector

    kind = "numbers"
    stored_values = StoredKeys("column length")

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def features(self, earlier: Sequence[Feature]) -> list[Feature]:
        name, ends = self.column, [f"[{index}]" for index in range(self.length or 0)]
        return [*earlier, *(Feature((self.kind, name, e), name + e, name) for e in ends or [""])]

    def add_to(self, raw: RawBuilder) -> None:
        column = raw.table.column(self.column)
        if self.length is None:
            raw.add_number(column)
        else:
            raw.add_vectors(vectors(column, self.column, self.length, raw.locate))

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterator[str]:
        fits = values.is_number if self.length is None else values.is_vector
        expected = "numbers" if self.length is None else f"vectors of {self.length} numbers"
        require_type(self.column, type_of(self.column), fits, expected, where)
        yield from ()


def vectors(array: pa.Array, column: str, length: int, locate: Locate) -> Array:
    """(n, length) numbers; a null vector is null throughout."""
    if array.null_count == len(array):
        return np.full((len(array), length), np.nan)
    wrong = pc.not_equal(lengths := vector_lengths(array), length)
    if pc.any(wrong).as_py():
        row = pc.index(wrong, True).as_py()
        raise DataError(
            f"Column {column!r} holds a vector of {lengths[row]} numbers at {locate(row)}, "
            f"where {length} are expected. Give every vector that length, or fit without the "
            "column (--exclude)."
        )
    if values.is_spark_vector(array.type):
        return densified(array, column, length, locate)
    present = as_plain_numbers(array.flatten()).to_numpy(zero_copy_only=False).reshape(-1, length)
    missing = is_missing(array)
    if missing is None:
        return present
    matrix = np.full((len(array), length), np.nan, np.promote_types(present.dtype, np.float32))
    matrix[~missing] = present
    return matrix
