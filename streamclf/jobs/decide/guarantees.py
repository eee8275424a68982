"""The rules with a guarantee, which are set on the raw scores of held-out rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamclf.arrays import Json
from streamclf.decisions import conformal, thresholds
from streamclf.decisions.conformal import ConformalSets, ConformityGroups
from streamclf.decisions.policy import Link
from streamclf.decisions.thresholds import (
    AlertLimit,
    MarginThreshold,
    PrecisionFloor,
    RecallFloor,
    Threshold,
    margins,
)
from streamclf.errors import DataError, listing
from streamclf.fitted.model import FittedModel
from streamclf.jobs.decide.options import DEFAULT_CONFIDENCE, DecideOptions
from streamclf.jobs.decide.passes import HeldOutScores, Summariser
from streamclf.jobs.decide.rules import AlertCounts
from streamclf.learning.tasks import CHANGED
from streamclf.results import JobLog
from streamclf.summaries import order
from streamclf.summaries.order import BitPrefix, TopValues
from streamclf.summaries.score_bins import BinGrid, ScoreBins, key_values
from streamclf.summaries.scores import ScoredRows

_BINS, _CUTS = 1 << 17, 1 << 16


def _positive(model: FittedModel) -> int:
    assert model.classes.positive is not None
    return model.classes.positive


def summarisers(model: FittedModel, asked: DecideOptions) -> dict[str, Summariser]:
    """Return, by flag, the function that summarises scores for each guarantee in the first pass."""
    wanted: dict[str, Summariser] = {}
    for flag in asked.guarantees:
        if flag == "--coverage":
            wanted[flag] = partial(_conformities, _groups(model, asked), model.predictor.link)
        elif flag == "--min-precision":
            wanted[flag] = partial(_binned, _positive(model), BinGrid(_BINS))
        else:
            wanted[flag] = partial(_highest, _positive(model), flag, BitPrefix())
    return wanted


def _highest(positive: int, flag: str, within: BitPrefix, rows: ScoredRows) -> TopValues:
    """Summarise the margins towards the answer that the flag limits, in the rows that it counts."""
    limited = 1 - positive if flag == "--min-recall" else positive
    scores = rows.scores if flag == "--max-alerts" else rows.scores[rows.y != limited]
    return within.summarise(margins(scores, limited))


def _binned(positive: int, grid: BinGrid, rows: ScoredRows) -> ScoreBins:
    return ScoreBins.of(margins(rows.scores, positive), rows.y == positive, rows.weights, grid)


def _groups(model: FittedModel, asked: DecideOptions) -> ConformityGroups:
    return ConformityGroups(len(model.classes) if asked.per_class else 1)


def _conformities(groups: ConformityGroups, link: Link, rows: ScoredRows) -> ScoreBins:
    rows = rows.labelled()
    conformities = link(rows.scores) if link else rows.scores
    return groups.bins(conformities[np.arange(len(rows)), rows.y], rows.y)


def fit_threshold(
    model: FittedModel, rows: HeldOutScores, asked: DecideOptions
) -> tuple[MarginThreshold, Json]:
    """Return the rule, and its figures on these rows if the search has already counted them."""
    confidence = float(asked.confidence or DEFAULT_CONFIDENCE)
    if asked.min_precision is not None:
        return _min_precision(model, rows, float(asked.min_precision), confidence)
    if asked.min_recall is not None:
        return _min_recall(model, rows, float(asked.min_recall), confidence), {}
    positive, sample, flag = _positive(model), rows.first.sample, asked.guarantees[0]
    limit, of_all = float(asked.max_alerts or asked.max_false_alarm or 0), bool(asked.max_alerts)
    count = rows.rows if of_all else int(sample.class_rows[1 - positive])
    rank = thresholds.rank(count, limit, 1 - confidence)
    if rank is None:
        negatives = f"negatives (rows of class {model.classes.texts[1 - positive]!r})"
        raise DataError(
            f"{flag} {limit:g} at confidence {confidence:g} needs at least "
            f"{thresholds.negatives_needed(limit, 1 - confidence):,} "
            f"{'rows' if of_all else negatives}, and the data has {count:,}. Give more data, a "
            "higher limit or a lower --confidence."
        )
    found = _order_statistic(rows, flag, positive, count - rank + 1)
    if of_all:
        figures = {} if rows.labelled else AlertCounts(count, found.above, 0, 0, 0, 0).figures()
        return AlertLimit(found.value, positive, limit, confidence, count), figures
    rule = Threshold(found.value, positive, limit, confidence, count, rank)
    caught = rule.decide(sample.rows.scores[sample.rows.y == positive]) == positive
    positives = rows.rows - count
    hits = caught.mean() * positives if positives else 0
    return rule, AlertCounts.of_labelled(count, found.above, positives, hits).figures()


def _order_statistic(
    rows: HeldOutScores, flag: str, positive: int, place: int
) -> order.OrderStatistic:
    """Find the margin that is `place`-th from the top, with more passes if it lies deep."""
    largest, above = rows.first.summaries[flag], 0
    while isinstance(found := largest.find(place - above), order.NextPrefix):
        above += found.above
        of_rows = partial(_highest, positive, flag, found.within)
        largest = rows.reduce(of_rows, "Ranking", order.BYTES, every_row=True)
        if largest.counts.sum() != found.inside:
            raise DataError(CHANGED)
    return replace(found, above=above + found.above)


def _min_recall(
    model: FittedModel, rows: HeldOutScores, wanted: float, confidence: float
) -> RecallFloor:
    positive = _positive(model)
    count = int(rows.first.sample.class_rows[positive])
    if (rank := thresholds.rank(count, 1 - wanted, 1 - confidence)) is None:
        raise DataError(
            f"--min-recall {wanted:g} at confidence {confidence:g} needs at least "
            f"{thresholds.negatives_needed(1 - wanted, 1 - confidence):,} positives (rows of class "
            f"{model.classes.texts[positive]!r}), and the data has {count:,}. Give more data, a "
            "lower recall or a lower --confidence."
        )
    found = _order_statistic(rows, "--min-recall", positive, count - rank + 1)
    return RecallFloor(0.0 - found.value, positive, wanted, confidence, count)


def _min_precision(
    model: FittedModel, rows: HeldOutScores, wanted: float, confidence: float
) -> tuple[PrecisionFloor, Json]:
    positive, delta = _positive(model), 1 - confidence
    positives, name = int(rows.first.sample.class_rows[positive]), model.classes.texts[positive]
    asked = f"--min-precision {wanted:g} at confidence {confidence:g}"
    if positives < (needed := thresholds.positives_needed(rows.rows, wanted, delta)):
        raise DataError(
            f"{asked} needs at least {needed:,} positives (rows of class "
            f"{name!r}), and the data has {positives:,}. Give more data, "
            "a lower precision or a lower --confidence."
        )
    bins, counts = rows.first.summaries["--min-precision"], thresholds.candidates(rows.rows)
    while True:
        hits, alarms = (np.append(0, w[::-1].cumsum()) for w in (bins.positive, bins.negative))
        above = (hits + alarms).searchsorted(counts, "right") - 1  # bins above each candidate
        hits, alarms, places = hits[above], alarms[above], len(bins.low) - 1 - above
        bounds = thresholds.lower_bounds(hits, alarms, delta)
        if not (bounds >= wanted).any():
            raise DataError(
                f"No threshold reaches {asked}: the most that these {rows.rows:,} rows can promise "
                f"is {np.floor(1000 * bounds.max()) / 1000:g}. Ask for less, give more rows, or "
                f"fit a better model. The precision is that of class {name!r}; --positive names "
                "the other."
            )
        best = np.flatnonzero(bounds >= wanted)[-1]
        place = places[best]
        if hits[best] + alarms[best] == counts[best] or bins.low[place] == bins.high[place]:
            break
        # The bound needs the candidate's exact value, so another pass splits its bin.
        grid = bins.cut(_CUTS * (np.arange(len(bins.low)) == place))
        bins = rows.reduce(partial(_binned, positive, grid), "Ranking", order.BYTES)
    threshold = float(key_values(bins.high)[place])
    rule = PrecisionFloor(threshold, positive, wanted, confidence, rows.rows)
    found = AlertCounts.of_labelled(rows.rows - positives, alarms[best], positives, hits[best])
    return rule, found.figures()


def fit_sets(
    model: FittedModel, rows: HeldOutScores, asked: DecideOptions, log: JobLog
) -> ConformalSets:
    coverage, counts = float(asked.coverage or 0), rows.first.sample.class_rows
    needed, texts = conformal.rows_needed(coverage), np.array(model.classes.texts, object)
    if (most := counts.max() if asked.per_class else rows.labelled) < needed:
        which = "rows of a class" if asked.per_class else "rows"
        raise DataError(
            f"--coverage {coverage:g} needs at least {needed:,} {which}, and the data has "
            f"{most:,}. Give more data, or a lower coverage."
        )
    if asked.per_class and (counts < needed).any():
        log.warn(
            f"The data has under {needed:,} rows of class {listing(texts[counts < needed])}, so "
            "every set holds such a class. Give more data."
        )
    elif not counts.all():
        log.warn(
            f"The data has no row of class {listing(texts[counts == 0])}. Coverage is an average "
            "over rows like these, so it says nothing of such a class; --per-class does."
        )
    floors = _groups(model, asked).floors(rows.first.summaries["--coverage"], coverage)
    return ConformalSets(coverage, bool(asked.per_class), rows.labelled, floors)
