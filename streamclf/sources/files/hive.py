"""Columns that are written in folder names, as in `month=3/origin=JFK/`."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from urllib.parse import quote, unquote_to_bytes

import numpy as np
import pyarrow as pa

from streamclf.expressions.conditions import Ranges, truth
from streamclf.features.values import (
    Spellings,
    is_date_or_timestamp,
    is_number,
    texts_of,
    value_type,
)
from streamclf.sources.contract import Column
from streamclf.sources.files.contract import Keys, KeyType
from streamclf.sources.schema import CAST_FAULTS, is_text, working_type

NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_NULL_UNLESS_TEXT = "NULL"  # as older versions of DuckDB wrote it
_DAY = r"\d{4}-\d\d-\d\d"
_TIME = rf"{_DAY}[ T]\d\d:\d\d:\d\d(\.\d+)?"
_ZONED_TIME = rf"{_TIME}(Z|[-+]\d\d(:?\d\d)?)"
# A key has the first type that all its values are written as, and otherwise is text.
_SPELLINGS = (
    (r"-?\d+", pa.int64()),
    (r"-?\d{1,15}(\.\d+([eE][-+]?\d{1,2})?|[eE][-+]\d\d?)?|NaN|nan", pa.float64()),
    (r"true|false|True|False", pa.bool_()),
    (_DAY, pa.date32()),
    (_TIME, pa.timestamp("us")),
    (_TIME, pa.timestamp("ns")),
    (_ZONED_TIME, pa.timestamp("us", "UTC")),
    (_ZONED_TIME, pa.timestamp("ns", "UTC")),
)
_PADDED_CODE = re.compile(r"0\d\d+")  # two digits, as in month=09, are taken as a number
_INFINITY = re.compile(r"-?(inf|Infinity)")


def keys_of(folder: str, root: str) -> Keys:
    """The keys in a folder's path: all below `root`, and the unbroken run that leads to it.

    So one partition has the same columns when it is given alone as when its table is.
    """
    parts = folder.split("/")
    first = min(root.count("/") + 1, len(parts))
    while first and "=" in parts[first - 1]:
        first -= 1
    pairs = (part.partition("=") for part in parts[first:])
    return {
        _decoded(name): None if value == NULL_KEY else _decoded(value)
        for name, sign, value in pairs
        if sign and name
    }


def folder_of(keys: Keys) -> str:
    """The inverse of `keys_of`."""
    texts = {
        name: NULL_KEY if text is None else quote(text, safe="") for name, text in keys.items()
    }
    return "/".join(f"{quote(name, safe='')}={text}" for name, text in texts.items())


def is_key_type(kind: pa.DataType) -> bool:
    """Whether values of a type can be read back from their text in a folder's name."""
    return is_number(kind) or is_date_or_timestamp(kind) or is_text(kind)


def keys_in(paths: Iterable[str]) -> set[str]:
    """The names that the folders of these files give as keys."""
    return {name for path in paths for name in keys_of(path.rpartition("/")[0], "")}


def infer_type(texts: Collection[str]) -> tuple[pa.DataType, tuple[str, str] | None]:
    """Infer a key's type from its values, and return any two that spell one number differently.

    A key with two such values, as `1` and `01`, stays text.
    """
    if not texts:
        return pa.null(), None
    texts = [text for text in texts if text != _NULL_UNLESS_TEXT] or texts
    finite = [text for text in texts if not _INFINITY.fullmatch(text)]
    if 0 < len(finite) < len(texts) and infer_type(finite)[0] in (pa.int64(), pa.float64()):
        return pa.float64(), None
    for pattern, kind in _SPELLINGS:
        if all(re.fullmatch(pattern, text, re.ASCII) for text in texts) and fits(texts, kind):
            clash = _clash(texts) if kind in (pa.int64(), pa.float64()) else None
            return (pa.string() if clash else kind), clash
    return pa.string(), None


def fits(texts: Collection[str], kind: pa.DataType) -> bool:
    """Whether all the texts can be read as that type."""
    try:
        _typed(list(texts), kind)
    except CAST_FAULTS:
        return False
    return True


def as_declared(column: Column, texts: Sequence[str], declared: KeyType, fixed: bool) -> Column:
    """Apply the type that the writer declared for a key. `fixed` forces it to be text.

    A key that was written from text such as `09` becomes a category, but filters still compare it
    as a number.
    """
    kind = column.type
    was_text = declared == pa.string()
    if fixed or not texts or (was_text and (is_text(kind) or _NULL_UNLESS_TEXT in texts)):
        return replace(column, type=pa.string()) if texts else column
    if isinstance(declared, pa.DataType) and not was_text and fits(texts, declared):
        return replace(column, type=kind if kind == pa.int64() else declared)
    spellings = _spellings(texts, kind)
    is_code = any(_PADDED_CODE.fullmatch(text) for _, text in spellings)
    if was_text or is_code or (declared == "category" and is_number(kind)):
        return replace(column, spellings=spellings, is_category=True, is_text_key=was_text)
    return replace(column, spellings=spellings)


def _spellings(texts: Sequence[str], kind: pa.DataType) -> Spellings:
    """The pairs of a value's plain text and its folder's text, where the two differ."""
    texts = sorted(texts)  # so that of `1.0` and `1.00`, no order of files decides
    plain = texts_of(_typed(texts, kind)).to_pylist()
    pairs = zip(plain, texts, strict=True)
    return tuple(
        sorted({value: text for value, text in pairs if value not in (None, text)}.items())
    )


def key_column(texts: Sequence[str | None], rows: Sequence[int], kind: pa.DataType) -> pa.Array:
    """Each text repeated for its run of rows, as a dictionary array."""
    if pa.types.is_null(kind):
        return pa.nulls(sum(rows))
    runs = pa.array(np.repeat(np.arange(len(rows), dtype=np.int32), rows))
    return _typed(texts, kind).dictionary_encode().take(runs)


def key_ranges(texts: Sequence[str | None], kind: pa.DataType) -> Ranges:
    values = _typed(texts, kind)
    null = truth(values.is_null(nan_is_null=True))
    return Ranges(values, values, null, ~null)


def _decoded(text: str) -> str:
    """Unescape a folder's name. Bytes that are not UTF-8 become escapes, so keys stay distinct."""
    return unquote_to_bytes(os.fsencode(text)).decode(errors="backslashreplace")


def _typed(texts: Sequence[str | None], kind: pa.DataType) -> pa.Array:
    if pa.types.is_null(kind) and not any(texts):
        return pa.nulls(len(texts))
    if not is_text(value_type(kind)):
        texts = [None if text == _NULL_UNLESS_TEXT else text for text in texts]
    return pa.array(texts, pa.string()).cast(working_type(value_type(kind)))


def _clash(texts: Collection[str]) -> tuple[str, str] | None:
    seen: dict[Decimal, str] = {}
    for text in sorted(texts):
        other = seen.setdefault(Decimal(text), text)
        if other.removesuffix(".0") != text.removesuffix(".0"):
            return other, text
    return None
