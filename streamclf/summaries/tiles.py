"""The one visit to each number: from its buffer into a tile in cache, and on to what is wanted.

`tile[panel, i]` is eight numbers of row i, as float64. A source says where one number's values
lie. `measures` is (4, numbers): the least, the greatest, the sum and the nulls, kept on the way.
"""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.native.function import native
from streamclf.native.lanes import (
    LANES,
    Pointer,
    greater,
    if_nan,
    lesser,
    load,
    pointer,
    prefetch,
    spread,
    store,
    transposed,
)

# A source's fields. STRIDE is in values, ADJACENT counts the numbers from this one on that lie side
# by side, and VALIDITY is the address of Arrow's bits for the values that are not null, or 0.
ADDRESS, TYPE, SIZE, STRIDE, ADJACENT, VALIDITY, FIRST_BIT = range(7)
TYPES = ("f4", "f8", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")
LOW, HIGH, TOTAL, NULLS = range(4)
BY_ROW, BY_COLUMN, PRODUCT = range(3)
_LINE_BYTES = 64


def fill(sources: Array, start: int, rows: int, places: Array, strip: Floats, tile: Floats) -> None:
    """Row `start + i` goes to the tile's row `places[i]`, with NaN for a null."""
    for panel in range((len(sources) + LANES - 1) // LANES):
        first = panel * LANES
        if sources[first, ADJACENT] >= LANES:
            side_by_side = pointer(strip.ctypes.data, np.float64)
            _widen(sources[first], start, rows, sources[first, STRIDE], rows * LANES, side_by_side)
            for i in range(rows):
                store(tile, (panel, places[i], 0), load(side_by_side, i * LANES))
            continue
        for lane in range(LANES):
            out = pointer(strip[lane].ctypes.data, np.float64)
            if first + lane < len(sources):
                _read_column(sources[first + lane], start, rows, out)
            else:
                for i in range(rows):
                    out[i] = 0.0
        for i in range(0, rows, LANES):
            a, b = load(strip, (0, i)), load(strip, (1, i))
            c, d = load(strip, (2, i)), load(strip, (3, i))
            e, f = load(strip, (4, i)), load(strip, (5, i))
            g, h = load(strip, (6, i)), load(strip, (7, i))
            # The rows past the last go to places that are never read.
            for k, row in enumerate(transposed((a, b, c, d, e, f, g, h))):
                store(tile, (panel, places[i + k], 0), row)


def _read_column(source: Array, start: int, rows: int, out: Pointer) -> None:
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


def mark(tile: Floats, rows: int, marked: Array, first: int, null: float) -> None:
    """From column `first` on, one for each marked number: `null` at its nulls, else 1 - `null`."""
    for q in range(len(marked)):
        values, out = tile[marked[q] // LANES], tile[(first + q) // LANES]
        lane, own = marked[q] % LANES, (first + q) % LANES
        for i in range(rows):
            out[i, own] = null if np.isnan(values[i, lane]) else 1 - null


def centre(
    tile: Floats, first: int, last: int, origin: Floats, blank: Floats, measures: Floats
) -> None:
    """Measure these rows, take the origin from them, and put `blank` for each null."""
    zero, one = spread(0.0), spread(1.0)
    for panel in range(len(tile)):
        j = panel * LANES
        low, high = load(measures, (LOW, j)), load(measures, (HIGH, j))
        middle, stand_in, total, nulls = load(origin, j), load(blank, j), zero, zero
        for i in range(first, last):
            values = load(tile, (panel, i, 0))
            low, high = lesser(values, low), greater(values, high)
            total = if_nan(values, total, total + values)
            nulls = if_nan(values, nulls + one, nulls)
            store(tile, (panel, i, 0), if_nan(values, stand_in, values - middle))
        store(measures, (LOW, j), low)
        store(measures, (HIGH, j), high)
        store(measures, (TOTAL, j), load(measures, (TOTAL, j)) + total)
        store(measures, (NULLS, j), load(measures, (NULLS, j)) + nulls)


@native
def read(
    sources: Array,
    count: int,
    places: Array,
    strip: Floats,
    tile: Floats,
    measures: Floats,
    origin: Floats,
    blank: Floats,
    marked: Array,
    factors: Floats,
    form: int,
    out: Floats,
) -> None:
    """With x the centred numbers and the marks of their nulls, `out` is by its `form`:

    BY_ROW, x times `factors[0]`; BY_COLUMN, the transpose of that; PRODUCT, `factors` @ xᵀ.
    """
    start = 0
    while start < count:
        rows = min(len(places), count - start)
        fill(sources, start, rows, places, strip, tile)
        mark(tile, rows, marked, len(sources), 1.0)
        centre(tile, 0, rows, origin, blank, measures)
        if form == PRODUCT:
            _multiply(tile, rows, factors, strip, out, start)
        elif form == BY_ROW:
            for i in range(rows):
                row = out[start + i]
                for j in range(len(row)):
                    row[j] = tile[j >> 3, i, j & 7] * factors[0, j]
        else:
            for j in range(len(out)):
                values, column, factor = tile[j >> 3], out[j, start:], factors[0, j]
                for i in range(rows):
                    column[i] = values[i, j & 7] * factor
        start += rows


def _multiply(tile: Floats, rows: int, theta: Floats, spare: Floats, out: Floats, at: int) -> None:
    for i in range(0, rows, LANES):
        for k in range(len(theta)):
            a = b = c = d = e = f = g = h = spread(0.0)
            for panel in range(len(tile)):
                weights = load(theta, (k, panel * LANES))
                a += load(tile, (panel, i, 0)) * weights
                b += load(tile, (panel, i + 1, 0)) * weights
                c += load(tile, (panel, i + 2, 0)) * weights
                d += load(tile, (panel, i + 3, 0)) * weights
                e += load(tile, (panel, i + 4, 0)) * weights
                f += load(tile, (panel, i + 5, 0)) * weights
                g += load(tile, (panel, i + 6, 0)) * weights
                h += load(tile, (panel, i + 7, 0)) * weights
            a, b, c, d, e, f, g, h = transposed((a, b, c, d, e, f, g, h))
            totals = (a + b + (c + d)) + (e + f + (g + h))
            if i + LANES <= rows:
                store(out, (k, at + i), totals)
            else:
                store(spare, (0, 0), totals)
                for lane in range(rows - i):
                    out[k, at + i + lane] = spare[0, lane]
