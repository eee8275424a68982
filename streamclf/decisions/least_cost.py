"""The Bayes rule under a table of costs, other priors, or weights on each class's error rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json

TIE = 1e-13  # equal k-NN vote shares must still tie after they have been weighted


@dataclass(frozen=True)
class LeastCost:
    """Chooses the class of least expected cost. Without `costs`, every error costs the same."""

    costs: Floats | None = None  # (K, K), true class by row
    priors: Floats | None = None
    error_weights: Floats | None = None  # minimising Σ CₖEₖ is the Bayes rule for priors ∝ C

    @property
    def name(self) -> str:
        if self.costs is not None:
            return "costs"
        return "error-weights" if self.priors is None else "priors"

    @property
    def class_weights(self) -> Floats | None:
        """The weights that replace the classes' shares in the training rows, if any do."""
        return self.error_weights if self.priors is None else self.priors

    def decide(self, posteriors: Floats) -> Array:
        if self.costs is None:
            return first_best(posteriors, posteriors.max(axis=1, keepdims=True))
        expected = posteriors @ self.costs
        return first_best(-expected, np.abs(expected.min(axis=1, keepdims=True)))

    def facts(self, classes: Sequence[str]) -> Json:
        given = {name: values for name, values in vars(self).items() if values is not None}
        return {name: by_class(classes, values) for name, values in given.items()}


def first_best(values: Floats, size: Floats) -> Array:
    """The first class whose value is the largest, to the rounding of numbers of that size."""
    return (values >= values.max(axis=1, keepdims=True) - TIE * size).argmax(axis=1)


def reweighted(probabilities: Floats, factors: Floats) -> Floats:
    """Apply Bayes' theorem. A row left with no probability gets an equal one for each class."""
    joint = probabilities * factors
    joint[~joint.any(axis=1)] = factors > 0
    return joint / joint.sum(axis=1, keepdims=True)


def by_class(classes: Sequence[str], values: Floats) -> dict[str, Any]:
    return {
        name: by_class(classes, value) if values.ndim > 1 else float(value)
        for name, value in zip(classes, values, strict=True)
    }
