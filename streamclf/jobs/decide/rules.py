"""The calibration and the rules that are fitted on labelled rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.decisions import calibration, minimax, neyman_pearson
from streamclf.decisions.calibration import ANY_REACH, LOG_ODDS_REACH, Calibration
from streamclf.decisions.minimax import MinimaxOffsets
from streamclf.decisions.neyman_pearson import Threshold
from streamclf.decisions.policy import Policy
from streamclf.errors import DataError, listing
from streamclf.fitted.model import FittedModel
from streamclf.jobs.decide.passes import HeldOutScores, negatives_in
from streamclf.results import JobLog
from streamclf.rows.scan import MERGE_COPIES
from streamclf.rows.tasks import CHANGED
from streamclf.summaries import order
from streamclf.summaries.scores import ArraySums, ScoredRows

_FEW_ROWS = 10


def require_every_class(model: FittedModel, rows: HeldOutScores, flag: str, log: JobLog) -> None:
    counts, texts = rows.first.sample.class_rows, model.classes.texts
    if not counts.all():
        raise DataError(
            f"{flag} needs rows of every class, and the {rows.rows:,} used have none of "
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
    reach = LOG_ODDS_REACH if model.predictor.has_probabilities else ANY_REACH

    def terms_of_all(trial: Calibration) -> ArraySums:
        return rows.reduce(partial(trial.terms, sample.class_rows), "Calibrating", size)

    return calibration.solve(sample, reach, terms_of_all)


def fit_offsets(policy: Policy, rows: HeldOutScores) -> MinimaxOffsets:
    def wrong_in_all(offsets: Floats) -> Floats:
        return rows.reduce(partial(_wrong_weight, policy, offsets), "Balancing").arrays[0]

    sample = rows.first.sample
    return minimax.solve(replace(sample, rows=_by_merit(policy, sample.rows)), wrong_in_all)


def _by_merit(policy: Policy, rows: ScoredRows) -> ScoredRows:
    return replace(rows, scores=policy.merits(rows.scores))


def _wrong_weight(policy: Policy, offsets: Floats, rows: ScoredRows) -> ArraySums:
    return ArraySums((minimax.wrong_weight(_by_merit(policy, rows), offsets),))


def fit_threshold(
    model: FittedModel, rows: HeldOutScores, alpha: float, confidence: float, log: JobLog
) -> tuple[Threshold, Json]:
    """The rule, and how it does on these rows."""
    positive, texts, sample = model.classes.positive, model.classes.texts, rows.first.sample
    assert positive is not None
    negatives = int(sample.class_rows[1 - positive])
    rank = neyman_pearson.rank(negatives, alpha, 1 - confidence)
    if rank is None:
        raise DataError(
            f"--max-false-alarm {alpha:g} at confidence {confidence:g} needs at least "
            f"{neyman_pearson.negatives_needed(alpha, 1 - confidence):,} negatives (rows of class "
            f"{texts[1 - positive]!r}), and the data has {negatives:,}. Give more data, a higher "
            "limit or a lower --confidence."
        )
    found = _order_statistic(rows, positive, negatives - rank + 1)
    rule = Threshold(found.value, positive, alpha, confidence, negatives, rank)
    caught = rule.decide(sample.rows.scores[sample.rows.y == positive]) == positive
    if len(caught) and not caught.any():
        log.warn(
            f"No row of class {texts[positive]!r} scores above the threshold, so all are missed. "
            "Raise the limit, or use a model whose scores are better or tie less (a larger --k)."
        )
    miss = 1 - caught.mean() if len(caught) else None
    return rule, {"false_alarm": found.above / negatives, "miss": miss}


def _order_statistic(rows: HeldOutScores, positive: int, place: int) -> order.OrderStatistic:
    """The negatives' margin that is `place`-th from the top."""
    largest, above = rows.first.negatives, 0
    assert largest
    while isinstance(found := largest.find(place - above), order.NextPrefix):
        above += found.above
        largest = rows.reduce(partial(negatives_in, found.within, positive), "Ranking", order.BYTES)
        if largest.counts.sum() != found.inside:
            raise DataError(CHANGED)
    return replace(found, above=above + found.above)
