"""The graph's inputs, and the values of columns inside it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Json
from streamclf.errors import UsageError
from streamclf.export.graph import Graph, Tensor
from streamclf.expressions.clock import wall_clock
from streamclf.expressions.conditions import Comparison, Membership
from streamclf.expressions.terms import Value as LiteralTerm
from streamclf.features import values
from streamclf.features.layout import Layout
from streamclf.features.steps.bins import Binned
from streamclf.features.steps.cross import Cross
from streamclf.features.steps.levels import Categorical, times_in_text
from streamclf.features.steps.numbers import Numeric, vectors
from streamclf.fitted.model import FittedModel
from streamclf.sources.contract import Batch

Kind = Literal["number", "text", "time"]
SECOND, DAY = 10**6, 86_400 * 10**6
CYCLE_DAYS = 146_097  # 400 years, after which the calendar repeats
NULL_TIME = -(2**63)
OTHER_NULL_TEXT = "\\N"  # for a column in which the empty text is a value of its own
_ENDLESS = 9 * 10**18  # times past this stand for the `infinity` of databases
_YEAR_2100 = 47_482 * DAY  # from here on, no zone's rules change
_TYPES = {"number": ("float64", "double"), "text": ("O", "string"), "time": ("int64", "int64")}


@dataclass(frozen=True)
class Value:
    """A column in the graph. A boolean is the number 0 or 1, and a time is in microseconds."""

    kind: Kind
    data: Tensor  # means nothing in the rows that are null
    null: Tensor
    zone: str | None = None
    is_date: bool = False

    @property
    def numbers(self) -> Tensor:
        return self.null.where(np.nan, self.data)

    def clock(self, zone: str | None, literal: bool = False) -> Tensor:
        """The times as the clocks of the zone show them. `literal` is as in `Categorical`."""
        times = self.null.where(0, self.data)
        if zone in (None, "UTC"):
            return times
        changes, offsets = _offset_changes(zone, literal)
        folded = (times - _YEAR_2100) % (CYCLE_DAYS * DAY) + _YEAR_2100
        return times + (times > _YEAR_2100).where(folded, times).rank_among(changes).pick(offsets)


@lru_cache(8)
def _offset_changes(zone: str, literal: bool) -> tuple[Array, Array]:
    """The last microsecond before each change of the zone's offset, and the offsets in turn."""

    def offsets(seconds: Array) -> Array:
        moments = pa.array(seconds, pa.timestamp("s", zone))
        clock = pc.local_timestamp(moments) if literal else wall_clock(moments)
        return clock.view(pa.int64()).to_numpy() - seconds

    # No zone has changed its offset before 1840, or twice within three days.
    probes = np.arange(-47_500, _YEAR_2100 // DAY + CYCLE_DAYS + 3, 3) * 86_400
    found = offsets(probes)
    at = np.flatnonzero(np.diff(found))
    low, high = probes[at], probes[at + 1]
    while (high - low > 1).any():
        middle = (low + high) // 2
        is_before = offsets(middle) == found[at]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    return high * SECOND - 1, np.append(found[at], found[-1]) * SECOND


@dataclass(frozen=True)
class Input:
    """One input of the graph, which is one column of the data."""

    name: str
    kind: Kind
    length: int | None = None  # of a vector
    null_text: str = ""
    time_format: str | None = None  # as in `Categorical`
    decimal_mark: str | None = None  # as in `Numeric`

    @property
    def shape(self) -> list[int | str]:
        return ["rows"] if self.length is None else ["rows", self.length]

    def to_json(self) -> Json:
        null = {"number": "NaN", "text": self.null_text, "time": str(NULL_TIME)}[self.kind]
        return {"name": self.name, "type": _TYPES[self.kind][1], "shape": self.shape, "null": null}

    def add_to(self, graph: Graph) -> Value:
        data = graph.input(self.name, _TYPES[self.kind][0], self.shape)
        if self.kind == "number":
            return Value("number", data, data.op("IsNaN"))
        if self.kind == "text":
            return Value("text", data, data.equals(self.null_text))
        return Value("time", data, (data < 1 - _ENDLESS) | (data >= _ENDLESS))

    def read(self, batch: Batch, column: str, spellings: values.Spellings) -> Array:
        """The batch's column as a caller of the graph would give it."""
        array = values.decoded(batch.table.column(column))
        if self.length is not None:
            return vectors(array, column, self.length, batch.locate).astype(np.float64)
        if self.kind == "number":
            step = Numeric(column, decimal_mark=self.decimal_mark)
            return values.numbers_of(step.read(batch.table, batch.locate))
        if self.kind == "text":
            texts = values.as_spelled(array, spellings)
            return texts.fill_null(self.null_text).to_numpy(zero_copy_only=False)
        if values.is_string(array.type):
            array = times_in_text(array, column, self.time_format or "ISO")
        return microseconds(array)


def microseconds(moments: pa.Array) -> Array:
    if pa.types.is_timestamp(moments.type) and moments.type.unit == "ns":
        moments = pc.floor_temporal(moments.cast(pa.timestamp("ns")), unit="microsecond")
    ticks = moments.cast(pa.timestamp("us"), safe=False).view(pa.int64())
    return ticks.fill_null(NULL_TIME).to_numpy()


def inputs_of(model: FittedModel) -> list[Input]:
    """An input for each column. A category is text, unless another step needs another type."""
    layout = model.encoder.layout
    needs: dict[str, set[Any]] = {}
    lengths = {step.column: step.length for step in layout.numeric}
    for name in lengths:
        needs[name] = {"number"}
    for part in parts_of(layout):
        own = needs.setdefault(part.column, set())
        if isinstance(part, Binned):
            own.add("number")
            lengths[part.column] = part.length
        elif part.time_part or part.form == "time":
            own.add("time")
        elif part.column in model.text_columns:
            own.add("text")
        elif part.form == "boolean":
            own.add("number")
    for step in layout.derived:
        if not step.kinds or "other" in step.kinds:
            raise UsageError(
                f"Cannot export the derived column {step.name!r}: "
                + (
                    "it reads a list or a duration. Store it in the data, and fit without --derive."
                    if step.kinds
                    else "this older model does not record its inputs' types. Fit it again."
                )
            )
        for name, kind in zip(step.columns, step.kinds, strict=True):
            needs.setdefault(name, set()).add("time" if kind == "date" else kind)
    formats = {part.column: part.time_format for part in parts_of(layout) if part.time_format}
    marks = {step.column: step.decimal_mark for step in layout.numeric}
    with_empty, inputs = _with_empty_text(layout), []
    for name in layout.columns:
        if len(needs[name]) > 1:
            raise UsageError(
                f"Cannot export {name!r}, which the model reads both as "
                f"{' and as '.join(sorted(needs[name]))}. Fit without it in --cross or --derive."
            )
        null = OTHER_NULL_TEXT if name in with_empty else ""
        input_kind: Any = next(iter(needs[name]), "text")
        inputs.append(
            Input(name, input_kind, lengths.get(name), null, formats.get(name), marks.get(name))
        )
    return inputs


def parts_of(layout: Layout) -> list[Categorical]:
    """Each single-column category, with the values that the model knows as its levels."""
    steps = layout.categorical
    return [p for s in steps for p in (s.parts_with_levels if isinstance(s, Cross) else [s])]


def _with_empty_text(layout: Layout) -> set[str]:
    """The columns in which the model tells the empty text from a null."""
    found = {part.column for part in parts_of(layout) if "" in part.levels}
    for step in reversed(layout.derived):
        literals = [
            literal
            for term in step.expression.root.walk()
            if isinstance(term, Comparison | LiteralTerm | Membership)
            for literal in (term.literals if isinstance(term, Membership) else [term.literal])
        ]
        if step.name in found or "" in literals:
            found.update(step.columns)
    return found
