"""The expressions of derived columns, as operators. Nulls behave as in `streamclf.expressions`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from streamclf.errors import UsageError
from streamclf.export.columns import DAY, SECOND, Value
from streamclf.export.graph import DOUBLE, INT64, Tensor
from streamclf.expressions import conditions, terms
from streamclf.expressions.comparisons import Literal, moment_of
from streamclf.expressions.widths import widened
from streamclf.features.steps.derived import Derived

_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}
_TESTS = {"==": "Equal", "<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual"}
_FUNCTIONS = {"abs": "Abs", "log": "Log", "sqrt": "Sqrt", "floor": "Floor"}
_LAST_SECOND = 253_402_300_800.0  # of the year 9999


class Derivation:
    """Adds one derived column to a graph, given the columns before it."""

    def __init__(self, step: Derived, columns: Mapping[str, Value]) -> None:
        self._step, self._columns = step, dict[str, Value]()
        for name, kind, zone in zip(step.columns, step.kinds, step.zones, strict=True):
            value = replace(columns[name], zone=zone, is_date=kind == "date")
            if kind == "number":
                value = replace(value, data=_decimal(value.data, name in step.float32_columns))
            self._columns[name] = value
        self._any = value

    def value(self, term: terms.Term, beside: Value | None = None) -> Value:
        match term:
            case terms.Column(name):
                return self._columns[name]
            case terms.Value(literal):
                return self._literal(literal, beside)
            case terms.Negative(operand):
                value = self.value(operand)
                return replace(value, data=-value.data)
            case terms.Sum(operands, signs) | terms.Product(operands, signs):
                value, *rest = self._operands(operands)
                for sign, other in zip(signs, rest, strict=True):
                    value = _combined(value, sign, other)
                return value
            case terms.Call():
                return self._call(term, self._operands(term.arguments))
            case conditions.IsTrue(operand):
                return self.value(operand)
            case conditions.IsNull(operand):
                return _truth(self.value(operand).null, self._never)
            case conditions.Negation(part):
                value = self.value(part)
                return _truth(value.data.equals(0.0), value.null)
            case conditions.Junction(word, parts):
                known = [self.value(part) for part in parts]
                # One part that is true settles an `or`, and one that is false settles an `and`.
                settled = reduce(or_, (v.numbers.equals(float(word == "or")) for v in known))
                null = ~settled & reduce(or_, (v.null for v in known))
                return _truth(settled if word == "or" else ~settled, null)
            case conditions.RowComparison(left, op, right):
                return self._compared(term, self.value(left), op, self.value(right))
            case conditions.Comparison(operand, op, literal):
                return self._tested(term, operand, op, [literal])
            case conditions.Membership(operand, literals):
                return self._tested(term, operand, "==", literals)
        raise self._refusal(term)

    @property
    def _never(self) -> Tensor:
        return self._any.null & False

    def _literal(self, literal: Literal, beside: Value | None) -> Value:
        graph = self._any.data.graph
        if not isinstance(literal, str):
            return Value("number", graph.constant(float(literal)), self._never)
        if beside is None or beside.kind != "time":
            return Value("text", graph.constant(literal), self._never)
        moment = moment_of(literal, pa.timestamp("us", beside.zone)).value
        return replace(beside, data=graph.constant(moment), null=self._never)

    def _operands(self, operands: Sequence[terms.Term]) -> list[Value]:
        """Beside a time, text in quotes is a time."""
        found = [self.value(term) for term in operands]
        time = next((value for value in found if value.kind == "time"), None)
        pairs = zip(operands, found, strict=True)
        return [self.value(t, time) if isinstance(t, terms.Value) else v for t, v in pairs]

    def _tested(
        self, term: terms.Term, operand: terms.Term, op: str, literals: Sequence[Literal]
    ) -> Value:
        value, wanted = self.value(operand), list(literals)
        if value.kind == "text":
            wanted += [normalize(form, str(text)) for text in literals for form in ("NFC", "NFD")]
        others = [self._literal(literal, value) for literal in dict.fromkeys(wanted)]
        if isinstance(operand, terms.Column) and operand.name in self._step.float32_columns:
            narrow = widened(pa.array(np.array(wanted, np.float32))).to_pylist()
            others = [self._literal(number, value) for number in narrow]
        tests = [self._compared(term, value, op, other).data > 0.0 for other in others]
        return _truth(reduce(and_ if op == "!=" else or_, tests or [self._never]), value.null)

    def _compared(self, term: terms.Term, left: Value, op: str, right: Value) -> Value:
        if left.kind == "text" and op not in ("==", "!="):
            raise self._refusal(term)
        holds = left.data.op(_TESTS.get(op, "Equal"), right.data)
        return _truth(~holds if op == "!=" else holds, left.null | right.null)

    def _call(self, term: terms.Call, arguments: list[Value]) -> Value:
        function, (first, *rest) = term.function.removeprefix("try_"), arguments
        first = replace(first, is_date=all(value.is_date for value in arguments))
        if function == "coalesce":
            for other in rest:
                data = first.null.where(other.data, first.data)
                first = replace(first, data=data, null=first.null & other.null)
            return first
        if first.kind == "text":
            raise self._refusal(term)
        if function in ("min", "max"):
            data = first.data.op(function.title(), *(other.data for other in rest))
            return replace(first, data=data, null=reduce(or_, (v.null for v in arguments)))
        if function == "date":
            return Value("time", first.clock(first.zone) // DAY * DAY, first.null, is_date=True)
        if function == "timestamp" and first.kind == "time":
            return Value("time", first.data, first.null, first.zone or "UTC")
        if function == "timestamp":
            null = ~(abs(first.numbers) < _LAST_SECOND)
            ticks = (null.where(0.0, first.data) * float(SECOND)).op("Round").cast(INT64)
            return Value("time", ticks, null, "UTC")
        if function not in (*_FUNCTIONS, "log1p"):
            raise self._refusal(term)
        data = first.data.log1p() if function == "log1p" else first.data.op(_FUNCTIONS[function])
        return _computed(data, first)

    def _refusal(self, term: terms.Term) -> UsageError:
        return UsageError(
            f"Cannot export the derived column {self._step.name!r}: ONNX has no exact operator for "
            f"{str(term)[:200]!r}. Store that column in the data, and fit without its --derive."
        )


def _truth(holds: Tensor, null: Tensor) -> Value:
    return Value("number", holds.cast(DOUBLE), null)


def _computed(data: Tensor, *operands: Value) -> Value:
    """The result, which is null where an operand is, or where it is NaN or has overflowed."""
    overflowed = reduce(and_, (~value.data.op("IsInf") for value in operands), data.op("IsInf"))
    null = reduce(or_, (value.null for value in operands), data.op("IsNaN") | overflowed)
    return Value("number", data, null)


def _combined(left: Value, sign: str, right: Value) -> Value:
    if left.kind == "time":
        by_clock = left.is_date or right.is_date
        one, other = (value.clock(value.zone if by_clock else None) for value in (left, right))
        parts = [(ticks % SECOND).cast(DOUBLE) / float(SECOND) for ticks in (one, other)]
        seconds = (one // SECOND - other // SECOND).cast(DOUBLE) + (parts[0] - parts[1])
        return Value("number", seconds, left.null | right.null)
    if sign == "%":
        rest = left.data.op("Mod", right.data, fmod=1)
        differs = rest.op("Sign") * right.data.op("Sign") < 0.0
        return _computed(differs.where(rest + right.data, rest), left, right)
    result = _computed(left.data.op(_ARITHMETIC[sign], right.data), left, right)
    return replace(result, null=result.null | right.data.equals(0.0)) if sign == "/" else result


def _decimal(numbers: Tensor, is_float32: bool) -> Tensor:
    """`widths.widened` for a column that was float32 in training, and else `widths.restored`."""
    narrow = numbers.as_float32()
    result = narrow if is_float32 else numbers
    is_cast = narrow.equals(result) & (~result.op("Floor").equals(result) | is_float32)
    place = (abs(narrow).op("Log") / np.log(10) + 1e-12).op("Floor")
    place = (abs(place) < 99.0).where(place, 0.0).cast(INT64)
    for digits in (7, 6) if is_float32 else (6,):
        powers = [float(10**power) for power in range(23)]
        scale = (-place + (digits - 1)).op("Clip", 0, 22).pick(powers)
        short = (narrow * scale).op("Round") / scale
        result = (is_cast & short.as_float32().equals(narrow)).where(short, result)
    return result
