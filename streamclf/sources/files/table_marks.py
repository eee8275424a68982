"""Telling a table from a folder of plain files."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from streamclf.errors import DataError
from streamclf.stores.file_operations import children
from streamclf.stores.locations import Location

CATALOG_SCHEME = "iceberg://"
ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$")
MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}


class ListedTable(NamedTuple):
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
