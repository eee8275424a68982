"""Which columns φ reads, and the numbers and levels that it takes from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.errors import DataError
from streamclf.features.values import TEXT, as_floats, decoded, factorise, is_missing, texts_of
from streamclf.summaries.raw import RawBlock

TIME_PARTS = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

Locate = Callable[[int], str]  # says where a row of the batch came from


@dataclass(frozen=True)
class Numeric:
    column: str
    length: int | None = None  # of a vector

    @property
    def names(self) -> list[str]:
        if self.length is None:
            return [self.column]
        return [f"{self.column}[{index}]" for index in range(self.length)]


@dataclass(frozen=True)
class Categorical:
    column: str
    time_part: str | None = None
    zone: str | None = None  # a zoned timestamp's zone in training
    levels: tuple[str | None, ...] = ()  # by their text; None is the null level
    pooled: bool = False  # whether a last level stands for all other values

    @property
    def name(self) -> str:
        return f"{self.column}.{self.time_part}" if self.time_part else self.column

    @property
    def width(self) -> int:
        return len(self.levels) + self.pooled

    @property
    def level_names(self) -> list[str]:
        def shown(level: str | None) -> str:
            if level is None:
                return "(null)"
            return _WEEKDAYS[int(level)] if self.time_part == "weekday" else level

        return [shown(level) for level in self.levels] + ["(other)"] * self.pooled

    def values(self, table: pa.RecordBatch) -> tuple[pa.Array, Array]:
        """Level texts, and each row's index among them."""
        array = table.column(self.column)
        if self.time_part and not pa.types.is_null(array.type):
            array = decoded(array)
            if pa.types.is_date(array.type):
                array = array.cast(pa.timestamp("s"))
            if self.zone and array.type.tz:
                array = array.cast(pa.timestamp(array.type.unit, self.zone))
            array = TIME_PARTS[self.time_part](array)
        values, indices = factorise(array)
        return texts_of(values), indices


@dataclass(frozen=True)
class Layout:
    numeric: tuple[Numeric, ...]
    categorical: tuple[Categorical, ...]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        names = [item.column for item in self.numeric] + [item.column for item in self.categorical]
        return tuple(dict.fromkeys(names))

    @cached_property
    def number_names(self) -> list[str]:
        return [name for item in self.numeric for name in item.names]

    @cached_property
    def number_columns(self) -> list[str]:
        return [item.column for item in self.numeric for _ in range(item.length or 1)]

    @cached_property
    def numbers(self) -> int:
        return sum(item.length or 1 for item in self.numeric)

    @cached_property
    def level_starts(self) -> Array:
        """Categorical column c has the levels from `level_starts[c]` up to the next."""
        return np.cumsum([0] + [item.width for item in self.categorical])

    @property
    def levels(self) -> int:
        return int(self.level_starts[-1])

    def row_values(self, classes: int, random_features: int | None = None) -> int:
        """How many numbers a pass holds for each row, which sizes its batches."""
        return self.numbers + len(self.categorical) + classes + (random_features or 0)

    def extract(self, table: pa.RecordBatch, locate: Locate) -> tuple[RawBlock, dict[str, int]]:
        """The batch's raw features, and by column the rows whose value has no level of its own."""
        codes, unseen = self._codes(table)
        raw = RawBlock.of(self._numbers(table, locate), codes)
        infinite = np.flatnonzero(np.isinf(raw.low) | np.isinf(raw.high))
        if len(infinite):
            row = int(np.isinf(raw.numbers[infinite[0]]).argmax())
            raise DataError(
                f"Column {self.number_names[infinite[0]]!r} holds an infinity at {locate(row)}, "
                "where a finite number or a null is expected. Replace it, or leave such rows out "
                "with --where, or fit without the column (--exclude)."
            )
        return raw, unseen

    def _numbers(self, table: pa.RecordBatch, locate: Locate) -> Array:
        blocks: list[Array] = []
        scalars: list[pa.Array] = []
        for item in self.numeric:
            if item.length is None:
                scalars.append(table.column(item.column))
                continue
            if scalars:
                blocks.append(_stack(scalars))
            blocks.append(_vectors(table.column(item.column), item.column, item.length, locate).T)
            scalars = []
        if scalars:
            blocks.append(_stack(scalars))
        if not blocks:
            return np.empty((0, table.num_rows))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _codes(self, table: pa.RecordBatch) -> tuple[Array, dict[str, int]]:
        codes = np.empty((len(self.categorical), table.num_rows), np.int32)
        unseen: dict[str, int] = {}
        for number, item in enumerate(self.categorical):
            texts, indices = item.values(table)
            known = pc.index_in(texts, self._vocabularies[number]).fill_null(-1).to_numpy()
            start, strange = int(self.level_starts[number]), known < 0
            levels = np.where(
                strange, start + len(item.levels) if item.pooled else -1, known + start
            )
            levels.astype(np.int32).take(indices, out=codes[number], mode="clip")
            if strange.any() and (count := int(np.count_nonzero(strange.take(indices)))):
                unseen[item.name] = count
        return codes, unseen

    @cached_property
    def _vocabularies(self) -> list[pa.Array]:
        return [pa.array(item.levels, TEXT) for item in self.categorical]


def _stack(columns: list[pa.Array]) -> Array:
    """(columns, n) floats. float32 stays narrow, since it is widened later, a tile at a time."""
    narrow = pa.float32()
    if any(column.type != narrow for column in columns):
        columns = [as_floats(column, pa.float64()) for column in columns]
    return pa.concat_arrays(columns).to_numpy(zero_copy_only=False).reshape(len(columns), -1)


def _vectors(array: pa.Array, column: str, length: int, locate: Locate) -> Array:
    """(n, length) floats; a null vector is null throughout."""
    if array.null_count == len(array):
        return np.full((len(array), length), np.nan)
    wrong = pc.not_equal(pc.list_value_length(array), length)
    if pc.any(wrong).as_py():
        row = pc.index(wrong, True).as_py()
        raise DataError(
            f"Column {column!r} holds a vector of {len(array[row])} numbers at {locate(row)}, "
            f"where {length} are expected. Give every vector that length, or fit without the "
            "column (--exclude)."
        )
    flat = array.flatten()
    exact_in_float32 = flat.type == pa.float32() or pa.types.is_uint8(flat.type)
    flat = as_floats(flat, pa.float32() if exact_in_float32 else pa.float64())
    present = flat.to_numpy(zero_copy_only=False).reshape(-1, length)
    missing = is_missing(array)
    if missing is None:
        return present
    vectors = np.full((len(array), length), np.nan, present.dtype)
    vectors[~missing] = present
    return vectors
