"""Rows in Dask arrays and data frames. Each block is a shard, computed again in every pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import scramble
from streamclf.errors import DataError
from streamclf.sources.contract import Catalog, Column, Deferred, Request, Shard
from streamclf.sources.memory import MemoryShard, columns_in, is_sparse_matrix, to_table

_SHUFFLE_TASKS = ("shuffle-partition-", "shuffle-transfer-", "hash-join-transfer-")


def is_lazy(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and data.__dask_graph__() is not None


def _is_series_of(data: Any, values: Any) -> bool:
    frames = all(is_lazy(each) and not hasattr(each, "chunks") for each in (data, values))
    return frames and values.npartitions == data.npartitions


def _attach(frame: Any, names: Sequence[str], *columns: Any) -> Any:
    for name, column in zip(names, columns, strict=True):
        if not column.index.equals(frame.index):
            raise DataError(
                f"X and {name} differ in their index, so their rows cannot be paired. Give one "
                "frame, and the column's name."
            )
    return frame.assign(**{name: column.array for name, column in zip(names, columns, strict=True)})


def _whole_rows(array: Any) -> Any:
    if any(np.isnan(size) for size in array.shape[1:]):
        array = array.copy().compute_chunk_sizes()
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1)) if array.ndim > 1 else array


def optimised_together(collections: Mapping[str, Any]) -> dict[str, Any]:
    """Put the Dask arrays among the collections in one graph, so that shared tasks run once."""
    arrays = {
        n: _whole_rows(a) for n, a in collections.items() if is_lazy(a) and hasattr(a, "chunks")
    }
    if not arrays:
        return {}
    from dask.array import Array, optimize
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import TaskRef

    # `dask.optimize` takes each array apart, and would copy a shared task into each.
    whole = HighLevelGraph.merge(*(array.dask for array in arrays.values()))
    graph = dict(optimize(whole, [array.__dask_keys__() for array in arrays.values()]))
    # Optimising drops the futures of a persisted array, which the graph must go on holding.
    for layer in whole.layers.values():
        if layer.is_materialized():
            graph |= {key: node for key, node in layer.items() if isinstance(node, TaskRef)}
    return {n: Array(graph, a.name, a.chunks, meta=a._meta) for n, a in arrays.items()}


def refuse_separate_shuffles(data: Any, arrays: Mapping[str, Any]) -> None:
    """Refuse arrays from another shuffle than the data's, as each run orders rows anew."""
    for name, values in arrays.items():
        if not _is_series_of(data, values) and _shuffles(data) != _shuffles(values):
            raise DataError(
                f"X and {name} do not come from one run of a Dask shuffle (as in a merge or a "
                "sort), so their rows cannot be paired. Give one frame and the column's name, or "
                "persist the frame before you take them from it."
            )


def _shuffles(collection: Any) -> set[str]:
    if not is_lazy(collection):
        return set()
    planned = collection if hasattr(collection, "chunks") else collection.optimize()
    graph = planned.__dask_graph__()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
    return {name for name in names if name.startswith(_SHUFFLE_TASKS)}


@dataclass
class LazyCatalog(Catalog):
    """The catalog of a Dask array or data frame."""

    blocks: Sequence[tuple[Any, int | None]] = ()  # each one's key, and its rows if known
    graph: Mapping[Any, Any] = field(default_factory=dict)

    @staticmethod
    def of(data: Any, arrays: Mapping[str, Any]) -> LazyCatalog:
        """Describe `data`, adding as columns those `arrays` that are series with its partitions.

        If `data` is an array, it must come from `optimised_together`.
        """
        from dask.core import flatten

        # Dask optimises each collection apart, and would shuffle or fuse X and y differently.
        if joined := {name: a for name, a in arrays.items() if _is_series_of(data, a)}:
            meta = data._meta.assign(**{name: values._meta for name, values in joined.items()})
            data = data.map_partitions(
                _attach, tuple(joined), *joined.values(), meta=meta, enforce_metadata=False
            )
        fields = [item.with_type(_widened(item.type)) for item in to_table(_example(data)).schema]
        if hasattr(data, "chunks"):
            ready = data
            rows = [None if np.isnan(size) else int(size) for size in ready.chunks[0]]
        else:
            ready = data.optimize()
            rows = [None] * ready.npartitions
        blocks = list(zip(flatten(ready.__dask_keys__()), rows, strict=True))
        graph = dict(ready.__dask_graph__())
        return LazyCatalog(columns_in(pa.schema(fields)), blocks=blocks, graph=graph)

    def shards(self, request: Request) -> Sequence[Shard]:
        from dask.task_spec import Task, TaskRef

        make = partial(_shard, request, self.needed(request))
        return [
            Deferred(Task(None, make, index, rows, TaskRef(key)), self.graph, rows)
            for index, (key, rows) in enumerate(self.blocks)
        ]


def _shard(
    request: Request, columns: tuple[Column, ...], index: int, rows: int | None, data: Any
) -> MemoryShard:
    if is_sparse_matrix(data) and not any(pa.types.is_struct(c.type) for c in columns):
        data = data.toarray() if columns else data  # its array declares dense blocks
    table = to_table(data)
    found = columns_in(table.schema)
    for column in columns:
        if column.name in found and (problem := found[column.name].problem):
            raise DataError(problem)
    if rows is not None and rows != table.num_rows:
        raise DataError(
            f"Block {index} has {table.num_rows:,} rows, but its array declares {rows:,}. "
            "Make the collection repeatable, or persist it."
        )
    salt = int(scramble(np.array([index]), 1)[0])
    return MemoryShard(table, request, columns, 0, salt, f"block {index}")


def _example(collection: Any) -> Any:
    """A small value with the collection's types: its metadata, or else its first rows."""
    if not hasattr(collection, "chunks"):
        empty = collection._meta
        vague = any(kind == np.dtype(object) or kind == "category" for kind in empty.dtypes)
        return collection.head(1000, npartitions=1) if vague else empty
    array = _whole_rows(collection)
    if is_sparse_matrix(array._meta):
        from scipy.sparse import csr_matrix

        return csr_matrix((1, array.shape[1]), dtype=array.dtype)
    if not array.dtype.hasobject:
        return np.zeros((1, *array.shape[1:]), array.dtype)
    for index in range(array.numblocks[0]):
        rows = array.blocks[index].map_blocks(_head, meta=array._meta).compute()
        if len(rows):
            break
    return rows


def _head(block: Any) -> Any:
    return block[:1000]


def _widened(kind: pa.DataType) -> pa.DataType:
    """Widen a type that was guessed from the first rows, so that later blocks fit it too."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _widened(kind.value_type))
    return pa.large_string() if pa.types.is_null(kind) else kind
