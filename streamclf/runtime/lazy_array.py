"""Work on shards as a Dask array, for the caller to compute."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.task_spec import Alias

from streamclf.arrays import Array
from streamclf.runtime.graph import TaskGraph
from streamclf.sources.contract import Shard


def lazy_array(
    title: str,
    work: Callable[[Shard], Array],
    shards: Sequence[Shard],
    rows: Sequence[int | None],
    empty: Array,
) -> Any:
    """One chunk a shard, with `rows` rows where that is known, shaped and typed as `empty`."""
    import dask.array as da

    if not shards:
        return da.from_array(empty, chunks=-1, asarray=False)
    graph = TaskGraph(title, work, shards, [0] * len(shards))
    name = f"chunk-{graph.name}"
    for index, leaf in enumerate(graph.leaves):
        key = (name, index, *[0] * (empty.ndim - 1))
        graph.nodes[key] = Alias(key, leaf)
    sizes = tuple(np.nan if count is None else count for count in rows)
    chunks = (sizes, *((size,) for size in empty.shape[1:]))
    return da.Array(graph.nodes, name, chunks, meta=empty)
