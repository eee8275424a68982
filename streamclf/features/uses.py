"""Decides from a sample whether `--model auto` reads a column as number, category, text or time."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats, Json
from streamclf.features import values
from streamclf.features.row_keys import ROW_ID, names_a_quantity
from streamclf.features.steps.bins import survives_float32
from streamclf.features.steps.levels import ISO

MOST_NAMED_IDS = 30_000  # an id with more values is hashed
_FEW_VALUES = 16  # numbers with more distinct values than this are tested for being category codes
_MOST_CATEGORY_VALUES = 1000
_TIME_SHARE = 0.98  # a text column holds times if this share of its values look like times
_HEAVY_KURTOSIS = 10
_SIGNIFICANT = 4  # the z-score that `_are_codes` requires; high because it tests many columns
_TESTED_CLASSES = 5

_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|key|code|zip|zipcode|postcode|sku))$|[a-z]I[dD]$|^(?i:id_)"
)
_ISO_TIME = r"^\s*\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:\d\d.*)?\s*$"
_OTHER_TIME = r"^\d\d?[/.-]\d\d?[/.-]\d{4}( \d\d?:\d\d(:\d\d)?)?$"
_TIME_FORMATS = [
    day + clock
    for day in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y")
    for clock in ("", " %H:%M", " %H:%M:%S")
]
_WORDS = r"\pL[\pL\pN]*\pP*[\s,;|]+\pP*\pL|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"
_UNCLEAR_TIMES = (
    "it holds dates whose order of day and month is unclear (write them as 2024-03-01, or name it "
    "in --categorical)"
)


@dataclass(frozen=True)
class ColumnUse:
    """Which features a column gets. The model stores this, so an update builds the same ones."""

    use: str  # "number", "category", "id", "text" or "time", as shown in the fit's report
    number: bool = False  # whether the column gives a numeric feature
    levels: int = 0  # the most one-hot levels: 0 for no levels, -1 to follow --max-levels
    hashed: bool = False
    bins: int = 0
    compression: tuple[float, ...] = ()  # (centre, scale) of an arcsinh that shortens heavy tails
    rounds: bool = False  # whether numbers are rounded to float32
    decimal_mark: str | None = None  # set if the column is text that holds numbers
    time_format: str | None = None  # for times stored as text: `ISO` or a strptime pattern
    has_clock: bool = True  # whether the times include a time of day
    distinct: int = 0  # the estimated number of distinct values in all the rows
    reason: str | None = None  # set if the column is left out, and says why

    def to_json(self) -> Json:
        own = ((item.name, getattr(self, item.name), item.default) for item in fields(self))
        return {name: value for name, value, default in own if value != default}

    @staticmethod
    def from_json(stored: Json) -> ColumnUse:
        return replace(ColumnUse(**stored), compression=tuple(stored.get("compression", ())))


def use_of_text(texts: pa.Array, rows: int, is_named: bool) -> ColumnUse:
    """Choose the features of a text column of `rows` rows, from the sample `texts`.

    `is_named` says that the user asked for the column by name, so it is never left out.
    """
    present = values.decoded(texts).cast(values.TEXT).drop_null()
    present = present.filter(pc.not_equal(present, ""))
    counts = pc.value_counts(present).field("counts").to_numpy()
    if _share(present, _ISO_TIME) >= _TIME_SHARE:
        return ColumnUse("time", time_format=ISO, has_clock=_share(present, ":") > 0)
    if _share(present, _OTHER_TIME) >= _TIME_SHARE:
        fitting = [each for each in _TIME_FORMATS if _parsed_share(present, each) >= _TIME_SHARE]
        if len(fitting) == 1:
            return ColumnUse("time", time_format=fitting[0], has_clock=":" in fitting[0])
        if not is_named:
            return ColumnUse("time", reason=_UNCLEAR_TIMES)
    # The names of towns or products have several words too, but they repeat more than prose does.
    is_varied = len(counts) >= max(10, min(0.3 * len(present), _MOST_CATEGORY_VALUES))
    if is_varied and _share(present, _WORDS) > 0.4:
        return ColumnUse("text")
    return _use_of_codes(counts, rows * len(present) / len(texts), is_named)


def use_of_number(
    name: str, column: pa.Array, rows: int, y: Array | None, is_named: bool
) -> ColumnUse:
    """Like `use_of_text`, for the numeric sample `column`. `y` has each sampled row's class."""
    numbers = values.numbers_of(column)
    known = np.isfinite(numbers)
    found, codes, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    use = ColumnUse("number", number=True, distinct=len(found))
    if len(found) <= 2:
        return use
    # A float past 2^24 may have been rounded, so such a column is not treated as ids.
    is_whole = pa.types.is_integer(column.type) or (
        np.array_equal(found, found.round()) and np.abs(found).max() < 2**24
    )
    present_rows = rows * known.mean()
    if is_whole and _ID_NAME.search(name):
        return _use_of_codes(counts, present_rows, is_named)
    rounds = not is_whole and survives_float32(found)
    use = replace(use, compression=_compression(numbers[known], len(found)), rounds=rounds)
    may_be_codes = is_whole and len(found) > _FEW_VALUES and not names_a_quantity(name)
    if may_be_codes and y is not None and _are_codes(codes, counts, y[known]):
        own = _use_of_codes(counts, present_rows, is_named=True)
        return replace(
            use, use=own.use, levels=own.levels, hashed=own.hashed, distinct=own.distinct
        )
    return use


