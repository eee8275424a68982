"""Finds a model's training rows in other data, so that they are not taken for new rows.

Files that the fit read are recognised by `fitted/provenance.py`. This module also finds rows that
have been copied or rewritten into other files. For that, a model stores sketches: samples of row
hashes, one for each training file and one for any training rows that were given in memory.
`row_matches.py` compares the sketches with the data. A "table" here is a Delta or Iceberg table.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from posixpath import basename, dirname

import numpy as np

from streamclf.errors import DataError, UsageError, listing
from streamclf.expressions.expression import parse
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedFile, FittedRowFinder, in_other_partitions
from streamclf.results import JobLog
from streamclf.rows.scan import FilteredFiles, Scan, batches_of
from streamclf.rows.sketches import CHECKSUM, LABEL_CHECKSUM, ROWS, FileSketches, RowSketch
from streamclf.rows.target import ARRAY_COLUMNS, Target
from streamclf.scoring.matching import encoder_for
from streamclf.scoring.row_matches import Comparison, Overlap
from streamclf.sources.contract import LABELS_STAMP, Shard
from streamclf.stores.file_operations import describe
from streamclf.stores.locations import Location

IN_MEMORY = "the rows in memory"  # the path shown for training rows that were in no file
_LEAST_RELABELLED = 0.1  # matched rows are copies unless over this share have a different label


def fitted_rows_in(
    scan: Scan, model: FittedModel, log: JobLog, refuses_copies: bool = False
) -> FittedRowFinder:
    """Locate the scan's rows that the fit read, and estimate how many more are copies of such rows.

    With `refuses_copies`, raise a `DataError` if other files may hold copies of training rows.
    """
    known, files = (
        FittedRowFinder.find(model.files, scan.catalog, model.columns),
        scan.catalog.files,
    )
    _require_columns(scan, known)
    ends = {n: max(end for _, end, _ in ranges) for n, ranges in known.ranges.items()}
    unread = {n: ends.get(n, 0) for n, file in enumerate(files) if ends.get(n, 0) < file.rows}
    unread_rows = scan.over([FilteredFiles(scan.where, unread if files else None)])
    repeats = repeats_in(model, unread_rows, model.files)
    # If sketches cannot identify a file's rows, suspect any new file at a training file's path.
    are_alike = _rows_are_alike(model)
    unclear = [entry for entry in model.files if are_alike or not entry.sketch]
    rewritten = {files[n].path for n in unread if n not in ends} & {e.path for e in unclear}
    in_table = _count_rewritten_rows(scan, replace(model, files=unclear), known)
    if refuses_copies:
        _refuse_for_guarantee(repeats, sorted(rewritten), in_table)
    rows = sum(each.overlap.rows for each in repeats.found if not each.is_relabelled)
    replaced = {*repeats.replaced, *rewritten} - {each.path for each in repeats.found}
    doubtful = sum(int(e.sketch.sums[ROWS]) for e in model.files if e.sketch and e.path in replaced)
    if doubtful := max(doubtful, in_table):
        log.warn(
            f"Up to {doubtful:,} of these rows are counted as training rows, since their files "
            "have replaced those of the fit, and their values cannot tell them from new rows."
        )
    return replace(known, copied_rows=max(round(rows), doubtful))


def _refuse_for_guarantee(repeats: Repeats, rewritten: Sequence[str], in_table: int) -> None:
    reason = "A guarantee holds only on rows that the model has not seen."
    if paths := [each.path for each in repeats.found]:
        raise DataError(
            f"The data holds rows that were in the fit, from {listing(paths, 3)}. {reason} "
            "Give other data, or leave the fitted rows out with --where."
        )
    if repeats.moved:
        raise DataError(
            f"The fit read {listing(repeats.moved, 3)}, which is gone, and the data may hold rows "
            f"that were in the fit: they are too alike to tell. {reason} Give only new rows, in "
            "another folder and fewer than those files had."
        )
    if (replaced := [*repeats.replaced, *rewritten]) or in_table:
        which = listing(replaced, 3) if replaced else "files of this table"
        raise DataError(
            f"The fit read {which}, and the files that have replaced it may hold rows that were in "
            f"the fit. {reason} Give new rows under new names in another folder."
        )


def _require_columns(scan: Scan, finder: FittedRowFinder) -> None:
    for name in finder.columns:
        scan.catalog.column(name, "in the fit's --where, which tells the fitted rows")


def _count_rewritten_rows(scan: Scan, model: FittedModel, known: FittedRowFinder) -> int:
    """Count the rows that may be training rows which a table has moved to new files."""
    if not (moved := _find_rewritten(scan, model, known)).ranges:
        return 0
    _require_columns(scan, moved)
    some = scan.over([FilteredFiles(scan.where, dict.fromkeys(moved.ranges, 0))])
    shards = some.shards(moved.columns, len(moved.columns))
    return sum(scan.runtime.map(partial(_count, moved), shards, "Counting"))


def _find_rewritten(scan: Scan, model: FittedModel, known: FittedRowFinder) -> FittedRowFinder:
    """In partitions that lost training files, find new files' rows that pass the fit's filter."""
    live = live_files(scan)
    lost: dict[tuple[str | None, str | None], dict[str | None, FittedFile]] = defaultdict(dict)
    for entry in model.files:
        if entry.table and (entry.table, basename(entry.path)) not in live:
            lost[entry.table, entry.partition][entry.where] = entry
    return FittedRowFinder.of(
        {
            number: [replace(entry, end_row=file.rows) for entry in entries.values()]
            for number, file in enumerate(scan.catalog.files)
            if number not in known.ranges and (entries := lost.get((file.table, file.partition)))
        }
    )


def _count(finder: FittedRowFinder, shard: Shard) -> int:
    return sum(map(finder.rows_in, batches_of([shard])))


@dataclass(frozen=True)
class Repeat:
    """A training file whose rows were found again in a scan, by their features."""

    path: str
    overlap: Overlap
    is_other_partition: bool  # whether every scanned file is in another hive partition

    @property
    def is_relabelled(self) -> bool:
        """Whether so many labels differ that the rows are new observations, not copies."""
        return self.overlap.relabelled > (0 if self.is_other_partition else _LEAST_RELABELLED)


@dataclass(frozen=True)
class Repeats:
    """The training files whose rows a scan holds again, or may hold."""

    found: Sequence[Repeat] = ()
    # The next two list training files that are gone, and whose rows no match has proved present.
    replaced: Sequence[str] = ()  # the scan has a file in the same folder, or of the same name
    moved: Sequence[str] = ()  # the scan may hold all the rows of these files, in any folder


def repeats_in(model: FittedModel, scan: Scan, entries: Sequence[FittedFile]) -> Repeats:
    """Search the scan once for the rows of these training files, and those fitted from memory."""
    first_rows = scan.segments[0].first_rows
    files = [f for n, f in enumerate(scan.catalog.files) if first_rows is None or n in first_rows]
    memory = [FittedFile(IN_MEMORY, "", None, 0, 0, sketch=s) for s in [model.memory_rows] if s]
    if not (entries or memory) or not scan.shards([], 1):
        return Repeats()
    folders = {dirname(file.path) for file in files}

    def is_other_partition(path: str) -> bool:
        return bool(folders) and all(in_other_partitions(path, f"{each}/") for each in folders)

    sketched = [entry for entry in (*entries, *memory) if entry.sketch]
    suspects = [entry for entry in entries if not entry.sketch]
    found, moved = [], []
    columns = encoder_for(model.encoder, scan).layout.columns
    if sketched and set(columns) <= scan.catalog.columns.keys():
        row_values, target = model.encoder.layout.row_values(1), _own_target(model, scan)
        comparison = Comparison(
            _sketches([*model.files, *memory]), scan, columns, row_values, target
        )
        for entry, overlap in zip(sketched, comparison.overlaps(_sketches(sketched)), strict=True):
            if overlap.is_found:
                found.append(Repeat(entry.path, overlap, is_other_partition(entry.path)))
            elif overlap.may_be_whole and entry.path != IN_MEMORY:
                suspects.append(entry)
        # Suspect a move to another folder only if the scan may hold every missing file's rows.
        if files and _sketches(suspects):
            near = [e for e in entries if e.sketch and not is_other_partition(e.path)]
            gone = set(missing_files(near, scan))
            if gone and comparison.may_hold(_sketches([e for e in near if e.path in gone])):
                moved = sorted(gone)
    # A fitted file may have been replaced if the scan reads its folder, or a file with the same
    # folder name and file name elsewhere. A table's files with no sketch are skipped here, since
    # the table's own list of files shows whether they were rewritten.
    endings = {_folder_and_name(file.path): file.path for file in files}
    replaced = [
        entry
        for entry in suspects
        if (entry.sketch or not entry.table)
        and (dirname(entry.path) in folders or _has_namesake(entry.path, endings))
    ]
    return Repeats(found, missing_files(replaced, scan), moved)


def _sketches(entries: Sequence[FittedFile]) -> list[RowSketch]:
    return [entry.sketch for entry in entries if entry.sketch]


def _own_target(model: FittedModel, scan: Scan) -> Target | None:
    """Return a reader of the label that the fit used, or None if the scan lacks that label."""
    try:
        return Target.bind(scan, model.settings.label)
    except (DataError, UsageError):
        return None


def _rows_are_alike(model: FittedModel) -> bool:
    """Whether most distinct training rows occur more than once, so that a match proves little."""
    sketches = _sketches(model.files)
    return bool(sketches) and bool(np.mean(RowSketch.union(sketches).counts > 1) > 0.5)


def missing_files(entries: Collection[FittedFile], scan: Scan) -> list[str]:
    """Return the paths of the files that their table no longer lists, or that no longer exist."""
    tables = {table.id for table in scan.catalog.tables}
    live = live_files(scan)
    dropped = [e for e in entries if e.table in tables and (e.table, basename(e.path)) not in live]
    listed = {file.path for file in scan.catalog.files}
    paths = [e.path for e in entries if e.table not in tables and e.path not in listed]
    return [*(entry.path for entry in dropped), *(path for path in paths if not _exists(path))]


def edited_files(
    model: FittedModel, scan: Scan, known: Mapping[int, Sequence[FittedFile]]
) -> set[int]:
    """Return the numbers of the scan's files whose rows have changed since the fit read them.

    `known` gives the model's records of each file, by file number. Only files with a new stamp are
    read. If a stamp changed only through the `--labels` data, the features are not compared.
    """
    settings, files = model.settings, scan.catalog.files
    touched: dict[tuple[str | None, int, int], dict[int, FittedFile]] = defaultdict(dict)
    for number, entries in known.items():
        for place, entry in enumerate(entries):
            if entry.sketch and entry.stamp != files[number].stamp:
                own_stamps = {
                    (s or "").split(LABELS_STAMP)[0] for s in (entry.stamp, files[number].stamp)
                }
                check = LABEL_CHECKSUM if len(own_stamps) == 1 else CHECKSUM
                touched[entry.where, place, check][number] = entry
    filters = {text: parse(text) for text, _, _ in touched if text}
    features = encoder_for(model.encoder, scan).layout.columns if touched else ()
    needed = {*features, *(name for where in filters.values() for name in where.columns)}
    has_arrays = {*model.columns, settings.label, settings.weight} & {*ARRAY_COLUMNS}
    if not touched or has_arrays or not needed <= scan.catalog.columns.keys():
        return set()
    target = Target.bind(scan, settings.label, settings.weight, settings.group)
    edited = set()
    for (text, _, check), own in touched.items():
        empty = FileSketches(features if check == CHECKSUM else (), target.reserved_columns, 1)
        first_rows = {number: entry.first_row for number, entry in own.items()}
        some = scan.over([FilteredFiles(filters.get(text or ""), first_rows)])
        shards = some.shards([*empty.features, *target.columns], model.encoder.layout.row_values(1))
        ends = {number: entry.end_row for number, entry in own.items()}
        work = partial(_sketch_fitted_rows, target, empty, ends)
        now = some.reduce(work, shards, "Checking files").by_file
        edited |= {
            number
            for number, entry in own.items()
            if number not in now
            or (entry.sketch and entry.sketch.sums[check] != now[number].sums[check])
        }
    return edited


def _sketch_fitted_rows(
    target: Target, sketches: FileSketches, ends: Mapping[int, int], shards: Sequence[Shard]
) -> FileSketches:
    """Sketch each file's usable rows, up to the row in `ends` at which the fit stopped."""
    for whole in batches_of(shards):
        runs = whole.runs
        limits = np.repeat([ends[run.file] for run in runs], [run.rows for run in runs])
        limits = limits if whole.selected is None else limits[whole.selected]
        for rows in target.read([whole.filter(whole.row_numbers() < limits)], Counter()):
            sketches = sketches.with_rows(rows.batch, rows.labels)
    return sketches


def live_files(scan: Scan) -> set[tuple[str, str]]:
    """Return the table id and the name of each file that the scan's tables list now."""
    return {(table.id, file.location.name) for table in scan.catalog.tables for file in table.files}


def _folder_and_name(path: str) -> tuple[str, str]:
    return basename(dirname(path)), basename(path)


def _has_namesake(path: str, endings: Mapping[tuple[str, str], str]) -> bool:
    """Whether a scanned file has this folder name and file name, and no differing hive key."""
    namesake = endings.get(_folder_and_name(path))
    return namesake is not None and not in_other_partitions(path, namesake)


def _exists(path: str) -> bool:
    try:
        return describe(Location.parse(path)) is not None
    except (DataError, UsageError):
        return False
