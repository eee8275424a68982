"""Chooses, from a schema and the options, the steps that turn each column into features."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import pyarrow as pa

from streamclf.errors import DataError, suggestion
from streamclf.features import values
from streamclf.features.layout import Layout
from streamclf.features.options import TIME_PARTS, ColumnOptions, SparseUse
from streamclf.features.steps.bins import Binned
from streamclf.features.steps.cross import Cross
from streamclf.features.steps.hashing import COUNTS, UNIT, Hashed, HashingStep, Text
from streamclf.features.steps.levels import Categorical
from streamclf.features.steps.numbers import Numeric
from streamclf.features.steps.step import distinct
from streamclf.features.uses import ColumnUse


def expand(patterns: Iterable[str], columns: Collection[str], option: str) -> list[str]:
    """The columns that the names or globs match. Raises if one of them matches nothing."""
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
    named: bool  # whether the user gave its exact name, in which case it is never left out
    categorical: bool  # whether --categorical includes it
    unwanted: str | None  # the reason to leave it out by default, such as being a row id
    is_category: bool = False  # whether the file's metadata declares it a category
    use: ColumnUse | None = None  # the kinds of feature that --model auto chose for it
    decimal_mark: str | None = None  # set if the column is text that holds numbers


def hashing_steps(
    hashed: Mapping[str, pa.DataType], texts: Mapping[str, pa.DataType], use: SparseUse
) -> list[HashingStep]:
    """The steps for --hash and --text. `hashed` and `texts` map column names to types."""
    for name, kind in hashed.items():
        if not Hashed.takes(kind):
            raise DataError(
                f"--hash takes text, integers or lists of either, but {name!r} holds {kind}."
            )
    for name, kind in texts.items():
        if not Text.takes(kind):
            raise DataError(
                f"--text takes text, but {name!r} holds {kind}. For ids or lists, use --hash."
            )
    weighting = COUNTS if use == "counts" else UNIT
    return [*map(Hashed, hashed), *(Text(name, weighting=weighting) for name in texts)]


def draft_layout(
    candidates: Sequence[CandidateColumn],
    crosses: Sequence[Cross],
    options: ColumnOptions,
    lengths_of: Callable[[str], Collection[int]],
    is_matrix: bool = False,
) -> tuple[Layout, dict[str, str]]:
    """A layout that has no levels or bin edges yet, and the reason for each column left out.

    `lengths_of` gives the lengths of the lists in a column's first rows. `is_matrix` says that the
    input is an array, held as one column of vectors; --bins then applies to each entry.
    """
    items: list[Numeric | Categorical] = []
    left_out: dict[str, str] = {}
    for column in candidates:
        use = _steps_or_reason(column, options.time_parts, lengths_of)
        if not isinstance(use, str):
            items += use
        elif column.named or column.categorical:
            raise DataError(
                f"Column {column.name!r} cannot be a feature: {use}. Convert it, or leave it out."
            )
        else:
            left_out[column.name] = use
    numeric = [item for item in items if isinstance(item, Numeric)]
    categorical = [item for item in items if isinstance(item, Categorical)]
    if options.bins:
        categorical += [_binned(n.column, n.decimal_mark) for n in numeric if n.length is None]
    if options.bins and is_matrix:
        for item in numeric:
            names = [f"{feature.name}.bin" for feature in item.features([])]
            categorical += [
                Binned(item.column, name, entry=entry, length=item.length)
                for entry, name in enumerate(names)
            ]
    categorical += crosses
    # If names clash, a column of the data keeps its name, and the other step gets a suffix.
    columns_first = sorted(categorical, key=lambda item: item.columns != (item.name,))
    names = distinct([*(item.column for item in numeric), *(item.name for item in columns_first)])
    name_of = dict(zip(columns_first, names[len(numeric) :], strict=True))
    return Layout((*numeric, *(replace(c, name=name_of[c]) for c in categorical))), left_out


def _binned(column: str, decimal_mark: str | None = None) -> Binned:
    return Binned(column, f"{column}.bin", decimal_mark=decimal_mark)


def cross_of(
    names: Sequence[str], types: Mapping[str, pa.DataType], by_value: Collection[str]
) -> Cross:
    """One category that combines these columns. Numeric ones not in `by_value` are binned."""
    name = ":".join(names)
    return Cross(name, name, crossed=tuple(_crossed(part, types, by_value) for part in names))


def _crossed(name: str, types: Mapping[str, pa.DataType], by_value: Collection[str]) -> Categorical:
    """The category that one name in --cross stands for: a column, or a part such as t.hour."""
    column, _, part = name.rpartition(".")
    if name not in types and part in TIME_PARTS and column in types:
        kind = values.value_type(types[column])
        if not (
            pa.types.is_timestamp(kind) if part == "hour" else values.is_date_or_timestamp(kind)
        ):
            raise DataError(
                f"--cross names {name!r}, but {column!r} holds {kind}: it has no {part}."
            )
        return Categorical(column, name, part, getattr(kind, "tz", None))
    if name not in types:
        raise DataError(f"There is no column {name!r} (--cross). {suggestion(name, types)}")
    kind = types[name]
    if values.is_date_or_timestamp(kind) and name not in by_value:
        raise DataError(f"--cross takes a part of a time, such as {name}.weekday, not {name!r}.")
    if not values.is_discrete(kind):
        raise DataError(f"--cross takes categories and numbers, but {name!r} holds {kind}.")
    is_category = name in by_value or pa.types.is_dictionary(kind) or pa.types.is_boolean(kind)
    return _binned(name) if values.is_number(kind) and not is_category else Categorical(name, name)


def _chosen_steps(
    name: str, use: ColumnUse, time_parts: Sequence[str]
) -> Sequence[Numeric | Categorical] | str:
    """The steps that --model auto chose for a column, except hashing, or why there are none."""
    if use.time_format:
        parts = [part for part in time_parts if part != "hour" or use.has_clock]
        times = [
            Categorical(name, f"{name}.{p}", p, "UTC", time_format=use.time_format) for p in parts
        ]
        return times or "--time-parts gives it no part"
    steps: list[Numeric | Categorical] = []
    if use.number:
        steps.append(Numeric(name, None, use.compression, use.rounds, use.decimal_mark))
    if use.bins:
        steps.append(replace(_binned(name, use.decimal_mark), bins=use.bins))
    if use.levels:
        own_name = f"{name}.value" if use.number else name
        steps.append(Categorical(name, own_name, max_levels=max(use.levels, 0) or None))
    return steps


def _steps_or_reason(
    column: CandidateColumn, time_parts: Sequence[str], lengths_of: Callable[[str], Collection[int]]
) -> Sequence[Numeric | Categorical] | str:
    """The column's steps, or the reason why it has none."""
    name, kind = column.name, values.value_type(column.type)
    if column.unwanted:
        return column.unwanted
    if column.use:
        return column.use.reason or _chosen_steps(name, column.use, time_parts)
    if column.decimal_mark:
        return [Numeric(name, decimal_mark=column.decimal_mark)]
    if column.categorical or values.is_string(kind):
        if not values.is_discrete(kind):
            return f"its type, {kind}, cannot be a category"
        chosen = column.named or column.categorical
        return [Categorical(name, name, may_be_identifier=not chosen)]
    if column.is_category and values.is_discrete(kind):
        return [Categorical(name, name)]
    if values.is_number(kind):
        return [Categorical(name, name) if pa.types.is_dictionary(column.type) else Numeric(name)]
    if values.is_date_or_timestamp(kind):
        parts = [part for part in time_parts if part != "hour" or pa.types.is_timestamp(kind)]
        zone = getattr(kind, "tz", None)
        steps = [Categorical(name, f"{name}.{part}", part, zone) for part in parts]
        return steps or "--time-parts gives it no part"
    if values.is_vector(kind):
        lengths = [kind.list_size] if pa.types.is_fixed_size_list(kind) else lengths_of(name)
        if len(lengths) != 1 or 0 in lengths:
            return "its lists differ in length" if len(lengths) > 1 else "its lists are empty"
        return [Numeric(name, *lengths)]
    if values.is_bytes(kind):
        if column.named or pa.types.is_dictionary(column.type):
            return [Categorical(name, name)]
        return "it holds raw bytes (name it in --features to use them as categories)"
    if values.is_spark_matrix(kind):
        return "it holds Spark ML matrices (write them as arrays of numbers)"
    if pa.types.is_null(kind):
        return "it holds only nulls"
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if is_list and values.is_string(kind.value_type):
        return "it holds lists of text (use --hash)"
    return f"its type, {kind}, has no meaning as a feature"
