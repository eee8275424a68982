"""Opening the files that a job reads."""

from collections.abc import Collection, Sequence
from importlib import import_module
from itertools import chain, groupby
from typing import NamedTuple, cast

from streamclf.sources.contract import Catalog, Mapper
from streamclf.sources.files.catalog import FEW_FILES, FileCatalog, inline, portions
from streamclf.sources.files.contract import FileLayout, Format, Stored
from streamclf.sources.files.listing import find_inputs
from streamclf.stores.locations import Location


class _Entry(NamedTuple):
    module: str  # imported only when an input needs it
    markers: tuple[str, ...]  # files that make a folder one input; none for plain files


FORMATS = {
    "parquet": _Entry("streamclf.sources.parquet.footers", ()),
    "zarr": _Entry("streamclf.sources.zarr.group", ("zarr.json", ".zgroup", ".zarray")),
}


def open_files(paths: Sequence[str], mapper: Mapper, text_keys: Collection[str] = ()) -> Catalog:
    """Describe the inputs at these paths, folders, globs and URLs, without reading their rows.

    `mapper` must stay usable for as long as the catalog is asked for shards. Hive keys named in
    `text_keys` stay text: a model that knows `007` and `A12` must not see `007` alone as 7.
    """
    found, warnings = find_inputs(paths, {name: entry.markers for name, entry in FORMATS.items()})
    if len(found) <= (FEW_FILES if all(each.location.is_local for each in found) else 2):
        mapper = inline
    tasks = [
        (name, portion)
        for name, run in groupby(found, key=lambda each: each.format)
        for portion in portions([each.location for each in run])
    ]
    inputs = list(chain.from_iterable(mapper(_describe, tasks)))
    _share_layouts(inputs)
    formats = {name: _format(name) for name in {each.format for each in found}}
    catalog = FileCatalog(inputs, [each.keys for each in found], formats, mapper, text_keys)
    catalog.warnings[:0] = warnings
    return catalog


def _format(name: str) -> Format:
    return cast(Format, import_module(FORMATS[name].module))


def _describe(task: tuple[str, Sequence[Location]]) -> Sequence[Stored]:
    name, locations = task
    return _format(name).describe(locations)


def _share_layouts(inputs: Sequence[Stored]) -> None:
    """Keep one copy of each layout, of the many that the tasks sent."""
    sent = {id(each.layout): each.layout for each in inputs}
    distinct: dict[FileLayout, FileLayout] = {}
    shared = {key: distinct.setdefault(layout, layout) for key, layout in sent.items()}
    for each in inputs:
        each.layout = shared[id(each.layout)]
