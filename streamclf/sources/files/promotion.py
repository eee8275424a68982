"""The one type for a column that two writers stored differently, if the meaning is plain.

Arrow promotes the plain types. It would also join text with bytes and structs of different
fields, and would not join views or dictionaries with text, so those are settled here.
"""

import pyarrow as pa
from pyarrow import types

from streamclf.sources.schema import CAST_FAULTS, is_bytes, is_list, is_text, value_type

_UTC = {"UTC", "utc", "Etc/UTC", "+00:00", "Z"}


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    pair = first, second
    if first == second or pa.null() in pair:
        return second if types.is_null(first) else first
    if any(map(types.is_dictionary, pair)):
        values = common_type(*map(value_type, pair))
        both = all(map(types.is_dictionary, pair))
        return pa.dictionary(pa.int32(), values) if both and values is not None else values
    for is_kind, widest in ((is_text, pa.large_string()), (is_bytes, pa.large_binary())):
        if any(map(is_kind, pair)):
            return widest if all(map(is_kind, pair)) else None
    if any(map(types.is_nested, pair)):
        return _common_nested(first, second)
    schemas = [pa.schema({"": _exact(*each)}) for each in (pair, pair[::-1])]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except CAST_FAULTS:
        return None


def _exact(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Left alone, Arrow would put a decimal in a float32, and uint64 in int64."""
    is_whole = types.is_integer(kind)
    if types.is_floating(other) and (is_whole or types.is_decimal(kind)):
        return pa.float64()
    if is_whole and types.is_decimal(other):
        return pa.decimal128(20)
    if pa.uint64() in (kind, other) and any(map(types.is_signed_integer, (kind, other))):
        return pa.decimal128(20)
    if types.is_date(kind):
        return pa.date32()
    return pa.timestamp(kind.unit, "UTC") if getattr(kind, "tz", None) in _UTC else kind


def _common_nested(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    pair = first, second
    if all(map(is_list, pair)):
        if (values := common_type(first.value_type, second.value_type)) is None:
            return None
        size, other = (getattr(kind, "list_size", None) for kind in pair)
        return pa.list_(values, size) if size and size == other else pa.large_list(values)
    if all(map(types.is_map, pair)):
        entry = common_type(first.field(0).type, second.field(0).type)
        return None if entry is None else pa.map_(entry[0].type, entry[1].type)
    if all(map(types.is_struct, pair)) and sorted({*first.names}) == sorted(second.names):
        fields = {each.name: common_type(each.type, second[each.name].type) for each in first}
        return None if None in fields.values() or len(fields) < len(first) else pa.struct(fields)
    return None
