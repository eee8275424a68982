"""How a model turns its scores into classes and probabilities."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.decisions.calibration import Calibration
from streamclf.decisions.conformal import ConformalSets
from streamclf.decisions.least_cost import TIE, LeastCost, reweighted
from streamclf.decisions.minimax import MinimaxOffsets
from streamclf.decisions.nearest import first_largest
from streamclf.decisions.thresholds import MarginThreshold, ProbabilityThreshold

# The predictor's own map from scores to probabilities, if it has one.
Link = Callable[[Floats], Floats] | None
Rule = LeastCost | MinimaxOffsets | MarginThreshold | ProbabilityThreshold


@dataclass(frozen=True)
class FittedClasses:
    """What a rule must know of the fit."""

    classes: list[str]
    kappa: Floats
    class_totals: Floats
    has_probabilities: bool


@dataclass(frozen=True)
class Policy:
    """A model's decision rule and calibration. By default the first largest score wins."""

    fitted: FittedClasses | None = None  # set whenever anything else is
    calibration: Calibration | None = None
    rule: Rule | None = None
    abstain_below: float | None = None
    record: Json = field(default_factory=dict)  # the figures of the `decide` that made it
    sets: ConformalSets | None = None

    @property
    def calibrated(self) -> bool:
        return self.calibration is not None

    @property
    def abstains(self) -> bool:
        return self.abstain_below is not None

    @property
    def needs_probabilities(self) -> bool:
        return self.abstains or isinstance(self.rule, LeastCost)

    def decide(self, scores: Floats, link: Link) -> Array:
        """Each row's class number; -1 abstains."""
        chosen = self._choose(scores, link)
        if self.abstain_below is None:
            return chosen
        priors = self.rule.priors if isinstance(self.rule, LeastCost) else None
        likelihood = self._posteriors(scores, link, priors).max(axis=1)
        # A k-NN vote share that equals the limit must not fall below it through rounding.
        return np.where(likelihood < self.abstain_below * (1 - TIE), -1, chosen)

    def probabilities(self, scores: Floats, link: Link) -> Floats | None:
        """Return the calibrated probabilities, or else those of the class-weighted fit, if any."""
        if self.calibration:
            return np.exp(self.calibration.log_probabilities(scores))
        return link(scores) if link else None

    def members(self, scores: Floats, link: Link) -> Array:
        """(n, K) which classes each row's set holds."""
        assert self.sets
        return self.sets.members(link(scores) if link else scores, link is not None)

    def merits(self, scores: Floats) -> Floats:
        """Return the values that rank the classes: calibrated log probabilities, or the scores."""
        return self.calibration.log_probabilities(scores) if self.calibration else scores

    def _choose(self, scores: Floats, link: Link) -> Array:
        if isinstance(self.rule, LeastCost):
            return self.rule.decide(self._posteriors(scores, link, self.rule.class_weights))
        if isinstance(self.rule, MinimaxOffsets):
            return self.rule.decide(self.merits(scores))
        if isinstance(self.rule, ProbabilityThreshold):
            probabilities = self.probabilities(scores, link)
            assert probabilities is not None
            return self.rule.decide(probabilities)
        if self.rule:
            return self.rule.decide(scores)
        if self.calibration and self.fitted:
            with np.errstate(divide="ignore"):
                return (self.merits(scores) + np.log(self.fitted.kappa)).argmax(axis=1)
        return first_largest(scores)

    def _posteriors(self, scores: Floats, link: Link, priors: Floats | None) -> Floats:
        """P[class | x] with κ divided out, under these priors or else the data's own."""
        probabilities = self.probabilities(scores, link)
        assert probabilities is not None
        return reweighted(probabilities, self.posterior_factors(priors))

    def posterior_factors(self, priors: Floats | None) -> Floats:
        """What each class's probability is multiplied by, on the way to those posteriors."""
        assert self.fitted
        totals = (self.calibration or self.fitted).class_totals
        factors = np.ones(len(totals)) if self.calibration else 1 / self.fitted.kappa
        return factors if priors is None else factors * priors / totals

    def after_update(
        self, kappa: Floats, class_totals: Floats, same_classes: bool
    ) -> tuple[Policy, str | None]:
        """The policy for the updated model, and a warning if any of it had to be dropped."""
        if self.fitted is None:
            return self, None
        usable = self.fitted.has_probabilities and bool((kappa > 0).all())
        # A threshold on calibrated probabilities would mean another thing on the model's own.
        lasts = isinstance(self.rule, LeastCost) or (
            isinstance(self.rule, ProbabilityThreshold) and not self.calibrated
        )
        rule = self.rule if usable and same_classes and lasts else None
        abstain_below = self.abstain_below if usable else None
        lost = [
            *(["calibration"] if self.calibration else []),
            *([f"{self.rule.name} rule"] if self.rule and not rule else []),
            *(["--abstain-below"] if self.abstains and not usable else []),
            *(["prediction sets"] if self.sets else []),
        ]
        policy = Policy()
        if rule or abstain_below:
            classes = self.fitted.classes if same_classes else []
            fitted = replace(self.fitted, classes=classes, kappa=kappa, class_totals=class_totals)
            policy = Policy(fitted, None, rule, abstain_below)
        changed = "scores" if same_classes else "classes"
        warning = (
            f"The update changed the {changed}, so the model lost its {' and its '.join(lost)}; "
            f"its rule is now {policy.name}. Run `streamclf decide` again."
        )
        return policy, warning if lost else None

    @property
    def name(self) -> str:
        if self.rule:
            return self.rule.name
        return "most-probable" if self.calibration else "largest-score"

    def facts(self, link: Link) -> Json:
        facts: Json = {"rule": self.name}
        if self.rule and self.fitted:
            facts |= self.rule.facts(self.fitted.classes)
        if isinstance(self.rule, MarginThreshold):
            found = self._probability_at(self.rule.threshold, self.rule.positive, link)
            facts["threshold_probability"] = found
        if isinstance(self.rule, ProbabilityThreshold):
            facts["threshold"] = self._margin_at(self.rule, link)
        if self.calibration:
            facts["calibration"] = self.calibration.method
        if self.abstains:
            facts["abstain_below"] = self.abstain_below
        for key, fact in self.sets.facts().items() if self.sets else ():
            facts[key] = f"{facts[key]} {fact}" if facts.get(key, fact) != fact else fact
        return facts

    def _probability_at(self, margin: float, positive: int, link: Link) -> float | None:
        """Return the positive class's probability at this margin.

        The two scores are made to add up to 1, which suits both vote shares and log odds.
        """
        scores = 0.5 + margin * np.where(np.arange(2) == positive, 0.5, -0.5)
        probabilities = self.probabilities(scores[None], link)
        return None if probabilities is None else float(probabilities[0, positive])

    def _margin_at(self, rule: ProbabilityThreshold, link: Link) -> float | None:
        """Return the margin that flags the same rows as the rule, or None if there is none."""
        steps, unit = range(-(2**61), 2**61), 2.0**-50

        def flags(step: int) -> bool:
            return (self._probability_at(step * unit, rule.positive, link) or 0) > rule.probability

        if flags(steps[0]) or not flags(steps[-1]):
            return None
        return round(steps[bisect_left(steps, True, key=flags)] * unit, 12)
