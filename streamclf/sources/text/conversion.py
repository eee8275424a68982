"""The `FormatReader` of CSV and JSON Lines: it converts each file to Parquet in scratch space."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path as LocalPath

import duckdb
import pyarrow as pa

from streamclf.expressions.conditions import Ranges
from streamclf.features.column_types import MISFIT, TEXT, Choice, choose, count_readings
from streamclf.features.values import is_string
from streamclf.sources.contract import AsFitted, InputFile, Mapper, Request
from streamclf.sources.files.contract import DescribedInput, ReadOptions, RowReader, Span
from streamclf.sources.files.scratch import Scratch
from streamclf.sources.parquet import footers
from streamclf.sources.schema import Path
from streamclf.sources.text.parsing import Cells, TextFile, identifier, literal, opened
from streamclf.stores import stamps
from streamclf.stores.locations import Location

_JSON = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
_SAMPLE_CELLS = 30_000
_GROUP_BYTES = 16 << 20  # of a row group, as DuckDB holds it
_THREAD_BYTES = 96 << 20


@dataclass(slots=True)
class ConvertedInput(DescribedInput):
    """A text file, which keeps its own identity while its rows are read from a Parquet copy."""

    copy: DescribedInput
    scratch: Scratch | None = None

    def reader(self, paths: tuple[Path | None, ...]) -> "CopyReader":
        return CopyReader(self.copy.reader(paths), self.scratch)

    def row_groups(self, reader: "CopyReader", request: Request) -> Sequence[int]:
        return self.copy.row_groups(reader.inner, request)

    def row_bytes(self, reader: "CopyReader") -> float:
        return self.copy.row_bytes(reader.inner)

    def row_stamps(self, reader: "CopyReader", start: int, stop: int) -> tuple[Location, InputFile]:
        return self.copy.location, self.copy.file


@dataclass(frozen=True)
class CopyReader:
    """The `RowReader` that reads each span from its file's Parquet copy."""

    inner: RowReader
    scratch: Scratch | None  # kept so that the copies last as long as any shard does

    @property
    def paths(self) -> tuple[Path | None, ...]:
        return self.inner.paths

    def read(self, span: Span, rows: int, request: Request) -> Iterator[pa.RecordBatch]:
        return self.inner.read(self._in_copy(span), rows, request)

    def ranges(self, spans: Sequence[Span]) -> Sequence[Ranges | None]:
        return self.inner.ranges(list(map(self._in_copy, spans)))

    def _in_copy(self, span: Span) -> Span:
        location, file = span.row_stamps
        return span._replace(location=location, file=file, reader=self.inner, row_stamps=None)


def describe(locations: Sequence[Location], options: ReadOptions) -> list[ConvertedInput]:
    return [_convert(location, options) for location in locations]


def in_agreement(
    inputs: Sequence[DescribedInput], options: ReadOptions, mapper: Mapper
) -> list[DescribedInput]:
    """The inputs, with a column that is text in any of them made text in all the text files.

    For example, only some files may have a postcode that begins with a zero.
    """
    schemas = (each.layout.schema for each in inputs)
    fields = [[item for item in schema if not pa.types.is_null(item.type)] for schema in schemas]
    texts = {item.name for schema in fields for item in schema if is_string(item.type)}
    redone = {
        number: each
        for number, each in enumerate(inputs)
        if isinstance(each, ConvertedInput)
        and any(item.name in texts and not is_string(item.type) for item in fields[number])
    }
    fitted = replace(options.fitted, text_keys={*options.fitted.text_keys, *texts})
    convert = partial(_convert, options=replace(options, fitted=fitted))
    agreed = list(inputs)
    for number, new in zip(
        redone, mapper(convert, [e.location for e in redone.values()]), strict=True
    ):
        old = redone[number].layout
        new.layout = replace(new.layout, problems=old.problems, strays=old.strays)
        agreed[number] = new
    for each in agreed:
        if isinstance(each, ConvertedInput):
            each.scratch = options.scratch  # A task has only a copy of this object.
    return agreed


