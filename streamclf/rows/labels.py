"""`--labels TABLE --on KEY`: another table's columns, joined to each row by its key."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.errors import DataError, UsageError, listing
from streamclf.features import values
from streamclf.rows.label_index import KeyKind, LabelIndex
from streamclf.rows.selection import Selection
from streamclf.runtime.tasks import checkpoint
from streamclf.sources.contract import LABELS_STAMP, Batch, Catalog, Column, Request, Shard
from streamclf.sources.opening import IDLE_ENCODING
from streamclf.stores.read_ahead import Read, RemoteShard

Scan: TypeAlias = Any  # `rows/scan.py` imports this module, so its class cannot be imported here.

PREFIX = "labels."  # added to a table column's name if the data has that name too
_SMALLER = "Give --labels only the files that these rows need."


def join_labels(scan: Scan, data: Selection) -> Scan:
    """Add the label table's columns to the scan. They cannot become features."""
    labels = data.labels
    assert labels is not None
    if data.arrays:
        raise UsageError("With --labels, y and sample_weight cannot be arrays. Name their columns.")
    table = scan.open(labels.rows, scan.runtime)
    idle = [s.catalog.warnings for s in (scan, table) if IDLE_ENCODING in s.catalog.warnings]
    if len(idle) == 1 and data.encoding == labels.rows.encoding:  # It serves the other table.
        idle[0].remove(IDLE_ENCODING)
    tested = {*(data.where.columns if data.where else ())} - scan.catalog.columns.keys()
    if joined := {name.removeprefix(PREFIX) for name in tested} & table.catalog.columns.keys():
        raise UsageError(
            f"--where reads only the data's own columns, and {listing(sorted(joined))} is in "
            "--labels. Test it in --label instead. Rows whose label is null are left out anyway."
        )
    scan = scan.over([replace(table.segments[0], where=data.where)])
    kinds = _key_kinds(scan, table, labels.keys)
    if not (shards := table.shards(labels.keys, 1)):
        raise DataError("The table of --labels has no rows. Give one that holds some.")
    rows = sum(file.rows for file in table.catalog.files) or sum(s.rows or 0 for s in shards)
    index = LabelIndex(uuid.uuid4().hex, kinds, shards, rows)
    what = f"Holding the keys of {rows:,} labels"
    scan.runtime.budget = scan.runtime.budget.holding(index.key_bytes, what, _SMALLER)
    return replace(scan, catalog=LabelledCatalog(scan, table, index))


def _key_kinds(scan: Scan, table: Scan, keys: Sequence[str]) -> dict[str, KeyKind]:
    """How each key is compared. If one side has numbers or times, text is parsed as such."""
    kinds: dict[str, KeyKind] = {}
    for name in keys:
        types = [each.catalog.column(name, "--on").type for each in (scan, table)]
        typed = [t for t in types if not (values.is_string(t) or values.is_bytes(t))]
        typed = [kind for kind in typed if not pa.types.is_null(kind)]
        if all(map(values.is_number, typed)):
            kinds[name] = "whole number" if typed else "text"
        elif all(map(values.is_date_or_timestamp, typed)):
            kinds[name] = "time"
        else:
            raise DataError(
                f"The key {name!r} holds {types[0]} in the data and {types[1]} in --labels, which "
                "cannot match. Give it one type in both: integers, text or times."
            )
    return kinds


