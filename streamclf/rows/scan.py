"""An opened data set: its catalog, and how a pass over it is cut into tasks."""

from __future__ import annotations

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import dask
import numpy as np
import pyarrow as pa
from dask.utils import parse_bytes

from streamclf.errors import DataError, UsageError
from streamclf.expressions.expression import Expression, Faults, WithFaults, fault_warnings
from streamclf.features.choice import expand
from streamclf.features.values import is_missing, is_number
from streamclf.rows.joined import JoinedCatalog
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import Runtime
from streamclf.runtime.tasks import checkpoint
from streamclf.sources.contract import AS_WRITTEN, AsFitted, Batch, Catalog, Column, Request, Shard
from streamclf.sources.cubes import Cube
from streamclf.sources.meanings import ClassLabel, Period
from streamclf.sources.opening import open_files
from streamclf.version import build

T = TypeVar("T")

# Large enough to hide Python's cost for each column, and small enough for malloc to reuse.
_BATCH_VALUES = 3_600_000
_BATCH_COPIES = 5  # copies of a batch held at once, from decoding to the model
_BATCH_ROWS = (64, 2048, 1 << 17)  # least, least for BLAS to run well, and most
_SHARD_BYTES = (4 << 20, 256 << 20)
_SHARDS_WANTED = 64
# At its peak a merge holds two summaries, each moved to a common origin, and their sum.
MERGE_COPIES = 5


@dataclass(frozen=True)
class FilteredFiles:
    """Some of the files, under one filter."""

    where: Expression | None
    first_rows: Mapping[int, int] | None = None  # by file number; None is all rows


