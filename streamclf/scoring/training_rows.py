"""Finds a model's training rows in other data, so that they are not taken for new rows.

Files that the fit read are recognised by `fitted/provenance.py`. This module also finds rows that
have been copied or rewritten into other files. For that, a model stores a sketch of each training
file, which holds the lowest hashes of its rows. A match counts only if there are more matching
hashes than independent rows would give by chance.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from posixpath import basename, dirname

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import DataError, UsageError, listing
from streamclf.expressions.expression import parse
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedFile, FittedRowFinder, in_other_partitions
from streamclf.results import JobLog
from streamclf.rows.scan import FilteredFiles, Scan, batches_of
from streamclf.rows.sketches import MODEL_HASHES, FileSketches, RowSketch, row_hashes
from streamclf.rows.target import ARRAY_COLUMNS, Target
from streamclf.scoring.matching import encoder_for
from streamclf.sources.contract import Shard
from streamclf.stores.file_operations import describe
from streamclf.stores.locations import Location

_FALSE_ALARM = 1e-6  # the accepted chance of mistaking new rows for training rows
_MOST_REPEATS = 4  # counted of any one row, so that a very common row does not hide rare ones


def fitted_rows_in(scan: Scan, model: FittedModel, log: JobLog) -> FittedRowFinder:
    """Return a finder of the scan's training rows. Warn of any that a table has rewritten."""
    finder = FittedRowFinder.find(model.files, scan.catalog, model.columns)
    _require_columns(scan, finder)
    if count := _count_rewritten_rows(scan, model, finder):
        log.warn(
            f"Up to {count:,} of these rows may have been in the fit, which would flatter the "
            "model: the table has replaced the files that it read. Leave the fitted rows out with "
            "--where."
        )
    return finder


