"""The classification tree."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json, is_identity
from streamclf.blocks.block import FeatureBlock
from streamclf.decisions.nearest import nearness
from streamclf.features.encoder import Encoder, FeatureColumns
from streamclf.features.labels.classes import Classes
from streamclf.models.additive import Explainer
from streamclf.models.contract import Predictor, ReportTable
from streamclf.models.options import TreeOptions
from streamclf.models.parts import MemoryPart, Part
from streamclf.models.training import Training
from streamclf.models.tree.bins import Bins
from streamclf.models.tree.columns import COLUMN_KEYS, TreeFeatures
from streamclf.models.tree.growing import by_level, flatten, grow, tree_bytes
from streamclf.models.tree.nodes import Nodes, descend, prior_rows_for, rules, shrunk
from streamclf.models.tree.splitter import Splitter
from streamclf.stored_keys import StoredKeys

_NODE_KEYS = StoredKeys("feature left_child threshold default_left level_starts levels")
_RULES_TITLE = "Rules, with the class of the largest score (decide may pick another)"
_UNSEEN_NOTE = ". A category's unseen values follow its (other) level, or else 'not in'"


@dataclass(frozen=True)
class Tree(Predictor):
    """Each split is the one that most lowers Σ wκ ℓ, given the best constant on each side.

    That is `DecisionTreeClassifier` with `criterion="log_loss"` for logistic loss, and
    `DecisionTreeRegressor` on ψ for square loss, which under one-hot is `criterion="gini"`.
    """

    columns: TreeFeatures
    nodes: Nodes
    shares: Floats  # (nodes, K) of the weight wκ
    rows: Array  # (nodes,)
    weights: Floats  # (nodes,) Σ w, or the rows where that is less
    depth: int
    psi: Floats | None  # None for logistic loss
    prior_rows: float  # how far probabilities are shrunk

    scale_free = True

    @classmethod
    def plan(cls, training: Training, options: TreeOptions) -> None:
        if options.is_square:
            training.plan_constellation(options.embedding)
        training.job.require_memory(
            tree_bytes(training, options.max_depth, options.min_leaf),
            f"A tree of depth {options.max_depth} on {training.facts.rows:,} rows and "
            f"{len(training.facts.classes):,} classes",
            "Lower --max-depth, or raise --min-leaf.",
        )

    @classmethod
    def fit(cls, training: Training, options: TreeOptions) -> Tree:
        psi = training.constellation(options.embedding) if options.is_square else None
        bins = Bins.choose(training, TreeFeatures.of(training.passes.encoder()))
        kappa, embedding = training.facts.kappa, None if psi is None or is_identity(psi) else psi
        splitter = Splitter(
            bins, kappa, embedding, psi is None, options.max_depth, options.min_leaf
        )
        order = by_level(grow(training, splitter))
        if len(order) == 1:
            training.job.warn(
                "No split was possible, so the tree gives every row the same class. Lower "
                "--min-leaf, or use features that vary."
            )
        totals = np.array([node.total for node in order])
        by_class, rows = totals[:, :-1] * kappa, totals[:, -1].astype(np.int64)
        shares = by_class / by_class.sum(axis=1, keepdims=True)
        weights = np.maximum(totals[:, :-1].sum(axis=1), rows)
        depth, prior_rows = order[-1].depth, prior_rows_for(weights[0])
        return cls(bins.columns, flatten(order), shares, rows, weights, depth, psi, prior_rows)

    def leaves(self, x: FeatureBlock) -> Array:
        numbers, levels = self.columns.numbers_of(x), self.columns.levels_of(x)
        return descend(self.nodes, numbers, levels, np.full(len(numbers), np.nan))

    def score(self, x: FeatureBlock) -> Floats:
        return self.node_scores[self.leaves(x)]

    @cached_property
    def node_scores(self) -> Floats:
        if self.psi is None:
            return shrunk(self.shares, self.weights, self.nodes.left_child, self.prior_rows)
        return nearness(self.shares @ self.psi, self.psi)

    @property
    def has_probabilities(self) -> bool:
        return self.psi is None

    def probabilities(self, scores: Floats) -> Floats:
        """The scores unchanged. They are not logarithms, since a stored tree's shares may be 0."""
        return scores

    @property
    def constellation(self) -> Floats | None:
        return self.psi

    def embed(self, x: FeatureBlock) -> Floats:
        return super().embed(x) if self.psi is None else self.shares[self.leaves(x)] @ self.psi

    def explainer(self, columns: FeatureColumns) -> Explainer:
        of_features = np.append(columns.of_dense[: self.columns.numbers], columns.of_categories)
        return partial(self._explain, of_features, len(columns.names))

    def _explain(
        self, of_features: Array, count: int, x: FeatureBlock, first: Any, second: Any
    ) -> tuple[Floats, Floats]:
        """Each split on a row's path gives its column the change in the margin that it makes."""
        parts, rows, scores = np.zeros((count, len(x))), np.arange(len(x)), self.node_scores
        parents, splits = np.zeros(len(scores), np.int64), np.flatnonzero(self.nodes.feature >= 0)
        parents[self.nodes.left_child[splits, None] + np.arange(2)] = splits[:, None]
        nodes = self.leaves(x)
        margins = scores[nodes, first] - scores[nodes, second]
        for _ in range(self.depth):
            nodes, below = parents[nodes], margins
            margins = scores[nodes, first] - scores[nodes, second]
            parts[of_features[self.nodes.feature[nodes]], rows] += below - margins
        return parts, margins

    def facts(self) -> Json:
        return {
            "loss": "logistic" if self.psi is None else "square",
            "depth": self.depth,
            "leaves": int(np.count_nonzero(self.nodes.feature < 0)),
        }

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        winners, texts = self.node_scores.argmax(axis=1).tolist(), classes.texts
        counts, shares = self.rows.tolist(), self.shares[np.arange(len(winners)), winners].tolist()
        rows = [
            (rule, counts[node], texts[winners[node]], shares[node])
            for node, rule in rules(self.nodes, encoder)
        ]
        title = _RULES_TITLE + (_UNSEEN_NOTE if encoder.layout.categorical else "")
        return [ReportTable(title, ("rule", "rows", "class", "share"), rows)]

    def state(self) -> tuple[Json, dict[str, Part]]:
        values = {"shares": self.shares, "rows": self.rows, "weights": self.weights}
        sizes = {"depth": self.depth, "numbers": self.columns.numbers}
        return sizes | {"prior_rows": self.prior_rows}, {
            "columns": MemoryPart(COLUMN_KEYS.write(self.columns)),
            "nodes": MemoryPart(_NODE_KEYS.write(self.nodes)),
            "values": MemoryPart(values | ({} if self.psi is None else {"psi": self.psi})),
        }

    @classmethod
    def restore(cls, state: Json, parts: Mapping[str, Part]) -> Tree:
        columns = TreeFeatures(state["numbers"], **COLUMN_KEYS.read(parts["columns"].load()))
        # Copies, since numba would compile again for read-only arrays.
        arrays = {key: np.array(array) for key, array in parts["nodes"].load().items()}
        nodes, values = Nodes(**_NODE_KEYS.read(arrays)), parts["values"].load()
        sums = values["shares"], values["rows"], values.get("weights", values["rows"])
        prior_rows = state.get("prior_rows", 0)  # format 1 did not shrink
        return cls(columns, nodes, *sums, state["depth"], values.get("psi"), prior_rows)
