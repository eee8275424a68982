"""`update --sync`: makes a model equal to a fresh fit on the given rows, with the same columns.

An "entry" is a `FittedFile`: the model's record of a file that it has read. "Stored rows" are the
training rows that a k-NN model keeps.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from streamclf.arrays import Array
from streamclf.errors import UsageError, listing
from streamclf.expressions.expression import parse
from streamclf.features.layout import Layout
from streamclf.features.steps.cross import Cross
from streamclf.features.steps.hashing import Hashed
from streamclf.features.steps.levels import Categorical
from streamclf.fitted import provenance
from streamclf.fitted.footprint import hold_model
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedFile, FittedRowFinder, recognise
from streamclf.fitted.settings import FitSettings
from streamclf.learning.kept_summaries.summaries import (
    TOO_MANY_VALUES,
    PartitionPasses,
    PartitionSummaries,
)
from streamclf.learning.sampling import with_edges
from streamclf.learning.services import Workspace
from streamclf.learning.survey import RowCounts, SurveyedRows, classes_found, take_survey
from streamclf.learning.training import TrainingPasses, WarmStart
from streamclf.learning.updates.binding import ModelStart, with_spellings
from streamclf.learning.updates.new_rows import under_last_filter, without_excluded_values
from streamclf.results import JobLog
from streamclf.rows.scan import FilteredFiles, Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.rows.target import Target
from streamclf.scoring.training_rows import edited_files
from streamclf.sources.contract import Shard
from streamclf.sources.files.catalog import FileCatalog
from streamclf.summaries.columns import ColumnProfile

_MOST_RESCALING = 10  # rescale if a mean moves this many deviations, or a spread by this factor


def with_sync_filter(old: FittedModel, data: Selection, log: JobLog) -> Selection:
    """Apply the model's last `--where` filter to the data, unless the data has its own filter.

    Raise if the model was fitted under several filters: the earlier ones' rows would be forgotten.
    """
    if (filtered := under_last_filter(old, data)) is not data:
        remedy = "Give --where for all the rows that it should hold: 'true' takes all the data."
        if others := sorted({entry.where or "true" for entry in old.files} - {old.where}):
            raise UsageError(
                f"The model took in rows under several filters ({listing([old.where, *others], 3)})"
                f", and --sync would forget all but the last one's. {remedy}"
            )
        log.warn(f"The model holds only the rows that pass its filter ({old.where}). {remedy}")
    return filtered


class SyncRows(ModelStart):
    """The `Start` that `learn` uses for a sync. The scan holds every row the model should have."""

    def survey(self, scan: Scan, settings: FitSettings, workspace: Workspace) -> TrainingPasses:
        old = self.old
        hold_model(old, scan.runtime)
        self._rows, partitions = self._survey_all(scan, settings, workspace)

        def passes_with(fixed: bool) -> TrainingPasses:
            earlier = WarmStart(encoder=old.encoder, fixed=fixed)
            given = self._rows, settings.row_options, workspace, earlier
            return PartitionPasses(*given, partitions) if partitions else TrainingPasses(*given)

        fixed = self.keeps_encoder() and self._rows.counts.layout == old.encoder.layout
        passes = passes_with(fixed)
        if fixed and not _scaling_suits(old, passes.profile()):
            fixed, passes = False, passes_with(False)
        self._known = _known_files(old, scan)
        self._edit = RowEdit(old, passes, self._known) if fixed and can_edit(old, scan) else None
        return self._edit.passes() if self._edit else passes

    def _survey_all(
        self, scan: Scan, settings: FitSettings, workspace: Workspace
    ) -> tuple[SurveyedRows, PartitionSummaries | None]:
        """Learn the bin edges, levels and classes again, from stored summaries if any exist."""
        old, target = self.old, self.bind(scan, workspace.log)
        if not scan.shards([], 1):
            raise scan.no_rows({})
        layout = with_spellings(Layout(tuple(map(_unlearned, old.encoder.layout.steps))), scan)
        layout = with_edges(scan, target, layout, settings.bins)
        partitions = survey = None
        if settings.keep_summaries and old.predictor.update_method == "summary":
            partitions = PartitionSummaries(scan, target, layout, old.partitions, workspace.store)
            if (survey := partitions.survey()) is None:
                partitions = None
                workspace.log.warn(TOO_MANY_VALUES)
        survey = survey or take_survey(scan, target, layout, settings.max_levels)
        classes = classes_found(scan, target, survey, settings).keeping_positive(old.classes)
        layout = layout.learned(survey.of_steps, settings)[0].hashing_for(len(classes), settings)
        counts = RowCounts.of(survey, layout, classes)
        return SurveyedRows(scan, target, survey, counts, old.result["left_out"]), partitions

    def finish(self, model: FittedModel, passes: TrainingPasses) -> FittedModel:
        old, rows, log, partitions = self.old, self._rows, passes.workspace.log, None
        if self._edit:
            model = self._edit.with_files(model)
        if isinstance(passes, PartitionPasses):
            partitions = passes.partitions
            model = _with_old_sketches(passes.with_summaries(passes.with_baseline(model)), old)
        files_read = self._report_reading(partitions if model.partitions else None, log)
        log.warn_all(rows.scan.fault_warnings())
        model = self.with_stored_name(model)
        unchanged = partitions.unchanged if partitions else ()
        stayed = _rows_that_stay(rows.scan, rows.target, self._known, unchanged)
        stayed += partitions.unchanged_rows if partitions else 0
        seen = {(entry.path, entry.fingerprint) for entry in old.files}
        changes = {
            "new_rows": rows.survey.rows - stayed,
            "forgotten_rows": int(old.class_rows.sum()) - stayed,
            "new_files": sum((entry.path, entry.fingerprint) not in seen for entry in model.files),
            "files_read": files_read,
        }
        model = replace(model, result=model.result | changes)
        if rows.scan.where:
            where = without_excluded_values(rows.scan.where, rows.scan.catalog).canonical
            model = replace(
                model, where=where, files=[replace(e, where=where) for e in model.files]
            )
        same_rows = not (changes["new_rows"] or changes["forgotten_rows"])
        if same_rows and _scores_alike(old, model, rows.scan):
            return replace(model, policy=old.policy)
        return self.with_old_rule(model, log)

    def _report_reading(self, partitions: PartitionSummaries | None, log: JobLog) -> int:
        """Return the number of files that were read, and warn of reads that were avoidable."""
        if partitions:
            if again := len(partitions.read & partitions.unchanged):
                log.warn(
                    f"{again:,} unchanged files were read again, since the levels that a column "
                    "keeps under --max-levels have changed, or the bins, scales or hashed slots "
                    "have."
                )
            return len(partitions.read)
        settings, read = self.old.settings, len(self._rows.survey.files - {-1})
        could_keep = self.old.predictor.update_method == "summary" and not settings.keep_summaries
        if could_keep and isinstance(self._rows.scan.catalog, FileCatalog):
            log.warn(
                f"This model has no summaries of partitions, so all {read:,} files were read. With "
                f"fit --model {settings.model} --keep-summaries, only changed partitions are read."
            )
        return read


def _scaling_suits(old: FittedModel, profile: ColumnProfile) -> bool:
    """Whether the model's centres and scales are still near those of the rows."""
    scaling, spread = old.encoder.scaling, profile.deviation
    if not np.isin(scaling.nullable, profile.nullable).all():
        return False
    suits = np.abs(scaling.fill - profile.mean) <= _MOST_RESCALING * spread
    if old.settings.standardize:
        scaled = scaling.gain * spread
        suits &= (scaled > 1 / _MOST_RESCALING) & (scaled < _MOST_RESCALING)
    is_constant = (spread == 0) & (np.nan_to_num(profile.low) == scaling.fill)
    return bool((suits | is_constant).all())


