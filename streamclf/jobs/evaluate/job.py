"""A model's error rates on labelled rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.errors import DataError, LimitError, UsageError, listing
from streamclf.features import values
from streamclf.features.classes import Classes, class_weights
from streamclf.fitted.drift import Drift
from streamclf.fitted.model import FittedModel
from streamclf.fitted.running import start_scoring
from streamclf.fitted.scoring import Scorer, fitted_rows_in
from streamclf.fitted.watch import Watch, no_sums
from streamclf.jobs.evaluate.metrics import Metrics
from streamclf.jobs.evaluate.tasks import (
    ALL,
    ALL_BINS,
    BINS,
    EvaluationSums,
    EvaluationTask,
    SliceKey,
    Slicing,
)
from streamclf.jobs.gates import Gates
from streamclf.options import ByClass
from streamclf.results import JobLog, Result
from streamclf.rows.scan import Scan
from streamclf.rows.selection import Selection
from streamclf.rows.target import LABEL_COLUMN, NULL_LABEL, ZERO_WEIGHT, Target
from streamclf.rows.tasks import CHANGED
from streamclf.runtime.runtime import RunOptions
from streamclf.summaries.outcomes import MAX_CONFUSION_CLASSES, OutcomeSums
from streamclf.summaries.score_bins import BinGrid, ScoreBins

MAX_SLICES = 1000
TOLERANCE = 1e-4  # of the AUC and the average precision
_MOST_CELLS = 4_000_000  # in all the slices' confusion matrices
_MOST_REFINEMENTS = 12
_CURVE_POINTS = 100
_BIN_BYTES = 32
_FIGURE_BYTES = 2500  # in a slice, of one class or column: as objects, made plain, and as JSON

_RunPass = Callable[[Mapping[SliceKey, BinGrid] | None], EvaluationSums]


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


def evaluate(
    model: FittedModel, data: Selection, asked: EvaluateOptions, execution: RunOptions
) -> Result:
    """A gate that fails is only recorded: `gates.enforce` raises it."""
    log, metrics = JobLog("evaluate"), _metrics(model, asked)
    label, gates = model.label(asked.label), _gates(model, metrics, asked)
    with start_scoring(model, data, execution) as runtime:
        scan = Scan.open(data, runtime, model.as_fitted)
        log.table_versions = scan.catalog.table_versions
        run = _plan(model, scan, Target.bind(scan, label, asked.weight), metrics, asked, log)
        found = run(None)
        if ALL not in found.outcomes:
            raise scan.no_rows(found.dropped)
        figures = _figures(model, metrics, found)
        passes = 1 + _add_ranks(figures, found, run, runtime.budget.task_bytes, log)
    named = None if label == LABEL_COLUMN else label
    report: Json = {"model": model.settings.model, "label": named}
    report |= figures.pop(ALL) | _about_rows(metrics.classes, found) | {"passes": passes}
    if asked.by is not None:
        numeric = values.is_number(scan.catalog.columns[asked.by].type)
        report |= {"by": asked.by, "slices": _in_order(figures, numeric)}
    log.warn_all([*scan.fault_warnings(), *_warnings(model, report)])
    log.warn_all(Drift(model, found.columns[ALL]).warnings())
    return log.result(report | gates.applied(log.result(report)))


def _metrics(model: FittedModel, asked: EvaluateOptions) -> Metrics:
    classes, kappa = model.classes, model.kappa
    if asked.positive is not None:
        classes = Classes.of(classes.values, asked.positive)
    if asked.class_weight is not None:
        kappa = class_weights(asked.class_weight, classes, model.profile.class_totals)
    return Metrics(
        classes,
        None if asked.class_weight == "balanced" else kappa,
        None if asked.costs is None else _costs(asked.costs, classes),
        weighted=asked.weight is not None,
        has_probabilities=model.predictor.has_probabilities or model.policy.calibrated,
    )


def _costs(given: Any, classes: Classes) -> Floats:
    from streamclf.sources.sheets.class_tables import read_costs

    if len(classes) > MAX_CONFUSION_CLASSES:
        raise LimitError(f"--costs takes at most {MAX_CONFUSION_CLASSES:,} classes. Leave it out.")
    return read_costs(given, classes)


def _gates(model: FittedModel, metrics: Metrics, asked: EvaluateOptions) -> Gates:
    if not asked.require:
        return Gates.parse((), {})
    sums, layout = OutcomeSums.empty(len(model.classes)), model.encoder.layout
    of_slice = metrics.figures(sums) | {"drift": Drift(model, no_sums(layout)).figures()}
    del of_slice["classes"]
    blank = of_slice | dict.fromkeys(("training_rows", "passes", "seconds"), 0)
    blank["dropped"] = dict.fromkeys((NULL_LABEL, ZERO_WEIGHT), 0)
    blank["unseen"] = {item.name: 0 for item in layout.categorical}
    return Gates.parse(asked.require, blank, of_slice if asked.by is not None else None)


def _plan(
    model: FittedModel,
    scan: Scan,
    target: Target,
    metrics: Metrics,
    asked: EvaluateOptions,
    log: JobLog,
) -> _RunPass:
    scorer, overlap = Scorer.bind(model, scan, log), fitted_rows_in(scan, model)
    count = len(model.classes)
    cells = count * (count if count <= MAX_CONFUSION_CLASSES else 100)
    slicing = None if asked.by is None else _slicing(scan, asked.by, cells, model)
    positive = metrics.classes.positive if asked.ranks else None
    watch = Watch.of(model, scorer.encoder.layout)
    task = EvaluationTask(scorer, watch, target, positive, slicing, overlap)
    sliced_by = [] if asked.by is None else [asked.by]
    shards = scorer.shards(scan, [*target.columns, *overlap.columns, *sliced_by])
    size = 8 * cells * (slicing.most if slicing else 1)
    if positive is not None:
        rows = sum(shard.rows or ALL_BINS for shard in shards)
        size += _BIN_BYTES * (min(rows, BINS) + (min(rows, ALL_BINS) if slicing else 0))
    remedy = "Leave --by out." if slicing else ""
    scan.runtime.budget.require(3 * size, f"Summing the figures of {count:,} classes", remedy)

    def run(grids: Mapping[SliceKey, BinGrid] | None) -> EvaluationSums:
        work = replace(task, grids=grids)
        title = "Evaluating" if grids is None else "Refining the AUC"
        # Scoring a row costs far more than its bytes suggest, so every slot gets work.
        return scan.reduce(work, shards, title, size, shard_bytes=64 << 20)

    return run


def _slicing(scan: Scan, column: str, cells: int, model: FittedModel) -> Slicing:
    if not isinstance(column, str):
        raise UsageError(f"--by is the name of one column, not {column!r}.")
    kind = scan.catalog.column(column, "--by").type
    if not values.is_discrete(kind):
        raise DataError(f"--by needs plain values, but {column!r} holds {kind}. Choose another.")
    layout, budget = model.encoder.layout, scan.runtime.budget
    size = (
        _FIGURE_BYTES * (len(model.classes) + len(layout.steps)) + 384 * layout.numbers + 24 * cells
    )
    most, fitting = (
        min(MAX_SLICES, _MOST_CELLS // cells),
        budget.task_bytes * budget.threads // size,
    )
    return Slicing(column, min(most, fitting), by_memory=fitting < most)


def _figures(model: FittedModel, metrics: Metrics, found: EvaluationSums) -> dict[SliceKey, Json]:
    unknown_classes, watch = sorted(found.outcomes[ALL].unknown_classes), Watch.of(model)
    by = [found.slicing.column] if found.slicing else []
    return {
        key: metrics.figures(sums.over(unknown_classes))
        | {"drift": Drift(model, found.columns[key], watch, by if key != ALL else ()).figures()}
        for key, sums in found.outcomes.items()
    }


def _add_ranks(
    figures: dict[SliceKey, Json],
    first: EvaluationSums,
    run: _RunPass,
    task_bytes: int,
    log: JobLog,
) -> int:
    """Fill in the AUC and average precision, and return the passes that it took to refine them."""
    queue = [(key, bins, 0) for key, bins in first.bins.items() if bins.has_both_classes]
    passes = 0
    while queue:
        grids: dict[SliceKey, BinGrid] = {}
        # As many slices share a pass as leave room to merge their bins.
        tries, room = {}, min(task_bytes // (8 * _BIN_BYTES), 2 * ALL_BINS)
        while queue and room > 0:
            key, bins, tried = queue.pop()
            if bins.slack > TOLERANCE and tried < _MOST_REFINEMENTS:
                grids[key], tries[key] = bins.finer(TOLERANCE, BINS), tried + 1
                room -= min(grids[key].most, first.outcomes[key].rows)
                continue
            figures[key] |= _ranks(bins, with_curve=key == ALL)
            if bins.slack > TOLERANCE:
                log.warn(f"An AUC or average precision is known only to {bins.slack:.2g}.")
        if grids:
            again, passes = run(grids), passes + 1
            for key in grids:
                if key not in again.bins or again.outcomes[key].rows != first.outcomes[key].rows:
                    raise DataError(CHANGED)
                queue.append((key, again.bins[key], tries[key]))
    return passes


def _ranks(bins: ScoreBins, with_curve: bool) -> Json:
    figures: Json = {"auc": bins.auc.value, "average_precision": bins.average_precision.value}
    if with_curve:
        false_alarm, miss = bins.error_curve(_CURVE_POINTS)
        figures["error_curve"] = {"false_alarm": false_alarm.round(6), "miss": miss.round(6)}
    return figures


def _about_rows(classes: Classes, found: EvaluationSums) -> Json:
    sums = found.outcomes[ALL]
    unknown_classes = zip(
        sums.unknown_classes, sums.actual[len(classes) :, 0].astype(int), strict=True
    )
    return {
        **({} if classes.positive is None else {"positive": classes.to_json()[classes.positive]}),
        "unknown_classes": dict(sorted(unknown_classes)),
        "dropped": dict(sorted(found.dropped.items())),
        "unseen": dict(sorted(found.unseen.items())),
        "training_rows": found.training_rows,
    }


def _in_order(figures: Mapping[SliceKey, Json], numeric: bool) -> Json:
    by_text = {text: each for key, each in figures.items() for text in key}
    null_name = "(null)"
    while null_name in by_text:
        null_name = f"({null_name})"
    texts = sorted(text for text in by_text if text is not None)
    if numeric:
        texts.sort(key=lambda text: values.number_of(text) or 0)
    nulls = {null_name: by_text[None]} if None in by_text else {}
    return {text: by_text[text] for text in texts} | nulls


def unknown_class_warnings(model: FittedModel, report: Mapping[str, Any]) -> Iterator[str]:
    if report["unknown_classes"]:
        yield (
            f"{report['unknown_class_rows']:,} rows count as errors, because the model never saw "
            f"their class: {listing(report['unknown_classes'])}. "
            f"Its classes are {listing(model.classes.texts)}."
        )


def _warnings(model: FittedModel, report: Json) -> Iterator[str]:
    yield from unknown_class_warnings(model, report)
    if empty := [name for name, each in report.get("slices", {}).items() if not each["rows"]]:
        yield (
            f"No row has a label where {report['by']!r} is {listing(empty)}, so those slices' "
            "figures are null, which fails a gate. Leave such rows out with --where."
        )
    if report["training_rows"]:
        yield (
            f"{report['training_rows']:,} of the {report['rows']:,} rows were training rows, so "
            "these figures flatter the model. Evaluate on other files, or with another --where."
        )
    if verdict := _no_better_than_baseline(model, report):
        auc = report.get("auc") or 0
        hint = f" Its AUC is {auc:.2f}, so try another rule (`decide`)." if auc > 0.7 else ""
        yield f"The model is no better than the baseline: {verdict}.{hint}"


def _no_better_than_baseline(model: FittedModel, report: Json) -> str | None:
    """Judged by what the model aims at, since class weights and rules give accuracy away."""
    present = [text for text, rows in report["class_counts"].items() if rows]
    if len(present) < 2:
        return None
    if "expected_cost" in report:
        cost, baseline = report["expected_cost"], report["baseline_cost"]
        costly = f"it costs {cost:.4g} a row, and always giving one answer costs {baseline:.4g}"
        return costly if cost >= baseline else None
    if report["accuracy_low"] > report["baseline_accuracy"]:
        return None
    if np.ptp(model.kappa) > 0 or model.policy.name != "largest-score":
        margins = [report["recall"][text] - report["recall_low"][text] for text in present]
        if sum(report["recall"][text] for text in present) - np.linalg.norm(margins) > 1:
            return None
    return (
        f"its accuracy is {report['accuracy']:.2%} ({report['accuracy_low']:.2%} to "
        f"{report['accuracy_high']:.2%}), and always naming the commonest class gives "
        f"{report['baseline_accuracy']:.2%}"
    )
