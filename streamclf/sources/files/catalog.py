"""The catalog of a list of files."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from streamclf.expressions.expression import Expression
from streamclf.sources.contract import Catalog, Column, Mapper, Request
from streamclf.sources.files import hive, pruning
from streamclf.sources.files.contract import Format, Keys, Reader, Span, Stored
from streamclf.sources.files.reconciling import Group, Reconciler
from streamclf.sources.files.shards import Block, FileShard, cut

T = TypeVar("T")

FEW_FILES = 16  # up to this many local footers are read sooner than tasks can be scheduled
_MOST_FILES_A_TASK = 256
_KEY_BYTES = 4


def portions(items: Sequence[T]) -> list[Sequence[T]]:
    """The items in runs that are each worth a task."""
    size = min(_MOST_FILES_A_TASK, max(4, len(items) // 32))
    return [items[start : start + size] for start in range(0, len(items), size)]


def inline(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return [function(item) for item in items]


class FileCatalog(Catalog):
    """It keeps the mapper, to read statistics once a filter is known."""

    def __init__(
        self,
        inputs: Sequence[Stored],
        keys: Sequence[Keys],
        formats: Mapping[str, Format],
        mapper: Mapper,
        text_keys: Collection[str],
    ) -> None:
        self._inputs, self._keys, self._formats, self._mapper = inputs, keys, formats, mapper
        reconciler = Reconciler(inputs, keys, text_keys)
        self._groups = reconciler.groups
        self._group_of = {number: group for group in self._groups for number in group.members}
        self._matching: dict[Expression, dict[int, bytes | None]] = {}
        columns = reconciler.columns(self._first_filled)
        warnings = [warning for each in inputs for warning in each.warnings]
        super().__init__(columns, [each.file for each in inputs], warnings + reconciler.warnings)

    def shards(self, request: Request) -> list[FileShard]:
        columns = {name: self.column(name, "to read") for name in request.columns}
        for name in request.where.columns if request.where else ():
            columns[name] = self.column(name, "in the filter")
        readers = self._readers(list(columns))
        wanted = tuple(columns.values())
        for_task = replace(request, first_rows=None)
        return [
            FileShard(
                tuple(self._span(block, readers[block.number]) for block in blocks),
                wanted,
                for_task,
            )
            for blocks in cut(self._blocks(request, readers), request)
        ]

    def decoded_bytes(self, columns: Sequence[str]) -> int:
        readers = self._readers(columns).items()
        return round(sum(self.files[n].rows * self._row_bytes(n, reader) for n, reader in readers))

    def range_digest(self, file: int, rows: int, columns: Sequence[str]) -> str:
        if file not in self._group_of or not rows:
            return "" if self.files[file].appendable else self.files[file].fingerprint
        reader = self._reader(self._group_of[file], sorted(columns))
        return self._inputs[file].range_digest(reader, rows)

    def _blocks(self, request: Request, readers: Mapping[int, Reader]) -> Iterator[Block]:
        matching = dict.fromkeys(readers) if request.where is None else self._match(request.where)
        first_rows = request.first_rows
        for number in sorted(matching if first_rows is None else matching.keys() & first_rows):
            reader, kept = readers[number], matching[number]
            row_bytes = self._row_bytes(number, reader)
            first, stop = first_rows[number] if first_rows else 0, 0
            for block, rows in enumerate(self._inputs[number].blocks(reader, request)):
                start, stop = max(first, stop), stop + rows
                if start < stop and (kept is None or kept[block]):
                    yield Block(number, start, stop, row_bytes)

    def _match(self, where: Expression) -> dict[int, bytes | None]:
        """The inputs that may have rows that pass, each with such blocks; None stands for all."""
        if where in self._matching:
            return self._matching[where]
        columns = [self.columns[name] for name in where.columns]
        where.check({column.name: column.type for column in columns})
        matching: dict[int, bytes | None] = {}
        probes: list[pruning.Probe] = []
        for group in self._groups:
            members = self._match_keys(where, group)
            matching |= dict.fromkeys(members)
            if any(name in group.paths for name in where.columns):
                probes += self._probes(group, members, columns)
        answers = self._mapper(partial(pruning.may_match, where), probes) if probes else []
        for probe, answer in zip(probes, answers, strict=True):
            matching.update(zip((span.number for span in probe.spans), answer, strict=True))
        self._matching[where] = matching
        return matching

    def _match_keys(self, where: Expression, group: Group) -> list[int]:
        ranges = {
            name: hive.key_ranges(
                [self._keys[number][group.key_names[name]] for number in group.members],
                self.columns[name].type,
            )
            for name in where.columns
            if name not in group.paths
        }
        return list(np.array(group.members)[where.may_match(ranges, len(group.members))].tolist())

    def _first_filled(self, name: str, group: Group) -> Stored | None:
        # The first file nearly always has values, which spares reading the other footers.
        for members, mapper in ((group.members[:1], inline), (group.members[1:], self._mapper)):
            probes = self._probes(group, members, [Column(name, group.types[name])])
            if members and not probes:
                return self._inputs[members[0]]
            answers = mapper(pruning.have_values, probes) if probes else []
            for number, filled in zip(members, chain.from_iterable(answers), strict=True):
                if filled:
                    return self._inputs[number]
        return None

    def _probes(
        self, group: Group, members: Sequence[int], columns: Sequence[Column]
    ) -> list[pruning.Probe]:
        if not self._formats[group.layout.format].HAS_STATISTICS:
            return []
        reader = self._reader(group, [column.name for column in columns])
        return [
            pruning.Probe(
                [self._span(Block(n, 0, self._inputs[n].file.rows, 0), reader) for n in portion],
                [len(self._inputs[n].blocks(reader, Request(()))) for n in portion],
                columns,
            )
            for portion in portions(members)
        ]

    def _readers(self, names: Sequence[str]) -> dict[int, Reader]:
        readers: dict[int, Reader] = {}
        for group in self._groups:
            readers |= dict.fromkeys(group.members, self._reader(group, names))
        return readers

    def _reader(self, group: Group, names: Sequence[str]) -> Reader:
        paths = tuple(group.paths.get(name) for name in names)
        return self._formats[group.layout.format].reader(group.layout, paths)

    def _row_bytes(self, number: int, reader: Reader) -> float:
        keys = reader.paths.count(None) if self._keys[number] else 0
        return self._inputs[number].row_bytes(reader) + _KEY_BYTES * keys

    def _span(self, block: Block, reader: Reader) -> Span:
        number, start, stop, row_bytes = block
        stored, spelt = self._inputs[number], self._keys[number]
        keys = {name: spelt[key] for name, key in self._group_of[number].key_names.items()}
        seal = stored.seal(reader, start, stop)
        location, file, salt = stored.location, stored.file, stored.salt
        return Span(number, location, file, salt, start, stop, row_bytes, keys, reader, seal)
