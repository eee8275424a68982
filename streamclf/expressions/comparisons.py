"""Exact comparison of Arrow arrays with literals and with each other. NaN counts as null."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.expressions.clock import TICKS_A_SECOND, read_time

Literal = bool | Decimal | str

_KERNELS = {
    "==": ("equal", operator.eq),
    "!=": ("not_equal", operator.ne),
    "<": ("less", operator.lt),
    "<=": ("less_equal", operator.le),
    ">": ("greater", operator.gt),
    ">=": ("greater_equal", operator.ge),
}
_FRACTION_OF_SECOND = re.compile(r"(?<=:\d\d)[.,](\d{1,30})")
_EXACT_IN_FLOAT64 = 2**53
_NULL = pa.nulls(1, pa.bool_())[0]


class Mismatch(Exception):
    """An operation does not take these types. The message is the remedy."""


def on_values(array: pa.Array, test: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a test that passes nulls through; on a dictionary, once for each distinct value."""
    if pa.types.is_dictionary(array.type):
        return on_values(array.dictionary, test).take(array.indices)
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), pa.bool_())
    return test(plain(array))


def constant(array: pa.Array, value: bool) -> pa.Array:
    """`value` in every row that is not null."""
    valid = array.is_valid()
    return pc.or_kleene(valid, _NULL) if value else pc.and_kleene(pc.invert(valid), _NULL)


def compare(array: pa.Array, op: str, literal: Literal) -> pa.Array:
    """Whether `value op literal` holds in each row; null where the value is null."""
    return on_values(array, lambda values: _compare(values, op, literal))


def is_among(array: pa.Array, literals: Sequence[Literal]) -> pa.Array:
    return on_values(array, lambda values: _is_among(values, literals))


def compare_columns(left: pa.Array, op: str, right: pa.Array) -> pa.Array:
    left, right = plain(left), plain(right)
    if pa.types.is_null(left.type) or pa.types.is_null(right.type):
        return pa.nulls(len(left), pa.bool_())
    if is_number(left.type) and is_number(right.type) and left.type != right.type:
        return _compare_numbers(left, op, right)
    if is_zoned(left.type) != is_zoned(right.type):
        raise Mismatch("A time with a zone compares only with another such time.")
    if is_zoned(left.type):
        right = right.view(pa.timestamp(right.type.unit, left.type.tz))
    try:
        return _kernel(op, left, right)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise Mismatch("Compare columns that hold the same kind of value.") from error


def moment_of(text: str, kind: pa.DataType) -> pa.Scalar:
    """Parse ISO text as a scalar of the given date or timestamp type."""
    steps, bits = _in_steps(text, kind), pa.int32() if kind.bit_width == 32 else pa.int64()
    low, high = _extent(bits)
    if steps.denominator > 1 or not low <= steps <= high:
        raise Mismatch(f"Its type cannot hold {text!r}. Put the column in timestamp(…).")
    return pa.array([int(steps)], bits).view(kind)[0]


def _kernel(op: str, left: Any, right: Any) -> pa.Array:
    return pc.call_function(_KERNELS[op][0], [left, right])


