"""The numba kernels of k-NN: the inner loops of a search, and of building a partition.

A gap is a squared euclidean or a manhattan distance (see `models/knn/space.py`), and a point's size
is its gap from the origin. Only the float32 estimates of gaps may reorder their arithmetic. A query
that is itself a training row has a `barred` tag, and skips the rows that have that tag.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from streamclf.arrays import Array, Floats
from streamclf.compiling import kernel
from streamclf.native import lowering
from streamclf.native.lanes import LANES, absolute, lane_sum, load, spread, squared

lowering.register()

EUCLIDEAN, COSINE, MANHATTAN = range(3)
SAFE_SIZE = 1e36  # float32 estimates between points below this size cannot overflow
UNDERFLOW = 1e-30  # more than all that float32 can lose to underflow in one estimate
REACH = 1e12  # squares of coordinates up to this can be summed in float32
STRIDE = 64  # estimates tested at once
COPIES = -1  # as a query's barred tag, this makes it skip every row at its own point

Arrays = tuple[Array, ...]

# A kernel that allocates nothing can skip reference counting, which would cost more than its work.
without_refcounts = kernel(_nrt=False)
reassociating = kernel(fastmath={"reassoc", "contract"})
inlined = kernel(inline="always", cache=False)
NULL = np.finfo(np.float32).min  # stands for a null among stored float32 values


@inlined
def _term(a: float, b: float, metric: int) -> float:
    difference = a - np.float64(b)
    return abs(difference) if metric == MANHATTAN else difference * difference


@inlined
def _gap(queries: Floats, query: int, points: Array, point: int, metric: int) -> float:
    """The gap in float64, summed in one fixed order, so that equal points tie everywhere."""
    width = points.shape[1]
    if metric == COSINE and (queries[query, width - 1] == 1 or points[point, width - 1] == 1):
        return 2.0
    # A compiler could vectorise a plain loop in one order for float32 and another for float64.
    totals = spread(0.0)
    for column in range(0, width - width % LANES, LANES):
        difference = load(queries, (query, column)) - load(points, (point, column))
        totals += absolute(difference) if metric == MANHATTAN else squared(difference)
    gap = lane_sum(totals)
    for column in range(width - width % LANES, width):
        gap += _term(queries[query, column], points[point, column], metric)
    return gap


@inlined
def _insert(gaps: Floats, rows: Array, query: int, gap: float, row: int) -> bool:
    """Insert a row into a query's sorted list of neighbours. Returns False if it is too far."""
    place = last = gaps.shape[1] - 1
    if gap > gaps[query, last] or (gap == gaps[query, last] and row > rows[query, last]):
        return False
    while place > 0 and (
        gap < gaps[query, place - 1]
        or (gap == gaps[query, place - 1] and row < rows[query, place - 1])
    ):
        gaps[query, place] = gaps[query, place - 1]
        rows[query, place] = rows[query, place - 1]
        place -= 1
    gaps[query, place] = gap
    rows[query, place] = row
    return True


@inlined
def _admit(
    gaps: Floats,
    rows: Array,
    barred: Array,
    query: int,
    gap: float,
    starts: Array,
    members: Array,
    tags: Array,
    point: int,
) -> None:
    """Insert the rows at a point, except those that the query bars."""
    if gap == 0 and len(barred) > 0 and barred[query] == COPIES:
        return
    for member in range(starts[point], starts[point + 1]):
        row = members[member]
        allowed = len(tags) == 0 or tags[row] != barred[query]
        if allowed and not _insert(gaps, rows, query, gap, row):
            break  # the point's other rows have higher numbers, so they would lose too


@without_refcounts
def offer(
    candidates: Array, first: int, metric: int, query_arrays: Arrays, point_arrays: Arrays
) -> None:
    """Add each query's candidate points to its neighbours, if they are near enough.

    Row i of `candidates` belongs to query `first + i`, and is padded with −1.
    """
    queries, barred, gaps, rows = query_arrays
    points, starts, members, tags = point_arrays
    for i in range(len(candidates)):
        for point in candidates[i]:
            if point >= 0:
                gap = _gap(queries, first + i, points, point, metric)
                _admit(gaps, rows, barred, first + i, gap, starts, members, tags, point)


@reassociating
def shift(source: Array, chosen: Array, origin: Floats, metric: int, out: Array) -> Floats:
    """out[i] = source[chosen[i]] − origin, in float32. Returns each one's gap from the origin."""
    sizes = np.empty(len(chosen))
    for i in range(len(chosen)):
        row, size = chosen[i], 0.0
        for column in range(len(origin)):
            difference = source[row, column] - origin[column]
            out[i, column] = difference
            size += _term(difference, 0.0, metric)
        sizes[i] = size
    return sizes


