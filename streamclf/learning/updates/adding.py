"""`update`: learning from new rows in addition to those that a model has."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError, listing
from streamclf.features import values
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import Classes
from streamclf.features.layout import Layout
from streamclf.features.steps.levels import Categorical
from streamclf.fitted.footprint import hold_model
from streamclf.fitted.formats.v3 import read_summary
from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.learning.kept_summaries.summaries import PartitionPasses, PartitionSummaries
from streamclf.learning.services import Workspace
from streamclf.learning.survey import (
    RowCounts,
    Survey,
    SurveyedRows,
    refuse_ambiguous_labels,
    take_survey,
)
from streamclf.learning.training import TrainingPasses, WarmStart
from streamclf.learning.updates.binding import ModelStart, with_spellings
from streamclf.learning.updates.new_rows import with_fitted_rows
from streamclf.results import JobLog
from streamclf.rows.scan import Scan
from streamclf.rows.sketches import MODEL_HASHES, RowSketch
from streamclf.sources.files.catalog import FileCatalog


class NothingNewError(Exception):
    """The scan has no usable row, so the model stays as it is."""


class AddRows(ModelStart):
    """The `Start` that `learn` uses for an update. The scan holds only rows new to the model."""

    def __init__(self, old: FittedModel, scan: Scan, provisional: bool) -> None:
        """With `provisional`, the options may name classes that no row has had yet."""
        super().__init__(old, scan)
        self._provisional = provisional

    def survey(self, scan: Scan, settings: FitSettings, workspace: Workspace) -> TrainingPasses:
        old, log = self.old, workspace.log
        if not scan.shards([], 1):
            raise NothingNewError
        hold_model(old, scan.runtime, updating=True)
        target, layout = self.bind(scan, log), with_spellings(old.encoder.layout, scan)
        later_steps = old.encoder.steps[len(layout.steps) :]
        old = replace(old, encoder=Encoder((*layout.steps, *later_steps)))
        partitions = survey = None
        if old.partitions and isinstance(scan.catalog, FileCatalog):
            partitions = PartitionSummaries(scan, target, layout, {}, workspace.store)
            if (survey := partitions.survey()) is None:
                partitions = None
        self._new = survey = survey or take_survey(scan, target, layout, settings.max_levels)
        if not survey.files:
            raise NothingNewError
        refuse_ambiguous_labels(scan, target, survey.labels.values)
        refit = old.predictor.update_method == "refit"
        if refit:
            scan = with_fitted_rows(old, scan)
            survey = take_survey(scan, self.bind(scan, log), layout, settings.max_levels)
        fixed, self._closed_levels = self.keeps_encoder(), list(old.closed_levels)
        if refit and not fixed:
            layout = layout.learned(survey.of_steps, settings)[0]
        elif not fixed:
            layout, self._closed_levels = _widened(old, survey, log)
        counts, class_map = _row_counts(old, survey, layout, refit, self._provisional)
        summaries = {kind: read_summary(part) for kind, part in old.summaries.items()}
        earlier = WarmStart(old.predictor, old.encoder, fixed, summaries, class_map)
        if not refit:
            earlier = replace(earlier, level_map=old.encoder.layout.places_in(layout), extended=old)
        rows = SurveyedRows(scan, target, survey, counts, old.result["left_out"])
        if partitions:
            return PartitionPasses(rows, settings.row_options, workspace, earlier, partitions)
        return TrainingPasses(rows, settings.row_options, workspace, earlier)

    def finish(self, model: FittedModel, passes: TrainingPasses) -> FittedModel:
        old, rows, log = self.old, passes.surveyed, passes.workspace.log
        log.warn_all(rows.scan.fault_warnings())
        model = self.with_stored_name(self.with_old_rule(model, log))
        changes = {
            "dropped": dict(Counter(old.result["dropped"]) + self._new.dropped),
            "new_rows": self._new.rows,
            "forgotten_rows": 0,
            "new_files": len(self._new.files - {-1}),
            "files_read": len(rows.survey.files - {-1}),
        }
        # Old files with new stamps were found to hold the same rows. Storing the stamps saves
        # the next update from checking them again.
        stamps = {file.path: file.stamp for file in rows.scan.catalog.files}
        old_files = [
            replace(file, stamp=stamps.get(file.path, file.stamp)) if file.sketch else file
            for file in old.files
        ]
        in_memory = [each.memory_rows for each in (old, model) if each.memory_rows]
        kept = passes.partitions.kept if isinstance(passes, PartitionPasses) else {}
        return replace(
            model,
            columns=model.columns if model.files else old.columns,
            files=[*old_files, *model.files] if passes.earlier.extended else model.files,
            memory_rows=RowSketch.union(in_memory).trimmed(MODEL_HASHES) if in_memory else None,
            partitions={**old.partitions, **kept},
            closed_levels=self._closed_levels,
            result=model.result | changes,
        )


def _widened(old: FittedModel, survey: Survey, log: JobLog) -> tuple[Layout, list[str]]:
    """The layout with the new rows' levels added, and the columns that are past --max-levels."""
    layout, most = old.encoder.layout, old.settings.max_levels
    steps, closed = list(layout.steps), list(old.closed_levels)
    for number, item in enumerate(layout.steps):
        if not isinstance(item, Categorical):
            continue
        wider = None if item.name in closed else item.widened(survey.of_steps[number], most)
        if wider is None:
            closed = list(dict.fromkeys([*closed, item.name]))
            log.warn(
                f"Column {item.name!r} is past --max-levels {most:,}, so its levels stay as they "
                "were, and a fresh fit might choose others."
            )
        steps[number] = wider or item
    return Layout(tuple(steps)), closed


def _row_counts(
    old: FittedModel, survey: Survey, layout: Layout, refit: bool, provisional: bool
) -> tuple[RowCounts, Array]:
    """The counts over old and new rows, and the new number of each old class."""
    found = survey.labels
    labels = _all_labels(old.classes, found.values)
    classes = Classes.of(labels, kind=old.classes.type)
    class_map, places = classes.encode(old.classes.values), classes.encode(found.values)
    rows, totals = np.zeros(len(classes), np.int64), np.zeros(len(classes))
    if not refit:
        rows[class_map], totals[class_map] = old.class_rows, old.profile.class_totals
    rows[places] += found.rows
    totals[places] += found.weights
    classes = Classes.of(classes.values, old.settings.positive, provisional, classes.type, rows)
    if old.settings.positive is None:
        classes = classes.keeping_positive(old.classes)
    return RowCounts(layout, classes, rows, totals, survey.rows), class_map


def _all_labels(old: Classes, found: pa.Array) -> pa.Array:
    """The old classes and any new labels in `found`, cast to the old classes' type."""
    kind = old.values.type
    if not len(found):
        return old.values
    kinds = (values.is_string, values.is_bytes, values.is_date_or_timestamp, pa.types.is_boolean)
    try:
        if any(is_kind(kind) != is_kind(found.type) for is_kind in kinds):
            raise pa.ArrowInvalid("they are of another kind")
        fresh = found.filter(pa.array(old.encode(found) < 0)).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"The new labels, such as {listing(found[:3].to_pylist())}, are {found.type} and "
            f"do not fit the model's {kind} classes: {error}. Convert them, or fit a new model."
        ) from error
    return pa.concat_arrays([old.values, fresh])
