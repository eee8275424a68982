"""`--against`: scores a second model on the same rows, and reports the gains with 95% intervals.

A gain is a weighted mean of differences, row by row, and its interval is a score interval that
allows for their skew. Where a few rows decide a gain, as with a rare class, the rows that would
show its spread may be missing altogether. So each variance also counts imagined rows of that kind.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.decisions.thresholds import margins
from streamclf.errors import DataError, listing
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedRowFinder
from streamclf.results import JobLog
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import Runtime
from streamclf.scoring.quality import SIGNIFICANCE
from streamclf.scoring.scorer import Scorer
from streamclf.scoring.training_rows import fitted_rows_in
from streamclf.sources.contract import AsFitted, Shard
from streamclf.summaries.outcomes import Outcomes, clipped_logs, log_losses
from streamclf.summaries.scores import ScoredRows, ScoreSample

_ENDS = ("", "_low", "_high")
SAMPLE_ROWS, ALL_SAMPLE_ROWS = 1 << 15, 1 << 17  # of a class: in one slice, and in all together
SAMPLE_ROW_BYTES = 2 * 40  # for a row of each class
_POWERS = np.arange(4)


@dataclass(frozen=True)
class Rival:
    """The other model, as the tasks of an evaluation need it."""

    scorer: Scorer
    fitted_rows: FittedRowFinder
    numbers: Array  # its number for each class of the first model, or -1 if it lacks that class
    positive: int | None  # its own number of the positive class, if both have the same two

    @staticmethod
    def bind(
        other: FittedModel, model: FittedModel, positive: int | None, scan: Scan, log: JobLog
    ) -> Rival:
        try:
            scorer, fitted_rows = Scorer.bind(other, scan, log), fitted_rows_in(scan, other, log)
        except DataError as error:
            raise DataError(f"For the model of --against: {error}") from error
        numbers = class_numbers(other, model.classes.texts)
        ranks = positive is not None and same_classes(model, other)
        return Rival(scorer, fitted_rows, numbers, int(numbers[positive]) if ranks else None)

    def shards(self, first: Scorer, scan: Scan, columns: Sequence[str]) -> list[Shard]:
        """Split the scan into shards that a task can score with both models."""
        cutter, other = first, self.scorer
        if other.predictor.block_rows:
            cutter, other = other, cutter
        layout = other.encoder.layout
        random_features = other.encoder.dense_width if other.encoder.random_features else None
        values = layout.row_values(len(other.classes), random_features)
        more = [*columns, *layout.columns, *self.fitted_rows.columns]
        return cutter.shards(scan, more, more_values=values)

    def compare(
        self, scores: Floats, own: Outcomes, probabilities: Floats | None, unknown: Sequence[str]
    ) -> Floats:
        """Return a row's gains in accuracy and log loss, its disagreement, and the rival's margin.

        `own` and `probabilities` are the first model's, and `unknown` the classes that it lacks.
        """
        classes, found = self.scorer.classes, np.zeros((len(own), 4))
        numbers = np.append(self.numbers, _found(self.scorer, unknown))
        truth = np.where(numbers < 0, len(classes), numbers)[own.truth]
        found[:, 0] = 1.0 * (own.decided == own.truth) - (self.scorer.decide(scores) == truth)
        if probabilities is not None and self.scorer.has_probabilities:
            theirs, shared = self.scorer.probabilities(scores), self.numbers >= 0
            found[:, 1] = log_losses(theirs, truth) - log_losses(probabilities, own.truth)
            gaps = clipped_logs(probabilities[:, shared])
            gaps -= clipped_logs(theirs[:, self.numbers[shared]])
            found[:, 2] = np.einsum("ij,ij->i", gaps, gaps) / shared.sum()
        if self.positive is not None:
            found[:, 3] = margins(scores, self.positive)
        return found


def _found(model: FittedModel | Scorer, texts: Sequence[str]) -> Array:
    return np.array([-1 if (k := model.classes.find(t)) is None else k for t in texts], np.int64)


def class_numbers(other: FittedModel, texts: Sequence[str]) -> Array:
    """Return the other model's number of each class, or -1. It must know at least one."""
    if (numbers := _found(other, texts)).max() < 0:
        raise DataError(
            f"The two models share no class: this one has {listing(texts)}, and that of --against "
            f"has {listing(other.classes.texts)}. Give two models of the same label."
        )
    return numbers


def same_classes(model: FittedModel, other: FittedModel) -> bool:
    numbers = class_numbers(other, model.classes.texts)
    return sorted(numbers) == list(range(len(other.classes)))


