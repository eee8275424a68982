"""The interfaces of φ's steps. A new kind of feature is a step, listed in `encoder.STEPS`.

Column steps read a batch into a `RawBlock`: unscaled numbers, category codes and sparse entries.
`Scaling` turns that into a `FeatureBlock`, which holds each row's feature vector x, and later steps
map one `FeatureBlock` to another. A step that needs fitting learns from a summary of the rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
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

Locate = Callable[[int], str]  # describes where row i of a batch came from, for error messages
# Maps (column, position in its vectors or None) to (bin edges, whether to round to float32 first).
Edges = Mapping[Hashable, tuple[tuple[float, ...], bool]]


class RawBuilder:
    """Collects the numbers and category codes that the column steps take from one batch."""

    def __init__(self, table: pa.RecordBatch, locate: Locate, categories: int) -> None:
        self.table, self.locate = table, locate
        self.unseen: dict[str, int] = {}  # for each category, the count of rows that match no level
        self._numbers: list[Part] = []
        self._codes = np.empty((categories, table.num_rows), np.int32)
        self._category = self._first_level = 0

    def add_number(self, column: pa.Array) -> None:
        self._numbers.append(as_plain_numbers(column))

    def add_vectors(self, vectors: Array) -> None:
        """Add a vector column as a (rows, vector length) array, with NaN for a null."""
        self._numbers.append(vectors)

    def add_category(self, levels: Array, indices: Array, width: int) -> None:
        """Add a category with `width` levels. Row i has level `levels[indices[i]]`; -1 is none."""
        codes = np.where(levels < 0, -1, levels + self._first_level).astype(np.int32)
        take_into(codes, indices, self._codes[self._category])
        self._category, self._first_level = self._category + 1, self._first_level + width

    def finish(self, refusal: Refusal) -> RawBlock:
        return RawBlock(Numbers(self._numbers, self.table.num_rows, refusal), self._codes)


def as_plain_numbers(array: pa.Array) -> pa.Array:
    """The values, cast if necessary to a type that `Numbers` can read."""
    if array.type.id in ARROW_TYPES:
        return array
    return as_floats(array, pa.uint8() if pa.types.is_boolean(array.type) else pa.float64())


class Feature(NamedTuple):
    """Describes one entry of the feature vector x: its name and the column it comes from."""

    key: Hashable  # identifies the feature, and stays the same in a later fit
    name: str
    column: str


class Step(ABC):
    """One stage of φ, which can name its features and be stored."""

    # A step is stored as its `kind`, with the attributes listed here as JSON values and as arrays.
    kind: ClassVar[str]
    stored_values: ClassVar[StoredKeys] = StoredKeys()
    stored_arrays: ClassVar[StoredKeys] = StoredKeys()

    def features(self, earlier: Sequence[Feature]) -> list[Feature]:
        """The features after this step, given those before it. Sparse features are not listed."""
        return list(earlier)

    @classmethod
    def restore(cls, values: Json, arrays: Mapping[str, Array]) -> Self:
        """The step that was stored as these values and arrays."""
        return cls(**cls.stored_values.read(with_tuples(values)), **cls.stored_arrays.read(arrays))


def with_tuples(stored: Any) -> Any:
    """A JSON value with its lists made tuples, because steps must be hashable."""
    if isinstance(stored, dict):
        return {key: with_tuples(value) for key, value in stored.items()}
    return tuple(map(with_tuples, stored)) if isinstance(stored, list) else stored


class Surveyor(Protocol):
    """Summarises the batches of one task, so that a step can learn from them."""

    def add(self, table: pa.RecordBatch, weights: Floats | None, locate: Locate) -> None: ...

    def finish(self) -> Any:
        """The summary, which has a `merge`."""


class LeftOut(NamedTuple):
    """A column that the survey pass found unusable as a feature, and the reason."""

    column: str
    reason: str


class ColumnStep(Step):
    """A step that reads columns of a batch."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]: ...

    def add_to(self, raw: RawBuilder) -> None:
        """Add the step's numbers or category to the raw block, if it has any."""

    @abstractmethod
    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterable[str]:
        """Raise if the step cannot read columns of these types, and return any warnings.

        `where` is a phrase for the messages, such as " in the record".
        """

    def with_edges(self, edges: Edges) -> Self:
        """A copy with the given bin edges. A step that bins nothing returns itself."""
        return self

    def with_forms(self, by_column: Mapping[str, Form]) -> ColumnStep:
        """A copy that records how values were written in training, so a later 7.0 can match 7."""
        return self

    @property
    def column_spellings(self) -> Mapping[str, Spellings]:
        """For each column read as text, how hive folder names write its values (00501 for 501)."""
        return {}

    def with_spellings(self, spellings: Mapping[str, Spellings]) -> ColumnStep:
        """A copy with `spellings` added to `column_spellings`. Existing entries are kept."""
        return self

    def surveyor(self, room: int) -> Surveyor | None:
        """A new `Surveyor` that may use `room` bytes, or None if the step has nothing to learn."""
        return None

    def learned(self, summary: Any, options: ColumnOptions) -> ColumnStep | LeftOut:
        """The step after it has learned from the merged summary of its surveyors."""
        return self


@dataclass(frozen=True)
class SparseStep(ColumnStep):
    """A step that turns one column into sparse features ("slots"), too many to name singly."""

    column: str

    use: ClassVar[str]  # how `streamclf inspect` describes such a column, such as "hashed"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    def row_values(self) -> int:
        """An estimate of the memory that one row takes, in units of one float64."""
        return 4

    @abstractmethod
    def entries(self, table: pa.RecordBatch, locate: Locate) -> Sparse:
        """The step's features for the batch, as a sparse matrix of `width` columns."""


class ColumnTypeError(DataError):
    """A column has a type from which the model's features cannot be made."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


def require_type(
    name: str, kind: pa.DataType, fits: Callable[[pa.DataType], bool], expected: str, where: str
) -> None:
    """Raise unless the column's type `fits`, or is the null type."""
    if not fits(kind) and not pa.types.is_null(kind):
        raise ColumnTypeError(
            f"Column {name!r} has the type {kind}{where}, but the model was fitted on "
            f"{expected}. Convert the column, or fit a new model.",
            name,
        )


def refuse_unknown_zone(name: str, fitted: str | None, found: str | None, where: str) -> None:
    """Raise for a column that gained or lost a time zone since training, unless the zone is UTC."""
    if (fitted or found) not in ("UTC", "Etc/UTC", "+00:00"):
        remedy = "Give the times their zone" if fitted else "Store the times without one, as then"
        raise ColumnTypeError(
            f"Column {name!r} had {f'the time zone {fitted}' if fitted else 'no time zone'} in "
            f"training and has {found or 'none'}{where}, so its hours cannot be matched. {remedy}.",
            name,
        )


def distinct(names: Iterable[str]) -> list[str]:
    """The names made unique: a repeated name gets a number, as in "age (2)"."""
    names = list(names)
    taken, used = set(names), set()
    for place, name in enumerate(names):
        number = 1
        while names[place] in used or (number > 1 and names[place] in taken):
            names[place] = f"{name} ({(number := number + 1)})"
        used.add(names[place])
    return names
