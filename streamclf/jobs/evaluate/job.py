"""Runs `evaluate`: measures a model on labelled rows, overall and for each slice of `--by`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.errors import DataError, LimitError
from streamclf.features.labels.classes import Classes, class_weights
from streamclf.fitted.model import FittedModel
from streamclf.jobs.evaluate import against
from streamclf.jobs.evaluate.importance import DONORS, ImportanceTask
from streamclf.jobs.evaluate.metrics import Metrics, warnings_of
from streamclf.jobs.evaluate.slicing import ALL, SliceKey, Slicing, slice_cells
from streamclf.jobs.evaluate.sums import EvaluationSums, EvaluationTask
from streamclf.jobs.gates import Gates
from streamclf.learning.tasks import CHANGED
from streamclf.options import ByClass, check_switch
from streamclf.results import JobLog, Result
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.rows.target import LABEL_COLUMN, NULL_LABEL, ZERO_WEIGHT, Target
from streamclf.runtime.runtime import RunOptions
from streamclf.scoring import quality as ranking
from streamclf.scoring.drift import Drift
from streamclf.scoring.drift_monitor import DriftMonitor, empty_column_sums
from streamclf.scoring.quality import ALL_BINS, BIN_BYTES, BINS
from streamclf.scoring.scorer import Scorer, check_top, start_scoring
from streamclf.scoring.training_rows import fitted_rows_in
from streamclf.sources.contract import Shard
from streamclf.stores.redaction import redact, secrets_of_url
from streamclf.summaries.outcomes import MAX_CONFUSION_CLASSES, OutcomeSums
from streamclf.summaries.score_bins import BinGrid, ScoreBins

_CURVE_POINTS = 100


@dataclass(frozen=True)
class EvaluateOptions:
    """The options of `evaluate`."""

    label: str | None = None
    weight: str | None = None
    class_weight: ByClass = None
    costs: Any = None
    positive: Any = None
    by: str | None = None
    require: Sequence[str] | str = ()
    ranks: bool = True  # whether the AUC is wanted, which may cost a second pass
    top: int | None = None
    importance: bool = False
    against: FittedModel | None = None


def evaluate(
    model: FittedModel, data: Selection, asked: EvaluateOptions, execution: RunOptions
) -> Result:
    """Return the figures. A failed `--require` is only recorded, for `gates.enforce` to raise."""
    check_top(asked.top, model.classes)
    check_switch("--importance", asked.importance)
    log, metrics = JobLog("evaluate"), _metrics(model, asked)
    label, gates = model.label(asked.label), parse_gates(asked, metrics, data, model)
    other = asked.against
    gained = against.gain_names(model, other) if other else []
    costliest = other if other and other.predictor.block_rows else model
    with start_scoring(costliest, data, execution) as runtime:
        if other:
            scan = against.open_for_both(data, runtime, model, other)
        else:
            scan = Scan.open(data, runtime, model.as_fitted)
        log.table_versions = scan.catalog.table_versions
        log.label_counts = scan.catalog.label_counts
        target = Target.bind(scan, label, asked.weight, seed=model.settings.seed)
        passes = _Passes(model, scan, target, metrics, asked, log)
        found = passes.first
        figures = _figures(model, metrics, found)
        rows = {key: sums.rows for key, sums in found.outcomes.items()}
        room = runtime.budget.task_bytes
        for key, bins in ranking.refined(found.bins, rows, passes.bin_again, room, log.warn):
            figures[key] |= rank_figures(bins, with_curves=key == ALL)
        if other:
            again = partial(passes.bin_again, of_rival=True)
            refined = ranking.refined(found.rival_bins, rows, again, room, log.warn)
            aucs = {key: bins.auc.value for key, bins in refined}
            for key, own in figures.items():
                own["against"] = against.gain_figures(
                    gained, own, found.paired.get(key), aucs.get(key)
                )
            figures[ALL]["against"] |= _named(other) | {"training_rows": found.rival_training_rows}
        if asked.importance:
            figures[ALL]["importance"] = passes.importance()
    more: Json = {"passes": passes.count, "unseen": dict(sorted(found.unseen.items()))}
    more["training_rows"] = found.training_rows
    if asked.top is not None:
        more["top"] = asked.top
    report = _named(model) | report_of(data, label, asked, metrics.classes, found, figures, more)
    has_rule = bool(np.ptp(model.kappa) > 0) or model.policy.name != "largest-score"
    log.warn_all([*scan.fault_warnings(), *warnings_of(model.classes, has_rule, report)])
    log.warn_all(against.rival_warnings(model, other, report) if other else ())
    log.warn_all(Drift(model, found.columns[ALL]).warnings())
    return log.result(report | gates.applied(log.result(report)))


def _named(model: FittedModel) -> Json:
    path = model.folder and redact(model.folder)
    return {"model": model.settings.model, "model_path": path, "model_checksum": model.checksum}


def report_of(
    data: Selection,
    label: str,
    asked: EvaluateOptions,
    classes: Classes,
    found: EvaluationSums,
    figures: Mapping[SliceKey, Json],
    more: Json,
) -> Json:
    """The keys of any evaluation: its data, its figures, `more`, and last its slices."""
    report: Json = {"data": _paths(data), "where": data.where.text if data.where else None}
    if data.labels:
        report["labels"] = _paths(data.labels.rows)
    report |= {"label": None if label == LABEL_COLUMN else label} | figures[ALL]
    if classes.positive is not None:
        report["positive"] = classes.to_json()[classes.positive]
    sums = found.outcomes[ALL]
    unknown_rows = sums.actual[len(classes) :, 0].astype(int)
    report["unknown_classes"] = dict(sorted(zip(sums.unknown_classes, unknown_rows, strict=True)))
    report |= {"dropped": dict(sorted(found.dropped.items()))} | more
    if found.slicing:
        report |= {"by": asked.by, "slices": found.slicing.in_order(figures)}
    return report


def _paths(data: Selection) -> list[str]:
    """The data's paths, without any secrets in them."""
    paths = data.source if isinstance(data.source, tuple) else ()
    return [redact(path, secrets_of_url(path)) for path in paths]


