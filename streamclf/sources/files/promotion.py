"""The one type for a column that two writers stored differently, if the meaning is plain."""

import pyarrow as pa
from pyarrow import types

from streamclf.sources.schema import is_bytes, is_list, is_text, value_type

_UNITS = ("s", "ms", "us", "ns")
_UTC = {"UTC", "utc", "Etc/UTC", "+00:00", "Z"}


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    if types.is_dictionary(first) or types.is_dictionary(second):
        values = common_type(value_type(first), value_type(second))
        both = types.is_dictionary(first) and types.is_dictionary(second)
        return pa.dictionary(pa.int32(), values) if both and values is not None else values
    for is_kind, promote in _RULES:
        if is_kind(first) and is_kind(second):
            return promote(first, second)
    return None


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _numbers(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    pair = (first, second)
    if all(map(types.is_floating, pair)):
        return max(pair, key=lambda kind: kind.bit_width)
    if any(map(types.is_floating, pair)):
        return pa.float64()
    if all(map(types.is_unsigned_integer, pair)):
        return max(pair, key=lambda kind: kind.bit_width)
    if all(map(types.is_integer, pair)) and pa.uint64() not in pair:
        bits = max(kind.bit_width * (1 + types.is_unsigned_integer(kind)) for kind in pair)
        return pa.type_for_alias(f"int{bits}")
    scale = max(getattr(kind, "scale", 0) for kind in pair)
    whole = max(kind.precision - kind.scale if types.is_decimal(kind) else 20 for kind in pair)
    if whole + scale > 76:
        return None
    return (pa.decimal128 if whole + scale <= 38 else pa.decimal256)(whole + scale, scale)


def _finer(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    return max(first, second, key=lambda kind: _UNITS.index(kind.unit))


def _timestamps(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    # Hours and weekdays are taken in the column's zone, so two zones are two meanings.
    same_zone = first.tz == second.tz or {first.tz, second.tz} <= _UTC
    return pa.timestamp(_finer(first, second).unit, first.tz) if same_zone else None


def _lists(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    values = common_type(first.value_type, second.value_type)
    if values is None:
        return None
    sizes = {getattr(kind, "list_size", None) for kind in (first, second)}
    return (
        pa.list_(values, *sizes) if len(sizes) == 1 and None not in sizes else pa.large_list(values)
    )


def _structs(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    if sorted(first.names) != sorted(second.names) or len(set(first.names)) < len(first):
        return None
    fields = [(each.name, common_type(each.type, second.field(each.name).type)) for each in first]
    return None if any(kind is None for _, kind in fields) else pa.struct(fields)


def _maps(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    key = common_type(first.key_type, second.key_type)
    item = common_type(first.item_type, second.item_type)
    return None if key is None or item is None else pa.map_(key, item)


_RULES = (
    (_is_number, _numbers),
    (is_text, lambda first, second: pa.large_string()),
    (is_bytes, lambda first, second: pa.large_binary()),
    (types.is_date, lambda first, second: pa.date32()),
    (types.is_timestamp, _timestamps),
    (types.is_time, _finer),
    (types.is_duration, _finer),
    (types.is_map, _maps),
    (is_list, _lists),
    (types.is_struct, _structs),
)
