"""Gives DuckDB a text file as UTF-8, and finds the query that reads its cells as text."""

import csv
import hashlib
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from streamclf.errors import DataError, TaskMemoryError
from streamclf.features.column_types import OFFLINE
from streamclf.features.values import MISSING_WORDS
from streamclf.stores.file_operations import BLOCK_BYTES
from streamclf.stores.locations import Location, attempt

_CODECS = {"gz": "gzip", "zst": "zstd"}
_CHUNK = 1 << 18
_HEAD_ROWS = 100
_LONGEST_ROW = 2 << 20
_SPACES_ONLY = re.compile(r"\n +(?=\n)")
_RAGGED = re.compile(
    r"Line: (?P<line>\d+)\nOriginal Line: (?P<text>.*?)\s*"
    r"Expected Number of Columns: (?P<columns>\d+) Found: (?P<cells>\d+)",
    re.DOTALL,
)
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)


class Cells(NamedTuple):
    """A query of a file's rows. Its columns are c0, c1 and so on, and are text unless nested."""

    query: str
    names: dict[str, str]  # the file's name for each column of the query
    nested: Collection[str] = ()
    separator: str = ","
    row_names: frozenset[str] = frozenset()
    warnings: tuple[str, ...] = ()


class Dialect(NamedTuple):
    separator: str
    quote: str
    escape: str


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class TextFile(NamedTuple):
    """An input as a local UTF-8 file, and a DuckDB connection to read it with."""

    location: Location  # of the original
    path: Path
    digest: str
    database: duckdb.DuckDBPyConnection

    def dialect(self) -> Dialect:
        """The separator and quotes that DuckDB finds, if they split most of the first rows."""
        with self.path.open(encoding="utf-8") as text:
            # Quotes may begin after the sample, unless it has some that are ordinary characters.
            unseen_quote = "" if any('"' in line for line in islice(text, 2000)) else '"'
        # One ragged line makes the strict search fail, or find a single column.
        for lenient in ("", ", ignore_errors=true, null_padding=true"):
            with suppress(duckdb.InvalidInputException):
                signs = self.database.execute(
                    f"SELECT Delimiter, Quote, Escape FROM sniff_csv({literal(self.path)}, "
                    f"sample_size=2048, all_varchar=true, buffer_size={2 * _LONGEST_ROW}{lenient})"
                ).fetchall()[0]
                separator, quote, escape = (sign.replace("(empty)", "") for sign in signs)
                found = Dialect(separator, quote or unseen_quote, escape or quote or unseen_quote)
                # DuckDB may split `a;0,5` at its decimal comma.
                rows = self.rows(other := found._replace(separator=";"), _HEAD_ROWS).values()
                if separator == "," and len(widths := set(map(len, rows))) == 1 and 1 not in widths:
                    return other
                rows = self.rows(found, _HEAD_ROWS).values()
                if 2 * sum(len(cells) > 1 for cells in rows) > len(rows):
                    return found
        return Dialect(",", '"', '"')

    def rows(self, dialect: Dialect, most: int | None = None) -> dict[int, list[str]]:
        """The cells of the first rows that are not empty, by their number from 0."""
        separator, quote, escape = dialect
        rows = {}
        with self.path.open(encoding="utf-8") as text, suppress(csv.Error):
            reader = csv.reader(
                text,
                delimiter=separator,
                quotechar=quote or None,
                escapechar=None if escape == quote else escape,
                skipinitialspace=True,
            )
            for number, row in enumerate(islice(reader, most)):
                if any(cells := [cell.strip() for cell in row]):
                    rows[number] = cells
        return rows

    def csv_cells(self, known: Collection[str]) -> Cells:
        """The rows below any titles and the header. `known` has a model's column names."""
        dialect = self.dialect()
        if not (rows := self.rows(dialect, _HEAD_ROWS)):
            raise self._empty()
        start = _count_titles(list(rows.values()))
        skip, (first, *below) = list(rows)[start], list(rows.values())[start:]
        has_header = any(cell in known for cell in first) or _is_header(first, below)
        warnings = [f"Skipped {skip} line(s) above the table in {self.location}."] * bool(start)
        if not has_header:
            warnings.append(
                f"{self.location} has no header, so its columns are column0 to "
                f"column{len(first) - 1}."
            )
        names = {f"c{n}": (has_header and cell) or f"column{n}" for n, cell in enumerate(first)}
        separator, quote, escape = map(literal, dialect)
        query = (
            f"FROM read_csv({literal(self.path)}, auto_detect=false, delim={separator}, "
            f"quote={quote}, escape={escape}, skip={skip}, header={has_header}, new_line='\\n', "
            f"columns={dict.fromkeys(names, 'VARCHAR')}, hive_partitioning=false, "
            f"buffer_size={2 * _LONGEST_ROW})"
        )
        # pandas and R write the row names first, under an empty heading.
        index = frozenset(["column0"] if has_header and not first[0] else [])
        trimmed = f"SELECT {', '.join(map(_trimmed, names))} {query}"
        return Cells(trimmed, names, (), dialect.separator, index, tuple(warnings))

    def json_cells(self) -> Cells:
        with self.path.open(encoding="utf-8") as text:
            if not (start := text.read(_CHUNK).lstrip()):
                raise self._empty()
        form = "array" if start.startswith("[") else "newline_delimited"
        read = (
            f"FROM read_json({literal(self.path)}, format='{form}', records=true, "
            f"hive_partitioning=false, maximum_object_size={_LONGEST_ROW}"
        )
        # Every line is searched, since a key that first appears late would otherwise be lost.
        search = "sample_size=-1, map_inference_threshold=-1, field_appearance_threshold=0"
        found = self.database.execute(f"DESCRIBE {read}, {search})").fetchall()
        names = {f"c{n}": name for n, (name, *_) in enumerate(found)}
        types = {f"c{n}": kind for n, (_, kind, *_) in enumerate(found) if kind[-1] in ")]"}
        columns = (f"{literal(names[c])}: {literal(types.get(c, 'VARCHAR'))}" for c in names)
        chosen = (column if column in types else _trimmed(column) for column in names)
        source = f"{read}, columns={{{', '.join(columns)}}}) AS lines({', '.join(names)})"
        return Cells(f"SELECT {', '.join(chosen)} {source}", names, types)

    def _empty(self) -> DataError:
        return DataError(f"{self.location} is empty. Write it again, or leave it out.")


