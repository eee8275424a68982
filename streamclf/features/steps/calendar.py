"""The parts of a date or a timestamp, on the clock of the zone that it had in training."""

import pyarrow as pa
import pyarrow.compute as pc

from streamclf.expressions.clock import wall_clock
from streamclf.features.values import decoded

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_PARTS = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}


def time_part(moments: pa.Array, part: str, zone: str | None, literal: bool = False) -> pa.Array:
    """`literal` is as release 0.1 had it: infinity is a day, and summer time ends in 2037."""
    if pa.types.is_null(moments.type):
        return moments
    moments = decoded(moments)
    if not literal:
        return _PARTS[part](wall_clock(moments, zone))
    if pa.types.is_date(moments.type):
        moments = moments.cast(pa.timestamp("s"))
    if zone and moments.type.tz:
        moments = moments.cast(pa.timestamp(moments.type.unit, zone))
    return _PARTS[part](moments)
