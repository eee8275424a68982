"""The survey, a fit's first pass, which counts the rows and finds the classes and levels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError, LimitError, UsageError, byte_size, listing
from streamclf.features import values
from streamclf.features.labels import spellings
from streamclf.features.labels.classes import MAX_CLASSES, Classes
from streamclf.features.layout import Layout
from streamclf.features.steps.levels import Categorical
from streamclf.features.steps.recount import recount
from streamclf.features.steps.step import ColumnStep, Surveyor
from streamclf.learning.drafting.layout import draft_features, id_columns, refuse_derived
from streamclf.learning.sampling import with_edges, with_forms
from streamclf.results import JobLog
from streamclf.rows.options import RowOptions
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.target import Split, Target
from streamclf.sources.contract import Batch, Shard
from streamclf.sources.schema import working_type
from streamclf.summaries.tally import Tally, TallyBuilder

# A summary may take 1/16 of a task's memory. The rest is for merging summaries and for a batch.
_SUMMARY_COPIES = 16
_MOST_SUMMARY_BYTES = 64 << 20  # the cap on one step's summary, however much memory there is
# Maps a step's index in the layout to a factory of the `Surveyor`s that summarise its column.
_Makers = Mapping[int, Callable[[], Any]]


@dataclass(frozen=True)
class Survey:
    """The counts of rows, labels and category values that the survey found in some shards."""

    rows: int  # the usable rows: those that pass the filter and are not dropped
    dropped: Counter[str]  # the rows dropped for their label or weight, by reason
    files: frozenset[int]  # the indices of the files with a row that passes the filter
    labels: Tally
    of_steps: Mapping[int, Any]  # each feature step's summary, by its index in the layout
    passes: int = 1  # the passes made, including any to recount a column or to choose bin edges
    file_rows: Counter[int] = field(default_factory=Counter)  # usable rows, by file index

    def merge(self, other: Survey) -> Survey:
        return Survey(
            self.rows + other.rows,
            self.dropped + other.dropped,
            self.files | other.files,
            _within_limit(self.labels.merge(other.labels)),
            {n: summary.merge(other.of_steps[n]) for n, summary in self.of_steps.items()},
            file_rows=self.file_rows + other.file_rows,
        )


def take_survey(scan: Scan, target: Target | None, layout: Layout, max_levels: int) -> Survey:
    """Count the labels and levels. Recount any column whose distinct values overflow memory."""
    task_bytes = scan.runtime.budget.task_bytes
    steps, makers = _surveyors(layout, task_bytes)
    survey = _one_pass(scan, target, layout.only(steps.values()), makers, "Surveying")
    of_steps, recounts = dict(survey.of_steps), 0
    if target:
        target.refuse_quantity(survey.labels.values, scan.fitted.classes)

    def again(step: Categorical, make: Callable[[], Surveyor]) -> Any:
        nonlocal recounts
        recounts += 1
        return _one_pass(scan, target, layout.only([step]), {0: make}, "Recounting").of_steps[0]

    for number, step in steps.items():
        if isinstance(step, Categorical) and of_steps[number].crowded:
            of_steps[number] = recount(step, max_levels, task_bytes, partial(again, step))
    return replace(survey, of_steps=of_steps, passes=1 + recounts)


def surveying(
    scan: Scan, target: Target, layout: Layout
) -> tuple[list[str], Callable[[Sequence[Shard]], Survey]]:
    """Return (the columns to read, a function that surveys shards), without making a pass."""
    steps, makers = _surveyors(layout, scan.runtime.budget.task_bytes)
    return _task(scan, target, layout.only(steps.values()), makers)


def _surveyors(layout: Layout, task_bytes: int) -> tuple[dict[int, ColumnStep], _Makers]:
    steps = {number: step for number, step in enumerate(layout.steps) if step.surveyor(0)}
    room = min(task_bytes // _SUMMARY_COPIES // max(len(steps), 1), _MOST_SUMMARY_BYTES)
    return steps, {number: partial(step.surveyor, room) for number, step in steps.items()}


def _one_pass(
    scan: Scan, target: Target | None, read: Layout, makers: _Makers, title: str
) -> Survey:
    columns, work = _task(scan, target, read, makers)
    return scan.reduce(work, scan.shards(columns, len(columns)), title)


def _task(
    scan: Scan, target: Target | None, read: Layout, makers: _Makers
) -> tuple[list[str], Callable[[Sequence[Shard]], Survey]]:
    room = scan.runtime.budget.task_bytes // _SUMMARY_COPIES
    columns = [*(target.columns if target else ()), *read.columns]
    return columns, partial(_survey, target, read, makers, room)


def _survey(
    target: Target | None, read: Layout, makers: _Makers, label_room: int, shards: Sequence[Shard]
) -> Survey:
    surveyors = {number: make() for number, make in makers.items()}
    label_type = _tallied_type(target.label_type) if target else pa.bool_()
    labels, rows = TallyBuilder(label_type, MAX_CLASSES, label_room), 0
    dropped: Counter[str] = Counter()
    files: set[int] = set()
    file_rows: Counter[int] = Counter()

    def noting_files() -> Iterator[Batch]:
        for batch in batches_of(shards):
            whole = batch.selected is None or len(batch.runs) == 1
            files.update([r.file for r in batch.runs] if whole else batch.file_indices().tolist())
            yield batch

    usable: Iterator[tuple[Batch, pa.Array | None, Floats | None]]
    if target is None:
        usable = ((batch, None, None) for batch in noting_files())
    else:
        usable = ((r.batch, r.labels, r.weights) for r in target.read(noting_files(), dropped))
    for batch, batch_labels, weights in usable:
        rows += len(batch)
        file_rows.update(batch.rows_by_file())
        if batch_labels is not None:
            distinct, indices = values.factorise(batch_labels)
            if pa.types.is_floating(label_type):
                distinct = pc.add(distinct, pa.scalar(0, label_type))  # adding 0 turns -0.0 to 0.0
            labels.add(distinct.cast(label_type), indices, weights)
            if labels.gave_up and target:
                target.refuse_quantity(distinct, None)
                break
        table = read.derive(batch.table)
        for surveyor in surveyors.values():
            surveyor.add(table, weights, batch.locate)
    of_steps = {number: surveyor.finish() for number, surveyor in surveyors.items()}
    return Survey(
        rows, dropped, frozenset(files), _within_limit(labels.finish()), of_steps, 1, file_rows
    )


def _tallied_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_null(kind):
        return values.TEXT
    return pa.float32() if pa.types.is_float16(kind) else working_type(kind)


def _within_limit(labels: Tally) -> Tally:
    if labels.overflowed:
        raise LimitError(
            f"The label has over {MAX_CLASSES:,} distinct values, the limit on classes. If it is "
            "a quantity, make it an expression, such as --label 'amount > 100'."
        )
    if labels.crowded:
        raise LimitError(
            f"The label's distinct values take over {byte_size(labels.room)}, too much to hold as "
            "classes. Check --label. Or raise --memory-limit, or use fewer --workers."
        )
    return spellings.joined(labels)


@dataclass(frozen=True)
class RowCounts:
    """The layout and classes that the survey learned, with each class's row count and weight."""

    layout: Layout
    classes: Classes
    class_rows: Array  # rows by class; an update counts both old and new rows
    class_totals: Floats  # the sum of those rows' weights, by class
    rows: int  # the number of rows that a pass will read

    @staticmethod
    def of(survey: Survey, layout: Layout, classes: Classes) -> RowCounts:
        labels, order = survey.labels, classes.encode(survey.labels.values).argsort()
        return RowCounts(layout, classes, labels.rows[order], labels.weights[order], survey.rows)


