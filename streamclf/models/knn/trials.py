"""Uses samples of the training rows as queries, to choose k and the search effort during a fit.

An effort is judged by its recall: the share of the true neighbours that the search finds.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.errors import DataError
from streamclf.models.examples import folds_of
from streamclf.models.knn import votes
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.space import distances_of
from streamclf.models.knn.store import budget
from streamclf.models.knn.store.collection import Partitions
from streamclf.models.knn.store.handle import Visits
from streamclf.models.knn.store.partition import Queries
from streamclf.models.knn.store.records import Records, SeededDraw, whole_keys
from streamclf.models.training import Training
from streamclf.summaries.top_k import NO_ROW, TopK

MOST_K = 101
LEAST_TRIAL_ROWS, MOST_TRIAL_ROWS = 500, 10_000
MOST_TRIAL_BYTES = 320 << 20  # for the sample and its neighbours, which the client holds
MOST_TRIAL_TASKS = 64
RECALL_MARGIN = 0.01
ROUTING_SHARE = 0.25  # the share of the allowed recall loss that skipping partitions may cause

GRAPH_EFFORTS = (
    SearchEffort(1, 0.02, 1),
    SearchEffort(2, 0.05, 1),
    SearchEffort(3, 0.08, 1),
    SearchEffort(4, 0.1, 1),
    SearchEffort(6, 0.15, 1),
    SearchEffort(8, 0.2, 2),
    SearchEffort(11, 0.25, 2),
    SearchEffort(16, 0.3, 4),
    SearchEffort(22, 0.4, 8),
    SearchEffort(32, 0.5, 16),
    SearchEffort(45, 0.6, 64),
)
USUAL_EFFORT = 3  # the position in the list of efforts that is tried first


@dataclass(frozen=True)
class RecallAudit:
    """The recall measured at one search effort. The defaults describe an exact search."""

    effort: SearchEffort | None = None
    recall: float = 1.0
    met: bool = True
    visited: float | None = None  # the mean number of partitions that a query visits
    compared: float = 0  # the mean number of points that a query is compared with


def cell_efforts(most_probes: int) -> list[SearchEffort]:
    """The efforts to try for a k-means index, with nndescent settings for any older partitions."""
    probes = [1]
    while probes[-1] < most_probes:
        probes.append(probes[-1] + 1 + probes[-1] // 24)
    like = [next((e for e in GRAPH_EFFORTS if e.probes >= n), GRAPH_EFFORTS[-1]) for n in probes]
    return [replace(effort, probes=count) for effort, count in zip(like, probes, strict=True)]


def audit(
    training: Training,
    partitions: Partitions,
    draws: Sequence[SeededDraw],
    k: int,
    target: float,
    efforts: Sequence[SearchEffort],
) -> RecallAudit:
    """Find the least search effort at which each sample in `draws` reaches the target recall.

    If no effort does, the greatest is used. The reported recall is that of the worst sample.
    """
    sample = _sample(training, partitions, draws)
    groups = [group for draw in draws if (group := draw.among(sample.rows)).any()]
    if not groups:
        return RecallAudit()
    # Rows equal to a query are always found, so counting them would overstate the recall.
    queries, k = Queries.as_if_new(sample.stored), max(1, min(k, partitions.rows - 1))
    # In `truth`, a neighbour's class is its partition, and its weight the probes that reach it.
    title, exact = "Finding true neighbours", replace(queries, counts_probes=True)
    truth = _search(training, partitions, exact, k, None, title, classed_by_partition=True)[0]
    if partitions.by_content:
        reach = _least_reach(partitions, queries, truth, groups, 1 - ROUTING_SHARE * (1 - target))
        efforts = [*(replace(effort, reach=reach) for effort in efforts), efforts[-1]]

    @cache
    def trial(level: int) -> RecallAudit:
        effort = efforts[level]
        found, compared = _search(training, partitions, queries, k, effort, "Measuring recall")
        # Distances are compared in place of rows, so that any of several tied rows counts.
        recalls = (found.distances <= truth.distances[:, -1:]).mean(axis=1)
        visited = float(partitions.route(queries.points, effort.reach).sum(axis=0).mean())
        met = all(_meets(recalls[group], target) for group in groups)
        recall = min(float(recalls[group].mean()) for group in groups)
        return RecallAudit(effort, recall, met, visited, compared / len(recalls))

    def is_promising(effort: SearchEffort) -> bool:
        """Whether the partitions and cells that `effort` searches hold enough true neighbours."""
        found = _reached(partitions, queries, truth, effort.reach)
        found &= truth.weights <= effort.probes
        return all(_meets(found[group].mean(axis=1), target) for group in groups)

    # High efforts are slow to try, so start at a likely effort, step up, and then bisect.
    short, level, top = -1, min(USUAL_EFFORT, len(efforts) - 1), len(efforts) - 1
    if all(each.index != "nndescent" for each in partitions.sets):
        level = bisect_left(efforts, True, hi=top, key=is_promising)
        short = level - 1
    while not trial(level).met and level < top:
        short, level = level, min(level + max(2, len(efforts) // 8), top)
    while trial(level).met and level - short > 1:
        middle = (short + level + 1) // 2
        short, level = (short, middle) if trial(middle).met else (middle, level)
    return trial(level)


def _least_reach(
    partitions: Partitions, queries: Queries, truth: TopK, groups: Sequence[Array], target: float
) -> int:
    """How many nearest cells' partitions to search to cover a `target` share of the neighbours."""
    reach = 1
    while True:
        reached = _reached(partitions, queries, truth, reach)
        if all(reached[group].mean() >= target for group in groups):
            return reach
        reach += 1 + reach // 4


