"""Quadratic discriminant analysis: Gaussian classes, each with a covariance of its own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.blocks.block import FeatureBlock, quadratic_form
from streamclf.errors import listing
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import Classes
from streamclf.models.contract import Predictor, ReportTable
from streamclf.models.gaussian.covariance import FIRM_SHRINKAGE, Covariance, singular
from streamclf.models.log_odds import with_priors
from streamclf.models.options import ShrinkageOptions
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys

_CLASS_COPIES = 3  # its moments, its Σ and its Σ⁻¹
_SOLVE_COPIES = 6


@dataclass(frozen=True)
class QuadraticDiscriminant(Predictor):
    """Class k scores log πₖ - ½ log det Σₖ - ½ (x - μₖ)ᵀΣₖ⁻¹(x - μₖ). κ weighs only π."""

    priors: Floats  # (K,)
    means: Floats  # (K, d)
    precisions: Floats  # (K, d, d) Σₖ⁻¹
    log_determinants: Floats  # (K,) of Σₖ
    shrinkage: float

    updates = "summary"
    has_probabilities = True
    copies_in_use = 1
    stored_values = StoredKeys("shrinkage")
    stored_arrays = StoredKeys("priors means precisions log_determinants")

    @classmethod
    def plan(cls, training: Training, options: ShrinkageOptions) -> None:
        count, width = len(training.facts.classes), training.passes.width
        training.job.require_memory(
            (_CLASS_COPIES * count + _SOLVE_COPIES) * 8 * width**2 / training.job.concurrency,
            f"Inverting a covariance of {width:,} features for {count:,} classes",
            training.passes.how_to_shrink,
        )
        training.passes.plan_scatter(by_class=True)

    @classmethod
    def fit(cls, training: Training, options: ShrinkageOptions) -> QuadraticDiscriminant:
        count = len(training.facts.classes)
        means, own = _class_moments(training)
        pooled = _pooled(own, training.facts.class_totals)
        texts = training.facts.classes.texts
        if flat := [text for text, c in zip(texts, own, strict=True) if c.is_zero]:
            training.job.warn(
                f"No feature varies within class {listing(flat)}, so it takes the covariance "
                "pooled over the classes."
            )
        covariances = [pooled if covariance.is_zero else covariance for covariance in own]
        if not isinstance(options.shrinkage, str):
            shrinkage = float(options.shrinkage)
        elif all(covariance.has_full_rank for covariance in covariances):
            shrinkage = 0.0
        else:
            shrinkage = pooled.amount_for_units(FIRM_SHRINKAGE)
        precisions, log_determinants = np.empty((count, *pooled.matrix.shape)), np.empty(count)
        for k, text in enumerate(texts):
            shrunk = covariances[k].shrunk(shrinkage)
            if not shrunk.has_full_rank:
                raise singular(f"of class {text!r}", shrinkage, options.shrinkage)
            precisions[k], log_determinants[k] = shrunk.inverse()
        weights = training.facts.class_totals * training.facts.kappa
        return cls(weights / weights.sum(), means, precisions, log_determinants, shrinkage)

    def score(self, x: FeatureBlock) -> Floats:
        forms = map(partial(quadratic_form, x), self.precisions, self.means)
        distances = np.column_stack(list(forms))
        return with_priors(-(distances + self.log_determinants) / 2, self.priors)

    def facts(self) -> Json:
        return {"shrinkage": self.shrinkage}

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        p = len(encoder.scaling.fill)
        means = encoder.scaling.unscaled(self.means[:, :p]).T.tolist()
        means += self.means[:, p:].T.tolist()
        rows = [[name, *values] for name, values in zip(encoder.names, means, strict=True)]
        return [ReportTable("Class means", ["feature", *classes.texts], rows)]


def _class_moments(training: Training) -> tuple[Floats, list[Covariance]]:
    scatter = training.passes.scatter()
    assert scatter is not None
    means, covariances = [], []
    for k in range(len(training.facts.classes)):
        rows = scatter.of_class(k)
        matrix, from_origin = rows.matrix / rows.weight, rows.mean.copy()
        from_origin[: len(scatter.scaling.rest)] -= scatter.scaling.rest
        means.append(rows.mean)
        covariances.append(Covariance.of(matrix, np.abs(matrix.diagonal()) + from_origin**2))
    return np.array(means), covariances


def _pooled(covariances: list[Covariance], totals: Floats) -> Covariance:
    """The weighted mean of those that are not zero; the identity if all are."""
    varied = [k for k, covariance in enumerate(covariances) if not covariance.is_zero]
    width = len(covariances[0].matrix)
    if not varied:
        return Covariance.identity(width)
    matrix, magnitude = np.zeros((width, width)), np.zeros(width)
    for k, share in zip(varied, totals[varied] / totals[varied].sum(), strict=True):
        matrix += share * covariances[k].matrix
        magnitude += share * covariances[k].magnitude
    return Covariance(matrix, magnitude)