def _use_of_codes(counts: Array, rows: float, is_named: bool) -> ColumnUse:
    """Choose levels, hashing or no features for unordered values, given their sample counts."""
    once, twice, sampled = np.sum(counts == 1), np.sum(counts == 2), max(counts.sum(), 1)
    # Chao and Lin's estimate of the values that a sample without replacement has missed.
    share = sampled / max(rows, sampled)
    missed = once**2 * (1 - share) / max(2 * twice * (1 - share) + once * share, 1e-9)
    distinct = int(len(counts) + missed)
    if not is_named and len(counts) > 50 and distinct >= 0.9 * rows:
        return ColumnUse("id", reason=ROW_ID)
    if distinct <= _MOST_CATEGORY_VALUES:
        return ColumnUse("category", levels=-1, distinct=distinct)
    if distinct <= MOST_NAMED_IDS:
        return ColumnUse("id", levels=MOST_NAMED_IDS, distinct=distinct)
    return ColumnUse("id", hashed=True, distinct=distinct)


def _are_codes(codes: Array, counts: Array, y: Array) -> bool:
    """Whether numbers act as category codes: equal values tend to share a class, close ones do not.

    `codes` gives each row's index among the sorted distinct values, and `counts` each value's rows.
    """
    bins = ((counts.cumsum() - counts) * _FEW_VALUES // len(codes))[codes]
    for k in np.argsort(-np.bincount(y), kind="stable")[:_TESTED_CLASSES]:
        is_class = (y == k).astype(float)
        residuals = is_class - (np.bincount(bins, is_class) / np.bincount(bins).clip(1))[bins]
        first, second, fourth = (np.bincount(codes, residuals**power) for power in (1, 2, 4))
        # `pairs` sums the products of residuals over pairs of rows with equal values. `variance`
        # is the variance of that sum if the exact value says nothing more about the class.
        pairs, variance = np.sum(first**2 - second), 2 * np.sum(second**2 - fourth)
        if variance > 0 and pairs > _SIGNIFICANT * np.sqrt(variance):
            rates = (np.bincount(codes, is_class) / counts - is_class.mean())[counts >= 4]
            return bool(rates[1:] @ rates[:-1] < 0.3 * (rates @ rates))
    return False


def _compression(numbers: Floats, distinct: int) -> tuple[float, ...]:
    """The centre and scale for `Numeric.compression`, or () if the numbers have no heavy tail."""
    centre = float(np.median(numbers))
    gaps = np.abs(numbers - centre)
    squares = np.square(gaps / gaps.max())
    if distinct <= 10 or np.mean(squares**2) < _HEAVY_KURTOSIS * squares.mean() ** 2:
        return ()
    # The centre and scale are rounded, so that the model stores no row's exact value.
    scale = float(f"{np.median(gaps[gaps > 0]):.2g}")
    return round(centre / scale, 1) * scale, scale


def _share(texts: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(texts.slice(0, 2000), pattern)).as_py() or 0.0


def _parsed_share(texts: pa.Array, time_format: str) -> float:
    return 1 - pc.strptime(texts, time_format, "s", error_is_null=True).null_count / len(texts)
