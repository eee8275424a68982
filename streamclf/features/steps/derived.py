"""The step that computes a column from others, for later steps to read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from streamclf.errors import UsageError
from streamclf.expressions.expression import Expression, parse_value
from streamclf.features.options import definition
from streamclf.features.steps.step import ColumnStep, ColumnTypeError, refuse_unknown_zone
from streamclf.features.values import (
    decoded,
    is_date_or_timestamp,
    is_number,
    is_string,
    value_type,
)
from streamclf.stored_keys import StoredKeys


@dataclass(frozen=True)
class Derived(ColumnStep):
    """A column that is computed by an expression, as --derive defines it."""

    name: str
    text: str  # the expression, in canonical form
    zones: tuple[str | None, ...] = ()  # the time zone that each input column had in training
    float32_columns: tuple[str, ...] = ()  # the input columns that were float32 in training
    # Whether to use the older float casts and functions that models of format version 2 rely on.
    as_format_2: bool = False
    # What each input column held in training, for ONNX export: number, text, time, date or other.
    kinds: tuple[str, ...] = field(default=(), compare=False)

    kind = "derived"
    stored_values = StoredKeys("name", expression="text").or_else(
        zones=(), float32_columns=(), as_format_2=True, kinds=()
    )

    @staticmethod
    def of(definitions: Sequence[str], taken: Collection[str]) -> list[Derived]:
        """Parse each --derive definition into a step. `taken` is the data's own column names."""
        pairs = [definition(text) for text in definitions]
        names = [name for name, _ in pairs]
        steps = [Derived(name, parse_value(text).canonical) for name, text in pairs]
        for place, step in enumerate(steps):
            if step.name in taken or step.name in names[:place]:
                raise UsageError(
                    f"--derive makes {step.name!r}, and there is such a column already. Choose "
                    "another name."
                )
            if not step.columns:
                raise UsageError(f"--derive {definitions[place]!r} uses no column. Name one.")
            if later := next((name for name in step.columns if name in names[place:]), None):
                other = "itself" if later == step.name else f"{later!r}, which is derived after it"
                raise UsageError(
                    f"--derive {step.name!r} refers to {other}. It may use the data's columns, "
                    "and those derived before it."
                )
        return steps

    @cached_property
    def expression(self) -> Expression:
        return parse_value(self.text)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.expression.columns

    def with_input_types(self, type_of: Callable[[str], pa.DataType]) -> Derived:
        """A copy that records its inputs' types and time zones, so later data can be converted."""
        zones = tuple(_zone(type_of(name)) for name in self.columns)
        narrow = tuple(name for name in self.columns if type_of(name) == pa.float32())
        kinds = tuple(_kind(type_of(name)) for name in self.columns)
        return replace(self, zones=zones, float32_columns=narrow, kinds=kinds)

    def type(self, type_of: Callable[[str], pa.DataType]) -> pa.DataType:
        return self.expression.check({name: type_of(name) for name in self.columns})

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterable[str]:
        try:
            self.type(type_of)
        except UsageError as error:  # the expression was valid in training, so a type has changed
            message = f"The model cannot derive {self.name!r}{where}. {error}"
            suspects = (name for name in self.columns if self._works_without(name, type_of))
            raise ColumnTypeError(message, next(suspects, self.name)) from None
        for name, zone in zip(self.columns, self.zones, strict=False):
            kind = value_type(type_of(name))
            if pa.types.is_timestamp(kind) and zone and not kind.tz:
                if not self.as_format_2:
                    refuse_unknown_zone(name, zone, None, where)
                yield (
                    f"Column {name!r} had a time zone in training and has none here; "
                    f"{self.name!r} is derived from its clock times as they stand."
                )

    def _works_without(self, column: str, type_of: Callable[[str], pa.DataType]) -> bool:
        try:
            self.type(lambda name: pa.null() if name == column else type_of(name))
        except UsageError:
            return False
        return True

    def added_to(self, table: pa.RecordBatch) -> pa.RecordBatch:
        """The batch with the derived column, which replaces any column of the same name."""
        given = table
        for name, zone in zip(self.columns, self.zones, strict=False):
            if zone and _zone(given.column(name).type) not in (None, zone):
                moments = decoded(given.column(name))
                moments = moments.cast(pa.timestamp(moments.type.unit, zone))
                given = given.set_column(given.schema.get_field_index(name), name, moments)
        for name in self.float32_columns:
            if given.column(name).type == pa.float64():
                narrow = given.column(name).cast(pa.float32(), safe=False)
                given = given.set_column(given.schema.get_field_index(name), name, narrow)
        column = self.expression.evaluate(given, self.as_format_2)
        place = table.schema.get_field_index(self.name)
        if place < 0:
            return table.append_column(self.name, column)
        return table.set_column(place, self.name, column)


def _kind(kind: pa.DataType) -> str:
    if is_date_or_timestamp(kind):
        return "date" if pa.types.is_date(value_type(kind)) else "time"
    return "number" if is_number(kind) else "text" if is_string(kind) else "other"


def _zone(kind: pa.DataType) -> str | None:
    return getattr(value_type(kind), "tz", None)