def _with_old_sketches(model: FittedModel, old: FittedModel) -> FittedModel:
    """Copy the old model's row hashes for the unchanged files, which were not read again."""
    sketches = {(e.path, e.stamp, e.first_row): e.sketch for e in old.files}
    files = [
        e if e.sketch else replace(e, sketch=sketches.get((e.path, e.stamp, e.first_row)))
        for e in model.files
    ]
    return replace(model, files=files) if model.columns == old.columns else model


def _unlearned(step: Any) -> Any:
    """The step without the levels and spellings that it learned from the old rows."""
    if isinstance(step, Cross):
        step = replace(step, crossed=tuple(map(_unlearned, step.crossed)))
    step = replace(step, spellings=()) if isinstance(step, Categorical | Hashed) else step
    return replace(step, levels=(), pooled=False) if isinstance(step, Categorical) else step


def _scores_alike(old: FittedModel, new: FittedModel, scan: Scan) -> bool:
    """Whether two models fitted on the same rows would give the same scores."""
    if old.encoder.layout != new.encoder.layout:
        return False
    if old.predictor.updates == "append":  # stored rows are too many to compare
        return can_edit(old, scan) and "new_rows" not in old.result
    before, after = _parameters(old), _parameters(new)
    return len(before) == len(after) and all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=1e-12, equal_nan=True)
        for a, b in zip(before, after, strict=True)
    )


