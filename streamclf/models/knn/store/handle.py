"""Searches a k-NN model's partitions for neighbours, in this process or on a cluster's workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from streamclf.arrays import Array
from streamclf.models.contract import Peers
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.store import cache
from streamclf.models.knn.store.budget import MOST_SENT_BLOCKS
from streamclf.models.knn.store.partition import Partition, PartitionRows, Queries
from streamclf.models.parts import Part, read_part
from streamclf.summaries.top_k import TopK

T = TypeVar("T")


@dataclass(frozen=True)
class PartitionHandle:
    """A reference to one partition, with which any process can load and cache that partition."""

    width: int
    metric: str
    capacity: int  # the cache's size limit, in bytes
    key: cache.Key
    part: Part
    class_numbers: Array
    size: int  # the partition's bytes in memory while it is open

    def open(self) -> Partition:
        return cache.fetch(self.key, self.size, self.capacity, partial(self._read, Partition))

    def rows(self) -> PartitionRows:
        return self._read(PartitionRows)

    def _read(self, kind: Callable[[Mapping[str, Array], int, int], T]) -> T:
        classes = len(self.class_numbers)
        return read_part(self.part, self.key[1], lambda arrays: kind(arrays, self.width, classes))


@dataclass(frozen=True)
class Visits:
    """Some queries, and the partitions that each query must search ("visit")."""

    queries: Queries
    partitions: Sequence[PartitionHandle]
    wanted: Array  # (partitions, queries): whether that query visits that partition

    def search(self, k: int, effort: SearchEffort | None, step: int = 0) -> tuple[TopK, int]:
        """Return each query's k nearest rows, and the number of vector comparisons made.

        Each partition is opened once, and searched with `step` queries at a time (0 means all).
        """
        step = step or max(len(self.queries.points), 1)
        best, compared = TopK.empty(len(self.queries.points), k), 0
        # Search the cached partitions first, because loading the others may evict them.
        visits = zip(self.partitions, self.wanted, strict=True)
        for handle, wanted in sorted(visits, key=lambda visit: not cache.holds(visit[0].key)):
            every = np.flatnonzero(wanted)
            for start in range(0, len(every), step):
                block = slice(start, start + step)
                query_ids = block if len(every) == len(wanted) else every[block]
                limits, queries = best.distances[query_ids, -1], self.queries.take(query_ids)
                found, pairs = handle.open().search(
                    queries, k, handle.metric, effort, limits, handle.class_numbers
                )
                best.absorb(query_ids, found)
                compared += pairs
        return best, compared

    def narrowed(self, partitions: Array) -> tuple[Array, Visits]:
        """Keep only these partitions and their queries. Return (query positions, new `Visits`)."""
        wanted = self.wanted[partitions]
        query_ids = np.flatnonzero(wanted.any(axis=0))
        handles = [self.partitions[number] for number in partitions]
        return query_ids, Visits(self.queries.take(query_ids), handles, wanted[:, query_ids])


def search_among(
    peers: Peers, visits: Visits, k: int, effort: SearchEffort | None, block_rows: int
) -> TopK:
    """Find each query's k nearest rows on a cluster, whose workers divide up the partitions.

    A query is sent to the workers that hold the partitions it visits. If one worker would get too
    many queries, the calling task loads and searches that worker's partitions itself. With that
    many queries the loading is worth its cost, and no task has to wait for the one busy worker.
    """
    count, most = len(peers), MOST_SENT_BLOCKS * block_rows // len(peers)
    numbers = np.flatnonzero(visits.wanted.any(axis=1))
    kept = np.zeros(len(numbers), bool)
    shares: list[tuple[int | None, tuple[np.ndarray, Visits]]] = []
    for worker in np.unique(numbers % count).tolist():
        own = numbers % count == worker
        if visits.wanted[numbers[own]].any(axis=0).sum() > most:
            kept |= own
        else:
            shares.append((worker, visits.narrowed(numbers[own])))
    if kept.any():
        shares.append((None, visits.narrowed(numbers[kept])))
    work = partial(Visits.search, k=k, effort=effort)
    answers = peers.map(work, [(worker, share[1]) for worker, share in shares])
    best = TopK.empty(len(visits.queries.points), k)
    for (_, (query_ids, _)), (found, _) in zip(shares, answers, strict=True):
        best.absorb(query_ids, found)
    return best
