"""A fitted tree as arrays: finding a row's leaf, shrinking probabilities and wording the rules."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.compiling import kernel
from streamclf.errors import listing
from streamclf.features.encoder import Encoder

_LEAD = 1 + 1e-9  # the factor by which shrinking keeps a node's largest class ahead


class Nodes(NamedTuple):
    """A tree's nodes, numbered level by level. A right child follows its left sibling."""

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


def prior_rows_for(rows: float) -> float:
    """How much to shrink. It grows with the rows, as more splits give purer leaves by chance."""
    return float(np.clip(rows**0.5 / 5, 1, 100))


def shrunk(shares: Floats, rows: Array, left_child: Array, prior_rows: float) -> Floats:
    """Each node's shares, as if it also held `prior_rows` rows with its parent's probabilities.

    A row of weight 3 counts as three. The class with the largest share stays just ahead, so
    shrinking changes no prediction.
    """
    if not prior_rows:
        return shares
    result, parents = shares.copy(), np.zeros(1, np.int64)
    while len(parents := parents[left_child[parents] >= 0]):
        children, above = np.append(left_child[parents], left_child[parents] + 1), result[parents]
        pull = (prior_rows / (rows[children] + prior_rows))[:, None]
        result[children] += pull * (np.vstack([above, above]) - shares[children])
        parents = children
    winners = np.arange(len(shares)), shares.argmax(axis=1)
    overtaken = result.argmax(axis=1) != winners[1]
    result[winners] = np.where(overtaken, _LEAD * result.max(axis=1), result[winners])
    return result / result.sum(axis=1, keepdims=True)


def rules(nodes: Nodes, encoder: Encoder) -> Iterator[tuple[int, str]]:
    """Each node, parents first, with the indented condition that leads to it."""
    waiting = [(0, 0, "all rows")]
    while waiting:
        node, depth, condition = waiting.pop()
        yield node, "| " * depth + condition
        if nodes.feature[node] >= 0:
            is_number = nodes.feature[node] < encoder.layout.numbers
            left, right = (_number_conditions if is_number else _category_conditions)(
                nodes, node, encoder
            )
            child = int(nodes.left_child[node])
            waiting += [(child + 1, depth + 1, right), (child, depth + 1, left)]


def _number_conditions(nodes: Nodes, node: int, encoder: Encoder) -> tuple[str, str]:
    number, threshold = int(nodes.feature[node]), float(nodes.threshold[node])
    name = encoder.layout.number_names[number]
    if np.isinf(threshold):
        return f"{name} is not null", f"{name} is null"
    # A tree's numbers are unscaled. Every digit counts: a threshold may be one of the values.
    value = repr(threshold).removesuffix(".0")
    left, right = f"{name} <= {value}", f"{name} > {value}"
    # With no null in training there is no indicator, and a null takes the mean.
    nullable = number in encoder.scaling.nullable
    nulls_left = nodes.default_left[node] if nullable else encoder.scaling.rest[number] <= threshold
    return (f"{left} or null", right) if nulls_left else (left, f"{right} or null")


def _category_conditions(nodes: Nodes, node: int, encoder: Encoder) -> tuple[str, str]:
    column = encoder.layout.categorical[nodes.feature[node] - encoder.layout.numbers]
    names, levels = column.level_names, nodes.levels[slice(*nodes.level_starts[node : node + 2])]
    members = listing((names[level] for level in levels), most=len(levels))
    listed, rest = f"{column.name} in ({members})", f"{column.name} not in ({members})"
    return (rest, listed) if nodes.default_left[node] else (listed, rest)
