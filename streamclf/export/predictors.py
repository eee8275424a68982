"""Each predictor's scores and probabilities, as operators.

Trees use TreeEnsemble. A category's split becomes that of a 0/1 feature, which says whether the
level goes right, since the operator's own test of membership copies a subtree for each level.
"""

from dataclasses import replace

import numpy as np

from streamclf.arrays import Array, Floats, is_identity
from streamclf.decisions.nearest import score_offsets
from streamclf.export.features import Features
from streamclf.export.graph import DOUBLE, INT64, Tensor, side_by_side
from streamclf.models.blend.model import Blend
from streamclf.models.boosting.model import Boosting
from streamclf.models.contract import Predictor
from streamclf.models.gaussian.naive_bayes import NaiveBayes
from streamclf.models.gaussian.qda import QuadraticDiscriminant
from streamclf.models.least_squares.model import LeastSquares
from streamclf.models.log_odds import NEVER, LinearOdds
from streamclf.models.network.model import Network
from streamclf.models.tree.columns import TreeFeatures
from streamclf.models.tree.model import Tree


def scores(predictor: Predictor, x: Features) -> Tensor:
    """(n, K), as `predictor.score` gives them."""
    match predictor:
        case LinearOdds(theta, intercept):
            return _log_odds(x.dot(theta) + intercept, len(intercept))
        case LeastSquares(theta, intercept, psi):
            return _nearness(x.dot(theta) + intercept, psi)
        case QuadraticDiscriminant(priors, means, precisions, log_determinants):
            dense = x.to_dense()
            gaps = zip((dense - mean for mean in means), precisions, strict=True)
            distances = side_by_side([(gap @ matrix * gap).across("Sum") for gap, matrix in gaps])
            return _with_priors((distances + log_determinants) * -0.5, priors)
        case NaiveBayes(priors, centre):
            (squared, linear, constant), rest = predictor.polynomial, x.width - len(centre)
            x = replace(x, dense=x.dense - np.pad(centre, (0, rest)))
            squares = Features(x.dense * x.dense, x.width).dot(np.pad(squared, ((0, rest), (0, 0))))
            return _with_priors(x.dot(linear) + squares + constant, priors)
        case Network(widths, _, psi):
            layers = predictor.layers
            outputs = x.dot(layers.weights[0]) + layers.biases[0]
            for weights, biases in zip(layers.weights[1:], layers.biases[1:], strict=True):
                outputs = outputs.op("Max", 0.0) @ weights + biases
            return _log_odds(outputs, widths[-1]) if psi is None else _nearness(outputs, psi)
        case Tree():
            return _leaves(predictor, x).pick(predictor.node_scores)
        case Boosting(_, forest):
            return _log_odds(_forest_odds(predictor, x), len(forest.base))
        case Blend(linear_member, tree_member):
            return scores(linear_member, x) + scores(tree_member, x)
    raise NotImplementedError(type(predictor).__name__)


def probabilities(predictor: Predictor, scores: Tensor) -> Tensor:
    """(n, K), as `predictor.probabilities` gives them."""
    if isinstance(predictor, Tree):
        return scores
    if isinstance(predictor, LeastSquares):
        scores *= float(predictor.sharpness or 1)
    return scores.op("Softmax", axis=1)


def _log_odds(odds: Tensor, outputs: int) -> Tensor:
    return side_by_side([odds.filled(np.zeros(1)), odds]) if outputs == 1 else odds


def _nearness(embedded: Tensor, psi: Floats | None) -> Tensor:
    return embedded if psi is None or is_identity(psi) else embedded @ psi.T + score_offsets(psi)


def _with_priors(log_densities: Tensor, priors: Floats) -> Tensor:
    weighted = priors > 0
    odds = log_densities + np.log(np.where(weighted, priors, 1))
    if weighted.all():
        return odds
    never = odds.columns(np.flatnonzero(weighted)).across("Max") + NEVER
    return odds.graph.constant(weighted).where(odds, never)


