"""The options of `decide`, and the rules that follow from them with no data."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from streamclf.arrays import Floats
from streamclf.decisions.least_cost import LeastCost
from streamclf.errors import UsageError, listing
from streamclf.features.classes import Classes
from streamclf.options import ByClass, check_number, check_switch
from streamclf.results import JobLog
from streamclf.sources.sheets.class_tables import read_costs

DEFAULT_CONFIDENCE = 0.95


@dataclass(frozen=True)
class DecideOptions:
    costs: Any = None
    priors: ByClass = None
    error_weights: ByClass = None
    minimax: bool = False
    max_false_alarm: float | None = None
    confidence: float | None = None
    calibrate: bool = False
    abstain_below: float | None = None
    positive: Any = None
    label: str | None = None
    weight: str | None = None

    @property
    def rules(self) -> list[str]:
        """The flags of the rules that are asked for."""
        asked = {
            "--costs": self.costs is not None,
            "--priors": self.priors is not None,
            "--error-weights": self.error_weights is not None,
            "--minimax": self.minimax,
            "--max-false-alarm": self.max_false_alarm is not None,
        }
        return [flag for flag, given in asked.items() if given]

    @property
    def reading(self) -> list[str]:
        """The flags that need data."""
        fitted = [flag for flag in self.rules if flag in ("--minimax", "--max-false-alarm")]
        return fitted + ["--calibrate"] * bool(self.calibrate)

    def check(self, has_data: bool) -> None:
        check_switch("--minimax", self.minimax)
        check_switch("--calibrate", self.calibrate)
        if not (self.rules or self.calibrate or self.abstain_below is not None):
            raise UsageError(
                "Give a rule: --costs, --priors, --error-weights, --minimax, --max-false-alarm, "
                "--calibrate or --abstain-below."
            )
        if len(self.rules) > 1 and self.rules != ["--costs", "--priors"]:
            raise UsageError(
                f"{' and '.join(self.rules)} are different rules. Give one; only --priors may "
                "join --costs."
            )
        if self.abstain_below is not None:
            check_number("--abstain-below", self.abstain_below, 0, 1)
        self._check_false_alarm()
        if self.reading and not has_data:
            raise UsageError(f"{self.reading[0]} needs labelled DATA that was not in the fit.")
        for flag, value in (("--label", self.label), ("--weight", self.weight)):
            if value is not None and not has_data:
                raise UsageError(f"{flag} applies only to DATA, and none is given. Leave it out.")

    def _check_false_alarm(self) -> None:
        if self.max_false_alarm is None:
            for flag, value in (("--confidence", self.confidence), ("--positive", self.positive)):
                if value is not None:
                    raise UsageError(f"{flag} applies only with --max-false-alarm. Leave it out.")
            return
        _check_share("--max-false-alarm", self.max_false_alarm, "0.05 for 5%")
        if self.confidence is not None:
            _check_share("--confidence", self.confidence, "0.95 for 95%")
        if self.weight is not None:
            raise UsageError(
                "--max-false-alarm counts each row once, and its guarantee does not hold for "
                "weighted rows. Leave --weight out."
            )

    def least_cost(self, classes: Classes, log: JobLog) -> LeastCost | None:
        if self.error_weights is not None:
            weights = _by_class(self.error_weights, classes, "--error-weights", "balanced")
            return LeastCost(error_weights=weights)
        if self.costs is None and self.priors is None:
            return None
        return LeastCost(self._costs(classes, log), self._priors(classes, log))

    def _costs(self, classes: Classes, log: JobLog) -> Floats | None:
        if self.costs is None:
            return None
        costs = read_costs(self.costs, classes)
        if not np.ptp(costs, axis=1).any():
            raise UsageError("Under these costs no prediction is better than another. Mend them.")
        if len(odd := np.flatnonzero(costs.diagonal() > costs.min(axis=1))):
            log.warn(
                f"For class {listing(classes.texts[k] for k in odd)} the right answer costs more "
                "than a wrong one. If the table holds gains, negate them."
            )
        return costs

    def _priors(self, classes: Classes, log: JobLog) -> Floats | None:
        if self.priors is None:
            return None
        priors = _by_class(self.priors, classes, "--priors", "uniform")
        if not isinstance(self.priors, str) and abs(priors.sum() - 1) > 1e-6:
            log.warn(f"--priors add up to {priors.sum():g}, so they were scaled to add up to 1.")
        return priors / priors.sum()


def _check_share(flag: str, value: Any, example: str) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1 and 1 - float(value) < 1):
        raise UsageError(f"{flag} must lie strictly between 0 and 1, as {example}, not {value!r}.")


def _by_class(choice: ByClass, classes: Classes, flag: str, word: str) -> Floats:
    if isinstance(choice, str) and choice == word:
        return np.ones(len(classes))
    if not isinstance(choice, Mapping):
        raise UsageError(f"{flag} is {word!r} or a number by class, as a dict, not {choice!r}.")
    for name, value in choice.items():
        check_number(f"{flag} for {name!r}", value, 0, 1e100)
    values = classes.arrange(choice, flag)
    if not values.any():
        raise UsageError(f"{flag} gives every class 0. Give one of them more.")
    return values