def refuse_rewritten_rows(scan: Scan, model: FittedModel, known: FittedRowFinder) -> None:
    """Raise a `DataError` if the rows that `known` does not cover may include training rows."""
    files = scan.catalog.files
    ends = {n: max(end for _, end, _ in ranges) for n, ranges in known.ranges.items()}
    unread = {n: ends.get(n, 0) for n, file in enumerate(files) if ends.get(n, 0) < file.rows}
    unread_rows = scan.over([FilteredFiles(scan.where, unread if files else None)])
    repeats = repeats_in(model, unread_rows, model.files)
    remedy = "A guarantee holds only on rows that the model has not seen."
    if repeats.found:
        raise DataError(
            f"The data holds rows that were in the fit, from {listing(repeats.found, 3)}. {remedy} "
            "Give other data, or leave the fitted rows out with --where."
        )
    # Where values prove nothing, a file is refused merely for having replaced a fitted one.
    are_alike = _rows_are_alike(model)
    unclear = [entry for entry in model.files if are_alike or not entry.sketch]
    rewritten = {files[n].path for n in unread if n not in ends} & {e.path for e in unclear}
    replaced = [*repeats.possible, *sorted(rewritten)]
    if replaced or _count_rewritten_rows(scan, replace(model, files=unclear), known):
        which = listing(replaced, 3) if replaced else "files of this table"
        raise DataError(
            f"The fit read {which}, and the files that have replaced it may hold rows that were in "
            f"the fit. {remedy} Give such rows under new names in another folder."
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
    """Find the rows that pass the fit's filter, in new files of a partition that lost old ones."""
    live = _live_files(scan)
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
class Repeats:
    """The paths of the training files whose rows were found again in a scan."""

    found: Sequence[str] = ()  # files of which more rows match than chance explains
    mostly: Sequence[str] = ()  # the found files of which at least half of the rows match
    # Files that were replaced by new ones, which may hold their rows although no match proves it.
    possible: Sequence[str] = ()


def repeats_in(model: FittedModel, scan: Scan, entries: Sequence[FittedFile]) -> Repeats:
    """Look for the rows of the given training files in the scan. It takes at most one pass."""
    first_rows = scan.segments[0].first_rows
    files = [f for n, f in enumerate(scan.catalog.files) if first_rows is None or n in first_rows]
    if not entries or not scan.shards([], 1):
        return Repeats()
    sketches = [entry.sketch for entry in model.files if entry.sketch]
    sketched = [(entry, entry.sketch) for entry in entries if entry.sketch]
    suspects = [entry for entry in entries if not entry.sketch]
    found, mostly = [], []
    columns = encoder_for(model.encoder, scan).layout.columns
    if sketched and set(columns) <= scan.catalog.columns.keys():
        whole = RowSketch.union(sketches)
        work = partial(_count_matches, columns, whole.hashes)
        shards = scan.shards(columns, model.encoder.layout.row_values(1))
        seen = scan.reduce(work, shards, "Comparing rows")
        chance = _repeat_chance(whole, int(model.class_rows.sum()), seen)
        hits, is_unique = seen.counts > 0, whole.counts == 1
        places = [whole.hashes.searchsorted(sketch.hashes) for _, sketch in sketched]
        every = np.unique(np.concatenate(places))
        # Only a row that training held once is evidence. The files are tested together first, and
        # if that finds rows, one hit is enough to name a file.
        in_all = _is_significant(chance, hits[every[is_unique[every]]], 1)
        own = RowSketch.union([sketch for _, sketch in sketched])
        counts_agree = _counts_agree(own, seen.counts[every])
        for (entry, sketch), at in zip(sketched, places, strict=True):
            unique = hits[at[is_unique[at]]]
            implied = counts_agree or (in_all and unique.any())
            if implied or _is_significant(chance, unique, len(places)):
                found.append(entry.path)
                if counts_agree or unique.mean() >= 0.5:
                    mostly.append(entry.path)
            elif (seen.counts[at] >= sketch.counts).all():
                suspects.append(entry)
    # A fitted file may have been replaced if the scan reads its folder, or a file with the same
    # folder name and file name elsewhere. A table's file with no sketch is left to the table's log.
    folders = {dirname(file.path) for file in files}
    endings = {_folder_and_name(file.path): file.path for file in files}
    replaced = [
        entry
        for entry in suspects
        if (entry.sketch or not entry.table)
        and (dirname(entry.path) in folders or _has_namesake(entry.path, endings))
    ]
    return Repeats(found, mostly, missing_files(replaced, scan))


def _rows_are_alike(model: FittedModel) -> bool:
    """Whether most distinct training rows occur more than once, so that a match proves little."""
    sketches = [entry.sketch for entry in model.files if entry.sketch]
    return bool(sketches) and bool(np.mean(RowSketch.union(sketches).counts > 1) > 0.5)


def missing_files(entries: Collection[FittedFile], scan: Scan) -> list[str]:
    """Return the paths of the files that their table no longer lists, or that no longer exist."""
    tables = {table.id for table in scan.catalog.tables}
    live = _live_files(scan)
    dropped = [e for e in entries if e.table in tables and (e.table, basename(e.path)) not in live]
    paths = [entry.path for entry in entries if entry.table not in tables]
    return [*(entry.path for entry in dropped), *(path for path in paths if not _exists(path))]


def edited_files(
    model: FittedModel, scan: Scan, known: Mapping[int, Sequence[FittedFile]]
) -> set[int]:
    """Return the numbers of the scan's files whose rows have changed since the fit read them.

    `known` gives the model's entries by file number. Only files with a new stamp are read.
    """
    settings, files = model.settings, scan.catalog.files
    touched: dict[tuple[str | None, int], dict[int, FittedFile]] = defaultdict(dict)
    for number, entries in known.items():
        for place, entry in enumerate(entries):
            if entry.sketch and entry.stamp != files[number].stamp:
                touched[entry.where, place][number] = entry
    filters = {text: parse(text) for text, _ in touched if text}
    features = encoder_for(model.encoder, scan).layout.columns if touched else ()
    needed = {*features, *(name for where in filters.values() for name in where.columns)}
    has_arrays = {*model.columns, settings.label, settings.weight} & {*ARRAY_COLUMNS}
    if not touched or has_arrays or not needed <= scan.catalog.columns.keys():
        return set()
    target = Target.bind(scan, settings.label, settings.weight, settings.group)
    empty, edited = FileSketches(features, target.reserved_columns, 1), set()
    for (text, _), own in touched.items():
        first_rows = {number: entry.first_row for number, entry in own.items()}
        some = scan.over([FilteredFiles(filters.get(text or ""), first_rows)])
        shards = some.shards([*features, *target.columns], model.encoder.layout.row_values(1))
        ends = {number: entry.end_row for number, entry in own.items()}
        work = partial(_sketch_fitted_rows, target, empty, ends)
        now = some.reduce(work, shards, "Checking files").by_file
        edited |= {
            number
            for number, entry in own.items()
            if number not in now or (entry.sketch and entry.sketch.checksum != now[number].checksum)
        }
    return edited


@dataclass(frozen=True)
class _Matches:
    counts: Array  # for each of the model's hashes, how many scanned rows have it
    sketch: RowSketch  # of the scanned rows
    rows: int

    def merge(self, other: _Matches) -> _Matches:
        sketch = RowSketch.union([self.sketch, other.sketch]).trimmed(MODEL_HASHES)
        return _Matches(self.counts + other.counts, sketch, self.rows + other.rows)


def _count_matches(columns: Sequence[str], wanted: Array, shards: Sequence[Shard]) -> _Matches:
    found = _Matches(np.zeros(len(wanted), np.int64), RowSketch.of(wanted[:0], 0), 0)
    for batch in filter(len, batches_of(shards)):
        hashes = row_hashes(batch.table, columns)
        low = hashes[hashes <= wanted[-1]]
        places = wanted.searchsorted(low)
        counts = np.bincount(places[wanted[places] == low], minlength=len(wanted))
        found = found.merge(_Matches(counts, RowSketch.of(hashes, MODEL_HASHES), len(batch)))
    return found


def _repeat_chance(old: RowSketch, old_rows: int, new: _Matches) -> float:
    """Return an upper bound on the chance that independent rows repeat a unique training row.

    By the Good-Turing argument, two samples share values about as often as each repeats its own.
    """

    def repeated(sketch: RowSketch) -> float:
        repeats = np.minimum(sketch.counts[sketch.counts > 1], _MOST_REPEATS).sum()
        return float(repeats + 1) / max(int((sketch.counts == 1).sum()), 1)

    return -math.expm1(-2 * min(repeated(old) * new.rows / old_rows, repeated(new.sketch)))


def _is_significant(chance: float, hits: Array, tests: int) -> bool:
    """Whether there are too many hits for chance, by Chernoff's bound on the binomial tail."""
    if not hits.any() or (share := float(hits.mean())) <= chance:
        return False
    divergence = share * math.log(share / chance)
    divergence += (1 - share) * math.log((1 - share) / (1 - chance)) if share < 1 else 0
    return len(hits) * divergence > math.log(tests / _FALSE_ALARM)


def _counts_agree(old: RowSketch, counts: Array) -> bool:
    """Whether each sketched row occurs as often in the scan as in training, beyond coincidence."""
    # Two Poisson counts of mean c are equal with a chance of about 1 / sqrt(4πc).
    surprise = np.log(4 * np.pi * old.counts).sum() / 2
    return np.array_equal(old.counts, counts) and surprise > -math.log(_FALSE_ALARM)


def _sketch_fitted_rows(
    target: Target, sketches: FileSketches, ends: Mapping[int, int], shards: Sequence[Shard]
) -> FileSketches:
    """Sketch each file's usable rows, up to the row in `ends` at which the fit stopped."""
    for whole in batches_of(shards):
        runs = whole.runs
        limits = np.repeat([ends[run.file] for run in runs], [run.rows for run in runs])
        limits = limits if whole.selected is None else limits[whole.selected]
        for rows in target.read([whole.filter(whole.row_numbers() < limits)], Counter()):
            sketches = sketches.with_rows(rows.batch)
    return sketches


def _live_files(scan: Scan) -> set[tuple[str, str]]:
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
