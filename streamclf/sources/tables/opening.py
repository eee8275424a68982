"""Opens one version of a Delta or Iceberg table, and chooses the files that a filter leaves."""

import os
from collections.abc import Mapping, Sequence

import pyarrow as pa

from streamclf.errors import DataError, UsageError
from streamclf.expressions.expression import Expression
from streamclf.sources.contract import Snapshot
from streamclf.sources.files.catalog import task_portions
from streamclf.sources.files.formats import ListedTable
from streamclf.sources.schema import columns_of
from streamclf.sources.tables.delta import DeltaSnapshot
from streamclf.sources.tables.iceberg import IcebergSnapshot
from streamclf.sources.tables.inputs import TableFiles


def resolve(table: ListedTable, versions: int | Mapping[str, int] | None) -> Snapshot:
    version = versions.get(str(table.place)) if isinstance(versions, Mapping) else versions
    snapshot: Snapshot
    if table.kind == "Delta" and not isinstance(table.place, str):
        snapshot = DeltaSnapshot(table.place, version)
    else:
        snapshot = IcebergSnapshot(table.place, version, isinstance(versions, Mapping))
    if not snapshot.files:
        raise DataError(
            f"The table {snapshot.address} is empty at version {snapshot.version}. Give a table "
            "that has rows, or an earlier --table-version."
        )
    return snapshot


def is_repeated(new: Snapshot, earlier: Sequence[Snapshot]) -> bool:
    same = [old for old in earlier if (old.id, old.root.real_path) == (new.id, new.root.real_path)]
    if same and same[0].version != new.version:
        raise UsageError(
            f"{same[0].address} and {new.address} are two versions of one table, whose rows would "
            "count twice. Give one."
        )
    return bool(same)


def planned(snapshot: Snapshot, where: Expression | None) -> list[TableFiles]:
    """The files that may pass the filter, in portions for tasks.

    If the filter leaves none, one stays to give the columns. It is ruled out again later.
    """
    files, columns = snapshot.files, columns_of(snapshot.schema)
    if where is not None:
        # A missing column passes here as nulls, since the catalog reports it later.
        kinds = dict.fromkeys(where.columns, pa.null())
        where.check(kinds | {name: column.type for name, column in columns.items()})
        passing = zip(files, snapshot.may_match(where), strict=True)
        files = [file for file, passes in passing if passes] or files[:1]
    ordered = sorted(files, key=lambda file: os.fsencode(file.location.path))
    about = snapshot.address, snapshot.id, snapshot.version, snapshot.schema
    portions = task_portions(ordered, snapshot.root)
    return [TableFiles(*about, snapshot.keys_come_first, each) for each in portions]