class LabelledCatalog(Catalog):
    """The data's columns and the label table's, which are null for a row with no match.

    Each file's stamp includes a digest of the table, so a change to the labels is noticed.
    """

    def __init__(self, scan: Scan, table: Scan, index: LabelIndex) -> None:
        self._scan, self._table, self._index, rows = scan, table, index, scan.catalog
        self._own_names = {
            PREFIX * (name in rows.columns) + name: name for name in table.catalog.columns
        }
        more = {
            n: replace(table.catalog.columns[own], name=n) for n, own in self._own_names.items()
        }
        stored = [(file.path, file.fingerprint, file.stamp) for file in table.catalog.files]
        state = [stored or uuid.uuid4(), [*index.kinds], table.where and table.where.canonical]
        stamp = LABELS_STAMP + hashlib.sha256(repr(state).encode()).hexdigest()[:16]
        files = [replace(file, stamp=file.stamp + stamp) for file in rows.files]
        super().__init__(rows.columns | more, files, rows.warnings, rows.tables)
        self.warnings += table.catalog.warnings
        self.label_columns, self.label_paths = tuple(more), table.inputs
        self._sources: dict[Column, tuple[str, pa.DataType, Sequence[Shard]]] = {}

    def over(self, scan: Scan) -> Scan:
        """Join the same table to other rows, without loading it again or counting their matches."""
        catalog = LabelledCatalog(scan, self._table, self._index)
        catalog._sources, catalog.label_counts = self._sources, self.label_counts
        return replace(scan, catalog=catalog)

    def shards(self, request: Request) -> Sequence[Shard]:
        joined = {name: self._source(name) for name in request.columns if name in self._own_names}
        if not joined:
            return self._scan.catalog.shards(request)
        if not self.label_counts:
            self._count_matches()
        own = self._scan.catalog.shards(replace(request, columns=self._read_for(request.columns)))
        return [_LabelledShard(shard, self._index, joined, request.columns) for shard in own]

    def amend(self, column: Column) -> None:
        super().amend(column)
        if column.name in self._own_names:
            self._table.catalog.amend(replace(column, name=self._own_names[column.name]))
        else:
            self._scan.catalog.amend(column)

    def decoded_bytes(self, columns: Sequence[str]) -> int | None:
        return self._scan.catalog.decoded_bytes(self._read_for(columns))

    def range_digest(self, file: int, rows: int, columns: Sequence[str]) -> str:
        own = [name for name in columns if name not in self._own_names]
        return self._scan.catalog.range_digest(file, rows, own)

    def _read_for(self, columns: Sequence[str]) -> tuple[str, ...]:
        """The data's columns to read for `columns`: its own, and the keys if any is joined."""
        own = [name for name in columns if name not in self._own_names]
        return tuple(dict.fromkeys([*own, *(self._index.kinds if own != list(columns) else ())]))

    def _source(self, name: str) -> tuple[str, pa.DataType, Sequence[Shard]]:
        """The arguments of `LabelIndex.column`. The first call sets the column's memory aside."""
        if (column := self.column(name, "in --labels")) not in self._sources:
            own, runtime = self._own_names[name], self._scan.runtime
            # While it is loaded, a column is held both in pieces and whole.
            size = 2 * (self._table.catalog.decoded_bytes([own]) or 0)
            runtime.budget = runtime.budget.holding(size, f"Holding {name!r} of --labels", _SMALLER)
            self._sources[column] = own, column.type, self._table.shards([own], 1)
        return self._sources[column]

    def _count_matches(self) -> None:
        scan, keys = self._scan, list(self._index.kinds)
        if not (shards := scan.shards(keys, len(keys))):
            return
        work = partial(_matched_keys, self._index)
        found = scan.reduce(work, shards, "Matching labels", self._index.most_rows // 8)
        if found.rows and not found.matched_rows:
            raise DataError(
                f"None of the {found.rows:,} rows has a match in --labels on {listing(keys)}. "
                f"{self._differing_types()}Check that --on names the same key, written alike in "
                "both, and that the labels cover these rows."
            )
        unmatched = found.labels - int(np.unpackbits(found.used).sum())
        self.label_counts.update(matched_rows=found.matched_rows, unmatched_labels=unmatched)

    def _differing_types(self) -> str:
        own, other = self._scan.catalog.columns, self._table.catalog.columns
        return "".join(
            f"{key!r} holds {own[key].type} in the data and {other[key].type} there. "
            for key in self._index.kinds
            if own[key].type != other[key].type
        )


@dataclass(frozen=True)
class _LabelledShard:
    shard: Shard
    index: LabelIndex
    joined: Mapping[str, tuple[str, pa.DataType, Sequence[Shard]]]
    columns: tuple[str, ...]

    @property
    def rows(self) -> int | None:
        return self.shard.rows

    @property
    def read_ahead_bytes(self) -> int:
        return getattr(self.shard, "read_ahead_bytes", 0)

    def reads(self) -> Iterator[Read]:
        return cast(RemoteShard, self.shard).reads()

    def batches(self) -> Iterator[Batch]:
        whole = {name: self.index.column(*source) for name, source in self.joined.items()}
        for batch in self.shard.batches():
            rows = self.index.find(batch)
            places = pa.array(rows, mask=rows < 0 if rows.min(initial=0) < 0 else None)
            arrays = [whole[n].take(places) if n in whole else batch.table[n] for n in self.columns]
            yield replace(batch, table=pa.record_batch(arrays, list(self.columns)))


@dataclass(frozen=True)
class MatchedKeys:
    """How many rows have a match, and which of the table's rows are matched."""

    rows: int
    matched_rows: int
    labels: int  # the table's rows
    used: Array  # a bit for each row of the table, set if it was matched

    def merge(self, other: MatchedKeys) -> MatchedKeys:
        rows, matched = self.rows + other.rows, self.matched_rows + other.matched_rows
        return MatchedKeys(rows, matched, self.labels, self.used | other.used)


def _matched_keys(index: LabelIndex, shards: Sequence[Shard]) -> MatchedKeys:
    labels = index.load_keys()
    used, rows, matched = np.zeros(labels, bool), 0, 0
    for batch in (each for shard in shards for each in shard.batches()):
        checkpoint(sum(run.rows for run in batch.runs))
        found = index.find(batch)
        used[found := found[found >= 0]] = True
        rows, matched = rows + len(batch), matched + len(found)
    return MatchedKeys(rows, matched, labels, np.packbits(index.with_repeats(used)))
