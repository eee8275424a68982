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
from streamclf.features.values import Spellings, decoded, spelt
from streamclf.sources.meanings import Meaning

if TYPE_CHECKING:
    from streamclf.expressions.expression import Expression
    from streamclf.stores.locations import Location

# Applies a picklable function to each item on the job's scheduler, keeping their order.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
# After a column's name in a request: its values as the writer gave them, for `--keep`.
AS_WRITTEN = "\0as written"
_PADDED = re.compile(r"-?0\d+(\.\d+)?$")


@dataclass(frozen=True)
class AsFitted:
    """What a stored model needs, to read its columns as it did when it was fitted."""

    text_keys: Collection[str] = ()  # a model that knows `007` and `A12` must not see 7
    literal: Collection[str] = ()  # columns that release 0.1 read, which knew fewer meanings
    columns: Collection[str] = ()  # all that the fit read
    classes: pa.Array | None = None  # to which labels of another type are matched


@dataclass(frozen=True)
class Column:
    """A column as all the inputs together have it.

    A struct is listed whole and also leaf by leaf, as `parent.child`.
    """

    name: str
    type: pa.DataType  # the files' own where they agree, or the plain one that it means
    problem: str | None = None  # why it cannot be read, naming the file; raised only on use
    is_index: bool = False  # a pandas index or an xarray coordinate, rather than data
    parent: str | None = None  # the top-level struct that holds this leaf
    meaning: Meaning | None = None
    storage: pa.DataType | None = None  # what a `meaning` is read from
    is_category: bool = False  # says its writer, whatever its values look like
    is_text_key: bool = False  # a hive key that was written from text
    spellings: Spellings = ()  # of a hive key, where a folder's differs from its value's text
    is_blank: bool = False  # it is known to hold only nulls, and so is not read
    doubt: str | None = None  # about its values: a warning for any job that uses it
    category_doubt: str | None = None  # one for a fit that is left to take it as a number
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
        """That of the column `AS_WRITTEN`."""
        return self.meaning.written if self.meaning else pa.string()

    def meant(self, meaning: Meaning | None) -> Column:
        """The column as its stored values are read under that meaning, or under none."""
        stored = self.stored_type
        if meaning is None or pa.types.is_null(stored):
            return replace(self, type=stored, meaning=None, storage=None)
        kind, is_category = meaning.of(pa.nulls(0, stored)).type, meaning.is_category
        return replace(self, type=kind, meaning=meaning, storage=stored, is_category=is_category)


class Deletions(Protocol):
    """Where a table records the rows that it has deleted from a file. Small and picklable."""

    @property
    def stamp(self) -> str: ...

    def positions(self) -> Any:
        """Their numbers, as a Roaring bitmap."""


@dataclass(frozen=True, slots=True)
class TableFile:
    location: Location
    size: int
    partition: str  # such as day=2026-03-01
    keys: Mapping[str, str | None]  # values that the log holds for whole columns
    deletions: Deletions | None = None

    @property
    def state(self) -> str:
        """Changes when the same bytes stand for other rows."""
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
    keys_come_first: bool  # even where a file holds the column too

    def may_match(self, where: Expression) -> Array:
        """For each file, False if its partition rules out every row."""

    def rewrote(self, names: set[str], since: int) -> bool | None:
        """Whether a later commit put others in the place of such files; None if it cannot tell."""


@dataclass(frozen=True, slots=True)
class InputFile:
    """One Parquet file or Zarr group."""

    path: str  # absolute, and free of credentials
    fingerprint: str  # survives a copy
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
    """What a pass wants to read, and in what portions."""

    columns: tuple[str, ...]
    where: Expression | None = None
    batch_rows: int = 65_536  # an upper bound; small files are joined to come near it
    batch_bytes: int = 8 << 20  # likewise, in decoded bytes
    shard_bytes: int = 64 << 20  # decoded bytes of the wanted columns; a row group is not split...
    shard_rows: int | None = None  # ...unless this bound is given, for work dearer than decoding
    first_rows: Mapping[int, int] | None = None  # only these files, each from this row on
    memory: int | None = None  # what one task may hold while reading; past it, a `LimitError`

    @property
    def text_bytes(self) -> int:
        """A batch that is found to decode to more than this is cut smaller."""
        return self.batch_bytes + min((self.memory or 2 << 30) // 32, 64 << 20)

    def batch(self, stored: Batch, columns: Sequence[Column]) -> Batch:
        """The wanted rows and columns, from the stored values of `Catalog.needed`."""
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
    return stored if meaning else spelt(decoded(stored), column.spellings)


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
    """Some rows, with exactly the requested columns, and where each row came from.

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
        """Where a row of this batch is, for a message."""
        run = self.runs[self._per_row(range(len(self.runs)), np.int64)[row]]
        return f"row {self.row_numbers()[row]:,} of {run.path}"

    def _per_row(self, by_run: Sequence[Any], dtype: type) -> Array:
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
    """All that is known about the inputs before a row is read."""

    columns: dict[str, Column]
    files: list[InputFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tables: Sequence[Snapshot] = ()

    @property
    def table_versions(self) -> dict[str, int]:
        return {table.address: table.version for table in self.tables}

    def shards(self, request: Request) -> Sequence[Shard]:
        """Cut the rows into shards, in input order, less those that the filter rules out."""
        raise TypeError(f"{type(self).__name__} holds no rows")

    def decoded_bytes(self, columns: Sequence[str]) -> int | None:
        """Roughly what these columns take in memory, over all rows; None if unknown."""
        return None

    def range_digest(self, file: int, rows: int, columns: Sequence[str]) -> str:
        """A digest of an appendable input's first rows, which appending does not change."""
        return self.files[file].fingerprint

    def needed(self, request: Request) -> tuple[Column, ...]:
        """The columns of a request, then any more that its filter needs, less the blank ones."""
        filtered = dict.fromkeys(request.where.columns if request.where else (), "in the filter")
        own = (name.removesuffix(AS_WRITTEN) for name in request.columns)
        purposes = dict.fromkeys(own, "to read") | filtered
        columns = (self.column(name, purpose) for name, purpose in purposes.items())
        return tuple(column for column in columns if not column.is_blank)

    def amend(self, column: Column) -> None:
        """Read the column of that name in this way from now on."""
        self.columns[column.name] = column

    def column(self, name: str, purpose: str) -> Column:
        """The column of that name, or an error that says what it was wanted for."""
        found = self.columns.get(name)
        if found is None:
            where = f" in {self.files[0].path}" if self.files else ""
            raise DataError(
                f"There is no column {name!r} ({purpose}){where}. {suggestion(name, self.columns)}"
            )
        if found.problem:
            raise DataError(found.problem)
        if found.doubt and found.doubt not in self.warnings:
            self.warnings.append(found.doubt)
        return found


@dataclass(frozen=True)
class Deferred:
    """Stands for a shard on the client; the task that is given it gets the shard itself."""

    node: Any  # a Dask task, or a future
    graph: Mapping[Any, Any]  # what the node depends on, shared among its siblings
    rows: int | None = None
    member: int | None = None  # its place in the list that the node makes, if it makes several

    def batches(self) -> Any:
        raise TypeError("A deferred shard can only be read inside a task")