def open_for_both(
    data: Selection, runtime: Runtime, model: FittedModel, other: FittedModel
) -> Scan:
    """Open the data so that each model's columns read as they did in its fit."""
    one, two = model.as_fitted, other.as_fitted
    texts, literal = {*one.text_keys, *two.text_keys}, {*one.literal, *two.literal}
    columns = sorted({*one.columns, *two.columns})
    scan = Scan.open(
        data, runtime, AsFitted(sorted(texts), sorted(literal), columns, one.classes, cube=one.cube)
    )
    for each in (model, other):
        own = each.as_fitted
        imposed = (texts - {*own.text_keys}) | (literal - {*own.literal})
        if disputed := imposed & {*each.encoder.layout.columns} & scan.catalog.columns.keys():
            alone = Scan.open(data, runtime, own).catalog.columns
            if names := [n for n in disputed if alone[n].type != scan.catalog.columns[n].type]:
                raise DataError(
                    f"The two models read {listing(sorted(names))} as different types, so one "
                    "pass cannot serve both. Evaluate each alone, or fit the older one again."
                )
    return scan


def share_memory(scorer: Scorer, rival: Rival, scan: Scan) -> tuple[Scorer, Rival]:
    """Divide a task's memory between the models that search in blocks, as k-NN does."""
    both = scorer, rival.scorer
    if not (searching := sum(bool(each.predictor.block_rows) for each in both)):
        return scorer, rival
    room = 3 * scan.runtime.budget.task_bytes // 4 // searching  # the rest is for the batch
    one, two = (replace(each, predictor=each.predictor.within(room)) for each in both)
    return one, replace(rival, scorer=two)


def gain_names(model: FittedModel, other: FittedModel) -> list[str]:
    """The figures that both models have."""
    possible = {
        "auc": same_classes(model, other) and len(model.classes) == 2,
        "log_loss": all(
            each.predictor.has_probabilities or each.policy.calibrated for each in (model, other)
        ),
        "accuracy": True,
    }
    return [name for name in possible if possible[name]]


def gain_figures(
    names: Sequence[str], own: Json, sums: PairedSums | None = None, other_auc: float | None = None
) -> Json:
    """Return the other model's figures and the gains over them. Without rows they are null."""
    found: Json = {}
    if sums is not None:
        found |= sums.accuracy_gain()
        found["accuracy"] = np.clip(own["accuracy"] - found["accuracy_gain"], 0, 1)
        if "log_loss" in names:
            found |= sums.log_loss_gain()
            found["log_loss"] = own["log_loss"] + found["log_loss_gain"]
        if other_auc is not None:
            found |= sums.auc_gain(own["auc"] - other_auc) | {"auc": other_auc}
    keys = (key for name in names for key in (name, *(f"{name}_gain{end}" for end in _ENDS)))
    return {key: found.get(key) for key in keys}


def rival_warnings(
    model: FittedModel, other: FittedModel, report: Mapping[str, Json]
) -> Iterator[str]:
    if not same_classes(model, other):
        yield (
            f"The models have different classes: {listing(model.classes.texts)} against "
            f"{listing(other.classes.texts)}. A row of a class that a model lacks is an error of "
            "that model, with a log loss of 36."
        )
    if other.settings.label != model.settings.label:
        yield (
            f"The model of --against was fitted on the label {other.settings.label!r}, and this "
            f"one on {model.settings.label!r}. Both are judged by the same label here."
        )
    if count := report["against"]["training_rows"]:
        yield (
            f"{count:,} of the rows were training rows of the model of --against, so the gains "
            "are too low. Evaluate on rows that neither model was fitted on."
        )


