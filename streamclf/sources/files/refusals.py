"""Inputs that would give wrong rows if they were read as plain Parquet, and what to do instead."""

from __future__ import annotations

import re
from collections.abc import Collection

from streamclf.errors import DataError, listing
from streamclf.sources.files.record import Record
from streamclf.stores.locations import Location, attempt

_OWN_RECORD, _FINISHED = "_streamclf.json", "_SUCCESS"
_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_ICEBERG_RECORD = re.compile(r"\.metadata\.json(\.gz)?$|^version-hint\.text$")
_OTHER_FORMAT = re.compile(
    r"\.(csv|tsv|psv|json|jsonl|ndjson|xlsx?|orc|avro|feather|arrow)(\.(gz|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)
CONVERT_CSV = (
    "Convert it first, for example with "
    """duckdb -c "COPY (FROM 'data.csv') TO 'data.parquet'", or in Python with """
    "pyarrow.parquet.write_table(pyarrow.csv.read_csv('data.csv'), 'data.parquet')."
)


def check_suffix(location: Location) -> None:
    if found := _OTHER_FORMAT.search(location.path):
        kind = found[1].upper()
        remedy = CONVERT_CSV if kind.endswith("SV") else "Convert it to Parquet first."
        raise DataError(f"{location} is {kind}, and only Parquet and Zarr can be read. {remedy}")


def check_folder(folder: Location, files: Collection[str], folders: Collection[str]) -> None:
    """Refuse a folder, given the names in it, if it is a table or an unfinished output."""
    for log, table in _TABLE_LOGS.items():
        if log in folders:
            raise _table(folder, table)
    if "metadata" in folders and _has_iceberg_records(folder / "metadata"):
        raise _table(folder, "an Iceberg")
    if _OWN_RECORD in files and _FINISHED not in files:
        raise DataError(
            f"{folder} is an unfinished output of streamclf: it has no {_FINISHED}. "
            "Let the job that writes it finish, or run that job again."
        )


def check_parts(folder: Location, files: Collection[str]) -> None:
    """Refuse an output of ours that has lost parts, as a copy that was cut short has."""
    record = Record.read(folder) if _OWN_RECORD in files else None
    recorded = [name for name in record.files if "/" not in name] if record else []
    if lost := [name for name in recorded if name not in files]:
        raise DataError(
            f"{folder} is an output of streamclf that lacks {listing(lost, 3)}. Copy it again, or "
            "run its job again. To read only the parts that are left, name them."
        )


def check_around(folder: Location) -> None:
    """The same for a folder above an input. It may be huge, so it is probed and not listed."""
    folders = [name for name in (*_TABLE_LOGS, "metadata") if _exists(folder / name)]
    files = [_OWN_RECORD] if _exists(folder / _OWN_RECORD) else []
    if files and _exists(folder / _FINISHED):
        files.append(_FINISHED)
    check_folder(folder, files, folders)


def _exists(location: Location) -> bool:
    def look() -> bool:
        try:
            return bool(location.fs.exists(location.path))
        except PermissionError:  # access is often granted to the data's own prefix only
            return False

    return attempt(look, location, "read")


def _has_iceberg_records(folder: Location) -> bool:
    def names() -> list[str]:
        try:
            return [path.rpartition("/")[2] for path in folder.fs.ls(folder.path, detail=False)]
        except (PermissionError, FileNotFoundError):
            return []

    return any(_ICEBERG_RECORD.search(name) for name in attempt(names, folder, "list"))


def _table(folder: Location, table: str) -> DataError:
    return DataError(
        f"{folder} is {table} table. Its Parquet files include rows that have been deleted or "
        "replaced, so they cannot be read as they are. Export the table's current version to "
        "plain Parquet, in a folder outside the table, and give that."
    )
