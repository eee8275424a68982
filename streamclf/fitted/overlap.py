"""Telling a model's training rows among those that it is judged on."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from posixpath import basename

from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedFile, FittedRowFinder
from streamclf.results import JobLog
from streamclf.rows.scan import FilteredFiles, Scan, batches_of
from streamclf.sources.contract import Shard


def fitted_rows_in(scan: Scan, model: FittedModel, log: JobLog) -> FittedRowFinder:
    """What tells those rows, once the data is known to have the columns for it."""
    overlap = FittedRowFinder.find(model.files, scan.catalog, model.columns)
    moved = _rewritten(scan, model, overlap)
    for name in (*overlap.columns, *moved.columns):
        scan.catalog.column(name, "in the fit's --where, which tells the fitted rows")
    if moved.ranges:
        some = scan.over([FilteredFiles(scan.where, dict.fromkeys(moved.ranges, 0))])
        shards = some.shards(moved.columns, len(moved.columns))
        if count := sum(scan.runtime.map(partial(_count, moved), shards, "Counting")):
            log.warn(
                f"Up to {count:,} of these rows may have been in the fit, which would flatter the "
                "model and void a guarantee: the table has replaced the files that it read. Leave "
                "the fitted rows out with --where."
            )
    return overlap


def _rewritten(scan: Scan, model: FittedModel, known: FittedRowFinder) -> FittedRowFinder:
    """Rows that pass the fit's filter, in new files of a partition that has lost a fitted one."""
    live = {(table.id, file.location.name) for table in scan.catalog.tables for file in table.files}
    gone: dict[tuple[str | None, str | None], dict[str | None, FittedFile]] = defaultdict(dict)
    for entry in model.files:
        if entry.table and (entry.table, basename(entry.path)) not in live:
            gone[entry.table, entry.partition][entry.where] = entry
    return FittedRowFinder.of(
        {
            number: [replace(entry, end_row=file.rows) for entry in entries.values()]
            for number, file in enumerate(scan.catalog.files)
            if number not in known.ranges and (entries := gone.get((file.table, file.partition)))
        }
    )


def _count(finder: FittedRowFinder, shard: Shard) -> int:
    return sum(map(finder.rows_in, batches_of([shard])))
