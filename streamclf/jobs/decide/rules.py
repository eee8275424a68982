"""The calibration and the minimax rule, which are fitted on labelled rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamclf.arrays import Floats
from streamclf.decisions import calibration, minimax
from streamclf.decisions.calibration import Calibration
from streamclf.decisions.minimax import MinimaxOffsets
from streamclf.decisions.policy import Policy
from streamclf.errors import DataError, listing
from streamclf.fitted.model import FittedModel
from streamclf.jobs.decide.passes import HeldOutScores
from streamclf.results import JobLog
from streamclf.rows.scan import MERGE_COPIES
from streamclf.summaries.scores import ArraySums, ScoredRows

_FEW_ROWS = 10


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
