"""A snapshot of an Iceberg table, from `pyiceberg`."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError, listing
from streamclf.expressions.conditions import Comparison, Junction, Membership, Ranges
from streamclf.expressions.expression import Expression
from streamclf.expressions.terms import Column, Term
from streamclf.sources.contract import TableFile
from streamclf.sources.files import hive
from streamclf.sources.schema import is_text, walk
from streamclf.sources.tables.snapshot import (
    FIELD_ID,
    key_texts,
    map_children,
    read_log,
    requiring_extra,
    stored_as,
    unsupported,
)
from streamclf.stores.locations import Location
from streamclf.stores.redaction import redact_url

_COMPACT = "Compact the table into Parquet files without them, as rewrite_data_files does."
_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}


class IcebergSnapshot:
    """The `Snapshot` of an Iceberg table."""

    keys_come_first = False

    def __init__(self, given: Location | str, version: int | None, is_pin: bool) -> None:
        """`is_pin` says that the job already read `version` as current, so its columns stay."""
        self.address = redact_url(str(given))
        with requiring_extra("pyiceberg", "iceberg", self.address):
            import pyiceberg.io.pyarrow  # noqa: F401

            from streamclf.sources.tables.iceberg_metadata import catalog_secrets, load
        secrets = catalog_secrets(given)
        read_log(lambda: self._read(load(given), version, is_pin), self.address, secrets)

    def _read(self, table: Any, version: int | None, is_pin: bool) -> None:
        from pyiceberg.io.pyarrow import schema_to_pyarrow

        self._table, self._locate = table, table.io.locate
        self.root, self.id = self._locate(table.location()), str(table.metadata.table_uuid)
        self.version = self._chosen(version)
        is_current = is_pin and version == table.metadata.current_snapshot_id
        scan = table.scan(snapshot_id=None if is_current else version)
        self._schema, mapping = scan.projection(), table.name_mapping()
        fields = schema_to_pyarrow(self._schema, include_field_ids=True)
        names = dict(_mapped_names(mapping.root if mapping else []))
        self.schema = pa.schema([self._named(item, names, True) for item in fields])
        self._tasks = self._planned(scan)
        self._partition = cache(self._describe_partition)
        self.files = [self._file(task) for task in self._tasks]

    def may_match(self, where: Expression) -> Array:
        passes = np.ones(len(self.files), bool)
        specs = np.array([task.file.spec_id for task in self._tasks])
        for id, spec in self._table.specs().items():
            if len(members := np.flatnonzero(specs == id)):
                partitions = [self._tasks[number].file.partition for number in members]
                passes[members] = _partitions_may_match(
                    where, self._schema, self.schema, spec, partitions
                )
        return passes

    def rewrote(self, names: set[str], since: int) -> bool | None:
        """True or None, never False: an overwrite may be logged as a delete and an append."""
        return read_log(lambda: self._rewrote(names, since), self.address)

    def _rewrote(self, names: set[str], since: int) -> bool | None:
        snapshot = self._table.snapshot_by_id(self.version)
        while snapshot and snapshot.snapshot_id != since:
            counts = snapshot.summary or {}
            if all(int(counts.get(f"{done}-data-files") or 0) for done in ("added", "deleted")):
                for manifest in snapshot.manifests(self._table.io):
                    if manifest.added_snapshot_id == snapshot.snapshot_id:
                        entries = manifest.fetch_manifest_entry(self._table.io, False)
                        gone = (
                            e.data_file.file_path for e in entries if e.status.name == "DELETED"
                        )
                        if any(path.rpartition("/")[2] in names for path in gone):
                            return True
            snapshot = self._table.snapshot_by_id(snapshot.parent_snapshot_id)
        return None

    def _chosen(self, version: int | None) -> int:
        known = [each.snapshot_id for each in reversed(self._table.snapshots())]
        if version is not None and version not in known:
            raise DataError(
                f"The Iceberg table {self.address} has no snapshot {version}. "
                f"Its latest are {listing(known, 3) or 'none'}."
            )
        chosen = self._table.metadata.current_snapshot_id if version is None else version
        if chosen not in known:
            raise DataError(f"The table {self.address} is empty: nothing has been written to it.")
        return int(chosen)

    def _planned(self, scan: Any) -> list[Any]:
        try:
            return list(scan.plan_files())
        except (ValueError, NotImplementedError) as error:
            if "equality deletes" in str(error):
                raise unsupported(self.address, "equality deletes", _COMPACT) from None
            raise

    def _named(self, item: pa.Field, names: dict[int, list[str]], is_top: bool = False) -> pa.Field:
        kind = map_children(item.type, lambda inner: self._named(inner, names))
        id = int(item.metadata[FIELD_ID])
        has_default = self._schema.find_field(id).initial_default is not None
        if has_default and not (is_top and hive.is_key_type(kind)):
            what = f"a default for the {kind if is_top else 'nested'} field {item.name!r}"
            raise unsupported(self.address, what, _COMPACT)
        return stored_as(item.with_type(kind), id, names.get(id, [item.name]))

    def _file(self, task: Any) -> TableFile:
        from streamclf.sources.tables.deletions import PositionDeletes

        data, deletions = task.file, None
        for file in (data, *task.delete_files):
            kind = file.file_format.name
            if file.key_metadata or kind not in ("PARQUET", "PUFFIN"):
                what = "encrypted" if file.key_metadata else kind
                raise unsupported(self.address, f"{what} files", _COMPACT)
        if deletes := sorted(task.delete_files, key=lambda each: each.file_path):
            lists, puffins = (
                tuple(self._locate(f.file_path) for f in deletes if f.file_format.name == kind)
                for kind in ("PARQUET", "PUFFIN")
            )
            deletions = PositionDeletes(data.file_path, lists, puffins)
        partition, keys = self._partition(data.spec_id, data.partition)
        location = self._locate(data.file_path)
        return TableFile(location, data.file_size_in_bytes, partition, keys, deletions)

    def _describe_partition(self, spec_id: int, record: Any) -> tuple[str, dict[str, str | None]]:
        """A partition's name, and the values to use for columns that its files lack."""
        values = {f.name: f.initial_default for f in self._schema.fields}
        values = {name: value for name, value in values.items() if value is not None}
        top = {item.field_id: item.name for item in self._schema.fields}
        parts: dict[str, str | None] = {}
        for place, part in enumerate(self._table.specs()[spec_id].fields):
            parts[part.name] = None if record[place] is None else str(record[place])
            if str(part.transform) == "identity" and part.source_id in top:
                values[top[part.source_id]] = record[place]
        kinds = {name: self.schema.field(name).type for name in values}
        keys = {
            name: key_texts(pa.array([values[name]], kind))[0]
            for name, kind in kinds.items()
            if hive.is_key_type(kind)
        }
        return hive.folder_of(parts), keys


