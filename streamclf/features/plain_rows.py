"""A fast path from one row of Python values to its unscaled features, without Arrow's overhead.

It handles only common ("plain") steps and values, and leaves all others to `Layout.extract`.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime
from functools import partial
from math import isinf, nan
from typing import Any
from unicodedata import is_normalized
from zoneinfo import ZoneInfo

import numpy as np

from streamclf.blocks.raw import RawBlock
from streamclf.expressions.widths import to_float32
from streamclf.features.forms import PLAIN
from streamclf.features.layout import Layout
from streamclf.features.steps.bins import Binned
from streamclf.features.steps.cross import Cross, joined
from streamclf.features.steps.levels import Categorical
from streamclf.features.steps.numbers import Numeric

Row = Mapping[str, Any]
_WHOLE = (int, np.int64, np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8)
_NUMBERS = frozenset({float, bool, np.float64, np.float32, np.bool_, *_WHOLE})


class _NotPlainError(Exception):
    """Raised for a value that only `Layout.extract` can read."""


class PlainRows:
    """Does the work of `Layout.extract` for single rows given as mappings."""

    def __init__(self, layout: Layout, text_columns: Collection[str]) -> None:
        self._layout, self._text_columns = layout, frozenset(text_columns)
        self._is_supported = all(
            type(s) in (Numeric, Categorical, Binned, Cross) for s in layout.steps
        )
        self._categories = []
        for step, first in zip(layout.categorical, layout.level_starts.tolist(), strict=False):
            codes = {level: first + place for place, level in enumerate(step.levels)}
            otherwise = first + len(step.levels) if step.pooled else -1
            self._categories.append((step.name, self._reader(step), codes, otherwise))

    def extract(self, row: Row) -> tuple[RawBlock, dict[str, int]] | None:
        """The row's `RawBlock`, and a count of 1 for each category where it matches no level.

        Returns None if the row needs `Layout.extract`.
        """
        if not self._is_supported:
            return None
        numbers: list[float] = []
        codes, unseen = [], {}
        try:
            for step in self._layout.numeric:
                if step.compression or step.rounds:
                    numbers.append(float(step.converted(np.array(_number(row[step.column])))))
                elif step.length is None:
                    numbers.append(_number(row[step.column]))
                else:
                    numbers += _vector(row[step.column], step.length)
            for name, text_in, known, otherwise in self._categories:
                if (code := known.get(text_in(row))) is None:
                    code, unseen[name] = otherwise, 1
                codes.append(code)
        except (_NotPlainError, KeyError, ValueError, OverflowError):
            return None
        return RawBlock.of(np.array([numbers]), np.array(codes, np.int32).reshape(-1, 1)), unseen

    def _reader(self, step: Categorical) -> Callable[[Row], str | None]:
        """A function from a row to the text of its value in this category, as in `step.texts`."""
        if isinstance(step, Cross):
            return partial(_cross, [self._reader(part) for part in step.parts_with_levels])
        if isinstance(step, Binned):
            return partial(_bin, step)
        if step.time_part:
            return partial(_time_part, step)
        held_text = step.column in self._text_columns
        return partial(_level, step, frozenset(step.levels), held_text, dict(step.spellings))


def _number(value: Any) -> float:
    if value is None:
        return nan
    if type(value) not in _NUMBERS or isinf(value):
        raise _NotPlainError
    return float(value)


def _vector(value: Any, length: int) -> list[float]:
    if type(value) is np.ndarray and value.shape == (length,) and value.dtype.type in _NUMBERS:
        if np.isinf(value).any():
            raise _NotPlainError
        return list(value.astype(np.float64).tolist())
    if type(value) not in (list, tuple) or len(value) != length:
        raise _NotPlainError
    return list(map(_number, value))


def _level(
    step: Categorical,
    levels: Collection[str | None],
    held_text: bool,
    spellings: Mapping[str, str],
    row: Row,
) -> str | None:
    kind = type(value := row[step.column])
    if value is None or (kind is float and value != value):
        return None
    if kind is str:
        if step.form is None or value in levels:
            return str(value)
        if step.form != "text" or PLAIN.fullmatch(value) or not is_normalized("NFC", value):
            raise _NotPlainError
        return str(value)
    # pandas may turn a row's integers into floats, which are safe to trust only below 2^24.
    is_whole = kind in _WHOLE or (kind is float and value.is_integer() and abs(value) < 2**24)
    if held_text or not (is_whole or kind is bool):
        raise _NotPlainError
    text = str(int(value)) if is_whole else str(value).lower()
    text = spellings.get(text, text)
    if step.form and text not in levels:  # it may be a known level, written differently
        raise _NotPlainError
    return text


def _time_part(step: Categorical, row: Row) -> str | None:
    if (value := row[step.column]) is None:
        return None
    if isinstance(value, datetime) and value == value and not step.literal:
        if bool(step.zone) != bool(value.tzinfo):
            raise _NotPlainError
        value = value.astimezone(ZoneInfo(step.zone)) if step.zone else value
    elif type(value) is not date or step.time_part == "hour":
        raise _NotPlainError
    return str(
        value.weekday() if step.time_part == "weekday" else getattr(value, step.time_part or "")
    )


def _bin(step: Binned, row: Row) -> str | None:
    value = row[step.column]  # a vector's length was checked by its `Numeric` step
    number = _number(value if step.entry is None else value[step.entry])
    number = float(to_float32(np.array(number))) if step.rounds else number
    return str(bisect_left(step.edges, number)) if number == number else None


def _cross(parts: list[Callable[[Row], str | None]], row: Row) -> str:
    return joined([text_in(row) for text_in in parts])
