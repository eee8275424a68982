"""Gathers what the column steps take from one batch."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.blocks.level_kernels import take_into
from streamclf.blocks.numbers import ARROW_TYPES, Numbers, Part, Refusal
from streamclf.blocks.raw import RawBlock
from streamclf.features.values import as_floats

Locate = Callable[[int], str]  # says where a row of the batch came from


class RawBuilder:
    def __init__(self, table: pa.RecordBatch, locate: Locate, categories: int) -> None:
        self.table, self.locate = table, locate
        self.unseen: dict[str, int] = {}  # by category, the rows whose value has no level
        self._numbers: list[Part] = []
        self._codes = np.empty((categories, table.num_rows), np.int32)
        self._category = self._first_level = 0

    def add_number(self, column: pa.Array) -> None:
        self._numbers.append(as_plain_numbers(column))

    def add_vectors(self, vectors: Array) -> None:
        """(n, length) numbers, with NaN for a null."""
        self._numbers.append(vectors)

    def add_category(self, levels: Array, indices: Array, width: int) -> None:
        """Row i has level `levels[indices[i]]` of this category's `width`; -1 is none."""
        codes = np.where(levels < 0, -1, levels + self._first_level).astype(np.int32)
        take_into(codes, indices, self._codes[self._category])
        self._category, self._first_level = self._category + 1, self._first_level + width

    def finish(self, refusal: Refusal) -> RawBlock:
        return RawBlock(Numbers(self._numbers, self.table.num_rows, refusal), self._codes)


def as_plain_numbers(array: pa.Array) -> pa.Array:
    """The same values in a type that `Numbers` reads, as most have already."""
    if array.type.id in ARROW_TYPES:
        return array
    return as_floats(array, pa.uint8() if pa.types.is_boolean(array.type) else pa.float64())
