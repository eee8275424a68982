"""Choosing the feature columns from a schema, and their levels from a survey."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.errors import DataError, LimitError, suggestion
from streamclf.features import values
from streamclf.features.layout import Categorical, Layout, Numeric
from streamclf.summaries.tally import Tally

IDENTIFIER_VALUES = 100_000  # a string column with more distinct values names rows
IDENTIFIER_SHARE = 0.9
MAX_DISTINCT = 1_000_000  # how far the values of a column asked for by name are counted


def expand(patterns: Iterable[str], columns: Collection[str], option: str) -> list[str]:
    """The columns that names or globs stand for."""
    chosen: list[str] = []
    for pattern in patterns:
        exact = pattern in columns
        matches = [pattern] if exact else [name for name in columns if fnmatchcase(name, pattern)]
        if not matches:
            raise DataError(
                f"There is no column {pattern!r} ({option}). {suggestion(pattern, columns)}"
            )
        chosen += matches
    return list(dict.fromkeys(chosen))


@dataclass(frozen=True)
class CandidateColumn:
    """A column that may become features."""

    name: str
    type: pa.DataType
    named: bool  # asked for by its own name, and so never left out
    categorical: bool  # asked for with --categorical
    is_index: bool


@dataclass(frozen=True)
class DraftLayout:
    """A layout whose levels are yet to be counted."""

    layout: Layout
    left_out: Mapping[str, str]  # column → why
    may_be_identifiers: frozenset[str]

    def count_limit(self, item: Categorical) -> int:
        return IDENTIFIER_VALUES if item.column in self.may_be_identifiers else MAX_DISTINCT


def draft_layout(
    candidates: Sequence[CandidateColumn],
    time_parts: Sequence[str],
    lengths_of: Callable[[str], Collection[int]],
) -> DraftLayout:
    """Decide by type how each column is used. `lengths_of` looks at a list column's first rows."""
    items: list[Numeric | Categorical] = []
    left_out: dict[str, str] = {}
    for column in candidates:
        use = _use_of(column, time_parts, lengths_of)
        if not isinstance(use, str):
            items += use
        elif column.named or column.categorical:
            raise DataError(
                f"Column {column.name!r} cannot be a feature: {use}. Convert it, or leave it out."
            )
        else:
            left_out[column.name] = use
    layout = Layout(
        tuple(item for item in items if isinstance(item, Numeric)),
        tuple(item for item in items if isinstance(item, Categorical)),
    )
    unasked = [column for column in candidates if not (column.named or column.categorical)]
    strings = frozenset(column.name for column in unasked if values.is_string(column.type))
    return DraftLayout(layout, left_out, strings)


def _use_of(
    column: CandidateColumn, time_parts: Sequence[str], lengths_of: Callable[[str], Collection[int]]
) -> Sequence[Numeric | Categorical] | str:
    """The column's features, or the reason why it has none."""
    name, kind = column.name, values.value_type(column.type)
    if column.is_index and not column.named:
        return "it is an index, not data (name it in --features to use it)"
    if column.categorical or values.is_string(kind):
        if not values.is_discrete(kind):
            return f"its type, {kind}, cannot be a category"
        return [Categorical(name)]
    if values.is_number(kind):
        return [Categorical(name) if pa.types.is_dictionary(column.type) else Numeric(name)]
    if values.is_moment(kind):
        parts = [part for part in time_parts if part != "hour" or pa.types.is_timestamp(kind)]
        zone = getattr(kind, "tz", None)
        return [Categorical(name, part, zone) for part in parts] or "--time-parts gives it no part"
    if values.is_vector(kind):
        lengths = [kind.list_size] if pa.types.is_fixed_size_list(kind) else lengths_of(name)
        if len(lengths) != 1 or 0 in lengths:
            return "its lists differ in length" if len(lengths) > 1 else "its lists are empty"
        return [Numeric(name, *lengths)]
    if values.is_bytes(kind):
        if column.named or pa.types.is_dictionary(column.type):
            return [Categorical(name)]
        return "it holds raw bytes (name it in --features to use them as categories)"
    if pa.types.is_null(kind):
        return "it holds only nulls"
    return f"its type, {kind}, has no meaning as a feature"


