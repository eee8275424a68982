"""Inputs that would give wrong rows if they were read as plain Parquet, and what to do instead."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import compress, pairwise

from streamclf.errors import DataError, listing
from streamclf.sources.files.formats import MARKS, ZARR, table_kind
from streamclf.sources.files.record import RECORD_NAME, SUCCESS_NAME, PredictionsRecord, folder_of
from streamclf.stores.file_operations import FolderContents, describe, for_each, list_files, size_of
from streamclf.stores.locations import Location

_OTHER_FORMAT = re.compile(
    r"\.(csv|tsv|psv|json|jsonl|ndjson|xlsx?|orc|avro|feather|arrow)(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
_ARCHIVE = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|zip|7z)$", re.IGNORECASE)
_HIVE_WRITES = re.compile(r"/(?:base|delta_(\d{7,}))_(\d{7,})(?:_\d+)?(?:_v\d+)?/[^/]*$")
CONVERT_CSV = "If it is, give it a name that ends in .csv."


def check_suffix(location: Location) -> None:
    if _ARCHIVE.search(location.name):
        raise DataError(f"{location} is an archive. Unpack it, and give what it holds.")
    if found := _OTHER_FORMAT.search(location.name):
        raise DataError(
            f"{location} ends in {found[0]}, and cannot be read. Save it as Parquet, or as .csv, "
            ".tsv or .jsonl, which may be compressed as .gz or .zst."
        )


def check_folder(folder: Location, contents: FolderContents | None) -> None:
    """Refuse a table or an unfinished output. An unlisted folder may be huge, so it is probed."""
    files, folders = contents or probe(folder)
    if kind := table_kind(folder, folders):
        raise _table(folder, kind)
    if RECORD_NAME in files and not _exists(folder / SUCCESS_NAME):
        raise DataError(
            f"{folder} is an unfinished output of streamclf: it has no {SUCCESS_NAME}. "
            "Let the job that writes it finish, or run that job again."
        )


def probe(folder: Location) -> FolderContents:
    """The marks of a table or of our output that a folder holds, asked for all at once."""

    def is_there(name: str) -> bool:
        return has_folder(folder, name) if name in MARKS else _exists(folder / name)

    names = [RECORD_NAME, *MARKS]
    found = set(compress(names, for_each(is_there, names, folder)))
    return FolderContents(found - MARKS.keys(), found & MARKS.keys())


def check_parts(folder: Location, files: Collection[str]) -> None:
    """Refuse an output of ours that has lost parts, as a copy that was cut short has."""
    record = PredictionsRecord.read(folder) if RECORD_NAME in files else None
    recorded = [n for n in record.files if "/" not in n or n.endswith(".parquet")] if record else []
    held = list_files(folder) if any("/" in name for name in recorded) else files
    if record and record.version:  # Old partitions may be deleted from a folder that grows.
        present = {"", *map(folder_of, held)}
        recorded = [name for name in recorded if folder_of(name) in present]
    if lost := [name for name in recorded if name not in held]:
        raise DataError(
            f"{folder} is an output of streamclf that lacks {listing(lost, 3)}. Copy it again, or "
            "run its job again. To read only the parts that are left, name them."
        )


def check_compactions(inputs: Iterable[Location]) -> None:
    """Refuse folders of a transactional Hive table whose ranges of writes overlap."""
    spans = {
        (file.path[: found.start()], int(found[1] or 0), int(found[2])): file.parent
        for file in inputs
        if ("/base_" in file.path or "/delta_" in file.path)
        and (found := _HIVE_WRITES.search(file.path))
    }
    for one, other in pairwise(sorted(spans)):
        if one[0] == other[0] and other[1] <= one[2]:
            raise DataError(
                f"{spans[one]} and {spans[other]} hold some of the same writes to a transactional "
                "Hive table, so rows would be repeated or out of date. Name only the newest base "
                "and the deltas after it, or export the table."
            )


def has_folder(folder: Location, name: str) -> bool:
    """Whether a folder has that subfolder. Some web servers answer every path with one file."""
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
    if folder.is_web and any(_exists(folder / name) for name in ZARR.markers):
        raise DataError(
            f"{folder} is a Zarr group on a web server that does not list its folders, and HTTP "
            "itself serves only single files. Download the group, or give its URL on the store "
            "behind the server, such as s3://bucket/key."
        )


def _table(folder: Location, kind: str) -> DataError:
    remedy = "Give the table's own folder, and choose rows with --where."
    if kind == "Hudi":
        remedy = "Export its current version to plain Parquet outside the table, and give that."
    return DataError(
        f"{folder} is {'an' if kind == 'Iceberg' else 'a'} {kind} table. Its Parquet files include "
        f"rows that have been deleted or replaced, so they cannot be read as they are. {remedy}"
    )