class _Ensemble:
    """Collects splits and leaves. A branch is a split's number, or ~ of a leaf's number."""

    def __init__(self, numbers: Tensor, width: int, levels: list[Tensor]) -> None:
        self._numbers, self._width, self._levels = numbers, width, levels
        self._subsets: list[dict[bytes, int]] = [{} for _ in levels]
        self._splits: list[tuple[int, int, float, bool, int, int]] = []
        self._leaves: list[tuple[int, float]] = []
        self._roots: list[int] = []

    def leaf(self, output: int, value: float) -> int:
        self._leaves.append((output, value))
        return -len(self._leaves)

    def number(self, feature: int, threshold: float, null_left: bool, *branches: int) -> int:
        self._splits.append((-1, feature, threshold, null_left, branches[0], branches[1]))
        return len(self._splits) - 1

    def category(self, category: int, goes_right: Array, *branches: int) -> int:
        """`goes_right` has an entry for each level, and then one for an unseen value."""
        subsets = self._subsets[category]
        subset = subsets.setdefault(goes_right.astype(bool).tobytes(), len(subsets))
        self._splits.append((category, subset, 0.5, True, branches[0], branches[1]))
        return len(self._splits) - 1

    def tree(self, root: int) -> None:
        if root < 0:  # the operator needs a split in every tree
            root = self.number(0, 0.0, True, root, self.leaf(*self._leaves[~root]))
        self._roots.append(root)

    def sums(self, outputs: int) -> Tensor:
        columns = [self._numbers]
        for levels, subsets in zip(self._levels, self._subsets, strict=True):
            if subsets:
                table = np.column_stack([np.frombuffer(subset, bool) for subset in subsets])
                columns.append(levels.pick(table).cast(DOUBLE))
        columns.append(self._numbers.filled(np.zeros(1)))  # so that there is always a feature 0
        starts = np.cumsum([0, self._width, *map(len, self._subsets)])
        category, feature, threshold, null_left, left, right = map(
            np.array, zip(*self._splits, strict=True)
        )
        return side_by_side(columns).op(
            "TreeEnsemble",
            n_targets=outputs,
            tree_roots=self._roots,
            nodes_featureids=(starts[category + 1] + feature).tolist(),
            nodes_splits=threshold.astype(np.float64),
            nodes_modes=np.zeros(len(feature), np.uint8),  # the true branch is for x <= split
            nodes_missing_value_tracks_true=null_left.astype(int).tolist(),
            nodes_truenodeids=np.maximum(left, ~left).tolist(),
            nodes_trueleafs=(left < 0).astype(int).tolist(),
            nodes_falsenodeids=np.maximum(right, ~right).tolist(),
            nodes_falseleafs=(right < 0).astype(int).tolist(),
            leaf_targetids=[output for output, _ in self._leaves],
            leaf_weights=np.array([value for _, value in self._leaves], np.float64),
        )


def _numbers(columns: TreeFeatures, x: Features) -> Tensor:
    """The numbers of x, with NaN for a null."""
    if not len(columns.nullable):
        return x.dense
    marks = np.arange(columns.numbers)
    marks[columns.nullable] = columns.numbers + np.arange(len(columns.nullable))
    is_null = (x.dense.columns(marks) > 0.0) & columns.is_nullable[: columns.numbers]
    return is_null.where(np.nan, x.dense.columns(np.arange(columns.numbers)))


def _leaves(tree: Tree, x: Features) -> Tensor:
    """The number of each row's leaf among the tree's nodes."""
    nodes, width = tree.nodes, tree.columns.numbers
    ensemble = _Ensemble(_numbers(tree.columns, x), width, list(x.levels))
    branches = [0] * len(nodes.feature)
    for node in reversed(range(len(branches))):
        feature, left = int(nodes.feature[node]), bool(nodes.default_left[node])
        children = branches[nodes.left_child[node] : nodes.left_child[node] + 2]
        if feature < 0:
            branches[node] = ensemble.leaf(0, node)
        elif feature < width:
            branches[node] = ensemble.number(feature, nodes.threshold[node], left, *children)
        else:
            listed = nodes.levels[nodes.level_starts[node] : nodes.level_starts[node + 1]]
            is_listed = np.isin(np.arange(x.level_counts[feature - width] + 1), listed)
            branches[node] = ensemble.category(feature - width, is_listed == left, *children)
    ensemble.tree(branches[0])
    return ensemble.sums(1).columns(0).cast(INT64)


def _forest_odds(model: Boosting, x: Features) -> Tensor:
    """(n, outputs) log odds."""
    own, forest = model.features, model.forest
    if not forest.rounds:
        return x.dense.filled(forest.base)
    parts, starts = [_numbers(own.columns, x)], own.columns.level_starts
    for category in own.counted if own.of_levels else ():
        assert own.of_levels
        table = own.of_levels.table[0, starts[category] : starts[category + 1]]
        parts.append(x.levels[category].pick(np.pad(table, ((0, 1), (0, 0)))).cast(DOUBLE))
    if own.projection is not None:
        centred = parts[0] - own.projection[:, 0]
        parts.append(centred.op("IsNaN").where(0.0, centred) @ own.projection[:, 1:])
    width, counts, outputs = own.numbers, own.level_counts, len(forest.base)
    ensemble = _Ensemble(side_by_side(parts), width, [x.levels[c] for c in own.split])
    firsts, word_starts = (each.tolist() for each in forest.splits[:2])
    for tree, count in enumerate(forest.split_counts.tolist()):
        first = firsts[tree]
        values = forest.values[first + tree : first + tree + count + 1].tolist()
        # The splits are undone last to first. `branches[i]` is the subtree that replaces leaf i.
        branches = [ensemble.leaf(tree % outputs, value) for value in values]
        for split in reversed(range(first, first + count)):
            feature, leaf = int(forest.feature[split]), forest.leaf[split]
            children = branches[leaf], branches[split - first + 1]
            if forest.word_counts[split]:
                words = forest.words[slice(*word_starts[split : split + 2])]
                levels = feature - width
                bits = np.unpackbits(words.view(np.uint8), None, counts[levels] + 1, "little")
                branches[leaf] = ensemble.category(levels, np.roll(bits, -1) == 0, *children)
            else:
                threshold, null_left = forest.threshold[split], not forest.null_right[split]
                branches[leaf] = ensemble.number(feature, threshold, null_left, *children)
        ensemble.tree(branches[0])
    return ensemble.sums(outputs) + forest.base
