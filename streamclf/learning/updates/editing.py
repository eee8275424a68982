"""`--sync` for a model that stores its rows: it drops those of some files, and appends others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from streamclf.expressions.expression import parse
from streamclf.fitted import provenance
from streamclf.fitted.model import FittedModel
from streamclf.fitted.provenance import FittedFile
from streamclf.learning.learn import learn
from streamclf.learning.survey import SurveyedRows
from streamclf.learning.training import TrainingPasses, WarmStart
from streamclf.models.parts import PartStore
from streamclf.results import JobLog
from streamclf.rows.scan import FilteredFiles, Scan
from streamclf.sources.files.catalog import FileCatalog


def can_edit(old: FittedModel, scan: Scan) -> bool:
    """Whether it is known which of its rows came from which file."""
    counts = [entry.rows for entry in old.files]
    is_known = None not in counts and sum(filter(None, counts)) == old.class_rows.sum()
    return old.predictor.updates == "append" and is_known and isinstance(scan.catalog, FileCatalog)


def edited(
    old: FittedModel,
    rows: SurveyedRows,
    whole: TrainingPasses,
    known: Mapping[int, Sequence[FittedFile]],
    store: PartStore,
    log: JobLog,
) -> FittedModel:
    """`rows` are all that it should hold, `whole` reads them, and `known` has their entries."""
    scan, survey, options = rows.scan, rows.survey, old.settings.row_options
    staying = _in_order(old, rows, _alike(scan, known))
    homes = {id(entry): number for number, entries in staying.items() for entry in entries}
    ends = accumulate(entry.rows or 0 for entry in old.files)
    forgotten = [
        (end - (entry.rows or 0), end)
        for entry, end in zip(old.files, ends, strict=True)
        if id(entry) not in homes
    ]
    first_rows, counts = {}, {}
    for number in sorted(survey.files):
        entries = staying.get(number, ())
        if count := survey.file_rows[number] - sum(entry.rows or 0 for entry in entries):
            first_rows[number] = max((entry.end_row for entry in entries), default=0)
            counts[number] = count
    new = scan.over([FilteredFiles(scan.where, first_rows)])
    # What describes the columns is made anew, since nothing can be subtracted from it.
    whole.column_moments()
    added = replace(rows, scan=new, counts=replace(rows.counts, rows=sum(counts.values())))
    earlier = WarmStart(old.predictor, old.encoder, fixed=True, forgotten=forgotten)
    passes = TrainingPasses(added, options, store, log, earlier)
    passes.summaries, passes.sample, passes.count = whole.summaries, whole.sample, whole.count
    model = learn(rows, passes, old.settings)
    files = [
        replace(entry, path=file.path, stamp=file.stamp, where=model.where)
        for entry in old.files
        if id(entry) in homes and (file := scan.catalog.files[homes[id(entry)]])
    ]
    # The sketch of a Zarr group that has grown is of all its rows, so it fits no single entry.
    sketches = {n: each for n, each in whole.sketches.by_file.items() if n not in staying}
    files += provenance.record(new, counts, model.columns, counts, sketches)
    return replace(model, files=files)


def _in_order(
    old: FittedModel, rows: SurveyedRows, alike: Mapping[int, Sequence[FittedFile]]
) -> dict[int, Sequence[FittedFile]]:
    """The leading files that the model holds in the order of a fresh fit, which breaks ties."""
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
    """The files from which the scan's filter selects the very rows that the model has."""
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
