"""The Bayes rule and its risk, where the priors and the class densities are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError, UsageError

_TAIL = 1e-14  # of each density, beyond which no boundary is looked for
_GRID = 4001
_BISECTIONS = 200
_BATCH_VALUES = 1 << 18


class BayesRisk(float):
    """A probability of error, with the `standard_error` of its estimate; 0 if it is exact."""

    standard_error: float

    def __new__(cls, value: float, standard_error: float = 0.0) -> Self:
        risk = super().__new__(cls, value)
        risk.standard_error = float(standard_error)
        return risk


@dataclass(frozen=True)
class KnownDistribution:
    priors: Floats
    densities: Sequence[Any]
    dimension: int

    @staticmethod
    def of(priors: Floats, densities: Sequence[Any]) -> KnownDistribution:
        densities = [_scalar_form(density) for density in densities]
        dimensions = {_dimension(density) for density in densities}
        if len(dimensions) > 1:
            raise UsageError(f"The densities have dimensions {sorted(dimensions)}. Give them one.")
        if len({hasattr(density, "logpmf") for density in densities}) > 1:
            raise UsageError("The densities must be all continuous or all discrete.")
        return KnownDistribution(priors, densities, dimensions.pop())

    @property
    def is_on_a_line(self) -> bool:
        return all(hasattr(density, "ppf") for density in self.densities)

    @property
    def is_discrete(self) -> bool:
        return hasattr(self.densities[0], "logpmf")

    def log_densities(self, x: Floats) -> Floats:
        """(n, K) for points (n, dimension)."""
        points = x[:, 0] if self.dimension == 1 else x
        name = "logpmf" if self.is_discrete else "logpdf"
        with np.errstate(divide="ignore"):
            columns = [np.reshape(getattr(d, name)(points), len(x)) for d in self.densities]
        return np.stack(columns, axis=1)

    def scores(self, x: Floats) -> Floats:
        """log πₖ f(x | k)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.priors > 0, self.log_densities(x) + np.log(self.priors), -np.inf)

    def posteriors(self, x: Floats) -> Floats:
        scores = self.scores(x)
        best = scores.max(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            odds = np.where(scores == best, 1.0, np.exp(scores - best))
        return odds / odds.sum(axis=1, keepdims=True)

    def require_possible(self, x: Floats) -> None:
        possible = self.scores(x).max(axis=1, initial=-np.inf) > -np.inf
        if not possible.all():
            row = possible.argmin()
            raise DataError(
                f"Row {row:,} of X, {x[row].tolist()}, has density 0 in every class, so it has no "
                "posterior. Leave it out, or check the densities."
            )

    def boundaries(self) -> Floats:
        """Where the winner changes along the line, found on a grid of every class's quantiles.

        Between whole numbers, it is the last one of the lower region.
        """
        grid = self._grid()
        winners, found = self._winners(grid), []
        for at in np.flatnonzero(winners[1:] != winners[:-1]):
            low, end = grid[at], grid[at + 1]
            while self._winner(low) != winners[at + 1]:  # a third class may lie between
                last, low = self._bisect(low, end)
                found.append(last)
        return np.array(found, np.float64)

    def integrated_risk(self) -> BayesRisk:
        """Σ πₖ ∫ f(x | k) over the regions of the other classes, from each one's CDF."""
        edges, error = [-np.inf, *self.boundaries(), np.inf], 0.0
        grid = self._grid()
        for low, high in pairwise(edges):
            inside = grid[(grid > low) & (grid <= high)]
            winner = self._winner(inside[len(inside) // 2] if len(inside) else high)
            masses = np.array([_mass(density, low, high) for density in self.densities])
            error += np.delete(self.priors * masses, winner).sum()
        return BayesRisk(error)

    def sampled_risk(self, samples: int, seed: int) -> BayesRisk:
        """The mean of 1 - max ηₖ(x), which varies less than a count of errors, class by class."""
        random, mean, variance = np.random.default_rng(seed), 0.0, 0.0
        most = max(_BATCH_VALUES // (self.dimension + len(self.priors)), 2)
        for prior, density in zip(self.priors, self.densities, strict=True):
            count, sums = max(round(prior * samples), 2), np.zeros(2)
            for start in range(0, count, most):
                size = min(most, count - start)
                x = np.reshape(density.rvs(size=size, random_state=random), (size, -1))
                doubt = 1 - self.posteriors(x).max(axis=1)
                sums += doubt.sum(), doubt @ doubt
            mean += prior * sums[0] / count
            variance += prior**2 * max(sums[1] - sums[0] ** 2 / count, 0) / (count - 1) / count
        return BayesRisk(mean, np.sqrt(variance))

    def _grid(self) -> Floats:
        tails = np.geomspace(_TAIL, 1 / _GRID, 200)
        shares = np.concatenate([tails, np.linspace(0, 1, _GRID)[1:-1], 1 - tails])
        grid = np.unique([density.ppf(shares) for density in self.densities])
        grid = grid[np.isfinite(grid)]
        return grid[self.scores(grid[:, None]).max(axis=1) > -np.inf]

    def _winners(self, points: Floats) -> Array:
        return self.scores(points[:, None]).argmax(axis=1)

    def _winner(self, point: float) -> int:
        return int(self._winners(np.array([point]))[0])

    def _bisect(self, low: float, high: float) -> tuple[float, float]:
        """The last point with the winner at `low`, and the next. Gaps in the support join it."""
        first = self._winner(low)
        for _ in range(_BISECTIONS):
            middle = (low + high) // 2 if self.is_discrete else (low + high) / 2
            if not low < middle < high:
                break
            scores = self.scores(np.array([[middle]]))[0]
            stays = scores.argmax() == first or scores.max() == -np.inf
            low, high = (middle, high) if stays else (low, middle)
        return low, high


def _mass(density: Any, low: float, high: float) -> float:
    """From the nearer tail, which keeps the digits of a small risk."""
    if density.cdf(low) > 0.5:
        return float(density.sf(low) - density.sf(high))
    return float(density.cdf(high) - density.cdf(low))


def _scalar_form(density: Any) -> Any:
    """A multivariate normal of one dimension, as the plain normal that has quantiles."""
    if getattr(density, "dim", None) == 1 and hasattr(density, "cov_object"):
        from scipy.stats import norm

        return norm(density.mean[0], np.sqrt(density.cov[0, 0]))
    return density


def _dimension(density: Any) -> int:
    example = "Give a frozen scipy.stats distribution, such as norm(0, 1)."
    has_density = hasattr(density, "logpdf") or hasattr(density, "logpmf")
    if callable(density) or not (has_density and hasattr(density, "rvs")):
        raise UsageError(f"{density!r} is not a class's density. {example}")
    try:
        draws = np.asarray(density.rvs(size=3, random_state=0))
    except ValueError as error:
        raise UsageError(f"A density cannot be drawn from: {error} {example}") from None
    if draws.ndim > 2:
        raise UsageError(f"A density is over {draws.ndim - 1} axes, not over vectors. {example}")
    if hasattr(density, "ppf") and np.ndim(density.ppf(0.5)):
        raise UsageError("A density has arrays as parameters. Use multivariate_normal for vectors.")
    return draws.size // 3
