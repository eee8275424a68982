"""Naive Bayes: columns are independent within a class; numbers are Gaussian, levels are counted.

The slots of x are counts too, and together are one multinomial.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.block import FeatureBlock
from streamclf.blocks.raw import ratio
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import Classes
from streamclf.models.additive import AdditiveForm
from streamclf.models.contract import Predictor, ReportTable
from streamclf.models.gaussian.covariance import ROUNDING
from streamclf.models.log_odds import with_priors
from streamclf.models.options import NaiveBayesOptions
from streamclf.models.parts import Part
from streamclf.models.training import Training
from streamclf.stored_keys import StoredKeys
from streamclf.summaries.columns import ColumnMoments

_VARIANCE_FLOOR = 1e-9  # of the column's variance over all classes, added to each class's
_BELOW_ONE = np.nextafter(1, 0)  # large weights round the smoothing away


@dataclass(frozen=True)
class NaiveBayes(Predictor):
    """Each column has its own chance of a null, and unseen levels are ignored. κ weighs only π."""

    priors: Floats  # (K,)
    centre: Floats  # (p,) each number's overall mean in x, which is also what a null becomes
    offsets: Floats  # (p, K) class means less the centre
    variances: Floats  # (p, K); 0 for a constant column, which is ignored
    nullable: Array  # (q,) the numbers that have an indicator
    null_shares: Floats  # (q, K)
    level_shares: Floats  # (L, K)
    slot_shares: Floats  # (S, K); 1 for a hashed slot that no row filled, so that it says nothing
    hashed_slots: int = 0  # in these an entry counts once, whatever weight a shared φ gives it

    updates = "summary"
    has_probabilities = True
    copies_in_use = 3
    sparse_use = "counts"
    stored_values = StoredKeys("hashed_slots")
    stored_arrays = StoredKeys(
        "priors centre offsets variances nullable null_shares level_shares slot_shares"
    )

    @classmethod
    def restore(cls, state: Json, parts: Mapping[str, Part]) -> NaiveBayes:
        arrays = parts["parameters"].load()
        no_slots = {"slot_shares": np.zeros((0, len(arrays["priors"])))}
        return cls(**cls.stored_arrays.read({**no_slots, **arrays}), **state)

    @classmethod
    def plan(cls, training: Training, options: NaiveBayesOptions) -> None:
        training.passes.plan_column_moments(of_slots=True)

    @classmethod
    def fit(cls, training: Training, options: NaiveBayesOptions) -> NaiveBayes:
        moments = training.passes.column_moments()
        encoder = training.passes.encoder()
        slot_counts = moments.slot_sums[:, : len(moments.class_totals)]
        totals, gain = moments.class_totals, encoder.scaling.gain[:, None]
        offsets, variances = _gaussians(moments, encoder.scaling.fill)
        nulls = np.maximum(totals - moments.observed.T[encoder.scaling.nullable], 0)
        weights = totals * training.facts.kappa
        return cls(
            priors=weights / weights.sum(),
            centre=encoder.scaling.rest,
            offsets=offsets * gain,
            variances=variances * gain * gain,
            nullable=encoder.scaling.nullable,
            null_shares=np.minimum((nulls + 1) / (totals + 2), _BELOW_ONE),
            level_shares=_level_shares(moments.level_weights, encoder),
            slot_shares=_slot_shares(slot_counts, encoder.layout.hashed_slots),
            hashed_slots=encoder.layout.hashed_slots,
        )

    def score(self, x: FeatureBlock) -> Floats:
        p, (squared, linear, constant) = len(self.centre), self.polynomial
        x = x.less(self.centre)
        if x.sparse is not None:
            x = replace(x, sparse=x.sparse.counted(self.hashed_slots))
        log_densities = x.dot(linear) + np.square(x.dense[:, :p]) @ squared + constant
        return with_priors(log_densities, self.priors)

    def additive_form(self) -> AdditiveForm:
        squared, linear, constant = self.polynomial
        varies = np.count_nonzero(self.priors) > 1  # else the margin is that to an impossible class
        intercept = with_priors(constant[None] * varies, self.priors)[0]
        return AdditiveForm(linear * varies, intercept, squared * varies, self.hashed_slots)

    @cached_property
    def polynomial(self) -> tuple[Floats, Floats, Floats]:
        """The log densities, as weights on the centred numbers' squares, on x and on 1."""
        precisions = ratio(np.ones(1), self.variances)
        spreads = np.log(np.where(self.variances > 0, 2 * np.pi * self.variances, 1))
        at_centre = -(spreads + precisions * self.offsets**2) / 2
        present = np.log1p(-self.null_shares)
        # A null sits at the centre, so its indicator takes back what the Gaussian gives there.
        absent = np.log(self.null_shares) - present - at_centre[self.nullable]
        counted = np.log(self.level_shares), np.log(self.slot_shares)
        linear = np.vstack([precisions * self.offsets, absent, *counted])
        return -precisions / 2, linear, at_centre.sum(axis=0) + present.sum(axis=0)

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        p, gain = len(self.centre), encoder.scaling.gain[:, None]
        means = encoder.scaling.fill[:, None] + ratio(self.offsets, gain)
        contents = {
            "Class means": (encoder.names[:p], means),
            "Class deviations": (encoder.names[:p], ratio(np.sqrt(self.variances), gain)),
            "Class shares": (encoder.names[p:], np.vstack([self.null_shares, self.level_shares])),
        }
        return [
            ReportTable(
                title,
                ["feature", *classes.texts],
                [[name, *row] for name, row in zip(names, values.tolist(), strict=True)],
            )
            for title, (names, values) in contents.items()
            if names
        ]


def _gaussians(moments: ColumnMoments, centre: Floats) -> tuple[Floats, Floats]:
    """(p, K) class means less the centre, and variances, in the columns' own units."""
    profile, observed = moments.profile(), moments.observed
    overall = ratio(profile.squares, profile.observed)
    offsets = np.where(observed > 0, moments.offset + (moments.origin - centre), 0)
    variances = ratio(moments.squares, observed)
    varies = variances > ROUNDING * (overall + offsets**2)
    pooled = ratio((moments.squares * varies).sum(axis=0), (observed * varies).sum(axis=0))
    # A class with no spread would be a spike: it gains one row's worth of the others' spread.
    borrowed = np.where((pooled > 0) & (observed > 0), pooled, overall) / (observed + 1)
    variances = np.where(varies, variances, borrowed) + _VARIANCE_FLOOR * overall
    return offsets.T, (variances * ~profile.constant).T


def _slot_shares(counts: Floats, hashed_slots: int) -> Floats:
    """Each slot's share in each class, after adding 1 to every slot but the empty hashed ones.

    Those are no words of the vocabulary, and their million ones would drown a small class's counts.
    """
    known = counts.any(axis=1) | (np.arange(len(counts)) >= hashed_slots)
    shares = counts + 1
    totals = counts.sum(axis=0) + np.count_nonzero(known)
    return np.divide(shares, totals, out=shares, where=known[:, None])


def _level_shares(level_weights: Floats, encoder: Encoder) -> Floats:
    """Each level's share of its column in each class, after adding a weight of 1 to every level."""
    shares, start = level_weights + 1, 0
    for column in encoder.layout.categorical:
        levels, start = shares[start : start + column.width], start + column.width
        levels /= levels.sum(axis=0)
    return shares
