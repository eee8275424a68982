"""Inside a kernel: values of any type, from their buffers into a strip of float64 in cache.

A source says where one number's values lie. A strip has a row for each of eight numbers.
"""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.native.lanes import LANES, Lanes, Pointer, load, pointer, prefetch, store, transposed

# A source's fields. STRIDE is in values, ADJACENT counts the numbers from this one on that lie side
# by side, and VALIDITY is the address of Arrow's bits for the values that are not null, or 0.
ADDRESS, TYPE, SIZE, STRIDE, ADJACENT, VALIDITY, FIRST_BIT = range(7)
TYPES = ("f4", "f8", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")
# What every visit measures of each number.
LOW, HIGH, TOTAL, NULLS = range(4)
_LINE_BYTES = 64


def read_column(source: Array, start: int, rows: int, into: Floats) -> None:
    """With NaN for a null."""
    out = pointer(into.ctypes.data, np.float64)
    is_packed = source[STRIDE] == 1
    if is_packed:  # the processor cannot follow so many columns by itself
        ahead = source[ADDRESS] + (start + rows) * source[SIZE]
        for offset in range(0, rows * source[SIZE], _LINE_BYTES):
            prefetch(ahead + offset)
    _widen(source, start, rows // LANES if is_packed else 0, LANES, rows, out)
    if source[VALIDITY]:
        valid = pointer(source[VALIDITY], np.uint8)
        for i in range(rows):
            bit = source[FIRST_BIT] + start + i
            out[i] = out[i] if valid[bit >> 3] >> (bit & 7) & 1 else np.nan


def read_adjacent(source: Array, start: int, rows: int, into: Floats) -> Pointer:
    """Eight numbers of a vector, as the lanes of one row after another."""
    out = pointer(into.ctypes.data, np.float64)
    _widen(source, start, rows, source[STRIDE], rows * LANES, out)
    return out


def turned(values: Pointer, first: int, step: int) -> tuple[Lanes, ...]:
    """The columns of a square whose rows begin `step` apart."""
    a, b = load(values, first), load(values, first + step)
    c, d = load(values, first + 2 * step), load(values, first + 3 * step)
    e, f = load(values, first + 4 * step), load(values, first + 5 * step)
    g, h = load(values, first + 6 * step), load(values, first + 7 * step)
    return transposed((a, b, c, d, e, f, g, h))


def _widen(source: Array, start: int, blocks: int, step: int, count: int, out: Pointer) -> None:
    """`count` values: blocks of eight that begin `step` apart, and then one from each row."""
    kind, at = source[TYPE], source[ADDRESS] + start * source[STRIDE] * source[SIZE]
    plan = (blocks, step, count, source[STRIDE])
    if kind == 0:
        _copy(pointer(at, np.float32), plan, out)
    elif kind == 1:
        _copy(pointer(at, np.float64), plan, out)
    elif kind == 2:
        _copy(pointer(at, np.int64), plan, out)
    elif kind == 3:
        _copy(pointer(at, np.int32), plan, out)
    elif kind == 4:
        _copy(pointer(at, np.int16), plan, out)
    elif kind == 5:
        _copy(pointer(at, np.int8), plan, out)
    elif kind == 6:
        _copy(pointer(at, np.uint64), plan, out)
    elif kind == 7:
        _copy(pointer(at, np.uint32), plan, out)
    elif kind == 8:
        _copy(pointer(at, np.uint16), plan, out)
    else:
        _copy(pointer(at, np.uint8), plan, out)


def _copy(values: Pointer, plan: tuple[int, int, int, int], out: Pointer) -> None:
    blocks, step, count, stride = plan
    for block in range(blocks):
        store(out, block * LANES, load(values, block * step))
    for i in range(blocks * LANES, count):
        out[i] = values[i * stride]


def value_at(source: Array, row: int) -> float:
    if source[VALIDITY]:
        bit = source[FIRST_BIT] + row
        if not pointer(source[VALIDITY], np.uint8)[bit >> 3] >> (bit & 7) & 1:
            return np.nan
    kind, size = source[TYPE], source[SIZE]
    at = source[ADDRESS] + row * source[STRIDE] * size
    if kind < 2:
        return np.float64(pointer(at, np.float32)[0]) if kind == 0 else pointer(at, np.float64)[0]
    # An integer's bytes go to the top of a word, whose shift back then extends any sign.
    word, spare = np.uint64(0), np.uint64(64 - 8 * size)
    for byte in range(size):
        word |= np.uint64(pointer(at, np.uint8)[byte]) << (spare + np.uint64(8 * byte))
    return np.float64(np.int64(word) >> np.int64(spare)) if kind < 6 else np.float64(word >> spare)
