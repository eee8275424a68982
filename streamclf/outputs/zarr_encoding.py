"""How an Arrow column becomes a Zarr array, with nulls as a CF `_FillValue` that no row holds."""

import base64
import hashlib
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Json
from streamclf.errors import DataError, UsageError
from streamclf.sources.files.record import RECORD_NAME, SUCCESS_NAME
from streamclf.sources.sizes import held_bytes

_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_UNSAFE = re.compile(r"[%/\\\x00-\x1f]|^\.|^_(?=_)")
_RESERVED = {"zarr.json", RECORD_NAME, SUCCESS_NAME.casefold()}
_LONGEST_NAME = 200
_STRING_BYTES = 16  # the overhead of the Python object that Zarr makes of a string
_WINDOW_BYTES = 1 << 20  # The size of a row is averaged over this many bytes of rows.


@dataclass(frozen=True)
class ZarrColumn:
    """The Zarr array that stores one column."""

    name: str
    array: str  # the name, made safe for a path
    type: pa.DataType  # of the stored values
    width: int | None  # of a vector
    fill: Any  # stands for null; None if there are no nulls
    attributes: Json

    @property
    def dtype(self) -> Any:
        return str if self.type == pa.large_string() else self.type.to_pandas_dtype()

    def encode(self, column: pa.Array) -> Array:
        values = _values(column).cast(self.type)
        if self.fill is not None:
            values = values.fill_null(pa.scalar(self.fill, self.type))
        flat: Array = values.to_numpy(zero_copy_only=False)
        return flat if self.width is None else flat.reshape(len(column), self.width)


def check_schema(schema: pa.Schema) -> None:
    for field in schema:
        if _stored_type(field.type) is None:
            raise UsageError(
                f"Zarr cannot hold the column {field.name!r}, of type {field.type}. It holds "
                "numbers, booleans, strings, dates, timestamps and fixed-size lists of them. "
                "Write Parquet instead (an output that does not end in .zarr)."
            )


