"""Opening the files that a job reads."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from operator import call
from typing import Any

from streamclf.errors import UsageError
from streamclf.expressions.expression import Expression
from streamclf.sources.contract import AsFitted, Catalog, Mapper, Snapshot
from streamclf.sources.files.catalog import FEW_FILES, FileCatalog, inline, task_portions
from streamclf.sources.files.contract import DescribedInput, FileLayout, Keys, ReadOptions
from streamclf.sources.files.formats import TEXT, Format, ListedTable
from streamclf.sources.files.listing import find_inputs
from streamclf.sources.files.scratch import Scratch
from streamclf.stores.locations import Location

IDLE_ENCODING = "--encoding had no effect on this data, which has no CSV or JSON Lines file."


def open_files(
    paths: Sequence[str],
    mapper: Mapper,
    fitted: AsFitted | None = None,
    where: Expression | None = None,
    table_version: int | Mapping[str, int] | None = None,
    memory: int | None = None,
    threads: int = 1,
    encoding: str | None = None,
) -> Catalog:
    """Describe the inputs at these paths, folders, globs and URLs, without reading their rows.

    `mapper` must stay usable for as long as the catalog is asked for shards. A table's files in
    partitions that `where` rules out are not opened, and are not in the catalog. A file that a task
    cannot describe within `memory` bytes is refused. Text files are read whole, to convert them;
    if they are few, they share the `threads` of a process.
    """
    found, warnings = find_inputs(paths)
    texts = sum(getattr(each, "format", None) == TEXT for each in found)
    _check_encoding(encoding)
    options = ReadOptions(fitted or AsFitted(), memory)
    if texts:
        share = max(1, threads // texts)
        options = replace(options, threads=share, encoding=encoding, scratch=Scratch.create())
    elif encoding:
        warnings.append(IDLE_ENCODING)
    _check_version(table_version, sum(isinstance(each, ListedTable) for each in found))
    tasks: list[Callable[[], Sequence[DescribedInput]]] = []
    keys: list[Keys] = []
    places: list[Location] = []
    snapshots: list[Snapshot] = []
    for format, run in groupby(found, key=lambda each: getattr(each, "format", None)):
        listed: list[Any] = list(run)
        if format:
            keys += [each.keys for each in listed]
            places += (locations := [each.location for each in listed])
            portions = (
                [[one] for one in locations]
                if format == TEXT
                else task_portions(locations, locations[0])
            )
            tasks += [partial(_describe, format, each, options) for each in portions]
            continue
        from streamclf.sources.tables import inputs as table_inputs
        from streamclf.sources.tables import opening as tables

        for snapshot in (tables.resolve(each, table_version) for each in listed):
            if tables.is_repeated(snapshot, snapshots):
                warnings.append(f"Given more than once, and read only once: {snapshot.address!r}.")
                continue
            snapshots.append(snapshot)
            for portion in tables.planned(snapshot, where):
                keys += [file.keys for file in portion.files]
                places += [file.location for file in portion.files]
                tasks.append(partial(table_inputs.describe, portion, options))
    if not texts and len(places) <= (FEW_FILES if all(each.is_local for each in places) else 2):
        mapper = inline
    inputs = list(chain.from_iterable(mapper(call, tasks)))
    if texts:
        from streamclf.sources.text.conversion import in_agreement

        inputs = in_agreement(inputs, options, mapper)
    _share_layouts(inputs)
    catalog = FileCatalog(inputs, keys, mapper, options.fitted.text_keys)
    catalog.warnings[:0] = warnings
    catalog.tables = snapshots
    return catalog


def _check_version(version: int | Mapping[str, int] | None, tables: int) -> None:
    if isinstance(version, int) and tables != 1:
        raise UsageError(
            f"--table-version is for one Delta or Iceberg table, and the data has {tables}. "
            "Leave it out."
        )


def _check_encoding(encoding: str | None) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), "utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"--encoding is a name such as cp1252, not {encoding!r}.") from None


def _describe(
    format: Format, locations: Sequence[Location], options: ReadOptions
) -> Sequence[DescribedInput]:
    return format.reader.describe(locations, options)


def _share_layouts(inputs: Sequence[DescribedInput]) -> None:
    """Keep one copy of each layout, of the many that the tasks sent."""
    sent = {id(each.layout): each.layout for each in inputs}
    distinct: dict[FileLayout, FileLayout] = {}
    shared = {key: distinct.setdefault(layout, layout) for key, layout in sent.items()}
    for each in inputs:
        each.layout = shared[id(each.layout)]
