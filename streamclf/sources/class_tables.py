"""Cost and embedding tables. Each must name every class, so no line is passed over unnoticed."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamclf.arrays import Floats
from streamclf.errors import DataError, UsageError, listing
from streamclf.features.labels.classes import Classes
from streamclf.features.labels.constellations import FORMS
from streamclf.stores.locations import Location

_COST_FORM = "Put the true classes down the side and the predicted classes along the top."
_DECIMAL_COMMAS = "If they have decimal commas, part the cells with semicolons."
_NO_COST = ("", "-", "–", "—")  # as a right answer's cost is often written
_CLASS_HEADING = re.compile(r"class(es)?|label|(class[ _]?)?name", re.IGNORECASE)
_ID_HEADING = re.compile(r"(?i)(.*[ _]|class|label|row)?id|index|idx|#|row|unnamed: 0|")
_NOUN = r"([ _](class(es)?|labels?|values?))?\W*"
_TRUE = rf"\W*(true|truth|actuals?|real|observed){_NOUN}"
_PREDICTED = rf"\W*(pred|predicted|predictions?){_NOUN}"


class _Table(NamedTuple):
    """The rows of a small CSV file that are not empty, by line number, padded to one width."""

    name: str  # for messages
    rows: dict[int, list[str]]
    separator: str

    @staticmethod
    def read(path: str | os.PathLike[str], what: str, remedy: str) -> _Table:
        from streamclf.sources.text.parsing import opened

        location = Location.parse(path)
        try:
            with opened(location, remedy="Save it as CSV, in UTF-8.") as text:
                rows = text.rows(dialect := text.dialect())
                if all(len(cells) == 1 for cells in rows.values()):
                    rows = text.rows(dialect._replace(separator=" "))
        except DataError as error:
            raise UsageError(f"{error} {remedy}") from None
        width = max(map(len, rows.values()), default=0)
        padded = {n + 1: cells + [""] * (width - len(cells)) for n, cells in rows.items()}
        return _Table(f"{what} {location}", padded, dialect.separator)

    def fault(self, line: int, problem: str) -> UsageError:
        return UsageError(f"{self.name}, line {line}: {problem}")

    def numbers(self, cells: Sequence[tuple[int, str]]) -> list[float]:
        """The values of texts, each given with its line, under one decimal mark."""
        from streamclf.features.column_types import with_point_and_comma

        both = with_point_and_comma([text for _, text in cells])
        point, comma = (
            [x if x is not None and math.isfinite(x) else None for x in v] for v in both
        )
        for (line, text), one, other in zip(cells, point, comma, strict=True):
            if one is None and other is None:
                found = f"{text!r} is not a finite number" if text else "a number is missing"
                raise self.fault(line, f"{found}. Write one such as 2.5.")
            is_unclear = one != other and ("," in text or self.separator != ",")
            if is_unclear and None not in point and None not in comma:
                remedy = "Write it with no thousands separator, or with a fourth decimal."
                raise self.fault(line, f"{text!r} may be {one:g} or {other:g}. {remedy}")
        if None in point and None in comma:
            (line, text), (_, another) = cells[point.index(None)], cells[comma.index(None)]
            raise self.fault(line, f"{text!r} and {another!r} differ in decimal mark. Use one.")
        return [value for value in (comma if None in point else point) if value is not None]


def _is_numeric(cell: str) -> bool:
    return bool(re.fullmatch(r"\W*\d[\W\d]*(e[+-]?\d+)?|[+-]?(nan|inf)", cell, re.IGNORECASE))


def read_costs(source: Any, classes: Classes) -> Floats:
    """(K, K) costs, true class by row, from a path, {true: {predicted: cost}} or an array."""
    if isinstance(source, str | os.PathLike):
        return _costs_in(_Table.read(source, "The cost table", _COST_FORM), classes)
    if hasattr(source, "columns"):
        if not hasattr(source, "index"):
            raise UsageError("A frame of costs needs the true classes as its index. Give a dict.")
        source = {true: dict(row) for true, row in source.iterrows()}
    try:
        named = isinstance(source, Mapping)
        costs = _costs_by_name(source, classes) if named else np.array(source, np.float64)
    except UsageError:
        raise
    except (TypeError, ValueError) as error:
        raise UsageError(f"The costs must be a table of numbers: {error}.") from None
    if costs.shape != (len(classes),) * 2:
        raise UsageError(
            f"The costs have shape {costs.shape}, but need a row and a column for each of "
            f"{listing(classes.texts)}. {_COST_FORM}"
        )
    for true, predicted in np.argwhere(~np.isfinite(costs))[:1]:
        raise UsageError(
            f"The cost of predicting {classes.texts[predicted]!r} for {classes.texts[true]!r} is "
            f"{costs[true, predicted]}. Give a finite number."
        )
    return costs


def _costs_by_name(table: Mapping[Any, Any], classes: Classes) -> Floats:
    rows = {}
    for true, row in table.items():
        if not isinstance(row, Mapping):
            raise UsageError(f"The costs are {{true: {{predicted: cost}}}}; {true!r} has {row!r}.")
        right = classes.index(true, "The cost table")
        unstated = {} if right in map(classes.find, row) else {true: 0}
        rows[true] = classes.arrange({**row, **unstated}, f"The row of costs for {true!r}")
    return classes.arrange(rows, "The cost table")


def _costs_in(table: _Table, classes: Classes) -> Floats:
    def named(cells: Sequence[str]) -> list[int]:
        return [j for j, cell in enumerate(cells) if classes.find(cell) is not None]

    numeric = [line for line, cells in table.rows.items() if any(map(_is_numeric, cells))]
    # The header is the first line with two classes, or else the last one before any number.
    headers = [line for line, cells in table.rows.items() if len(named(cells)) > 1]
    headers += [line for line in reversed(table.rows) if numeric and line < numeric[0]]
    top = headers[0] if headers else 0
    body = {line: table.rows[line] for line in numeric if line > top}
    if not top or not body:
        raise UsageError(
            f"{table.name} has no line that names the classes, {listing(classes.texts)}, above "
            f"lines of costs. {_COST_FORM}"
        )
    header, under = table.rows[top], list(zip(*body.values(), strict=True))
    if named(header) == list(range(len(classes))) and not any(header[len(classes) :]):
        header = ["", *header[:-1]]  # The corner was left out.
    # The true classes are in the column that names most of them, and if several do, in the first.
    side = max(range(len(under)), key=lambda j: len({under[j][i] for i in named(under[j])}))
    _refuse_transposed(table, top, side, classes)
    columns: dict[int, int] = {}
    for j, name in enumerate(header):
        is_id = j < side and _ID_HEADING.fullmatch(name)
        if j != side and not is_id and (j in named(header) or any(map(_is_numeric, under[j]))):
            if not name:
                raise table.fault(
                    top, f"column {j + 1} has numbers but no class. {_DECIMAL_COMMAS}"
                )
            if columns.setdefault(classes.index(name, f"{table.name}, line {top},"), j) != j:
                raise table.fault(top, f"class {name!r} has a second column. Keep one.")
    lines: dict[int, int] = {}
    for line, row in body.items():
        if lines.setdefault(classes.index(row[side], f"{table.name}, line {line},"), line) != line:
            raise table.fault(line, f"class {row[side]!r} has a second row. Keep one.")
    for what, found in (("column", columns), ("row", lines)):
        if missing := [text for k, text in enumerate(classes.texts) if k not in found]:
            raise UsageError(
                f"{table.name} has no {what} for class {listing(missing)}. {_COST_FORM}"
            )
    cells = []
    for true, predicted in np.ndindex(len(classes), len(classes)):
        text = body[lines[true]][columns[predicted]]
        cells.append((lines[true], "0" if true == predicted and text in _NO_COST else text))
    return np.reshape(table.numbers(cells), (len(classes), -1))


def _refuse_transposed(table: _Table, top: int, side: int, classes: Classes) -> None:
    """Refuse a table whose headings say that it lies the other way."""
    for line, cells in table.rows.items():
        if line != top and sum(map(bool, cells)) > 1 and not any(map(_is_numeric, cells)):
            continue  # A heading stands alone or beside costs, and a word of a title does not.
        if line == top:
            clues, pattern = cells[: side + 1], rf"pred.*\\.*|{_PREDICTED}/{_TRUE}"
        elif line < top:
            clues, pattern = cells[side + 1 :], _TRUE
        else:
            clues, pattern = cells[: side + 1], _PREDICTED
        for cell in clues:
            if re.fullmatch(pattern, cell, re.IGNORECASE) and classes.find(cell) is None:
                raise table.fault(line, f"{cell!r} puts predictions down the side. {_COST_FORM}")


def read_embedding(path: Any) -> dict[str, list[float]]:
    """Each line is a class, then its vector. A header may name the class's column, and ids."""
    remedy = f"--embedding is {FORMS}."
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{remedy} In Python it may be a dict of vectors too, but not {path!r}.")
    table = _Table.read(path, "The embedding table", remedy)
    body = {line: cells for line, cells in table.rows.items() if any(map(_is_numeric, cells))}
    first = min(body, default=0)
    # A header that numbers its columns is told from a class by its other headings.
    if body and (not body[first][0] or any(map(_CLASS_HEADING.fullmatch, body[first]))):
        counted = [cell for cell in body[first] if _is_numeric(cell)]
        if any(counted == [str(at + j) for j in range(len(counted))] for at in (0, 1)):
            del body[first]
    if not body:
        raise UsageError(f"{table.name} has no line with a class and then its numbers. {remedy}")
    above = [cells for line, cells in table.rows.items() if line < min(body) and any(cells[1:])]
    header = dict(enumerate(above[-1] if above else []))
    # pandas writes NaN as nothing, so an empty column under a heading such as y or x2 is kept.
    under = {
        j: cells
        for j, cells in enumerate(zip(*body.values(), strict=True))
        if any(cells) or re.fullmatch(r"\w|.*\d", header.get(j, ""))
    }
    side = next((j for j in under if _CLASS_HEADING.fullmatch(header.get(j, ""))), min(under))
    if all(map(_is_numeric, under[side])) and not _CLASS_HEADING.fullmatch(header.get(side, "")):
        named = (j for j in under if all(under[j]) and _are_notes(under[j]))
        if (other := next(named, side)) != side and not header:
            problem = (
                f"column {side + 1}, before the class, may hold ids. Add a header with 'class'."
            )
            raise table.fault(min(body), problem)
        side = other
    if unheaded := [j for j in under if j > side and header.get(j) == ""]:
        problem = f"column {unheaded[0] + 1} has no heading. Give it one. {_DECIMAL_COMMAS}"
        raise table.fault(min(body), problem)
    columns = [j for j in under if j != side and not _ID_HEADING.fullmatch(header.get(j, "x"))]
    columns = [j for j in columns if not _are_notes(under[j])]
    if not columns:
        raise UsageError(f"{table.name} has no numbers beside its classes. {remedy}")
    numbers = iter(table.numbers([(line, row[j]) for line, row in body.items() for j in columns]))
    vectors: dict[str, list[float]] = {}
    for line, row in body.items():
        if row[side] in vectors:
            raise table.fault(line, f"class {row[side]!r} has a second row. Keep one.")
        vectors[row[side]] = [next(numbers) for _ in columns]
    return vectors


def _are_notes(cells: Sequence[str]) -> bool:
    no_value = r"(?i).*\d.*|[+-]?(nan|inf)|<?n/?a>?|null|none|#.*"
    return any(cells) and not any(re.fullmatch(no_value, cell) for cell in cells)
