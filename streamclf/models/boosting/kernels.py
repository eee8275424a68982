"""Rows go through a tree a tile at a time, and split by split.

That tests every split for every row, but with no branch and in vector registers, which is several
times as fast as following each row down its own path.
"""

from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.native.function import native

TILE = 256


@native
def bin_in_place(table: Array, tops: Floats, has_nulls: Array) -> None:
    """Give each number of the (n, features) table its bin. An unforeseen null is binned as 0."""
    for start in range(0, len(table), TILE):
        for number in range(len(tops)):
            top, column = tops[number], table[start : start + TILE, number]
            for row in range(len(column)):
                is_null = np.isnan(column[row])
                value, found = 0.0 if is_null else column[row], np.uint64(0)
                for power in range(7, -1, -1):
                    step = 1 << power
                    found += np.uint64(step) * np.uint64(top[found + np.uint64(step - 1)] < value)
                column[row] = np.nan if is_null and has_nulls[number] else np.float64(found)


def _fill_tile(features: Floats, start: int, tile: Floats) -> None:
    for feature in range(len(features)):
        values, into = features[feature, start : start + TILE], tile[feature]
        for row in range(len(values)):
            into[row] = values[row]


def _find_leaves(tile: Floats, rows: int, splits: Any, tree: int, leaves: Array) -> None:
    starts, word_starts, features, parents, thresholds, nulls_move, words = splits
    for row in range(rows):
        leaves[row] = 0
    for split in range(starts[tree], starts[tree + 1]):
        feature, parent, child = features[split], parents[split], split - starts[tree] + 1
        first, count = word_starts[split], word_starts[split + 1] - word_starts[split]
        if count == 0:
            threshold, null_moves = thresholds[split], nulls_move[split]
            for row in range(rows):
                value = tile[feature, row]
                moves = (value > threshold) | (null_moves & (value != value))
                leaves[row] += (child - parent) * (moves & (leaves[row] == parent))
        elif count == 1:
            word = words[first]
            for row in range(rows):
                bit = np.uint64(np.int32(tile[feature, row]) + 1)
                moves = (bit > np.uint64(63)) | ((word >> (bit & np.uint64(63))) & 1 == 0)
                leaves[row] += (child - parent) * (moves & (leaves[row] == parent))
        else:
            own, end = words[first : first + count], np.uint64(64 * count)
            for row in range(rows):
                bit = np.uint64(np.int32(tile[feature, row]) + 1)
                bit = bit if bit < end else np.uint64(0)
                moves = (own[bit >> np.uint64(6)] >> (bit & np.uint64(63))) & 1 == 0
                leaves[row] += (child - parent) * (moves & (leaves[row] == parent))


@native
def add_trees(
    features: Floats,
    values: Floats,
    first: int,
    scores: Floats,
    tile: Floats,
    leaves: Array,
    *splits: Array,
) -> None:
    """Add the trees from `first` on to the (outputs, n) scores. `tile` and `leaves` are scratch."""
    starts = splits[0]
    for start in range(0, features.shape[1], TILE):
        _fill_tile(features, start, tile)
        for tree in range(first, len(starts) - 1):
            into = scores[tree % len(scores), start : start + TILE]
            _find_leaves(tile, len(into), splits, tree, leaves)
            own = values[starts[tree] + tree :]
            for row in range(len(into)):
                into[row] += own[np.uint64(leaves[row])]


@native
def add_paths(
    features: Floats,
    values: Floats,
    rows: Array,
    columns: Array,
    signs: Floats,
    parts: Floats,
    places: Array,
    sums: Floats,
    tile: Floats,
    leaves: Array,
    *splits: Array,
) -> None:
    """Each split on a row's path gives its feature's column the change in the tree's mean value.

    The trees count by the (outputs, n) `signs`, and the last row of `parts` gets their roots.
    `places` and `sums` are scratch, with two rows of twice the most leaves in a tree.
    """
    starts, split_features, parents = splits[0], splits[2], splits[3]
    # Split i leads to the nodes 2i + 1 and 2i + 2, and node 0 is the root.
    above, node_of, means, totals = places[0], places[1], sums[0], sums[1]
    for start in range(0, features.shape[1], TILE):
        _fill_tile(features, start, tile)
        for tree in range(len(starts) - 1):
            first, count = starts[tree], starts[tree + 1] - starts[tree]
            node_of[0] = 0
            for i in range(count):
                above[i] = node_of[parents[first + i]]
                node_of[parents[first + i]], node_of[i + 1] = 2 * i + 1, 2 * i + 2
            for leaf in range(count + 1):
                means[node_of[leaf]] = values[first + tree + leaf]
                totals[node_of[leaf]] = max(rows[first + tree + leaf], 1)
            for i in range(count - 1, -1, -1):
                left, right = 2 * i + 1, 2 * i + 2
                totals[above[i]] = totals[left] + totals[right]
                share = totals[right] / totals[above[i]]
                means[above[i]] = means[left] + share * (means[right] - means[left])
            own = signs[tree % len(signs), start : start + TILE]
            _find_leaves(tile, len(own), splits, tree, leaves)
            for row in range(len(own)):
                node = node_of[leaves[row]] if own[row] else 0
                while node:
                    i = (node - 1) // 2
                    change = own[row] * (means[node] - means[above[i]])
                    parts[columns[split_features[first + i]], start + row] += change
                    node = above[i]
                parts[-1, start + row] += own[row] * means[0]
