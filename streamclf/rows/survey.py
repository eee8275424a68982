"""The first, cheap pass: which classes and levels there are. It reads no numeric feature."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats
from streamclf.errors import DataError, LimitError, UsageError, listing
from streamclf.features import values
from streamclf.features.choice import (
    CandidateColumn,
    DraftLayout,
    draft_layout,
    expand,
    settle_levels,
)
from streamclf.features.classes import MAX_CLASSES, Classes
from streamclf.features.layout import Layout
from streamclf.results import JobLog
from streamclf.rows.scan import Scan, batches_of, with_leaves
from streamclf.rows.settings import FitSettings
from streamclf.rows.target import HeldOutFold, Target
from streamclf.sources.contract import Batch, Shard
from streamclf.sources.schema import working_type
from streamclf.summaries.tally import Tally, TallyBuilder


@dataclass(frozen=True)
class Survey:
    rows: int
    dropped: Counter[str]
    files: frozenset[int]  # those with a row that passes the filter
    labels: Tally
    levels: tuple[Tally, ...]

    def merge(self, other: Survey) -> Survey:
        return Survey(
            self.rows + other.rows,
            self.dropped + other.dropped,
            self.files | other.files,
            _within_limit(self.labels.merge(other.labels)),
            tuple(a.merge(b) for a, b in zip(self.levels, other.levels, strict=True)),
        )


def take_survey(scan: Scan, target: Target | None, draft: DraftLayout) -> Survey:
    columns = [*(target.columns if target else ()), *(c.column for c in draft.layout.categorical)]
    shards = scan.shards(columns, len(columns))
    return scan.reduce(partial(_survey, target, draft), shards, "Surveying")


def _survey(target: Target | None, draft: DraftLayout, shards: Sequence[Shard]) -> Survey:
    items = draft.layout.categorical
    levels = [TallyBuilder(values.TEXT, draft.count_limit(item)) for item in items]
    label_type = _tallied_type(target.label_type) if target else pa.bool_()
    labels, rows = TallyBuilder(label_type, MAX_CLASSES), 0
    dropped: Counter[str] = Counter()
    files: set[int] = set()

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
        if batch_labels is not None:
            distinct, indices = values.factorise(batch_labels)
            if pa.types.is_floating(label_type):
                distinct = pc.add(distinct, pa.scalar(0, label_type))  # -0.0 is 0.0
            labels.add(distinct.cast(label_type), indices, weights)
            if labels.overflowed:
                break
        for item, builder in zip(items, levels, strict=True):
            if not builder.overflowed:
                builder.add(*item.values(batch.table), weights)
    tallies = tuple(builder.finish() for builder in levels)
    return Survey(rows, dropped, frozenset(files), _within_limit(labels.finish()), tallies)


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
    return labels


def draft_features(
    scan: Scan, target: Target | None, settings: FitSettings, skip: Collection[str] = ()
) -> DraftLayout:
    """The columns that the settings choose, and how each would be used."""
    catalog = scan.catalog

    def chosen(patterns: Sequence[str], option: str) -> list[str]:
        return with_leaves(catalog, expand(patterns, scan.selected, option))

    reserved = set(with_leaves(catalog, target.columns)) if target else set()
    named = set(settings.features or ()) & set(scan.selected)
    if clash := named & reserved - {target.group if target else None}:
        raise UsageError(
            f"--features names {listing(sorted(clash))}, which gives the label or the weight and "
            "so cannot be a feature. Leave it out."
        )
    wanted = scan.selected if settings.features is None else chosen(settings.features, "--features")
    excluded = set(chosen(settings.exclude, "--exclude")) | (reserved - named) | set(skip)
    categorical = set(chosen(settings.categorical, "--categorical"))
    names = [
        name
        for name in dict.fromkeys(wanted)
        if name not in excluded and not pa.types.is_struct(catalog.columns[name].type)
    ]
    if idle := (set(settings.categorical) & set(catalog.columns)) - set(names):
        raise UsageError(f"--categorical names {listing(sorted(idle))}, which is not a feature.")
    # An index is left out anyway, so it does not matter if some files lack it.
    unused = {name for name in names if catalog.columns[name].is_index} - named
    columns = [catalog.columns[n] if n in unused else catalog.column(n, "a feature") for n in names]
    candidates = [
        CandidateColumn(c.name, c.type, c.name in named, c.name in categorical, c.is_index)
        for c in columns
    ]
    return draft_layout(candidates, settings.time_parts, partial(_list_lengths, scan))


def _list_lengths(scan: Scan, column: str) -> set[int]:
    """The lengths of a column's first lists."""
    shards, step = scan.shards([column], 1024), 1
    while shards:
        for lengths in scan.runtime.map(_first_lengths, shards[:step], "Measuring vectors"):
            if lengths:
                return lengths
        shards, step = shards[step:], step * 8
    return set()


def _first_lengths(shard: Shard) -> set[int]:
    for batch in shard.batches():
        if batch.table.column(0).null_count < len(batch):
            return set(pc.list_value_length(batch.table.column(0)).drop_null().unique().to_pylist())
    return set()


@dataclass(frozen=True)
class RowCounts:
    """What is known of the rows once they are surveyed."""

    layout: Layout
    classes: Classes
    class_rows: Array  # in an update, of the old rows and the new
    class_totals: Floats
    rows: int  # that a pass will read


@dataclass(frozen=True)
class SurveyedRows:
    """Rows that are ready for any model."""

    scan: Scan
    target: Target
    survey: Survey
    counts: RowCounts
    left_out: dict[str, str]


def survey_rows(
    scan: Scan,
    settings: FitSettings,
    log: JobLog,
    split: HeldOutFold | None = None,
    provisional: bool = False,
) -> SurveyedRows:
    target = Target.bind(
        scan, settings.label, settings.weight, settings.group, settings.seed, split
    )
    draft = draft_features(scan, target, settings)
    survey = take_survey(scan, target, draft)
    if not survey.rows:
        raise scan.no_rows(survey.dropped)
    classes = Classes.of(survey.labels.values, settings.positive, provisional, target.label_type)
    if len(classes) < 2 and not provisional:
        raise DataError(
            f"The label {settings.label!r} has only one class, {classes.texts[0]!r}, in the "
            f"{survey.rows:,} rows used. A fit needs two: check --label and --where."
        )
    draft = settle_levels(draft, survey.levels, settings.max_levels)
    reasons = [f"Column {name!r} is left out: {why}." for name, why in draft.left_out.items()]
    if not draft.layout.columns:
        error = DataError if reasons else UsageError
        others = [name for name in scan.selected if name not in target.columns]
        hint = f"Choose some of {listing(others)}." if others else "The data has only the label."
        raise error(" ".join(["No column is left to be a feature.", *(reasons or [hint])]))
    log.warn_all([*scan.catalog.warnings, *reasons])
    if len(classes) > max(20, survey.rows / 2):
        log.warn(
            f"The label has {len(classes):,} classes in {survey.rows:,} rows. If it is a quantity, "
            "make it a condition, such as 'amount > 100'."
        )
    order = classes.encode(survey.labels.values).argsort()
    class_rows, class_totals = survey.labels.rows[order], survey.labels.weights[order]
    counts = RowCounts(draft.layout, classes, class_rows, class_totals, survey.rows)
    return SurveyedRows(scan, target, survey, counts, dict(draft.left_out))
