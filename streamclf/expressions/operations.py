"""Arithmetic and functions on Arrow arrays of plain types.

Integers stay exact, in int64, and other numbers are float64. A result's type follows from its
operands' types alone, and a result that it cannot hold is null.
"""

import hashlib
import unicodedata
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.expressions.clock import TICKS_A_SECOND, read_time, wall_clock
from streamclf.expressions.comparisons import Mismatch, as_float64, is_number, is_text, is_zoned

_UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.mod}
_TOO_LARGE = "the result is too large"
_BY_ZERO = "it divides by 0, or " + _TOO_LARGE
_INSTANT = pa.timestamp("us", "UTC")
_LAST_SECOND = 253_402_300_800  # of the year 9999
types = pa.types
Reader = Callable[[str], datetime]  # raises ValueError for text that becomes null


class Computed(NamedTuple):
    values: pa.Array
    failed: int = 0  # rows that are null though no operand is
    cause: str = ""


class UnreadableTime(Exception):
    """The message is a text that is no time."""


def is_date_or_timestamp(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) or types.is_date(kind))


def combine(left: pa.Array, sign: str, right: pa.Array) -> Computed:
    """`left sign right` in each row, with a null wherever it cannot be computed."""
    operands, cause = (left, right), _BY_ZERO if sign in "/%" else _TOO_LARGE
    if any(types.is_null(side.type) for side in operands):
        return Computed(pa.nulls(len(left)))
    if sign == "-" and is_date_or_timestamp(left.type) and is_date_or_timestamp(right.type):
        return _result(_seconds_between(left, right), operands)
    first, second = _floats(left), _floats(right)
    with np.errstate(all="ignore"):
        rough = _UFUNCS[sign](first, second)
    by_zero = (second == 0) & (sign in "/%")
    if sign == "/" or not (_is_whole(left.type) and _is_whole(right.type)):
        overflowed = np.isinf(rough) & np.isfinite(first) & np.isfinite(second)
        return _result(rough, operands, np.isnan(rough) | overflowed | by_zero, cause)
    a, b = _wrapped(left), _wrapped(right)
    if sign != "%":
        exact = _UFUNCS[sign](a, b)
        return _result(exact, operands, _has_wrapped(exact, rough), cause)
    # The remainder is taken of absolute values, which fit uint64, and gets the divisor's sign.
    size, divisor = (np.where(f < 0, -n, n).view(np.uint64) for f, n in ((first, a), (second, b)))
    rest = size % np.maximum(divisor, 1)
    rest = np.where(((first < 0) != (second < 0)) & (rest > 0), divisor - rest, rest).view(np.int64)
    too_large = (rest < 0) | (np.maximum(np.abs(first), np.abs(second)) > 2.0**64)
    return _result(np.where(second < 0, -rest, rest), operands, by_zero | too_large, cause)


def _result(
    values: Array, operands: Sequence[pa.Array], failed: Array | None = None, cause: str = ""
) -> Computed:
    missing = np.zeros(len(values), bool)
    for operand in operands:
        if operand.null_count:
            missing |= operand.is_null().to_numpy(zero_copy_only=False)
    failed = missing if failed is None else failed | missing
    count = int(np.count_nonzero(failed) - np.count_nonzero(missing))
    return Computed(pa.array(values, mask=failed if failed.any() else None), count, cause)


def _is_whole(kind: pa.DataType) -> bool:
    exact = types.is_integer(kind) or types.is_boolean(kind)
    return bool(exact or (types.is_decimal(kind) and kind.scale == 0))


def _floats(array: pa.Array) -> Floats:
    """NaN where null. A duration is its seconds."""
    if types.is_duration(array.type):
        return _floats(array.view(pa.int64())) / TICKS_A_SECOND[array.type.unit]
    if not (is_number(array.type) or types.is_null(array.type)):
        raise Mismatch(
            "Arithmetic takes numbers, and one time less another. For text there are length, "
            "lower, date and timestamp."
        )
    return as_float64(array).to_numpy(zero_copy_only=False)


def _wrapped(array: pa.Array) -> Array:
    """Whole numbers modulo 2^64, as int64."""
    return array.cast(pa.int64(), safe=False).fill_null(0).to_numpy()


def _has_wrapped(exact: Array, rough: Floats) -> Array:
    return np.abs(rough - exact) > 2.0**62


