"""Makes a decimal such as 0.7 one value, whether it was stored as float32 or as float64."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats

_DIGITS = 6  # float32 keeps every decimal with this many significant digits
_EXACT_POWERS = 22  # of 10, in float64


def to_float32(numbers: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        return numbers.astype(np.float32)


def widened(array: pa.Array) -> pa.Array:
    """float32 as the float64 of its shortest decimal: 0.7, where a cast gives 0.699999988."""
    if not pa.types.is_float32(array.type):
        return array
    exact = array.cast(pa.float64())
    is_whole = pc.equal(array, pc.trunc(array))
    if not is_whole.false_count:
        return exact
    return pc.if_else(is_whole, exact, array.cast(pa.string()).cast(pa.float64()))


def restored(array: pa.Array) -> pa.Array:
    """float64, in which short decimals that were cast from float32 have their own value again.

    pandas makes such casts, and so does a scan of files that differ in width.
    """
    if not pa.types.is_float64(array.type):
        return array
    numbers = array.to_numpy(zero_copy_only=False)
    places = np.flatnonzero((to_float32(numbers) == numbers) & (numbers != np.trunc(numbers)))
    if not len(places):
        return array
    cast = numbers[places]
    powers = _DIGITS - 1 - np.floor(np.log10(np.abs(cast)))
    scale = 10.0 ** powers.clip(0, _EXACT_POWERS)
    short = np.round(cast * scale) / scale
    numbers = numbers.copy()
    numbers[places] = np.where(to_float32(short) == cast, short, cast)
    return pa.array(numbers, mask=array.is_null().to_numpy(zero_copy_only=False))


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