class ZarrSurvey:
    """Records which columns have nulls, which fill values occur as data, and how wide rows are."""

    def __init__(self) -> None:
        self._nullable: set[int] = set()
        self._taken: dict[int, set[int]] = {}
        self._bytes = self._rows = 0  # in the current window
        self._row_bytes = 0.0  # the largest mean of any finished window

    def observe(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for position, column in enumerate(batch.columns):
                values = _values(column)
                is_text = values.type == pa.large_string()
                self._bytes += held_bytes(values) + (_STRING_BYTES * len(values) if is_text else 0)
                if values.null_count:
                    self._nullable.add(position)
                self._taken.setdefault(position, set()).update(_taken_fills(values))
            self._rows += len(batch)
            if self._bytes >= _WINDOW_BYTES:
                self._row_bytes = max(self._row_bytes, self._bytes / self._rows)
                self._bytes = self._rows = 0
            yield batch

    def to_json(self) -> Json:
        taken = [[column, fill] for column, fills in self._taken.items() for fill in fills]
        sizes = {"row_bytes": self._row_bytes, "last_bytes": self._bytes, "last_rows": self._rows}
        return {"nullable": sorted(self._nullable), "taken": taken, **sizes}


def widest_row_bytes(surveys: Sequence[Json]) -> float:
    """Return the largest mean size of a row in any window. Small parts share a window."""
    widest, size, rows = 1.0, 0, 0
    for number, survey in enumerate(surveys, 1):
        size, rows = size + survey["last_bytes"], rows + survey["last_rows"]
        if size >= _WINDOW_BYTES or (number == len(surveys) and widest == 1):
            widest, size, rows = max(widest, size / max(rows, 1)), 0, 0
        widest = max(widest, survey["row_bytes"])
    return widest


def plan_columns(
    schema: pa.Schema, surveys: Sequence[Json], has_gaps: bool = False
) -> list[ZarrColumn]:
    """Choose each column's type, fill value and attributes from the surveys of all the parts."""
    nullable = {position for survey in surveys for position in survey["nullable"]}
    taken = {(column, fill) for survey in surveys for column, fill in survey["taken"]}
    columns = []
    for position, (field, array) in enumerate(zip(schema, _array_names(schema.names), strict=True)):
        kind, fill, attributes = _stored_type(field.type), None, _time_attributes(field.type)
        if has_gaps or position in nullable:
            free = [v for i, v in enumerate(_fills(kind)) if (position, i) not in taken]
            if kind == pa.bool_():
                attributes = {"flag_values": [0, 1], "flag_meanings": "false true"}
            kind, fill = (kind, free[0]) if free else _widened(field, kind)
            attributes.update(fill_attribute(fill))
        if array != field.name:
            attributes["long_name"] = field.name
        width = field.type.list_size if pa.types.is_fixed_size_list(field.type) else None
        columns.append(ZarrColumn(field.name, array, kind, width, fill, attributes))
    return columns


def _element(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_fixed_size_list(kind) and kind.list_size else kind
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _stored_type(kind: pa.DataType) -> pa.DataType | None:
    kind = _element(kind)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.large_string()
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return pa.int64()
    if kind in (pa.null(), pa.float16()):
        return pa.float32()
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return kind if is_number or kind == pa.bool_() else None


def _values(column: pa.Array) -> pa.Array:
    """A column's values, flat and of the stored type; a null vector is that many nulls."""
    kind = _stored_type(column.type)
    if pa.types.is_fixed_size_list(column.type):
        width = column.type.list_size
        values = _values(column.values.slice(column.offset * width, len(column) * width))
        if not column.null_count:
            return values
        valid = np.repeat(column.is_valid().to_numpy(zero_copy_only=False), width)
        return pc.if_else(pa.array(valid), values, pa.scalar(None, kind))
    if pa.types.is_dictionary(column.type):
        return _values(column.dictionary).take(column.indices)
    if pa.types.is_date(column.type):
        column = column.cast(pa.date32()).cast(pa.int32())
    return column.cast(kind)


def _fills(kind: pa.DataType) -> list[Any]:
    """The values that may stand for null, the best first."""
    if kind == pa.large_string():
        return ["", "<null>", "<null 5f0c9a2e7b14d638>"]
    if pa.types.is_floating(kind):
        return [float("nan"), 15 * 2.0**119, -(15 * 2.0**119)]  # the second is netCDF's own
    if kind == pa.bool_():
        return []
    bounds = np.iinfo(kind.to_pandas_dtype())
    ends = [bounds.min, bounds.max] if bounds.min else [bounds.max]
    return [*ends, *(bounds.max // divisor for divisor in (2, 3, 5, 7))]


def _taken_fills(values: pa.Array) -> Iterator[int]:
    for index, fill in enumerate(_fills(values.type)):
        same = pc.is_nan(values) if fill != fill else pc.equal(values, pa.scalar(fill, values.type))
        if pc.any(same).as_py():
            yield index


def _widened(field: pa.Field, kind: pa.DataType) -> tuple[pa.DataType, int]:
    """Return a wider type and its fill value, for a column that leaves no value free."""
    if kind == pa.bool_():
        return pa.int8(), -1
    if pa.types.is_integer(kind) and kind.bit_width < 64:
        wide = np.dtype(f"int{2 * kind.bit_width}")
        return pa.from_numpy_dtype(wide), np.iinfo(wide).min
    raise DataError(
        f"The column {field.name!r} has nulls, and also every value that could stand for null in "
        "Zarr. Write Parquet instead (an output that does not end in .zarr)."
    )


def fill_attribute(fill: Any) -> Json:
    """Declare the fill value as xarray reads it. xarray fails on text with a `_FillValue`."""
    if isinstance(fill, float):
        return {"_FillValue": base64.b64encode(struct.pack("<d", fill)).decode()}
    return {"missing_value" if isinstance(fill, str) else "_FillValue": fill}


def _time_attributes(kind: pa.DataType) -> Json:
    kind = _element(kind)
    if not (pa.types.is_date(kind) or pa.types.is_timestamp(kind)):
        return {}
    unit = "days" if pa.types.is_date(kind) else _TIME_UNITS[kind.unit]
    zone = {"time_zone": kind.tz} if getattr(kind, "tz", None) else {}
    return {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian", **zone}


def _array_names(names: Sequence[str]) -> list[str]:
    """Make names that are safe in a path, and distinct even on a disk that ignores case."""
    arrays, used = [], set(_RESERVED)
    for name in names:
        array = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
        if not array or array.casefold() in used or len(array.encode()) > _LONGEST_NAME:
            array = f"{array[:40]}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        used.add(array.casefold())
        arrays.append(array)
    return arrays
