"""The rules of least cost, which need no data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamclf.arrays import Floats
from streamclf.decisions.least_cost import LeastCost
from streamclf.errors import UsageError, listing
from streamclf.features.labels.classes import Classes
from streamclf.jobs.decide.options import DecideOptions
from streamclf.options import ByClass, check_number
from streamclf.results import JobLog
from streamclf.sources.sheets.class_tables import read_costs


def least_cost(asked: DecideOptions, classes: Classes, log: JobLog) -> LeastCost | None:
    if asked.error_weights is not None:
        weights = _by_class(asked.error_weights, classes, "--error-weights", "balanced")
        return LeastCost(error_weights=weights)
    costs = None if asked.costs is None else _costs(asked.costs, classes, log)
    if asked.priors is None:
        return None if costs is None else LeastCost(costs)
    priors = _by_class(asked.priors, classes, "--priors", "uniform")
    if not isinstance(asked.priors, str) and abs(priors.sum() - 1) > 1e-6:
        log.warn(f"--priors add up to {priors.sum():g}, so they were scaled to add up to 1.")
    return LeastCost(costs, priors / priors.sum())


def _costs(table: Any, classes: Classes, log: JobLog) -> Floats:
    costs = read_costs(table, classes)
    if not np.ptp(costs, axis=1).any():
        raise UsageError("Under these costs no prediction is better than another. Mend them.")
    if len(odd := np.flatnonzero(costs.diagonal() > costs.min(axis=1))):
        log.warn(
            f"For class {listing(classes.texts[k] for k in odd)} the right answer costs more "
            "than a wrong one. If the table holds gains, negate them."
        )
    return costs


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
