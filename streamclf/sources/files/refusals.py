"""Inputs that would give wrong rows if they were read as plain Parquet, and what to do instead."""

import os
import re
from collections.abc import Collection
from contextlib import suppress

from streamclf.errors import DataError, listing
from streamclf.sources.files.record import RECORD_NAME, SUCCESS_NAME, PredictionsRecord
from streamclf.stores.file_operations import children, describe, size_of
from streamclf.stores.folders import FolderContents
from streamclf.stores.locations import Location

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
    if found := _OTHER_FORMAT.search(location.name):
        kind = found[1].upper()
        remedy = CONVERT_CSV if kind.endswith("SV") else "Convert it to Parquet first."
        raise DataError(f"{location} is {kind}, and only Parquet and Zarr can be read. {remedy}")


def check_folder(folder: Location, contents: FolderContents | None) -> None:
    """Refuse a table or an unfinished output. An unlisted folder may be huge, so it is probed."""
    files, folders = contents or (
        {RECORD_NAME} if _exists(folder / RECORD_NAME) else set(),
        {name for name in (*_TABLE_LOGS, "metadata") if has_folder(folder, name)},
    )
    for log, table in _TABLE_LOGS.items():
        if log in folders:
            raise _table(folder, table)
    if "metadata" in folders and _has_iceberg_records(folder / "metadata"):
        raise _table(folder, "an Iceberg")
    if RECORD_NAME in files and not _exists(folder / SUCCESS_NAME):
        raise DataError(
            f"{folder} is an unfinished output of streamclf: it has no {SUCCESS_NAME}. "
            "Let the job that writes it finish, or run that job again."
        )


def check_parts(folder: Location, files: Collection[str]) -> None:
    """Refuse an output of ours that has lost parts, as a copy that was cut short has."""
    record = PredictionsRecord.read(folder) if RECORD_NAME in files else None
    recorded = [name for name in record.files if "/" not in name] if record else []
    if lost := [name for name in recorded if name not in files]:
        raise DataError(
            f"{folder} is an output of streamclf that lacks {listing(lost, 3)}. Copy it again, or "
            "run its job again. To read only the parts that are left, name them."
        )


def has_folder(folder: Location, name: str) -> bool:
    """A web server may answer every path with one page or file, and that is no folder."""
    inner = folder / name
    return _exists(inner) and not (inner.is_web and size_of(inner) is not None)


def _exists(location: Location) -> bool:
    if location.is_local:  # quicker, which counts with a folder for each of many files
        return os.path.exists(location.path)
    with suppress(DataError):  # access is often granted to the data's own prefix only
        return describe(location) is not None
    return False


def check_web_folder(folder: Location) -> None:
    """Say why a Zarr group that is on a web server cannot be found there."""
    marks = ("zarr.json", ".zgroup", ".zarray")
    if folder.is_web and any(_exists(folder / name) for name in marks):
        raise DataError(
            f"{folder} is a Zarr group on a web server that does not list its folders, and HTTP "
            "itself serves only single files. Download the group, or give its URL on the store "
            "behind the server, such as s3://bucket/key."
        )


def _has_iceberg_records(folder: Location) -> bool:
    with suppress(DataError):
        return any(map(_ICEBERG_RECORD.search, children(folder)))
    return False


def _table(folder: Location, table: str) -> DataError:
    return DataError(
        f"{folder} is {table} table. Its Parquet files include rows that have been deleted or "
        "replaced, so they cannot be read as they are. Export the table's current version to "
        "plain Parquet, in a folder outside the table, and give that."
    )
