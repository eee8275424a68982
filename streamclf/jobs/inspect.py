"""Runs `inspect`: reports how a fit would use each column, and suggests a `fit` command."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import DataError, byte_size
from streamclf.expressions.names import names
from streamclf.features.labels.classes import Classes
from streamclf.features.layout import Layout
from streamclf.features.options import ColumnOptions
from streamclf.features.steps.bins import Binned
from streamclf.fitted.settings import FitSettings
from streamclf.learning.auto.columns import reported_uses
from streamclf.learning.auto.overview import overview_of, with_uses
from streamclf.learning.drafting.layout import draft_features, refuse_derived
from streamclf.learning.sampling import with_edges
from streamclf.learning.survey import take_survey
from streamclf.options import flag
from streamclf.results import JobLog, Result
from streamclf.rows.options import RowOptions
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.rows.target import Target
from streamclf.runtime.budget import PROCESS_BYTES
from streamclf.runtime.runtime import RunOptions, start
from streamclf.stores.redaction import redact_url
from streamclf.summaries.moments import Grouping


def inspect(data: Selection, settings: FitSettings, execution: RunOptions) -> Result:
    """Report the data's columns, its classes if there is a label, and the memory a fit needs."""
    log, settings = JobLog("inspect"), settings.checked()
    with start(execution) as runtime:
        scan = Scan.open(data, runtime, label=settings.label)
        log.table_versions = scan.catalog.table_versions
        log.label_counts = scan.catalog.label_counts
        catalog = scan.catalog
        refuse_derived(settings, scan)
        target = Target.bind(scan, settings.label, settings.weight) if settings.label else None
        unreadable = {c.name: c.problem for c in catalog.columns.values() if c.problem}
        log.warn_all([*catalog.warnings, *unreadable.values()])
        given = settings
        # Choosing the columns' uses fails with no rows or only one class. Report such data anyway.
        with suppress(DataError):
            settings = with_uses(settings, overview_of(scan, settings, tuple(unreadable)).uses)
        layout, left_out = draft_features(scan, target, settings, skip=unreadable)
        layout = with_edges(scan, target, layout, settings.bins)
        survey = take_survey(scan, target, layout, settings.max_levels)
        layout, identifiers = layout.learned(survey.of_steps, settings)
    log.warn_all(scan.fault_warnings())
    uses = reported_uses(layout, settings.column_uses)
    classes = Classes.of(survey.labels.values, rows=survey.labels.rows)
    layout = layout.hashing_for(len(classes), settings)
    counts = survey.labels.rows[classes.encode(survey.labels.values).argsort()]
    row_values = layout.row_values(len(classes))
    # The memory estimate omits id columns, which are the steps with their own `max_levels`.
    levels = sum(step.width for step in layout.categorical if not step.max_levels)
    grouping = Grouping(layout.numbers, levels, np.zeros(len(classes) or 2, np.int64), 1)
    task_bytes = grouping.peak_bytes + scan.batch_bytes(row_values)
    peak = PROCESS_BYTES + runtime.budget.threads * task_bytes
    if peak > runtime.budget.limit:
        log.warn(f"A fit would not fit in the limit of {byte_size(runtime.budget.limit)}.")
    by_class = {
        "classes": classes.to_json(),
        "class_counts": dict(zip(classes.texts, counts, strict=True)),
        **({} if classes.positive is None else {"positive": classes.to_json()[classes.positive]}),
        "dropped": survey.dropped,
    }
    values = {
        "rows": survey.rows,
        "files": len(catalog.files),
        "bytes": sum(file.size for file in catalog.files),
        "shards": len(
            scan.shards([*layout.columns, *(target.columns if target else ())], row_values)
        ),
        "features": layout.numbers + layout.levels + layout.slots,
        "memory_bytes": peak,
        "columns": _columns(scan, target, layout, left_out | identifiers),
        "column_uses": uses,
        "suggested_command": suggested_command(data, given),
    }
    return log.result(values | (by_class if target else {}))


def _columns(scan: Scan, target: Target | None, layout: Layout, left_out: dict[str, str]) -> Json:
    """Each column's type, use and feature count. Those from --derive and --cross come last."""
    columns = scan.catalog.columns
    types = {name: column.type for name, column in columns.items()}
    for step in layout.derived:
        types[step.name] = step.type(types.__getitem__)
    uses: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for name, use, width in _uses(layout):
        uses[name].append((use, width))
    uses |= {name: [(f"left out: {why}", 0)] for name, why in left_out.items()}
    uses |= {name: [("label", 0)] for name in (target.label_columns if target else ())}
    read, described = {name for step in layout.steps for name in step.columns}, {}
    for name in dict.fromkeys([*types, *uses]):
        idle = "unreadable" if name in columns and columns[name].problem else "not chosen"
        own = uses.get(name, [("in a derived column or a cross" if name in read else idle, 0)])
        if name in uses or not pa.types.is_struct(types[name]):
            described[name] = {
                "type": str(types.get(name, "cross")),
                "use": " and ".join(dict.fromkeys(use for use, _ in own)),
                "features": sum(width for _, width in own),
            }
    return described


def _uses(layout: Layout) -> Iterator[tuple[str, str, int]]:
    for number in layout.numeric:
        use = "number, on a log scale" if number.compression else "number"
        yield number.column, "vector" if number.length else use, number.length or 1
    for item in layout.categorical:
        use = "id" if item.max_levels else "category"
        use += ", rare values pooled" if item.pooled else ""
        yield item.column, "bins" if isinstance(item, Binned) else item.time_part or use, item.width
    for step in layout.sparse:
        yield step.column, step.use, step.width


def suggested_command(data: Selection, given: RowOptions) -> str:
    """The `streamclf fit` command line for the same rows, with the column options given."""
    declared = ColumnOptions.flags()
    options = {name: getattr(given, name) for name in declared}
    paths = data.source if isinstance(data.source, tuple) else ()
    # A path that starts with a dash would be taken for an option.
    words = ["streamclf", "fit", *("./" * p.startswith("-") + redact_url(p) for p in paths)]
    if data.labels and isinstance(table := data.labels.rows.source, tuple):
        words += ["--labels", redact_url(table[0]), "--on", ",".join(data.labels.keys)]
    words += ["--label", given.label or "LABEL"]
    words += ["--where", data.where.text] if data.where else []
    words += [] if data.table_version is None else ["--table-version", str(data.table_version)]
    words += ["--encoding", data.encoding] if data.encoding else []
    for name, value in options.items():
        if value == getattr(ColumnOptions, name):
            continue
        if declared[name].parse is names:
            value = [",".join(each if names(each) == (each,) else f"`{each}`" for each in value)]
        for each in value if isinstance(value, list | tuple) else [value]:
            words += [flag(name), str(each)]
    return " ".join(map(_quoted, [*words, "-o", "model/"]))


def _quoted(word: str) -> str:
    """Quote a word for the shell, with double quotes if it has an apostrophe and that is safe."""
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)