def _parameters(model: FittedModel) -> list[Array]:
    parts = [part.load() for part in model.predictor.state()[1].values()]
    return [arrays[key] for arrays in parts for key in sorted(arrays)]


def _known_files(old: FittedModel, scan: Scan) -> dict[int, list[FittedFile]]:
    """The model's entries for each unchanged file of the scan, by the file's number.

    If both a known file and a copy of it are given, the copy counts as new and gets no entry.
    """
    files, present = scan.catalog.files, {file.path for file in scan.catalog.files}
    known = recognise(old.files, scan.catalog, old.columns)[0]
    holders = {
        entries[0].path: number
        for number, entries in known.items()
        if entries[0].path == files[number].path or entries[0].path not in present
    }
    known = {number: known[number] for number in holders.values()}
    changed = edited_files(old, scan, known)
    if old.predictor.updates == "append":
        # Checksums omit the id column, and older models have none, so rely on the stamp there.
        has_ids = old.settings.id_column is not None
        changed |= {
            number
            for number, entries in known.items()
            if any(e.stamp != files[number].stamp and (has_ids or not e.sketch) for e in entries)
        }
    return {number: entries for number, entries in known.items() if number not in changed}


def _rows_that_stay(
    scan: Scan, target: Target, known: Mapping[int, list[FittedFile]], counted: Collection[int]
) -> int:
    """Count the scan's rows that the model already has, except in the `counted` files."""
    finder = FittedRowFinder.of({n: entries for n, entries in known.items() if n not in counted})
    if not finder.ranges or not set(finder.columns) <= scan.catalog.columns.keys():
        return 0
    columns = [*target.columns, *finder.columns]
    some = scan.over([FilteredFiles(scan.where, dict.fromkeys(finder.ranges, 0))])
    shards = some.shards(columns, len(columns))
    return sum(scan.runtime.map(partial(_count, target, finder), shards, "Counting"))


def _count(target: Target, finder: FittedRowFinder, shard: Shard) -> int:
    return sum(finder.rows_in(rows.batch) for rows in target.read(batches_of([shard]), Counter()))


def can_edit(old: FittedModel, scan: Scan) -> bool:
    """Whether the model stores rows, and knows which of them came from which file."""
    counts = [entry.rows for entry in old.files]
    is_known = None not in counts and sum(filter(None, counts)) == old.class_rows.sum()
    return old.predictor.updates == "append" and is_known and isinstance(scan.catalog, FileCatalog)


