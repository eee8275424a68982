"""Kernels that read numeric columns from their buffers as float64, and centre and scale them.

A "source" is a row of integers that locates one column's values in memory. A "strip" is a float64
buffer, small enough to stay in the CPU cache, that holds up to `ROWS` values of eight columns.
"""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.native.function import native
from streamclf.native.lanes import (
    LANES,
    Lanes,
    Pointer,
    greater,
    if_nan,
    lane_sum,
    lesser,
    load,
    pointer,
    prefetch,
    spread,
    store,
    transposed,
)

# A source's fields. ADDRESS is that of its first value, and TYPE indexes `TYPES`. SIZE is the bytes
# in a value, and STRIDE is the step from one row to the next, in values. ADJACENT counts the
# columns, from this one on, that lie side by side in memory. VALIDITY is the address of Arrow's
# validity bitmap, or 0 if the column needs none, and FIRST_BIT is the first row's bit in it.
ADDRESS, TYPE, SIZE, STRIDE, ADJACENT, VALIDITY, FIRST_BIT = range(7)
TYPES = ("f4", "f8", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")
# The "measures" that `read` computes for each column: minimum, maximum, sum and count of nulls.
LOW, HIGH, TOTAL, NULLS = range(4)
_LINE_BYTES = 64
ROWS = 256
BY_ROW, BY_COLUMN, PRODUCT = range(3)  # the forms of `read`'s output


def fetch(source: Array, start: int, rows: int) -> None:
    """Prefetch `rows` values of a column. The CPU's own prefetcher cannot track many columns."""
    if source[STRIDE] == 1:
        for offset in range(0, rows * source[SIZE], _LINE_BYTES):
            prefetch(source[ADDRESS] + start * source[SIZE] + offset)


def read_column(source: Array, start: int, rows: int, into: Floats) -> None:
    """Read `rows` values of one source as float64, with NaN for a null."""
    out = pointer(into.ctypes.data, np.float64)
    _widen(source, start, rows // LANES if source[STRIDE] == 1 else 0, LANES, rows, out)
    if source[VALIDITY]:
        valid = pointer(source[VALIDITY], np.uint8)
        for i in range(rows):
            bit = source[FIRST_BIT] + start + i
            out[i] = out[i] if valid[bit >> 3] >> (bit & 7) & 1 else np.nan


def read_adjacent(source: Array, start: int, rows: int, into: Floats) -> Pointer:
    """Read eight columns that are contiguous within each row, as a (rows, 8) float64 buffer."""
    out = pointer(into.ctypes.data, np.float64)
    _widen(source, start, rows, source[STRIDE], rows * LANES, out)
    return out


def transposed_square(values: Pointer, first: int, step: int) -> tuple[Lanes, ...]:
    """Transpose an 8 by 8 square of values whose rows begin `step` apart."""
    a, b = load(values, first), load(values, first + step)
    c, d = load(values, first + 2 * step), load(values, first + 3 * step)
    e, f = load(values, first + 4 * step), load(values, first + 5 * step)
    g, h = load(values, first + 6 * step), load(values, first + 7 * step)
    return transposed((a, b, c, d, e, f, g, h))


def _widen(source: Array, start: int, blocks: int, step: int, count: int, out: Pointer) -> None:
    """Copy `count` values of a source to `out` as float64, beginning at row `start`.

    It copies `blocks` groups of eight, one every `step` source values, and then the rest singly.
    """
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
    # Put the integer's bytes at the top of a 64-bit word, so that shifting right extends its sign.
    word, spare = np.uint64(0), np.uint64(64 - 8 * size)
    for byte in range(size):
        word |= np.uint64(pointer(at, np.uint8)[byte]) << (spare + np.uint64(8 * byte))
    return np.float64(np.int64(word) >> np.int64(spare)) if kind < 6 else np.float64(word >> spare)


@native
def read(
    sources: Array,
    count: int,
    origin: Floats,
    blank: Floats,
    marked: Array,
    factors: Floats,
    form: int,
    scratch: Floats,
    measures: Floats,
    out: Floats,
) -> None:
    """Read `count` rows of the sources as a centred matrix x, and write a product of x to `out`.

    x is the columns minus `origin`, with `blank` for nulls, then a null indicator for each column
    listed in `marked`. `form` chooses what `out` gets: x * `factors[0]` for BY_ROW, the transpose
    of that for BY_COLUMN, and `factors` @ xᵀ for PRODUCT.
    `scratch` has room for two strips, and one more row for each row of `factors`.
    `measures` is (columns, 4, 8): it gets eight partial results (SIMD lanes) for each measure.
    """
    strip, spare, sums = scratch[:LANES], scratch[LANES], scratch[2 * LANES :]
    width = len(sources) + len(marked)
    for start in range(0, count, ROWS):
        rows = min(ROWS, count - start)
        for k in range(len(sums)):
            for i in range(0, rows, LANES):
                store(sums, (k, i), spread(0.0))
        for first in range(0, width, LANES):
            lanes = min(LANES, width - first)
            is_adjacent = first < len(sources) and sources[first, ADJACENT] >= LANES
            if is_adjacent:
                values = read_adjacent(sources[first], start, rows, spare)
                for i in range(0, rows, LANES):
                    for lane, column in enumerate(transposed_square(values, i * LANES, LANES)):
                        store(strip, (lane, i), column)
            for lane in range(LANES):
                j, own = first + lane, strip[lane]
                if j < len(sources):
                    if _centre_plain(sources[j], start, rows, origin[j], measures[j], own):
                        continue
                    if not is_adjacent:
                        fetch(sources[j], start + rows, rows)
                        read_column(sources[j], start, rows, own)
                    _centre(own, rows, origin[j], blank[j], measures[j])
                elif j < width:
                    read_column(sources[marked[j - len(sources)]], start, rows, own)
                    for i in range(0, rows, LANES):
                        store(own, i, if_nan(load(own, i), spread(1.0), spread(0.0)))
                else:
                    for i in range(0, rows, LANES):
                        store(own, i, spread(0.0))
            if form == PRODUCT:
                _multiply(strip, rows, factors, first, sums)
            elif form == BY_COLUMN:
                for lane in range(lanes):
                    _scale(strip[lane], rows, factors[0, first + lane], out[first + lane, start:])
            else:
                gains = factors[0, first:]
                for i in range(rows):
                    row = out[start + i, first:]
                    for lane in range(lanes):
                        row[lane] = strip[lane, i] * gains[lane]
        for k in range(len(sums) if form == PRODUCT else 0):
            _scale(sums[k], rows, 1.0, out[k, start:])


@native
def pick(sources: Array, rows: Array, out: Floats) -> None:
    """Write each source's values at the given row indices to `out`, which is (sources, rows)."""
    for j in range(len(sources)):
        source, step = sources[j], sources[j, STRIDE] * sources[j, SIZE]
        for row in rows:  # prefetch every row first, so that the cache misses overlap
            prefetch(source[ADDRESS] + row * step)
        for i in range(len(rows)):
            out[j, i] = value_at(source, rows[i])


def _centre_plain(
    source: Array, start: int, rows: int, origin: float, measures: Floats, out: Floats
) -> bool:
    """Read and centre a column in one loop. Returns False if the caller must do so instead.

    It handles only contiguous floats with no null or NaN, and a multiple of eight rows.
    """
    if source[TYPE] > 1 or source[STRIDE] != 1 or source[VALIDITY] or rows % LANES:
        return False
    at = source[ADDRESS] + start * source[SIZE]
    if source[TYPE] == 0:
        return _centre_floats(pointer(at, np.float32), at, 4, rows, origin, measures, out)
    return _centre_floats(pointer(at, np.float64), at, 8, rows, origin, measures, out)


def _centre_floats(
    values: Pointer, at: int, size: int, rows: int, origin: float, measures: Floats, out: Floats
) -> bool:
    low, high, total = load(measures, (LOW, 0)), load(measures, (HIGH, 0)), spread(0.0)
    for i in range(0, rows, LANES):
        prefetch(at + (rows + i) * size)
        some = load(values, i)
        low, high, total = lesser(some, low), greater(some, high), total + some
        store(out, i, some - origin)
    if np.isnan(lane_sum(total)):
        return False
    store(measures, (LOW, 0), low)
    store(measures, (HIGH, 0), high)
    store(measures, (TOTAL, 0), load(measures, (TOTAL, 0)) + total)
    return True


def _centre(values: Floats, rows: int, origin: float, blank: float, measures: Floats) -> None:
    """Update `measures` with the values, subtract the origin, and replace nulls by `blank`."""
    for i in range(rows, rows + -rows % LANES):  # pad with NaN to a multiple of 8
        values[i] = np.nan
        measures[NULLS, 0] -= 1
    low, high = load(measures, (LOW, 0)), load(measures, (HIGH, 0))
    total = nulls = zero = spread(0.0)
    for i in range(0, rows, LANES):
        some = load(values, i)
        low, high = lesser(some, low), greater(some, high)
        total += if_nan(some, zero, some)
        nulls = if_nan(some, nulls + 1.0, nulls)
        store(values, i, if_nan(some, spread(blank), some - origin))
    store(measures, (LOW, 0), low)
    store(measures, (HIGH, 0), high)
    store(measures, (TOTAL, 0), load(measures, (TOTAL, 0)) + total)
    store(measures, (NULLS, 0), load(measures, (NULLS, 0)) + nulls)


def _multiply(strip: Floats, rows: int, theta: Floats, first: int, sums: Floats) -> None:
    for k in range(len(theta)):
        own = theta[k, first:]
        a, b, c, d, e, f, g, h = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
        for i in range(0, rows, LANES):
            even = load(sums, (k, i)) + load(strip, (0, i)) * a + load(strip, (2, i)) * c
            odd = load(strip, (1, i)) * b + load(strip, (3, i)) * d
            even = even + load(strip, (4, i)) * e + load(strip, (6, i)) * g
            odd = odd + load(strip, (5, i)) * f + load(strip, (7, i)) * h
            store(sums, (k, i), even + odd)


def _scale(values: Floats, rows: int, factor: float, out: Floats) -> None:
    for i in range(rows):
        out[i] = values[i] * factor