@contextmanager
def opened(
    location: Location,
    encoding: str | None = None,
    memory: int | None = None,
    threads: int = 1,
    within: str | None = None,
    remedy: str = "Name its encoding, as in --encoding cp1252 or --encoding utf-16.",
) -> Iterator[TextFile]:
    """Open a text file, and turn DuckDB's errors into ones that name it.

    The copy is kept in the local folder `within`, by default the temporary one.
    """
    with TemporaryDirectory(prefix="streamclf-", dir=within) as folder:
        path = Path(folder, "text")
        try:
            digest = attempt(lambda: _decode(location, encoding, path), location, "read")
        except UnicodeError:
            raise DataError(f"{location} is not {encoding or 'UTF-8'} text. {remedy}") from None
        settings: dict[str, Any] = OFFLINE | {
            "temp_directory": folder,
            "threads": threads,
            # It would compute the slow branches of a `Reading` for every value.
            "disabled_optimizers": "common_subexpressions",
        }
        if memory:
            settings["memory_limit"] = f"{memory}B"
        try:
            with duckdb.connect(config=settings) as database:
                database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield TextFile(location, path, digest, database)
        except duckdb.OutOfMemoryException:
            cause = f"Converting {location} needs more memory"
            raise TaskMemoryError(cause, memory or 0, "Convert it to Parquet first.") from None
        except duckdb.Error as error:
            raise DataError(f"{location} {_fault(str(error), path)}") from None


