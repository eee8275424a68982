"""Builds the Dask graph of a pass: a task for each run of items, and perhaps their merges."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.order import order
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.tokenize import normalize_token

from streamclf.arrays import Array
from streamclf.runtime import tasks
from streamclf.runtime.tasks import Sealed, merged
from streamclf.sources.contract import Deferred, Shard
from streamclf.stores.read_ahead import remote_shards


class _Nodes(dict[Any, Any]):
    """A graph with a name as its token, so that a client need not pickle each task to hash it."""

    name: str


normalize_token.register(_Nodes, lambda nodes: nodes.name)


class _Argument(NamedTuple):
    """Marks the place in an item of something that Dask hands to the task."""

    position: int
    member: int | None


class TaskGraph:
    """A task for each run of items, which merges its results or, with `as_lists`, lists them."""

    uploads = False  # whether the work on an item ends in `tasks.release_core` and an upload

    def __init__(
        self,
        title: str,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        amounts: Sequence[int],
        blas_threads: int = 1,
        run_length: int = 1,
        as_lists: bool = False,
    ) -> None:
        shared = tasks.SharedFunction.of(title, function, blas_threads)
        self.name, self._token = shared.graph_name, shared.graph_name.rpartition("-")[2]
        runs = [slice(start, start + run_length) for start in range(0, len(items), run_length)]
        self.amounts = [sum(amounts[run]) for run in runs]
        self.leaves = [(self.name, index) for index in range(len(runs))]
        self.results: list[Any] = list(self.leaves)
        work = f"work-{self._token}"
        self.nodes = _Nodes({work: DataNode(work, shared)})
        self.nodes.name = self.name
        self._included: set[int] = set()
        self._items: dict[Any, list[Any]] = {}
        for key, run in zip(self.leaves, runs, strict=True):
            marked, arguments = self._mark_deferred(list(items[run]))
            self._items[key] = marked
            sealed = Sealed((marked, list(amounts[run])))
            self.nodes[key] = Task(key, _run, TaskRef(work), sealed, as_lists, *arguments)

    def remote_keys(self) -> list[Any]:
        return [key for key, items in self._items.items() if remote_shards(items)]

    def remote_items(self) -> list[list[Any]]:
        """The items of each task that reads from a store, in the order that Dask will run them."""
        keys = self.remote_keys()
        places = order(self.nodes) if keys else {}
        return [self._items[key] for key in sorted(keys, key=places.__getitem__)]

    def merge_results(self, fan_in: int = 2) -> None:
        """Add merge tasks. Any `fan_in` that is a power of two rounds exactly as `merged` does."""
        depth = 0
        while len(self.results) > 1:
            level, depth, self.results = self.results, depth + 1, []
            for index in range(0, len(level), fan_in):
                key, group = (f"merge-{self._token}", depth, index), level[index : index + fan_in]
                if len(group) > 1:
                    self.nodes[key] = Task(key, _merge, *map(TaskRef, group))
                self.results.append(key if len(group) > 1 else group[0])

    def _mark_deferred(self, items: list[Any]) -> tuple[list[Any], list[Any]]:
        """Replace each `Deferred` with an `_Argument`, and list the nodes that compute them."""
        nodes: dict[int, tuple[int, Any]] = {}

        def mark(item: Deferred) -> _Argument:
            if id(item.graph) not in self._included:
                self._included.add(id(item.graph))
                self.nodes.update(item.graph)
            position, _ = nodes.setdefault(id(item.node), (len(nodes), item.node))
            return _Argument(position, item.member)

        return _replaced(items, Deferred, mark), [node for _, node in nodes.values()]


def is_computed(item: Any) -> bool:
    """Whether an item needs a block of a Dask collection, which Dask passes to its task."""
    if type(item) in (list, tuple):
        return any(map(is_computed, item))
    return isinstance(item, Deferred) and bool(item.graph)


def _replaced(item: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if type(item) in (list, tuple):
        return type(item)([_replaced(each, kind, replace) for each in item])
    return replace(item) if isinstance(item, kind) else item


def _run(work: tasks.SharedFunction, run: Sealed, as_list: bool, *arguments: Any) -> Any:
    def value(mark: _Argument) -> Any:
        argument = arguments[mark.position]
        return argument if mark.member is None else argument[mark.member]

    work.check_versions()
    items, amounts = run.open()
    items = _replaced(items, _Argument, value) if arguments else items
    return tasks.run_all(work, items, amounts, as_list)


def _merge(*summaries: Any) -> Any:
    return merged(summaries)


def lazy_array(
    title: str,
    work: Callable[[Shard], Array],
    shards: Sequence[Shard],
    rows: Sequence[int | None],
    empty: Array,
) -> Any:
    """Return `work` on each shard as a chunk of a Dask array, shaped and typed as `empty`."""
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