def _seconds_between(left: pa.Array, right: pa.Array) -> Floats:
    if types.is_date(left.type) or types.is_date(right.type):
        left, right = wall_clock(left), wall_clock(right)
    elif is_zoned(left.type) != is_zoned(right.type):
        raise Mismatch("Only one has a time zone. timestamp(…) takes the other to be in UTC.")
    (whole, part), (other_whole, other_part) = _seconds(left), _seconds(right)
    return (whole - other_whole) + (part - other_part)


def _seconds(moments: pa.Array) -> tuple[Array, Floats]:
    """Whole seconds and the rest apart, since float64 cannot hold nanoseconds from 1970."""
    ticks = TICKS_A_SECOND[moments.type.unit]
    whole, rest = np.divmod(_wrapped(moments.view(pa.int64())), ticks)
    return whole, rest / ticks


def _of_floats(function: np.ufunc, cause: str, array: pa.Array) -> Computed:
    given = _floats(array)
    with np.errstate(all="ignore"):
        values = function(given)
    return _result(values, [array], ~np.isfinite(values) & (values != given), cause)


def _abs(array: pa.Array) -> Computed:
    return combine(array, "*", pa.array(np.where(_floats(array) < 0, -1, 1)))


def _floor(array: pa.Array) -> Computed:
    return Computed(array) if _is_whole(array.type) else _of_floats(np.floor, "", array)


def _pick(function: Callable[..., pa.Array], passes_nulls: bool, *arrays: pa.Array) -> Computed:
    """One of the arrays' values in each row, in a type that they all go into."""
    typed = [array for array in arrays if not types.is_null(array.type)]
    if not typed or (passes_nulls and len(typed) < len(arrays)):
        return Computed(pa.nulls(len(arrays[0])))
    kinds, failed = [array.type for array in typed], 0
    if all(map(_is_whole, kinds)) and len(set(kinds)) > 1:
        whole = [combine(array, "*", pa.repeat(1, len(array))) for array in typed]
        typed, failed = [each.values for each in whole], max(each.failed for each in whole)
    elif all(map(is_text, kinds)):
        is_utf8 = all(kind in (pa.string(), pa.large_string()) for kind in kinds)
        typed = [array.cast(pa.large_string() if is_utf8 else pa.large_binary()) for array in typed]
    elif all(map(is_date_or_timestamp, kinds)) and len(set(map(is_zoned, kinds))) == 1:
        zone = getattr(kinds[0], "tz", None)
        kind = pa.date32() if all(map(types.is_date, kinds)) else pa.timestamp("us", zone)
        typed = [array.cast(kind, safe=False) for array in typed]
    elif not all(is_number(kind) or types.is_duration(kind) for kind in kinds):
        raise Mismatch("Give it only numbers, only text, or only times, all zoned or none.")
    elif not all(map(_is_whole, kinds)):
        typed = [_result(_floats(array), [array]).values for array in typed]
    return Computed(reduce(function, typed), failed, _TOO_LARGE)


