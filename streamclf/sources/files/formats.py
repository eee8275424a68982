"""The file formats that can be read. To add one, write its `FormatReader` and list it here."""

from collections.abc import Collection
from importlib import import_module
from typing import NamedTuple, cast

from streamclf.sources.files.contract import FormatReader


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
FORMATS = [PARQUET, ZARR]


def format_of_file(name: str) -> Format | None:
    """The format that a file's name ends in, if any."""
    return next((each for each in FORMATS if name.lower().endswith(each.suffixes)), None)


def format_of_folder(files: Collection[str]) -> Format | None:
    """The format in which a folder with these files is one input, if any."""
    return next((each for each in FORMATS if any(name in files for name in each.markers)), None)
