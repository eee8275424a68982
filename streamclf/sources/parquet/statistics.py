"""Row-group statistics as ranges. Whatever is doubtful is left unknown, and so prunes nothing.

Arrow's own pruning cannot serve, since our filters count NaN as null.
"""

import json
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from streamclf.expressions.conditions import Ranges
from streamclf.sources.schema import CAST_FAULTS, is_bytes, is_text

_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


class ColumnStatistics:
    """Gathers one column's statistics, row group by row group, from files of one layout."""

    def __init__(self, leaf: int, kind: pa.DataType) -> None:
        self.leaf, self.kind = leaf, kind
        self.bounds: list[tuple[Any, Any]] = []
        self.may_be_null: list[bool] = []
        self.may_have_value: list[bool] = []

    def add(self, metadata: pq.FileMetaData) -> None:
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            statistics = group.column(self.leaf).statistics
            known = statistics is not None
            nulls = statistics.null_count if known and statistics.has_null_count else None
            self.may_be_null.append(nulls != 0 or types.is_floating(self.kind))  # NaN is uncounted
            self.may_have_value.append(nulls != group.num_rows)
            usable = known and statistics.has_min_max
            self.bounds.append(self._bounds(statistics) if usable else (None, None))

    def ranges(self) -> Ranges:
        try:
            low, high = (self._array([pair[end] for pair in self.bounds]) for end in (0, 1))
        except (*CAST_FAULTS, OverflowError):
            low = high = pa.nulls(len(self.bounds))
        return Ranges(
            low, high, np.array(self.may_be_null, bool), np.array(self.may_have_value, bool)
        )

    def _bounds(self, statistics: pq.Statistics) -> tuple[Any, Any]:
        low, high = (
            self._value(raw, statistics) for raw in (statistics.min_raw, statistics.max_raw)
        )
        return (low, high) if low is not None and high is not None and low <= high else (None, None)

    def _value(self, raw: Any, statistics: pq.Statistics) -> Any:
        kind = self.kind
        if types.is_decimal(kind):
            steps = int.from_bytes(raw, signed=True) if isinstance(raw, bytes) else raw
            return Decimal(f"{steps}e{-kind.scale}")
        if types.is_unsigned_integer(kind):
            return raw % 2**kind.bit_width
        if types.is_timestamp(kind):
            unit = json.loads(statistics.logical_type.to_json()).get("timeUnit")
            return raw if _UNITS.get(unit) == kind.unit else None
        plain = kind in (pa.bool_(), pa.float32(), pa.float64(), pa.date32())
        return raw if plain or types.is_integer(kind) or is_text(kind) or is_bytes(kind) else None

    def _array(self, values: list[Any]) -> pa.Array:
        if is_text(self.kind) or is_bytes(self.kind):  # a shortened bound may end inside a letter
            return pa.array(values, pa.large_binary())
        return pa.array(values, self.kind)
