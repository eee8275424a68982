"""Expressions, as `--where`, `--label` and `--derive` take them. Nulls behave as in SQL."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError, suggestion
from streamclf.expressions.conditions import IsNull, Junction, Negation, Ranges, as_condition, truth
from streamclf.expressions.parser import parse_term
from streamclf.expressions.terms import Call, Column, Rows, Term

# The rows in which a value could not be computed and became null, counted by the expression's
# text, the failing part's text and the cause.
Faults = Counter[tuple[str, str, str]]
# A context variable holds the counts, since a filter may drop the batch that would carry them.
_counts: ContextVar[Faults | None] = ContextVar("faults", default=None)


@dataclass(frozen=True)
class Expression:
    """A parsed condition or value. Two are equal when their canonical texts are."""

    text: str = field(compare=False)  # as the user wrote it
    canonical: str  # normalised, and parses back to the same terms
    columns: tuple[str, ...]  # in order of first use
    root: Term = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.text

    def __and__(self, other: Expression) -> Expression:
        both = Junction.of("and", [as_condition(self.root), as_condition(other.root)])
        return _expression(str(both), both)

    def conjuncts(self) -> list[Expression]:
        """The conditions that must all hold."""
        root = self.root
        parts = root.conditions if isinstance(root, Junction) and root.word == "and" else [root]
        return [_expression(str(part), part) for part in parts]

    def failing(self) -> Expression:
        """A condition that `may_match` rules out only for groups whose rows all pass this one."""
        nulls = [IsNull(Column(name)) for name in self.columns]
        either = Junction.of("or", [Negation(as_condition(self.root)), *nulls])
        return _expression(str(either), either)

    @cached_property
    def null_tested(self) -> frozenset[str]:
        """The columns whose nulls the expression handles, with `is None` or `coalesce`."""
        return frozenset(
            name
            for term in self.root.walk()
            if isinstance(term, IsNull) or (isinstance(term, Call) and term.function == "coalesce")
            for name in term.names()
        )

    def evaluate(self, table: pa.RecordBatch, as_format_2: bool = False) -> pa.Array:
        """The value in each row. Struct fields must already be columns of their own."""
        rows = Rows(table.column, table.num_rows, {}, as_format_2)
        values = self.root.evaluate(rows)
        if (counts := _counts.get()) is not None:
            counts.update({(self.canonical, *key): count for key, count in rows.faults.items()})
        return values

    def mask(self, table: pa.RecordBatch) -> Array:
        """Which rows pass: those where the condition is true, and not null."""
        return truth(self.evaluate(table))

    def check(self, types: Mapping[str, pa.DataType]) -> pa.DataType:
        """The result's type. Raises any error that evaluation on these types would raise."""
        for name in self.columns:
            if name not in types:
                raise DataError(
                    f"There is no column {name!r} (in {self.text[:200]!r}). "
                    f"{suggestion(name, types)} A text value needs quotes."
                )
        return self.root.evaluate(Rows(lambda name: pa.nulls(0, types[name]), 0, {})).type

    def may_match(self, ranges: Mapping[str, Ranges], groups: int) -> Array:
        """For each group of rows, False only if no row can pass. Any column may be left out."""
        return np.broadcast_to(as_condition(self.root).outcomes(ranges)[0], groups)


def parse(text: str) -> Expression:
    """Parse a condition, or raise a `UsageError` that says where it goes wrong."""
    return _expression(text, parse_term(text, is_condition=True))


def parse_value(text: str) -> Expression:
    """Parse an expression of any type, or raise a `UsageError`."""
    return _expression(text, parse_term(text, is_condition=False))


def _expression(text: str, root: Term) -> Expression:
    return Expression(text, str(root), tuple(dict.fromkeys(root.names())), root)


@contextmanager
def counting_faults() -> Iterator[Faults]:
    """Count the faults of this thread's evaluations, separately from any outer count."""
    counts: Faults = Counter()
    token = _counts.set(counts)
    try:
        yield counts
    finally:
        _counts.reset(token)


@dataclass(frozen=True)
class WithFaults:
    """A task's summary, and the faults that it met."""

    summary: Any
    faults: Faults

    @staticmethod
    def of(summarise: Callable[[Any], Any], item: Any) -> WithFaults:
        with counting_faults() as faults:
            return WithFaults(summarise(item), faults)

    def merge(self, other: WithFaults) -> WithFaults:
        return WithFaults(self.summary.merge(other.summary), self.faults + other.faults)


def fault_warnings(counts: Faults, counted: bool = True) -> Iterator[str]:
    """A warning for each fault. Unless `counted`, it leaves out the number of rows."""
    for (whole, part, cause), rows in sorted(counts.items()):
        within = "" if part == whole else f", in {whole[:200]!r},"
        many = f"{rows:,} row{'s' * (rows != 1)}" if counted else "some rows"
        yield f"{part[:200]!r}{within} is null in {many}: {cause}."
