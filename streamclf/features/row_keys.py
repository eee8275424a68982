"""Recognises columns that only tell rows apart: row ids, and keys that are times.

Later rows have values that training never saw, so these columns only mislead a model.
"""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array
from streamclf.features import values

ROW_ID = "it is a row id (name it in --features to use it)"
DATE_KEY = "it is a key that is a date or a time (name it in --features to use it)"
# The distinct values that a row id needs, since a few may all differ by chance. The limits are for
# numbers in a column named like an id, for text, and for other numbers.
_FEWEST_NAMED_IDS, _FEWEST_TEXT_IDS, _FEWEST_IDS = 20, 50, 100
_DISTINCT_SHARE = 0.9
_LONG_NUMBER = 1e10

# The next patterns match a column's name, as lower-case words joined by underscores.
_SAVED_INDEX = re.compile(r"unnamed_0|index_level_\d+")
_ROW_NUMBER = re.compile(r"row_?(id|idx|index|no|num|number)")
_ID = re.compile(
    r"(.*_)?(id|uid|uuid|guid|key|sk|pk|idx|seq|sequence|serial|no|nr|nbr|num|number|ref|reference)"
    r"|id_.*|index|row"
)
_QUANTITY = re.compile(
    r"(.*_)?(rank|score|amount|price|cost|income|salary|balance|cents|age|count|size|length"
    r"|weight|height|distance|duration|value|feature|total|frequency|speed|rate|depth"
    r"|temperature|pressure|voltage|altitude|mileage|odometer|elapsed|dose)(_.*)?"
    r"|(.*_)?(rpm|[kmg]?hz|[kmg]?bytes|k?m|[cn]m|miles|[km]?g|[km]?wh?|m?v|k?pa|psi|seconds|secs"
    r"|minutes|hours|days|weeks|months|years|cycles)"
    r"|(feature|[abfvxz])?_?\d*"
)
_TIME = re.compile(
    r"(.*_)?(date|datetime|time|timestamp|ts|dt|ds|epoch|period|year|yr|quarter|qtr|month|week|wk"
    r"|day|hour|hr|minute|ymd|y{2,4}(mm(dd(hh)?)?)?|mm|dd|hh)(_(id|key|utc|num|of_[a-z]+))?"
    r"|(date|dt)_.*"
)
_SPAN = re.compile(r".+_(time|period|epoch)")  # may be a length of time, such as lead_time
_EVENT = re.compile(r".*_(at|on|ms|us|ns)|(.*_)?(last|first|created|updated|modified)(_.*)?")
_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"{_YEAR}{_MONTH}({_DAY}([t_ -]?\d\d.*)?)?"  # 202603, 20260301, 20260301T05
    rf"|{_YEAR}[-/._](0?[1-9]|1[0-2])([-/._]\d.*)?"  # 2026-03, 2026-03-01-05
    rf"|{_YEAR}[-_]?[wqh]\d\d?"  # 2026-W09, 2026Q1
    rf"|\d\d?[-/._]\d\d?[-/._]{_YEAR}.*"  # 01-03-2026
    rf"|(\d\d?[-_ ]?)?{_MONTH_NAME}[-_ ]?{_YEAR}|{_YEAR}[-_ ]?{_MONTH_NAME}([-_ ]?\d\d?)?"
    r"|1\d{7}00(000)?"  # seconds or milliseconds from 1970
)
_DATE_NUMBER = re.compile(rf"{_YEAR}{_MONTH}{_DAY}(\d\d){{0,3}}")
_TIME_PART = re.compile(rf"[a-z]?\d[\dtz:._ +-]*|{_MONTH_NAME}")


def _words(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))).lower()


def date_keys(keys: Mapping[str, Collection[str]]) -> set[str]:
    """The partition keys that are dates or times. `keys` maps each, outermost first, to values."""
    found, below_year = set(), False
    for name, texts in keys.items():
        words = _words(name)

        def all_match(pattern: str | re.Pattern[str], texts: Collection[str] = texts) -> bool:
            return bool(texts) and all(re.fullmatch(pattern, text.lower()) for text in texts)

        is_initial = words == "y" if all_match(_YEAR) else below_year and words in ("m", "d", "h")
        if _SPAN.fullmatch(words) and all_match(r"\d{1,3}(\.\d+)?"):
            is_time = False
        elif _TIME.fullmatch(words) or is_initial:
            is_time = all_match(_TIME_PART) or any(_DATE.fullmatch(t.lower()) for t in texts)
        elif all_match(_YEAR + _MONTH):  # accept YYYYMM only if the months are close
            months = [12 * int(text[:4]) + int(text[4:]) for text in texts]
            is_time = max(months) - min(months) < 3 * len(months) and not _ID.fullmatch(words)
        else:
            is_time = all_match(_DATE) and not _ID.fullmatch(words)
        if is_time:
            found.add(name)
            below_year = below_year or all_match(_YEAR)
    return found