def _metrics(model: FittedModel, asked: EvaluateOptions) -> Metrics:
    classes, kappa = model.classes, model.kappa
    if asked.positive is not None:
        classes = Classes.of(classes.values, asked.positive)
    if asked.class_weight is not None:
        kappa = class_weights(asked.class_weight, classes, model.profile.class_totals)
    has_probabilities = model.predictor.has_probabilities or model.policy.calibrated
    return metrics_for(asked, classes, kappa, has_probabilities, model.policy.sets is not None)


def metrics_for(
    asked: EvaluateOptions, classes: Classes, kappa: Floats, has_probabilities: bool, has_sets: bool
) -> Metrics:
    costs = None
    if asked.costs is not None:
        from streamclf.sources.class_tables import read_costs

        if len(classes) > (most := MAX_CONFUSION_CLASSES):
            raise LimitError(f"--costs takes at most {most:,} classes. Leave it out.")
        costs = read_costs(asked.costs, classes)
    fixed_kappa = None if asked.class_weight == "balanced" else kappa
    weighted, has_top = asked.weight is not None, asked.top is not None
    return Metrics(classes, fixed_kappa, costs, weighted, has_probabilities, has_top, has_sets)


def parse_gates(
    asked: EvaluateOptions, metrics: Metrics, data: Selection, model: FittedModel | None = None
) -> Gates:
    """Parse `--require` before the figures are made, against the keys that the result will have."""
    if not asked.require:
        return Gates.parse((), {})
    of_slice = metrics.figures(OutcomeSums.empty(len(metrics.classes)))
    del of_slice["classes"]
    counts = ["passes", "seconds", *(("matched_rows", "unmatched_labels") if data.labels else ())]
    overall: Json = dict.fromkeys(counts, 0) | {"dropped": {NULL_LABEL: 0, ZERO_WEIGHT: 0}}
    if model:
        layout = model.encoder.layout
        of_slice["drift"] = Drift(model, empty_column_sums(layout)).figures()
        overall |= {"training_rows": 0, "unseen": {item.name: 0 for item in layout.categorical}}
        if asked.against:
            of_slice["against"] = against.gain_figures(against.gain_names(model, asked.against), {})
            overall["against"] = of_slice["against"] | {"training_rows": 0}
        if asked.importance:
            overall["importance"] = dict.fromkeys(layout.columns, 0)
    return Gates.parse(asked.require, of_slice | overall, None if asked.by is None else of_slice)


def summary_bytes(
    scan: Scan,
    shards: Sequence[Shard],
    classes: int,
    slicing: Slicing | None,
    ranked_models: int,
    more_bytes: int = 0,
) -> int:
    """Return the most that one `EvaluationSums` takes. Refuse if a task cannot merge two."""
    rows = sum(shard.rows or ALL_BINS for shard in shards)
    size = 8 * slice_cells(classes) * (slicing.most if slicing else 1) + more_bytes
    size += BIN_BYTES * ranked_models * (min(rows, BINS) + (min(rows, ALL_BINS) if slicing else 0))
    if ranked_models > 1:
        sampled = against.SAMPLE_ROWS + (against.ALL_SAMPLE_ROWS if slicing else 0)
        size += against.SAMPLE_ROW_BYTES * min(rows, sampled)
    remedy = "Leave --by out." if slicing else ""
    scan.runtime.budget.require(3 * size, f"Summing the figures of {classes:,} classes", remedy)
    return size


