"""The kernel that adds a batch to the XᵀX and XᵀY of `MomentsBuilder`, reading each number once.

A stratum is the rows of one class in one fold. A cell is a group of strata that share one scatter
matrix. Rows are copied, sorted by cell, to a tile: a buffer that stays in cache. A panel is eight
of the tile's columns, so `tile[panel, i]` holds eight numbers of row i.
"""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.blocks.strips import (
    ADJACENT,
    HIGH,
    LOW,
    NULLS,
    TOTAL,
    fetch,
    read_adjacent,
    read_column,
    transposed_square,
)
from streamclf.native.function import native
from streamclf.native.lanes import (
    LANES,
    greater,
    if_nan,
    lane_sum,
    lesser,
    load,
    many_registers,
    pointer,
    spread,
    store,
)


@native
def add_moments(
    sources: Array,
    count: int,
    places: Array,
    strip: Floats,
    tile: Floats,
    measures: Floats,
    start: int,
    marked: Array,
    codes: Array,
    strata: Array,
    w: Floats,
    stratum_cells: Array,
    ends: Array,
    roots: Floats,
    origins: Floats,
    products: Floats,
    cross: Floats,
    stratum_sums: Floats,
    stratum_levels: Floats,
) -> int:
    """Add rows `start:count` to the sums, and return the number of the first row not added.

    Each row of `sources` locates a column in memory. Each column listed in `marked` gets an
    indicator column: 1 for a value, 0 for a null. A null in any other column stops the kernel.
    The row weights `w` are empty if all are 1. `measures` gets each column's minimum, maximum, sum
    and null count. `places`, `strip`, `tile`, `ends` and `roots` are scratch space.

    The sums are weighted, and use the numbers minus their cell's `origins`. `products` gets XᵀX by
    cell, `cross` the column sums by cell and level, `stratum_sums` the column sums and total weight
    by stratum, and `stratum_levels` the total weight by stratum and level.
    """
    width = len(sources) + len(marked)
    while start < count:
        rows = min(len(places), count - start)
        own, weights = strata[start : start + rows], w[start : start + rows]
        _sort(own, stratum_cells, ends, places)
        for i in range(rows):
            roots[places[i]] = np.sqrt(weights[i]) if len(w) else 1.0
        for panel in range(len(tile)):  # a single panel fits in the L1 cache
            j, values = panel * LANES, tile[panel]
            _fill(sources, marked, j, start, rows, places, strip, values)
            for cell in range(len(origins)):
                first, last = ends[cell], ends[cell + 1]
                if first < last:
                    _place_origin(values[first:last], roots[first:last], origins[cell, j:])
                    _centre(values[first:last], origins[cell, j:], measures, j)
        unmarked = 0
        for j in range(len(sources)):
            unmarked += measures[NULLS, j] > 0
        for q in range(len(marked)):
            unmarked -= measures[NULLS, marked[q]] > 0
        if unmarked:
            break
        _add_sums(tile, places, own, weights, stratum_sums)
        if len(codes):
            _add_levels(
                tile, places, own, weights, codes, start, stratum_cells, cross, stratum_levels
            )
        for panel in range(len(tile) if len(w) else 0):
            for i in range(rows):
                store(tile, (panel, i, 0), load(tile, (panel, i, 0)) * roots[i])
        for cell in range(len(origins)):
            first, last = ends[cell], ends[cell + 1]
            if first < last:
                _add_products(tile, first, last, width, products[cell], sources, start + rows)
        start += rows
    return start


def _sort(strata: Array, stratum_cells: Array, ends: Array, places: Array) -> None:
    """Set `places[i]` to row i's position in the tile, with cell c at `ends[c]:ends[c + 1]`."""
    for i in range(len(places)):
        places[i] = i
    for cell in range(len(ends)):
        ends[cell] = 0
    if len(ends) == 2:
        ends[1] = len(strata)
        return
    for stratum in strata:
        ends[stratum_cells[stratum] + 1] += 1
    first = 0
    for cell in range(1, len(ends)):
        ends[cell], first = first, first + ends[cell]
    for i in range(len(strata)):
        cell = stratum_cells[strata[i]] + 1
        places[i] = ends[cell]
        ends[cell] += 1


def _fill(
    sources: Array,
    marked: Array,
    first: int,
    start: int,
    rows: int,
    places: Array,
    strip: Floats,
    panel: Floats,
) -> None:
    """Copy eight columns, from `first` on, of each row `start + i` to `panel[places[i]]`.

    The columns are the `sources`, with NaN for a null, and then the indicators of `marked`.
    """
    out = pointer(panel.ctypes.data, np.float64)
    if first < len(sources) and sources[first, ADJACENT] >= LANES:
        values = read_adjacent(sources[first], start, rows, strip)
        for i in range(rows):
            store(out, places[i] * LANES, load(values, i * LANES))
        return
    for lane in range(LANES):
        j, own = first + lane, strip[lane]
        if j < len(sources):
            read_column(sources[j], start, rows, own)
        elif j < len(sources) + len(marked):
            read_column(sources[marked[j - len(sources)]], start, rows, own)
            for i in range(0, rows, LANES):
                store(own, i, if_nan(load(own, i), spread(0.0), spread(1.0)))
        else:
            for i in range(0, rows, LANES):
                store(own, i, spread(0.0))
    values = pointer(strip.ctypes.data, np.float64)
    for i in range(0, rows, LANES):  # extra rows in the last group of 8 are written but never read
        for k, row in enumerate(transposed_square(values, i, strip.shape[1])):
            store(out, places[i + k] * LANES, row)


