"""`--sync` for a model that stores its rows: it drops those of some files, and appends others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from streamclf.expressions.expression import parse
from streamclf.fitted import provenance
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedFile
from streamclf.learning.survey import SurveyedRows
from streamclf.learning.training import TrainingPasses, WarmStart
from streamclf.rows.scan import FilteredFiles, Scan
from streamclf.sources.files.catalog import FileCatalog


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
        """`whole` reads all the rows that the model should hold. `known` maps files to entries."""
        rows, self._old, self._whole = whole.surveyed, old, whole
        self._staying = _in_order(old, rows, _alike(rows.scan, known))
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
        # The columns' moments come from all the rows, since nothing can be subtracted from them.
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
        # The sketch of a Zarr group that has grown is of all its rows, so it fits no single entry.
        sketches = {n: s for n, s in self._whole.sketches.by_file.items() if n not in self._staying}
        files += provenance.record(self._new, counts, model.columns, counts, sketches)
        return replace(model, files=files)


def _in_order(
    old: FittedModel, rows: SurveyedRows, alike: Mapping[int, Sequence[FittedFile]]
) -> dict[int, Sequence[FittedFile]]:
    """The unchanged files up to the first that is new, grown or out of order.

    Only those can stay, since the order of rows breaks ties and must be that of a fresh fit.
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


def _alike(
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
