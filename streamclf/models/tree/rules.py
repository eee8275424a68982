"""A tree's splits in words, in the columns' own names and units."""

from collections.abc import Iterator

import numpy as np

from streamclf.errors import listing
from streamclf.features.encoder import Encoder
from streamclf.models.tree.nodes import Nodes


def rules(nodes: Nodes, encoder: Encoder) -> Iterator[tuple[int, str]]:
    """Each node, parents first, with the indented condition that leads to it."""
    waiting = [(0, 0, "all rows")]
    while waiting:
        node, depth, condition = waiting.pop()
        yield node, "| " * depth + condition
        if nodes.feature[node] >= 0:
            is_number = nodes.feature[node] < encoder.layout.numbers
            left, right = (_of_number if is_number else _of_category)(nodes, node, encoder)
            child = int(nodes.left_child[node])
            waiting += [(child + 1, depth + 1, right), (child, depth + 1, left)]


def _of_number(nodes: Nodes, node: int, encoder: Encoder) -> tuple[str, str]:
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


def _of_category(nodes: Nodes, node: int, encoder: Encoder) -> tuple[str, str]:
    column = encoder.layout.categorical[nodes.feature[node] - encoder.layout.numbers]
    names, levels = column.level_names, nodes.levels[slice(*nodes.level_starts[node : node + 2])]
    members = listing((names[level] for level in levels), most=len(levels))
    listed, rest = f"{column.name} in ({members})", f"{column.name} not in ({members})"
    return (rest, listed) if nodes.default_left[node] else (listed, rest)
