"""The catalog of a list of files. It plans shards, skipping what keys and statistics rule out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array
from streamclf.expressions.conditions import Ranges
from streamclf.expressions.expression import Expression
from streamclf.features.values import value_type
from streamclf.sources.contract import Catalog, Column, Mapper, Request
from streamclf.sources.files import hive
from streamclf.sources.files.contract import DescribedInput, Keys, RowReader, Span
from streamclf.sources.files.reconciling import AlikeInputs, SchemaReconciler
from streamclf.sources.files.shards import FileShard, RowRange, cut
from streamclf.sources.schema import CAST_FAULTS, is_bytes, is_text, working_form
from streamclf.stores.locations import Location

T = TypeVar("T")

FEW_FILES = 16  # reading this many local footers is quicker than scheduling tasks
_MOST_FILES_A_TASK = 256
_KEY_BYTES = 4


def task_portions(items: Sequence[T], place: Location) -> list[Sequence[T]]:
    """Split files into runs that are worth a task, and that keep a store's connections busy."""
    least = 4 if place.is_local else 2 * place.most_requests
    size = min(_MOST_FILES_A_TASK, max(least, len(items) // 32))
    return [items[start : start + size] for start in range(0, len(items), size)]


def inline(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return [function(item) for item in items]


class FileCatalog(Catalog):
    """The catalog of files in any formats. It uses the mapper to read statistics for filters."""

    def __init__(
        self,
        inputs: Sequence[DescribedInput],
        keys: Sequence[Keys],
        mapper: Mapper,
        text_keys: Collection[str],
    ) -> None:
        self._inputs, self._keys, self._mapper = inputs, keys, mapper
        reconciler = SchemaReconciler(inputs, keys, text_keys)
        self._groups = reconciler.groups
        self._group_of = {number: group for group in self._groups for number in group.members}
        self._matching: dict[Expression, dict[int, bytes | None]] = {}
        columns = reconciler.columns(self._first_filled)
        warnings = [warning for each in inputs for warning in each.warnings]
        super().__init__(columns, [each.file for each in inputs], warnings + reconciler.warnings)
        self.cubes = [each.cube for each in inputs if each.cube]

    def shards(self, request: Request) -> list[FileShard]:
        wanted, task = self.needed(request), replace(request, first_rows=None)
        readers = self._readers([column.name for column in wanted])
        return [
            FileShard(
                tuple(self._span(each, readers[each.number]) for each in ranges), wanted, task
            )
            for ranges in cut(self._row_ranges(request, readers), request)
        ]

    def decoded_bytes(self, columns: Sequence[str]) -> int:
        readers = self._readers(columns).items()
        return round(sum(self.files[n].rows * self._row_bytes(n, reader) for n, reader in readers))

    def range_digest(self, file: int, rows: int, columns: Sequence[str]) -> str:
        if file not in self._group_of or not rows:
            return "" if self.files[file].appendable else self.files[file].fingerprint
        reader = self._reader(self._group_of[file], sorted(columns))
        return self._inputs[file].range_digest(reader, rows)

    def open_conditions(self, where: Expression | None) -> dict[int, list[str]]:
        """For each file that may pass the filter, the conjuncts that some of its rows may fail.

        Two filters that leave a file the same conjuncts select the same rows from it.
        """
        if where is None:
            return {number: [] for number in self._group_of}
        conditions: dict[int, list[str]] = {number: [] for number in self._passing(where)}
        for part in where.conjuncts():
            for number in conditions.keys() & self._passing(part.failing()):
                conditions[number].append(part.canonical)
        return {number: sorted(parts) for number, parts in conditions.items()}

    def _passing(self, where: Expression) -> list[int]:
        return [n for n, groups in self._match(where).items() if groups is None or any(groups)]

    def _row_ranges(self, request: Request, readers: Mapping[int, RowReader]) -> Iterator[RowRange]:
        matching = dict.fromkeys(readers) if request.where is None else self._match(request.where)
        first_rows = request.first_rows
        for number in sorted(matching if first_rows is None else matching.keys() & first_rows):
            reader, kept = readers[number], matching[number]
            row_bytes = self._row_bytes(number, reader)
            first, stop = first_rows[number] if first_rows else 0, 0
            for position, rows in enumerate(self._inputs[number].row_groups(reader, request)):
                start, stop = max(first, stop), stop + rows
                if start < stop and (kept is None or kept[position]):
                    yield RowRange(number, start, stop, row_bytes)

    def _match(self, where: Expression) -> dict[int, bytes | None]:
        """The inputs that may pass the filter, each with a mask of its row groups (None: all)."""
        if where in self._matching:
            return self._matching[where]
        where.check({name: self.columns[name].type for name in where.columns})
        columns = [column for name in where.columns if not (column := self.columns[name]).is_blank]
        matching: dict[int, bytes | None] = {}
        queries: list[StatisticsQuery] = []
        for group in self._groups:
            members = self._match_keys(where, group)
            matching |= dict.fromkeys(members)
            if any(column.name in group.paths for column in columns):
                queries += self._queries(group, members, columns)
        answers = self._mapper(partial(_matching_row_groups, where), queries) if queries else []
        for query, answer in zip(queries, answers, strict=True):
            matching.update(zip((span.number for span in query.spans), answer, strict=True))
        self._matching[where] = matching
        return matching

    def _match_keys(self, where: Expression, group: AlikeInputs) -> list[int]:
        ranges = {
            name: hive.key_ranges(
                [self._keys[number][group.key_names[name]] for number in group.members],
                self.columns[name].type,
            )
            for name in where.columns
            if name not in group.paths and not self.columns[name].is_blank
        }
        return list(np.array(group.members)[where.may_match(ranges, len(group.members))].tolist())

    def _first_filled(self, name: str, group: AlikeInputs) -> DescribedInput | None:
        """The first input of the group in which the column is not all null, if any."""
        # The first file nearly always has values, which spares reading the other footers.
        for members, mapper in ((group.members[:1], inline), (group.members[1:], self._mapper)):
            queries = self._queries(group, members, [Column(name, group.types[name])])
            if members and not queries:
                return self._inputs[members[0]]
            answers = mapper(_have_values, queries) if queries else []
            for number, filled in zip(members, chain.from_iterable(answers), strict=True):
                if filled:
                    return self._inputs[number]
        return None

    def _queries(
        self, group: AlikeInputs, members: Sequence[int], columns: Sequence[Column]
    ) -> list[StatisticsQuery]:
        if not group.layout.has_statistics:
            return []
        reader = self._reader(group, [column.name for column in columns])
        return [
            StatisticsQuery(
                [self._span(RowRange(n, 0, self._inputs[n].file.rows, 0), reader) for n in portion],
                [len(self._inputs[n].row_groups(reader, Request(()))) for n in portion],
                columns,
            )
            for portion in task_portions(members, self._inputs[group.members[0]].location)
        ]

    def _readers(self, names: Sequence[str]) -> dict[int, RowReader]:
        readers: dict[int, RowReader] = {}
        for group in self._groups:
            readers |= dict.fromkeys(group.members, self._reader(group, names))
        return readers

    def _reader(self, group: AlikeInputs, names: Sequence[str]) -> RowReader:
        return self._inputs[group.members[0]].reader(tuple(map(group.paths.get, names)))

    def _row_bytes(self, number: int, reader: RowReader) -> float:
        keys = reader.paths.count(None) if self._keys[number] else 0
        return self._inputs[number].row_bytes(reader) + _KEY_BYTES * keys

    def _span(self, rows: RowRange, reader: RowReader) -> Span:
        number, start, stop, row_bytes = rows
        stored, texts = self._inputs[number], self._keys[number]
        keys = {name: texts[key] for name, key in self._group_of[number].key_names.items()}
        row_stamps = stored.row_stamps(reader, start, stop)
        location, file, salt = stored.location, stored.file, stored.salt
        return Span(number, location, file, salt, start, stop, row_bytes, keys, reader, row_stamps)


@dataclass(frozen=True)
class StatisticsQuery:
    """A task's request for the statistics of `columns` in whole inputs that share a reader."""

    spans: Sequence[Span]
    row_groups: Sequence[int]  # how many each has
    columns: Sequence[Column]


def _matching_row_groups(where: Expression, query: StatisticsQuery) -> list[bytes]:
    """For each input, a byte for each row group: 0 if no row of it can pass."""
    reader = query.spans[0].reader
    ranges = {}
    recorded = reader.ranges(query.spans)
    for column, path, known in zip(query.columns, reader.paths, recorded, strict=True):
        if path is None:
            texts = [span.keys[column.name] for span in query.spans]
            by_group = np.repeat(np.array(texts, object), query.row_groups).tolist()
            ranges[column.name] = hive.key_ranges(by_group, column.type)
        elif known is not None and not column.meaning:
            ranges[column.name] = _as_type(known, value_type(column.type))
    return [
        part.tobytes() for part in _by_input(where.may_match(ranges, sum(query.row_groups)), query)
    ]


def _have_values(query: StatisticsQuery) -> list[bool]:
    """For each input, False if its one queried column is known to hold only nulls."""
    (known,) = query.spans[0].reader.ranges(query.spans)
    if known is None:
        return [True] * len(query.spans)
    return [bool(part.any()) for part in _by_input(known.may_have_value, query)]


def _by_input(by_group: Array, query: StatisticsQuery) -> list[Array]:
    return np.split(by_group, np.cumsum(query.row_groups[:-1], dtype=int))


def _as_type(known: Ranges, kind: pa.DataType) -> Ranges:
    """Cast the bounds to the type in which the rows will be compared."""
    if is_bytes(known.low.type) and (is_text(kind) or is_bytes(kind)):
        return known
    try:
        low, high = working_form(known.low, kind), working_form(known.high, kind)
    except CAST_FAULTS:
        low = high = pa.nulls(len(known.low))
    return known._replace(low=low, high=high)
