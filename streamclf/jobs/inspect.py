"""What a fit would make of some data, from its footers and a survey."""

import numpy as np
import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import byte_size
from streamclf.features.classes import Classes
from streamclf.features.layout import Layout
from streamclf.fitted.settings import FitSettings
from streamclf.results import JobLog, Result
from streamclf.rows.columns import draft_features
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.rows.survey import take_survey
from streamclf.rows.target import Target
from streamclf.runtime.budget import PROCESS_BYTES
from streamclf.runtime.runtime import RunOptions, start
from streamclf.summaries.groups import Grouping


def inspect(data: Selection, settings: FitSettings, execution: RunOptions) -> Result:
    """An empty label in the settings means that there is none."""
    log, settings = JobLog("inspect"), settings.checked()
    with start(execution) as runtime:
        scan = Scan.open(data, runtime)
        catalog = scan.catalog
        target = Target.bind(scan, settings.label, settings.weight) if settings.label else None
        unreadable = {c.name: c.problem for c in catalog.columns.values() if c.problem}
        log.warn_all([*catalog.warnings, *unreadable.values()])
        layout, left_out = draft_features(scan, target, settings, skip=unreadable)
        survey = take_survey(scan, target, layout, settings.max_levels)
    log.warn_all(scan.fault_warnings())
    layout, identifiers = layout.learned(survey.of_steps, settings)
    classes = Classes.of(survey.labels.values)
    layout = layout.hashing_for(len(classes), settings)
    counts = survey.labels.rows[classes.encode(survey.labels.values).argsort()]
    row_values = layout.row_values(len(classes))
    grouping = Grouping(layout.numbers, layout.levels, np.zeros(len(classes) or 2, np.int64), 1)
    task_bytes = grouping.peak_bytes + scan.batch_bytes(row_values)
    peak = PROCESS_BYTES + runtime.budget.threads * task_bytes
    if peak > runtime.budget.limit:
        log.warn(f"A fit would not fit in the limit of {byte_size(runtime.budget.limit)}.")
    by_class = {
        "classes": classes.to_json(),
        "class_counts": dict(zip(classes.texts, counts, strict=True)),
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
    }
    return log.result(values | (by_class if target else {}))


def _columns(scan: Scan, target: Target | None, layout: Layout, left_out: dict[str, str]) -> Json:
    uses: dict[str, tuple[str, int]] = {n: (f"left out: {why}", 0) for n, why in left_out.items()}
    for number in layout.numeric:
        uses[number.column] = ("number", 1) if number.length is None else ("vector", number.length)
    for item in layout.categorical:
        earlier, width = uses.get(item.column, ("", 0))
        use = item.time_part or ("category, rare values pooled" if item.pooled else "category")
        uses[item.column] = (f"{earlier} and {use}" if earlier else use, width + item.width)
    for step in layout.sparse:
        uses[step.column] = (step.use, step.width)
    if target:
        uses |= dict.fromkeys(target.label_columns, ("label", 0))
    described = {}
    for name, column in scan.catalog.columns.items():
        use, width = uses.get(name, ("unreadable" if column.problem else "not chosen", 0))
        if name in uses or not pa.types.is_struct(column.type):
            described[name] = {"type": str(column.type), "use": use, "features": width}
    return described
