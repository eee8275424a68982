"""Linear discriminant analysis: Gaussian classes that share one covariance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.features.scatter import CentredMoments
from streamclf.models.gaussian.covariance import FIRM_SHRINKAGE, Covariance, singular
from streamclf.models.log_odds import LinearOdds, form_of_all
from streamclf.models.options import ShrinkageOptions
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys

# What `auto` takes where the class means agree in every missing direction, as with one-hot levels.
_SLIGHT_SHRINKAGE = 1e-4
_SOLVE_COPIES = 7  # the moments, Σ, Σ scaled, and the work space of an eigendecomposition


@dataclass(frozen=True)
class LinearDiscriminant(LinearOdds):
    """Class k scores (μₖ - μ)ᵀΣ⁻¹(x - (μₖ + μ)/2) + log πₖ, with rows weighted by w·κ."""

    shrinkage: float

    updates = "summary"
    stored_values = StoredKeys("shrinkage classes")
    stored_arrays = StoredKeys("theta intercept")

    @classmethod
    def plan(cls, training: Training, options: ShrinkageOptions) -> None:
        training.job.require_memory(
            _SOLVE_COPIES * 8 * training.passes.width**2 / training.job.concurrency,
            f"Inverting the covariance of {training.passes.width:,} features",
            training.passes.how_to_shrink,
        )
        training.passes.plan_scatter()

    @classmethod
    def fit(cls, training: Training, options: ShrinkageOptions) -> LinearDiscriminant:
        scatter = training.passes.scatter()
        assert scatter is not None
        rows = scatter.pooled(training.facts.kappa)
        gaps, within = class_gaps(rows)
        if within.is_zero:
            within = Covariance.identity(len(gaps))
            training.job.warn(
                "No feature varies within a class, so the nearest class mean decides."
            )
        theta, shrinkage = _directions(within, gaps, options.shrinkage)
        form = form_of_all(theta, intercepts(rows, gaps, theta), rows.class_weights > 0)
        return cls(*form, len(training.facts.classes), shrinkage)

    def facts(self) -> Json:
        return {"shrinkage": self.shrinkage}


def class_gaps(rows: CentredMoments) -> tuple[Floats, Covariance]:
    """μₖ - μ as a column for each class that has weight, and the covariance within classes."""
    weighted = rows.class_weights > 0
    gaps = rows.class_offsets[weighted].T / rows.class_weights[weighted]
    within = rows.matrix - gaps @ rows.class_offsets[weighted]
    within /= rows.weight
    return gaps, Covariance.of(within, np.maximum(rows.matrix.diagonal(), 0) / rows.weight)


def intercepts(rows: CentredMoments, gaps: Floats, theta: Floats) -> Floats:
    priors = rows.class_weights[rows.class_weights > 0] / rows.weight
    return np.log(priors) - (theta * gaps).sum(axis=0) / 2 - rows.mean @ theta


def _directions(within: Covariance, gaps: Floats, asked: float | str) -> tuple[Floats, float]:
    """Σ⁻¹(μₖ - μ), and the shrinkage that Σ took."""
    if isinstance(asked, str):
        if within.has_full_rank:
            return within.solve(gaps), 0.0
        harmless = within.solve_in_span(gaps) is not None
        amount = within.amount_for_units(_SLIGHT_SHRINKAGE if harmless else FIRM_SHRINKAGE)
    else:
        amount = float(asked)
    shrunk = within.shrunk(amount)
    theta = shrunk.solve(gaps) if shrunk.has_full_rank else shrunk.solve_in_span(gaps)
    if theta is None:
        raise singular("within classes", amount, asked)
    return theta, amount
