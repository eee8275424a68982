"""The compiled inner loops of k-NN, for searching a partition and for building one.

A "point" is a vector that equal training rows share. The rows of point p are
members[starts[p]:starts[p + 1]]. A "gap" is a squared euclidean distance or a manhattan distance,
and a point's "size" is its gap from the origin.

`gaps` and `rows` have shape (queries, k), and hold the neighbours found so far, nearest first.
Query q skips row r if tags[r] == barred[q]; cross-validation puts fold numbers in both arrays.

A "tile" is a block of consecutive points. closeness[i, j] is the float32 dot product of query i
and the tile's point j, or minus their manhattan distance. A point's "estimate" is
closeness[i, j] − terms[j], which is higher for nearer points; terms[j] corrects for the point's
size and for rounding (see `_bound_term`). A query's "cutoff" comes from its k-th smallest gap so
far. An estimate below the cutoff proves that the point is too far, so its gap is not computed.
"""

from collections.abc import Iterator

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.native.function import native
from streamclf.native.lanes import (
    LANES,
    absolute,
    lane_sum,
    load,
    spread,
    squared,
    store,
    trailing_zeros,
)

EUCLIDEAN, COSINE, MANHATTAN = range(3)
SAFE_SIZE = 1e36  # float32 estimates cannot overflow if both vectors' sizes are below this
UNDERFLOW = 1e-30  # an upper bound on the error that float32 underflow adds to an estimate
SAFE_COORDINATE = 1e12  # squares of coordinates up to this can be summed in float32
LAST_DIGIT = 1.001 * 2.0**-53  # x + x · LAST_DIGIT is the next float64 from x, away from zero
CHUNK_VALUES = 1 << 16
STRIDE = 64  # how many points have their estimates compared with a cutoff at once
COPIES = -1  # if barred[q] is this, query q skips every row at a distance of 0
NULL = np.finfo(np.float32).min  # stands for a null among stored float32 values


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Slices that split `rows` rows of `width` values into chunks that fit a CPU core's cache."""
    step = max(64, CHUNK_VALUES // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def _term(a: float, b: float, metric: int) -> float:
    difference = a - np.float64(b)
    return abs(difference) if metric == MANHATTAN else difference * difference


def _gap(queries: Floats, query: int, points: Array, point: int, metric: int) -> float:
    """Return a query's gap from a point. A fixed order of sums gives equal points equal gaps."""
    width = points.shape[1]
    if metric == COSINE and (queries[query, width - 1] == 1 or points[point, width - 1] == 1):
        return 2.0
    # The SIMD is explicit, as the compiler might sum float32 and float64 in different orders.
    totals = spread(0.0)
    for column in range(0, width - width % LANES, LANES):
        difference = load(queries, (query, column)) - load(points, (point, column))
        totals += absolute(difference) if metric == MANHATTAN else squared(difference)
    gap = lane_sum(totals)
    for column in range(width - width % LANES, width):
        gap += _term(queries[query, column], points[point, column], metric)
    return gap


def _insert(gaps: Floats, rows: Array, query: int, gap: float, row: int) -> bool:
    """Insert a row into a query's sorted neighbours. Return False if the row is too far."""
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
    """Insert a point's rows among a query's neighbours, except those that `barred` excludes."""
    if gap == 0 and len(barred) > 0 and barred[query] == COPIES:
        return
    for member in range(starts[point], starts[point + 1]):
        row = members[member]
        allowed = len(tags) == 0 or tags[row] != barred[query]
        if allowed and not _insert(gaps, rows, query, gap, row):
            break  # ties go to the lower row number, so the point's later rows would lose too


@native
def offer(
    candidates: Array,
    first: int,
    metric: int,
    queries: Floats,
    barred: Array,
    gaps: Floats,
    rows: Array,
    points: Array,
    starts: Array,
    members: Array,
    tags: Array,
) -> None:
    """Add each query's candidate points to its neighbours, if they are near enough.

    Row i of `candidates` belongs to query `first + i`, and is padded with −1.
    """
    for i in range(len(candidates)):
        for point in candidates[i]:
            if point >= 0:
                gap = _gap(queries, first + i, points, point, metric)
                _admit(gaps, rows, barred, first + i, gap, starts, members, tags, point)


@native
def shift(
    chosen: Array, source: Array, origin: Floats, metric: int, out: Array, sizes: Floats
) -> None:
    """out[i] = source[chosen[i]] − origin, in float32, and sizes[i] = its gap from the origin."""
    width = len(origin)
    for i in range(len(chosen)):
        row, totals = chosen[i], spread(0.0)
        for column in range(0, width - width % LANES, LANES):
            difference = load(source, (row, column)) - load(origin, column)
            store(out, (i, column), difference)
            totals += absolute(difference) if metric == MANHATTAN else squared(difference)
        sizes[i] = lane_sum(totals)
        for column in range(width - width % LANES, width):
            out[i, column] = source[row, column] - origin[column]
            sizes[i] += _term(origin[column], source[row, column], metric)


@native
def reframe(source: Array, chosen: Array, origin: Floats, scale: float, out: Array) -> None:
    """out[i] = (source[chosen[i]] − origin) · scale, with outliers clipped to ±SAFE_COORDINATE."""
    for i in range(len(chosen)):
        row = chosen[i]
        for column in range(len(origin)):
            value = (source[row, column] - origin[column]) * scale
            out[i, column] = min(max(value, -SAFE_COORDINATE), SAFE_COORDINATE)


@native
def manhattan_closeness(queries: Array, columns: Array, out: Array) -> None:
    """Subtract from out[i, j] the manhattan distance of queries[i] from the point columns[:, j]."""
    width, count = columns.shape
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


def _bound_term(size: float, width: int, metric: int) -> float:
    """Return term(a) for a vector a, given its size and its number of coordinates, `width`.

    For any vectors a and b, gap(a, b) ≥ term(a) + term(b) − factor · closeness(a, b), where the
    factor is 2, or 1 for manhattan. The bound holds despite float32 rounding. In units of
    2⁻²⁴ · (size(a) + size(b)), summing the closeness errs by at most about `width`, and rounding
    the points and the comparison adds under 16. The term allows for twice that total.
    """
    if size > SAFE_SIZE or width > 1 << 22:
        return -np.inf
    slack = (width + 16) * 2.0**-23
    return (-slack if metric == MANHATTAN else 1 - slack) * size - UNDERFLOW


def _near_bits(closeness: Array, i: int, terms: Array, start: int, cutoff: np.float32) -> np.uint64:
    """A bit for each of `STRIDE` points from `start`: 0 if its estimate is below `cutoff`."""
    near = np.uint64(0)
    for lane in range(min(STRIDE, closeness.shape[1] - start)):
        j = np.uint64(start + lane)
        near |= np.uint64(not closeness[i, j] - terms[j] < cutoff) << np.uint64(lane)
    return near


def _any_near(closeness: Array, i: int, terms: Array, cutoff: np.float32) -> bool:
    """Whether any estimate for query i reaches `cutoff` or is NaN. Quicker than `_near_bits`."""
    near = np.int32(0)
    for j in range(closeness.shape[1]):
        near = np.int32(near + np.int32(not closeness[i, j] - terms[j] < cutoff))
    return bool(near)


def _top_k_cutoff(closeness: Array, i: int, terms: Array, k: int, maxima: Array) -> np.float32:
    """Return a value that about k of the tile's estimates for query i exceed.

    The points are split into 64 groups, and the value is the (k + 1)-th largest group maximum.
    """
    for lane in range(STRIDE):
        maxima[lane] = -np.inf
    for start in range(0, closeness.shape[1] - STRIDE + 1, STRIDE):
        for lane in range(STRIDE):
            j = np.uint64(start + lane)
            estimate = closeness[i, j] - terms[j]
            maxima[lane] = estimate if estimate > maxima[lane] else maxima[lane]
    found = np.float32(-np.inf)
    for lane in range(STRIDE):
        better = np.int32(0)
        for other in range(STRIDE):
            better = np.int32(better + (maxima[other] > maxima[lane]))
        found = max(found, maxima[lane] if better >= k else found)
    return found


@native
def sift(
    closeness: Array,
    query_ids: Array,
    first: int,
    query_sizes: Floats,
    point_sizes: Floats,
    terms: Array,
    maxima: Array,
    metric: int,
    queries: Floats,
    barred: Array,
    gaps: Floats,
    rows: Array,
    points: Array,
    starts: Array,
    members: Array,
    tags: Array,
) -> int:
    """Update each query's neighbours with the tile of points that starts at point `first`.

    An exact gap is computed for each point whose estimate reaches the cutoff or is NaN. Return the
    number of gaps computed. `terms` and `maxima` are scratch space.
    """
    width, count, last = points.shape[1], closeness.shape[1], gaps.shape[1] - 1
    share, measured = 1.0 if metric == MANHATTAN else 0.5, 0
    for j in range(count):
        terms[j] = share * _bound_term(point_sizes[j], width, metric)
    for i in range(len(query_ids)):
        query, query_term = query_ids[i], _bound_term(query_sizes[i], width, metric)
        cutoff = np.float32(share * (query_term - gaps[query, last]))
        if not _any_near(closeness, i, terms, cutoff):
            continue
        # Until a query has k neighbours no point can be skipped, so try the likely nearest first.
        floor, ceiling = np.float32(-np.inf), np.float32(np.nan)
        if gaps[query, last] == np.inf and count >= STRIDE and last < STRIDE // 2:
            floor = _top_k_cutoff(closeness, i, terms, last + 1, maxima)
        while True:
            for start in range(0, count, STRIDE):
                near = _near_bits(closeness, i, terms, start, floor if floor > cutoff else cutoff)
                while near:
                    j = start + trailing_zeros(near)
                    near &= near - np.uint64(1)
                    estimate = closeness[i, j] - terms[j]
                    if estimate < cutoff or not (np.isnan(ceiling) or estimate < ceiling):
                        continue  # the point is now too far, or its gap was already computed
                    gap, measured = _gap(queries, query, points, first + j, metric), measured + 1
                    if gap <= gaps[query, last]:
                        _admit(gaps, rows, barred, query, gap, starts, members, tags, first + j)
                        cutoff = np.float32(share * (query_term - gaps[query, last]))
            if not floor > cutoff:
                break
            floor, ceiling = np.float32(-np.inf), floor
    return measured


def group(labels: Array, count: int) -> tuple[Array, Array]:
    """Return a stable argsort of `labels`, and the offset at which each label starts in it."""
    starts = np.append(0, np.bincount(labels, minlength=count).cumsum())
    _place(labels, starts.copy(), order := np.empty(len(labels), np.int64))
    return order, starts


@native
def _place(labels: Array, free: Array, order: Array) -> None:
    for position in range(len(labels)):
        order[free[labels[position]]] = position
        free[labels[position]] += 1


@native
def permute(words: Array, order: Array, saved: Array) -> None:
    """Reorder the rows of `words`, a matrix viewed as uint32, in place to words[order].

    `order` is overwritten. `saved` is scratch space for one row.
    """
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


@native
def add_to_cells(points: Array, cells: Array, sums: Floats) -> None:
    """Add point i to sums[cells[i]], its k-means cell's total. The last column counts points."""
    for row in range(len(cells)):
        cell = cells[row]
        sums[cell, points.shape[1]] += 1
        for column in range(points.shape[1]):
            sums[cell, column] += points[row, column]


@native
def mark_partitions(cells: Array, spans: Array, out: Array) -> None:
    """Set out[p, i] if partition p holds any of the k-means cells in cells[i].

    spans[c] is the first and the last partition that holds cell c.
    """
    for query in range(len(cells)):
        for cell in cells[query]:
            for partition in range(spans[cell, 0], spans[cell, 1] + 1):
                out[partition, query] = True


@native
def first_copies(
    words: Array, multipliers: Array, hashes: Array, table: Array, firsts: Array
) -> None:
    """Set firsts[i] to the number of the first row of `words` that equals row i.

    `words` is the points viewed as uint32, so rows are compared bit for bit. A row's hash is its
    dot product with `multipliers`. `hashes` and `table` are scratch; `table` must start as all −1.
    """
    count, width = words.shape
    for row in range(count):
        total = np.uint64(0)
        for column in range(width):
            total += words[row, column] * multipliers[column]
        hashes[row] = total
    for row in range(count):
        slot = np.int64((hashes[row] >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32))
        while table[slot] >= 0:
            other = table[slot]
            if hashes[other] == hashes[row] and _are_equal(words, other, row):
                break
            slot = (slot + 1) % len(table)
        if table[slot] < 0:
            table[slot] = row
        firsts[row] = table[slot]


def _are_equal(words: Array, a: int, b: int) -> bool:
    differences = 0
    for column in range(words.shape[1]):
        differences += words[a, column] != words[b, column]
    return differences == 0


def _widens_to(value: np.float32, offset: float, gain: float, feature: float) -> bool:
    return (value != NULL) & ((np.float64(value) - offset) * gain == feature)


@native
def narrow(x: Floats, offset: Floats, gain: Floats, null: Floats, out: Array) -> bool:
    """Write to `out` float32 values that `widen` turns back into x. Return False on failure."""
    for i in range(len(x)):
        missed = False
        for j in range(len(gain)):
            out[i, j] = value = np.float32(x[i, j] / (gain[j] + (gain[j] == 0)) + offset[j])
            missed |= not _widens_to(value, offset[j], gain[j], x[i, j])
        for j in range(len(gain) if missed else 0):
            if _widens_to(out[i, j], offset[j], gain[j], x[i, j]):
                continue
            # Rounding in x / gain may have given the wrong value, so try the floats next to it.
            for step in (-LAST_DIGIT, LAST_DIGIT):
                quotient = x[i, j] / gain[j]
                out[i, j] = quotient + step * abs(quotient) + offset[j]
                if _widens_to(out[i, j], offset[j], gain[j], x[i, j]):
                    break
            else:
                out[i, j] = NULL
                if x[i, j] != null[j]:
                    return False
    return True


@native
def widen(values: Array, offset: Floats, gain: Floats, null: Floats, out: Floats) -> None:
    """Set out = (values − offset) · gain in float64, or null[j] where column j holds `NULL`."""
    for i in range(len(values)):
        for j in range(len(gain)):
            feature = (np.float64(values[i, j]) - offset[j]) * gain[j]
            out[i, j] = null[j] if values[i, j] == NULL else feature
