"""`--against`: scores a second model on the same rows, and reports the first one's gains."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.decisions.thresholds import margins
from streamclf.errors import DataError, listing
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedRowFinder
from streamclf.jobs.evaluate.gains import PairedSums
from streamclf.results import JobLog
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import Runtime
from streamclf.scoring.scorer import Scorer
from streamclf.scoring.training_rows import fitted_rows_in
from streamclf.sources.contract import AsFitted, Shard
from streamclf.summaries.outcomes import Outcomes, clipped_logs, log_losses

_ENDS = ("", "_low", "_high")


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
