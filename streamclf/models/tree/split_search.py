"""The search for a node's best split.

A histogram has a row for each bin: the weight of each class, and last the number of rows. The same
search serves a merged histogram and rows at hand, so the tree does not depend on which it was.
"""

from typing import NamedTuple

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.compiling import kernel

ABSENT, LEFT, RIGHT = range(3)
EVERY_SET_LEVELS = 10  # up to here, every way to part a category's levels is tried
ORDERINGS = 8  # with more levels, they are sorted in at most this many ways
# A later split must win by this share of the node's weight, so that rounding breaks no tie.
TIE = 1e-11

unchecked_division = kernel(error_model="numpy")
# A kernel that allocates nothing can skip reference counting, which would cost more than its work.
without_refcounts = kernel(error_model="numpy", _nrt=False)

_WHOLE = np.arange(1 << 16, dtype=np.float64)
ENTROPIES = _WHOLE * np.log(np.maximum(_WHOLE, 1))  # v log v


class SplitSearch(NamedTuple):
    """The inputs and working state of one node's search, over the classes that it holds."""

    kappa: Floats  # (K,)
    total: Floats  # (K + 1,) as a row of a histogram
    psi: Floats  # (K, m), or (K, 0) for one-hot and for logistic loss
    logistic: bool
    min_leaf: int
    # Moving the weight Δ from right to left raises the merit by at most slope·Δ + slack.
    slope: float
    slack: float
    entropies: Floats
    left: Floats  # (K + 1,) the side under trial
    merit: Floats  # (2,) the best `_merit` so far, and the margin by which it must be beaten
    sides: Array  # (most bins,) ABSENT, LEFT or RIGHT for each bin, in the best split so far


@without_refcounts
def _entropy(weight: float, table: Floats) -> float:
    if weight <= 0:
        return 0.0
    if weight < len(table) and weight == int(weight):
        return table[np.uint64(weight)]
    return weight * np.log(weight)


@without_refcounts
def _merit(search: SplitSearch) -> float:
    """The merit of the split under trial: minus its loss, up to a constant of the node."""
    kappa, left, total, psi = search.kappa, search.left, search.total, search.psi
    rows = left[len(kappa)]
    if rows < search.min_leaf or total[len(kappa)] - rows < search.min_leaf:
        return -np.inf
    left_weight = right_weight = left_sum = right_sum = 0.0
    for k in range(len(kappa)):
        mine, theirs = kappa[k] * left[k], kappa[k] * (total[k] - left[k])
        left_weight += mine
        right_weight += theirs
        if search.logistic:
            left_sum += _entropy(mine, search.entropies)
            right_sum += _entropy(theirs, search.entropies)
        elif not psi.shape[1]:
            left_sum += mine * mine
            right_sum += theirs * theirs
    if left_weight <= 0 or right_weight <= search.merit[1]:
        return -np.inf
    if search.logistic:
        left_sum -= _entropy(left_weight, search.entropies)
        return left_sum + right_sum - _entropy(right_weight, search.entropies)
    for j in range(psi.shape[1]):
        mine = theirs = 0.0
        for k in range(len(kappa)):
            mine += kappa[k] * left[k] * psi[k, j]
            theirs += kappa[k] * (total[k] - left[k]) * psi[k, j]
        left_sum += mine * mine
        right_sum += theirs * theirs
    return left_sum / left_weight + right_sum / right_weight


