"""How a new rule does on the rows that it was given, before any abstention."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamclf.arrays import Json
from streamclf.decisions.policy import Link, Policy
from streamclf.fitted.model import FittedModel
from streamclf.jobs.decide.passes import HeldOutScores
from streamclf.scoring.quality import share
from streamclf.summaries.scores import ArraySums, ScoredRows


class AlertCounts(NamedTuple):
    rows: float  # with a label or without
    alerts: float
    negatives: float
    false_alarms: float
    positives: float
    hits: float

    @staticmethod
    def of_labelled(
        negatives: float, false_alarms: float, positives: float, hits: float
    ) -> AlertCounts:
        totals = negatives + positives, false_alarms + hits
        return AlertCounts(*totals, negatives, false_alarms, positives, hits)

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
