"""What a file format offers: a module in `opening.FORMATS`, whose `describe` gives inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from streamclf.expressions.conditions import Ranges
from streamclf.sources.contract import InputFile, Request
from streamclf.sources.meanings import Meaning
from streamclf.sources.schema import Path
from streamclf.stores.locations import Location

Keys = Mapping[str, str | None]  # a file's hive keys, as text
KeyType = Any  # what a writer says that a key was: an Arrow type, or "category"


@dataclass(frozen=True)
class FileLayout:
    """The columns of an input. Inputs that are alike share one, so that many cost little."""

    schema: pa.Schema
    index: frozenset[str] = frozenset()
    problems: tuple[tuple[str, str], ...] = ()  # a column, and why it cannot be read
    has_statistics: bool = True  # whether `RowReader.ranges` has anything to tell
    meanings: tuple[tuple[Path, Meaning], ...] = ()
    categories: frozenset[Path] = frozenset()  # by the writer's word, though stored as numbers
    key_types: tuple[tuple[str, KeyType], ...] = ()
    doubts: tuple[tuple[str, str], ...] = ()  # a column, and a warning for a job that uses it
    label_problems: tuple[tuple[str, str], ...] = ()  # a column, and why it cannot be the label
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
        """The span's top-level columns, in pieces of at most `rows`; an error if it has changed."""

    def ranges(self, spans: Sequence[Span]) -> Sequence[Ranges | None]:
        """For each path, what is recorded about every row group of these whole inputs."""


class DescribedInput(Protocol):
    """What the client keeps about one input."""

    location: Location
    file: InputFile
    layout: FileLayout
    salt: int
    warnings: tuple[str, ...]

    def reader(self, paths: tuple[Path | None, ...]) -> RowReader:
        """It serves every input of this one's layout."""

    def row_groups(self, reader: Any, request: Request) -> Sequence[int]:
        """The rows in each of the parts that can be decoded apart."""

    def row_bytes(self, reader: Any) -> float:
        """What one row of the reader's columns takes when decoded."""

    def row_stamps(self, reader: Any, start: int, stop: int) -> Any:
        """Whatever the reader needs, beyond the `InputFile`, to notice a change to these rows."""

    def range_digest(self, reader: Any, rows: int) -> str: ...
