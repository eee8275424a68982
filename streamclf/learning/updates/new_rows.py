"""Finds the rows that an update must read, and refuses any that the model would count twice.

`old` is the model being updated, and a "fitted" file or row is one that it was trained on. An
"entry" is the model's record of one fitted file. A "table" is a Delta or Iceberg table.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from posixpath import basename
from typing import Any

import pyarrow as pa

from streamclf.errors import DataError, listing
from streamclf.expressions.conditions import Comparison, Junction, Membership, Negation
from streamclf.expressions.expression import Expression, parse, parse_value
from streamclf.expressions.operations import text_digest
from streamclf.expressions.terms import Call, Term
from streamclf.features.values import is_string, value_type
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedFile, recognise
from streamclf.results import JobLog
from streamclf.rows.scan import FilteredFiles, Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import Runtime
from streamclf.scoring.training_rows import (
    IN_MEMORY,
    Repeat,
    edited_files,
    live_files,
    missing_files,
    repeats_in,
)
from streamclf.sources.contract import LABELS_STAMP, Catalog, InputFile, Shard, Snapshot
from streamclf.sources.memory import MemoryCatalog

_REFIT = "Give --sync, with all the data that the model should hold, or fit it afresh."
_ALLOW = "If they are new observations, give --allow-repeats."


def under_last_filter(old: FittedModel, data: Selection) -> Selection:
    """Give `data` the model's last `--where`, if `data` is only file paths, with no filter."""
    if data.where or data.arrays or not old.where or not isinstance(data.source, tuple):
        return data
    return replace(data, where=parse(old.where))


def new_rows(
    old: FittedModel, data: Selection, runtime: Runtime, log: JobLog, allow_repeats: bool
) -> Scan:
    """Return a scan of the rows in `data` that the model has not been trained on."""
    if isinstance(data.source, MemoryCatalog):
        rows_before = int(old.class_rows.sum()) + sum(old.result["dropped"].values())
        data = replace(data, source=replace(data.source, first_row=rows_before))
    scan = Scan.open(under_last_filter(old, data), runtime, old.as_fitted)
    if not scan.arguments:
        return scan
    if scan.where and (hidden := without_excluded_values(scan.where, scan.catalog)).canonical in {
        f.where for f in old.files
    }:
        scan = scan.over([FilteredFiles(hidden)])
    where, files = scan.where, scan.catalog.files
    text = where.canonical if where else None
    if data.arrays:
        known = recognise([f for f in old.files if f.where == text], scan.catalog, old.columns)[0]
        unknown = {file.path for index, file in enumerate(files) if index not in known}
        again = unknown & {entry.path for entry in old.files}
        if unsketched := sorted(again & {entry.path for entry in old.files if not entry.sketch}):
            raise DataError(f"Rows of {listing(unsketched, 3)} may count twice. {_REFIT}")
    else:
        known, again = _recognised(old, scan), set()
        _refuse_edits(old, scan, known)
    present = {file.path for file in files}
    first_rows, refiltered, copies = {}, {}, []
    for index, file in enumerate(files):
        entries = known.get(index, [])
        if entries and entries[0].path != file.path:
            # A copy of a fitted file is skipped, unless the original is in the data too. Then the
            # copy's rows count as new, just as `fit` would count both files.
            entries = [] if entries[0].path in present else entries
            copies += [file.path] * bool(entries)
        end = max((entry.end_row for entry in entries), default=0)
        if end < file.rows:
            first_rows[index] = end
        if others := [entry for entry in entries if entry.where != text]:
            refiltered[index] = others
    if copies:
        log.warn(f"Skipped as copies of files that the model has seen: {listing(copies, 3)}.")
    if refiltered:
        _refuse_if_selected(
            scan.over([FilteredFiles(where, dict.fromkeys(refiltered, 0))]), refiltered
        )
    accounted = {entries[0].path for entries in known.values()}
    for table in scan.catalog.tables:
        own = [files[index] for index in first_rows if files[index].table == table.id]
        _check_log(table, [f for f in old.files if f.path not in accounted], own, log)
    new = scan.over([FilteredFiles(where, first_rows)])
    accounted |= present - again
    if scan.catalog.label_columns and files:
        _refuse_changed_labels(old, scan, [e for e in old.files if e.path not in accounted])
    if not allow_repeats:
        _refuse_repeats(old, new, accounted, again)
    return new


