"""Builds the rules that carry no guarantee, and measures how any rule does on held-out rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.decisions import calibration, minimax
from streamclf.decisions.calibration import Calibration
from streamclf.decisions.least_cost import LeastCost
from streamclf.decisions.minimax import MinimaxOffsets
from streamclf.decisions.policy import Link, Policy
from streamclf.errors import DataError, UsageError, listing
from streamclf.features.labels.classes import Classes
from streamclf.fitted.model import FittedModel
from streamclf.jobs.decide.options import DecideOptions
from streamclf.jobs.decide.passes import HeldOutScores
from streamclf.options import ByClass, check_number
from streamclf.results import JobLog
from streamclf.rows.scan import MERGE_COPIES
from streamclf.scoring.quality import share
from streamclf.sources.class_tables import read_costs
from streamclf.summaries.scores import ArraySums, ScoredRows

_FEW_ROWS = 10


def least_cost(asked: DecideOptions, classes: Classes, log: JobLog) -> LeastCost | None:
    """Return the rule for --costs, --priors or --error-weights, or None if none was given."""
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


def require_every_class(model: FittedModel, rows: HeldOutScores, flag: str, log: JobLog) -> None:
    counts, texts = rows.first.sample.class_rows, model.classes.texts
    if not counts.all():
        raise DataError(
            f"{flag} needs rows of every class, and the {rows.labelled:,} used have none of "
            f"{listing(texts[k] for k in np.flatnonzero(counts == 0))}. Give more data."
        )
    if len(few := np.flatnonzero(counts < _FEW_ROWS)):
        log.warn(
            f"The data has under {_FEW_ROWS} rows of class {listing(texts[k] for k in few)}, so "
            f"{flag} is rough. Give more data."
        )


def fit_calibration(model: FittedModel, rows: HeldOutScores) -> Calibration:
    sample, classes = rows.first.sample, len(model.classes)
    size = calibration.hessian_bytes(classes)
    rows.require_memory(MERGE_COPIES * size, f"Calibrating {classes:,} classes")

    def terms_of_all(trial: Calibration) -> ArraySums:
        return rows.reduce(partial(trial.terms, sample.class_rows), "Calibrating", size)

    return calibration.solve(sample, terms_of_all)


def fit_offsets(policy: Policy, rows: HeldOutScores) -> MinimaxOffsets:
    def wrong_in_all(offsets: Floats) -> Floats:
        return rows.reduce(partial(_wrong_weight, policy, offsets), "Balancing").arrays[0]

    sample = rows.first.sample
    return minimax.solve(replace(sample, rows=_by_merit(policy, sample.rows)), wrong_in_all)


def _by_merit(policy: Policy, rows: ScoredRows) -> ScoredRows:
    return replace(rows, scores=policy.merits(rows.scores))


def _wrong_weight(policy: Policy, offsets: Floats, rows: ScoredRows) -> ArraySums:
    return ArraySums((minimax.wrong_weight(_by_merit(policy, rows), offsets),))


class AlertCounts(NamedTuple):
    rows: float  # with a label or without
    alerts: float
    negatives: float
    false_alarms: float
    positives: float
    hits: float

    @staticmethod
    def of_labelled(negatives: float, alarms: float, positives: float, hits: float) -> AlertCounts:
        return AlertCounts(negatives + positives, alarms + hits, negatives, alarms, positives, hits)

    def figures(self) -> Json:
        recall = share(self.hits, self.positives)
        return {
            "alert_share": share(self.alerts, self.rows),
            "precision": share(self.hits, self.hits + self.false_alarms),
            "recall": recall,
            "false_alarm": share(self.false_alarms, self.negatives),
            "miss": 1 - recall,
        }


def measure(
    model: FittedModel, policy: Policy, rows: HeldOutScores, alerts: bool, sets: bool
) -> Json:
    """Return the figures of the alerts and sets. It makes a pass unless every row was sampled."""
    if not (alerts or sets):
        return {}
    policy, positive = replace(policy, abstain_below=None), model.classes.positive
    of_rows = partial(_sums, policy, model.predictor.link, positive if alerts else None, sets)
    sample = rows.first.sample.rows
    whole = len(sample) == rows.rows
    sums = of_rows(sample) if whole else rows.reduce(of_rows, "Measuring", every_row=True)
    counts, members = sums.arrays
    figures = AlertCounts(*counts).figures() if alerts else {}
    return figures | ({"mean_set_size": members / rows.rows} if sets else {})


def _sums(
    policy: Policy, link: Link, positive: int | None, sets: bool, rows: ScoredRows
) -> ArraySums:
    counts = np.zeros(len(AlertCounts._fields))
    if positive is not None and len(rows):
        flagged = policy.decide(rows.scores, link) == positive
        kinds = (np.ones(len(rows), bool), rows.y == 1 - positive, rows.y == positive)
        counts[:] = [rows.weights @ each for kind in kinds for each in (kind, kind & flagged)]
    members = policy.members(rows.scores, link).sum() if sets else 0
    return ArraySums((counts, np.array(members, float)))
