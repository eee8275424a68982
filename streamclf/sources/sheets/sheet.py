"""A small table of names and numbers, as a spreadsheet saves it or a person types it."""

from __future__ import annotations

import codecs
import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from streamclf.errors import DataError, UsageError
from streamclf.stores.file_operations import read_file
from streamclf.stores.redaction import redact

# In order of preference: `a;0,5` is a name and a number under the comma too.
_SEPARATORS = "\t;|, "
NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity|∞)", re.IGNORECASE)
_GROUPING = {".": ",", ",": "."}  # by decimal mark
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)"
        rf"([{mark}]\d*)?(e[+-]?\d+)?",
        re.ASCII | re.IGNORECASE,
    )
    for mark, group in _GROUPING.items()
}


@dataclass(frozen=True)
class Line:
    number: int
    cells: tuple[str, ...]  # stripped, and without empty ones at the end

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def numbers(self) -> int:
        """How many cells after the first hold one, finite or not."""
        return sum(is_number(cell) or bool(NOT_FINITE.fullmatch(cell)) for cell in self.cells[1:])


@dataclass(frozen=True)
class Sheet:
    name: str  # for messages
    lines: Sequence[Line]  # none is empty
    separator: str

    @staticmethod
    def read(path: str | os.PathLike[str], what: str, remedy: str) -> Sheet:
        name = f"{what} {redact(os.fspath(path))}"
        try:
            data = read_file(path)
        except DataError as error:
            raise UsageError(f"{error} {remedy}") from None
        text = _decoded(data)
        if re.search(r"[\x00-\x08]", text):
            raise UsageError(f"{name} is not a text file. Save it as CSV, in UTF-8.")
        try:
            sheets = [Sheet(name, _split(text, mark), mark) for mark in _SEPARATORS]
        except csv.Error as error:
            raise UsageError(f"{name} is not a table: {error}. {remedy}") from None
        found = [sum(line.numbers > 0 for line in sheet.lines) for sheet in sheets]
        return next(
            s for s, count in zip(sheets, found, strict=True) if 3 * count >= 2 * max(found)
        )

    def fault(self, line: Line, problem: str) -> UsageError:
        return UsageError(f"{self.name}, line {line.number}: {problem}")

    def numbers(self, cells: Sequence[tuple[Line, str]]) -> list[float]:
        """The cells' values, under the one decimal mark that suits them all."""
        for line, text in cells:
            if not is_number(text):
                found = f"{text!r} is not a finite number" if text else "a number is missing"
                raise self.fault(line, f"{found}. Write one such as 2.5.")
        point, comma = ([_value(text, mark) for _, text in cells] for mark in ".,")
        if None in point and None in comma:
            (line, text), (_, other) = cells[point.index(None)], cells[comma.index(None)]
            raise self.fault(line, f"{text!r} and {other!r} differ in decimal mark. Use one.")
        if None not in point and None not in comma:
            for (line, text), one, another in zip(cells, point, comma, strict=True):
                # No spreadsheet that groups digits with points parts its cells with commas.
                if one != another and ("," in text or self.separator not in ", "):
                    raise self.fault(
                        line,
                        f"{text!r} may be {one:g} or {another:g}. Write it with no thousands "
                        "separator, or with a fourth decimal.",
                    )
        return [value for value in (comma if None in point else point) if value is not None]


def _decoded(data: bytes) -> str:
    """The text, by its byte-order mark, or else as UTF-8, or else as Windows-1252."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32", "replace")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")


def is_number(text: str) -> bool:
    return any(_value(text, mark) is not None for mark in _NUMBERS)


def _value(text: str, mark: str) -> float | None:
    plain = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    plain = "".join(sign for sign in plain if unicodedata.category(sign) != "Sc").strip()
    plain = re.sub(r"^\((.*)\)$", r"-\1", plain).replace("- ", "-").strip()  # an accountant's minus
    if not _NUMBERS[mark].fullmatch(plain):
        return None
    value = float(re.sub(f"[{_GROUPING[mark]} '’]", "", plain).replace(mark, "."))
    return value if math.isfinite(value) else None


def _split(text: str, separator: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    lines = []
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            lines.append(Line(reader.line_num, tuple(cells)))
    return lines