def _check_log(
    table: Snapshot, seen: Sequence[FittedFile], new: Sequence[InputFile], log: JobLog
) -> None:
    """Raise if a table moved fitted rows into new files. Warn if it only deleted fitted files."""
    live = {(file.partition, file.location.name): file.state for file in table.files}
    lost = [
        entry
        for entry in seen
        if entry.table == table.id
        and live.get((entry.partition or "", basename(entry.path)), "")
        not in entry.fingerprint.split("+")
    ]
    if not lost:
        return
    since = lost[0].version or 0  # the table's version when the oldest lost file was read
    names = [basename(entry.path) for entry in lost]
    rewritten = table.rewrote(set(names), since) if new else False
    change = (
        f"Since version {since}, the table {table.address} has "
        f"{'rewritten' if rewritten else 'dropped'} files that the model took in: "
        f"{listing(names, 2)}."
    )
    if rewritten:
        raise DataError(f"{change} Their rows would count twice. {_REFIT}")
    if rewritten is None and {entry.partition for entry in lost} & {f.partition for f in new}:
        raise DataError(
            f"{change} New files are in their partition, as after an overwrite, so their rows may "
            f"count twice. {_REFIT}"
        )
    log.warn(f"{change} Their rows stay counted: --sync forgets them.")


def _refuse_repeats(
    old: FittedModel, new: Scan, accounted: Collection[str], again: Collection[str]
) -> None:
    """Raise if the new files hold rows that the model already has.

    `accounted` has the paths of the files that the update's data holds, unchanged or as a copy.
    `again` has the paths of fitted files whose contents were not recognised, and will be reread.
    """
    # Skip the fitted files that a table still lists: it has not rewritten them into new files.
    live = live_files(new)
    entries = [entry for entry in old.files if (entry.table, basename(entry.path)) not in live]
    repeats = repeats_in(old, new, [e for e in entries if e.sketch or e.path not in accounted])
    unsure = {each.path for each in repeats.found}.difference(accounted)
    gone = {IN_MEMORY, *again, *missing_files([e for e in entries if e.path in unsure], new)}

    def counts_twice(repeat: Repeat) -> bool:
        signs = [repeat.path in gone, repeat.overlap.is_mostly]
        # Daily snapshots often repeat rows. So new rows in another hive partition than the fitted
        # file's are copies only if that file is gone, the rows mostly match, and the labels agree.
        if repeat.is_other_partition:
            return all(signs) and not repeat.is_relabelled
        return all(signs) if repeat.is_relabelled else any(signs)

    if twice := [each.path for each in repeats.found if counts_twice(each)]:
        once = "" if gone.issuperset(twice) else " Leave out either the old files or the new."
        raise DataError(
            f"The new files hold rows that the model took in from {listing(twice, 3)}, which would "
            f"count twice. {_REFIT}{once} {_ALLOW}"
        )
    if possible := sorted({*repeats.replaced, *repeats.moved}):
        raise DataError(
            f"{listing(possible, 3)} is gone, and the new files may hold its rows, which would "
            f"count twice. {_REFIT} {_ALLOW}"
        )


def _refuse_changed_labels(old: FittedModel, scan: Scan, absent: Sequence[FittedFile]) -> None:
    """Raise if `--labels` relabels rows in `absent`, the fitted files that `scan` leaves out."""
    table_stamp = scan.catalog.files[0].stamp.partition(LABELS_STAMP)[2]
    stale = [entry for entry in absent if entry.sketch and table_stamp not in (entry.stamp or "")]
    gone = set(missing_files(stale, scan))
    if stale := [entry for entry in stale if entry.path not in gone]:
        whole = _with_files(old, scan, stale)
        paths = {entry.path for entry in stale}
        known = {n: own for n, own in _recognised(old, whole).items() if own[0].path in paths}
        _refuse_edits(old, whole, known)


def _refuse_edits(old: FittedModel, scan: Scan, known: Mapping[int, Sequence[FittedFile]]) -> None:
    if edited := [
        scan.catalog.files[index].path for index in sorted(edited_files(old, scan, known))
    ]:
        if not scan.catalog.label_columns:
            raise _changed(edited)
        raise DataError(
            f"Rows of {listing(edited, 5)}, or their labels in --labels, have changed since the "
            f"model took them in. {_REFIT} The table must hold the old rows' labels too."
        )


def _with_files(old: FittedModel, new: Scan, absent: Collection[FittedFile]) -> Scan:
    """Reopen the paths of the scan `new` with no filter, adding the fitted files in `absent`."""
    paths = (*new.arguments, *sorted({entry.path for entry in absent if not entry.table}))
    data = Selection(paths, table_version=new.catalog.table_versions, encoding=new.encoding)
    scan = Scan.open(data, new.runtime, old.as_fitted)
    join: Any = new.catalog
    return join.over(scan) if new.catalog.label_columns else scan


def _recognised(old: FittedModel, scan: Scan) -> dict[int, list[FittedFile]]:
    known, changed = recognise(old.files, scan.catalog, old.columns)
    if changed:
        raise _changed(changed)
    return known