@dataclass(frozen=True)
class Scan:
    """Opened data: its files and columns, its row filters, and the runtime that reads it."""

    runtime: Runtime
    catalog: Catalog
    segments: tuple[FilteredFiles, ...]
    selected: tuple[str, ...]  # the columns that may be features
    arguments: tuple[str, ...]
    fitted: AsFitted
    encoding: str | None = None  # of text files
    faults: Faults = field(default_factory=Counter)  # the highest counts of any pass
    cubes: Sequence[Cube] = ()

    @staticmethod
    def open(
        data: Selection, runtime: Runtime, fitted: AsFitted | None = None, label: str | None = None
    ) -> Scan:
        """Open the data. A first fit gives `label`, whose dimensions define the rows of a cube."""
        fitted = replace(fitted or AsFitted(label=label), rows_along=data.rows_along)
        source = data.source
        arguments = () if isinstance(source, Catalog) else source
        if isinstance(source, Catalog):
            catalog = source.opened(fitted)
        else:
            mapper = runtime.mapper("Opening files")
            limits = runtime.budget.task_bytes, runtime.budget.threads
            catalog = open_files(
                source, mapper, fitted, data.where, data.table_version, *limits, data.encoding
            )
        for column in (catalog.columns.get(name) for name in fitted.literal):
            if column and isinstance(column.meaning, Period):
                catalog.amend(column.with_meaning(None))
        for column in map(catalog.columns.get, {*fitted.columns} - {*fitted.text_keys}):
            if column and isinstance(column.meaning, ClassLabel):  # it was fitted on the codes
                catalog.amend(column.with_meaning(replace(column.meaning, read_as="stored")))
        if data.rows_along and not catalog.cubes:
            raise UsageError("--rows-along needs a Zarr group or an xarray Dataset. Leave it out.")
        cubes = catalog.cubes
        if data.arrays and any(len(cube.grid.dims) > 1 for cube in cubes):
            raise UsageError("An array cannot be paired with a cube's cells. Name a variable.")
        if data.arrays:
            catalog = JoinedCatalog(catalog, data.arrays, runtime.mapper("Counting"))
        for name in fitted.text_keys:
            if name in catalog.columns and is_number(catalog.columns[name].type):
                catalog.warnings.append(
                    f"Column {name!r} held text in training and holds numbers here. They are "
                    "matched by their text."
                )
        selected = list(catalog.columns)
        for verb, patterns in data.choices:
            named = set(with_leaves(catalog, expand(patterns, selected, verb)))
            selected = [name for name in selected if (name in named) == (verb == "select")]
        scan = Scan(
            runtime, catalog, (), tuple(selected), arguments, fitted, data.encoding, cubes=cubes
        )
        if data.labels:
            from streamclf.rows.labels import join_labels

            return join_labels(scan, data)
        return scan.over([FilteredFiles(data.where)])

    def over(self, segments: Sequence[FilteredFiles]) -> Scan:
        for segment in segments:
            if segment.where:
                self.check(segment.where, "--where")
        return replace(self, segments=tuple(segments))

    def check(self, expression: Expression, option: str) -> pa.DataType:
        return expression.check(
            {n: self.catalog.column(n, option).type for n in expression.columns}
        )

    @property
    def where(self) -> Expression | None:
        return self.segments[-1].where if self.segments else None

    @property
    def inputs(self) -> list[str]:
        """Every path that an output must stay clear of."""
        roots = (str(table.root) for table in self.catalog.tables)
        files = (file.path for file in self.catalog.files)
        return [*self.arguments, *roots, *files, *self.catalog.label_paths]

    def batch_rows(self, row_values: int) -> int:
        """Rows in a batch, when each takes up that many numbers while it is worked on."""
        least, efficient, most = _BATCH_ROWS
        row_bytes = 8 * _BATCH_COPIES * max(row_values, 1)
        budget = self.runtime.budget
        what = f"A batch of {row_values:,} values a row, one for each feature and each class,"
        budget.require(2 * least * row_bytes, what, "Use fewer columns or classes.")
        wanted = min(max(_BATCH_VALUES // max(row_values, 1), efficient), most)
        return max(least, min(wanted, budget.task_bytes // 4 // row_bytes))

    def batch_bytes(self, row_values: int) -> int:
        return 8 * _BATCH_COPIES * max(row_values, 1) * self.batch_rows(row_values)

    def shards(
        self,
        columns: Sequence[str],
        row_values: int,
        shard_rows: int | None = None,
        filled: bool = False,
    ) -> list[Shard]:
        """Cut the rows into shards, in a way that does not depend on the number of workers.

        A shard has at most `shard_rows` rows. With `filled`, shards are as large as is allowed.
        """
        columns = tuple(dict.fromkeys(columns))
        rows, task_bytes = self.batch_rows(row_values), self.runtime.budget.task_bytes
        own = [name.removesuffix(AS_WRITTEN) for name in columns]
        share = (self.catalog.decoded_bytes(own) or 0) // _SHARDS_WANTED
        usual = _SHARD_BYTES[1] if filled else int(np.clip(share, *_SHARD_BYTES))
        shard_bytes = dask.config.get("streamclf.shard-bytes", usual)
        request = Request(
            columns,
            batch_rows=rows,
            batch_bytes=max(min(8 << 20, task_bytes // 32), 8 * rows * row_values),
            shard_bytes=max(1, parse_bytes(shard_bytes)),
            shard_rows=shard_rows,
            memory=task_bytes,
        )
        cuts = (replace(request, where=s.where, first_rows=s.first_rows) for s in self.segments)
        return [shard for cut in cuts for shard in self.catalog.shards(cut)]

    def reduce(
        self,
        summarise: Callable[[Sequence[Any]], T],
        shards: Sequence[Any],
        title: str,
        summary_bytes: int = 0,
        rows: Sequence[int | None] | None = None,
        shard_bytes: float = _SHARD_BYTES[0],
    ) -> T:
        """Make one pass, and merge its summaries. Large summaries get fewer, longer tasks."""
        runs, totals = self.runs(shards, rows, summary_bytes, shard_bytes)
        found = self.runtime.reduce(partial(WithFaults.of, summarise), runs, title, totals)
        self.faults.update(found.faults - self.faults)
        return found.summary

    def runs(
        self,
        shards: Sequence[Any],
        rows: Sequence[int | None] | None,
        summary_bytes: int,
        shard_bytes: float,
    ) -> tuple[list[list[Any]], list[int | None]]:
        """The shards that each task of a pass gets, and each task's number of rows."""
        rows = [shard.rows for shard in shards] if rows is None else rows
        count = self._task_count(len(shards), shard_bytes, summary_bytes)
        edges = [len(shards) * index // count for index in range(count + 1)]
        runs = [slice(*edges[index : index + 2]) for index in range(count)]
        totals = [None if None in rows[run] else sum(filter(None, rows[run])) for run in runs]
        return [list(shards[run]) for run in runs], totals

    def fault_warnings(self) -> Iterator[str]:
        """The catalog's warnings so far, and those about faulty values that passes have met."""
        yield from self.catalog.warnings
        yield from fault_warnings(self.faults)

    def _task_count(self, shards: int, shard_bytes: float, summary_bytes: int) -> int:
        at_once = self.runtime.concurrency
        worthwhile = int(shards * shard_bytes / (16 * max(summary_bytes, 1)))
        waiting = math.log2(max(shards, 1))  # summaries that wait for a neighbour
        if (MERGE_COPIES + waiting) * summary_bytes > self.runtime.budget.task_bytes / 2:
            worthwhile = 0
        return max(1, min(shards, max(1, worthwhile // at_once) * at_once))

    def job(self, command: str, options: Any) -> str | None:
        """A digest of the command, options and files, by which a rerun finds its earlier output."""
        if not self.arguments or isinstance(self.catalog, JoinedCatalog):
            return None
        files = [(file.path, file.fingerprint, file.stamp) for file in self.catalog.files]
        filters: list[Any] = [
            segment.where and segment.where.canonical for segment in self.segments
        ]
        # Iceberg changes a table's columns without a new snapshot.
        schemas = [table.schema.serialize().to_pybytes().hex() for table in self.catalog.tables]
        tables = self.catalog.table_versions, schemas
        filters += [cube.grid.dims for cube in self.cubes]
        return digest([build(), command, options, filters, self.selected, files, tables])

    def blank_if_null(self, name: str, holder: str) -> bool:
        """If the column `holder` has only nulls, mark the column `name` blank and return True."""
        shards = self.shards([holder], 1)
        if any(self.runtime.map(_has_values, shards[:1], "Looking for values")) or any(
            self.runtime.map(_has_values, shards[1:], "Looking for values")
        ):
            return False
        self.catalog.amend(Column(name, pa.null(), is_blank=True))
        return True

    def no_rows(self, dropped: Mapping[str, int]) -> DataError:
        if dropped:
            reasons = ", ".join(f"{count:,} for {reason}" for reason, count in dropped.items())
            return DataError(f"No rows are left: dropped {reasons}. Check the label and weights.")
        if self.where:
            return DataError(f"No rows pass --where {self.where.text!r}. Loosen the filter.")
        return DataError("The data has no rows. Give files that hold some.")


def _has_values(shard: Shard) -> bool:
    gaps = (is_missing(batch.table.column(0)) for batch in batches_of([shard]))
    return any(missing is None or not missing.all() for missing in gaps)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def with_leaves(catalog: Catalog, names: Sequence[str]) -> list[str]:
    """The names, and the leaves of the structs among them."""
    chosen = set(names)
    structs = tuple(f"{name}." for name in chosen if name in catalog.columns)
    leaves = [c.name for c in catalog.columns.values() if c.parent and c.name.startswith(structs)]
    return [*names, *leaves]


def batches_of(shards: Sequence[Shard]) -> Iterator[Batch]:
    """Yield the shards' batches inside a task, reporting progress and checking for a stop."""
    for shard in shards:
        for batch in shard.batches():
            yield batch
            checkpoint(sum(run.rows for run in batch.runs))
