"""The sums of `MomentsBuilder`, taken from each tile while it is in cache."""

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.native.function import native
from streamclf.native.lanes import LANES, load, many_registers, spread, store
from streamclf.summaries.tiles import NULLS, centre, fill, mark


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
    blank: Floats,
    codes: Array,
    slots: Array,
    w: Floats,
    slot_cells: Array,
    ends: Array,
    roots: Floats,
    origins: Floats,
    products: Floats,
    cross: Floats,
    slot_sums: Floats,
    slot_levels: Floats,
) -> int:
    """Adds the rows from `start` on, and returns where it stopped: early for a null with no mark.

    `w` is empty if all weights are 1. `ends` and `roots` are room to work in.
    """
    while start < count:
        rows = min(len(places), count - start)
        own, weights = slots[start : start + rows], w[start : start + rows]
        _sort(own, slot_cells, ends, places)
        for i in range(rows):
            roots[places[i]] = np.sqrt(weights[i]) if len(w) else 1.0
        fill(sources, start, rows, places, strip, tile)
        mark(tile, rows, marked, len(sources), 0.0)
        for cell in range(len(origins)):
            first, last = ends[cell], ends[cell + 1]
            if first < last:
                _place_origin(tile, first, last, roots, origins[cell])
                centre(tile, first, last, origins[cell], blank, measures)
        unmarked = 0
        for j in range(len(sources)):
            unmarked += measures[NULLS, j] > 0
        for q in range(len(marked)):
            unmarked -= measures[NULLS, marked[q]] > 0
        if unmarked:
            break
        for i in range(rows):
            weight, slot = weights[i] if len(w) else 1.0, own[i]
            _add_row(tile, places[i], weight, slot_sums[slot])
            slot_sums[slot, -1] += weight
            for column in range(len(codes)):
                level = codes[column, start + i]
                if level >= 0:
                    _add_row(tile, places[i], weight, cross[slot_cells[slot], level])
                    slot_levels[slot, level] += weight
        for panel in range(len(tile) if len(w) else 0):
            for i in range(rows):
                store(tile, (panel, i, 0), load(tile, (panel, i, 0)) * roots[i])
        for cell in range(len(origins)):
            if ends[cell] < ends[cell + 1]:
                _add_products(tile, ends[cell], ends[cell + 1], products[cell])
        start += rows
    return start


def _sort(slots: Array, slot_cells: Array, ends: Array, places: Array) -> None:
    """Places that put the rows of cell c from `ends[c]` up to the next."""
    for i in range(len(places)):
        places[i] = i
    for cell in range(len(ends)):
        ends[cell] = 0
    if len(ends) == 2:
        ends[1] = len(slots)
        return
    for slot in slots:
        ends[slot_cells[slot] + 1] += 1
    first = 0
    for cell in range(1, len(ends)):
        ends[cell], first = first, first + ends[cell]
    for i in range(len(slots)):
        cell = slot_cells[slots[i]] + 1
        places[i] = ends[cell]
        ends[cell] += 1


def _place_origin(tile: Floats, first: int, last: int, roots: Floats, origin: Floats) -> None:
    """A number with no origin yet takes the mean of these rows: exactly, if they are all alike."""
    for j in range(len(origin)):
        if np.isnan(origin[j]):
            base, total, weight = np.nan, 0.0, 0.0
            for i in range(first, last):
                value = tile[j // LANES, i, j % LANES]
                if not np.isnan(value):
                    base = value if np.isnan(base) else base
                    total += (value - base) * roots[i] ** 2
                    weight += roots[i] ** 2
            origin[j] = base + (total / weight if weight else 0.0)


def _add_row(tile: Floats, i: int, weight: float, out: Floats) -> None:
    for panel in range(len(tile)):
        store(out, panel * LANES, load(out, panel * LANES) + load(tile, (panel, i, 0)) * weight)


def _add_products(tile: Floats, first: int, last: int, out: Floats) -> None:
    """Σ u uᵀ, in the squares of 8 by 8 on and above the diagonal. Their sums stay in registers."""
    height = LANES if many_registers() else LANES // 2
    for top in range(len(tile)):
        left = tile[top, first:last]
        for panel in range(top, len(tile)):
            right, j = tile[panel, first:last], panel * LANES
            for part in range(LANES // height):
                a = b = c = d = e = f = g = h = spread(0.0)
                k = part * height
                for i in range(len(left)):
                    values = load(right, (i, 0))
                    a += values * left[i, k]
                    b += values * left[i, k + 1]
                    c += values * left[i, k + 2]
                    d += values * left[i, k + 3]
                    if many_registers():
                        e += values * left[i, 4]
                        f += values * left[i, 5]
                        g += values * left[i, 6]
                        h += values * left[i, 7]
                for lane, sums in enumerate((a, b, c, d, e, f, g, h)):
                    if lane < height:
                        at = (top * LANES + k + lane, j)
                        store(out, at, load(out, at) + sums)
