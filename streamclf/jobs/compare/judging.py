"""The fitted candidates on the held-out rows: their errors, their order, and advice."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.block import FeatureBlock
from streamclf.decisions.thresholds import margins
from streamclf.errors import DataError, UsageError, listing
from streamclf.expressions.expression import Expression
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import Classes
from streamclf.fitted.model import FittedModel
from streamclf.jobs.compare.options import RANK_KEYS, CompareOptions
from streamclf.learning.survey import SurveyedRows
from streamclf.learning.tasks import CHANGED
from streamclf.models.contract import Predictor
from streamclf.results import JobLog
from streamclf.rows.scan import batches_of
from streamclf.rows.target import Target
from streamclf.scoring.quality import (
    BIN_BYTES,
    BINS,
    SIGNIFICANCE,
    ranks_well,
    refined,
    share,
    wilson,
)
from streamclf.scoring.scorer import Scorer
from streamclf.sources.contract import Shard
from streamclf.summaries.outcomes import log_losses
from streamclf.summaries.score_bins import BinGrid, ScoreBins
from streamclf.summaries.scores import ArraySums

NEAREST = "1-NN"  # this is also scored when k-NN is a candidate
_Rows = tuple[FeatureBlock, Array, Floats]  # x, the true classes and the weights


def judge(
    rows: SurveyedRows, models: Mapping[str, FittedModel], asked: CompareOptions, log: JobLog
) -> Json:
    """Score the models on the held-out rows. The result's `passes` leaves out those of the fits."""
    (errors, passes), any_model = _score(rows, models, log), next(iter(models.values()))
    held_out, kappa = int(errors.totals[0].sum()), np.append(any_model.kappa, 1)
    if not errors.totals[1] @ kappa:
        remedy = "Give more rows, fewer --folds or a --group with more values."
        raise DataError(
            "No held-out row has a class weight above 0. Widen --holdout."
            if asked.holdout
            else f"No row fell in the held-out fold. {remedy}"
        )
    figures = _figures(models, errors, kappa)
    ranking = _ranked(figures, asked.rank_by, log)
    weights, classes = errors.totals[1] * kappa, any_model.classes
    least = min(ranking, key=lambda entry: entry["error"])
    values = {
        "rows": rows.counts.rows + held_out,
        "fit_rows": rows.counts.rows,
        "held_out_rows": held_out,
        "holdout": asked.holdout,
        "classes": classes.to_json(),
        "dropped": dict(Counter(rows.survey.dropped) + errors.dropped),
        "rank_by": asked.rank_by,
        "best": ranking[0]["model"],
        "ranking": ranking,
        "baseline_error": 1 - weights[:-1].max() / weights.sum(),
        "nn_error": None,
        "bayes_risk_asymptotic": None,
        "passes": passes,
    }
    if NEAREST in errors.wrong:
        values["nn_error"] = error = errors.wrong[NEAREST] @ kappa / weights.sum()
        weighted = rows.target.weight is not None or bool(np.ptp(any_model.kappa))
        low = _bayes_floor(error, len(classes), least, weighted, log)
        values["bayes_risk_asymptotic"] = [low, least["error"]]
    log.warn_all(_warnings(values, errors, classes.texts))
    return values


def _score(
    rows: SurveyedRows, models: Mapping[str, FittedModel], log: JobLog
) -> tuple[ErrorSums, int]:
    """The sums, with bins that are fine enough, and the passes that they took."""
    scan, split = rows.scan, rows.target.split
    assert split
    scorers = {name: Scorer.bind(model, scan, log) for name, model in models.items()}
    slowest = max(scorers.values(), key=lambda scorer: scorer.predictor.block_rows or 0)
    target = replace(rows.target, split=replace(split, held_out=True))
    predictors = {name: scorer.predictor for name, scorer in scorers.items()}
    task = ComparisonTask(slowest.encoder, slowest.classes, predictors, target)
    shards, passes = slowest.shards(scan, target.columns), 1
    size = BIN_BYTES * min(BINS, rows.counts.rows) * len(models) * (len(slowest.classes) == 2)
    errors = scan.reduce(task, shards, "Comparing", size, shard_bytes=64 << 20)

    def bin_again(grids: Mapping[str, BinGrid]) -> Mapping[str, ScoreBins]:
        nonlocal passes
        work = replace(task, predictors={name: predictors[name] for name in grids}, grids=grids)
        again = scan.reduce(work, shards, "Refining the AUC", size, shard_bytes=64 << 20)
        if not np.array_equal(again.totals[0], errors.totals[0]):
            raise DataError(CHANGED)
        passes += 1
        return again.bins

    counts = dict.fromkeys(models, int(errors.totals[0].sum()))
    room = scan.runtime.budget.task_bytes
    bins = dict(refined(errors.bins, counts, bin_again, room, log.warn))
    return replace(errors, bins=bins), passes