def plain(array: pa.Array) -> pa.Array:
    """The same values in a type that the kernels take."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.cast(pa.bool_()) if kind == pa.bool8() else array.storage)
    if pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind):
        return array.cast(pa.large_binary())
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return array.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_floating(kind):
        nan = pc.is_nan(array)
        if nan.true_count:
            return pc.if_else(nan, pa.nulls(1, kind)[0], array)
    return array


def _compare(array: pa.Array, op: str, literal: Literal) -> pa.Array:
    if pa.types.is_floating(array.type):
        return _kernel(op, array.cast(pa.float64()), pa.scalar(_nearest(literal, array.type)))
    if is_text(array.type):
        return _kernel(op, array, pa.scalar(_text(literal), array.type))
    steps, exact = _as_steps(array), _in_steps(literal, array.type)
    low, high = _extent(steps.type)
    if not low <= exact <= high or (exact.denominator > 1 and op in ("==", "!=")):
        return constant(array, _KERNELS[op][1](low, exact))
    whole = math.ceil(exact) if op in ("<", ">=") else math.floor(exact)
    return _kernel(op, steps, pa.scalar(whole, steps.type))


def _is_among(array: pa.Array, literals: Sequence[Literal]) -> pa.Array:
    wanted: list[Any]
    if pa.types.is_floating(array.type):
        wanted = [_nearest(literal, array.type) for literal in literals]
        wanted += [0.0, -0.0] if 0 in wanted else []  # a hash tells the two zeros apart
        values = array.cast(pa.float64())
    elif is_text(array.type):
        values, wanted = array, [_text(literal) for literal in literals]
    else:
        values = _as_steps(array)
        low, high = _extent(values.type)
        exact = (_in_steps(literal, array.type) for literal in literals)
        wanted = [int(each) for each in exact if each.denominator == 1 and low <= each <= high]
    found = pc.is_in(values, pa.array(wanted, values.type))
    return pc.if_else(array.is_valid(), found, _NULL) if array.null_count else found


def _compare_numbers(left: pa.Array, op: str, right: pa.Array) -> pa.Array:
    """Compare in float64, then settle exactly the ties that its rounding may have made."""
    first, second = as_float64(left), as_float64(right)
    result = _kernel(op, first, second)
    floating = [pa.types.is_floating(side.type) for side in (left, right)]
    decimal = any(pa.types.is_decimal(side.type) for side in (left, right))
    if all(floating) or (decimal and any(floating)):
        return result
    doubtful = pc.equal(first, second)
    if not decimal:
        doubtful = pc.and_(doubtful, compare(pc.abs(first), ">=", Decimal(_EXACT_IN_FLOAT64)))
    if not doubtful.true_count:
        return result
    pairs = zip(left.filter(doubtful).to_pylist(), right.filter(doubtful).to_pylist(), strict=True)
    settled = pa.array([_KERNELS[op][1](*pair) for pair in pairs], pa.bool_())
    return pc.replace_with_mask(result, doubtful, settled)


def as_float64(array: pa.Array) -> pa.Array:
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string())  # Arrow's direct cast does not give the nearest float
    return array.cast(pa.float64(), safe=False)


def _nearest(literal: Literal, kind: pa.DataType) -> float:
    """The literal as the column would have stored it, so that float32 0.1 equals 0.1."""
    value = float(_number(literal))
    if value.is_integer() and abs(value) <= _EXACT_IN_FLOAT64:
        return value
    with np.errstate(over="ignore", under="ignore"):
        rounded = float(np.dtype(f"f{kind.byte_width}").type(value))
    return rounded if rounded and math.isfinite(rounded) else value


def _as_steps(array: pa.Array) -> pa.Array:
    """The values as whole numbers of their type's smallest step."""
    kind = array.type
    if pa.types.is_integer(kind):
        return array
    if pa.types.is_boolean(kind):
        return array.cast(pa.int8())
    if pa.types.is_decimal(kind):
        return array.view(
            (pa.decimal128 if kind.bit_width == 128 else pa.decimal256)(kind.precision)
        )
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    raise Mismatch("Such a column can only be tested with `is None` and `is not None`.")


def _extent(kind: pa.DataType) -> tuple[int, int]:
    if pa.types.is_decimal(kind):
        return 1 - 10**kind.precision, 10**kind.precision - 1
    if pa.types.is_unsigned_integer(kind):
        return 0, 2**kind.bit_width - 1
    return -(2 ** (kind.bit_width - 1)), 2 ** (kind.bit_width - 1) - 1


def _in_steps(literal: Literal, kind: pa.DataType) -> Fraction:
    """The literal as an exact multiple of the type's smallest step."""
    if pa.types.is_date(kind):
        return _seconds(literal, kind) * (Fraction(1, 86_400) if kind.bit_width == 32 else 1000)
    if pa.types.is_temporal(kind):
        return _seconds(literal, kind) * TICKS_A_SECOND[kind.unit]
    if pa.types.is_boolean(kind) and isinstance(literal, str):
        raise Mismatch("Compare it with True or False, without quotes.")
    return Fraction(_number(literal)) * Fraction(10) ** getattr(kind, "scale", 0)


def _seconds(literal: Literal, kind: pa.DataType) -> Fraction:
    """An ISO text as seconds from 1970, or from midnight. Without a zone, it is in the column's."""
    of_day = pa.types.is_time(kind)
    example = "'17:30:00'" if of_day else "'2024-03-01' or '2024-03-01T17:30:00'"
    remedy = Mismatch(f"Compare it with ISO text in quotes, such as {example}.")
    if not isinstance(literal, str):
        raise remedy
    digits = _FRACTION_OF_SECOND.search(literal)  # `datetime` would drop nanoseconds
    text = _FRACTION_OF_SECOND.sub("", literal, count=1)
    try:
        moment = (
            datetime.combine(datetime(1970, 1, 1), time.fromisoformat(text))
            if of_day
            else read_time(text)
        )
    except ValueError as error:
        raise remedy from error
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=_zone(kind.tz) if is_zoned(kind) else UTC)
    elif not is_zoned(kind):
        raise Mismatch("The column has no time zone, so write the time without one.")
    whole = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(seconds=1)
    return whole + Fraction(f"0.{digits[1]}" if digits else 0)


def _zone(name: str) -> tzinfo | None:
    if name[0] in "+-":
        return time.fromisoformat(f"00:00{name}").tzinfo
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError) as error:
        raise Mismatch("Its zone is not known here, so end the time with an offset.") from error


def _number(literal: Literal) -> Decimal:
    if isinstance(literal, str):
        raise Mismatch("Compare it with a number, without quotes.")
    return Decimal(literal)


def _text(literal: Literal) -> str:
    if not isinstance(literal, str):
        raise Mismatch(f"Compare it with text in quotes, such as '{literal}'.")
    return literal


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def is_zoned(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) and bool(kind.tz)
