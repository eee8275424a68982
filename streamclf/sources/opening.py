"""Opening the files that a job reads."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from operator import call
from typing import Any

from streamclf.errors import UsageError
from streamclf.expressions.expression import Expression
from streamclf.sources.contract import AsFitted, Catalog, Mapper, Snapshot
from streamclf.sources.files.catalog import FEW_FILES, FileCatalog, inline, task_portions
from streamclf.sources.files.contract import DescribedInput, FileLayout, Keys, ReadOptions
from streamclf.sources.files.formats import Format, ListedTable
from streamclf.sources.files.listing import find_inputs
from streamclf.stores.locations import Location


def open_files(
    paths: Sequence[str],
    mapper: Mapper,
    fitted: AsFitted | None = None,
    where: Expression | None = None,
    table_version: int | Mapping[str, int] | None = None,
    memory: int | None = None,
) -> Catalog:
    """Describe the inputs at these paths, folders, globs and URLs, without reading their rows.

    `mapper` must stay usable for as long as the catalog is asked for shards. A table's files in
    partitions that `where` rules out are not opened, and are not in the catalog. A file that a task
    cannot describe within `memory` bytes is refused.
    """
    options = ReadOptions(fitted or AsFitted(), memory)
    found, warnings = find_inputs(paths)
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
            tasks += [
                partial(_describe, format, each, options) for each in task_portions(locations)
            ]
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
    if len(places) <= (FEW_FILES if all(each.is_local for each in places) else 2):
        mapper = inline
    inputs = list(chain.from_iterable(mapper(call, tasks)))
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
