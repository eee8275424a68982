"""Cost and embedding tables. Each must name every class, so no line is passed over unnoticed."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamclf.arrays import Floats
from streamclf.errors import UsageError, listing
from streamclf.features.labels.classes import Classes
from streamclf.features.labels.constellations import FORMS
from streamclf.sources.sheets.sheet import NOT_FINITE, Line, Sheet, is_number

_COST_FORM = "Put the true classes down the side and the predicted classes along the top."
_DECIMAL_COMMAS = "If they have decimal commas, part the cells with semicolons."
_NO_COST = ("", "-", "–", "—")  # as a right answer's cost is often written
_CLASS_HEADING = re.compile(r"class(es)?|label|(class[ _]?)?name", re.IGNORECASE)
_ID_HEADING = re.compile(r"(?i)(.*[ _]|class|label|row)?id|index|idx|#|n[or]\.?|row|unnamed: 0")
_NO_VALUE = re.compile(rf"{NOT_FINITE.pattern}|<?n/?a>?|null|none|#[a-z/]+[!?]?|", re.IGNORECASE)
_NOUN = r"([ _](class(es)?|labels?|values?))?\W*"
_TRUE = rf"\W*(true|truth|actuals?|real|observed){_NOUN}"
_PREDICTED = rf"\W*(pred|predicted|predictions?){_NOUN}"


def read_costs(source: Any, classes: Classes) -> Floats:
    """(K, K) costs, true class by row, from a path, {true: {predicted: cost}} or an array."""
    if isinstance(source, str | os.PathLike):
        return _costs_in(Sheet.read(source, "The cost table", _COST_FORM), classes)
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


def _costs_in(sheet: Sheet, classes: Classes) -> Floats:
    sheet = _names_first(sheet, classes)
    header, body = _header_and_body(sheet, classes)
    columns = _predicted_columns(sheet, header, body, classes)
    first = min(columns)
    _refuse_transposed(sheet, header, first, classes)
    rows: dict[int, Line] = {}
    for line in body:
        beside = [cell for cell in reversed(line.cells[:first]) if cell] or [""]
        name = next((cell for cell in beside if classes.find(cell) is not None), beside[0])
        if classes.find(name) is None and not line.numbers:
            continue  # a note, or the heading of the side
        true = classes.index(name, f"{sheet.name}, line {line.number},")
        if rows.setdefault(true, line) is not line:
            raise sheet.fault(line, f"class {name!r} has a second row. Keep one.")
        if any(
            is_number(cell) for j, cell in enumerate(line.cells) if j > first and j not in columns
        ):
            raise sheet.fault(
                line,
                f"there are more numbers than the {len(columns)} classes. {_DECIMAL_COMMAS}",
            )
    _require_all(sheet, classes, list(rows), "row")
    cells = [
        (rows[true], "0" if true == predicted and text in _NO_COST else text)
        for true in range(len(classes))
        for predicted, text in enumerate(map(rows[true].cell, columns))
    ]
    return np.reshape(sheet.numbers(cells), (len(classes), -1))


def _names_first(sheet: Sheet, classes: Classes) -> Sheet:
    """With the first column that has a class beside all the numbers moved to the front."""
    for j, cells in enumerate(zip(*(x.cells for x in sheet.lines if x.numbers), strict=False)):
        if all(classes.find(cell) is not None and not is_number(cell) for cell in cells):
            moved = (x.cells[j : j + 1] + x.cells[:j] + x.cells[j + 1 :] for x in sheet.lines)
            return replace(sheet, lines=list(map(Line, (x.number for x in sheet.lines), moved)))
    return sheet


def _header_and_body(sheet: Sheet, classes: Classes) -> tuple[Line, Sequence[Line]]:
    """The header is the first line with two classes; failing that, the one above the numbers."""
    named = [sum(classes.find(cell) is not None for cell in line.cells) for line in sheet.lines]
    numeric = [line.numbers > 0 for line in sheet.lines]
    for at, count in enumerate(named[:-1]):
        if count >= 2 or (numeric[at + 1] and named[at + 1] and not numeric[at] and count):
            return sheet.lines[at], sheet.lines[at + 1 :]
    start = numeric.index(True) if any(numeric) else 0
    found = f" Above the numbers it has {listing(sheet.lines[start - 1].cells)}." if start else ""
    raise UsageError(
        f"{sheet.name} has no line that names the classes, {listing(classes.texts)}, above lines "
        f"of costs.{found} {_COST_FORM}"
    )


def _predicted_columns(
    sheet: Sheet, header: Line, body: Sequence[Line], classes: Classes
) -> list[int]:
    """The column of each class."""
    cells = header.cells
    only_classes = len(cells) <= len(classes) and classes.find(cells[0]) is not None
    if only_classes and len(cells) < max(len(line.cells) for line in body):
        cells = ("", *cells)  # the corner was left out
    found: dict[int, int] = {}
    for column, name in enumerate(cells[1:], 1):
        under = [line.cell(column) for line in body]
        names_rows = not found and all(classes.find(c) is not None for c in under if c)
        if classes.find(name) is None and (
            not name or names_rows or not any(map(is_number, under))
        ):
            continue
        predicted = classes.index(name, f"{sheet.name}, line {header.number},")
        if found.setdefault(predicted, column) != column:
            raise sheet.fault(header, f"class {name!r} has a second column. Keep one.")
    _require_all(sheet, classes, list(found), "column")
    return [found[predicted] for predicted in range(len(classes))]


def _refuse_transposed(sheet: Sheet, header: Line, first: int, classes: Classes) -> None:
    """Where the headings say that the table lies the other way. `first` is a column of costs."""
    above = [line for line in sheet.lines if line.number < header.number][-1:]
    below = [line for line in sheet.lines if line.number > header.number]
    clues = [(header, cell, rf"pred.*\\.*|{_PREDICTED}/{_TRUE}") for cell in header.cells[:first]]
    # A heading stands alone on its line or beside costs; a word of a title or a note does not.
    above = [line for line in above if not any(line.cells[:-1])]
    below = [line for line in below if line.numbers or not any(line.cells[:-1])]
    clues += [(line, cell, _TRUE) for line in above for cell in line.cells[first:]]
    clues += [(line, cell, _PREDICTED) for line in below for cell in line.cells[:first]]
    for line, cell, pattern in clues:
        if re.fullmatch(pattern, cell, re.IGNORECASE) and classes.find(cell) is None:
            raise sheet.fault(line, f"{cell!r} puts predictions down the side. {_COST_FORM}")


def _require_all(sheet: Sheet, classes: Classes, found: Sequence[int], what: str) -> None:
    if missing := sorted(set(range(len(classes))) - set(found)):
        names = listing(classes.texts[k] for k in missing)
        raise UsageError(f"{sheet.name} has no {what} for class {names}. {_COST_FORM}")


def read_embedding(path: Any) -> dict[str, list[float]]:
    """Each line is a class, then its vector."""
    remedy = f"--embedding is {FORMS}."
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{remedy} In Python it may be a dict of vectors too, but not {path!r}.")
    sheet = Sheet.read(path, "The embedding table", remedy)
    lines = _vector_lines(sheet)
    if not lines:
        raise UsageError(f"{sheet.name} has no line with a class and then its numbers. {remedy}")
    width, names = len(lines[0].cells) - 1, set()
    for line in lines:
        if len(counts := {sum(map(bool, other.cells[1:])) for other in (line, lines[0])}) > 1:
            raise sheet.fault(
                line,
                f"{line.cells[0]!r} and {lines[0].cells[0]!r} differ in length, with {min(counts)} "
                f"and {max(counts)} numbers. Give all the same. {_DECIMAL_COMMAS}",
            )
        if line.cells[0] in names:
            raise sheet.fault(line, f"class {line.cells[0]!r} has a second row. Keep one.")
        names.add(line.cells[0])
    numbers = sheet.numbers([(line, cell) for line in lines for cell in line.cells[1:]])
    return {line.cells[0]: numbers[at * width : (at + 1) * width] for at, line in enumerate(lines)}


def _vector_lines(sheet: Sheet) -> list[Line]:
    """Each class and then its vector, without titles, the header, notes and columns of ids."""
    lines = [line for line in sheet.lines if line.numbers and not line.cells[0].startswith("# ")]
    if not lines:
        return []
    used = [j for j in range(max(len(x.cells) for x in lines)) if any(x.cell(j) for x in lines)]
    above = [line for line in sheet.lines if line.number < lines[0].number]
    words = [c for c in map(lines[0].cell, used) if not (is_number(c) or _ID_HEADING.fullmatch(c))]
    numbered = words and _are_indices([cell for cell in lines[0].cells if is_number(cell)])
    if numbered and all(not word or _CLASS_HEADING.fullmatch(word) for word in words):
        above.append(lines.pop(0))  # a header that numbers its columns
    headers = [line for line in above if len(line.cells) > 1]
    named = [line for line in headers if any(map(_CLASS_HEADING.fullmatch, line.cells))]
    header = (named or headers or [Line(0, ())])[-1]
    cells = {j: [line.cell(j) for line in lines] for j in used}
    headed = [j for j in used if _CLASS_HEADING.fullmatch(header.cell(j))]
    ids = [j for j in used if _ID_HEADING.fullmatch(header.cell(j))]
    ids += [
        j for j in used[:2] if header.cell(j + 1) and not header.cell(j) and _are_indices(cells[j])
    ]
    texts = [j for j in used if all(cell and not is_number(cell) for cell in cells[j])]
    texts = [j for j in texts if j not in ids and not all(map(_NO_VALUE.fullmatch, cells[j]))]
    name = (headed or texts or used)[0]
    columns = [j for j in used if j not in (name, *headed, *ids) and _holds_values(cells[j])]
    if not lines or not columns:
        return []
    if header.cells and (named or not header.cells[0]) and len(header.cells) <= columns[-1]:
        problem = f"there are {len(columns)} numbers under a narrower header. {_DECIMAL_COMMAS}"
        raise sheet.fault(lines[0], problem)
    if columns[0] < name < columns[-1] and all(map(str.isdigit, cells[columns[0]])):
        raise sheet.fault(
            lines[0],
            f"column {columns[0] + 1}, before the class, may hold ids or a part of the vector. "
            "Head it 'id', or move it after the class.",
        )
    # pandas writes NaN as nothing, so an empty column that is headed like the others is one.
    stems = [re.sub(r"^\w$|\d+", "0", heading) for heading in header.cells]
    alike = {stems[j] for j in columns if header.cell(j)}
    columns += [j for j, stem in enumerate(stems) if j not in used and stem in alike]
    return [Line(line.number, tuple(map(line.cell, (name, *columns)))) for line in lines]


def _holds_values(cells: Sequence[str]) -> bool:
    """Numbers, or what stands where they are missing; not notes."""
    return any(re.search(r"\d", cell) for cell in cells) or all(map(_NO_VALUE.fullmatch, cells))


def _are_indices(cells: Sequence[str]) -> bool:
    """Whether they count from 0 or 1, as pandas and R number rows and columns."""
    return any(list(cells) == [str(at + j) for j in range(len(cells))] for at in (0, 1))