def same_rows(
    first: EvaluationSums, again: EvaluationSums, keys: Iterable[SliceKey]
) -> EvaluationSums:
    """Return the later pass's sums, unless the rows of these slices have changed."""
    for key in keys:
        if key not in again.bins or again.outcomes[key].rows != first.outcomes[key].rows:
            raise DataError(CHANGED)
    return again


class _Passes:
    """Runs and counts the passes of an evaluation. The constructor runs the first."""

    def __init__(
        self,
        model: FittedModel,
        scan: Scan,
        target: Target,
        metrics: Metrics,
        asked: EvaluateOptions,
        log: JobLog,
    ) -> None:
        positive = metrics.classes.positive if asked.ranks else None
        scorer, fitted_rows = Scorer.bind(model, scan, log), fitted_rows_in(scan, model, log)
        rival = None
        if asked.against:
            rival = against.Rival.bind(asked.against, model, positive, scan, log)
            scorer, rival = against.share_memory(scorer, rival, scan)
        count = len(model.classes)
        slicing = None if asked.by is None else Slicing.of(scan, asked.by, count, model)
        self._scan, self.count = scan, 0
        monitor = DriftMonitor.of(model)
        self._task = EvaluationTask(
            scorer, monitor, target, positive, slicing, fitted_rows, asked.top, rival=rival
        )
        sliced_by = slicing.columns if slicing else ()
        columns = [*target.columns, *fitted_rows.columns, *sliced_by]
        cut = partial(rival.shards, scorer) if rival else scorer.shards
        self._shards = cut(scan, columns)
        more = DONORS.most_bytes if asked.importance else 0
        ranked = 0 if positive is None else 2 if rival else 1
        self._size = size = summary_bytes(scan, self._shards, count, slicing, ranked, more)
        task = replace(self._task, sample=DONORS if asked.importance else None)
        self.first: EvaluationSums = self._run(task, "Evaluating", size)
        if ALL not in self.first.outcomes:
            raise scan.no_rows(self.first.dropped)
        first, rows = self.first, self.first.outcomes[ALL].rows
        own = min(first.training_rows + fitted_rows.copied_rows, rows)
        copies = rival.fitted_rows.copied_rows if rival else 0
        rivals = min(first.rival_training_rows + copies, rows)
        self.first = replace(first, training_rows=own, rival_training_rows=rivals)

    def _run(self, task: Callable[[Any], Any], title: str, size: int) -> Any:
        self.count += 1
        # Scoring a row costs far more than its bytes suggest, so tasks are kept small.
        return self._scan.reduce(task, self._shards, title, size, shard_bytes=64 << 20)

    def bin_again(
        self, grids: Mapping[SliceKey, BinGrid], of_rival: bool = False
    ) -> Mapping[SliceKey, ScoreBins]:
        task = replace(self._task, grids=grids, bins_rival=of_rival)
        return same_rows(self.first, self._run(task, "Refining the AUC", self._size), grids).bins

    def importance(self) -> dict[str, float]:
        """Return the mean rise in loss for each swapped column, with the largest first."""
        if not (donors := self.first.sample and self.first.sample.finish()):
            raise LimitError("--importance cannot sample rows as large as these. Leave it out.")
        task = ImportanceTask(self._task.scorer, self._task.target, donors)
        rises, (rows, weight) = self._run(task, "Swapping columns", 0).arrays
        if rows != self.first.outcomes[ALL].rows:
            raise DataError(CHANGED)
        columns = task.scorer.encoder.layout.columns
        return {columns[c]: rises[c] / weight for c in np.argsort(-rises, kind="stable")}


def _figures(model: FittedModel, metrics: Metrics, found: EvaluationSums) -> dict[SliceKey, Json]:
    unknown_classes, monitor = sorted(found.outcomes[ALL].unknown_classes), DriftMonitor.of(model)
    by = found.slicing.columns if found.slicing else ()
    return {
        key: metrics.figures(sums.over(unknown_classes))
        | {"drift": Drift(model, found.columns[key], monitor, by if key != ALL else ()).figures()}
        for key, sums in found.outcomes.items()
    }


def rank_figures(bins: ScoreBins, with_curves: bool) -> Json:
    figures: Json = {"auc": bins.auc.value, "average_precision": bins.average_precision.value}
    if with_curves:
        false_alarm, miss = bins.error_curve(_CURVE_POINTS)
        figures["error_curve"] = {"false_alarm": false_alarm.round(6), "miss": miss.round(6)}
        figures["precision_recall_curve"] = ranking.precision_recall_curve(bins, _CURVE_POINTS)
    return figures
