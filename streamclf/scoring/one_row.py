"""Scores a single row in the caller's thread, without the cost of planning a Dask job.

The fast path, `PlainRows`, makes features directly from ordinary Python values. A row that it
cannot read is converted to an Arrow batch, and scored as a row of a file would be.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date
from typing import Any
from uuid import UUID

import pyarrow as pa

from streamclf.errors import DataError, UsageError, listing
from streamclf.expressions.clock import read_time
from streamclf.expressions.expression import counting_faults, fault_warnings
from streamclf.features.plain_rows import PlainRows, Row
from streamclf.features.values import is_number
from streamclf.fitted.footprint import hold_model
from streamclf.fitted.model import FittedModel
from streamclf.runtime.runtime import RunOptions, start
from streamclf.scoring.scorer import ScoredBatch, Scorer, check_scores
from streamclf.sources.contract import Batch, RowOrigin

Scored = tuple[ScoredBatch[Any], list[str]]  # a batch of one row, and the warnings about it
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_ORIGIN = (RowOrigin(-1, "the record", 0, 0, 1),)


class RowScorer:
    """Scores rows one at a time. It never changes once it is made, so threads may share it."""

    def __init__(self, model: FittedModel, memory_limit: int | str | None) -> None:
        with start(RunOptions("threads", 1, memory_limit)) as runtime:
            hold_model(model, runtime)
            predictor = model.predictor.within(runtime.budget.task_bytes)
        self.scorer = Scorer(model.encoder, model.classes, predictor, model.policy)
        self._layout = layout = model.encoder.layout
        self._text_columns = frozenset(model.text_columns)
        self._plain = PlainRows(layout, model.text_columns)
        self._unpooled = {step.name for step in layout.categorical if not step.pooled}
        parts = [part for step in layout.categorical for part in step.parts if part.time_part]
        self._zones = {part.column: part.zone for part in parts}
        self._with_hours = {part.column for part in parts if part.time_part == "hour"}

    @staticmethod
    def of(model: FittedModel, memory_limit: int | str | None) -> RowScorer:
        """Return the model's row scorer, which is cached on the model for this memory limit."""
        kept = vars(model).get("_row_scorer")
        if kept is None or kept[0] != memory_limit:
            kept = vars(model)["_row_scorer"] = memory_limit, RowScorer(model, memory_limit)
        return kept[1]

    def score_plain(self, row: Row) -> Scored | None:
        """Score a row by the fast path, or return None if `PlainRows` cannot read its values."""
        if (extracted := self._plain.extract(row)) is None:
            return None
        x = self.scorer.encoder.encode(extracted[0])
        scores, details = self.scorer.predictor.score_in_detail(x)
        check_scores(scores)
        scored = ScoredBatch(row, *extracted, x, scores, details)
        return scored, self._unseen_warnings(scored)

    def score_record(self, record: Row) -> Scored:
        """Score one row, given as a dict from column names to values."""
        if not isinstance(record, Mapping):
            raise UsageError(
                f"A record is a dict of values by column name, not a {type(record).__name__}. "
                "Use `predict` for a table or a matrix."
            )
        row = {name: self._value(record, name) for name in self._layout.columns}
        return self.score_plain(row) or self._score_through_arrow(row)

    def _value(self, record: Row, name: str) -> Any:
        """Return the record's value for a column, parsing a string that holds a date or time."""
        try:
            value = record[name] if name in record else _nested_value(record, name)
        except KeyError:
            raise DataError(
                f"The record lacks {name!r}, a feature of the model. Give None for a null. "
                f"It has {listing(map(str, record)) or 'nothing'}."
            ) from None
        if not isinstance(value, str) or name in self._text_columns:
            return value
        if name not in self._zones and not _ISO_DAY.match(value):
            return value
        try:
            is_day = _ISO_DAY.fullmatch(value) and name not in self._with_hours
            return date.fromisoformat(value) if is_day else read_time(value)
        except ValueError:
            raise DataError(
                f"Column {name!r} holds {value[:200]!r} in the record, where a time is expected. "
                "Write it as 2026-03-17 or 2026-03-17T09:30:00+01:00."
            ) from None

    def _score_through_arrow(self, row: Row) -> Scored:
        columns = {name: self._array(name, value) for name, value in row.items()}
        warnings = self._layout.check(lambda name: columns[name].type, " in the record")
        warnings += [
            f"Column {name!r} held text in training and holds a number here. It is matched by "
            "its text."
            for name, column in columns.items()
            if name in self._text_columns and is_number(column.type) and not column.null_count
        ]
        with counting_faults() as faults:
            [scored] = self.scorer.score([Batch(pa.record_batch(columns), _ORIGIN)], lambda b: b)
        return scored, [*warnings, *self._unseen_warnings(scored), *fault_warnings(faults)]

    def _array(self, name: str, value: Any) -> pa.Array:
        try:
            array = pa.array([str(value) if isinstance(value, UUID) else value], from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise DataError(f"{name!r} of the record cannot be read: {error}.") from error
        if (zone := self._zones.get(name)) and getattr(array.type, "tz", None):
            # Month, weekday and hour features must be computed in the training data's time zone.
            return array.cast(pa.timestamp(array.type.unit, zone))
        return array

    def _unseen_warnings(self, scored: ScoredBatch[Any]) -> list[str]:
        return [
            f"The row has a value of {name!r} that the fit never saw."
            for name in scored.unseen
            if name in self._unpooled
        ]


def _nested_value(record: Any, name: str) -> Any:
    """Look up a dotted name such as "a.b" in nested dicts. Return None if "a" holds None."""
    for key, inner in record.items() if isinstance(record, Mapping) else ():
        if name.startswith(f"{key}."):
            rest = name[len(f"{key}.") :]
            if inner is None:
                return None
            found = isinstance(inner, Mapping) and rest in inner
            return inner[rest] if found else _nested_value(inner, rest)
    raise KeyError(name)
