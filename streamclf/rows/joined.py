"""Arrays given in Python, such as y, as further columns of rows from any source."""

from bisect import bisect_left, bisect_right
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from dask.task_spec import List, Task

from streamclf.errors import DataError
from streamclf.sources.contract import Batch, Catalog, Column, Deferred, Mapper, Request, Shard
from streamclf.sources.memory import MATRIX_COLUMN

_CHANGED = "X or y changed between two passes. Make it repeatable, or persist it."
_PIECES = Request((MATRIX_COLUMN,), shard_rows=1 << 15)  # a shard gets whole pieces of an array


class JoinedCatalog(Catalog):
    """A catalog plus arrays, each with one value for every row that passes the filter, in order."""

    def __init__(self, rows: Catalog, arrays: Mapping[str, Catalog], mapper: Mapper) -> None:
        more = {name: replace(a.columns[MATRIX_COLUMN], name=name) for name, a in arrays.items()}
        super().__init__(rows.columns | more, rows.files, rows.warnings, rows.tables)
        self._rows, self._mapper = rows, mapper
        self._counts: dict[tuple[Any, ...], list[Any]] = {}
        self._arrays = {name: self._cut(array, _PIECES) for name, array in arrays.items()}

    def shards(self, request: Request) -> Sequence[Shard]:
        arrays = {name: self._arrays[name] for name in request.columns if name in self._arrays}
        if not arrays:
            return self._rows.shards(request)
        own = tuple(name for name in request.columns if name not in arrays)
        most = request.shard_rows if own else request.shard_bytes // 8 + 1
        # A row's place in an array depends on all the rows before it, so none is skipped yet.
        whole = replace(request, columns=own, first_rows=None, shard_rows=most)
        shards, edges = self._cut(self._rows, whole)
        for name, (_, ends) in arrays.items():
            if ends[-1] != edges[-1]:
                raise DataError(
                    f"X has {edges[-1]:,} rows where {name} has {ends[-1]:,}: inconsistent "
                    "numbers of samples. Give both the same rows."
                )
        sources = [shards, *(pieces for pieces, _ in arrays.values())]
        graph = dict(ChainMap(*(getattr(each[0], "graph", {}) for each in sources if each)))
        joined: list[Shard] = []
        for shard, (start, stop) in zip(shards, pairwise(edges), strict=True):
            starts, parts = {}, []
            for name, (pieces, ends) in arrays.items():
                first = bisect_right(ends, start) - 1
                starts[name] = start - ends[first]
                parts.append(pieces[first : bisect_left(ends, stop)])
            make = partial(_JoinedShard, request, stop - start, starts)
            if graph:
                nodes = _node(shard), List(*(List(*map(_node, part)) for part in parts))
                joined.append(Deferred(Task(None, make, *nodes), graph, shard.rows))
            else:
                joined.append(make(shard, parts))
        return joined

    def amend(self, column: Column) -> None:
        super().amend(column)
        self._rows.amend(column)

    def decoded_bytes(self, columns: Sequence[str]) -> int | None:
        return self._rows.decoded_bytes([name for name in columns if name not in self._arrays])

    def range_digest(self, file: int, rows: int, columns: Sequence[str]) -> str:
        return self._rows.range_digest(file, rows, [n for n in columns if n not in self._arrays])

    def _cut(self, catalog: Catalog, request: Request) -> tuple[Sequence[Shard], list[int]]:
        """The shards, and their cumulative row counts from 0. Counting the rows may take a pass."""
        shards = catalog.shards(request)
        key = (id(catalog), *(rows := [shard.rows for shard in shards]))
        if key not in self._counts:
            unknown = request.where or None in rows
            self._counts[key] = self._mapper(_count, shards) if unknown else rows
        return shards, [0, *accumulate(self._counts[key])]


def _node(shard: Shard) -> Any:
    return shard.node if isinstance(shard, Deferred) else shard


def _count(shard: Shard) -> int:
    return sum(map(len, shard.batches()))


@dataclass(frozen=True)
class _JoinedShard:
    request: Request
    length: int
    starts: Mapping[str, int]  # for each array, where this shard starts within its pieces
    shard: Shard
    pieces: Sequence[Sequence[Shard]]

    @property
    def rows(self) -> int | None:
        return self.shard.rows

    def batches(self) -> Iterator[Batch]:
        arrays = {}
        for (name, start), pieces in zip(self.starts.items(), self.pieces, strict=True):
            chunks = [batch.table.column(0) for piece in pieces for batch in piece.batches()]
            arrays[name] = pa.chunked_array(chunks or [[]]).slice(start, self.length)
        done, first_rows = 0, self.request.first_rows
        for batch in self.shard.batches():
            if (done := done + len(batch)) > min(map(len, arrays.values())):
                raise DataError(_CHANGED)
            columns = {n: a[done - len(batch) : done].combine_chunks() for n, a in arrays.items()}
            columns |= zip(batch.table.schema.names, batch.table.columns, strict=True)
            batch = replace(batch, table=pa.record_batch(columns).select(self.request.columns))
            if first_rows is not None:
                files, of_row = np.unique(batch.file_indices(), return_inverse=True)
                firsts = np.array([first_rows.get(file, np.inf) for file in files])
                batch = batch.filter(batch.row_numbers() >= firsts[of_row])
            if len(batch):
                yield batch
        if done != self.length:
            raise DataError(_CHANGED)
