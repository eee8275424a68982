"""The step that gives each value of a column, or of a part of its times, a feature of its own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats, Json
from streamclf.errors import LimitError
from streamclf.expressions.clock import wall_clock
from streamclf.features import forms, values
from streamclf.features.options import ColumnOptions
from streamclf.features.row_keys import is_text_id
from streamclf.features.steps.step import (
    ColumnStep,
    Edges,
    Feature,
    LeftOut,
    Locate,
    RawBuilder,
    Surveyor,
    refuse_unknown_zone,
    require_type,
)
from streamclf.features.values import spellings_in
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.tally import Tally, TallyBuilder

IDENTIFIER_VALUES = 100_000  # a string column with more distinct values names rows
MAX_DISTINCT = 1_000_000  # how far the values of a column asked for by name are counted
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_PARTS = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}


@dataclass(frozen=True)
class Categorical(ColumnStep):
    column: str
    name: str  # unlike any other step's
    time_part: str | None = None
    zone: str | None = None  # a zoned timestamp's zone in training
    levels: tuple[str | None, ...] = ()  # by their text; None is the null level
    pooled: bool = False  # whether a last level stands for all other values
    may_be_identifier: bool = False  # until it is learned: whether it may yet be left out
    spellings: values.Spellings = ()  # of levels that are hive keys, such as 00501 for 501
    literal: bool = False  # as `time_part` has it
    form: forms.Form | None = None  # of its column in training
    pooled_share: float = field(default=0, compare=False)  # of its survey's weight; not stored

    kind = "levels"
    stored_values = StoredKeys(
        "column name time_part zone levels pooled spellings literal"
    ).or_else(form=None)
    noun: ClassVar[str] = "Column"

    @classmethod
    def restore(cls, values: Json, arrays: Mapping[str, Array]) -> Self:
        spelt = {"spellings": spellings_in(values)}
        return super().restore({"literal": False} | values | spelt, arrays)

    @property
    def parts(self) -> tuple[Categorical, ...]:
        """The categories, each of one column, whose values make its own."""
        return (self,)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(part.column for part in self.parts)

    @property
    def source(self) -> Hashable:
        """What it takes its values from."""
        return self.column, self.time_part

    @property
    def width(self) -> int:
        return len(self.levels) + self.pooled

    @property
    def level_names(self) -> list[str]:
        return [self.level_name(level) for level in self.levels] + ["(other)"] * self.pooled

    def level_name(self, level: str | None) -> str:
        """A text that reads like the null or the pooled level is quoted."""
        if level is None:
            return "(null)"
        if self.time_part == "weekday":
            return WEEKDAYS[int(level)]
        clashes = None in self.levels if level == "(null)" else level == "(other)" and self.pooled
        return repr(level) if clashes else level

    def most_levels(self, max_levels: int) -> int:
        return max_levels

    def with_edges(self, edges: Edges) -> Categorical:
        return self

    def with_forms(self, by_column: Mapping[str, forms.Form]) -> Categorical:
        return replace(self, form=by_column[self.column]) if self.spelt or self.time_part else self

    def features(self, earlier: Sequence[Feature]) -> list[Feature]:
        named = zip([*self.levels, ...], self.level_names, strict=False)
        own = (self.kind, self.source)
        return [*earlier, *(Feature((*own, v), f"{self.name}={n}", self.column) for v, n in named)]

    def texts(self, table: pa.RecordBatch) -> tuple[pa.Array, Array]:
        """Some texts, and each row's index among them."""
        array = table.column(self.column)
        if self.time_part:
            array = time_part(array, self.time_part, self.zone, self.literal)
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
        known = pc.index_in(texts, self._vocabulary).fill_null(-1).to_numpy()
        unseen, otherwise = known < 0, len(self.levels) if self.pooled else -1
        raw.add_category(np.where(unseen, otherwise, known), indices, self.width)
        if unseen.any() and (count := int(np.count_nonzero(unseen.take(indices)))):
            raw.unseen[self.name] = count

    @cached_property
    def _vocabulary(self) -> pa.Array:
        return pa.array(self.levels, values.TEXT)

    def check(self, type_of: Callable[[str], pa.DataType], where: str) -> Iterator[str]:
        kind = type_of(self.column)
        if not self.time_part:
            require_type(self.column, kind, values.is_discrete, "categories", where)
            return
        fits = _is_timestamp if self.time_part == "hour" else values.is_moment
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
        return _LevelCounter(self, room)

    @property
    def most_values(self) -> int:
        return IDENTIFIER_VALUES if self.may_be_identifier else MAX_DISTINCT

    def names_rows(self, tally: Tally, max_levels: int) -> bool:
        rows = tally.rows.sum() + tally.unlisted.rows
        nearly_unique = is_text_id(tally.distinct, rows, max_levels)
        return self.may_be_identifier and bool(tally.overflowed or nearly_unique)

    def learned(self, summary: Tally, options: ColumnOptions) -> Categorical | LeftOut:
        found, most = summary.distinct, self.most_levels(options.max_levels)
        if self.names_rows(summary, most):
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
        share = 1 - float(frequencies(summary)[order[frequent]].sum())
        return replace(learned, spellings=spellings, pooled_share=share)

    @property
    def spelt(self) -> Mapping[str, values.Spellings]:
        is_plain = type(self) is Categorical and not (self.time_part or self.literal)
        return {self.column: self.spellings} if is_plain else {}

    def knowing(self, spellings: Mapping[str, values.Spellings]) -> Categorical:
        known = {*self.levels, *dict(self.spellings)}
        met = spellings.get(self.column, ()) if self.spelt else ()
        more = [pair for pair in met if pair[0] not in known or pair[1] in known]
        return replace(self, spellings=tuple(sorted((dict(more) | dict(self.spellings)).items())))

    def narrowed(self, tally: Tally) -> Categorical:
        """With only the levels that these rows have."""
        found = set(tally.values.to_pylist())
        levels = tuple(level for level in self.levels if level in found)
        return replace(self, levels=levels, pooled=self.pooled and len(levels) < len(found))

    def widened(self, tally: Tally, max_levels: int) -> Categorical | None:
        """With the new rows' values as levels too; None if that passes `max_levels`."""
        texts = list(dict.fromkeys([*self.levels, *tally.values.to_pylist()]))
        if len(texts) == len(self.levels) and not tally.overflowed and not self.pooled:
            return self
        if tally.overflowed or self.pooled or len(texts) > self.most_levels(max_levels):
            return None
        return replace(self, levels=tuple(texts[index] for index in _sorted_places(texts)))


