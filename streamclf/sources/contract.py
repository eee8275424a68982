"""What every source of rows offers: a catalog of columns and files, cut into shards of batches."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, scramble
from streamclf.errors import DataError, suggestion
from streamclf.features.values import Spellings, as_spelled, decoded
from streamclf.sources.meanings import Meaning

if TYPE_CHECKING:
    from streamclf.expressions.expression import Expression
    from streamclf.sources.cubes import Cube
    from streamclf.stores.locations import Location

# Applies a picklable function to each item on the job's scheduler, keeping their order.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
# A suffix for a column's name in a request. It asks for the values as written, for `--keep`.
AS_WRITTEN = "\0as written"
LABELS_STAMP = " labels="  # In a file's stamp, it comes before the stamp of the table of --labels.
_PADDED = re.compile(r"-?0\d+(\.\d+)?$")


@dataclass(frozen=True)
class AsFitted:
    """The facts about a stored model that make its columns read as they did when it was fitted."""

    text_keys: Collection[str] = ()  # hive keys that stay text, so `007` is not read as 7
    literal: Collection[str] = ()  # columns to read as stored, as models of release 0.1 did
    columns: Collection[str] = ()  # every column that the fit read
    classes: pa.Array | None = None  # labels of another type are matched to these
    # What says which dimensions of a cube make a row, the first that is given deciding.
    rows_along: Sequence[str] = ()
    cube: dict[str, Any] | None = None  # from `Cube.to_json`
    label: str | None = None  # only in a first fit, which reads no row that lacks it


@dataclass(frozen=True)
class Column:
    """A column of the catalog, with one type for all the inputs.

    A struct is listed whole and also leaf by leaf, as `parent.child`.
    """

    name: str
    type: pa.DataType  # the type of its values, after any `meaning` is applied
    problem: str | None = None  # why it cannot be read, naming the file; raised only on use
    is_index: bool = False  # a pandas index or an xarray coordinate, rather than data
    parent: str | None = None  # the top-level struct that holds this leaf
    meaning: Meaning | None = None
    storage: pa.DataType | None = None  # the stored type, if it has a `meaning`
    is_category: bool = False  # declared so by its writer, whatever its values look like
    is_text_key: bool = False  # a hive key that was written from text
    spellings: Spellings = ()  # a hive key's folder texts, where they differ from its values'
    is_blank: bool = False  # it is known to hold only nulls, and so is not read
    doubt: str | None = None  # a warning about its values, for any job that uses it
    category_doubt: str | None = None  # a warning for a fit that takes it as a number
    stray: str | None = None  # why text that looks like numbers is no feature unless it is named
    label_problem: str | None = None  # why it cannot be the label, though it can be read

    @property
    def keeps_spelling(self) -> bool:
        """Whether it is a hive key whose folders hold codes, such as 007, rather than numbers."""
        is_padded = any(_PADDED.match(written) for _, written in self.spellings)
        return is_padded or (self.is_text_key and bool(self.spellings))

    @property
    def stored_type(self) -> pa.DataType:
        return self.type if self.storage is None else self.storage

    @property
    def written_type(self) -> pa.DataType:
        """The type of the column when it is requested with the suffix `AS_WRITTEN`."""
        return self.meaning.written if self.meaning else pa.string()

    def with_meaning(self, meaning: Meaning | None) -> Column:
        """This column with its stored values read under that meaning, or as stored for None."""
        stored = self.stored_type
        if meaning is None or pa.types.is_null(stored):
            return replace(self, type=stored, meaning=None, storage=None)
        kind, is_category = meaning.of(pa.nulls(0, stored)).type, meaning.is_category
        return replace(self, type=kind, meaning=meaning, storage=stored, is_category=is_category)


class Deletions(Protocol):
    """The place where a table records the rows deleted from a file. It is small and picklable."""

    @property
    def stamp(self) -> str: ...

    def positions(self) -> Any:
        """Read the numbers of the deleted rows, as a Roaring bitmap."""


@dataclass(frozen=True, slots=True)
class TableFile:
    """A data file of a Delta or Iceberg table, as the table's log lists it."""

    location: Location
    size: int
    partition: str  # such as day=2026-03-01
    keys: Mapping[str, str | None]  # values that the log holds for whole columns
    deletions: Deletions | None = None

    @property
    def state(self) -> str:
        """A digest of the partition and deletions, which may change while the bytes do not."""
        stamp = self.deletions.stamp if self.deletions else ""
        return hashlib.sha256(json.dumps([self.partition, stamp]).encode()).hexdigest()[:16]