def settle_levels(draft: DraftLayout, tallies: Sequence[Tally], max_levels: int) -> DraftLayout:
    """Give each categorical column its levels, and leave out those that look like identifiers."""
    kept, left_out = [], dict(draft.left_out)
    for item, tally in zip(draft.layout.categorical, tallies, strict=True):
        distinct = len(tally.values)
        rowlike = distinct > max_levels and distinct >= IDENTIFIER_SHARE * tally.rows.sum()
        if item.column in draft.may_be_identifiers and (tally.overflowed or rowlike):
            count = f"over {tally.limit:,}" if tally.overflowed else f"{distinct:,}"
            left_out[item.column] = (
                f"it looks like an identifier, with {count} distinct values "
                "(name it in --features to use it)"
            )
        elif tally.overflowed:
            raise LimitError(
                f"Column {item.column!r} has over {tally.limit:,} distinct values, the limit for "
                "a category. Leave it out, or group its values first."
            )
        else:
            kept.append(_with_levels(item, tally, max_levels))
    return DraftLayout(replace(draft.layout, categorical=tuple(kept)), left_out, frozenset())


def _with_levels(item: Categorical, tally: Tally, max_levels: int) -> Categorical:
    texts = tally.values.to_pylist()
    order = np.array(sorted(range(len(texts)), key=_by_value(texts)), np.int64)
    # Rounded, so that the order in which weights were added cannot break a tie.
    frequency = np.round(tally.weights[order] / tally.weights.sum(), 13)
    frequent = np.sort(np.argsort(-frequency, kind="stable")[:max_levels])
    levels = tuple(texts[index] for index in order[frequent])
    return replace(item, levels=levels, pooled=len(texts) > max_levels)


def _by_value(texts: Sequence[str | None]) -> Callable[[int], Any]:
    """A sort key over positions: numbers by size if all are numbers, else texts; null last."""
    numeric = all(text is None or values.number_of(text) is not None for text in texts)

    def key(index: int) -> Any:
        text = texts[index]
        return (1,) if text is None else (0, values.number_of(text) if numeric else 0, text)

    return key


def widen_levels(item: Categorical, tally: Tally, max_levels: int) -> Categorical | None:
    """The column with the new rows' values as levels too; None if that passes `max_levels`."""
    texts = list(dict.fromkeys([*item.levels, *tally.values.to_pylist()]))
    if len(texts) == len(item.levels) and not tally.overflowed and not item.pooled:
        return item
    if tally.overflowed or item.pooled or len(texts) > max_levels:
        return None
    order = sorted(range(len(texts)), key=_by_value(texts))
    return replace(item, levels=tuple(texts[index] for index in order))


def check_types(layout: Layout, type_of: Callable[[str], pa.DataType], where: str) -> list[str]:
    """Refuse columns that can no longer give their features. Returns warnings."""
    wanted: list[tuple[str, str, Callable[[pa.DataType], bool]]] = []
    for number in layout.numeric:
        if number.length is None:
            wanted.append((number.column, "numbers", values.is_number))
        else:
            wanted.append((number.column, f"vectors of {number.length} numbers", values.is_vector))
    for item in layout.categorical:
        if item.time_part:
            check = _is_timestamp if item.time_part == "hour" else values.is_moment
            wanted.append((item.column, "timestamps or dates", check))
        else:
            wanted.append((item.column, "categories", values.is_discrete))
    for name, expected, fits in wanted:
        kind = type_of(name)
        if not fits(kind) and not pa.types.is_null(kind):
            raise DataError(
                f"Column {name!r} has the type {kind}{where}, but the model was fitted on "
                f"{expected}. Convert the column, or fit a new model."
            )
    zones = {item.column: item.zone for item in layout.categorical if item.time_part}
    return [
        f"Column {name!r} had {'a' if zone else 'no'} time zone in training and has "
        f"{'none' if zone else 'one'} here; its clock times are taken as they read."
        for name, zone in zones.items()
        if _is_timestamp(type_of(name)) and bool(zone) != bool(values.value_type(type_of(name)).tz)
    ]


def _is_timestamp(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(values.value_type(kind)))
