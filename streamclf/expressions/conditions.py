"""The parts of an expression. Each can be written out, evaluated on rows, or judged on ranges."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.errors import UsageError
from streamclf.expressions import comparisons
from streamclf.expressions.comparisons import Literal, Mismatch

NAME = r"[^\W\d]\w*(?:\.\w+)*"
BOOLEANS = {"True": True, "true": True, "False": False, "false": False}
KEYWORDS = frozenset({"and", "or", "not", "in", "is", "None", *BOOLEANS})
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MOST_VALUES_JUDGED = 256  # of a list; past it, only a range of one value is ruled out

Lookup = Callable[[str], pa.Array]


class Ranges(NamedTuple):
    """What is known of one column in each of some groups of rows."""

    low: pa.Array  # no value is below it; null where unknown
    high: pa.Array
    may_be_null: Array  # NaN included
    may_have_value: Array


# Whether each group may hold a row that is true, and one that is false; a scalar stands for all.
Outcomes = tuple[Array | np.bool_, Array | np.bool_]
_UNKNOWN: Outcomes = (np.True_, np.True_)


class Condition(Protocol):
    def names(self) -> Iterator[str]: ...

    def evaluate(self, column: Lookup, rows: int) -> pa.Array: ...

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes: ...


def truth(array: pa.Array) -> Array:
    """Whether each entry is true; a null is not."""
    if not len(array):
        return np.zeros(0, bool)
    known = pc.and_kleene(array, array.is_valid()) if array.null_count else array
    bits = np.frombuffer(known.buffers()[1], np.uint8)
    unpacked = np.unpackbits(bits, count=known.offset + len(known), bitorder="little")
    return unpacked[known.offset :].view(bool)


@dataclass(frozen=True)
class Constant:
    value: bool

    def __str__(self) -> str:
        return str(self.value)

    def names(self) -> Iterator[str]:
        return iter(())

    def evaluate(self, column: Lookup, rows: int) -> pa.Array:
        return pa.nulls(rows).is_null() if self.value else pa.nulls(rows).is_valid()

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        return np.bool_(self.value), np.bool_(not self.value)


@dataclass(frozen=True)
class _OnColumn:
    """A test of one column, which is null where the column is."""

    name: str

    def names(self) -> Iterator[str]:
        yield self.name

    def evaluate(self, column: Lookup, rows: int) -> pa.Array:
        array = column(self.name)
        try:
            return self._test(array)
        except Mismatch as remedy:
            raise _unfit(self, {self.name: array.type}, remedy) from None

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        known = ranges.get(self.name)
        if known is None:
            return _UNKNOWN
        true, false = self._judge(known)
        return true & known.may_have_value, false & known.may_have_value

    def _test(self, array: pa.Array) -> pa.Array:
        raise NotImplementedError

    def _judge(self, known: Ranges) -> Outcomes:
        raise NotImplementedError


@dataclass(frozen=True)
class Flag(_OnColumn):
    def __str__(self) -> str:
        return _spell_name(self.name)

    def _test(self, array: pa.Array) -> pa.Array:
        def as_it_is(values: pa.Array) -> pa.Array:
            if not pa.types.is_boolean(values.type):
                raise Mismatch(
                    f"Only a boolean column can stand alone: compare it, as in {self} == …"
                )
            return values

        return comparisons.on_values(array, as_it_is)

    def _judge(self, known: Ranges) -> Outcomes:
        return _may_be(known, "==", True), _may_be(known, "==", False)


@dataclass(frozen=True)
class Comparison(_OnColumn):
    op: str
    literal: Literal

    def __str__(self) -> str:
        return f"{_spell_name(self.name)} {self.op} {_spell(self.literal)}"

    def _test(self, array: pa.Array) -> pa.Array:
        return comparisons.compare(array, self.op, self.literal)

    def _judge(self, known: Ranges) -> Outcomes:
        opposite = _OPPOSITE[self.op]
        return _may_be(known, self.op, self.literal), _may_be(known, opposite, self.literal)


@dataclass(frozen=True)
class Membership(_OnColumn):
    literals: tuple[Literal, ...]

    def __str__(self) -> str:
        return f"{_spell_name(self.name)} in [{', '.join(map(_spell, self.literals))}]"

    def _test(self, array: pa.Array) -> pa.Array:
        return comparisons.is_among(array, self.literals)

    def _judge(self, known: Ranges) -> Outcomes:
        single = truth(comparisons.compare_columns(known.low, "==", known.high))
        listed = truth(self._test(known.low))
        true = ~single | listed
        if len(self.literals) <= _MOST_VALUES_JUDGED:
            true &= np.any([_may_be(known, "==", each) for each in self.literals], axis=0)
        return true, ~(single & listed)


@dataclass(frozen=True)
class IsNull(_OnColumn):
    def __str__(self) -> str:
        return f"{_spell_name(self.name)} is None"

    def _test(self, array: pa.Array) -> pa.Array:
        return comparisons.on_values(array, lambda each: comparisons.constant(each, True)).is_null()

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        known = ranges.get(self.name)
        return _UNKNOWN if known is None else (known.may_be_null, known.may_have_value)


@dataclass(frozen=True)
class ColumnComparison:
    left: str
    op: str
    right: str

    def __str__(self) -> str:
        return f"{_spell_name(self.left)} {self.op} {_spell_name(self.right)}"

    def names(self) -> Iterator[str]:
        yield from (self.left, self.right)

    def evaluate(self, column: Lookup, rows: int) -> pa.Array:
        left, right = column(self.left), column(self.right)
        try:
            return comparisons.compare_columns(left, self.op, right)
        except Mismatch as remedy:
            raise _unfit(self, {self.left: left.type, self.right: right.type}, remedy) from None

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        return _UNKNOWN


@dataclass(frozen=True)
class Negation:
    part: Condition

    def __str__(self) -> str:
        return f"not {_spell_part(self.part)}"

    def names(self) -> Iterator[str]:
        return self.part.names()

    def evaluate(self, column: Lookup, rows: int) -> pa.Array:
        return pc.invert(self.part.evaluate(column, rows))

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        true, false = self.part.outcomes(ranges)
        return false, true


@dataclass(frozen=True)
class Junction:
    word: str  # "and" or "or"
    parts: tuple[Condition, ...]

    @staticmethod
    def of(word: str, parts: list[Condition]) -> Condition:
        """Join the parts, dropping brackets that change nothing."""
        flat: list[Condition] = []
        for part in parts:
            flat += part.parts if isinstance(part, Junction) and part.word == word else [part]
        return Junction(word, tuple(flat)) if len(flat) > 1 else flat[0]

    def __str__(self) -> str:
        return f" {self.word} ".join(map(_spell_part if self.word == "and" else str, self.parts))

    def names(self) -> Iterator[str]:
        for part in self.parts:
            yield from part.names()

    def evaluate(self, column: Lookup, rows: int) -> pa.Array:
        join = pc.and_kleene if self.word == "and" else pc.or_kleene
        return reduce(join, (part.evaluate(column, rows) for part in self.parts))

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        true, false = self.parts[0].outcomes(ranges)
        for part in self.parts[1:]:
            also_true, also_false = part.outcomes(ranges)
            if self.word == "and":
                true, false = true & also_true, false | also_false
            else:
                true, false = true | also_true, false & also_false
        return true, false


def _may_be(known: Ranges, op: str, literal: Literal) -> Array:
    """Whether `value op literal` may hold for some value in each range."""
    if op == "==":
        return _may_be(known, "<=", literal) & _may_be(known, ">=", literal)
    if op == "!=":
        return _may_be(known, "<", literal) | _may_be(known, ">", literal)
    bound = known.low if op in ("<", "<=") else known.high
    return ~truth(comparisons.compare(bound, _OPPOSITE[op], literal))


def _unfit(condition: object, types: Mapping[str, pa.DataType], remedy: Mismatch) -> UsageError:
    held = " and ".join(
        f"column {name!r} holds {kind.value_type if pa.types.is_dictionary(kind) else kind}"
        for name, kind in types.items()
    )
    return UsageError(f"Cannot test {str(condition)[:200]!r}: {held}. {remedy}")


def _spell_part(part: Condition) -> str:
    return f"({part})" if isinstance(part, Junction) else str(part)


def _spell_name(name: str) -> str:
    if re.fullmatch(NAME, name) and name not in KEYWORDS:
        return name
    return "`" + name.replace("`", "``") + "`"


def _spell(literal: Literal) -> str:
    if isinstance(literal, str):
        return "'" + literal.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return str(literal)
