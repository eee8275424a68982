"""A tree as arrays, and the way of a row through it."""

from typing import NamedTuple

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.compiling import kernel


class Nodes(NamedTuple):
    """Numbered level by level from the root. A right child follows its left sibling."""

    feature: Array  # -1 for a leaf
    left_child: Array
    threshold: Floats  # a number up to this goes left
    default_left: Array  # where nulls go, and the levels that are not listed
    level_starts: Array  # node i lists `levels[level_starts[i] : level_starts[i + 1]]`
    levels: Array


@kernel
def descend(nodes: Nodes, numbers: Array, levels: Array, null_values: Floats) -> Array:
    """The leaf of each row, given its (numbers, n) values and its (categories, n) levels."""
    leaves = np.empty(numbers.shape[1], np.int64)
    for row in range(len(leaves)):
        node = 0
        while nodes.feature[node] >= 0:
            feature, left = nodes.feature[node], nodes.default_left[node]
            if feature >= len(numbers):
                level = levels[feature - len(numbers), row]
                low, high = nodes.level_starts[node], nodes.level_starts[node + 1]
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (low, middle) if level < nodes.levels[middle] else (middle, high)
                left ^= nodes.levels[low] == level
            else:
                value = numbers[feature, row]
                if not (np.isnan(value) or value == null_values[feature]):
                    left = value <= nodes.threshold[node]
            node = nodes.left_child[node] + (not left)
        leaves[row] = node
    return leaves
