"""The one shape of graph that jobs need: a task for each item, and perhaps a tree of merges."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import normalize_token

from streamclf.runtime import tasks
from streamclf.sources.deferred import Deferred


class _Nodes(dict[Any, Any]):
    """Tasks with a name of their own. A client would else pickle each one to hash the graph."""

    name: str


normalize_token.register(_Nodes, lambda nodes: nodes.name)


class TaskGraph:
    def __init__(
        self,
        title: str,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        amounts: Sequence[int],
        blas_threads: int = 1,
    ) -> None:
        self._token = uuid.uuid4().hex
        self.name = f"{title.lower().split()[0]}-{self._token}"
        self.amounts = amounts
        self.leaves = [(self.name, index) for index in range(len(items))]
        self.results: list[Any] = list(self.leaves)
        work = f"work-{self._token}"
        self.nodes = _Nodes(
            {work: DataNode(work, tasks.SharedFunction(function, self.name, blas_threads))}
        )
        self.nodes.name = self.name
        self._included: set[int] = set()
        for key, item, amount in zip(self.leaves, items, amounts, strict=True):
            self.nodes[key] = Task(key, tasks.run, TaskRef(work), self._argument(item), amount)

    def merge_results(self) -> None:
        """Merge neighbours pairwise, so that the order of rounding is fixed by the items'."""
        depth = 0
        while len(self.results) > 1:
            level, depth, self.results = self.results, depth + 1, []
            for index in range(0, len(level) - 1, 2):
                key = (f"merge-{self._token}", depth, index)
                self.nodes[key] = Task(key, _merge, *map(TaskRef, level[index : index + 2]))
                self.results.append(key)
            self.results += level[len(level) // 2 * 2 :]

    def _argument(self, item: Any) -> Any:
        """The item as it is, unless it holds something that the graph must make first."""
        if not _holds_deferred(item):
            return item
        if not isinstance(item, Deferred):
            return List(*map(self._argument, item))
        if id(item.graph) not in self._included:
            self._included.add(id(item.graph))
            self.nodes.update(item.graph)
        return item.node


def _holds_deferred(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return any(map(_holds_deferred, item))
    return isinstance(item, Deferred)


def _merge(first: Any, second: Any) -> Any:
    return first.merge(second)