@dataclass(frozen=True)
class PairedSums:
    """The mergeable summary of two models' results on the same rows."""

    powers: Floats  # (2, 4, 4): Σ wⁱdʲ, where d is a row's gain in accuracy, and then in log loss
    disagreement: float  # Σ w·d² in log loss, had each row's class been drawn uniformly
    class_squares: Floats  # Σ w² of the negative and of the positive rows
    margins: ScoreSample  # of those rows; its two columns are the two models' margins

    @staticmethod
    def of(differences: Floats, weights: Floats, ranked: ScoredRows, size: int) -> PairedSums:
        """`differences` holds each row's gains in accuracy and log loss, and its disagreement."""
        w = np.vander(weights, 4, increasing=True).T
        powers = np.stack([w @ np.vander(d, 4, increasing=True) for d in differences.T[:2]])
        squares = np.bincount(ranked.y, ranked.weights**2, 2).astype(np.float64)
        sample = ScoreSample.of(size, ranked)
        return PairedSums(powers, float(weights @ differences[:, 2]), squares, sample)

    def merge(self, other: PairedSums) -> PairedSums:
        size = min(self.margins.size, other.margins.size)
        return PairedSums(
            self.powers + other.powers,
            self.disagreement + other.disagreement,
            self.class_squares + other.class_squares,
            replace(self.margins, size=size).merge(other.margins),
        )

    def within(self, size: int) -> PairedSums:
        """A copy that samples at most `size` rows of each class."""
        if size >= self.margins.size:
            return self
        rows = ScoreSample.of(size, self.margins.rows).rows
        return replace(self, margins=replace(self.margins, size=size, rows=rows))

    def accuracy_gain(self) -> Json:
        """The gain in accuracy. Bonett and Price's interval adds a pseudo-row won by each model."""
        return _mean_gain("accuracy_gain", self.powers[0], 2, limit=1)

    def log_loss_gain(self) -> Json:
        """The gain in log loss. Its interval adds two pseudo-rows with uniformly drawn classes."""
        imagined = 2 * self.disagreement / self.powers[1, 1, 0]
        return _mean_gain("log_loss_gain", self.powers[1], imagined, limit=np.inf)

    def auc_gain(self, gain: float) -> Json:
        """Put DeLong's interval around the gain. Its spread is estimated from the sample.

        Each class gets one pseudo-row, which scores like a row of the other class.
        """
        rows, totals = self.margins.rows, self.margins.class_totals
        sizes = totals**2 / self.class_squares
        variance = skew = 0.0
        for k, sign in enumerate((-1, 1)):
            own, others = rows.take(rows.y == k), rows.take(rows.y != k)
            d, w = sign * _rank_gaps(own.scores, others), own.weights / own.weights.sum()
            errors, sampled = w * (d - w @ d), 1 / (sizes[k] * (w @ w))
            imagined = np.average(_rank_gaps(others.scores, others) ** 2, weights=others.weights)
            variance += sampled * (errors @ errors) + imagined / sizes[k] ** 2
            skew += sampled**2 * (errors**3).sum()
        return _interval("auc_gain", gain, variance, skew, sizes.min(), limit=1)


def _rank_gaps(margins: Floats, among: ScoredRows) -> Floats:
    """For each row, the share of `among` that the first model puts below it, less the second's."""
    first, second = (_share_below(margins[:, m], among.scores[:, m], among.weights) for m in (0, 1))
    return first - second


def _share_below(values: Floats, among: Floats, weights: Floats) -> Floats:
    """The share of the weight that lies below each value. A tie counts half."""
    order: Array = among.argsort()
    ranked, below = among[order], np.append(0, weights[order].cumsum()) / weights.sum()
    return (below[ranked.searchsorted(values)] + below[ranked.searchsorted(values, "right")]) / 2


def _mean_gain(name: str, powers: Floats, imagined: float, limit: float) -> Json:
    """The mean of d, from `powers[i, j]` = Σ wⁱdʲ. `imagined` is Σ d² of the pseudo-rows."""
    sums = powers / powers[1, 0] ** _POWERS[:, None]
    mean, size = sums[1, 1], 1 / sums[2, 0]
    variance = max(sums[2, :3] @ [mean**2, -2 * mean, 1], 0) + imagined / size**2
    skew = sums[3] @ [-(mean**3), 3 * mean**2, -3 * mean, 1]
    return _interval(name, mean, variance, skew, size, limit)


def _interval(
    name: str, gain: float, variance: float, skew: float, size: float, limit: float
) -> Json:
    """The g with (g - gain)² ≤ t²·(variance + (g - gain)·skew / variance), on `size` rows.

    `skew` is the estimate's third central moment. For a count, this is Wilson's interval.
    """
    from scipy.special import stdtrit

    t = stdtrit(max(size - 1, 1), 1 - SIGNIFICANCE / 2)
    shift = t * t * skew / (2 * variance) if variance else 0
    half = np.sqrt(t * t * variance + shift * shift)
    # The skew is itself a noisy estimate, so it may widen a side but never narrows the other.
    plain = t * np.sqrt(variance)
    low, high = gain - max(half - shift, plain), gain + max(half + shift, plain)
    return {name: gain, f"{name}_low": max(low, -limit), f"{name}_high": min(high, limit)}
