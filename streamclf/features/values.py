"""Tests of Arrow types, and conversions of Arrow values to numbers or to text.

Levels and classes are matched by this text, so 1, 1.0, a decimal 1.00 and a hive key "1" are equal.
"""

from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array

TEXT = pa.large_string()
types = pa.types
MISSING_WORDS = ("na", "n/a", "<na>", "nan", "null", "none", "?", "-", ".", "#n/a", "#div/0!")
_DENSE_RANGE = 256  # `factorise` encodes integers that span less than this without hashing them
# Pairs of a value's text and its text in a hive folder's name, such as ("501", "00501").
Spellings = tuple[tuple[str, str], ...]


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type without its dictionary encoding."""
    return kind.value_type if types.is_dictionary(kind) else kind


def is_number(kind: pa.DataType) -> bool:
    checks = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(check(value_type(kind)) for check in checks)


def is_string(kind: pa.DataType) -> bool:
    checks = (types.is_string, types.is_large_string, types.is_string_view)
    return any(check(value_type(kind)) for check in checks)


def is_bytes(kind: pa.DataType) -> bool:
    checks = (types.is_binary, types.is_large_binary, types.is_binary_view)
    return any(check(value_type(kind)) for check in (*checks, types.is_fixed_size_binary))


def is_date_or_timestamp(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(value_type(kind)) or types.is_date(value_type(kind)))


def is_spark_vector(kind: pa.DataType) -> bool:
    """Whether the type is a Spark ML vector, judged by its fields, as metadata may be lost."""
    return (
        types.is_struct(kind)
        and sorted(kind.names) == ["indices", "size", "type", "values"]
        and is_number(kind["type"].type)
        and is_vector(kind["values"].type)
    )


def is_spark_matrix(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and {"colPtrs", "rowIndices", "isTransposed"} <= {*kind.names}


def is_vector(kind: pa.DataType) -> bool:
    """Whether the type is a list of numbers or a Spark ML vector."""
    if types.is_struct(kind):
        return is_spark_vector(kind)
    lists = (types.is_list, types.is_large_list, types.is_fixed_size_list)
    views = (types.is_list_view, types.is_large_list_view)
    return any(check(kind) for check in lists + views) and is_number(kind.value_type)


def is_discrete(kind: pa.DataType) -> bool:
    """Whether values of this type can be classes or levels, or be used to group rows."""
    return is_number(kind) or is_string(kind) or is_bytes(kind) or is_date_or_timestamp(kind)


def decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if types.is_dictionary(array.type) else array


def trimmed(texts: pa.Array) -> pa.Array:
    """The texts without the spaces around them, and null where nothing is left."""
    texts = pc.utf8_trim(texts.cast(TEXT), " ")
    return pc.if_else(pc.equal(texts, ""), None, texts)


def as_floats(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return array if array.type == kind else pc.cast(decoded(array), kind, safe=False)


def numbers_of(array: pa.Array) -> Array:
    """The values as float64, with NaN for a null."""
    return as_floats(array, pa.float64()).to_numpy(zero_copy_only=False)


def is_missing(array: pa.Array) -> Array | None:
    """A mask of the values that are null or NaN, or None if there are none."""
    if types.is_dictionary(array.type):
        inner = array.dictionary
        array = decoded(array) if inner.null_count or types.is_floating(inner.type) else array
    if types.is_floating(array.type):
        missing = np.isnan(array.to_numpy(zero_copy_only=False))
        return missing if missing.any() else None
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def factorise(array: pa.Array) -> tuple[pa.Array, Array]:
    """Dictionary-encode an array: returns values, and each row's index among them.

    One of the values may be null, and some may be unused.
    """
    if types.is_dictionary(array.type) and len(array.dictionary) > 4 * len(array) + 1024:
        array = decoded(array)
    if types.is_null(array.type):
        return pa.nulls(1, TEXT), np.zeros(len(array), np.int32)
    if types.is_boolean(array.type) and not array.null_count:
        return pa.array([False, True]), array.to_numpy(zero_copy_only=False).astype(np.intp)
    if types.is_integer(array.type) and len(array) and not array.null_count:
        numbers = array.to_numpy()
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < _DENSE_RANGE and high < 2**63:  # a small range needs no hashing
            span = pa.array(np.arange(high - low + 1) + low).cast(array.type)
            return span, numbers.astype(np.intp) - low
    if not types.is_dictionary(array.type):
        array = array.cast(pa.float32()) if types.is_float16(array.type) else array
        array = pc.dictionary_encode(array)
    values, indices = array.dictionary, array.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(len(values))
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    return values, indices.to_numpy()


def texts_of(values: pa.Array) -> pa.Array:
    """The text of each value; null for a null or NaN."""
    kind = values.type
    if types.is_floating(kind):
        return _float_texts(values)
    if is_bytes(kind):
        return pa.array([text_of(value) for value in values.to_pylist()], TEXT)
    if types.is_decimal(kind):
        plain = [None if value is None else f"{value:f}" for value in values.to_pylist()]
        return _without_trailing_zeros(pa.array(plain, TEXT))
    if types.is_timestamp(kind):
        instants = values.cast(pa.timestamp(kind.unit, kind.tz and "UTC")).cast(TEXT)
        return _without_trailing_zeros(instants)
    return values if kind == TEXT else values.cast(TEXT)


def as_spelled(values: pa.Array, spellings: Spellings) -> pa.Array:
    """The text of each value, as hive folders spell it: "00501" for the key 501."""
    texts = texts_of(values)
    return texts if is_string(values.type) else replace_texts(texts, spellings)


def replace_texts(texts: pa.Array, spellings: Spellings) -> pa.Array:
    """Replace each text that is the first of a pair in `spellings` by that pair's second."""
    if not spellings:
        return texts
    plain, written = (pa.array(side, TEXT) for side in zip(*spellings, strict=True))
    return pc.coalesce(written.take(pc.index_in(texts, plain)), texts)


def text_of(value: Any) -> str | None:
    """The text of one Python value."""
    if value is None or isinstance(value, str):
        return value if value is None else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return texts_of(pa.array([value]))[0].as_py()


def number_of(text: str) -> Decimal | None:
    """The exact number that a text stands for, or None."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return None if number.is_nan() else number


def _float_texts(values: pa.Array) -> pa.Array:
    numbers = values.to_numpy(zero_copy_only=False)
    whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2.0**63)
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(TEXT)
    others = pa.array(numbers, mask=np.isnan(numbers)).cast(TEXT)
    return pc.if_else(pa.array(whole), integers, others)


def _without_trailing_zeros(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"(?:(\.\d*[1-9])0+|\.0+)(Z?)$", r"\1\2")