def _mapped_names(fields: list[Any]) -> Iterator[tuple[int, list[str]]]:
    """Yield each field's id, and its names in files that were added without field ids."""
    for item in fields:
        yield item.field_id, list(item.names)
        yield from _mapped_names(item.fields)


def _partitions_may_match(
    where: Expression, schema: Any, fields: pa.Schema, spec: Any, partitions: Sequence[Any]
) -> Array:
    """For each partition of one spec, False if none of its rows can pass."""
    kinds = {".".join(path): kind for path, kind, _ in walk(fields)}
    passes, ranges = np.ones(len(partitions), bool), {}
    for place, part in enumerate(spec.fields):
        if (name := schema.find_column_name(part.source_id)) not in where.columns:
            continue
        values, kind = [each[place] for each in partitions], kinds[name]
        if str(part.transform).startswith("bucket"):
            bucket_of = part.transform.transform(schema.find_type(part.source_id))
            for wanted in _required_values(where.root, name, kind):
                passes &= np.isin(np.array(values, float), [bucket_of(each) for each in wanted])
        elif known := _ranges(part.transform, values, kind):
            passes &= where.may_match({name: known}, len(values))
            ranges[name] = known
    return passes & where.may_match(ranges, len(partitions))


def _ranges(transform: Any, values: list[Any], kind: pa.DataType) -> Ranges | None:
    """The bounds on a column that each partition's value implies, if its transform gives any."""
    name = str(transform).partition("[")[0]
    null = np.array([value is None or value != value for value in values])
    if name == "identity" and hive.is_key_type(kind):
        low = high = pa.array(values, kind)
    elif name in _UNITS:
        unit = getattr(kind, "unit", "D")
        steps = np.array([value or 0 for value in values]).astype(f"M8[{_UNITS[name]}]")
        # Old writers were one step too high before 1970.
        starts = (steps - (steps.astype(np.int64) <= 0)).astype(f"M8[{unit}]")
        ends = (steps + 1).astype(f"M8[{unit}]") - 1
        low, high = (pa.array(each, mask=null).cast(kind) for each in (starts, ends))
    elif name == "truncate" and pa.types.is_integer(kind):
        most = 2 ** (kind.bit_width - 1) - 1
        ends = [None if v is None else min(v + transform.width - 1, most) for v in values]
        low, high = pa.array(values, kind), pa.array(ends, kind)
    elif name == "truncate" and is_text(kind):
        ends = [None if value is None else value + chr(0x10FFFF) * 2 for value in values]
        low, high = pa.array(values, kind), pa.array(ends, kind)
    else:
        return None
    return Ranges(low, high, null, ~null)


def _required_values(term: Term, name: str, kind: pa.DataType) -> Iterator[list[Any]]:
    """Yield lists of values such that a row passes only if the column is in every list."""
    if isinstance(term, Junction) and term.word == "and":
        for part in term.conditions:
            yield from _required_values(part, name, kind)
    if not isinstance(term, Membership | Comparison) or getattr(term, "op", "==") != "==":
        return
    if not (isinstance(term.operand, Column) and term.operand.name == name):
        return
    literals = term.literals if isinstance(term, Membership) else (term.literal,)
    if is_text(kind) and all(isinstance(each, str) for each in literals):
        yield list(literals)
    elif pa.types.is_integer(kind) and all(isinstance(each, Decimal) for each in literals):
        yield [int(each) for each in literals if abs(Decimal(each)) < 2**63]
