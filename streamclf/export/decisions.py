"""Calibration and the decision rule, as operators: the counterpart of `Policy`."""

import numpy as np

from streamclf.arrays import Floats
from streamclf.decisions.calibration import Calibration
from streamclf.decisions.least_cost import TIE, LeastCost
from streamclf.decisions.minimax import MinimaxOffsets
from streamclf.decisions.policy import Policy
from streamclf.decisions.thresholds import (
    ROUNDING,
    MarginThreshold,
    ProbabilityThreshold,
    RecallFloor,
)
from streamclf.export.graph import DOUBLE, Tensor


class Decisions:
    """`own` is the predictor's own probabilities, if it has any."""

    def __init__(self, policy: Policy, scores: Tensor, own: Tensor | None) -> None:
        self._policy, self._scores, self._own = policy, scores, own
        self._merits = _calibrated(policy.calibration, scores) if policy.calibration else scores
        self.probabilities = self._merits.op("Exp") if policy.calibration else own

    def decide(self) -> Tensor:
        """Each row's class number; -1 abstains."""
        rule, limit = self._policy.rule, self._policy.abstain_below
        if limit is None:
            return self._choose()
        priors = rule.priors if isinstance(rule, LeastCost) else None
        likelihood = self._posteriors(priors).across("Max").columns(0)
        return (likelihood < limit * (1 - TIE)).where(-1, self._choose())

    def members(self, classes: int) -> Tensor:
        """(n, K) which classes each row's set holds."""
        assert self._policy.sets
        floors, conformities = self._policy.sets.floors, self._own or self._scores
        members = conformities >= floors - ROUNDING * (64 * np.abs(floors) + (self._own is None))
        is_best = conformities.argmax().as_column().equals(np.arange(classes))
        return members | (is_best & members.cast(DOUBLE).across("Sum").equals(0.0))

    def _choose(self) -> Tensor:
        policy, rule, scores = self._policy, self._policy.rule, self._scores
        if isinstance(rule, LeastCost):
            gains = self._posteriors(rule.class_weights)
            gains = gains if rule.costs is None else gains @ -rule.costs.astype(np.float64)
            best = gains.across("Max")
            return (gains >= best - abs(best) * TIE).cast(DOUBLE).argmax()
        if isinstance(rule, MinimaxOffsets):
            return (self._merits + rule.offsets).argmax()
        if isinstance(rule, ProbabilityThreshold):
            assert self.probabilities
            limit = rule.probability + ROUNDING * min(rule.probability, 1 - rule.probability)
            flagged = self.probabilities.columns(rule.positive) > limit
            return flagged.where(rule.positive, 1 - rule.positive)
        if isinstance(rule, MarginThreshold):
            k, threshold = rule.positive, float(rule.threshold)
            if isinstance(rule, RecallFloor):
                k, threshold = 1 - k, -threshold
            margin = scores.columns(k) - scores.columns(1 - k)
            slack = (abs(scores).across("Max").columns(0) + 1.0) * ROUNDING
            return (margin > slack + threshold).where(k, 1 - k)
        if policy.calibration and policy.fitted:
            with np.errstate(divide="ignore"):
                return (self._merits + np.log(policy.fitted.kappa)).argmax()
        return scores.argmax()

    def _posteriors(self, priors: Floats | None) -> Tensor:
        assert self.probabilities
        factors = self._policy.posterior_factors(priors)
        joint = self.probabilities * factors
        joint = joint.across("Sum").equals(0.0).where((factors > 0) * 1.0, joint)
        return joint / joint.across("Sum")


def _calibrated(calibration: Calibration, scores: Tensor) -> Tensor:
    """`calibration.log_probabilities`."""
    reach, gaps = float(calibration.reach), scores.across("Max") - scores
    below = -gaps.op("Min", reach)
    if not calibration.clips:
        below += (scores.graph.constant(reach) / gaps.op("Max", reach) - 1.0) * reach
    relative = below - below.across("Sum") / float(len(calibration.centre))
    inputs = (relative - calibration.centre) / calibration.spread
    slopes, intercepts = calibration.coefficients[:, :-1], calibration.coefficients[:, -1]
    odds = inputs @ slopes.T if calibration.mixes else inputs * slopes[:, 0]
    return (odds + intercepts).op("LogSoftmax", axis=1)
