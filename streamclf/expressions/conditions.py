"""The terms that are true or false. They can also be judged on columns' ranges, to skip data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.expressions import comparisons
from streamclf.expressions.comparisons import Literal, Mismatch
from streamclf.expressions.terms import AND, NOT, OR, SUM, TEST, Column, Rows, Term, Value, spell
from streamclf.expressions.widths import restored

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MOST_VALUES_JUDGED = 256  # with a longer `in` list, only ranges of a single value are ruled out


class Ranges(NamedTuple):
    """What is known of one column in each of some groups of rows."""

    low: pa.Array  # no value is below it; null where unknown
    high: pa.Array
    may_be_null: Array  # NaN included
    may_have_value: Array


# Whether each group may hold a row that is true, and one that is false; a scalar stands for all.
Outcomes = tuple[Array | np.bool_, Array | np.bool_]
_UNKNOWN: Outcomes = (np.True_, np.True_)


class Condition(Term):
    binding = TEST

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        """Whether each group of rows may hold a true row, and whether it may hold a false one."""
        return _UNKNOWN


def truth(array: pa.Array) -> Array:
    """Whether each entry is true; a null is not."""
    if not len(array):
        return np.zeros(0, bool)
    known = pc.and_kleene(array, array.is_valid()) if array.null_count else array
    bits = np.frombuffer(known.buffers()[1], np.uint8)
    unpacked = np.unpackbits(bits, count=known.offset + len(known), bitorder="little")
    return unpacked[known.offset :].view(bool)


@dataclass(frozen=True)
class _OnValue(Condition):
    """A test of one operand. It can be judged on ranges only if the operand is a column."""

    operand: Term

    def apply(self, arrays: list[pa.Array], rows: Rows) -> pa.Array:
        return self._test(arrays[0])

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        known = self._range(ranges)
        if known is None:
            return _UNKNOWN
        true, false = self._judge(known)
        return true & known.may_have_value, false & known.may_have_value

    def _range(self, ranges: Mapping[str, Ranges]) -> Ranges | None:
        known = ranges.get(self.operand.name) if isinstance(self.operand, Column) else None
        return known and known._replace(low=restored(known.low), high=restored(known.high))

    def _test(self, array: pa.Array) -> pa.Array:
        raise NotImplementedError

    def _judge(self, known: Ranges) -> Outcomes:
        raise NotImplementedError


@dataclass(frozen=True)
class IsTrue(_OnValue):
    """A value that stands where a condition should."""

    def __str__(self) -> str:
        return str(self.operand)

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        if isinstance(self.operand, Value):
            return np.bool_(self.operand.literal), np.bool_(not self.operand.literal)
        return super().outcomes(ranges)

    def _test(self, array: pa.Array) -> pa.Array:
        def as_it_is(values: pa.Array) -> pa.Array:
            if not pa.types.is_boolean(values.type):
                raise Mismatch(f"Only a boolean can stand alone: compare it, as in {self} == …")
            return values

        return comparisons.on_values(array, as_it_is)

    def _judge(self, known: Ranges) -> Outcomes:
        return _may_be(known, "==", True), _may_be(known, "==", False)


@dataclass(frozen=True)
class Comparison(_OnValue):
    op: str
    literal: Literal

    def __str__(self) -> str:
        return f"{self.operand.within(SUM)} {self.op} {spell(self.literal)}"

    def _test(self, array: pa.Array) -> pa.Array:
        if either := self._in_any_form():
            found = either._test(array)
            return found if self.op == "==" else pc.invert(found)
        return comparisons.compare(array, self.op, self.literal)

    def _in_any_form(self) -> "Membership | None":
        is_needed = self.op in ("==", "!=") and len(_unicode_forms([self.literal])) > 1
        return Membership(self.operand, (self.literal,)) if is_needed else None

    def _judge(self, known: Ranges) -> Outcomes:
        if either := self._in_any_form():
            equal, other = either._judge(known)
            return (equal, other) if self.op == "==" else (other, equal)
        opposite = _OPPOSITE[self.op]
        return _may_be(known, self.op, self.literal), _may_be(known, opposite, self.literal)


@dataclass(frozen=True)
class Membership(_OnValue):
    literals: tuple[Literal, ...]

    def __str__(self) -> str:
        return f"{self.operand.within(SUM)} in [{', '.join(map(spell, self.literals))}]"

    def _test(self, array: pa.Array) -> pa.Array:
        return comparisons.is_among(array, _unicode_forms(self.literals))

    def _judge(self, known: Ranges) -> Outcomes:
        single = truth(comparisons.compare_columns(known.low, "==", known.high))
        listed = truth(self._test(known.low))
        true = ~single | listed
        if len(self.literals) <= _MOST_VALUES_JUDGED:
            forms = _unicode_forms(self.literals)
            true &= np.any([_may_be(known, "==", each) for each in forms], axis=0)
        return true, ~(single & listed)


def _unicode_forms(literals: Sequence[Literal]) -> list[Literal]:
    """The literals, and the other encodings of those with accents: é has two."""
    texts = [each for each in literals if isinstance(each, str) and not each.isascii()]
    forms = {normalize(form, text) for text in texts for form in ("NFC", "NFD")}
    return [*literals, *sorted(forms.difference(texts))]


@dataclass(frozen=True)
class IsNull(_OnValue):
    def __str__(self) -> str:
        return f"{self.operand.within(SUM)} is None"

    def _test(self, array: pa.Array) -> pa.Array:
        return comparisons.on_values(array, lambda each: comparisons.constant(each, True)).is_null()

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        known = self._range(ranges)
        return _UNKNOWN if known is None else (known.may_be_null, known.may_have_value)


@dataclass(frozen=True)
class RowComparison(Condition):
    """A comparison of two terms, neither of which is a literal."""

    left: Term
    op: str
    right: Term

    def __str__(self) -> str:
        return f"{self.left.within(SUM)} {self.op} {self.right.within(SUM)}"

    def apply(self, arrays: list[pa.Array], rows: Rows) -> pa.Array:
        left, right = arrays if arrays[0].type == arrays[1].type else map(rows.operand, arrays)
        return comparisons.compare_columns(left, self.op, right)


@dataclass(frozen=True)
class Negation(Condition):
    part: Condition

    binding = NOT

    def __str__(self) -> str:
        return f"not {self.part.within(NOT)}"

    def apply(self, arrays: list[pa.Array], rows: Rows) -> pa.Array:
        return pc.invert(arrays[0])

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        true, false = self.part.outcomes(ranges)
        return false, true


@dataclass(frozen=True)
class Junction(Condition):
    word: str  # "and" or "or"
    conditions: tuple[Condition, ...]

    binding = OR  # the loosest, so that it gets brackets inside anything but "or"

    @staticmethod
    def of(word: str, parts: list[Condition]) -> Condition:
        """Join the parts, dropping brackets that change nothing."""
        flat: list[Condition] = []
        for part in parts:
            flat += part.conditions if isinstance(part, Junction) and part.word == word else [part]
        return Junction(word, tuple(flat)) if len(flat) > 1 else flat[0]

    def __str__(self) -> str:
        binding = AND if self.word == "and" else OR
        return f" {self.word} ".join(part.within(binding) for part in self.conditions)

    def evaluate(self, rows: Rows) -> pa.Array:
        join = pc.and_kleene if self.word == "and" else pc.or_kleene
        return reduce(join, (part.evaluate(rows) for part in self.conditions))

    def outcomes(self, ranges: Mapping[str, Ranges]) -> Outcomes:
        true, false = self.conditions[0].outcomes(ranges)
        for part in self.conditions[1:]:
            also_true, also_false = part.outcomes(ranges)
            if self.word == "and":
                true, false = true & also_true, false | also_false
            else:
                true, false = true | also_true, false & also_false
        return true, false


def as_condition(term: Term) -> Condition:
    return term if isinstance(term, Condition) else IsTrue(term)


def _may_be(known: Ranges, op: str, literal: Literal) -> Array:
    """Whether `value op literal` may hold for some value in each range."""
    if op == "==":
        return _may_be(known, "<=", literal) & _may_be(known, ">=", literal)
    if op == "!=":
        return _may_be(known, "<", literal) | _may_be(known, ">", literal)
    bound = known.low if op in ("<", "<=") else known.high
    return ~truth(comparisons.compare(bound, _OPPOSITE[op], literal))