class _LevelCounter:
    def __init__(self, step: Categorical, room: int) -> None:
        self._step, self._tally = step, TallyBuilder(values.TEXT, step.most_values, room)

    def add(self, table: pa.RecordBatch, weights: Floats | None, locate: Locate) -> None:
        if not self._tally.gave_up:
            self._tally.add(*self._step.texts(table), weights)

    def finish(self) -> Tally:
        return self._tally.finish()


def frequencies(tally: Tally) -> Floats:
    """Rounded, so that the order in which weights were added cannot break a tie."""
    return np.round(tally.weights / (tally.weights.sum() + tally.unlisted.weight), 13)


def level_order(text: str | None, numeric: bool) -> Any:
    """Numbers go by size if all are numbers, and else texts by their order; null comes last."""
    return (1,) if text is None else (0, values.number_of(text) if numeric else 0, text)


def _sorted_places(texts: Sequence[str | None]) -> list[int]:
    numeric = all(text is None or values.number_of(text) is not None for text in texts)
    return sorted(range(len(texts)), key=lambda index: level_order(texts[index], numeric))


def _is_timestamp(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(values.value_type(kind)))


def time_part(moments: pa.Array, part: str, zone: str | None, literal: bool = False) -> pa.Array:
    """`literal` is as release 0.1 had it: infinity is a day, and summer time ends in 2037."""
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
