"""Conversions from stored values to what their writer means, such as Arrow's extension types.

Arrow makes an extension type only if its library happens to be imported, and otherwise leaves its
name in the field's metadata. Both give the same `Meaning`, so no import changes a feature.
"""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass, field
from typing import Literal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.errors import DataError

_NAME, _PARAMETERS = b"ARROW:extension:name", b"ARROW:extension:metadata"
CLASS_NAMES = b"streamclf.class_names"  # in a field's metadata, as a JSON list
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_WEEKDAYS = "MON TUE WED THU FRI SAT SUN"
_CLOCKS = {"h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"}
_CLOCKS |= {"ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns"}


@dataclass(frozen=True)
class Meaning:
    """A conversion of a column's stored values. This base class leaves them as they are."""

    written: pa.DataType = field(compare=False)  # the type that `--keep` gives back

    @property
    def is_category(self) -> bool:
        return False

    def read(self, stored: pa.Array) -> pa.Array:
        return stored

    def of(self, array: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(array.type):
            return self.read(array.dictionary).take(array.indices)
        return self.read(array)


@dataclass(frozen=True)
class ClassLabel(Meaning):
    """A Hugging Face label: each number stands for a name, and -1 for a row with no label."""

    column: str = field(compare=False)
    names: tuple[str, ...]
    read_as: Literal["names", "numbers", "stored"] = "names"  # only "stored" keeps -1

    @property
    def is_category(self) -> bool:
        return self.read_as != "stored"

    def read(self, stored: pa.Array) -> pa.Array:
        if self.read_as == "stored":
            return stored
        numbers = pc.if_else(pc.less(stored, 0), None, stored)
        if self.read_as == "numbers":
            return numbers
        if (highest := pc.max(numbers).as_py() or 0) >= len(self.names):
            raise DataError(
                f"Column {self.column!r} holds {highest}, but its Hugging Face metadata names only "
                f"{len(self.names)} classes. Write it again with the right names, or with none."
            )
        return pa.array(self.names, pa.string()).take(numbers)


@dataclass(frozen=True)
class _OnlyValue(Meaning):
    def read(self, stored: pa.Array) -> pa.Array:
        return pc.list_element(stored, 0)


def only_value_of(kind: pa.DataType) -> Meaning | None:
    """The meaning that unwraps vectors of length 1, as an (n, 1) array gives; else None."""
    return _OnlyValue(kind) if pa.types.is_fixed_size_list(kind) and kind.list_size == 1 else None


@dataclass(frozen=True)
class _Boolean(Meaning):
    def read(self, stored: pa.Array) -> pa.Array:
        return stored.cast(pa.bool_())


@dataclass(frozen=True)
class _Uuid(Meaning):
    def read(self, stored: pa.Array) -> pa.Array:
        coded = stored.dictionary_encode()
        texts = [str(UUID(bytes=each)) for each in coded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(coded.indices)


@dataclass(frozen=True)
class _Interval(Meaning):
    """A pandas interval, read as the text that pandas prints so that both are one category."""

    closed: str

    def read(self, stored: pa.Array) -> pa.Array:
        start = "[" if self.closed in ("left", "both") else "("
        end = "]" if self.closed in ("right", "both") else ")"
        ends = zip(*(each.to_pylist() for each in stored.flatten()), strict=True)
        texts = [None if a is None or a != a else f"{start}{a}, {b}{end}" for a, b in ends]
        return pa.array(texts, pa.string())


@dataclass(frozen=True)
class Period(Meaning):
    """A pandas period, read as its start. Periods longer than a day are categories."""

    unit: str
    anchor: str  # the month or weekday with which it ends

    @property
    def is_category(self) -> bool:
        return self.unit in ("Y", "A", "Q", "M", "W")

    def read(self, stored: pa.Array) -> pa.Array:
        absent = stored.is_null().to_numpy(zero_copy_only=False)
        return pa.array(self._starts(stored.fill_null(0).to_numpy()), mask=absent)

    def _starts(self, ordinals: Array) -> Array:
        if clock := _CLOCKS.get(self.unit):
            moments = ordinals.astype(f"M8[{clock}]")
            return moments.astype("M8[s]") if clock in "hm" else moments
        if months := {"Y": 12, "A": 12, "Q": 3, "M": 1}.get(self.unit):
            early = 11 - _MONTHS.split().index(self.anchor or "DEC")
            return (ordinals * months - early).astype("M8[M]").astype("M8[D]")
        if self.unit == "W":
            ordinals = ordinals * 7 - 10 + (_WEEKDAYS.split().index(self.anchor or "SUN") + 1) % 7
        elif self.unit == "B":
            ordinals = (ordinals + 3) // 5 * 7 + (ordinals + 3) % 5 - 3
        return ordinals.astype("M8[D]")


@dataclass(frozen=True)
class _Tensor(Meaning):
    """A tensor, read as a vector by flattening its axes in their logical order, as NumPy does."""

    shape: tuple[int, ...]
    permutation: tuple[int, ...]

    def read(self, stored: pa.Array) -> pa.Array:
        size, flat = math.prod(self.shape), stored
        while pa.types.is_fixed_size_list(flat.type):
            width, valid = flat.type.list_size, flat.is_valid().to_numpy(zero_copy_only=False)
            flat = flat.values.slice(flat.offset * width, len(flat) * width)
            if not valid.all():
                flat = flat.take(pa.array(np.arange(len(flat)), mask=np.repeat(~valid, width)))
        if self.permutation:
            order = np.arange(size).reshape(self.shape).transpose(self.permutation).ravel()
            flat = flat.take((np.arange(len(stored))[:, None] * size + order).ravel())
        return pa.FixedSizeListArray.from_arrays(flat, size, mask=stored.is_null())


def meaning_of(item: pa.Field) -> Meaning | None:
    """The meaning that a field's type or metadata declares, if any."""
    kind = item.type.value_type if pa.types.is_dictionary(item.type) else item.type
    if not isinstance(kind, pa.BaseExtensionType):
        if (described := item.metadata) and _NAME in described:
            return _named(described[_NAME].decode(), described.get(_PARAMETERS, b""), kind)
        if described and CLASS_NAMES in described:
            names = tuple(json.loads(described[CLASS_NAMES]))
            are_numbers = names == tuple(map(str, range(len(names))))
            return ClassLabel(kind, item.name, names, "numbers" if are_numbers else "names")
        shape: list[int] = []
        inner = kind
        while pa.types.is_fixed_size_list(inner):
            shape, inner = [*shape, inner.list_size], inner.value_type
        return _Tensor(kind, tuple(shape), ()) if len(shape) > 1 and all(shape) else None
    if isinstance(kind, pa.FixedShapeTensorType):
        order = tuple(kind.permutation or ())
        if order == tuple(sorted(order)):
            return Meaning(kind)
        return _Tensor(kind, tuple(kind.shape), order)
    serialised = kind.__arrow_ext_serialize__() if isinstance(kind, pa.ExtensionType) else b""
    return _named(kind.extension_name, serialised, kind)


def stored_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.DictionaryType) and isinstance(kind.value_type, pa.BaseExtensionType):
        return pa.dictionary(kind.index_type, kind.value_type.storage_type, kind.ordered)
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def stored_values(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.DictionaryArray) and isinstance(array.dictionary, pa.ExtensionArray):
        return pa.DictionaryArray.from_arrays(array.indices, array.dictionary.storage, safe=False)
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _named(name: str, serialised: bytes, kind: pa.DataType) -> Meaning:
    stored = stored_type(kind)
    if name == "arrow.uuid" and stored == pa.binary(16):
        return _Uuid(kind)
    if name == "arrow.bool8":
        return _Boolean(kind)
    closed = re.search(rb'"closed": ?"(\w+)"', serialised)
    if name == "pandas.interval" and closed and stored.num_fields == 2:
        return _Interval(kind, closed[1].decode())
    units = "|".join([*_CLOCKS, *"YAQMWBD"])
    anchors = "|".join([*_MONTHS.split(), *_WEEKDAYS.split()])
    pattern = rf'"freq": ?"\d*({units})(?:-({anchors}))?"'
    period = re.search(pattern, serialised.decode(errors="replace"))
    if name == "pandas.period" and period and stored == pa.int64():
        return Period(kind, period[1], period[2] or "")
    return Meaning(kind)
