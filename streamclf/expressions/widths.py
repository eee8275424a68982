"""Makes a decimal such as 0.7 one value, whether it was stored as float32 or as float64."""

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats

_DIGITS = 6  # float32 keeps every decimal with this many significant digits
_POWERS = np.array([float(10**power) for power in range(23)])  # float64 holds these exactly


def to_float32(numbers: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        return numbers.astype(np.float32)


def widened(array: pa.Array) -> pa.Array:
    """Convert float32 to the float64 of its shortest decimal: 0.7, not 0.699999988."""
    if not pa.types.is_float32(array.type):
        return array
    numbers = array.to_numpy(zero_copy_only=False)
    return _with_nulls_of(array, _decimals(numbers, _DIGITS + 1, _DIGITS))


def restored(array: pa.Array) -> pa.Array:
    """Give float64 values that were cast from float32 their short decimal value again.

    pandas makes such casts, and so does a scan of files that differ in width.
    """
    if not pa.types.is_float64(array.type):
        return array
    numbers = array.to_numpy(zero_copy_only=False)
    places = np.flatnonzero((to_float32(numbers) == numbers) & (numbers != np.trunc(numbers)))
    if not len(places):
        return array
    numbers = numbers.copy()
    numbers[places] = _decimals(to_float32(numbers[places]), _DIGITS)
    return _with_nulls_of(array, numbers)


def _decimals(narrow: Array, *digits: int) -> Floats:
    """For each float32, the decimal that rounds to it, by the last of `digits` that gives one."""
    result = exact = narrow.astype(np.float64)
    with np.errstate(all="ignore"):
        places = np.nan_to_num(np.floor(np.log10(np.abs(exact)))).clip(-99, 99).astype(np.intp)
        for count in digits:
            scale = _POWERS.take(count - 1 - places, mode="clip")
            short = np.rint(exact * scale) / scale
            result = np.where(to_float32(short) == narrow, short, result)
    return result


def _with_nulls_of(array: pa.Array, numbers: Floats) -> pa.Array:
    mask = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    return pa.array(numbers, mask=mask)


def safe_thresholds(thresholds: Floats, limits: Floats) -> Floats:
    """Thresholds that have each number on the same side as its float32 rounding.

    Each rises to the last float64 that rounds as it does, unless that would reach its limit.
    Whole numbers and halves stay, since both widths hold them exactly.
    """
    rounded = to_float32(thresholds)
    with np.errstate(over="ignore", invalid="ignore"):
        above = np.nextafter(rounded, np.float32(np.inf))
        tops = np.nextafter((rounded.astype(np.float64) + above) / 2, -np.inf)
        moves = np.isfinite(above) & (thresholds < tops) & (tops < limits) & (thresholds % 0.5 != 0)
    return np.where(moves, tops, thresholds)
