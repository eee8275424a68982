"""Telling a model's training rows among those that it is judged on."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from posixpath import basename

from streamclf.errors import DataError, listing
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedFile, FittedRowFinder
from streamclf.results import JobLog
from streamclf.rows.scan import FilteredFiles, Scan, batches_of
from streamclf.scoring.repeats import repeats_in, rows_are_alike
from streamclf.sources.contract import Shard


def fitted_rows_in(scan: Scan, model: FittedModel, log: JobLog) -> FittedRowFinder:
    """What tells those rows, once the data is known to have the columns for it."""
    overlap = FittedRowFinder.find(model.files, scan.catalog, model.columns)
    _require_columns(scan, overlap)
    if count := _rewritten_rows(scan, model, overlap):
        log.warn(
            f"Up to {count:,} of these rows may have been in the fit, which would flatter the "
            "model: the table has replaced the files that it read. Leave the fitted rows out with "
            "--where."
        )
    return overlap


def refuse_rewritten_rows(scan: Scan, model: FittedModel, known: FittedRowFinder) -> None:
    """For a guarantee: the fit's rows must not be in files that it did not read, or in an array."""
    files = scan.catalog.files
    ends = {n: max(end for _, end, _ in ranges) for n, ranges in known.ranges.items()}
    unread = {n: ends.get(n, 0) for n, file in enumerate(files) if ends.get(n, 0) < file.rows}
    repeats = repeats_in(
        model, scan.over([FilteredFiles(scan.where, unread if files else None)]), model.files
    )
    remedy = "A guarantee holds only on rows that the model has not seen."
    if repeats.found:
        raise DataError(
            f"The data holds rows that were in the fit, from {listing(repeats.found, 3)}. {remedy} "
            "Give other data, or leave the fitted rows out with --where."
        )
    # Values cannot clear the files that replaced these, so their paths must.
    are_alike = rows_are_alike(model)
    unclear = [entry for entry in model.files if are_alike or not entry.sketch]
    rewritten = {files[n].path for n in unread if n not in ends} & {e.path for e in unclear}
    replaced = [*repeats.possible, *sorted(rewritten)]
    if replaced or _rewritten_rows(scan, replace(model, files=unclear), known):
        which = listing(replaced, 3) if replaced else "files of this table"
        raise DataError(
            f"The fit read {which}, and the files that have replaced it may hold rows that were in "
            f"the fit. {remedy} Give such rows under new names in another folder."
        )


def _require_columns(scan: Scan, finder: FittedRowFinder) -> None:
    for name in finder.columns:
        scan.catalog.column(name, "in the fit's --where, which tells the fitted rows")


def _rewritten_rows(scan: Scan, model: FittedModel, known: FittedRowFinder) -> int:
    if not (moved := _rewritten(scan, model, known)).ranges:
        return 0
    _require_columns(scan, moved)
    some = scan.over([FilteredFiles(scan.where, dict.fromkeys(moved.ranges, 0))])
    shards = some.shards(moved.columns, len(moved.columns))
    return sum(scan.runtime.map(partial(_count, moved), shards, "Counting"))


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