def _fault(message: str, path: Path) -> str:
    """The part of DuckDB's message that is about the file, with a remedy."""
    if found := _RAGGED.search(message):
        line, text, columns = found["line"], found["text"][:200], int(found["columns"])
        cause = f"more cells than its {columns} columns. Quote a text that holds the separator"
        if (cells := int(found["cells"])) < columns:
            cause = f"no cell for column {cells + 1} of {columns}. Complete or remove the line"
        return f"has a line, number {line}, {text!r}, with {cause}."
    reason = re.split(r"\n\s*(?:Possible|Try |LINE )", message.partition(": ")[2])[0]
    reason = " ".join(reason.replace(f' in file "{path}"', "").split())
    # DuckDB names the line after the one that is malformed.
    reason = re.sub(r"(?<=^Malformed JSON), at byte \d+ in line (\d+)", _previous_line, reason)
    return f"cannot be read: {reason[:400]!r}. Correct the file."


def _previous_line(found: re.Match[str]) -> str:
    return f" in line {int(found[1]) - 1}"


def _decode(location: Location, encoding: str | None, target: Path) -> str:
    """Put a file at `target` as UTF-8 with Unix line ends, and return its digest.

    A local file that is like that already is linked, which spares the time and room of a copy.
    """
    digest = hashlib.sha256()
    if location.is_local and not (encoding or _codec(location)):
        for data, is_changed in _chunks(location, encoding):
            if is_changed:
                break
            digest.update(data)
        else:
            target.symlink_to(location.path)
            return digest.hexdigest()[:32]
    digest = hashlib.sha256()
    with target.open("wb") as copy:
        for data, _ in _chunks(location, encoding):
            digest.update(data)
            copy.write(data)
    return digest.hexdigest()[:32]


def _codec(location: Location) -> str | None:
    return _CODECS.get(location.name.lower().rpartition(".")[2])


def _chunks(location: Location, encoding: str | None) -> Iterator[tuple[bytes, bool]]:
    """Runs of lines as DuckDB needs them, each with whether anything had to be changed."""
    # A web server may not serve ranges, so its file is streamed.
    block, codec = 0 if location.is_web else BLOCK_BYTES, _codec(location)
    with location.fs.open(location.path, "rb", block_size=block) as stored:
        text = io.TextIOWrapper(
            pa.CompressedInputStream(stored, codec) if codec else stored, encoding or "utf-8"
        )
        mark = "\ufeff"
        while chunk := text.read(_CHUNK) + text.readline(_CHUNK):
            clean = _SPACES_ONLY.sub("\n", chunk.removeprefix(mark))
            yield clean.encode(), len(clean) < len(chunk) or text.newlines not in (None, "\n")
            mark = ""


def _trimmed(column: str) -> str:
    # `trim` decodes the whole text, so it is called only where there is something to remove.
    padded = f"prefix({column}, ' ') OR suffix({column}, ' ') OR {column} = ''"
    return f"CASE WHEN {padded} THEN nullif(trim({column}), '') ELSE {column} END AS {column}"


def _count_titles(rows: Sequence[Sequence[str]]) -> int:
    """How many rows come before the table: those with no number that fill few of its columns."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    for number, (row, count) in enumerate(zip(rows, filled, strict=True)):
        is_short = 2 * count < usual or (count == 1 < usual and row[0])
        if not is_short or any(map(_NUMBER.fullmatch, row)):
            return number
    return 0


def _is_header(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row has no number, a word over numbers, or headings such as 0, 1, 2 or years."""
    numbers = [cell for cell in first if _NUMBER.fullmatch(cell)]
    words = [
        (cell, cells)
        for cell, *cells in zip(first, *below, strict=False)
        if cell and cell not in numbers and cell.lower() not in MISSING_WORDS
    ]
    if not numbers or any(cells and all(map(_NUMBER.fullmatch, cells)) for _, cells in words):
        return True
    start = int(numbers[0]) if numbers[0].isdecimal() else 0
    counts = len(numbers) > 1 and numbers == [str(start + n) for n in range(len(numbers))]
    return (
        counts and (start == 0 or bool(words)) and not any(cell in cells for cell, cells in words)
    )
