"""Recognising a model's rows by their values: in files that it has not read, and after an edit."""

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
from streamclf.scoring.matching import reading
from streamclf.sources.contract import Shard
from streamclf.stores.file_operations import describe
from streamclf.stores.locations import Location

_FALSE_ALARM = 1e-6  # the chance that new rows are taken for old ones
_MOST_REPEATS = 4  # so that one very common row does not hide the rare ones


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


@dataclass(frozen=True)
class Repeats:
    """The paths of a model's files whose rows a scan holds."""

    found: Sequence[str] = ()  # more of their rows than chance explains
    mostly: Sequence[str] = ()  # those among them with half or more of their rows
    # Files that new ones have replaced, where the values cannot rule out that the rows are there.
    possible: Sequence[str] = ()


def repeats_in(model: FittedModel, scan: Scan, entries: Sequence[FittedFile]) -> Repeats:
    """Look for those entries' rows among the scan's, in one pass if any could be there."""
    first_rows = scan.segments[0].first_rows
    files = [f for n, f in enumerate(scan.catalog.files) if first_rows is None or n in first_rows]
    if not entries or not scan.shards([], 1):
        return Repeats()
    sketches = [entry.sketch for entry in model.files if entry.sketch]
    sketched = [(entry, entry.sketch) for entry in entries if entry.sketch]
    suspects = [entry for entry in entries if not entry.sketch]
    found, mostly = [], []
    columns = reading(model.encoder, scan).layout.columns
    if sketched and set(columns) <= scan.catalog.columns.keys():
        whole = RowSketch.union(sketches)
        work = partial(_matches, columns, whole.hashes)
        seen = scan.reduce(work, scan.shards(columns, _row_values(model)), "Comparing rows")
        chance = _chance(whole, int(model.class_rows.sum()), seen)
        hits, is_unique = seen.counts > 0, whole.counts == 1
        places = [whole.hashes.searchsorted(sketch.hashes) for _, sketch in sketched]
        every = np.unique(np.concatenate(places))
        in_all = _is_beyond(chance, hits[every[is_unique[every]]], 1)
        own = RowSketch.union([sketch for _, sketch in sketched])
        are_the_same = _are_the_same(own, seen.counts[every])
        for (entry, sketch), at in zip(sketched, places, strict=True):
            unique = hits[at[is_unique[at]]]
            if are_the_same or (in_all and unique.any()) or _is_beyond(chance, unique, len(places)):
                found.append(entry.path)
                mostly += [entry.path] * bool(are_the_same or unique.mean() >= 0.5)
            elif (seen.counts[at] >= sketch.counts).all():
                suspects.append(entry)
    # A file takes another's place in its folder, or in a folder of that name under another root.
    folders = {dirname(file.path) for file in files}
    endings = {_ending(file.path): file.path for file in files}
    replaced = [
        entry
        for entry in suspects
        if (entry.sketch or not entry.table)  # Without a sketch, a table's log knows better.
        and (dirname(entry.path) in folders or _has_twin(entry.path, endings))
    ]
    return Repeats(found, mostly, gone(replaced, scan))


def rows_are_alike(model: FittedModel) -> bool:
    """Whether most of its distinct rows repeat, so that a match with one of them proves little."""
    sketches = [entry.sketch for entry in model.files if entry.sketch]
    return bool(sketches) and bool(np.mean(RowSketch.union(sketches).counts > 1) > 0.5)


def gone(entries: Collection[FittedFile], scan: Scan) -> list[str]:
    """The paths of those that their table no longer lists, or else that no longer exist."""
    tables = {table.id for table in scan.catalog.tables}
    live = {(table.id, file.location.name) for table in scan.catalog.tables for file in table.files}
    dropped = [e for e in entries if e.table in tables and (e.table, basename(e.path)) not in live]
    paths = [entry.path for entry in entries if entry.table not in tables]
    return [*(entry.path for entry in dropped), *(path for path in paths if not _exists(path))]


