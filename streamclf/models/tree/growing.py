"""Growing a tree a level at a time.

A pass sums a histogram for each large open node. A node whose binned rows take less room than its
histogram is summarised by those rows instead, and one task grows all that is below it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.models.examples import Examples
from streamclf.models.training import Training
from streamclf.models.tree.bins import Bins, add_histograms
from streamclf.models.tree.nodes import Nodes, descend
from streamclf.models.tree.splitter import BinnedRows, Node, Split, Splitter

_SUMMARY_COPIES = 3  # a merge holds two summaries and their sum
_PASS_BYTES = 1 << 30  # of one summary, however much memory there is
_SMALL_BRANCH_BYTES = 1 << 20  # rows that are quicker to gather than to pass over again
_NODE_BYTES = 600  # as Python objects and then as arrays, beside its class weights
_LEAF = Split(-1, False)


@dataclass(frozen=True)
class NodeSummaries:
    """For each node of a pass, its histogram or its rows; nothing if no row has reached it."""

    found: dict[int, Floats | list[BinnedRows]]

    def merge(self, other: NodeSummaries) -> NodeSummaries:
        both = self.found.keys() & other.found.keys()
        # Histograms add, and lists join.
        summed = {node: self.found[node] + other.found[node] for node in both}  # type: ignore[operator]
        return NodeSummaries(self.found | other.found | summed)


@dataclass(frozen=True)
class LevelPass:
    """One pass, which routes rows down the tree so far and summarises the nodes they reach."""

    bins: Bins
    classes: int
    top: Nodes  # the tree so far, with thresholds in bins
    gathers: dict[int, bool]  # for each node to summarise, True to keep its rows, not a histogram

    def summarise(self, batches: Iterator[Examples]) -> NodeSummaries:
        histograms: dict[int, Floats] = {}
        runs: dict[int, list[BinnedRows]] = {}
        for batch in batches:
            rows = BinnedRows(batch.x.codes, batch.y, batch.weights())
            for node, own in self._by_node(rows.bins):
                if self.gathers[node]:
                    _append_rows(runs.setdefault(node, []), rows.take(own))
                    continue
                if node not in histograms:
                    histograms[node] = np.zeros((self.bins.starts[-1], self.classes + 1))
                y, w = rows.y[own], rows.w[own]
                add_histograms(rows.bins, self.bins.starts, own, y, w, histograms[node])
        return NodeSummaries({**histograms, **runs})

    def _by_node(self, bins: Array) -> Iterator[tuple[int, Array]]:
        numbers, nulls = self.bins.columns.numbers, self.bins.null_bins.astype(np.float64)
        reached = descend(self.top, bins[:numbers], bins[numbers:], nulls)
        order = np.argsort(reached.astype(np.min_scalar_type(reached.max())), kind="stable")
        counts = np.bincount(reached)
        ends = np.cumsum(counts)
        for node in np.flatnonzero(counts).tolist():
            if node in self.gathers:
                yield node, order[ends[node] - counts[node] : ends[node]]


def _append_rows(runs: list[BinnedRows], run: BinnedRows) -> None:
    """Append rows, joining small runs, whose arrays would cost more memory than their data."""
    if runs and runs[-1].bins.nbytes < 8192:
        run = BinnedRows.join([runs.pop(), run])
    runs.append(run)


def _solve(splitter: Splitter, item: tuple[int, NodeSummaries]) -> Node:
    depth, (found,) = item[0], item[1].found.values()
    if isinstance(found, list):
        return splitter.grow(depth, BinnedRows.join(found))
    return splitter.split(depth, found)


def tree_bytes(training: Training, max_depth: int, min_leaf: int) -> int:
    """The bytes of the largest tree that these rows could give, as charged to one task."""
    leaves = min(2**max_depth, max(training.facts.rows // min_leaf, 1))
    sharers = 1 if training.job.distributed else training.job.concurrency
    return 2 * leaves * (_NODE_BYTES + 32 * len(training.facts.classes)) // sharers


def grow(training: Training, splitter: Splitter) -> Node:
    """Grow the whole tree, and return its root."""
    bins, classes = splitter.bins, len(training.facts.classes)
    root = Node(0, np.append(training.facts.class_totals, training.facts.rows))
    histogram_bytes = 8 * int(bins.starts[-1]) * (classes + 1)
    least = _SUMMARY_COPIES * min(histogram_bytes, root.rows * (bins.row_bytes + 12))
    model_bytes = tree_bytes(training, splitter.max_depth, splitter.min_leaf)
    training.job.require_memory(
        least + model_bytes,
        f"A histogram of {bins.starts[-1]:,} bins and {classes:,} classes",
        training.passes.how_to_shrink,
    )
    spare = model_bytes + max(least, training.job.task_memory // 3)
    with training.passes.packed(bins.pack, bins.row_bytes, spare):
        room = min((training.job.task_memory - model_bytes) // _SUMMARY_COPIES, _PASS_BYTES)
        _Grower(training, splitter, root, histogram_bytes, room).run()
    return root


class _Grower:
    """Runs passes until no node is open, which means waiting to be split."""

    def __init__(
        self, training: Training, splitter: Splitter, root: Node, histogram_bytes: int, room: int
    ) -> None:
        self._training, self._splitter, self._root = training, splitter, root
        self._histogram_bytes, self._room = histogram_bytes, room
        self._open = [root] if splitter.may_split(root) else []
        # Branches join the tree only at the end, so that a pass does not route rows down them.
        self._branches: list[tuple[Node, Node]] = []

    def run(self) -> None:
        while self._open:
            self._pass(self._next_nodes())
        for node, branch in self._branches:
            node.split, node.children = branch.split, branch.children

    def _row_bytes(self, node: Node) -> int:
        return node.rows * (self._splitter.bins.row_bytes + 12)

    def _gathers(self, node: Node) -> bool:
        return self._row_bytes(node) <= max(self._histogram_bytes, _SMALL_BRANCH_BYTES)

    def _bytes(self, node: Node) -> int:
        return self._row_bytes(node) if self._gathers(node) else self._histogram_bytes

    def _next_nodes(self) -> list[Node]:
        """As many open nodes as one summary has room for, and at least one."""
        count = max(1, int((np.cumsum([self._bytes(n) for n in self._open]) <= self._room).sum()))
        chosen, self._open = self._open[:count], self._open[count:]
        return chosen

    def _pass(self, nodes: list[Node]) -> None:
        training, splitter, order = self._training, self._splitter, by_level(self._root)
        numbers = {id(node): number for number, node in enumerate(order)}
        gathers = {numbers[id(node)]: self._gathers(node) for node in nodes}
        top = flatten(order, in_bins=True)
        work = LevelPass(splitter.bins, len(training.facts.classes), top, gathers)
        level, size = nodes[0].depth + 1, sum(map(self._bytes, nodes))
        found = training.passes.reduce(work.summarise, f"Reading level {level}", size).found
        items = [(order[number].depth, NodeSummaries({0: found[number]})) for number in gathers]
        solved = training.job.map(partial(_solve, splitter), items, f"Splitting level {level}")
        for node, grown in zip(nodes, solved, strict=True):
            if self._gathers(node):
                self._branches.append((node, grown))
            else:
                node.split, node.children = grown.split, grown.children
                self._open += filter(splitter.may_split, node.children)


def by_level(root: Node) -> list[Node]:
    order = [root]
    for node in order:
        order += node.children
    return order


def flatten(order: list[Node], in_bins: bool = False) -> Nodes:
    """The arrays of nodes that are in level order. With `in_bins`, thresholds are bin numbers."""
    splits = [node.split or _LEAF for node in order]
    feature = np.array([split.feature for split in splits], np.int64)
    return Nodes(
        feature=feature,
        left_child=np.where(feature >= 0, 2 * np.cumsum(feature >= 0) - 1, -1),
        threshold=np.array([s.last_left_bin if in_bins else s.threshold for s in splits], float),
        default_left=np.array([split.default_left for split in splits], bool),
        level_starts=np.cumsum([0] + [len(split.levels) for split in splits]),
        levels=np.concatenate([split.levels for split in splits]),
    )
