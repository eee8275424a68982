"""Each predictor's scores and probabilities, as operators."""

from dataclasses import replace

import numpy as np

from streamclf.arrays import Floats, is_identity
from streamclf.decisions.nearest import score_offsets
from streamclf.export import trees
from streamclf.export.features import Features
from streamclf.export.graph import Tensor, side_by_side
from streamclf.models.blend.model import Blend
from streamclf.models.boosting.model import Boosting
from streamclf.models.contract import Predictor
from streamclf.models.gaussian.naive_bayes import NaiveBayes
from streamclf.models.gaussian.qda import QuadraticDiscriminant
from streamclf.models.least_squares.model import LeastSquares
from streamclf.models.log_odds import NEVER, LinearOdds
from streamclf.models.network.model import Network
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
            return trees.leaves(predictor, x).pick(predictor.node_scores)
        case Boosting(_, forest):
            return _log_odds(trees.forest_odds(predictor, x), len(forest.base))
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
