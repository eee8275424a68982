"""The step that one-hot encodes a column, or the month, weekday or hour of its times."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.errors import LimitError
from streamclf.expressions.clock import wall_clock
from streamclf.expressions.expression import parse_value
from streamclf.expressions.terms import Column
from streamclf.features import forms, values
from streamclf.features.options import ColumnOptions
from streamclf.features.row_keys import is_text_id
from streamclf.features.steps.step import (
    ColumnStep,
    Feature,
    LeftOut,
    Locate,
    RawBuilder,
    Surveyor,
    refuse_unknown_zone,
    require_type,
)
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.tally import Tally, TallyBuilder

IDENTIFIER_VALUES = 100_000  # a text column with more distinct values is taken for a row id
MAX_DISTINCT = 1_000_000  # the limit on distinct values for a column that the user names
ISO = "ISO"
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_PARTS = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}


@dataclass(frozen=True)
class Categorical(ColumnStep):
    """A category: each of its commonest values is a level, and has a 0/1 feature."""

    column: str
    name: str  # unique among the steps
    time_part: str | None = None  # "month", "weekday" or "hour", for a column of times
    zone: str | None = None  # the column's time zone in training, if it had one
    levels: tuple[str | None, ...] = ()  # the text of each level; None is the null level
    pooled: bool = False  # whether one more level, "(other)", stands for all other values
    may_be_identifier: bool = False  # whether the survey may drop the column as a row id
    spellings: values.Spellings = ()  # pairs of a value and its text in hive folders: 501, 00501
    literal: bool = False  # whether to read times and hive keys as model format version 1 did
    form: forms.Form | None = None  # how the column's values were written in training
    max_levels: int | None = None  # overrides --max-levels, for a column of ids
    time_format: str | None = None  # for times stored as text: `ISO` or a strptime pattern

    kind = "levels"
    stored_values = StoredKeys("column name time_part zone levels pooled").or_else(
        spellings=(), literal=False, form=None, max_levels=None, time_format=None
    )
    noun: ClassVar[str] = "Column"

    @property
    def parts(self) -> tuple[Categorical, ...]:
        """The single-column categories that make up this one. Only a --cross has several."""
        return (self,)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(part.column for part in self.parts)

    @property
    def source(self) -> Hashable:
        """Identifies the input of this step (column and time part), the same way in every fit."""
        return self.column, self.time_part

    @property
    def width(self) -> int:
        return len(self.levels) + self.pooled

    @property
    def level_names(self) -> list[str]:
        return [self.level_name(level) for level in self.levels] + ["(other)"] * self.pooled

    def level_name(self, level: str | None) -> str:
        """The level's name for users. A real value "(null)" or "(other)" is quoted if ambiguous."""
        if level is None:
            return "(null)"
        if self.time_part == "weekday":
            return WEEKDAYS[int(level)]
        clashes = None in self.levels if level == "(null)" else level == "(other)" and self.pooled
        return repr(level) if clashes else level

    def most_levels(self, max_levels: int) -> int:
        return self.max_levels or max_levels

    def with_forms(self, by_column: Mapping[str, forms.Form]) -> Categorical:
        return (
            replace(self, form=by_column[self.column])
            if self.column_spellings or self.time_part
            else self
        )

    def features(self, earlier: Sequence[Feature]) -> list[Feature]:
        named = zip([*self.levels, ...], self.level_names, strict=False)
        own = (self.kind, self.source)
        return [*earlier, *(Feature((*own, v), f"{self.name}={n}", self.column) for v, n in named)]

    def texts(self, table: pa.RecordBatch) -> tuple[pa.Array, Array]:
        """The texts of the batch's distinct values, and each row's index among them."""
        array = table.column(self.column)
        if self.time_format and values.is_string(array.type):
            array = times_in_text(array, self.column, self.time_format)
        if self.time_part:
            array = part_of_times(array, self.time_part, self.zone, self.literal)
        found, indices = values.factorise(array)
        texts = forms.texts_in(self.form, found, self.column, self.spellings)
        if self.form == "text" and self.levels:
            texts = self._text_levels.match(texts, indices, values.is_number(found.type))
        return texts, indices

    @cached_property
    def _text_levels(self) -> forms.TextLevels:
        return forms.TextLevels(self.column, self.levels)

    def add_to(self, raw: RawBuilder) -> None:
        texts, indices = self.texts(raw.table)
        found = pc.index_in(texts, self._vocabulary)
        known = (found.fill_null(-1) if found.null_count else found).to_numpy()
        unseen, otherwise = known < 0, len(self.levels) if self.pooled else -1
        raw.add_category(np.where(unseen, otherwise, known), indices, self.width)
        if unseen.any() and (count := int(np.count_nonzero(unseen.take(indices)))):
            raw.unseen[self.name] = count

    @cached_property
    def _vocabulary(self) -> pa.Array:
        return pa.array(self.levels, values.TEXT)

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterable[str]:
        kind = type_of(self.column)
        if not self.time_part:
            require_type(self.column, kind, values.is_discrete, "categories", where)
            return
        if self.time_format and values.is_string(kind):
            return
        fits = _is_timestamp if self.time_part == "hour" else values.is_date_or_timestamp
        require_type(self.column, kind, fits, "timestamps or dates", where)
        if _is_timestamp(kind) and bool(self.zone) != bool(values.value_type(kind).tz):
            if self.form:
                refuse_unknown_zone(self.column, self.zone, values.value_type(kind).tz, where)
            yield (
                f"Column {self.column!r} had {'a' if self.zone else 'no'} time zone in training "
                f"and has {'none' if self.zone else 'one'} here; its clock times are taken as "
                "they read."
            )

    def surveyor(self, room: int) -> Surveyor:
        return ValueCounter(self, room)

    @property
    def most_values(self) -> int:
        return IDENTIFIER_VALUES if self.may_be_identifier else MAX_DISTINCT

    def is_identifier(self, tally: Tally, max_levels: int) -> bool:
        """Whether the column should be left out because nearly every row has its own value."""
        rows = tally.rows.sum() + tally.unlisted.rows
        nearly_unique = is_text_id(tally.distinct, rows, max_levels)
        return self.may_be_identifier and bool(tally.overflowed or nearly_unique)

    def learned(self, summary: Tally, options: ColumnOptions) -> Categorical | LeftOut:
        found, most = summary.distinct, self.most_levels(options.max_levels)
        if self.is_identifier(summary, most):
            count = f"over {summary.limit:,}" if summary.overflowed else f"{found:,}"
            return LeftOut(
                self.column,
                f"it looks like an identifier or text, with {count} distinct values "
                "(use --hash or --text, or name it in --features)",
            )
        if summary.overflowed:
            raise LimitError(
                f"{self.noun} {self.column!r} has over {summary.limit:,} distinct values, the "
                "limit for a category. Leave it out, or group its values first."
            )
        texts = summary.values.to_pylist()
        order = np.array(_sorted_places(texts), np.int64)
        frequent = np.sort(np.argsort(-frequencies(summary)[order], kind="stable")[:most])
        levels = tuple(texts[index] for index in order[frequent])
        learned = replace(self, levels=levels, pooled=found > most, may_be_identifier=False)
        kept = set(levels)
        spellings = tuple(pair for pair in self.spellings if pair[1] in kept)
        return replace(learned, spellings=spellings)

    @property
    def column_spellings(self) -> Mapping[str, values.Spellings]:
        is_plain = type(self) is Categorical and not (self.time_part or self.literal)
        return {self.column: self.spellings} if is_plain else {}

    def with_spellings(self, spellings: Mapping[str, values.Spellings]) -> Categorical:
        known = {*self.levels, *dict(self.spellings)}
        met = spellings.get(self.column, ()) if self.column_spellings else ()
        more = [pair for pair in met if pair[0] not in known or pair[1] in known]
        return replace(self, spellings=tuple(sorted((dict(more) | dict(self.spellings)).items())))

    def narrowed(self, tally: Tally) -> Categorical:
        """A copy with only the levels that occur in the tally."""
        found = set(tally.values.to_pylist())
        levels = tuple(level for level in self.levels if level in found)
        return replace(self, levels=levels, pooled=self.pooled and len(levels) < len(found))

    def widened(self, tally: Tally, max_levels: int) -> Categorical | None:
        """A copy with the tally's new values as levels too.

        Returns None if this category has an "(other)" level, or would have too many levels.
        """
        texts = list(dict.fromkeys([*self.levels, *tally.values.to_pylist()]))
        if len(texts) == len(self.levels) and not tally.overflowed and not self.pooled:
            return self
        if tally.overflowed or self.pooled or len(texts) > self.most_levels(max_levels):
            return None
        return replace(self, levels=tuple(texts[index] for index in _sorted_places(texts)))


