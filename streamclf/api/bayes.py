"""The Bayes classifier of a known distribution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError, UsageError, listing
from streamclf.models.known_distribution import BayesRisk, KnownDistribution
from streamclf.options import check_count, check_number


@dataclass(eq=False, repr=False)
class BayesClassifier(ClassifierMixin, BaseEstimator):
    """Predicts the class with the largest πₖ f(x | k), which no classifier beats. It needs no fit.

    Parameters
    ----------
    priors : each class's share, as a list or a dict by class; they add up to 1.
    densities : each class's frozen `scipy.stats` distribution, as a list or a dict by class.

    The classes are the dicts' keys, sorted, or else 0 to K - 1. X is in memory, of shape (n, d),
    or (n,) in one dimension.
    """

    priors: Sequence[float] | Mapping[Any, float]
    densities: Sequence[Any] | Mapping

    @property
    def classes_(self) -> Array:
        return np.array(self._classes())

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Only checks the parameters: there is nothing to learn."""
        self._distribution()
        return self

    def predict(self, X: Any) -> Array:
        """The class of each row."""
        known, x = self._checked(X)
        return self.classes_[known.scores(x).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """The posteriors ηₖ(x) = P[class k | x]."""
        known, x = self._checked(X)
        return known.posteriors(x)

    def decision_function(self, X: Any) -> Floats:
        """log πₖ f(x | k) for each class; with two, the second's less the first's."""
        known, x = self._checked(X)
        scores = known.scores(x)
        return scores[:, 1] - scores[:, 0] if len(known.priors) == 2 else scores

    def likelihood_ratio(self, X: Any) -> Floats:
        """f(x | 1) / f(x | 0), for two classes. The second wins where it exceeds π₀/π₁."""
        known, x = self._checked(X)
        if len(known.priors) != 2:
            raise UsageError("A likelihood ratio needs two classes. Use predict_proba.")
        logs = known.log_densities(x)
        with np.errstate(over="ignore"):
            return np.exp(logs[:, 1] - logs[:, 0])

    def thresholds(self) -> Floats:
        """The points at which the predicted class changes, in one dimension."""
        known = self._distribution()
        if not known.is_on_a_line:
            raise UsageError("Thresholds need densities of one variable that have quantiles.")
        return known.boundaries()

    def risk(self, samples: int = 1_000_000, seed: int = 0) -> BayesRisk:
        """The Bayes risk, as a float that also has a `standard_error`.

        In one dimension it is integrated and that is 0. Otherwise it is a Monte Carlo estimate.
        """
        check_count("samples", samples, 2)
        check_count("seed", seed, 0)
        known = self._distribution()
        return known.integrated_risk() if known.is_on_a_line else known.sampled_risk(samples, seed)

    def _classes(self) -> list[Any]:
        given = (self.priors, self.densities)
        if not all(isinstance(item, Mapping | list | tuple | np.ndarray) for item in given):
            raise UsageError("priors and densities are each a list, or a dict by class.")
        if len(self.priors) != len(self.densities) or len(self.priors) < 2:
            raise UsageError(
                f"There are {len(self.priors)} priors and {len(self.densities)} densities. Give "
                "one of each for every class, and at least two classes."
            )
        keys = [set(item if isinstance(item, Mapping) else range(len(item))) for item in given]
        if odd := keys[0] ^ keys[1]:
            raise UsageError(
                f"Class {listing(sorted(odd, key=str))} is in only one of priors and densities. "
                "Give two lists, or two dicts with the same keys."
            )
        try:
            return sorted(keys[0])
        except TypeError:
            names = listing(sorted(keys[0], key=str))
            raise UsageError(f"The classes {names} cannot be sorted. Give one type.") from None

    def _distribution(self) -> KnownDistribution:
        classes = self._classes()
        for name in classes:
            check_number(f"The prior of {name!r}", self.priors[name], 0, 1)
        priors = np.array([self.priors[name] for name in classes], np.float64)
        if abs(priors.sum() - 1) > 1e-6:
            raise UsageError(f"The priors add up to {priors.sum():g}. Make them add up to 1.")
        return KnownDistribution.of(priors / priors.sum(), [self.densities[k] for k in classes])

    def _checked(self, X: Any) -> tuple[KnownDistribution, Floats]:
        known = self._distribution()
        try:
            x = np.asarray(np.ma.asarray(X, np.float64).filled(np.nan))
        except (TypeError, ValueError) as error:
            raise DataError(f"X must be an array of numbers: {error}.") from None
        if known.dimension == 1 and x.ndim < 2:
            x = x.reshape(-1, 1)
        if x.ndim != 2 or x.shape[1] != known.dimension:
            raise DataError(
                f"X has shape {x.shape}, and the densities need (n, {known.dimension})."
            )
        if not (finite := np.isfinite(x).all(axis=1)).all():
            row = finite.argmin()
            raise DataError(f"Row {row:,} of X is {x[row].tolist()}. Give finite numbers.")
        known.require_possible(x)
        return known, x

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
