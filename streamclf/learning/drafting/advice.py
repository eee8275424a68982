"""Columns that a fit makes poor use of, each with the options that help."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.errors import listing
from streamclf.expressions.terms import Column
from streamclf.features import looks, row_keys, values
from streamclf.features.layout import Layout
from streamclf.features.steps.cross import Cross
from streamclf.features.steps.hashing import Hashed
from streamclf.features.steps.levels import Categorical
from streamclf.learning.sampling import FOR_A_LOOK, sample_columns
from streamclf.rows.options import RowOptions
from streamclf.rows.scan import Scan
from streamclf.rows.target import Target
from streamclf.sources.files.hive import keys_in

_POOLED_SHARE = 0.1
_FEW_VALUES = 200  # in a sample; a code with no more suits a category
_SHARDS_TO_LOOK_AT, _MOST_ALIKE = 8, 3
_WITH_SLOTS = " That needs --model logistic, least-squares, naive-bayes or boosting."


class Advice(NamedTuple):
    column: str
    finding: str  # follows the column's name; empty where a warning has told of it
    remedy: str = ""
    options: tuple[tuple[str, str], ...] = ()  # for a suggested command


def advise(
    scan: Scan,
    target: Target | None,
    layout: Layout,
    left_out: Mapping[str, str],
    options: RowOptions,
    rows: int,
    sample: pa.RecordBatch | None = None,
) -> list[Advice]:
    """`sample` has the layout's columns; any other that matters is sampled from a few shards."""
    columns, made = scan.catalog.columns, {step.name for step in layout.derived}
    numbers = [step.column for step in layout.numeric if step.length is None]
    plain = {s.column: s for s in layout.categorical if type(s) is Categorical and not s.time_part}
    names = [name for name in [*numbers, *plain, *left_out] if name in columns and name not in made]
    row_names = [n for n in names if left_out.get(n) in (row_keys.ROW_ID, row_keys.DATE_KEY)]
    names = [name for name in names if name not in row_names]
    kinds = {name: columns[name].type for name in names if not columns[name].is_index}
    seen = {name: sample.column(name) for name in sample.schema.names} if sample else {}
    wanted = [n for n, kind in kinds.items() if values.is_string(kind) or n in numbers]
    if missing := [name for name in wanted if name not in seen]:
        found = sample_columns(scan, target, layout, missing, FOR_A_LOOK, _SHARDS_TO_LOOK_AT)
        seen |= {name: found.table.column(name) for name in missing} if found else {}
    keys = keys_in(file.path for file in scan.catalog.files[-1:])
    keys -= {*(options.features or ()), *options.categorical}
    derived_from = {name for step in layout.derived for name in step.columns}

    def of_column(name: str) -> Advice | None:
        kind, sampled = kinds[name], seen[name].drop_null() if name in seen else pa.nulls(0)
        if name in keys and name not in left_out:
            return _of_key(name)
        if name in left_out and not values.is_discrete(kind):
            return _of_list(name, kind)
        if name in numbers and len(sampled):
            return _of_number(name, sampled, rows, bool(options.bins) or name in derived_from)
        if values.is_string(kind) and len(sampled):
            return _of_text(
                name, sampled.cast(values.TEXT), name in left_out, columns.keys() | made
            )
        return None

    advice = {name: Advice(name, "", "", (("exclude", name),)) for name in row_names}
    advice |= {name: own for name in kinds if (own := of_column(name))}
    pooled = (step for step in layout.categorical if step.pooled_share > _POOLED_SHARE)
    return [*advice.values(), *(_of_pooling(s) for s in pooled if s.column not in advice)]


def _of_key(name: str) -> Advice:
    return Advice(
        name,
        "is a partition key, and is used as a feature",
        f"If later rows will have other values, use --exclude {name}. To keep it without this "
        "warning, name it in --features.",
    )


def _of_list(name: str, kind: pa.DataType) -> Advice | None:
    if not Hashed.takes(kind) or pa.types.is_null(kind) or pa.types.is_floating(kind.value_type):
        return None
    return Advice(name, "looks like lists of tags", f"Use --hash {name}.", (("hash", name),))


def _of_number(name: str, sampled: pa.Array, rows: int, is_tamed: bool) -> Advice | None:
    numbers = values.numbers_of(sampled)
    numbers = numbers[~np.isnan(numbers)]
    if pa.types.is_integer(sampled.type) and looks.is_id(name, numbers):
        distinct = pc.count_distinct(sampled).as_py()
        is_unique = distinct == len(numbers) and np.ptp(numbers) > 0.9 * (rows - 1)
        option = "exclude" if is_unique else "hash" if distinct > _FEW_VALUES else "categorical"
        finding = "looks like an id, but is used as a number"
        return Advice(name, finding, f"Use --{option} {name}.", ((option, name),))
    if is_tamed or not looks.has_heavy_tail(numbers):
        return None
    log = f", or --derive '{_derived('log', name)} = log1p({Column(name)})'" * int(
        numbers.min() >= 0
    )
    finding = "has a heavy tail, so a few rows set its scale"
    return Advice(name, finding, f"Add --bins 32{log}.", (("bins", "32"),))


def _of_text(name: str, texts: pa.Array, is_left_out: bool, taken: Iterable[str]) -> Advice | None:
    how = ", not an identifier" if is_left_out else ", but is used as a category"
    if looks.is_iso_time(texts) and (made := _derived("time", name)) not in taken:
        definition = f"{made} = timestamp({Column(name)})"
        remedy = f"Use --derive '{definition}' --exclude {name}."
        finding = f"looks like times written as text{how}"
        return Advice(name, finding, remedy, (("derive", definition), ("exclude", name)))
    if looks.is_other_time(texts):
        remedy = "Store it as a timestamp, or as ISO text for --derive and timestamp(…)."
        return Advice(name, f"looks like times written as text{how}", remedy, (("exclude", name),))
    if looks.is_prose(texts):
        return Advice(name, f"looks like text{how}", f"Use --text {name}.", (("text", name),))
    if not is_left_out:
        return None
    if pc.count_distinct(texts).as_py() == len(texts):
        return Advice(name, "", "", (("exclude", name),))
    return Advice(name, "looks like an id that repeats", f"Use --hash {name}.", (("hash", name),))


def _derived(prefix: str, name: str) -> str:
    return f"{prefix}_" + re.sub(r"\W", "_", name)


def _of_pooling(step: Categorical) -> Advice:
    finding = f"has {step.pooled_share:.0%} of its rows pooled as (other)"
    if isinstance(step, Cross) or step.time_part:
        return Advice(step.name, finding, "Raise --max-levels.")
    remedy = f"Use --hash {step.column}, or raise --max-levels."
    return Advice(step.column, finding, remedy, (("hash", step.column),))


def warnings_of(advice: Iterable[Advice], takes_slots: bool, scale_free: bool) -> Iterator[str]:
    """Of many columns that are alike, the first few get a warning each."""
    alike = defaultdict(list)
    for each in advice:
        if each.finding and not (scale_free and "bins" in dict(each.options)):
            alike[re.sub(r"\d+%", "many", each.finding)].append(each)
    for finding, group in alike.items():
        for each in group[:_MOST_ALIKE]:
            needs_slots = not takes_slots and bool({"hash", "text"} & dict(each.options).keys())
            yield f"Column {each.column!r} {each.finding}. {each.remedy}{_WITH_SLOTS * needs_slots}"
        if rest := group[_MOST_ALIKE:]:
            yield f"Each of {listing(each.column for each in rest)} also {finding}."