def _reached(partitions: Partitions, queries: Queries, truth: TopK, reach: int | None) -> Array:
    """Whether each true neighbour is in a partition that its query visits."""
    visits, query_ids = partitions.route(queries.points, reach), np.arange(len(truth.rows))
    return np.asarray(visits[truth.classes, query_ids[:, None]] | (truth.rows == NO_ROW))


def _meets(recalls: Floats, target: float) -> bool:
    """Whether the mean recall reaches the target, and its standard error is small enough."""
    sampling_error = 2.5 * recalls.std() / np.sqrt(len(recalls))
    return bool(recalls.mean() >= max(target, target - RECALL_MARGIN + sampling_error))


def choose_k(
    training: Training, partitions: Partitions, vote: str, seed: int
) -> tuple[int, list[Json]]:
    """The k with the least cross-validated error, and a list of the error at every k tried."""
    row_bytes = budget.query_bytes(partitions.width, MOST_K, 0)
    room = min(MOST_TRIAL_BYTES, training.job.task_memory // 2)
    size = min(MOST_TRIAL_ROWS, max(LEAST_TRIAL_ROWS, room // row_bytes))
    sample = _sample(training, partitions, [SeededDraw(size / partitions.rows, seed)])
    folds, classes = training.facts.folds, sample.tags["class"]
    queries = Queries(sample.stored, folds_of(whole_keys(sample.tags["key"]), folds), folds)
    found = _search(training, partitions, queries, MOST_K, None, "Choosing k")[0]
    most = int((found.rows != NO_ROW).sum(axis=1).min())
    weights = sample.tags["weight"] * training.facts.kappa[classes]
    if most == 0 or not weights.any():
        raise DataError(
            "--k auto needs rows that carry weight in at least two folds. Give --k a number, or "
            "use more rows or a --group with more values."
        )
    distances = distances_of(found.distances[:, :most], partitions.metric)
    ballots = votes.ballots(distances, found.weights[:, :most], vote)
    elected = votes.winners(found.classes[:, :most], ballots, training.facts.kappa)
    errors = np.average(elected != classes[:, None], axis=0, weights=weights)
    curve = [{"k": k, "error": error} for k, error in enumerate(errors.tolist(), 1)]
    return int(errors.argmin()) + 1, curve


def _task_groups(training: Training, partitions: Partitions) -> list[range]:
    count = min(len(partitions), training.job.concurrency, MOST_TRIAL_TASKS)
    return [range(first, len(partitions), count) for first in range(count)]


def _sample(training: Training, partitions: Partitions, draws: Sequence[SeededDraw]) -> Records:
    partitions = partitions.with_cache_limit(
        training.job.task_memory // 2, training.job.task_memory
    )
    work = partial(partitions.sample, draws)
    groups = training.job.map(work, _task_groups(training, partitions), "Sampling")
    return Records.join([sample for samples in groups for sample in samples])


def _search(
    training: Training,
    partitions: Partitions,
    queries: Queries,
    k: int,
    effort: SearchEffort | None,
    title: str,
    classed_by_partition: bool = False,
) -> tuple[TopK, int]:
    """Search in parallel tasks. Returns the neighbours, and how many comparisons were made.

    With `classed_by_partition`, each neighbour's class is replaced by the number of its partition.
    """
    count, groups = len(queries.points), _task_groups(training, partitions)
    row_bytes = budget.query_bytes(partitions.width, k, 0)
    step = -(-count // max(1, min(training.job.concurrency, MOST_TRIAL_TASKS) // len(groups)))
    memory = training.job.task_memory - queries.points.nbytes
    block = min(step, partitions.block_rows(row_bytes, memory))
    visits = partitions.with_cache_limit(block * row_bytes, memory).visits(queries, effort)
    handles = [
        replace(handle, class_numbers=np.full_like(handle.class_numbers, number))
        if classed_by_partition
        else handle
        for number, handle in enumerate(visits.partitions)
    ]
    items = [
        Visits(queries.take(run), [handles[n] for n in group], visits.wanted[group, run])
        for run in (slice(start, start + step) for start in range(0, count, step))
        for group in groups
    ]
    answers = training.job.map(partial(Visits.search, k=k, effort=effort, step=block), items, title)
    lists, starts = [found for found, _ in answers], range(0, len(answers), len(groups))
    merged = TopK.stack([reduce(TopK.merge, lists[at : at + len(groups)]) for at in starts])
    return merged, sum(compared for _, compared in answers)