def _changed(paths: Sequence[str]) -> DataError:
    return DataError(f"{listing(paths, 5)} changed after the model took it in. {_REFIT}")


def _refuse_if_selected(scan: Scan, seen: dict[int, list[FittedFile]]) -> None:
    """Raise if the scan's filter selects a row from a range fitted under a different filter."""
    work = partial(_first_seen_file, seen)
    for index in scan.runtime.map(work, scan.shards([], 1), "Checking filters"):
        if index is not None:
            before, now = seen[index][-1].where or "none", scan.where or "none"
            raise DataError(
                f"{scan.catalog.files[index].path} was taken in under the filter ({before}) and is "
                f"now given ({now}). Give a filter that selects only new files, or --sync, or "
                "fit afresh."
            )


def _first_seen_file(seen: dict[int, list[FittedFile]], shard: Shard) -> int | None:
    for batch in batches_of([shard]):
        files, rows = batch.file_indices(), batch.row_numbers()
        for file in {run.file for run in batch.runs}:
            own = rows[files == file]
            if any(((own >= e.first_row) & (own < e.end_row)).any() for e in seen[file]):
                return file
    return None


def with_fitted_rows(old: FittedModel, new: Scan) -> Scan:
    """Return a scan of the new rows and all the fitted rows. Old files keep their old filters."""
    needs = f"This {old.settings.model} model needs all its files for an update"
    if not old.files or not new.arguments:
        raise DataError(f"{needs}, and data in memory is in none. Fit it again on all the rows.")
    found = {entries[0].path for entries in _recognised(old, new).values()}
    absent = {entry.path: entry for entry in old.files if entry.path not in found}
    scan = new
    if absent:
        try:
            scan = _with_files(old, new, absent.values())
        except DataError as error:
            raise DataError(f"{needs}. {error} To forget its rows, give --sync.") from error
        found = {entries[0].path for entries in _recognised(old, scan).values()}
        if lost := [path for path in absent if absent[path].table and path not in found]:
            raise DataError(f"{needs}, and no table in the data has {listing(lost, 3)}. {_REFIT}")
    fresh = {new.catalog.files[index].path for index in new.segments[0].first_rows or {}}
    known, text = _recognised(old, scan), new.where.canonical if new.where else None
    by_filter: dict[str | None, dict[int, int]] = defaultdict(dict)
    for index, file in enumerate(scan.catalog.files):
        filters = {entry.where for entry in known.get(index, [])}
        if file.path in fresh:
            filters = filters | {text} if file.appendable else {text}
        if len(filters) > 1:
            raise DataError(f"{needs}, and {file.path} has rows under several filters. Fit afresh.")
        for where in filters:
            by_filter[where][index] = 0
    order: Sequence[str | None] = sorted(by_filter, key=lambda where: where == text)
    segments = [FilteredFiles(parse(where) if where else None, by_filter[where]) for where in order]
    return replace(scan, arguments=new.arguments).over(segments)


def without_excluded_values(where: Expression, catalog: Catalog) -> Expression:
    """The same filter, with each text or integer that it excludes replaced by a hash.

    A model stores its filter, so `user != 'ann'` would otherwise keep the name that it excludes.
    """
    types = {name: catalog.columns[name].type for name in where.columns}

    def hidden(term: Term, is_negated: bool) -> Term:
        if isinstance(term, Junction):
            return replace(term, conditions=tuple(hidden(c, is_negated) for c in term.conditions))  # type: ignore[misc]
        if isinstance(term, Negation):
            return replace(term, part=hidden(term.part, not is_negated))  # type: ignore[arg-type]
        if isinstance(term, Comparison) and term.op == ("==" if is_negated else "!="):
            literals = (term.literal,)
        elif isinstance(term, Membership) and is_negated:
            literals = term.literals  # type: ignore[assignment]
        else:
            return term
        kind = value_type(parse_value(str(term.operand)).check(types))
        if is_string(kind) and all(isinstance(each, str) for each in literals):
            texts = list(map(str, literals))
        elif pa.types.is_integer(kind) and all(map(_is_whole, literals)):
            texts = [str(int(each)) for each in literals]
        else:
            return term
        if isinstance(term.operand, Call) and term.operand.function == "digest":
            return term
        operand, digests = Call("digest", (term.operand,)), tuple(map(text_digest, texts))
        if isinstance(term, Membership):
            return Membership(operand, digests)
        return Comparison(operand, term.op, digests[0])

    return parse(str(hidden(where.root, False)))


def _is_whole(literal: object) -> bool:
    return isinstance(literal, Decimal) and literal == literal.to_integral_value()