class Snapshot(Protocol):
    """One version of a table, as its log describes it."""

    address: str  # as results name it
    root: Location
    id: str  # the table's own, which every version and copy shares
    version: int
    schema: pa.Schema
    files: list[TableFile]
    keys_come_first: bool  # whether partition values override a file's own column

    def may_match(self, where: Expression) -> Array:
        """For each file, False if its partition rules out every row."""

    def rewrote(self, names: set[str], since: int) -> bool | None:
        """Whether a commit after version `since` replaced any of these files; None if unknown."""


@dataclass(frozen=True, slots=True)
class InputFile:
    """The identity and size of one input: a file or a Zarr group."""

    path: str  # absolute, and free of credentials
    fingerprint: str  # a digest of the content, which a copy keeps
    stamp: str  # changes when the file is rewritten: modification time or ETag
    rows: int
    size: int
    # Zarr only: a group grows by rows, so it is taken in by ranges. See `Catalog.range_digest`.
    appendable: bool = False
    # For a file of a table. `rows` counts its deleted rows too.
    table: str | None = None  # its `Snapshot.id`
    partition: str | None = None
    deletions: Deletions | None = None


@dataclass(frozen=True)
class Request:
    """The columns and rows that a pass reads, and the sizes of its shards and batches."""

    columns: tuple[str, ...]
    where: Expression | None = None
    batch_rows: int = 65_536  # an upper bound; small files are joined to come near it
    batch_bytes: int = 8 << 20  # likewise, in decoded bytes
    shard_bytes: int = 64 << 20  # decoded bytes of the wanted columns, in whole row groups
    shard_rows: int | None = None  # a bound that may split row groups, for slow work
    first_rows: Mapping[int, int] | None = None  # only these files, each from this row on
    memory: int | None = None  # what one task may hold while reading; past it, a `LimitError`

    @property
    def text_bytes(self) -> int:
        """The most bytes that a batch of text or lists may decode to before it is cut smaller."""
        return self.batch_bytes + min((self.memory or 2 << 30) // 32, 64 << 20)

    def batch(self, stored: Batch, columns: Sequence[Column]) -> Batch:
        """Apply meanings and the filter to a batch of the columns in `Catalog.needed`."""
        table = stored.table
        filtered = self.where.columns if self.where else ()
        names = list(dict.fromkeys([*self.columns, *filtered]))
        if names != [column.name for column in columns if not column.meaning]:
            known = {column.name: column for column in columns}
            table = pa.record_batch([_values(name, known, table) for name in names], names)
        if self.where is None:
            return replace(stored, table=table)
        wanted = table.select(range(len(set(self.columns))))
        return replace(stored, table=wanted).filter(self.where.mask(table))


def _values(name: str, columns: Mapping[str, Column], table: pa.RecordBatch) -> pa.Array:
    column = columns.get(name.removesuffix(AS_WRITTEN))
    if column is None:
        return pa.nulls(table.num_rows)
    stored, meaning = table.column(column.name), column.meaning
    if name == column.name:
        return meaning.of(stored) if meaning else stored
    return stored if meaning else as_spelled(decoded(stored), column.spellings)


@dataclass(frozen=True)
class RowOrigin:
    """Consecutive rows of one input, before any filter."""

    file: int  # index into `Catalog.files`; -1 for data that is in no file
    path: str
    salt: int  # 64 bits of the file's fingerprint; for Zarr, of something that appending keeps
    first_row: int
    rows: int


@dataclass(frozen=True)
class Batch:
    """Some rows with exactly the requested columns, and the origin of each row.

    A column has its catalog type, except that views are widened to large types and that any
    column may come dictionary-encoded, with a dictionary of its own.
    """

    table: pa.RecordBatch
    runs: tuple[RowOrigin, ...]
    selected: Array | None = None  # the positions within `runs` that filters have left

    def __len__(self) -> int:
        if self.selected is not None:
            return len(self.selected)
        return sum(run.rows for run in self.runs)

    def filter(self, keep: Array) -> Batch:
        if keep.all():
            return self
        positions = np.flatnonzero(keep)
        selected = positions if self.selected is None else self.selected[positions]
        return replace(self, table=self.table.filter(pa.array(keep)), selected=selected)

    def file_indices(self) -> Array:
        return self._per_row([run.file for run in self.runs], np.int64)

    def rows_by_file(self) -> Counter[int]:
        ends = np.cumsum([0] + [run.rows for run in self.runs])
        counts = np.diff(ends if self.selected is None else self.selected.searchsorted(ends))
        found: Counter[int] = Counter()
        for run, count in zip(self.runs, counts.tolist(), strict=True):
            found[run.file] += count
        return found

    def row_numbers(self) -> Array:
        """Each row's number in its own file."""
        starts = np.cumsum([0] + [run.rows for run in self.runs[:-1]])
        offsets = [run.first_row - start for run, start in zip(self.runs, starts, strict=True)]
        positions = np.arange(len(self)) if self.selected is None else self.selected
        return positions + self._per_row(offsets, np.int64)

    def identities(self) -> Array:
        """A hash of each row's file and row number, which no filter, cut or copy changes."""
        salts = self._per_row([run.salt for run in self.runs], np.uint64)
        return scramble(self.row_numbers(), 0) ^ salts

    def locate(self, row: int) -> str:
        """The number and file of a row of this batch, as text for a message."""
        run = self.runs[self._per_row(range(len(self.runs)), np.int64)[row]]
        return f"row {self.row_numbers()[row]:,} of {run.path}"

    def _per_row(self, by_run: Sequence[Any], dtype: type) -> Array:
        if len(by_run) == 1:
            return np.broadcast_to(np.array(by_run, dtype), len(self))
        values: Array = np.repeat(np.array(by_run, dtype), [run.rows for run in self.runs])
        return values if self.selected is None else values[self.selected]


class Shard(Protocol):
    """The rows of one task. It is small and picklable, and reads nothing until asked."""

    @property
    def rows(self) -> int | None:
        """Rows before the filter, if known: deleted ones are not counted until they are read."""

    def batches(self) -> Iterator[Batch]:
        """The rows that pass the request's filter, in order. No batch is empty."""


@dataclass
class Catalog:
    """The columns and files of a job's data, as they are known before any row is read."""

    columns: dict[str, Column]
    files: list[InputFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tables: Sequence[Snapshot] = ()
    cubes: Sequence[Cube] = field(default=(), kw_only=True)  # the inputs whose rows are cells
    # These three are about the table of --labels. The counts are made when it is first read.
    label_columns: Sequence[str] = ()
    label_paths: Sequence[str] = ()
    label_counts: dict[str, int] = field(default_factory=dict)

    @property
    def table_versions(self) -> dict[str, int]:
        return {table.address: table.version for table in self.tables}

    def opened(self, fitted: AsFitted) -> Catalog:
        """The catalog as a job with this model or label reads it."""
        return self

    def shards(self, request: Request) -> Sequence[Shard]:
        """Cut the rows into shards, in input order, less those that the filter rules out."""
        raise TypeError(f"{type(self).__name__} holds no rows")

    def decoded_bytes(self, columns: Sequence[str]) -> int | None:
        """An estimate of the memory that all rows of these columns take; None if unknown."""
        return None

    def range_digest(self, file: int, rows: int, columns: Sequence[str]) -> str:
        """A digest of an appendable input's first rows, which appending does not change."""
        return self.files[file].fingerprint

    def needed(self, request: Request) -> tuple[Column, ...]:
        """The requested columns and then the filter's, except those known to be all null."""
        filtered = dict.fromkeys(request.where.columns if request.where else (), "in the filter")
        own = (name.removesuffix(AS_WRITTEN) for name in request.columns)
        purposes = dict.fromkeys(own, "to read") | filtered
        columns = (self.column(name, purpose) for name, purpose in purposes.items())
        return tuple(column for column in columns if not column.is_blank)

    def amend(self, column: Column) -> None:
        """Replace the column of the same name, for all later requests."""
        self.columns[column.name] = column

    def column(self, name: str, purpose: str) -> Column:
        """Look up a column and record its warning. `purpose` is quoted if there is none."""
        found = self.columns.get(name)
        if found is None:
            where = f" in {self.files[0].path}" if self.files else ""
            advice = suggestion(name, self.columns)
            if purpose == "--label" and self.files and not self.label_columns:
                advice += " If it is in another table, give --labels and --on."
            raise DataError(f"There is no column {name!r} ({purpose}){where}. {advice}")
        if found.problem:
            raise DataError(found.problem)
        if found.doubt and found.doubt not in self.warnings:
            self.warnings.append(found.doubt)
        return found


@dataclass(frozen=True)
class Deferred:
    """A placeholder for a value, such as a shard, that a task receives from a Dask graph."""

    node: Any  # a Dask task, or a future
    graph: Mapping[Any, Any]  # what the node depends on, shared among its siblings
    rows: int | None = None
    member: int | None = None  # its place in the list that the node makes, if it makes several

    def batches(self) -> Any:
        raise TypeError("A deferred shard can only be read inside a task")
