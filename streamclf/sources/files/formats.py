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
MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}


class Format(NamedTuple):
    """How a listing recognises a format, and which module reads it."""

    name: str
    module: str  # imported only when an input needs it
    suffixes: tuple[str, ...] = ()  # of its files, in lower case
    markers: tuple[str, ...] = ()  # files that make their whole folder one input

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
    """The format that a file's name ends in, if any."""
    return next((each for each in FORMATS if name.lower().endswith(each.suffixes)), None)


def format_of_folder(files: Collection[str]) -> Format | None:
    """The format in which a folder with these files is one input, if any."""
    return next((each for each in FORMATS if any(name in files for name in each.markers)), None)


class ListedTable(NamedTuple):
    """A table that the user named, before its log is read."""

    kind: str
    place: Location | str  # text for a name in a catalog


def table_kind(folder: Location, inner: Collection[str]) -> str | None:
    """The kind of table in a folder whose subfolders are `inner`, if any. Delta comes first."""
    kind = next((kind for mark, kind in MARKS.items() if mark in inner), None)
    if kind != "Iceberg":
        return kind
    with suppress(DataError):
        names = children(folder / "metadata")
        if "version-hint.text" in names or any(map(ICEBERG_METADATA.search, names)):
            return kind
    return None