def _convert(location: Location, options: ReadOptions) -> ConvertedInput:
    fitted, scratch = options.fitted, options.scratch
    assert scratch is not None
    scratch.check_reachable()
    status = stamps.status(location)
    memory = options.memory and options.memory * options.threads
    threads = max(1, min(options.threads, (memory or 1 << 40) // _THREAD_BYTES))
    within = scratch.folder.path if scratch.folder.is_local else None
    with opened(location, options.encoding, memory, threads, within) as text:
        is_json = _JSON.search(location.name)
        cells = text.json_cells() if is_json else text.csv_cells(fitted.columns)
        cells = _named_as_fitted(cells, fitted)
        draft = text.path.with_name("rows.parquet")
        choices, empty_rows = _write_typed(text, cells, fitted, draft)
        if status is None or stamps.status(location) != status:
            raise stamps.changed(location)
        (copy,) = footers.describe([scratch.keep(draft)], options)
    problems: list[tuple[str, str]] = []
    strays: list[tuple[str, str]] = []
    for column, choice in choices.items():
        if choice.doubt:
            name = cells.names[column]
            doubt = f"Column {name!r} of {location} {choice.doubt}."
            (problems if name in fitted.columns else strays).append((name, doubt))
    layout = replace(
        copy.layout, index=cells.row_names, problems=tuple(problems), strays=tuple(strays)
    )
    file = InputFile(str(location), text.digest, status[1], copy.file.rows, status[0])
    skipped = [f"Skipped {empty_rows:,} row(s) with no values in {location}."] * bool(empty_rows)
    salt, warnings = int(text.digest[-16:], 16), (*cells.warnings, *skipped)
    return ConvertedInput(location, file, layout, salt, copy, warnings=warnings)


def _named_as_fitted(cells: Cells, fitted: AsFitted) -> Cells:
    """Give the model's spelling to names that differ from it only in letter case."""
    present = set(cells.names.values())
    lacking = {name.casefold(): name for name in fitted.columns if name not in present}
    return cells._replace(names={c: lacking.get(n.casefold(), n) for c, n in cells.names.items()})


def _write_typed(
    text: TextFile, cells: Cells, fitted: AsFitted, target: LocalPath
) -> tuple[dict[str, Choice], int]:
    """Write the rows as Parquet. Returns each column's type, and the number of empty rows.

    The types of a sample are tried first. If they leave a doubt or a later value does not fit,
    the whole file decides.
    """
    database, names = text.database, cells.names
    untyped = [c for c in names if c not in cells.nested and names[c] not in fitted.text_keys]
    not_text = [column for column in untyped if names[column] in fitted.columns]
    sample = f"{cells.query} LIMIT {max(200, _SAMPLE_CELLS // len(names))}"
    tallies = count_readings(database, sample, untyped)
    choices = choose(tallies, cells.separator, not_text)
    # In a file of one column, an empty line is a null.
    is_empty = " AND ".join(f"{c} IS NULL" for c in names) if len(names) > 1 else "false"
    row_bytes = _row_bytes(text, sample, len(names))

    def write(choices: Mapping[str, Choice], condition: str) -> None:
        values = (
            f"{choices.get(column, Choice(TEXT)).reading.checked(column)} AS {identifier(name)}"
            for column, name in names.items()
        )
        database.execute(
            f"COPY (SELECT {', '.join(values)} FROM ({cells.query}) WHERE {condition}) "
            f"TO {literal(target)} (FORMAT parquet, DICTIONARY_SIZE_LIMIT 2048, "
            f"ROW_GROUP_SIZE {max(2048, min(1 << 17, _GROUP_BYTES // row_bytes))})"
        )

    if not any(choice.doubt for choice in choices.values()):
        try:
            write(choices, f"CASE WHEN {is_empty} THEN error('{MISFIT}') ELSE true END")
            return choices, 0
        except duckdb.Error as error:
            if MISFIT not in str(error):
                raise
    unsettled = [column for column in untyped if choices[column] != Choice(TEXT)]
    tallies |= count_readings(database, cells.query, unsettled)
    choices = choose(tallies, cells.separator, not_text)
    write(choices, f"NOT ({is_empty})")
    count = f"SELECT count(*) FROM ({cells.query}) WHERE {is_empty}"
    return choices, database.execute(count).fetchall()[0][0]


def _row_bytes(text: TextFile, sample: str, columns: int) -> int:
    """The memory that a typical row takes in DuckDB."""
    query = f"SELECT avg(strlen(cells::VARCHAR)) FROM ({sample}) AS cells"
    return int(text.database.execute(query).fetchall()[0][0] or 0) + 8 * columns