def _centre(panel: Floats, origin: Floats, measures: Floats, j: int) -> None:
    """Add `panel` (columns j to j + 7) to `measures`, subtract `origin`, and set nulls to 0."""
    zero, one = spread(0.0), spread(1.0)
    low, high = load(measures, (LOW, j)), load(measures, (HIGH, j))
    middle, total, nulls = load(origin, 0), zero, zero
    for i in range(len(panel)):
        values = load(panel, (i, 0))
        low, high = lesser(values, low), greater(values, high)
        total += values
    if np.isnan(lane_sum(total)):
        total = zero
        for i in range(len(panel)):
            values = load(panel, (i, 0))
            total += if_nan(values, zero, values)
            nulls += if_nan(values, one, zero)
            store(panel, (i, 0), if_nan(values, zero, values - middle))
    else:
        for i in range(len(panel)):
            store(panel, (i, 0), load(panel, (i, 0)) - middle)
    store(measures, (LOW, j), low)
    store(measures, (HIGH, j), high)
    store(measures, (TOTAL, j), load(measures, (TOTAL, j)) + total)
    store(measures, (NULLS, j), load(measures, (NULLS, j)) + nulls)


def _place_origin(panel: Floats, roots: Floats, origin: Floats) -> None:
    """Set each NaN in `origin` to its column's weighted mean, exact for a constant column."""
    for lane in range(LANES):
        if np.isnan(origin[lane]):
            base, total, weight = np.nan, 0.0, 0.0
            for i in range(len(panel)):
                value = panel[i, lane]
                if not np.isnan(value):
                    base = value if np.isnan(base) else base
                    total += (value - base) * roots[i] ** 2
                    weight += roots[i] ** 2
            origin[lane] = base + (total / weight if weight else 0.0)


def _add_sums(tile: Floats, places: Array, strata: Array, w: Floats, out: Floats) -> None:
    for panel in range(len(tile)):
        for i in range(len(strata)):
            at, values = (strata[i], panel * LANES), load(tile, (panel, places[i], 0))
            store(out, at, load(out, at) + (values * w[i] if len(w) else values))
    for i in range(len(strata)):
        out[np.uint32(strata[i]), -1] += w[i] if len(w) else 1.0


def _add_levels(
    tile: Floats,
    places: Array,
    strata: Array,
    w: Floats,
    codes: Array,
    start: int,
    stratum_cells: Array,
    cross: Floats,
    stratum_levels: Floats,
) -> None:
    for i in range(len(strata)):
        weight, stratum, row = w[i] if len(w) else 1.0, np.uint32(strata[i]), np.uint64(start + i)
        for panel in range(len(tile)):
            values, cell = load(tile, (panel, places[i], 0)) * weight, stratum_cells[stratum]
            for column in range(len(codes)):
                if codes[column, row] >= 0:
                    at = (cell, codes[column, row], panel * LANES)
                    store(cross, at, load(cross, at) + values)
        for column in range(len(codes)):
            if codes[column, row] >= 0:
                stratum_levels[stratum, np.uint32(codes[column, row])] += weight


def _add_products(
    tile: Floats, first: int, last: int, width: int, out: Floats, sources: Array, later: int
) -> None:
    """Add the outer products of the tile's rows `first:last` to the lower triangle of `out`.

    The work goes in 8 × 8 blocks, so some entries above the diagonal change too. Meanwhile the next
    tile's values are prefetched. That tile begins at row `later` of the batch.
    """
    top = 0
    while top < width:
        left, lane = tile[top // LANES, first:last], top % LANES
        is_tall = many_registers() and width - top > LANES // 2
        height = LANES if is_tall else LANES // 2
        for panel in range(top // LANES + 1):
            right = tile[panel, first:last]
            for j in range(top + panel, min(top + height, len(sources)), top // LANES + 1):
                fetch(sources[j], later + first, last - first)
            a = b = c = d = e = f = g = h = spread(0.0)  # separate variables stay in registers
            if is_tall:
                for i in range(len(left)):
                    values = load(right, (i, 0))
                    a, b = a + values * left[i, 0], b + values * left[i, 1]
                    c, d = c + values * left[i, 2], d + values * left[i, 3]
                    e, f = e + values * left[i, 4], f + values * left[i, 5]
                    g, h = g + values * left[i, 6], h + values * left[i, 7]
            else:
                for i in range(len(left)):
                    values = load(right, (i, 0))
                    a, b = a + values * left[i, lane], b + values * left[i, lane + 1]
                    c, d = c + values * left[i, lane + 2], d + values * left[i, lane + 3]
            for k, sums in enumerate((a, b, c, d, e, f, g, h)):
                if is_tall or k < LANES // 2:
                    at = (top + k, panel * LANES)
                    store(out, at, load(out, at) + sums)
        top += height
