"""Parses times and converts them to local clock time. Arrow has no summer time after 2037."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array

TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400
_CYCLE = 146_097 * _DAY  # 400 years, after which the calendar repeats
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ENDLESS = 9 * 10**12  # times past this many seconds stand for the `infinity` of databases
_WITH_ZONE = re.compile(
    r"(?P<clock>\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?)"
    r"(?:(?: ?(?:UTC|GMT))? ?(?P<offset>[+-]\d\d(?::?\d\d)?))?"
    r" ?\[?(?P<name>(?!BC$)[A-Za-z][\w/+-]{0,60})?\]?"
)


def read_time(text: str) -> datetime:
    """Parse ISO text, which may also end in " UTC", a zone's name, or a spaced offset.

    Raises ValueError. An abbreviation such as CST names several zones, so it needs an offset too.
    """
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if not (match := _WITH_ZONE.fullmatch(text.strip())):
            return datetime.fromisoformat(text.strip())
    offset, name = match["offset"] or "", match["name"]
    clock = match["clock"].replace("/", "-")
    moment = datetime.fromisoformat(clock + ("" if ":" in clock else "T00:00") + offset)
    if offset or not name:
        return moment
    if name.upper() in ("UTC", "GMT", "Z"):
        return moment.replace(tzinfo=UTC)
    if "/" not in name:
        raise ValueError(f"{name} does not name one time zone")
    try:
        return moment.replace(tzinfo=ZoneInfo(name))
    except (KeyError, OSError) as error:
        raise ValueError(f"{name} is no time zone") from error


def wall_clock(moments: pa.Array, zone: str | None = None) -> pa.Array:
    """Dates or timestamps as plain timestamps; null for an infinite one.

    Zoned ones are read in `zone`, by default their own.
    """
    kind = moments.type
    if pa.types.is_date(kind):
        moments = moments.cast(pa.date32()).view(pa.int32()).cast(pa.int64())
    ticks = moments.view(pa.int64()).fill_null(0).to_numpy()
    unit = getattr(kind, "unit", "s")
    ticks = ticks * _DAY if pa.types.is_date(kind) else ticks
    end = min(_ENDLESS * TICKS_A_SECOND[unit], 2**63 - 1)
    absent = (ticks >= end) | (ticks <= -end) | moments.is_null().to_numpy(zero_copy_only=False)
    if getattr(kind, "tz", None) and (zone := zone or kind.tz) != "UTC":
        try:
            a_second = TICKS_A_SECOND[unit]
            ticks = ticks + _offsets(ticks // a_second, ZoneInfo(str(zone))) * a_second
        except (KeyError, ValueError):  # a fixed offset, or a name that only Arrow knows
            return pc.local_timestamp(pa.array(ticks, pa.timestamp(unit, zone), mask=absent))
    return pa.array(ticks, pa.timestamp(unit), mask=absent if absent.any() else None)


def _offsets(seconds: Array, zone: tzinfo) -> Array:
    coded = pa.array(seconds // _DAY).dictionary_encode()
    days = np.array([_day(zone, day) for day in coded.dictionary.to_pylist()], np.int64)
    before, change, after = days.reshape(-1, 3).T[:, coded.indices.to_numpy()]
    return np.where(seconds < change, before, after)


@lru_cache(1 << 15)
def _day(zone: tzinfo, day: int) -> tuple[int, int, int]:
    """The offset at a day's start, the second at which it changes, and the offset from then."""
    low, high = day * _DAY, (day + 1) * _DAY
    before, after = _offset(zone, low), _offset(zone, high)
    while before != after and high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _offset(zone, middle) == before else (low, middle)
    return before, high, after


def _offset(zone: tzinfo, second: int) -> int:
    if second > 2 * _CYCLE:  # `datetime` ends in the year 9999
        second = _CYCLE + second % _CYCLE
    moment = _EPOCH + timedelta(seconds=max(second, -_CYCLE))
    return int((moment.astimezone(zone).utcoffset() or timedelta()).total_seconds())
