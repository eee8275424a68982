"""Recognises the formats of files and folders, and Delta, Iceberg and Hudi tables.

To add a file format, write a module that is a `FormatReader` and list it in `FORMATS`.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple, cast

from streamclf.errors import DataError
from streamclf.sources.files.contract import FormatReader
from streamclf.stores.file_operations import children
from streamclf.stores.locations import Location

CATALOG_SCHEME = "iceberg://"
ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$")
# The name of the subfolder by which each kind of table is recognised.
MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}


class Format(NamedTuple):
    """An input format: the file names by which it is recognised, and the module that reads it."""

    name: str
    module: str  # the reader's import path; it is imported only when such a file is read
    suffixes: tuple[str, ...] = ()  # the endings of the format's file names, in lower case
    markers: tuple[str, ...] = ()  # a folder with a file of such a name is read as one data set

    @property
    def reader(self) -> FormatReader:
        return cast(FormatReader, import_module(self.module))


PARQUET = Format("Parquet", "streamclf.sources.parquet.footers", suffixes=(".parquet",))
ZARR = Format("Zarr", "streamclf.sources.zarr.group", markers=("zarr.json", ".zgroup", ".zarray"))
TEXT = Format(
    "CSV or JSON Lines",
    "streamclf.sources.text.conversion",
    suffixes=tuple(
        f".{kind}{codec}"
        for kind in ("csv", "tsv", "jsonl", "ndjson")
        for codec in ("", ".gz", ".zst")
    ),
)
FORMATS = [PARQUET, ZARR, TEXT]


def format_of_file(name: str) -> Format | None:
    return next((each for each in FORMATS if name.lower().endswith(each.suffixes)), None)


def format_of_folder(files: Collection[str]) -> Format | None:
    """Return a folder's format, such as Zarr, if its file names include a marker of that format."""
    return next((each for each in FORMATS if any(name in files for name in each.markers)), None)


class ListedTable(NamedTuple):
    """A Delta or Iceberg table that the user gave as input, and that has not been opened yet."""

    kind: str
    place: Location | str  # the table's location, or its `iceberg://` name in an Iceberg catalog


def table_kind(folder: Location, inner: Collection[str]) -> str | None:
    """Return "Delta", "Hudi" or "Iceberg" if `folder` is a table. `inner` names its subfolders."""
    kind = next((kind for mark, kind in MARKS.items() if mark in inner), None)
    if kind != "Iceberg":
        return kind
    with suppress(DataError):
        names = children(folder / "metadata")
        if "version-hint.text" in names or any(map(ICEBERG_METADATA.search, names)):
            return kind
    return None
