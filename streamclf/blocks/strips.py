"""The one visit to each number that gives x, or its product with θ, eight numbers at a time."""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.buffers import (
    ADDRESS,
    ADJACENT,
    HIGH,
    LOW,
    NULLS,
    SIZE,
    STRIDE,
    TOTAL,
    read_adjacent,
    read_column,
    turned,
    value_at,
)
from streamclf.native.function import native
from streamclf.native.lanes import LANES, greater, if_nan, lesser, load, prefetch, spread, store

ROWS = 256
BY_ROW, BY_COLUMN, PRODUCT = range(3)


@native
def read(
    sources: Array,
    count: int,
    origin: Floats,
    blank: Floats,
    marked: Array,
    factors: Floats,
    form: int,
    room: Floats,
    measures: Floats,
    out: Floats,
) -> None:
    """With x the centred numbers and the marks of their nulls, `out` is by its `form`:

    BY_ROW, x times `factors[0]`; BY_COLUMN, the transpose of that; PRODUCT, `factors` @ xᵀ.
    `room` has two strips, and a row for each of `factors`. `measures` is (p, 4, lanes).
    """
    strip, spare, sums = room[:LANES], room[LANES], room[2 * LANES :]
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
                    for lane, column in enumerate(turned(values, i * LANES, LANES)):
                        store(strip, (lane, i), column)
            for lane in range(LANES):
                j, own = first + lane, strip[lane]
                if j < len(sources):
                    if not is_adjacent:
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
    for j in range(len(sources)):
        source, step = sources[j], sources[j, STRIDE] * sources[j, SIZE]
        for row in rows:  # so that the waits for memory overlap
            prefetch(source[ADDRESS] + row * step)
        for i in range(len(rows)):
            out[j, i] = value_at(source, rows[i])


def _centre(values: Floats, rows: int, origin: float, blank: float, measures: Floats) -> None:
    """Measure the values, take the origin from them, and put `blank` for each null."""
    for i in range(rows, rows + -rows % LANES):  # the last lanes are filled up with nulls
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