def _figures(models: Mapping[str, FittedModel], errors: ErrorSums, kappa: Floats) -> list[Json]:
    """By Bonferroni's rule the intervals hold all at once, so the winner's does too."""
    _, weights, squares = errors.totals
    total, figures = weights @ kappa, []
    for name, model in models.items():
        error = errors.wrong[name] @ kappa / total
        loss, bins = errors.log_losses.get(name), errors.bins.get(name)
        entry = {
            "model": name,
            "error": error,
            "interval": wilson(error, total, squares @ kappa**2, SIGNIFICANCE / len(models)),
            "balanced_error": share(errors.wrong[name], weights)[weights > 0].mean(),
            "log_loss": None if loss is None else loss / weights.sum(),
            "auc": bins and bins.auc.value,
            "average_precision": bins and bins.average_precision.value,
            "fit": model.predictor.facts(),
        }
        figures.append(entry)
    return figures


def _ranked(figures: Sequence[Json], key: str, log: JobLog) -> list[Json]:
    lacking = [entry for entry in figures if entry[key] is None]
    if len(lacking) == len(figures):
        if key != "log_loss":
            raise DataError(f"--rank-by {key} needs held-out rows of both classes. Hold out more.")
        raise UsageError(
            "--rank-by log_loss needs probabilities, and none of these models has them. Add "
            "logistic to --models, or rank by another key."
        )
    if lacking:
        log.warn(f"Ranked last, for lack of probabilities: {listing(e['model'] for e in lacking)}.")
    having = [entry for entry in figures if entry[key] is not None]
    return sorted(having, key=lambda entry: RANK_KEYS[key] * entry[key]) + lacking


def _bayes_floor(
    nn_error: float, classes: int, best: Json, weighted: bool, log: JobLog
) -> float | None:
    """Cover and Hart's lower bound on the Bayes risk, where nothing here contradicts it."""
    if weighted:
        log.warn("The Bayes risk has no low end here: the bound holds only for unweighted rows.")
        return None
    guessing = (classes - 1) / classes
    low = guessing * (1 - math.sqrt(max(1 - nn_error / guessing, 0)))
    if best["error"] >= low:
        return low
    log.warn(
        f"The Bayes risk has no low end here: {best['model']} beats the bound of {low:.2%}. "
        "The bound is asymptotic, and these rows are too few for their dimension."
    )
    return None


def _warnings(values: Json, errors: ErrorSums, texts: Sequence[str]) -> Iterator[str]:
    (rows, weights, _), best = errors.totals, values["ranking"][0]
    if rows[-1]:
        yield f"{rows[-1]:,.0f} held-out rows count as errors: no fitted row has their class."
    if absent := [text for text, count in zip(texts, rows, strict=False) if not count]:
        held = "--holdout" if values["holdout"] else "The held-out fold"
        remedy = "Widen it" if values["holdout"] else "Try fewer --folds"
        yield f"{held} has no row of class {listing(absent)}. {remedy}."
    if not best["interval"][1] >= values["baseline_error"] > 0:
        return
    verdict = (
        f"{best['model']} has an error of {best['error']:.2%} (up to {best['interval'][1]:.2%}), "
        f"and always giving one answer has {values['baseline_error']:.2%}."
    )
    advice = ""
    if values["rank_by"] == "error":
        keys = "average_precision or auc" if len(texts) == 2 else "log_loss or balanced_error"
        advice = f" Where a class is rare, compare with --rank-by {keys}."
    if not any(ranks_well(entry, rows, weights) for entry in values["ranking"]):
        yield f"The best model is no better than the baseline: {verdict}{advice}"
    elif advice:
        yield f"The error says little here, though a model ranks the rows well: {verdict}{advice}"