@dataclass(frozen=True)
class SurveyedRows:
    """A scan with its label and weight, and the classes and levels that the survey found."""

    scan: Scan
    target: Target
    survey: Survey
    counts: RowCounts
    left_out: dict[str, str]  # the columns that give no feature, each with the reason

    def after_passes(self, count: int) -> SurveyedRows:
        """A copy that records `count` more passes as having been made over the data."""
        return replace(self, survey=replace(self.survey, passes=self.survey.passes + count))


def survey_rows(
    scan: Scan,
    settings: RowOptions,
    log: JobLog,
    split: Split | None = None,
    provisional: bool = False,
) -> SurveyedRows:
    """Choose the feature columns, and read the rows once for their classes and levels."""
    target = bind_target(scan, settings, split)
    draft, left_out = draft_features(scan, target, settings, id_columns(scan, settings))
    draft = with_forms(scan, draft)
    layout = with_edges(scan, target, draft, settings.bins)
    rows = survey_layout(scan, target, layout, left_out, settings, provisional)
    log.warn_all(scan.catalog.warnings)
    # Warn of left-out columns, except under --model auto, whose result already lists them.
    if not settings.choices:
        usual = {name for cube in scan.cubes for name in cube.coordinates}
        log.warn_all(_reasons({n: why for n, why in rows.left_out.items() if n not in usual}))
    if (classes := len(rows.counts.classes)) > max(20, rows.survey.rows / 2):
        log.warn(
            f"The label has {classes:,} classes in {rows.survey.rows:,} rows. If it is a quantity, "
            "make it a condition, such as 'amount > 100'."
        )
    return rows.after_passes(layout is not draft)


