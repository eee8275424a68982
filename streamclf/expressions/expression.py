"""Conditions on rows, as `--where` and `--label` take them. Nulls behave as in SQL."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError, suggestion
from streamclf.expressions.conditions import Condition, Junction, Ranges, truth
from streamclf.expressions.parser import parse_condition


@dataclass(frozen=True)
class Expression:
    """A parsed condition. Two are equal when their canonical texts are."""

    text: str = field(compare=False)  # as the user wrote it
    canonical: str  # normalised, and parses back to the same condition
    columns: tuple[str, ...]  # in order of first use
    condition: Condition = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.text

    def __and__(self, other: Expression) -> Expression:
        both = Junction.of("and", [self.condition, other.condition])
        return _expression(str(both), both)

    def evaluate(self, table: pa.RecordBatch) -> pa.BooleanArray:
        """True, false or null for each row. Struct leaves must be columns of their own."""
        return self.condition.evaluate(table.column, table.num_rows)

    def mask(self, table: pa.RecordBatch) -> Array:
        """Which rows pass: those where the condition is true, and not null."""
        return truth(self.evaluate(table))

    def check(self, types: Mapping[str, pa.DataType]) -> None:
        """Raise, before any row is read, what evaluating on columns of these types would."""
        for name in self.columns:
            if name not in types:
                raise DataError(
                    f"There is no column {name!r} (in {self.text[:200]!r}). "
                    f"{suggestion(name, types)} A text value needs quotes."
                )
        self.condition.evaluate(lambda name: pa.nulls(0, types[name]), 0)

    def may_match(self, ranges: Mapping[str, Ranges], groups: int) -> Array:
        """For each group of rows, False only if no row can pass. Any column may be left out."""
        return np.broadcast_to(self.condition.outcomes(ranges)[0], groups)


def parse(text: str) -> Expression:
    """Parse a condition, or raise a `UsageError` that says where it goes wrong."""
    return _expression(text, parse_condition(text))


def _expression(text: str, condition: Condition) -> Expression:
    return Expression(text, str(condition), tuple(dict.fromkeys(condition.names())), condition)