@without_refcounts
def _try_cuts(search: SplitSearch, cells: Floats, order: Array, first: int, last: int) -> bool:
    """Try sending the first n ordered bins left, for n in first..last. True if one is best yet."""
    left, merit, best = search.left, search.merit, 0
    for k in range(len(left)):
        left[k] = 0
    ceiling, classes = np.inf, len(search.kappa)
    for place in range(last):
        cell, moved = np.uint64(order[place]), 0.0
        for k in range(classes):
            left[k] += cells[cell, k]
            moved += search.kappa[k] * cells[cell, k]
        left[classes] += cells[cell, classes]
        ceiling += search.slope * moved
        if place + 1 >= first and ceiling > merit[0]:
            found = _merit(search)
            ceiling = found + search.slack if found > -np.inf else np.inf
            if found > merit[0] + merit[1]:
                merit[0], best = found, place + 1
    if best:
        for place in range(len(cells)):
            search.sides[place] = ABSENT
        for place in range(len(order)):
            search.sides[order[place]] = LEFT if place < best else RIGHT
    return best > 0


@without_refcounts
def _try_number(search: SplitSearch, cells: Floats, order: Array, null_bin: int) -> bool:
    """Try every cut of a number, with its nulls on the right and then on the left."""
    count = len(order)
    won = _try_cuts(search, cells, order, 1, count - 1)
    if order[count - 1] == null_bin:
        for place in range(count - 1, 0, -1):
            order[place] = order[place - 1]
        order[0] = null_bin
        won |= _try_cuts(search, cells, order, 2, count - 1)
    return won


@unchecked_division
def _try_every_set(search: SplitSearch, cells: Floats, levels: Array) -> bool:
    won, order = False, levels.copy()
    for members in range(1, 1 << (len(levels) - 1)):
        size, end = 0, len(levels)
        for place in range(len(levels)):
            if members >> place & 1:
                order[size] = levels[place]
                size += 1
            else:
                end -= 1
                order[end] = levels[place]
        won |= _try_cuts(search, cells, order, size, size)
    return won


@unchecked_division
def _try_ordered_sets(
    search: SplitSearch, cells: Floats, levels: Array, directions: Floats
) -> bool:
    """Try the cuts of the levels sorted along each direction, and each level against the rest."""
    won, order, keys = False, levels.copy(), np.empty(len(levels))
    for direction in directions:
        for place, level in enumerate(levels):
            projected = weight = 0.0
            for k in range(len(direction)):
                projected += search.kappa[k] * cells[level, k] * direction[k]
                weight += search.kappa[k] * cells[level, k]
            keys[place] = np.rint(1e9 * projected / weight) if weight else 0.0
        for place, rank in enumerate(np.argsort(keys, kind="mergesort")):
            order[place] = levels[rank]
        won |= _try_cuts(search, cells, order, 1, len(levels) - 1)
    for place in range(len(levels)):
        order[0], order[place] = order[place], order[0]
        won |= _try_cuts(search, cells, order, 1, 1)
    return won


@unchecked_division
def best_feature(
    search: SplitSearch,
    starts: Array,
    null_bins: Array,
    numbers: int,
    directions: Floats,
    histogram: Floats,
    bins: Array,
    rows: Array,
    y: Array,
    w: Floats,
) -> int:
    """The feature of the best split, or -1, given either a histogram or some of the rows."""
    best, last = -1, len(search.kappa)
    scratch = np.zeros((len(search.sides), last + 1))
    present = np.empty(len(search.sides), np.int64)
    for feature in range(len(null_bins)):
        start, stop = starts[feature], starts[feature + 1]
        cells = histogram[start:stop] if len(histogram) else scratch[: stop - start]
        for index in range(len(rows)):
            cell = bins[feature, np.uint64(rows[index])]
            cells[cell, np.uint64(y[index])] += w[index]
            cells[cell, last] += 1
        count = 0
        for place in range(len(cells)):
            present[count] = place
            count += cells[place, last] > 0
        if count < 2:
            won = False
        elif feature < numbers:
            won = _try_number(search, cells, present[:count], null_bins[feature])
        elif count <= EVERY_SET_LEVELS:
            won = _try_every_set(search, cells, present[:count])
        else:
            won = _try_ordered_sets(search, cells, present[:count], directions)
        best = feature if won else best
        for place in range(count if len(rows) else 0):
            for k in range(last + 1):
                cells[present[place], k] = 0
    return best
