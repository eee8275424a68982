"""From a Zarr array's stored numbers to Arrow values, by the CF conventions that xarray writes.

xarray's own coders need pandas, which we do not depend on, and round masked int64 to floats.
"""

import base64
import math
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array

_NANOSECONDS = {
    "nanosecond": 1,
    "microsecond": 10**3,
    "millisecond": 10**6,
    "second": 10**9,
    "minute": 60 * 10**9,
    "hour": 3600 * 10**9,
    "day": 86_400 * 10**9,
}
_SINCE = re.compile(
    r"(\d{1,4})-(\d\d?)-(\d\d?)(?:[ T]+(\d\d?)(?::(\d\d?)(?::(\d\d?)(\.\d+)?)?)?)?"
    r" ?(?:Z|UTC|([-+])(\d\d?):?(\d\d)?)?"
)
_ARROW_UNITS = ("s", "ms", "us", "ns")
_NOT_A_TIME = np.iinfo(np.int64).min
_TEXT_BYTES = 64  # a guess: the length of text is not recorded


class UnreadableArray(Exception):
    """An array has no meaning as a column. The message says why."""


@dataclass(frozen=True)
class CFDecoding:
    """How one array's stored values become Arrow values: masks, scaling and times."""

    value_type: pa.DataType
    trailing: tuple[int, ...]  # the axes after the first
    value_bytes: int
    missing: tuple[Any, ...] = ()
    unsigned: bool = False
    scaling: tuple[float, float] | None = None  # a factor, then an offset
    clock: tuple[int, int] | None = None  # the same for times, in ticks of `value_type`

    @property
    def type(self) -> pa.DataType:
        size = math.prod(self.trailing)
        return pa.list_(self.value_type, size) if self.trailing else self.value_type

    @property
    def row_bytes(self) -> int:
        return self.value_bytes * math.prod(self.trailing)

    def apply(self, stored: Array) -> pa.Array:
        flat = self.flat(stored)
        return pa.FixedSizeListArray.from_arrays(flat, type=self.type) if self.trailing else flat

    def flat(self, stored: Array) -> pa.Array:
        """Decode the values into a flat Arrow array, without a copy for plain numbers."""
        values = stored.reshape(-1)
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        absent = np.logical_or.reduce([values == each for each in self.missing] or [False])
        if self.unsigned:
            values = values.view(f"u{values.itemsize}")
        if self.scaling:
            values = values.astype(np.float64) * self.scaling[0] + self.scaling[1]
        if self.clock:
            values, absent = _ticks(values, absent, *self.clock)
        return _to_arrow(values, absent if absent.any() else None, self.value_type)