class ValueCounter:
    """Counts a category's values within one task, using at most `room` bytes.

    `convert` is applied to the values' texts before they are counted.
    """

    def __init__(
        self, step: Categorical, room: int, convert: Callable[[pa.Array], pa.Array] = lambda x: x
    ) -> None:
        self._step, self._convert = step, convert
        self._tally = TallyBuilder(convert(pa.nulls(0, values.TEXT)).type, step.most_values, room)

    def add(self, table: pa.RecordBatch, weights: Floats | None, locate: Locate) -> None:
        if not self._tally.gave_up:
            texts, indices = self._step.texts(table)
            self._tally.add(self._convert(texts), indices, weights)

    def finish(self) -> Tally:
        return self._tally.finish()


def frequencies(tally: Tally) -> Floats:
    """Each value's share of the weight, rounded so that float error cannot break a tie."""
    return np.round(tally.weights / (tally.weights.sum() + tally.unlisted.weight), 13)


def level_order(text: str | None, numeric: bool) -> Any:
    """The sort key of a level: its number if `numeric`, else its text. Null sorts last."""
    return (1,) if text is None else (0, values.number_of(text) if numeric else 0, text)


def _sorted_places(texts: Sequence[str | None]) -> list[int]:
    numeric = all(text is None or values.number_of(text) is not None for text in texts)
    return sorted(range(len(texts)), key=lambda index: level_order(texts[index], numeric))


def _is_timestamp(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(values.value_type(kind)))


def times_in_text(texts: pa.Array, column: str, time_format: str) -> pa.Array:
    """Parse the texts as times. Texts that do not parse become null, and a warning counts them."""
    texts = values.decoded(texts).cast(values.TEXT)
    if time_format != ISO:
        times = pc.strptime(texts, time_format, "s", error_is_null=True)
        texts = pc.coalesce(times.cast(values.TEXT), texts)
    expression = parse_value(f"try_timestamp({Column(column)})")
    return expression.evaluate(pa.record_batch({column: texts}))


def part_of_times(
    moments: pa.Array, part: str, zone: str | None, literal: bool = False
) -> pa.Array:
    """The month, weekday or hour of each time, on the clock of `zone`.

    With `literal`, times are read as in model format version 1: an infinite time is not made null,
    and times after 2037 get no daylight saving.
    """
    if pa.types.is_null(moments.type):
        return moments
    moments = values.decoded(moments)
    if not literal:
        return _PARTS[part](wall_clock(moments, zone))
    if pa.types.is_date(moments.type):
        moments = moments.cast(pa.timestamp("s"))
    if zone and moments.type.tz:
        moments = moments.cast(pa.timestamp(moments.type.unit, zone))
    return _PARTS[part](moments)
