"""Rows in Dask arrays and data frames. Each block is a shard, computed again in every pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import scramble
from streamclf.errors import DataError
from streamclf.storage.deferred import Deferred
from streamclf.storage.memory import MemoryShard, Reading, to_array, to_table, with_columns
from streamclf.storage.schema import columns_of
from streamclf.storage.source import Catalog, Request, Shard


def is_lazy(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and data.__dask_graph__() is not None


@dataclass(frozen=True)
class Blocks:
    """A collection cut along its rows only."""

    keys: list[Any]
    graph: Mapping[Any, Any]
    rows: list[int | None]

    @staticmethod
    def of(collection: Any) -> Blocks:
        import dask
        from dask.core import flatten

        if hasattr(collection, "chunks"):
            (ready,) = dask.optimize(_whole_rows(collection))
            rows = [None if np.isnan(size) else int(size) for size in ready.chunks[0]]
        else:
            ready = collection.optimize()
            rows = [None] * ready.npartitions
        return Blocks(list(flatten(ready.__dask_keys__())), dict(ready.__dask_graph__()), rows)


def _whole_rows(array: Any) -> Any:
    if any(np.isnan(size) for size in array.shape[1:]):
        array = array.copy().compute_chunk_sizes()
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1)) if array.ndim > 1 else array


@dataclass
class LazyCatalog(Catalog):
    features: Blocks = field(default_factory=lambda: Blocks([], {}, []))
    extra: Mapping[str, Blocks] = field(default_factory=dict)

    @staticmethod
    def of(data: Any, extra: Mapping[str, Any]) -> LazyCatalog:
        """`extra` holds further columns, such as y, lazy or not."""
        sizes, aligned = _known_sizes(data), {}
        for name, values in extra.items():
            own = _known_sizes(values) if is_lazy(values) else None
            alike = is_lazy(values) and _block_count(values) == _block_count(data)
            if not (alike and (own is None or sizes is None or own == sizes)):
                sizes = sizes or _counted_sizes(data)
                values = _cut(values, name, sizes)
            aligned[name] = values
        return LazyCatalog._joining(Blocks.of(data), to_table(_example(data)).schema, aligned)

    @staticmethod
    def of_blocks(features: Blocks, schema: pa.Schema, extra: Mapping[str, Any]) -> LazyCatalog:
        """As `of`, for tables whose rows are known."""
        sizes = tuple(rows or 0 for rows in features.rows)
        aligned = {name: _cut(values, name, sizes) for name, values in extra.items()}
        return LazyCatalog._joining(features, schema, aligned)

    @staticmethod
    def _joining(features: Blocks, schema: pa.Schema, extra: Mapping[str, Any]) -> LazyCatalog:
        for name, values in extra.items():
            schema = schema.append(pa.field(name, to_array(_example(values), name).type))
        schema = pa.schema([item.with_type(_settled(item.type)) for item in schema])
        blocks = {name: Blocks.of(values) for name, values in extra.items()}
        return LazyCatalog(columns_of(schema), features=features, extra=blocks)

    def shards(self, request: Request) -> Sequence[Shard]:
        from dask.task_spec import Task, TaskRef

        reading, sources = Reading.of(request, self), [self.features, *self.extra.values()]
        graph = {key: node for blocks in sources for key, node in blocks.graph.items()}
        shards = []
        for index, rows in enumerate(self.features.rows):
            blocks = [TaskRef(source.keys[index]) for source in sources]
            node = Task(None, _shard, reading, index, rows, tuple(self.extra), *blocks)
            shards.append(Deferred(node, graph, rows))
        return shards


def _shard(
    reading: Reading, index: int, rows: int | None, names: Sequence[str], data: Any, *extra: Any
) -> MemoryShard:
    table = with_columns(to_table(data), dict(zip(names, extra, strict=True)))
    if rows is not None and rows != table.num_rows:
        raise DataError(
            f"Block {index} has {table.num_rows:,} rows, but its array declares {rows:,}. "
            "Make the collection repeatable, or persist it."
        )
    salt = int(scramble(np.array([index]), 1)[0])
    return MemoryShard(table, reading, 0, salt, f"block {index}")


def _example(collection: Any) -> Any:
    """Something of the collection's types: its metadata where that tells, else its first rows."""
    if not hasattr(collection, "chunks"):
        empty = collection._meta
        kinds = empty.dtypes if empty.ndim > 1 else [empty.dtype]
        vague = any(kind == np.dtype(object) or kind == "category" for kind in kinds)
        return collection.head(1000, npartitions=1) if vague else empty
    array = _whole_rows(collection)
    if not array.dtype.hasobject:
        return np.zeros((1, *array.shape[1:]), array.dtype)
    for index in range(array.numblocks[0]):
        rows = array.blocks[index].map_blocks(_head, meta=array._meta).compute()
        if len(rows):
            break
    return rows


def _head(block: Any) -> Any:
    return block[:1000]


def _settled(kind: pa.DataType) -> pa.DataType:
    """A type that later blocks fit too."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _settled(kind.value_type))
    return pa.large_string() if pa.types.is_null(kind) else kind


def _cut(values: Any, name: str, sizes: tuple[int, ...]) -> Any:
    """A column as a Dask array with blocks of these sizes."""
    import dask.array as da

    if not is_lazy(values):
        values = da.from_array(np.asarray(values), chunks=-1)
    elif not hasattr(values, "chunks"):
        values = values.to_dask_array(lengths=True)
    elif _known_sizes(values) is None:
        values = values.copy().compute_chunk_sizes()
    if len(values) != sum(sizes):
        raise DataError(f"X has {sum(sizes):,} rows but {name} has {len(values):,}. Match them.")
    return values.rechunk({0: sizes})


def _block_count(collection: Any) -> int:
    return int(collection.numblocks[0] if hasattr(collection, "chunks") else collection.npartitions)


def _known_sizes(collection: Any) -> tuple[int, ...] | None:
    sizes: Any = collection.chunks[0] if hasattr(collection, "chunks") else (np.nan,)
    return None if np.isnan(sizes).any() else tuple(sizes)


def _counted_sizes(collection: Any) -> tuple[int, ...]:
    if hasattr(collection, "chunks"):
        return tuple(collection.copy().compute_chunk_sizes().chunks[0])
    return tuple(int(size) for size in collection.map_partitions(len).compute())