class RowEdit:
    """Which of a model's stored rows stay, which are dropped, and which rows are appended."""

    def __init__(
        self, old: FittedModel, whole: TrainingPasses, known: Mapping[int, Sequence[FittedFile]]
    ) -> None:
        """`whole` reads all the rows to keep. `known` has the model's entries by file number."""
        rows, self._old, self._whole = whole.surveyed, old, whole
        self._staying = _unchanged_prefix(old, rows, _files_with_same_rows(rows.scan, known))
        self._file_of = {id(e): n for n, entries in self._staying.items() for e in entries}
        first_rows, self._new_rows = {}, {}
        for number in sorted(rows.survey.files):
            entries = self._staying.get(number, ())
            if count := rows.survey.file_rows[number] - sum(entry.rows or 0 for entry in entries):
                first_rows[number] = max((entry.end_row for entry in entries), default=0)
                self._new_rows[number] = count
        self._new = rows.scan.over([FilteredFiles(rows.scan.where, first_rows)])

    def passes(self) -> TrainingPasses:
        """Passes over only the rows to append."""
        old, whole, rows = self._old, self._whole, self._whole.surveyed
        ends = accumulate(entry.rows or 0 for entry in old.files)
        forgotten = [
            (end - (entry.rows or 0), end)
            for entry, end in zip(old.files, ends, strict=True)
            if id(entry) not in self._file_of
        ]
        counts = replace(rows.counts, rows=sum(self._new_rows.values()))
        added = replace(rows, scan=self._new, counts=counts)
        earlier = WarmStart(old.predictor, old.encoder, fixed=True, forgotten=forgotten)
        passes = TrainingPasses(added, old.settings.row_options, whole.workspace, earlier)
        # Use the moments of all the rows, as dropped rows cannot be subtracted from the old ones.
        passes.take_over(whole)
        return passes

    def with_files(self, model: FittedModel) -> FittedModel:
        """The model with entries for the files that stayed, and then for the appended ones."""
        catalog, counts = self._new.catalog, self._new_rows
        files = [
            replace(entry, path=file.path, stamp=file.stamp, where=model.where)
            for entry in self._old.files
            if id(entry) in self._file_of and (file := catalog.files[self._file_of[id(entry)]])
        ]
        # A grown Zarr group's row hashes cover old and new rows, so its new entry gets none.
        sketches = {n: s for n, s in self._whole.sketches.by_file.items() if n not in self._staying}
        files += provenance.record(self._new, counts, model.columns, counts, sketches)
        return replace(model, files=files)


def _unchanged_prefix(
    old: FittedModel, rows: SurveyedRows, alike: Mapping[int, Sequence[FittedFile]]
) -> dict[int, Sequence[FittedFile]]:
    """The unchanged files up to the first that is new, grown or out of order.

    Only their rows can stay stored, since row order breaks k-NN ties and must match a fresh fit.
    """
    places, last = {id(entry): place for place, entry in enumerate(old.files)}, -1
    staying = {}
    for number in sorted(rows.survey.files):
        if not (entries := alike.get(number)) or places[id(entries[0])] < last:
            break
        staying[number], last = entries, places[id(entries[-1])]
        if entries[-1].end_row < rows.scan.catalog.files[number].rows:
            break
    return staying


def _files_with_same_rows(
    scan: Scan, known: Mapping[int, Sequence[FittedFile]]
) -> dict[int, Sequence[FittedFile]]:
    """The files from which the scan's filter selects exactly the rows that the model has."""
    catalog = scan.catalog
    assert isinstance(catalog, FileCatalog)
    now, before = catalog.open_conditions(scan.where), {}
    for text in {entry.where for entries in known.values() for entry in entries}:
        where = parse(text) if text else None
        is_readable = where is None or set(where.columns) <= catalog.columns.keys()
        before[text] = catalog.open_conditions(where) if is_readable else {}
    return {
        number: entries
        for number, entries in known.items()
        if number in now and all(before[each.where].get(number) == now[number] for each in entries)
    }
