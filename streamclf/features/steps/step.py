"""What a step of φ is. A new kind of feature is a file with one, and a line in `encoder.STEPS`.

Column steps read a batch's columns into a raw block. `Scaling` makes that a feature block, and
later steps map one feature block to another. Each step learns from a summary of the rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.level_kernels import take_into
from streamclf.blocks.numbers import ARROW_TYPES, Numbers, Part, Refusal
from streamclf.blocks.raw import RawBlock
from streamclf.blocks.sparse import Sparse
from streamclf.errors import DataError
from streamclf.features.forms import Form
from streamclf.features.options import ColumnOptions
from streamclf.features.values import Spellings, as_floats
from streamclf.stored_keys import StoredKeys

Locate = Callable[[int], str]  # says where a row of the batch came from
# By the `source` of their numbers: the edges of bins, and whether numbers are rounded to float32.
Edges = Mapping[Hashable, tuple[tuple[float, ...], bool]]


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


class Feature(NamedTuple):
    """One entry of x."""

    key: Hashable  # tells it from every other, also in a later fit
    name: str
    column: str


class Step(ABC):
    # Its part of the stored format.
    kind: ClassVar[str]
    stored_values: ClassVar[StoredKeys] = StoredKeys()
    stored_arrays: ClassVar[StoredKeys] = StoredKeys()

    def features(self, earlier: Sequence[Feature]) -> list[Feature]:
        """The numbers and levels of x after this step, given those before it."""
        return list(earlier)

    @classmethod
    def restore(cls, values: Json, arrays: Mapping[str, Array]) -> Self:
        frozen = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**cls.stored_values.read(frozen), **cls.stored_arrays.read(arrays))


class Surveyor(Protocol):
    """Makes a task's summary of what a step must learn."""

    def add(self, table: pa.RecordBatch, weights: Floats | None, locate: Locate) -> None: ...

    def finish(self) -> Any:
        """A summary, which has a `merge`."""


class LeftOut(NamedTuple):
    """A column that gives no feature after all."""

    column: str
    reason: str


class ColumnStep(Step):
    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]: ...

    def add_to(self, raw: RawBuilder) -> None:
        """Add its numbers or its category, if it has any."""

    @abstractmethod
    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterator[str]:
        """Refuse columns that can no longer give its features. Yields warnings."""

    def with_edges(self, edges: Edges) -> ColumnStep:
        """They are chosen before the survey."""
        return self

    def with_forms(self, by_column: Mapping[str, Form]) -> ColumnStep:
        """With the form that its columns have in training, if it matches their values by text."""
        return self

    @property
    def spelt(self) -> Mapping[str, Spellings]:
        """The columns that it reads by their text, and how it knows folders to spell them."""
        return {}

    def knowing(self, spellings: Mapping[str, Spellings]) -> ColumnStep:
        """With these columns' spellings too, for values that are new to it."""
        return self

    def surveyor(self, room: int) -> Surveyor | None:
        """None if it has nothing to learn. Its summary keeps within `room` bytes."""
        return None

    def learned(self, summary: Any, options: ColumnOptions) -> ColumnStep | LeftOut:
        """The step as the merged summary of its surveyors makes it."""
        return self


@dataclass(frozen=True)
class SparseStep(ColumnStep):
    """Makes one column into entries of x's slots, which are too many to be listed as features."""

    column: str

    use: ClassVar[str]  # as `inspect` says it

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    def row_values(self) -> int:
        """A guess at the room that a row takes, in numbers."""
        return 4

    @abstractmethod
    def entries(self, table: pa.RecordBatch, locate: Locate) -> Sparse: ...


class ColumnTypeError(DataError):
    column: str


def require_type(
    name: str, kind: pa.DataType, fits: Callable[[pa.DataType], bool], expected: str, where: str
) -> None:
    if not fits(kind) and not pa.types.is_null(kind):
        error = ColumnTypeError(
            f"Column {name!r} has the type {kind}{where}, but the model was fitted on "
            f"{expected}. Convert the column, or fit a new model."
        )
        error.column = name
        raise error


def refuse_unknown_zone(name: str, fitted: str | None, found: str | None, where: str) -> None:
    """For times that have a zone on one side only: the others may be local times, or in UTC."""
    if (fitted or found) not in ("UTC", "Etc/UTC", "+00:00"):
        remedy = "Give the times their zone" if fitted else "Store the times without one, as then"
        error = ColumnTypeError(
            f"Column {name!r} had {f'the time zone {fitted}' if fitted else 'no time zone'} in "
            f"training and has {found or 'none'}{where}, so its hours cannot be matched. {remedy}."
        )
        error.column = name
        raise error


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that an earlier one has."""
    names = list(names)
    taken, used = set(names), set()
    for place, name in enumerate(names):
        number = 1
        while names[place] in used or (number > 1 and names[place] in taken):
            names[place] = f"{name} ({(number := number + 1)})"
        used.add(names[place])
    return names
