"""Rows in Dask arrays and data frames. Each block is a shard, computed again in every pass."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamclf.arrays import scramble
from streamclf.errors import DataError
from streamclf.sources.contract import Catalog, Column, Request, Shard
from streamclf.sources.deferred import Deferred
from streamclf.sources.memory import MemoryShard, columns_in, to_array, to_table, with_columns


def is_lazy(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and data.__dask_graph__() is not None


@dataclass(frozen=True)
class RowChunks:
    """A collection cut along its rows only."""

    keys: list[Any]
    graph: Mapping[Any, Any]
    rows: list[int | None]

    @staticmethod
    def of(collection: Any) -> RowChunks:
        import dask
        from dask.core import flatten

        if hasattr(collection, "chunks"):
            (ready,) = dask.optimize(_whole_rows(collection))
            rows = [None if np.isnan(size) else int(size) for size in ready.chunks[0]]
        else:
            ready = collection.optimize()
            rows = [None] * ready.npartitions
        return RowChunks(list(flatten(ready.__dask_keys__())), dict(ready.__dask_graph__()), rows)

    def may_match(self, other: RowChunks) -> bool:
        pairs = zip(self.rows, other.rows, strict=False)
        return len(self.rows) == len(other.rows) and all(None in p or p[0] == p[1] for p in pairs)

    def counted(self) -> RowChunks:
        if None not in self.rows:
            return self
        import dask.array as da
        from dask.task_spec import Task, TaskRef

        name = f"rows-{uuid.uuid4().hex}"
        counts = {(name, i): Task((name, i), _length, TaskRef(k)) for i, k in enumerate(self.keys)}
        rows = da.Array({**self.graph, **counts}, name, ((1,) * len(counts),), dtype=np.int64)
        return replace(self, rows=rows.compute().tolist())


def _length(block: Any) -> Any:
    return np.array([len(block)])


def _is_series_of(data: Any, values: Any) -> bool:
    frames = is_lazy(values) and not hasattr(data, "chunks") and not hasattr(values, "chunks")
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


@dataclass
class LazyCatalog(Catalog):
    features: RowChunks = field(default_factory=lambda: RowChunks([], {}, []))
    extra: Mapping[str, RowChunks] = field(default_factory=dict)

    @staticmethod
    def of(data: Any, extra: Mapping[str, Any]) -> LazyCatalog:
        """`extra` holds further columns, such as y, lazy or not."""
        schema = to_table(_example(data)).schema
        # Dask optimises each collection apart, and would shuffle or fuse X and y differently.
        joined = {name: values for name, values in extra.items() if _is_series_of(data, values)}
        if joined:
            meta = data._meta.assign(**{name: values._meta for name, values in joined.items()})
            data = data.map_partitions(
                _attach, tuple(joined), *joined.values(), meta=meta, enforce_metadata=False
            )
        return LazyCatalog.of_blocks(RowChunks.of(data), schema, extra, joined)

    @staticmethod
    def of_blocks(
        features: RowChunks,
        schema: pa.Schema,
        extra: Mapping[str, Any],
        joined: Collection[str] = (),
    ) -> LazyCatalog:
        """The blocks have the schema's columns, and those of `extra` that are `joined` already."""
        beside = {}
        for name, values in extra.items():
            schema = schema.append(pa.field(name, to_array(_example(values), name).type))
            if name in joined:
                continue
            blocks = RowChunks.of(values) if is_lazy(values) and hasattr(values, "chunks") else None
            if blocks is None or not blocks.may_match(features):
                features = features.counted()
                blocks = RowChunks.of(
                    _cut(values, name, tuple(rows or 0 for rows in features.rows))
                )
            beside[name] = blocks
        schema = pa.schema([item.with_type(_settled(item.type)) for item in schema])
        return LazyCatalog(columns_in(schema), features=features, extra=beside)

    def shards(self, request: Request) -> Sequence[Shard]:
        from dask.task_spec import Task, TaskRef

        columns, sources = self.needed(request), [self.features, *self.extra.values()]
        graph = {key: node for blocks in sources for key, node in blocks.graph.items()}
        shards, make = [], partial(_shard, request, columns, tuple(self.extra))
        for index, rows in enumerate(self.features.rows):
            blocks = [TaskRef(source.keys[index]) for source in sources]
            node = Task(None, partial(make, index, rows), *blocks)
            shards.append(Deferred(node, graph, rows))
        return shards


def _shard(
    request: Request,
    columns: tuple[Column, ...],
    names: Sequence[str],
    index: int,
    rows: int | None,
    data: Any,
    *extra: Any,
) -> MemoryShard:
    table = with_columns(to_table(data), dict(zip(names, extra, strict=True)))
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
    """Something of the collection's types: its metadata where that tells, else its first rows."""
    if not is_lazy(collection):
        return collection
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
    elif np.isnan(values.shape[0]):
        values = values.copy().compute_chunk_sizes()
    if len(values) != sum(sizes):
        raise DataError(f"X has {sum(sizes):,} rows but {name} has {len(values):,}. Match them.")
    return values.rechunk({0: sizes})
