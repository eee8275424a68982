"""Counts classes, draws a sample and chooses how to read each column, for `auto` and `inspect`."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Array, Floats
from streamclf.errors import byte_size
from streamclf.expressions.expression import parse
from streamclf.features.labels.classes import Classes
from streamclf.features.layout import Layout
from streamclf.features.uses import ColumnUse
from streamclf.fitted.settings import FitSettings
from streamclf.learning.auto.columns import Uses, choose_uses, tag_columns
from streamclf.learning.auto.sample import CLASS, Sample, Sampler
from streamclf.learning.drafting.layout import draft_features, id_columns
from streamclf.learning.survey import RowCounts, bind_target, classes_found, take_survey
from streamclf.rows.scan import Scan
from streamclf.rows.target import Target
from streamclf.runtime.runtime import Runtime

_USUAL_TASK_BYTES, _MOST_TASKS_A_PROCESS = 600_000_000, 8
_CONTEST_BYTES = 60_000_000  # held beside the trials: DuckDB and the sample
_SCORE_BYTES = 12  # for each sampled row and class: three float32 copies
_SAMPLE_COPIES, _MOST_SAMPLE_BYTES = 7, 80_000_000


@dataclass(frozen=True)
class DataOverview:
    sample: Sample
    uses: Uses  # how each column is read: as a number, category, id, text or time
    target: Target | None  # reads labels and weights; None if no label was given
    classes: Classes | None
    class_totals: Floats  # (K,) each class's total row weight in all the data
    file_rows: Counter[int]  # the number of usable rows, by file number


def task_memory(runtime: Runtime) -> tuple[int, int | None]:
    """Return the bytes for one fit on the sample, and the most such fits at once (None: no cap).

    The bytes depend only on the memory limit, so the number of workers cannot change the winner.
    """
    budget = runtime.budget
    room = budget.limit - budget.process_bytes
    room -= min(_CONTEST_BYTES, room // 3)
    memory = min(room, max(room // _MOST_TASKS_A_PROCESS, _USUAL_TASK_BYTES))
    if room // memory >= budget.threads:
        return memory, None
    return memory, room // memory * max(runtime.concurrency // budget.threads, 1)


def check_room_for_scores(runtime: Runtime, rows: int, classes: int) -> None:
    """Refuse a contest in which a candidate's scores for the sampled `rows` would not fit."""
    budget, size = runtime.budget, _SCORE_BYTES * rows * classes
    if size > max(budget.limit - budget.process_bytes - _CONTEST_BYTES, _CONTEST_BYTES):
        cause = f"Choosing a model for {classes:,} classes needs about {byte_size(size)}"
        raise budget.refusal(cause, 0, "Name a --model.", size)


def overview_of(scan: Scan, settings: FitSettings, skip: tuple[str, ...] = ()) -> DataOverview:
    """Count the classes in all rows, and use a sample to choose how each column is read."""
    target = bind_target(scan, settings).by_position(scan.catalog.files) if settings.label else None
    layout, left_out = draft_features(scan, target, settings, [*skip, *id_columns(scan, settings)])
    holdout = None if settings.holdout is None else parse(settings.holdout)
    if holdout:
        scan.check(holdout, "--holdout")
    survey = take_survey(scan, target, Layout(()), settings.max_levels)
    if not survey.rows:
        raise scan.no_rows(survey.dropped)
    classes: Classes | None = None
    class_rows: Array = np.array([survey.rows])
    totals = class_rows.astype(float)
    if target:
        classes = classes_found(scan, target, survey, settings)
        counts = RowCounts.of(survey, layout, classes)
        class_rows, totals = counts.class_rows, counts.class_totals
    tags = tag_columns(scan, left_out)
    most_bytes = min(task_memory(scan.runtime)[0] // _SAMPLE_COPIES, _MOST_SAMPLE_BYTES)
    sampler = Sampler([*layout.columns, *tags], target, classes, holdout)
    sample = sampler.draw(scan, class_rows, most_bytes)
    y = sample.numbers(CLASS) if target else None
    uses = choose_uses(layout, sample.table, y, survey.rows, settings)
    uses |= {name: ColumnUse("id", reason=why) for name, why in left_out.items()}
    uses |= dict.fromkeys(tags, ColumnUse("id", hashed=True))
    return DataOverview(sample, uses, target, classes, totals, survey.file_rows)


def with_uses(settings: FitSettings, uses: Uses) -> FitSettings:
    return replace(settings, choices={"columns": {n: use.to_json() for n, use in uses.items()}})
