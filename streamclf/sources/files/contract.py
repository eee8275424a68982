"""The protocol between the reader of a file format and the catalog.

A format is a module that is a `FormatReader`. Its `describe` gives a `DescribedInput` for each
file, from which the catalog plans shards. A task then reads each `Span` of a shard with a
`RowReader`. Listing, hive keys, filters and batching are shared, and one job may mix formats.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from streamclf.expressions.conditions import Ranges
from streamclf.sources.contract import AsFitted, InputFile, Request
from streamclf.sources.cubes import Cube
from streamclf.sources.files.scratch import Scratch
from streamclf.sources.meanings import Meaning
from streamclf.sources.schema import Path
from streamclf.stores.locations import Location

Keys = Mapping[str, str | None]  # a file's hive keys, as text
KeyType = Any  # what a writer says that a key was: an Arrow type, or "category"


@dataclass(frozen=True)
class FileLayout:
    """The columns of an input. Inputs with the same columns share one object, to save memory."""

    schema: pa.Schema
    index: frozenset[str] = frozenset()
    problems: tuple[tuple[str, str], ...] = ()  # a column, and why it cannot be read
    has_statistics: bool = True  # if False, `RowReader.ranges` is never called
    meanings: tuple[tuple[Path, Meaning], ...] = ()
    categories: frozenset[Path] = frozenset()  # declared as categories, but stored as numbers
    key_types: tuple[tuple[str, KeyType], ...] = ()
    doubts: tuple[tuple[str, str], ...] = ()  # a column, and a warning for a job that uses it
    label_problems: tuple[tuple[str, str], ...] = ()  # a column, and why it cannot be the label
    strays: tuple[tuple[str, str], ...] = ()  # a column, and its `Column.stray`
    binding: Any = None  # in a table: how the file stores the columns, whose types are exact


class Span(NamedTuple):
    """Some consecutive rows of one input, with all that a task needs to read them."""

    number: int  # in `Catalog.files`
    location: Location
    file: InputFile
    salt: int
    start: int
    stop: int
    row_bytes: float
    keys: Keys
    reader: RowReader
    row_stamps: Any  # from `DescribedInput.row_stamps`


class RowReader(Protocol):
    """Reads certain columns from the inputs of one layout. It is small and picklable."""

    # Where each wanted column is in the input; None for one that comes from a hive key.
    @property
    def paths(self) -> tuple[Path | None, ...]: ...

    def read(self, span: Span, rows: int, request: Request) -> Iterator[pa.RecordBatch]:
        """Yield the span's columns, at most `rows` at a time. Raise if the input has changed."""

    def ranges(self, spans: Sequence[Span]) -> Sequence[Ranges | None]:
        """For each path, the statistics of every row group of these inputs; None if it has none."""


@dataclass(slots=True)
class DescribedInput(ABC):
    """What the client keeps about one input. Each format has a subclass."""

    location: Location
    file: InputFile
    layout: FileLayout
    salt: int  # see `RowOrigin.salt`
    warnings: tuple[str, ...] = field(default=(), kw_only=True)
    cube: Cube | None = field(default=None, kw_only=True)

    @abstractmethod
    def reader(self, paths: tuple[Path | None, ...]) -> RowReader:
        """A reader of these columns, which serves every input that has this layout."""

    @abstractmethod
    def row_groups(self, reader: Any, request: Request) -> Sequence[int]:
        """The number of rows in each part of the input that can be decoded by itself."""

    @abstractmethod
    def row_bytes(self, reader: Any) -> float:
        """The decoded size of one row of the reader's columns."""

    def row_stamps(self, reader: Any, start: int, stop: int) -> Any:
        """Whatever the reader needs, beyond the `InputFile`, to notice a change to these rows."""
        return None

    def range_digest(self, reader: Any, rows: int) -> str:
        """A digest of the reader's columns in the first `rows` rows."""
        return self.file.fingerprint


@dataclass(frozen=True)
class ReadOptions:
    """The settings of a job that affect how its files are described."""

    fitted: AsFitted = field(default_factory=AsFitted)
    memory: int | None = None  # the bytes that one task may hold
    threads: int = 1  # how many tasks' cores and memory one task may use
    encoding: str | None = None  # of text files
    scratch: Scratch | None = None  # if any input is a text file


class FormatReader(Protocol):
    """The module that reads one of `formats.FORMATS`."""

    def describe(
        self, locations: Sequence[Location], options: ReadOptions
    ) -> Sequence[DescribedInput]:
        """Find the columns and the number of rows of each input. This may run as a task."""