def _extreme(compare: Callable[..., pa.Array], first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.if_else(compare(first, second), first, second)


def _length(array: pa.Array) -> Computed:
    if types.is_null(array.type):
        return Computed(pa.nulls(len(array), pa.int64()))
    for function in (pc.utf8_length, pc.binary_length, pc.list_value_length):
        try:
            return Computed(function(array).cast(pa.int64()))
        except pa.ArrowNotImplementedError:
            continue
    raise Mismatch("length takes text or a list.")


def _nulls(array: pa.Array) -> Computed:
    """How many of each list's entries are null or NaN."""
    if types.is_null(array.type):
        return _length(array)
    if not hasattr(array.type, "value_field"):
        raise Mismatch("nulls takes a vector or a list. For one value, write `x is None`.")
    sizes = pc.list_value_length(array).fill_null(0).to_numpy()
    missing = pc.list_flatten(array).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    rows = sizes.cumsum().searchsorted(np.flatnonzero(missing), "right")
    return _result(np.bincount(rows, minlength=len(array)), [array])


def _lower(array: pa.Array) -> Computed:
    if array.type not in (pa.string(), pa.large_string(), pa.null()):
        raise Mismatch("lower takes text.")
    return Computed(pc.utf8_lower(array.cast(pa.large_string())))


def _lower_with_final_sigma(array: pa.Array) -> Computed:
    """Arrow gives a capital sigma the same small letter at the end of a word as within it."""
    if array.type in (pa.string(), pa.large_string()) and pc.string_is_ascii(array).false_count:
        array = pc.replace_substring_regex(array, r"(\pL\pM*)Σ([^\pL\pM]|$)", r"\1ς\2")
    return _lower(array)


def text_digest(text: str) -> str:
    return hashlib.sha256(unicodedata.normalize("NFC", text).encode()).hexdigest()[:24]


def _digest(array: pa.Array) -> Computed:
    if not (array.type in (pa.string(), pa.large_string(), pa.null()) or _is_whole(array.type)):
        raise Mismatch("digest takes text or integers.")
    encoded = array.cast(pa.large_string()).dictionary_encode()
    digests = pa.array(map(text_digest, encoded.dictionary.to_pylist()), pa.large_string())
    return Computed(digests.take(encoded.indices))


def _timestamp(read: Reader, array: pa.Array) -> Computed:
    """The values as zoned timestamps. Those without a zone are taken to be in UTC."""
    if is_zoned(array.type):
        return Computed(array)
    if is_date_or_timestamp(array.type):
        return Computed(wall_clock(array).cast(_INSTANT, safe=False))
    if not is_number(array.type):
        return _parsed(read, array, _INSTANT, lambda moment: moment)
    seconds = _floats(array)
    failed = ~(np.abs(seconds) < _LAST_SECOND)
    ticks = np.round(np.where(failed, 0, seconds) * 1e6).astype(np.int64)
    result = _result(ticks, [array], failed, "as seconds from 1970, it is past the year 9999")
    return result._replace(values=result.values.view(_INSTANT))


def _date(read: Reader, array: pa.Array) -> Computed:
    """The date of each time, in the time's own zone."""
    if is_date_or_timestamp(array.type):
        return Computed(wall_clock(array).cast(pa.date32(), safe=False))
    if is_number(array.type):
        raise Mismatch("For seconds from 1970, write date(timestamp(…)).")
    return _parsed(read, array, pa.date32(), datetime.date)


def _parsed(
    read: Reader, texts: pa.Array, kind: pa.DataType, part: Callable[[datetime], object]
) -> Computed:
    """Parse each distinct text in Python, since Arrow fails a whole batch for one bad text."""
    if texts.type not in (pa.string(), pa.large_string(), pa.null()):
        raise Mismatch("It takes a time, a date or ISO text.")

    def parse(text: str) -> object:
        try:
            return part(read(text.strip()))
        except ValueError:
            return None

    encoded = texts.cast(pa.large_string()).dictionary_encode()
    values = pa.array(map(parse, encoded.dictionary.to_pylist()), kind).take(encoded.indices)
    cause = "the text is no ISO time, such as 2024-03-01 or 2024-03-01T17:30:00"
    return Computed(values, values.null_count - texts.null_count, cause)


def _read_or_refuse(text: str) -> datetime:
    """Parse a time, or raise `UnreadableTime`. Empty text becomes null, as in a CSV file."""
    try:
        return read_time(text)
    except ValueError as error:
        raise (UnreadableTime(text) if text else error) from None


FUNCTIONS: dict[str, Callable[..., Computed]] = {
    "abs": _abs,
    "log": partial(_of_floats, np.log, "its argument is not above 0"),
    "log1p": partial(_of_floats, np.log1p, "its argument is not above -1"),
    "sqrt": partial(_of_floats, np.sqrt, "its argument is below 0"),
    "floor": _floor,
    "min": partial(_pick, partial(_extreme, pc.less), True),
    "max": partial(_pick, partial(_extreme, pc.greater), True),
    "coalesce": partial(_pick, pc.coalesce, False),
    "length": _length,
    "nulls": _nulls,
    "lower": _lower_with_final_sigma,
    "digest": _digest,
    "date": partial(_date, _read_or_refuse),
    "timestamp": partial(_timestamp, _read_or_refuse),
    "try_date": partial(_date, read_time),
    "try_timestamp": partial(_timestamp, read_time),
}
# Models of format 2 go on deriving their columns with these.
FORMAT_2_FUNCTIONS: dict[str, Callable[..., Computed]] = {
    **FUNCTIONS,
    "lower": _lower,
    "date": partial(_date, datetime.fromisoformat),
    "timestamp": partial(_timestamp, datetime.fromisoformat),
}
OF_SEVERAL = ("min", "max", "coalesce")  # the others take one argument
