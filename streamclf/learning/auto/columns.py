"""Chooses each column's "use" for `--model auto`: as a number, category, id, text or time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import listing
from streamclf.features import values
from streamclf.features.layout import Layout
from streamclf.features.steps.hashing import Hashed, Text
from streamclf.features.steps.levels import Categorical
from streamclf.features.steps.numbers import Numeric
from streamclf.features.uses import ColumnUse, use_of_number, use_of_text
from streamclf.fitted.settings import FitSettings
from streamclf.rows.options import RowOptions
from streamclf.rows.scan import Scan

Uses = Mapping[str, ColumnUse]

_BINS, _MOST_BINNED = 16, 64
_MOST_ONE_PASS_LEVELS = 1000  # in all columns together, since XᵀX grows with the total squared
_NOT_NEEDED = "the model cannot read its ids or text, as --model logistic or blend can"


def tag_columns(scan: Scan, left_out: Mapping[str, str]) -> list[str]:
    """Return the columns in `left_out` that hold lists of texts or integers, such as tags."""
    kinds = {name: scan.catalog.columns[name].type for name in left_out.keys() & scan.selected}
    items = {n: kind.value_type for n, kind in kinds.items() if hasattr(kind, "value_field")}
    is_code = values.is_string, pa.types.is_integer
    return [n for n in left_out if n in items and any(test(items[n]) for test in is_code)]


def choose_uses(
    layout: Layout, table: pa.RecordBatch, y: Array | None, rows: int, settings: RowOptions
) -> dict[str, ColumnUse]:
    """Choose the use of each column of scalar numbers or text that --categorical does not name.

    `table` is a sample, `y` is its rows' classes, and `rows` is the row count of all the data.
    """
    table, uses = layout.derive(table), {}
    named = {*(settings.features or ()), *(step.name for step in layout.derived)}
    steps: list[Numeric | Categorical] = [*layout.numeric, *layout.categorical]
    for step in steps:
        name = step.column
        is_given = any(name == each or fnmatchcase(name, each) for each in settings.categorical)
        if is_given or table.schema.get_field_index(name) < 0:
            continue
        column = table.column(name)
        if isinstance(step, Numeric) and step.decimal_mark:
            # These numbers are stored as text, and one-hot levels would tell "NA" from null.
            # So `y` is withheld, which skips the test of whether the numbers act as categories.
            use = use_of_number(name, step.read(table), rows, None, name in named)
            uses[name] = replace(use, decimal_mark=step.decimal_mark)
        elif isinstance(step, Numeric) and step.length is None:
            uses[name] = use_of_number(name, column, rows, y, name in named)
        elif type(step) is Categorical and not step.time_part and values.is_string(column.type):
            uses[name] = use_of_text(column, rows, name in named)
    for name, use in uses.items():
        if not settings.standardize:
            use = replace(use, compression=())
        if settings.max_levels != RowOptions.max_levels and use.levels:
            use = replace(use, levels=-1)
        uses[name] = use
    return uses


def uses_for(settings: FitSettings, uses: Uses, is_alone: bool) -> dict[str, ColumnUse]:
    """Adapt the columns' uses to what the model in `settings` supports.

    `is_alone` means that neither logistic regression nor a blend is being tried. Only then may
    least squares read hashed ids and text, for which it needs many passes.
    """
    model, adapted = settings.model, dict(uses)
    is_one_pass = model == "least-squares" and (settings.keep_summaries or not is_alone)
    if is_one_pass or not settings.sparse_use:
        for name, use in uses.items():
            if use.hashed or use.use == "text" or (use.number and use.levels):
                adapted[name] = _without_codes(use)
        counts = {name: use.distinct for name, use in adapted.items() if use.levels}
        counts = {name: min(count, settings.max_levels) for name, count in counts.items()}
        while sum(counts.values()) > _MOST_ONE_PASS_LEVELS and not is_alone:
            widest = max(counts, key=lambda name: counts[name])
            adapted[widest] = _without_codes(uses[widest])
            del counts[widest]
        return {name: replace(use, levels=-bool(use.levels)) for name, use in adapted.items()}
    varied = [name for name, use in uses.items() if use.number and use.distinct > 2]
    takes_bins = model in ("logistic", "blend") and not settings.bins
    if takes_bins and len(varied) <= _MOST_BINNED:
        adapted |= {name: replace(uses[name], bins=_BINS) for name in varied}
    return adapted


def _without_codes(use: ColumnUse) -> ColumnUse:
    if use.number:
        return replace(use, use="number", levels=0, hashed=False)
    return ColumnUse(use.use, reason=use.reason or _NOT_NEEDED)


def reported_uses(layout: Layout, uses: Uses) -> dict[str, str]:
    """Return the name of each feature column's use, for `column_uses` in a job's result."""
    found: dict[str, str] = {}
    steps: list[Any] = [*layout.numeric, *layout.categorical, *layout.sparse]
    for step in steps:
        if step.column in uses:
            use = uses[step.column].use
        elif isinstance(step, Categorical):
            use = "time" if step.time_part else "category"
        elif isinstance(step, Hashed | Text):
            use = "id" if isinstance(step, Hashed) else "text"
        else:
            use = "vector" if getattr(step, "length", None) else "number"
        found.setdefault(step.column, use)
    return found


def unused_advice(layout: Layout, uses: Uses, tags: Sequence[str]) -> Iterator[str]:
    """Warn a user who gave --model of the columns that --model auto would read differently."""
    numbers = {step.column for step in layout.numeric}
    ids = [name for name, use in uses.items() if name in numbers and use.use != "number"]
    findings = {
        "ids stored as numbers (--categorical or --hash)": ids,
        "ids with too many values for a category (--hash)": [
            name for name, use in uses.items() if name not in numbers and use.use == "id"
        ],
        "lists of tags (--hash)": tags,
        "free text (--text)": [name for name, use in uses.items() if use.use == "text"],
        "times stored as text (--derive with timestamp())": [
            name for name, use in uses.items() if use.use == "time"
        ],
    }
    if found := [f"{listing(names, 5)} as {what}" for what, names in findings.items() if names]:
        yield f"Without --model, a fit would read {'; '.join(found)}."
