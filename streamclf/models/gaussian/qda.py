"""Quadratic discriminant analysis: Gaussian classes, each with a covariance of its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.errors import listing
from streamclf.features.block import FeatureBlock
from streamclf.features.classes import Classes
from streamclf.features.encoder import Encoder
from streamclf.models.contract import Predictor, ReportTable, Training
from streamclf.models.gaussian.covariance import (
    FIRM_SHRINKAGE,
    Covariance,
    ShrinkageOptions,
    singular,
)
from streamclf.models.log_odds import with_priors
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

    Options = ShrinkageOptions
    updates = "summary"
    stored_values = StoredKeys("shrinkage")
    stored_arrays = StoredKeys("priors means precisions log_determinants")

    @classmethod
    def fit(cls, training: Training, options: ShrinkageOptions) -> QuadraticDiscriminant:
        count = len(training.classes)
        training.require_memory(
            (_CLASS_COPIES * count + _SOLVE_COPIES) * 8 * training.width**2 / training.slots,
            f"Inverting {count:,} covariances of {training.width:,} features",
            "Use fewer features or levels (--max-levels), or --model lda.",
        )
        means, own = _class_moments(training)
        pooled = _pooled(own, training.class_totals)
        if flat := [text for text, c in zip(training.classes.texts, own, strict=True) if c.is_zero]:
            training.warn(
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
        for k, text in enumerate(training.classes.texts):
            shrunk = covariances[k].shrunk(shrinkage)
            if not shrunk.has_full_rank:
                raise singular(f"of class {text!r}", shrinkage, options.shrinkage)
            precisions[k], log_determinants[k] = shrunk.inverse()
        weights = training.class_totals * training.kappa
        return cls(weights / weights.sum(), means, precisions, log_determinants, shrinkage)

    @property
    def has_probabilities(self) -> bool:
        return True

    def score(self, x: FeatureBlock) -> Floats:
        distances = np.column_stack(list(map(x.quadratic_form, self.precisions, self.means)))
        return with_priors(-(distances + self.log_determinants) / 2, self.priors)

    def facts(self) -> Json:
        return {"shrinkage": self.shrinkage}

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        p = len(encoder.fill)
        means = [[encoder.in_column_units(j, v) for v in self.means[:, j]] for j in range(p)]
        means += self.means[:, p:].T.tolist()
        rows = [[name, *values] for name, values in zip(encoder.names, means, strict=True)]
        return [ReportTable("Class means", ["feature", *classes.texts], rows)]


def _class_moments(training: Training) -> tuple[Floats, list[Covariance]]:
    scatter = training.scatter(by_class=True)
    means, covariances = [], []
    for k in range(len(training.classes)):
        rows = scatter.of_class(k)
        matrix, from_origin = rows.matrix / rows.weight, rows.mean.copy()
        from_origin[: len(scatter.rest)] -= scatter.rest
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
