"""Opening the files that a job reads."""

from collections.abc import Sequence
from importlib import import_module
from itertools import chain, groupby

from streamclf.sources.contract import AsFitted, Catalog, Mapper
from streamclf.sources.files.catalog import FEW_FILES, FileCatalog, inline, portions
from streamclf.sources.files.contract import DescribedInput, FileLayout
from streamclf.sources.files.listing import find_inputs
from streamclf.stores.locations import Location

# The module of each format, imported only when an input needs it, and the files that make a
# folder one input of it. Plain files are of the format that has none.
FORMATS = {
    "streamclf.sources.parquet.footers": (),
    "streamclf.sources.zarr.group": ("zarr.json", ".zgroup", ".zarray"),
}


def open_files(paths: Sequence[str], mapper: Mapper, fitted: AsFitted | None = None) -> Catalog:
    """Describe the inputs at these paths, folders, globs and URLs, without reading their rows.

    `mapper` must stay usable for as long as the catalog is asked for shards.
    """
    fitted = fitted or AsFitted()
    found, warnings = find_inputs(paths, FORMATS)
    if len(found) <= (FEW_FILES if all(each.location.is_local for each in found) else 2):
        mapper = inline
    tasks = [
        (name, portion, fitted)
        for name, run in groupby(found, key=lambda each: each.format)
        for portion in portions([each.location for each in run])
    ]
    inputs = list(chain.from_iterable(mapper(_describe, tasks)))
    _share_layouts(inputs)
    catalog = FileCatalog(inputs, [each.keys for each in found], mapper, fitted.text_keys)
    catalog.warnings[:0] = warnings
    return catalog


def _describe(task: tuple[str, Sequence[Location], AsFitted]) -> Sequence[DescribedInput]:
    module, locations, fitted = task
    return import_module(module).describe(locations, fitted)


def _share_layouts(inputs: Sequence[DescribedInput]) -> None:
    """Keep one copy of each layout, of the many that the tasks sent."""
    sent = {id(each.layout): each.layout for each in inputs}
    distinct: dict[FileLayout, FileLayout] = {}
    shared = {key: distinct.setdefault(layout, layout) for key, layout in sent.items()}
    for each in inputs:
        each.layout = shared[id(each.layout)]
