"""Records the files that a model was fitted on, and recognises them in later data."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from streamclf.expressions.expression import Expression, parse
from streamclf.rows.scan import Scan
from streamclf.rows.sketches import RowSketch
from streamclf.rows.target import ARRAY_COLUMNS
from streamclf.sources.contract import Batch, Catalog, InputFile


@dataclass(frozen=True)
class FittedFile:
    """A file, or a range of a Zarr group's rows, that gave the fit at least one row."""

    path: str
    fingerprint: str  # a digest of the file; for Zarr, of the fit's columns up to `end_row`
    where: str | None  # the filter that the rows were read with
    first_row: int
    end_row: int
    table: str | None = None  # the id of the Delta or Iceberg table that holds the file, if any
    version: int | None = None  # the table's version when the file was read
    partition: str | None = None  # the file's partition in the table
    rows: int | None = None  # the rows used from the file; set only if the model stores rows
    stamp: str | None = None  # the file's modification time or ETag when it was last read
    sketch: RowSketch | None = field(default=None, compare=False)  # hashes of some of its rows


def record(
    scan: Scan,
    used: Collection[int],
    columns: Sequence[str],
    rows: Mapping[int, int] | None = None,
    sketches: Mapping[int, RowSketch] | None = None,
) -> list[FittedFile]:
    """An entry for each file whose number is in `used`, and each filter that it was read with."""
    files, entries = scan.catalog.files, []
    versions = {table.id: table.version for table in scan.catalog.tables}
    for segment in scan.segments:
        if (first_rows := segment.first_rows) is None:
            first_rows = dict.fromkeys(range(len(files)), 0)
        where = segment.where.canonical if segment.where else None
        for index, first_row in first_rows.items():
            if index in used:
                file = files[index]
                fingerprint = scan.catalog.range_digest(index, file.rows, columns)
                place = file.table, versions.get(file.table or ""), file.partition
                count = None if rows is None else rows.get(index, 0)
                read = count, file.stamp, (sketches or {}).get(index)
                entries.append(
                    FittedFile(file.path, fingerprint, where, first_row, file.rows, *place, *read)
                )
    return entries


def recognise(
    seen: Iterable[FittedFile], catalog: Catalog, columns: Sequence[str]
) -> tuple[dict[int, list[FittedFile]], list[str]]:
    """Match the catalog's files to the entries in `seen`: by path, or for a copy by fingerprint.

    Returns each matched file's entries by file number, and the known paths whose content changed.
    """
    by_path: dict[str, list[FittedFile]] = defaultdict(list)
    for entry in seen:
        by_path[entry.path].append(entry)
    latest = {path: max(ranges, key=lambda e: e.end_row) for path, ranges in by_path.items()}
    by_content: dict[str, list[str]] = defaultdict(list)
    for path, entry in latest.items():
        by_content[entry.fingerprint].append(path)
    ends = {entry.end_row for entry in latest.values()}
    real = partial(_real_path, cache(os.path.realpath))
    real_paths = {real(path): path for path in by_path}
    known, changed = {}, []
    for index, file in enumerate(catalog.files):
        if same := file.path if file.path in by_path else real_paths.get(real(file.path)):
            if _digest(catalog, index, latest[same].end_row, columns) == latest[same].fingerprint:
                known[index] = by_path[same]
            else:
                changed.append(file.path)
            continue
        for end in ends if file.appendable else [file.rows]:
            for original in by_content.get(_digest(catalog, index, end, columns), ()):
                if not in_other_partitions(original, file.path):
                    known[index] = by_path[original]
    return known, changed


def _real_path(resolve: Callable[[str], str], path: str) -> str:
    """The path with symbolic links resolved in its folders, but not in the file's own name."""
    folder, _, name = path.rpartition("/")
    return path if "://" in path else f"{resolve(folder)}/{name}"


def _digest(catalog: Catalog, index: int, rows: int, columns: Sequence[str]) -> str:
    columns = [name for name in columns if name not in ARRAY_COLUMNS]
    readable = rows <= catalog.files[index].rows and all(n in catalog.columns for n in columns)
    if catalog.files[index].appendable and not readable:
        return ""
    return catalog.range_digest(index, rows, columns)


def _name_and_bytes(file: FittedFile | InputFile) -> tuple[str, str]:
    return os.path.basename(file.path), file.fingerprint.partition("+")[0]


def in_other_partitions(first: str, second: str) -> bool:
    """Whether the two paths give some hive key different values."""
    keys = [
        dict(folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
        for path in (first, second)
    ]
    return any(keys[1].get(key, value) != value for key, value in keys[0].items())


@dataclass(frozen=True)
class FittedRowFinder:
    """Finds the rows that were in a fit: those of a fitted file that pass the fit's filter."""

    # By file number: the first row, the end row and the filter of each range that the fit read.
    ranges: Mapping[int, Sequence[tuple[int, int, Expression | None]]]
    copied_rows: int = 0  # an estimate of the training rows that are outside those ranges

    @staticmethod
    def find(
        seen: Sequence[FittedFile], catalog: Catalog, columns: Sequence[str]
    ) -> FittedRowFinder:
        """Build the finder. A table's file also matches after rows have been deleted from it."""
        by_bytes = defaultdict(list)
        for entry in seen if catalog.tables else ():
            by_bytes[_name_and_bytes(entry)].append(entry)
        same = {
            index: entries
            for index, file in enumerate(catalog.files)
            if file.table and (entries := by_bytes.get(_name_and_bytes(file)))
        }
        return FittedRowFinder.of(same | recognise(seen, catalog, columns)[0])

    @staticmethod
    def of(known: Mapping[int, Sequence[FittedFile]]) -> FittedRowFinder:
        texts = {entry.where for entries in known.values() for entry in entries}
        filters = {text: parse(text) if text else None for text in texts}
        return FittedRowFinder(
            {
                index: [(entry.first_row, entry.end_row, filters[entry.where]) for entry in entries]
                for index, entries in known.items()
            }
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that a batch must have for `rows_in`."""
        filters = {where for ranges in self.ranges.values() for _, _, where in ranges if where}
        return tuple(sorted({name for where in filters for name in where.columns}))

    def rows_in(self, batch: Batch) -> int:
        """Count the batch's rows that were in the fit."""
        fitted = {run.file for run in batch.runs} & self.ranges.keys()
        if not fitted:
            return 0
        files, rows = batch.file_indices(), batch.row_numbers()
        inside = np.zeros(len(batch), bool)
        for file in fitted:
            for first, end, where in self.ranges[file]:
                passes = where.mask(batch.table) if where else True
                inside |= (files == file) & (rows >= first) & (rows < end) & passes
        return int(inside.sum())
