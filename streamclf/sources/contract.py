"""What every source of rows offers: a catalog of columns and files, cut into shards of batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, scramble
from streamclf.errors import DataError, suggestion

if TYPE_CHECKING:
    from streamclf.expressions.expression import Expression

# Applies a picklable function to each item on the job's scheduler, keeping their order.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Column:
    """A column as all the inputs together have it.

    A struct is listed whole and also leaf by leaf, as `parent.child`.
    """

    name: str
    type: pa.DataType  # what `--keep` writes: the files' own type where they agree
    problem: str | None = None  # why it cannot be read, naming the file; raised only on use
    is_index: bool = False  # a pandas index or an xarray coordinate, rather than data
    parent: str | None = None  # the top-level struct that holds this leaf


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

    def batch(self, table: pa.RecordBatch, runs: tuple[RowOrigin, ...]) -> Batch:
        """The wanted rows and columns, from a table of the columns in `Catalog.needed`."""
        if self.where is None:
            return Batch(table, runs)
        wanted = table.select(range(len(set(self.columns))))
        return Batch(wanted, runs).filter(self.where.mask(table))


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
        """Rows before the filter, if known."""

    def batches(self) -> Iterator[Batch]:
        """The rows that pass the request's filter, in order. No batch is empty."""


@dataclass
class Catalog:
    """All that is known about the inputs before a row is read."""

    columns: dict[str, Column]
    files: list[InputFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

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
        """The columns of a request, then any more that its filter needs."""
        filtered = dict.fromkeys(request.where.columns if request.where else (), "in the filter")
        purposes = dict.fromkeys(request.columns, "to read") | filtered
        return tuple(self.column(name, purpose) for name, purpose in purposes.items())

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
        return found