@dataclass(frozen=True)
class ErrorSums:
    """Sums by true class, with a last entry for the classes that only held-out rows have."""

    totals: Floats  # (3, K + 1): rows, Σw and Σw²
    wrong: Mapping[str, Floats]  # (K + 1,) Σw, for each candidate
    dropped: Counter[str]
    log_losses: Mapping[str, float] = field(default_factory=dict)  # Σw·loss, with probabilities
    bins: Mapping[str, ScoreBins] = field(default_factory=dict)  # of two classes

    def merge(self, other: ErrorSums) -> ErrorSums:
        return ErrorSums(
            self.totals + other.totals,
            _joined_by(np.add, self.wrong, other.wrong),
            self.dropped + other.dropped,
            _joined_by(np.add, self.log_losses, other.log_losses),
            _joined_by(ScoreBins.merge, self.bins, other.bins),
        )


def _joined_by(
    join: Callable[[Any, Any], Any], one: Mapping[str, Any], other: Mapping[str, Any]
) -> dict[str, Any]:
    return {**one, **{name: join(one[name], v) if name in one else v for name, v in other.items()}}


@dataclass(frozen=True)
class ComparisonTask:
    """Candidates that share φ, so each batch is read and encoded once."""

    encoder: Encoder
    classes: Classes
    predictors: Mapping[str, Predictor]
    target: Target
    grids: Mapping[str, BinGrid] = field(default_factory=dict)  # to bin those scores again

    def __call__(self, shards: Sequence[Shard]) -> ErrorSums:
        count = len(self.classes) + 1
        errors, dropped = ErrorSums(np.zeros((3, count)), {}, Counter()), Counter[str]()
        for x, truth, w in self._blocks(shards, dropped):
            errors = errors.merge(self._sums(x, truth, w))
        return replace(errors, dropped=dropped)

    def _sums(self, x: FeatureBlock, truth: Array, w: Floats) -> ErrorSums:
        count, positive = len(self.classes) + 1, self.classes.positive
        totals = np.array([np.bincount(truth, each, count) for each in (None, w, w * w)], float)
        wrong, losses, bins, known = {}, {}, {}, truth < len(self.classes)
        for name, decided, scores in self._answers(x):
            wrong[name] = np.bincount(truth, w * (decided != truth), count).astype(np.float64)
            if scores is not None and (link := self.predictors[name].link):
                losses[name] = float(w @ log_losses(link(scores), truth))
            if scores is not None and positive is not None:
                rows = margins(scores, positive)[known], truth[known] == positive, w[known]
                bins[name] = ScoreBins.of(*rows, self.grids.get(name, BinGrid(BINS)))
        return ErrorSums(totals, wrong, Counter(), losses, bins)

    def _blocks(self, shards: Sequence[Shard], dropped: Counter[str]) -> Iterator[_Rows]:
        wanted = max(predictor.block_rows or 0 for predictor in self.predictors.values())
        waiting: list[_Rows] = []
        for rows in self.target.read(batches_of(shards), dropped):
            raw, _ = self.encoder.layout.extract(rows.batch.table, rows.batch.locate)
            truth = self.classes.encode(rows.labels) % (len(self.classes) + 1)
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights
            waiting.append((self.encoder.encode(raw), truth, weights))
            if sum(len(entry[1]) for entry in waiting) >= wanted:
                yield _joined(waiting)
                waiting = []
        if waiting:
            yield _joined(waiting)

    def _answers(self, x: FeatureBlock) -> Iterator[tuple[str, Array, Floats | None]]:
        from streamclf.models.knn.model import NearestNeighbours

        for name, predictor in self.predictors.items():
            if isinstance(predictor, NearestNeighbours):
                found = predictor.neighbours(x)
                yield NEAREST, found.classes[:, 0], None
                scores = predictor.tally(found)
            else:
                scores = predictor.score(x)
            if np.isnan(scores).any():
                raise DataError(f"Some rows hold values too large for {name}. Rescale them.")
            yield name, scores.argmax(axis=1), scores


def _joined(waiting: list[_Rows]) -> _Rows:
    blocks, truths, weights = zip(*waiting, strict=True)
    return FeatureBlock.join(blocks), np.concatenate(truths), np.concatenate(weights)


def count_sides(target: Target, condition: Expression, shards: Sequence[Shard]) -> ArraySums:
    """The usable rows that the condition leaves, and those that it selects."""
    counts = np.zeros(2)
    for rows in target.read(batches_of(shards), Counter()):
        counts += np.bincount(condition.mask(rows.batch.table), minlength=2)
    return ArraySums((counts,))
