"""Checks for the values of options, with messages that name the flag."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from streamclf.errors import UsageError, listing


def check_number(
    flag: str, value: Any, low: float = 0, high: float = math.inf, *, auto: bool = False
) -> None:
    """A finite number from `low` to `high`, or "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not (real and math.isfinite(value) and low <= value <= high):
        span = f"from {low:g}" + (f" to {high:g}" if high < math.inf else " up")
        raise UsageError(f"{flag} is a number {span}{' or auto' * auto}, not {value!r}.")


def check_count(
    flag: str, value: Any, low: int = 1, high: float = math.inf, *, auto: bool = False
) -> None:
    """A whole number from `low` to `high`, or "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and low <= int(value) <= high):
        span = f"from {low:,}" + (f" to {high:,}" if high < math.inf else " up")
        raise UsageError(f"{flag} is a whole number {span}{' or auto' * auto}, not {value!r}.")


def check_choice(flag: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise UsageError(f"{flag} is one of {listing(choices)}, not {value!r}.")