def edited_files(
    model: FittedModel, scan: Scan, known: Mapping[int, Sequence[FittedFile]]
) -> set[int]:
    """The known files whose rows differ. Only those that were written or copied since are read."""
    settings, files = model.settings, scan.catalog.files
    touched: dict[tuple[str | None, int], dict[int, FittedFile]] = defaultdict(dict)
    for number, entries in known.items():
        for place, entry in enumerate(entries):
            if entry.sketch and entry.stamp != files[number].stamp:
                touched[entry.where, place][number] = entry
    filters = {text: parse(text) for text, _ in touched if text}
    features = reading(model.encoder, scan).layout.columns if touched else ()
    needed = {*features, *(name for where in filters.values() for name in where.columns)}
    has_arrays = {*model.columns, settings.label, settings.weight} & {*ARRAY_COLUMNS}
    if not touched or has_arrays or not needed <= scan.catalog.columns.keys():
        return set()
    target = Target.bind(scan, settings.label, settings.weight, settings.group)
    empty, edited = FileSketches(features, target.reserved_columns, 1), set()
    for (text, _), own in touched.items():
        first_rows = {number: entry.first_row for number, entry in own.items()}
        some = scan.over([FilteredFiles(filters.get(text or ""), first_rows)])
        shards = some.shards([*features, *target.columns], _row_values(model))
        ends = {number: entry.end_row for number, entry in own.items()}
        now = some.reduce(partial(_sketch, target, empty, ends), shards, "Checking files").by_file
        edited |= {
            number
            for number, entry in own.items()
            if number not in now or (entry.sketch and entry.sketch.checksum != now[number].checksum)
        }
    return edited


@dataclass(frozen=True)
class _Matches:
    counts: Array  # of the rows that have each of the model's hashes
    sketch: RowSketch
    rows: int

    def merge(self, other: _Matches) -> _Matches:
        sketch = RowSketch.union([self.sketch, other.sketch]).trimmed(MODEL_HASHES)
        return _Matches(self.counts + other.counts, sketch, self.rows + other.rows)


def _matches(columns: Sequence[str], wanted: Array, shards: Sequence[Shard]) -> _Matches:
    found = _Matches(np.zeros(len(wanted), np.int64), RowSketch.of(wanted[:0], 0), 0)
    for batch in filter(len, batches_of(shards)):
        hashes = row_hashes(batch.table, columns)
        low = hashes[hashes <= wanted[-1]]
        places = wanted.searchsorted(low)
        counts = np.bincount(places[wanted[places] == low], minlength=len(wanted))
        found = found.merge(_Matches(counts, RowSketch.of(hashes, MODEL_HASHES), len(batch)))
    return found


def _chance(old: RowSketch, old_rows: int, new: _Matches) -> float:
    """A generous bound on the chance that independent rows repeat a given unique row of the model.

    By Good and Turing's argument, two samples share values about as often as each repeats its own.
    """

    def repeated(sketch: RowSketch) -> float:
        repeats = np.minimum(sketch.counts[sketch.counts > 1], _MOST_REPEATS).sum()
        return float(repeats + 1) / max(int((sketch.counts == 1).sum()), 1)

    return -math.expm1(-2 * min(repeated(old) * new.rows / old_rows, repeated(new.sketch)))


def _is_beyond(chance: float, hits: Array, tests: int) -> bool:
    """Whether so many hits are too unlikely, by Chernoff's bound on the binomial tail."""
    if not hits.any() or (share := float(hits.mean())) <= chance:
        return False
    divergence = share * math.log(share / chance)
    divergence += (1 - share) * math.log((1 - share) / (1 - chance)) if share < 1 else 0
    return len(hits) * divergence > math.log(tests / _FALSE_ALARM)


def _are_the_same(old: RowSketch, counts: Array) -> bool:
    """Whether rows that repeat do so equally often, in more cases than chance explains."""
    # Two Poisson counts of mean c are equal with a chance of about 1 / sqrt(4πc).
    surprise = np.log(4 * np.pi * old.counts).sum() / 2
    return np.array_equal(old.counts, counts) and surprise > -math.log(_FALSE_ALARM)


def _sketch(
    target: Target, sketches: FileSketches, ends: Mapping[int, int], shards: Sequence[Shard]
) -> FileSketches:
    for whole in batches_of(shards):
        runs = whole.runs
        limits = np.repeat([ends[run.file] for run in runs], [run.rows for run in runs])
        limits = limits if whole.selected is None else limits[whole.selected]
        for rows in target.read([whole.filter(whole.row_numbers() < limits)], Counter()):
            sketches = sketches.with_rows(rows.batch)
    return sketches


def _row_values(model: FittedModel) -> int:
    return model.encoder.layout.row_values(1)


def _ending(path: str) -> tuple[str, str]:
    return basename(dirname(path)), basename(path)


def _has_twin(path: str, endings: Mapping[tuple[str, str], str]) -> bool:
    twin = endings.get(_ending(path))
    return twin is not None and not in_other_partitions(path, twin)


def _exists(path: str) -> bool:
    try:
        return describe(Location.parse(path)) is not None
    except (DataError, UsageError):
        return False