@kernel
def reframe(source: Array, chosen: Array, origin: Floats, scale: float, out: Array) -> None:
    """out[i] = (source[chosen[i]] − origin) · scale, with outliers clipped to ±REACH."""
    for i in range(len(chosen)):
        row = chosen[i]
        for column in range(len(origin)):
            value = (source[row, column] - origin[column]) * scale
            out[i, column] = min(max(value, -REACH), REACH)


@reassociating
def manhattan_closeness(queries: Array, columns: Array, out: Array) -> None:
    """out[i, j] = −‖queries[i] − columns[:, j]‖₁."""
    width, count = columns.shape
    out[:] = 0
    for quad in range(width // 4):
        c0, c1 = columns[4 * quad], columns[4 * quad + 1]
        c2, c3 = columns[4 * quad + 2], columns[4 * quad + 3]
        for i in range(len(queries)):
            q0, q1 = queries[i, 4 * quad], queries[i, 4 * quad + 1]
            q2, q3 = queries[i, 4 * quad + 2], queries[i, 4 * quad + 3]
            for j in range(count):
                out[i, j] -= abs(q0 - c0[j]) + abs(q1 - c1[j]) + abs(q2 - c2[j]) + abs(q3 - c3[j])
    for column in range(width - width % 4, width):
        for i in range(len(queries)):
            for j in range(count):
                out[i, j] -= abs(queries[i, column] - columns[column, j])


@inlined
def _allowance(size: float, width: int, metric: int) -> float:
    """A point's share of the bound: gap ≥ allowance(a) + allowance(b) − factor · closeness.

    The closeness is a·b with a factor of 2, or −‖a − b‖₁ with a factor of 1. With u = 2⁻²⁴,
    summing it in any order errs by at most about width · u · (size(a) + size(b)), and rounding
    the points and the test itself by under 16 u times the same. The slack is twice all that.
    """
    if size > SAFE_SIZE or width > 1 << 22:
        return -np.inf
    slack = (width + 16) * 2.0**-23
    return (-slack if metric == MANHATTAN else 1 - slack) * size - UNDERFLOW


@inlined
def _near_bits(closeness: Array, i: int, handicaps: Array, start: int, bar: float) -> np.uint64:
    """One bit for each of the next `STRIDE` points, set unless it is surely too far."""
    near = np.uint64(0)
    for lane in range(min(STRIDE, len(handicaps) - start)):
        j = np.uint64(start + lane)
        near |= np.uint64(not closeness[i, j] - handicaps[j] < bar) << np.uint64(lane)
    return near


@inlined
def _promising(closeness: Array, i: int, handicaps: Array, k: int, bests: Array) -> np.float32:
    """A threshold that slightly more than k estimates reach, found from 64 group maxima."""
    for lane in range(STRIDE):
        bests[lane] = -np.inf
    for start in range(0, len(handicaps) - STRIDE + 1, STRIDE):
        for lane in range(STRIDE):
            j = np.uint64(start + lane)
            estimate = closeness[i, j] - handicaps[j]
            bests[lane] = estimate if estimate > bests[lane] else bests[lane]
    found = np.float32(-np.inf)
    for lane in range(STRIDE):
        better = np.int32(0)
        for other in range(STRIDE):
            better = np.int32(better + (bests[other] > bests[lane]))
        found = max(found, bests[lane] if better >= k else found)
    return found


@without_refcounts
def sift(
    closeness: Array,
    query_ids: Array,
    query_sizes: Floats,
    first: int,
    point_sizes: Floats,
    handicaps: Array,
    bests: Array,
    metric: int,
    query_arrays: Arrays,
    point_arrays: Arrays,
) -> None:
    """Measure each query exactly against the points of a tile that may be near enough to it.

    A point is skipped only if its float32 estimate proves it too far, so a NaN estimate keeps its
    point. `handicaps` and `bests` are scratch space.
    """
    queries, barred, gaps, rows = query_arrays
    points, starts, members, tags = point_arrays
    width, count, last = points.shape[1], len(point_sizes), gaps.shape[1] - 1
    share = 1.0 if metric == MANHATTAN else 0.5
    for j in range(count):
        handicaps[j] = share * _allowance(point_sizes[j], width, metric)
    for i in range(len(query_ids)):
        query, allowance = query_ids[i], _allowance(query_sizes[i], width, metric)
        bar = np.float32(share * (allowance - gaps[query, last]))
        # Until a query has k neighbours no point can be skipped, so try the likely nearest first.
        floor, ceiling = np.float32(-np.inf), np.float32(np.nan)
        if gaps[query, last] == np.inf and count >= STRIDE and last < STRIDE // 2:
            floor = _promising(closeness, i, handicaps, last + 1, bests)
        while True:
            for start in range(0, count, STRIDE):
                near = _near_bits(closeness, i, handicaps, start, floor if floor > bar else bar)
                while near:
                    j = start + int(np.int64(trailing_zeros(near)))
                    near &= near - np.uint64(1)
                    estimate = closeness[i, j] - handicaps[j]
                    if estimate < bar or not (np.isnan(ceiling) or estimate < ceiling):
                        continue  # a nearer point was since found, or this one was measured already
                    gap = _gap(queries, query, points, first + j, metric)
                    _admit(gaps, rows, barred, query, gap, starts, members, tags, first + j)
                    bar = np.float32(share * (allowance - gaps[query, last]))
            if not floor > bar:
                break
            floor, ceiling = np.float32(-np.inf), floor


@kernel
def group(labels: Array, count: int) -> tuple[Array, Array]:
    """A stable counting sort: the positions in order of label, and where each label starts."""
    starts = np.zeros(count + 1, np.int64)
    for label in labels:
        starts[label + 1] += 1
    starts = np.cumsum(starts)
    free, order = starts[:-1].copy(), np.empty(len(labels), np.int64)
    for position, label in enumerate(labels):
        order[free[label]] = position
        free[label] += 1
    return order, starts


@kernel
def permute(words: Array, order: Array) -> None:
    """words[:] = words[order], in place. `order` is a permutation, and is overwritten."""
    saved = np.empty(words.shape[1], words.dtype)
    for start in range(len(order)):
        row = start
        for column in range(len(saved) if order[start] != start else 0):
            saved[column] = words[start, column]
        while order[row] != row:
            source, order[row] = order[row], row
            moved = saved if source == start else words[source]
            for column in range(len(saved)):
                words[row, column] = moved[column]
            row = source


@kernel
def move_to_means(points: Array, cells: Array, centres: Array) -> None:
    """Put each centre that has points at their mean."""
    sums, counts = np.zeros(centres.shape), np.zeros(len(centres))
    for row, cell in enumerate(cells):
        counts[cell] += 1
        for column in range(points.shape[1]):
            sums[cell, column] += points[row, column]
    for cell in range(len(centres)):
        for column in range(points.shape[1] if counts[cell] else 0):
            centres[cell, column] = sums[cell, column] / counts[cell]


@without_refcounts
def mark_partitions(cells: Array, spans: Array, out: Array) -> None:
    """Set out[p, i] for each partition p in the span of one of query i's cells."""
    for query in range(len(cells)):
        for cell in cells[query]:
            for partition in range(spans[cell, 0], spans[cell, 1] + 1):
                out[partition, query] = True


@kernel
def first_copies(words: Array, multipliers: Array) -> Array:
    """For each row of `words`, the first row that equals it."""
    count, width = words.shape
    bits = int(np.log2(count + 1)) + 2
    table, firsts = np.full(1 << bits, -1, np.int32), np.empty(count, np.int64)
    hashes = np.zeros(count, np.uint64)
    for row in range(count):
        total = np.uint64(0)
        for column in range(width):
            total += words[row, column] * multipliers[column]
        hashes[row] = total
    for row in range(count):
        slot = np.int64(hashes[row] >> np.uint64(64 - bits))
        while table[slot] >= 0:
            other = table[slot]
            if hashes[other] == hashes[row] and np.array_equal(words[other], words[row]):
                break
            slot = (slot + 1) % len(table)
        if table[slot] < 0:
            table[slot] = row
        firsts[row] = table[slot]
    return firsts


@inlined
def _widens_to(value: np.float32, offset: float, gain: float, feature: float) -> bool:
    return (value != NULL) & ((np.float64(value) - offset) * gain == feature)


@kernel(error_model="numpy")
def narrow(x: Floats, offset: Floats, gain: Floats, null: Floats, out: Array) -> bool:
    """Write to `out` float32 values that `widen` turns back into x. False if there are none."""
    for i in range(len(x)):
        missed = False
        for j in range(len(gain)):
            out[i, j] = value = np.float32(x[i, j] / (gain[j] + (gain[j] == 0)) + offset[j])
            missed |= not _widens_to(value, offset[j], gain[j], x[i, j])
        for j in range(len(gain) if missed else 0):
            if _widens_to(out[i, j], offset[j], gain[j], x[i, j]):
                continue
            # The quotient may be a last digit off, which shows in a value far below its offset.
            for side in (-np.inf, np.inf):
                out[i, j] = np.nextafter(x[i, j] / gain[j], side) + offset[j]
                if _widens_to(out[i, j], offset[j], gain[j], x[i, j]):
                    break
            else:
                out[i, j] = NULL
                if x[i, j] != null[j]:
                    return False
    return True


@kernel
def widen(values: Array, offset: Floats, gain: Floats, null: Floats, out: Floats) -> None:
    """Write to `out` the float64 features that stored float32 values stand for."""
    for i in range(len(values)):
        for j in range(len(gain)):
            feature = (np.float64(values[i, j]) - offset[j]) * gain[j]
            out[i, j] = null[j] if values[i, j] == NULL else feature
