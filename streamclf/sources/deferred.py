"""A value that a Dask graph will make."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Deferred:
    """Stands for a shard on the client; the task that is given it gets the shard itself."""

    node: Any  # a Dask task, or a future
    graph: Mapping[Any, Any]  # what the node depends on, shared among its siblings
    rows: int | None = None
    member: int | None = None  # its place in the list that the node makes, if it makes several

    def batches(self) -> Any:
        raise TypeError("A deferred shard can only be read inside a task")
