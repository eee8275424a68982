"""Ruling out files by their hive keys, and row groups by their statistics. These run as tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.expressions.conditions import Ranges
from streamclf.expressions.expression import Expression
from streamclf.sources.contract import Column
from streamclf.sources.files import hive
from streamclf.sources.files.contract import Span
from streamclf.sources.schema import CAST_FAULTS, is_bytes, is_text, value_type, working_form


@dataclass(frozen=True)
class StatisticsQuery:
    """Whole inputs that share a reader, whose paths are those of `columns`."""

    spans: Sequence[Span]
    row_groups: Sequence[int]  # how many each has
    columns: Sequence[Column]


def may_match(where: Expression, query: StatisticsQuery) -> list[bytes]:
    """For each input, a byte for each row group: 0 if no row of it can pass."""
    reader = query.spans[0].reader
    ranges = {}
    recorded = reader.ranges(query.spans)
    for column, path, known in zip(query.columns, reader.paths, recorded, strict=True):
        if path is None:
            texts = [span.keys[column.name] for span in query.spans]
            by_group = np.repeat(np.array(texts, object), query.row_groups).tolist()
            ranges[column.name] = hive.key_ranges(by_group, column.type)
        elif known is not None and not column.meaning:
            ranges[column.name] = _as_type(known, value_type(column.type))
    return [
        part.tobytes() for part in _by_input(where.may_match(ranges, sum(query.row_groups)), query)
    ]


def have_values(query: StatisticsQuery) -> list[bool]:
    """For each input, False if its one queried column is known to hold only nulls."""
    (known,) = query.spans[0].reader.ranges(query.spans)
    if known is None:
        return [True] * len(query.spans)
    return [bool(part.any()) for part in _by_input(known.may_have_value, query)]


def _by_input(by_group: Array, query: StatisticsQuery) -> list[Array]:
    return np.split(by_group, np.cumsum(query.row_groups[:-1], dtype=int))


def _as_type(known: Ranges, kind: pa.DataType) -> Ranges:
    """Bounds in the type that the rows will be compared in."""
    if is_bytes(known.low.type) and (is_text(kind) or is_bytes(kind)):
        return known
    try:
        low, high = working_form(known.low, kind), working_form(known.high, kind)
    except CAST_FAULTS:
        low = high = pa.nulls(len(known.low))
    return known._replace(low=low, high=high)