def decoding_of(
    dtype: np.dtype[Any], shape: tuple[int, ...], attributes: Mapping[str, Any]
) -> CFDecoding:
    if not 0 < math.prod(shape[1:]) < 2**31:
        raise UnreadableArray(f"its rows have the shape {shape[1:]}")
    missing = _missing_values(dtype, attributes)
    if dtype.kind not in "iuf":
        size = max(dtype.itemsize, _TEXT_BYTES if dtype.kind in "OT" else 0)
        return CFDecoding(_arrow_type(dtype), shape[1:], size, missing)
    unsigned = dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true"
    kind = _arrow_type(np.dtype(f"u{dtype.itemsize}") if unsigned else dtype)
    scaling, clock = None, None
    if "scale_factor" in attributes or "add_offset" in attributes:
        kind = pa.float64()
        scaling = _number(attributes, "scale_factor", 1), _number(attributes, "add_offset", 0)
    if timing := _timing(attributes):
        kind, clock = timing
    elif attributes.get("dtype") == "bool":
        kind = pa.bool_()
    size = max(dtype.itemsize, kind.bit_width // 8)
    return CFDecoding(kind, shape[1:], size, missing, unsigned, scaling, clock)


def _arrow_type(dtype: np.dtype[Any]) -> pa.DataType:
    if dtype.kind in "OSTU":
        return pa.string()
    if dtype.kind in "biuf":
        return pa.from_numpy_dtype(dtype.newbyteorder("="))
    if dtype.kind not in "mM":
        raise UnreadableArray(f"its type is {dtype}")
    unit = np.datetime_data(dtype)[0]
    if dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return pa.date32()
    if unit not in (*_ARROW_UNITS, "m", "h", "D", "W"):
        raise UnreadableArray(f"its type is {dtype}")
    return (pa.timestamp if dtype.kind == "M" else pa.duration)(
        unit if unit in _ARROW_UNITS else "s"
    )


def _to_arrow(values: Array, absent: Array | None, kind: pa.DataType) -> pa.Array:
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[{getattr(kind, 'unit', 'D')}]", copy=False)
    elif values.dtype.kind in "OT":
        return pa.array(values.astype(object, copy=False), kind, mask=absent)
    array = pa.array(values, mask=absent)
    if isinstance(array, pa.ChunkedArray):  # as long fixed-width text comes
        array = array.combine_chunks()
    return array if array.type == kind else array.cast(kind)


def _ticks(values: Array, absent: Any, step: int, origin: int) -> tuple[Array, Any]:
    absent = absent | (np.isnan(values) if values.dtype.kind == "f" else values == _NOT_A_TIME)
    values = np.where(absent, 0, values)
    if values.size and any(
        abs(float(end) * step + origin) >= 2**63 for end in (values.min(), values.max())
    ):
        raise ValueError("a time is out of range")
    if values.dtype.kind == "f":
        return np.rint(values.astype(np.float64) * step).astype(np.int64) + origin, absent
    return values.astype(np.int64) * step + origin, absent


def _timing(attributes: Mapping[str, Any]) -> tuple[pa.DataType, tuple[int, int]] | None:
    name, _, since = str(attributes.get("units")).partition(" since ")
    step = _NANOSECONDS.get(name.strip().lower().removesuffix("s"))
    is_duration = str(attributes.get("dtype")).startswith("timedelta64")
    if not (since[:1].isdigit() if since else step and is_duration):  # as "counts since reset"
        return None
    calendar = str(attributes.get("calendar", "standard")).lower()
    start = _SINCE.fullmatch(since.strip() or "1970-01-01")
    # Before the Gregorian reform, the standard calendar is the Julian one.
    modern = start and int(start[1]) > 1582 and calendar in ("standard", "gregorian")
    if not (step and start and (modern or calendar == "proleptic_gregorian")):
        raise UnreadableArray(f"it counts {attributes['units']!r} in the {calendar!r} calendar")
    origin = _nanoseconds_from_1970(start)
    unit, tick = ("ns", 1) if step % 1000 or origin % 1000 else ("us", 1000)
    kind = pa.timestamp(unit, _zone(attributes)) if since else pa.duration(unit)
    return kind, (step // tick, origin // tick)


def _zone(attributes: Mapping[str, Any]) -> str | None:
    """The time zone that streamclf's own outputs note in an attribute, since CF has none."""
    zone = attributes.get("time_zone")
    try:
        pc.hour(pa.nulls(1, pa.timestamp("s", zone)))
    except (pa.ArrowInvalid, TypeError):
        raise UnreadableArray(f"its time_zone {zone!r} is not known") from None
    return zone


def _nanoseconds_from_1970(start: re.Match[str]) -> int:
    year, month, day, hour, minute, second = (int(start[place] or 0) for place in range(1, 7))
    try:
        days = int(np.datetime64(f"{year:04}-{month:02}-{day:02}", "D").astype(np.int64))
    except ValueError:
        raise UnreadableArray(f"it counts from {start[0]!r}, which is no date") from None
    ahead = (int(start[9] or 0) * 60 + int(start[10] or 0)) * (-1 if start[8] == "-" else 1)
    seconds = ((days * 24 + hour) * 60 + minute - ahead) * 60 + second
    return seconds * 10**9 + int((start[7] or ".")[1:10].ljust(9, "0"))


def _missing_values(dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> tuple[Any, ...]:
    marks = []
    for key in ("_FillValue", "missing_value"):
        given = attributes.get(key)
        for mark in given if isinstance(given, list) else [] if given is None else [given]:
            try:
                marks.append(_as_stored(mark, dtype))
            except (ValueError, TypeError, OverflowError, struct.error):
                raise UnreadableArray(f"its {key} is {mark!r}, which is no {dtype}") from None
    return tuple(mark for mark in marks if mark == mark)  # NaN is missing as it is


def _as_stored(mark: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "S" and isinstance(mark, str):
        return base64.b64decode(mark)
    if dtype.kind == "f" and isinstance(mark, str) and mark.endswith("="):
        (mark,) = struct.unpack("<d", base64.b64decode(mark))  # how xarray writes it in Zarr 3
    if dtype.kind == "f":
        return dtype.type(mark)
    return int(mark) if dtype.kind in "iu" and isinstance(mark, str) else mark


def _number(attributes: Mapping[str, Any], key: str, default: float) -> float:
    given = attributes.get(key, default)
    try:
        return float(np.asarray(given, np.float64).item())
    except (ValueError, TypeError):
        raise UnreadableArray(f"its {key} is {given!r}, and not one number") from None
