"""Runs `evaluate` on stored predictions, with no model."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamclf.arrays import Floats
from streamclf.decisions.thresholds import margins
from streamclf.errors import DataError, UsageError, listing
from streamclf.features import values
from streamclf.features.labels.classes import MAX_CLASSES, Classes, class_weights
from streamclf.jobs.evaluate.job import (
    EvaluateOptions,
    metrics_for,
    parse_gates,
    rank_figures,
    report_of,
    same_rows,
    summary_bytes,
)
from streamclf.jobs.evaluate.metrics import warnings_of
from streamclf.jobs.evaluate.slicing import ALL, SliceKey, Slicing
from streamclf.jobs.evaluate.sums import EvaluationSums, SumsBuilder
from streamclf.results import JobLog, Result
from streamclf.rows.labels import join_labels
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.rows.target import Target, as_spelt
from streamclf.runtime.runtime import RunOptions, Runtime, start
from streamclf.scoring import quality
from streamclf.sources.contract import AsFitted, Batch, Shard
from streamclf.summaries.outcomes import Outcomes, soft_metrics_of
from streamclf.summaries.score_bins import BinGrid, ScoreBins
from streamclf.summaries.tally import Tally, TallyBuilder

PREDICTION, _PROBA, _SCORE = "prediction", "proba_", "score_"
_SUM_TOLERANCE = 0.01  # allows probabilities that were rounded


def evaluate_stored(data: Selection, asked: EvaluateOptions, execution: RunOptions) -> Result:
    """Return the figures. A failed `--require` is only recorded, for `gates.enforce` to raise."""
    if asked.label is None:
        raise UsageError(
            "Stored predictions need --label, to say which column or condition is the truth."
        )
    log = JobLog("evaluate")
    with start(execution, data.source) as runtime:
        scan = _open(data, runtime)
        log.table_versions = scan.catalog.table_versions
        log.label_counts = scan.catalog.label_counts
        task, passes = _bind(scan, asked.label, asked)
        kappa = class_weights(asked.class_weight, task.classes, np.ones(len(task.classes)))
        metrics = metrics_for(asked, task.classes, kappa, bool(task.probabilities), has_sets=False)
        gates = parse_gates(asked, metrics, data)
        shards = scan.shards(task.columns, len(task.columns) + 4 * len(task.classes))
        size = summary_bytes(scan, shards, len(task.classes), task.slicing, task.ranks)
        found = scan.reduce(task, shards, "Evaluating", size)
        if not (ALL in found.outcomes and found.outcomes[ALL].rows):
            raise scan.no_rows(found.dropped)

        def bin_again(grids: Mapping[SliceKey, BinGrid]) -> Mapping[SliceKey, ScoreBins]:
            nonlocal passes
            passes += 1
            again = scan.reduce(replace(task, grids=grids), shards, "Refining the AUC", size)
            return same_rows(found, again, grids).bins

        unknown = sorted(found.outcomes[ALL].unknown_classes)
        figures = {key: metrics.figures(s.over(unknown)) for key, s in found.outcomes.items()}
        rows, room = {k: s.rows for k, s in found.outcomes.items()}, runtime.budget.task_bytes
        for key, bins in quality.refined(found.bins, rows, bin_again, room, log.warn):
            figures[key] |= rank_figures(bins, with_curves=key == ALL)
    more = {"passes": passes + 1}
    report = report_of(data, asked.label, asked, task.classes, found, figures, more)
    if not task.probabilities:
        lacking = "log loss" if task.ranks or len(task.classes) > 2 else "AUC or log loss"
        log.warn(
            f"There is no {lacking}, because the predictions lack a column proba_<class> for each "
            f"of {listing(task.classes.texts)}. Write them with `streamclf predict --proba`."
        )
    log.warn_all([*scan.fault_warnings(), *warnings_of(task.classes, True, report)])
    return log.result(report | gates.applied(log.result(report)))


def _open(data: Selection, runtime: Runtime) -> Scan:
    """Open the predictions, check their columns, and only then join the labels."""
    scan = Scan.open(replace(data, labels=None), runtime)
    columns = scan.catalog.columns
    if PREDICTION not in columns or not values.is_discrete(columns[PREDICTION].type):
        raise DataError(
            f"Stored predictions need a column {PREDICTION!r} of classes, and these have "
            f"{listing(scan.selected)}. Give what `streamclf predict` wrote, or a model and DATA."
        )
    if not data.labels:
        return scan
    if missing := [key for key in data.labels.keys if key not in columns]:
        raise DataError(
            f"The predictions lack the key {listing(missing)}: they have {listing(scan.selected)}. "
            f"Check --on, or write them again with `streamclf predict --keep {','.join(missing)}`."
        )
    return join_labels(scan, data)


@dataclass(frozen=True)
class _StoredTask:
    """Sums the outcomes of some shards of predictions."""

    classes: Classes
    spellings: values.Spellings  # of the predictions, if they are a hive key that keeps them
    target: Target
    slicing: Slicing | None
    probabilities: Sequence[str]  # a column for each class, or for one of two, or none
    scores: Sequence[str]  # a column for each of two classes, or none
    grids: Mapping[SliceKey, BinGrid] | None = None

    @property
    def ranks(self) -> bool:
        return len(self.classes) == 2 and bool(self.probabilities or self.scores)

    @property
    def columns(self) -> list[str]:
        sliced_by = self.slicing.columns if self.slicing else ()
        return [PREDICTION, *self.probabilities, *self.scores, *self.target.columns, *sliced_by]

    def __call__(self, shards: Sequence[Shard]) -> EvaluationSums:
        positive = self.classes.positive
        sums = SumsBuilder(self.classes, self.target, positive, self.slicing, self.grids)
        for rows in sums.labelled(shards):
            batch, (truth, weights) = rows.batch, sums.truth_and_weights(rows)
            decided = self.classes.encode(_predictions(self.spellings, batch))
            soft_metrics, scores = (
                None,
                _numbers(batch, self.scores) if self.scores else None,
            )
            if self.probabilities:
                probabilities = self._probabilities(batch)
                soft_metrics = soft_metrics_of(probabilities, truth, positive)
                if scores is None and self.ranks:
                    with np.errstate(divide="ignore"):
                        scores = np.log(probabilities)
            ranked = None if scores is None or positive is None else margins(scores, positive)
            sums.add(batch, Outcomes(truth, decided, weights, ranked, soft_metrics))
        return sums.finish()

    def _probabilities(self, batch: Batch) -> Floats:
        found = _numbers(batch, self.probabilities)
        if found.shape[1] == 1:
            given = [_PROBA + text in self.probabilities for text in self.classes.texts]
            found = np.where(given, found, 1 - found)
        wrong = (found.min(axis=1) < 0) | (np.abs(found.sum(axis=1) - 1) > _SUM_TOLERANCE)
        if wrong.any():
            raise DataError(
                f"The probabilities in {listing(self.probabilities)} must lie from 0 to 1 and add "
                f"up to 1, and at {batch.locate(int(wrong.argmax()))} they do not. Mend them, or "
                "leave such rows out with --where."
            )
        return found


def _predictions(spellings: values.Spellings, batch: Batch) -> pa.Array:
    return as_spelt(batch.table.column(PREDICTION), spellings)


def _numbers(batch: Batch, names: Sequence[str]) -> Floats:
    columns = (values.as_floats(batch.table.column(name), pa.float64()) for name in names)
    found = np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])
    if len(gaps := np.argwhere(np.isnan(found))):
        row, column = gaps[0].tolist()
        raise DataError(
            f"{names[column]!r} is null at {batch.locate(row)}. Leave such rows out with --where."
        )
    return found


def _bind(scan: Scan, label: str, asked: EvaluateOptions) -> tuple[_StoredTask, int]:
    """Find the classes, and the columns that score them. Return the task, and the passes made."""
    columns, passes = scan.catalog.columns, 1
    column = scan.catalog.column(PREDICTION, "of the predictions")
    spellings = column.spellings if column.keeps_spelling else ()
    is_text = spellings or values.is_string(column.type) or pa.types.is_null(column.type)
    kind = pa.string() if is_text else values.value_type(column.type)
    Target.bind(scan, label, asked.weight)  # A wrong label is refused before any pass.
    numeric = [name for name in scan.selected if values.is_number(columns[name].type)]
    named = [n.split("_", 1)[1] for n in numeric if n.startswith((_PROBA, _SCORE))]
    texts = {*_counts(scan, [PREDICTION], partial(_predictions, spellings), "The predictions")}
    for prefix in (_PROBA, _SCORE):
        offered = {text for text in named if prefix + text in numeric and _is_value(text, kind)}
        # A kept column such as score_card names no class, so scores count only as a pair.
        if prefix == _PROBA or (texts <= offered and len(texts) < len(offered) == 2):
            texts |= offered
    target = _target(scan, label, asked, _as_values(texts, kind))
    counts = None
    is_complete = len(texts) > 1 and all(_PROBA + text in numeric for text in texts)
    if not is_complete or (len(texts) == 2 and kind != pa.bool_() and asked.positive is None):
        counts = _counts(scan, target.columns, partial(_labels, target), f"The label {label!r}")
        passes += 1
        if not is_complete:
            texts |= {text for text in counts if _is_value(text, kind)}
    if kind == pa.bool_():
        texts |= {"true", "false"}
    known = _as_values(texts, kind)
    rows = None if counts is None else np.array([counts[text] for text in sorted(texts)])
    classes = Classes.of(known, asked.positive, rows=rows)
    count = len(classes)
    proba, scores = ([p + t for t in classes.texts if p + t in numeric] for p in (_PROBA, _SCORE))
    slicing = None if asked.by is None else Slicing.of(scan, asked.by, count)
    task = _StoredTask(
        classes,
        spellings,
        _target(scan, label, asked, classes.values),
        slicing,
        proba if count == 2 or len(proba) == count > 1 else (),
        scores if len(scores) == count == 2 and not proba else (),
    )
    return task, passes


def _target(scan: Scan, label: str, asked: EvaluateOptions, classes: pa.Array) -> Target:
    return Target.bind(replace(scan, fitted=AsFitted(classes=classes)), label, asked.weight)


def _labels(target: Target, batch: Batch) -> pa.Array:
    labels, missing = target.labels_of(batch)
    return labels if missing is None else labels.filter(pa.array(~missing))


def _as_values(texts: set[str], kind: pa.DataType) -> pa.Array:
    return pa.array(sorted(texts), pa.string()).cast(kind)


def _is_value(text: str, kind: pa.DataType) -> bool:
    """Whether the text is how a value of this type is written."""
    try:
        return bool(values.texts_of(_as_values({text}, kind))[0].as_py() == text)
    except pa.ArrowInvalid:
        return False


def _counts(
    scan: Scan, columns: Sequence[str], read: Callable[[Batch], pa.Array], what: str
) -> Counter[str]:
    """Count the rows of each value that `read` gives, by its text, in one pass."""
    if not (shards := scan.shards(columns, len(columns))):
        raise scan.no_rows({})
    tally = scan.reduce(partial(_tally, read), shards, "Finding classes")
    if tally.overflowed:
        raise DataError(f"{what} cannot be classes, with over {MAX_CLASSES:,} distinct values.")
    pairs = zip(tally.values.to_pylist(), tally.rows.tolist(), strict=True)
    return Counter({text: rows for text, rows in pairs if text is not None})


def _tally(read: Callable[[Batch], pa.Array], shards: Sequence[Shard]) -> Tally:
    builder = TallyBuilder(values.TEXT, MAX_CLASSES)
    for batch in batches_of(shards):
        distinct, indices = values.factorise(read(batch))
        builder.add(values.texts_of(distinct), indices, None)
    return builder.finish()
