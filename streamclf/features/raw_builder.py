"""Gathers what the column steps take from one batch."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.features.values import as_floats
from streamclf.summaries.raw import RawBlock

Locate = Callable[[int], str]  # says where a row of the batch came from


class RawBuilder:
    def __init__(self, table: pa.RecordBatch, locate: Locate, categories: int) -> None:
        self.table, self.locate = table, locate
        self.unseen: dict[str, int] = {}  # by category, the rows whose value has no level
        self._numbers: list[Array] = []
        self._scalars: list[pa.Array] = []
        self._codes = np.empty((categories, table.num_rows), np.int32)
        self._category = self._first_level = 0

    def add_number(self, column: pa.Array) -> None:
        self._scalars.append(column)

    def add_vectors(self, vectors: Array) -> None:
        """(n, length) floats."""
        self._stack_scalars()
        self._numbers.append(vectors.T)

    def add_category(self, levels: Array, indices: Array, width: int) -> None:
        """Row i has level `levels[indices[i]]` of this category's `width`; -1 is none."""
        codes = np.where(levels < 0, -1, levels + self._first_level).astype(np.int32)
        codes.take(indices, out=self._codes[self._category], mode="clip")
        self._category, self._first_level = self._category + 1, self._first_level + width

    def finish(self) -> RawBlock:
        self._stack_scalars()
        numbers = self._numbers or [np.empty((0, self.table.num_rows))]
        return RawBlock.of(
            numbers[0] if len(numbers) == 1 else np.concatenate(numbers), self._codes
        )

    def _stack_scalars(self) -> None:
        if self._scalars:
            self._numbers.append(_stack(self._scalars))
            self._scalars = []


def _stack(columns: list[pa.Array]) -> Array:
    """(columns, n) floats. float32 stays narrow, since it is widened later, a tile at a time."""
    narrow = pa.float32()
    if any(column.type != narrow for column in columns):
        columns = [as_floats(column, pa.float64()) for column in columns]
    return pa.concat_arrays(columns).to_numpy(zero_copy_only=False).reshape(len(columns), -1)