def names_a_quantity(name: str) -> bool:
    return bool(_QUANTITY.fullmatch(_words(name)))


def is_text_id(distinct: int, rows: int, max_levels: int) -> bool:
    """Whether nearly every row has a text of its own, such as a UUID."""
    return distinct > min(max_levels, _FEWEST_TEXT_IDS) and distinct >= _DISTINCT_SHARE * rows


def may_be_row_id(name: str, kind: pa.DataType) -> bool:
    """Whether a column of numbers is worth testing with `why_left_out`."""
    words = _words(name)
    if any(names.fullmatch(words) for names in (_ID, _ROW_NUMBER, _SAVED_INDEX)):
        return values.is_number(kind) and not pa.types.is_boolean(kind)
    is_whole = pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)
    return is_whole and kind.bit_width > 8 and not _QUANTITY.fullmatch(words)


def why_left_out(name: str, sample: pa.Array, rows: int) -> str | None:
    """The reason to leave out a numeric column of `rows` rows, judged from a sample, or None."""
    sample = sample.filter(pc.invert(pc.is_null(sample, nan_is_null=True)))
    words, numbers = _words(name), values.numbers_of(sample)
    if not len(sample) or not np.array_equal(numbers, numbers.round()):
        return None
    ids = pc.cast(sample, pa.int64(), safe=False).to_numpy()
    if _is_date_key(words, ids):
        return DATE_KEY
    return ROW_ID if _is_row_id(words, ids, numbers, rows) else None


def _in_order(ids: Array) -> bool:
    """Whether the values nearly always rise, or nearly always fall, from one row to the next."""
    steps = np.diff(ids)
    return bool(max(np.sum(steps >= 0), np.sum(steps <= 0)) >= _DISTINCT_SHARE * len(steps))


def _is_date_key(words: str, ids: Array) -> bool:
    """Whether numbers such as 20260301 say when rows were recorded, unlike birth dates, say."""
    found, is_named = np.unique(ids), bool(_TIME.fullmatch(words))
    if not is_named and (len(found) < 2 or not _in_order(ids)):
        return False
    texts = (f"{number}01" if is_named and number < 10**6 else str(number) for number in found)
    is_rows_own = _in_order(ids) or "_" not in words or _ID.fullmatch(words)
    return bool(is_rows_own) and all(map(_DATE_NUMBER.fullmatch, texts))


def _is_row_id(words: str, ids: Array, numbers: Array, rows: int) -> bool:
    """Whether the whole numbers only tell rows apart.

    Distinct values are not enough, since a measurement may have them too. The column must also be
    named like an id, or its values must be 64-bit hashes, long numbers with the same leading
    digits, or so closely spaced that random draws would have repeated.
    """
    gaps = np.diff(np.unique(ids))
    distinct, in_order = len(gaps) + 1, _in_order(ids)
    if distinct < _FEWEST_NAMED_IDS:
        return False
    share, is_counting = distinct / len(ids), np.mean(np.diff(ids) > 0) > _DISTINCT_SHARE
    if _SAVED_INDEX.fullmatch(words) or (_ROW_NUMBER.fullmatch(words) and is_counting):
        return True
    # A row id may repeat in adjacent rows. An id that recurs out of order, like a user id, is kept.
    if _ID.fullmatch(words) and share > (0.3 if in_order else 0.99):
        return True
    if distinct < _FEWEST_IDS or share < _DISTINCT_SHARE:
        return False
    span, is_time = np.ptp(numbers), _TIME.fullmatch(words) or _EVENT.fullmatch(words)
    # Unsorted numbers with the same leading digits may be measurements, so they must be longer.
    least = _LONG_NUMBER if in_order else 2.0**53
    if not is_time and (span > 2.0**60 or numbers.min() > max(10 * span, least)):
        return True
    gap = float(np.median(gaps))
    if in_order:
        gap /= np.gcd.reduce(gaps)
    is_dense = in_order or gap * distinct <= 2 * max(rows, distinct)
    # Independent draws as close together as these would repeat about this often.
    chance_repeats = distinct / gap / 3
    return bool(is_dense and chance_repeats >= 10 + 5 * (len(ids) - distinct))
