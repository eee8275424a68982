"""The parts of an expression that stand for values. Each can be written out, and evaluated."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import ClassVar, NamedTuple

import pyarrow as pa

from streamclf.errors import DataError, UsageError
from streamclf.expressions import comparisons, operations, widths
from streamclf.expressions.comparisons import Literal, Mismatch

NAME = r"[^\W\d]\w*(?:\.\w+)*"
BOOLEANS = {"True": True, "true": True, "False": False, "false": False}
KEYWORDS = frozenset({"and", "or", "not", "in", "is", "None", *BOOLEANS})
# How tightly each kind of term binds its parts.
OR, AND, NOT, TEST, SUM, PRODUCT, SIGN, ATOM = range(8)


class Rows(NamedTuple):
    """The batch that a term is evaluated on, and the faults found so far."""

    column: Callable[[str], pa.Array]
    length: int
    faults: dict[tuple[str, str], int]  # the rows that a term fails in, by its text and the cause
    as_format_2: bool = False  # whether to use stored format 2's float casts and functions

    def operand(self, array: pa.Array) -> pa.Array:
        """The array in a plain type, ready for arithmetic or to compare with another column."""
        array = comparisons.plain(array)
        return array if self.as_format_2 else widths.widened(array)


class Term:
    """A node of a parsed expression. Subclasses are dataclasses, and `str` gives their text."""

    binding: ClassVar[int] = ATOM

    @cached_property
    def parts(self) -> Sequence[Term]:
        """The terms directly inside this one: those among its fields, in their order."""
        own = (
            value if isinstance(value, tuple) else (value,) for value in tuple(vars(self).values())
        )
        return [item for items in own for item in items if isinstance(item, Term)]

    def walk(self) -> Iterator[Term]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def names(self) -> Iterator[str]:
        return (term.name for term in self.walk() if isinstance(term, Column))

    def evaluate(self, rows: Rows) -> pa.Array:
        arrays = [part.evaluate(rows) for part in self.parts]
        try:
            return self.apply(arrays, rows)
        except Mismatch as remedy:
            held = " and ".join(
                f"{f'column {part.name!r}' if isinstance(part, Column) else str(part)[:80]} holds "
                f"{array.type.value_type if pa.types.is_dictionary(array.type) else array.type}"
                for part, array in list(zip(self.parts, arrays, strict=True))[:8]
            )
            verb = "test" if self.binding == TEST else "compute"
            raise UsageError(f"Cannot {verb} {str(self)[:200]!r}: {held}. {remedy}") from None

    def apply(self, arrays: list[pa.Array], rows: Rows) -> pa.Array:
        """The term's values, given those of its parts."""
        raise NotImplementedError

    def within(self, binding: int) -> str:
        """The term's text, in brackets if it binds more loosely than `binding`."""
        return f"({self})" if self.binding < binding else str(self)

    def _counted(self, rows: Rows, *steps: operations.Computed) -> pa.Array:
        """Record the steps' faults, and return the last one's values. Repeats count once."""
        for cause in {step.cause for step in steps if step.failed}:
            rows.faults[str(self), cause] = sum(s.failed for s in steps if s.cause == cause)
        return steps[-1].values


@dataclass(frozen=True)
class Column(Term):
    name: str

    def __str__(self) -> str:
        if re.fullmatch(NAME, self.name) and self.name not in KEYWORDS:
            return self.name
        return "`" + self.name.replace("`", "``") + "`"

    def apply(self, arrays: list[pa.Array], rows: Rows) -> pa.Array:
        array = rows.column(self.name)
        return array if rows.as_format_2 else widths.restored(array)


@dataclass(frozen=True)
class Value(Term):
    literal: Literal

    def __str__(self) -> str:
        return spell(self.literal)

    def apply(self, arrays: list[pa.Array], rows: Rows) -> pa.Array:
        value = self.literal
        if not isinstance(value, Decimal):
            return pa.repeat(value, rows.length)
        if value.as_tuple().exponent != 0 or not -(2**63) <= value < 2**64:
            return pa.repeat(float(value), rows.length)
        kind = pa.int64() if value < 2**63 else pa.uint64()
        return pa.repeat(pa.scalar(int(value), kind), rows.length)


@dataclass(frozen=True)
class Negative(Term):
    operand: Term

    binding = SIGN

    def __str__(self) -> str:
        return f"-{self.operand.within(SIGN)}"

    def apply(self, arrays: list[pa.Array], rows: Rows) -> pa.Array:
        operand = rows.operand(arrays[0])
        return self._counted(rows, operations.combine(operand, "*", pa.repeat(-1, rows.length)))


@dataclass(frozen=True)
class _Chain(Term):
    """Operands with a sign between each two, worked from the left."""

    operands: tuple[Term, ...]
    signs: str

    def __str__(self) -> str:
        rest = zip(self.signs, self.operands[1:], strict=True)
        steps = (f" {sign} {operand.within(self.binding + 1)}" for sign, operand in rest)
        return self.operands[0].within(self.binding + 1) + "".join(steps)

    def apply(self, arrays: list[pa.Array], rows: Rows) -> pa.Array:
        first, *rest = _with_times(self.operands, arrays, rows)
        steps = [operations.Computed(first)]
        for sign, array in zip(self.signs, rest, strict=True):
            steps.append(operations.combine(steps[-1].values, sign, array))
        return self._counted(rows, *steps)


class Sum(_Chain):
    binding = SUM


class Product(_Chain):
    binding = PRODUCT


@dataclass(frozen=True)
class Call(Term):
    function: str
    arguments: tuple[Term, ...]

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.arguments))})"

    def apply(self, arrays: list[pa.Array], rows: Rows) -> pa.Array:
        functions = operations.FORMAT_2_FUNCTIONS if rows.as_format_2 else operations.FUNCTIONS
        try:
            computed = functions[self.function](*_with_times(self.arguments, arrays, rows))
        except operations.UnreadableTime as text:
            raise DataError(
                f"{str(self)[:200]!r} cannot read {str(text)[:80]!r} as a time. Write it as "
                f"2024-03-01 or 2024-03-01T17:30:00+01:00, or use try_{self.function}(…), which "
                "makes such text null."
            ) from None
        return self._counted(rows, computed)


def _with_times(terms: Sequence[Term], arrays: list[pa.Array], rows: Rows) -> list[pa.Array]:
    """The operands in plain types. Beside a time, text in quotes is a time of the same type."""
    arrays = [rows.operand(array) for array in arrays]
    kind = next(
        (array.type for array in arrays if operations.is_date_or_timestamp(array.type)), None
    )
    return [
        pa.repeat(comparisons.moment_of(term.literal, kind), len(array))
        if kind and isinstance(term, Value) and isinstance(term.literal, str)
        else array
        for term, array in zip(terms, arrays, strict=True)
    ]


def spell(literal: Literal) -> str:
    if isinstance(literal, str):
        return "'" + literal.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return str(literal)
