"""A search among a cluster's workers, each of which keeps its own share of the partitions open."""

from functools import partial

import numpy as np

from streamclf.models.contract import Peers
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.store.budget import MOST_SENT_BLOCKS
from streamclf.models.knn.store.handle import Visits
from streamclf.summaries.top_k import TopK


def search_among(
    peers: Peers, visits: Visits, k: int, effort: SearchEffort | None, block_rows: int
) -> TopK:
    """Queries go to their partitions' workers, unless too many of a block go to one.

    Those stay here: they pay for the loading, and would leave the other workers idle.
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
    for (_, (askers, _)), (found, _) in zip(shares, answers, strict=True):
        best.absorb(askers, found)
    return best