def bind_target(scan: Scan, settings: RowOptions, split: Split | None = None) -> Target:
    refuse_derived(settings, scan)
    target = Target.bind(
        scan, settings.label, settings.weight, settings.group, settings.seed, split
    )
    # Under `--model auto`, a row's random draws come from its position in the whole data, not from
    # its file, so that the way the rows are stored does not change which ones are sampled.
    return target.by_position(scan.catalog.files) if settings.choices and not split else target


def survey_layout(
    scan: Scan,
    target: Target,
    layout: Layout,
    left_out: dict[str, str],
    settings: RowOptions,
    provisional: bool,
) -> SurveyedRows:
    """Read the rows once, and let the layout's steps learn their levels."""
    survey = take_survey(scan, target, layout, settings.max_levels)
    classes = classes_found(scan, target, survey, settings, provisional)
    layout, identifiers = layout.learned(survey.of_steps, settings)
    layout, left_out = layout.hashing_for(len(classes), settings), left_out | identifiers
    if not layout.columns:
        raise no_features(scan, target, left_out)
    return SurveyedRows(scan, target, survey, RowCounts.of(survey, layout, classes), left_out)


def no_features(scan: Scan, target: Target, left_out: Mapping[str, str]) -> Exception:
    others = [name for name in scan.selected if name not in target.reserved_columns]
    hint = f"Choose some of {listing(others)}." if others else "The data has only the label."
    error = DataError if left_out else UsageError
    return error(" ".join(["No column is left to be a feature.", *(_reasons(left_out) or [hint])]))


def _reasons(left_out: Mapping[str, str]) -> list[str]:
    return [f"Column {name!r} is left out: {why}." for name, why in left_out.items()]


def classes_found(
    scan: Scan, target: Target, survey: Survey, settings: RowOptions, provisional: bool = False
) -> Classes:
    if not survey.rows:
        raise scan.no_rows(survey.dropped)
    labels = survey.labels
    refuse_ambiguous_labels(scan, target, labels.values)
    classes = Classes.of(
        labels.values, settings.positive, provisional, target.label_type, labels.rows
    )
    if len(classes) < 2 and not provisional:
        raise DataError(
            f"The label {settings.label!r} has only one class, {classes.texts[0]!r}, in the "
            f"{survey.rows:,} rows used. A fit needs two: check --label and --where."
        )
    return classes


def refuse_ambiguous_labels(scan: Scan, target: Target, labels: pa.Array) -> None:
    """Raise if text labels may be one class that different files write in different ways."""
    if not values.is_string(labels.type):
        return
    old = scan.fitted.classes
    known = [] if old is None else values.texts_of(old).to_pylist()
    if len(set(map(spellings.class_key, known))) < len(known):
        raise DataError("The model has one class in two spellings, such as 1 and 1.0. Fit it anew.")
    if groups := spellings.lookalikes(labels.to_pylist(), known):
        work = partial(_keys_by_file, target, set().union(*groups))
        shards = [[shard] for shard in scan.shards(target.columns, len(target.columns))]
        held = set().union(*scan.runtime.map(work, shards, "Comparing labels"))
        spellings.refuse_lookalikes(str(target.label), groups, held)


def _keys_by_file(target: Target, keys: set[str], shards: Sequence[Shard]) -> set[tuple[int, str]]:
    return {
        pair
        for rows in target.read(batches_of(shards), Counter())
        for pair in spellings.keys_by_file(rows.labels, rows.batch.file_indices())
        if pair[1] in keys
    }
